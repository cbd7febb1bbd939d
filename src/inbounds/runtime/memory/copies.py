"""`ib.copy` and `ib.to_device`, which copy arrays of any library within and between devices."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from inbounds.runtime.device import registry
from inbounds.runtime.device.ops import Op
from inbounds.runtime.memory import arrays
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.transfers import copy_buffer

T = TypeVar("T")


def to_device(array: Any, device: object = "cuda") -> Any:
    """Returns a contiguous copy of an array on a device, or the same memory if it is there already."""
    target = registry.resolve(device)
    source = describe(np.asarray(array) if isinstance(array, list | tuple | np.generic) else array)
    if source.device is target:
        return source.host_array().view(arrays.HostArray) if target.features.host_memory else array
    result = arrays.empty(source.shape, source.dtype, target.name)
    copy_buffer(describe(result), source)
    return result


def copy(destination: Any, source: Any, wait: bool = True) -> None:
    copy_buffer(describe(destination), describe(source), wait)


class _PublicCopy:
    """`ib.copy(destination, source, wait=True)` copies between arrays of one shape and dtype, on any devices.

    Host memory is free to use on return, unless it is pinned and `wait` is false.
    """

    __call__ = staticmethod(copy)

    def op(self, destination: T, source: Any) -> Op[T]:
        """Returns the copy as a lazy operation, whose value is `destination`."""

        def work() -> T:
            copy(destination, source, wait=False)
            return destination

        return Op(work)

    def __repr__(self) -> str:
        return "<function ib.copy>"


public_copy = _PublicCopy()
