"""Launching kernels. `kernel.py` has the general path, and `fast_path/` has the launch fast path."""

from inbounds.runtime.launch import strided_copy  # noqa: F401
