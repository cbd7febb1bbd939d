"""Finding the memory of torch's tensors, and telling autograd that a tensor has been written."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inbounds.ir.types import NON_NUMPY_FLOATS
from inbounds.runtime.device.registry import BACKENDS, Backend
from inbounds.support.errors import LaunchError


def storage_of(torch: Any, tensor: Any) -> tuple[Backend, Any, int]:
    """Returns a tensor's back end, its storage and the storage's address.

    Raises an error unless the tensor's elements are plain numbers in that storage.
    """
    found = None
    for backend in BACKENDS.values():
        if backend.torch_flag and getattr(tensor, backend.torch_flag):
            found = backend
            break
    if not found or tensor.layout != torch.strided or tensor.is_nested:
        if tensor.is_meta:
            raise LaunchError("a tensor on the meta device has no memory")
        raise TypeError("only dense tensors on the CPU or on a CUDA device can be used")
    if tensor.is_neg():
        raise LaunchError(
            "the tensor is a negated view, whose memory has the other sign; use `.resolve_neg()`"
        )
    try:
        storage = tensor.untyped_storage()
        # A FakeTensor has a meta storage, and warns if that is asked for its address.
        if type(tensor) is torch.Tensor or storage.device.type != "meta":
            return found, storage, storage.data_ptr()
    except (RuntimeError, ValueError):
        pass
    raise LaunchError(
        f"this `{type(tensor).__name__}` has no memory of its own, as fake, zero and wrapper tensors and "
        "those inside `torch.func` have none; pass a plain tensor, or launch from a `custom_op`"
    )


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return NON_NUMPY_FLOATS[name].dtype if name in NON_NUMPY_FLOATS else np.dtype(name)


def mark_written(tensors: Sequence[Any]) -> None:
    """Increments the tensors' versions, so that autograd refuses to use what it saved of them."""
    if tensors:
        version_incrementer()(tensors)


@functools.cache
def version_incrementer() -> Callable[[Sequence[Any]], None]:
    """Returns a function that increments tensors' versions. It skips inference tensors, which have none."""
    torch = sys.modules["torch"]

    def one_by_one(tensors: Sequence[Any]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    try:  # From torch 2.5, the builtin behind the public function does the same in half the time.
        builtin: Callable[[Sequence[Any]], None] = torch._C._increment_version
        builtin(())
    except (AttributeError, RuntimeError, TypeError):
        return one_by_one
    return builtin
