"""Comparing the bytes that an array spans with the memory that its owner has.

An array's shape is only a claim: a tensor's storage can be freed, a mapped file closed, and `as_strided`
makes any view at all. Each function raises LaunchError with the cause. `low` and `high` are a span.
"""

from __future__ import annotations

import array
import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inbounds.ir.types import i64
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory.dlpack import Described
from inbounds.support.errors import LaunchError

_MOST = int(i64.max)
ANYWHERE = 1, _MOST  # the bounds of memory whose owner does not tell its size

# Objects that stand between a NumPy array and their own `base`. The first is what `as_strided` makes.
_LINKS = {type(np.lib.stride_tricks.as_strided(np.empty(0)).base), Described}
_SIZED_BUFFERS = bytes, bytearray, mmap.mmap, array.array, ctypes.Array
_BYTE = np.dtype(np.uint8)


class TensorBase(NamedTuple):
    """A tensor, and the storage that it had when a NumPy array was made of it."""

    tensor: Any
    storage: Any


def verify_layout(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Gives the span of an array that another library describes, if it is one that a kernel can address."""
    nbytes = itemsize or 1
    for extent in shape:
        if not 0 <= extent <= _MOST:
            raise LaunchError(f"the array's shape {shape} has an extent that is negative or over 2**63 - 1")
        nbytes *= extent
    if nbytes > _MOST:
        raise LaunchError(f"the elements of the array's shape {shape} would take over 2**63 - 1 bytes")
    for stride in strides:
        if not -_MOST <= stride <= _MOST:
            raise LaunchError(f"the array's strides {strides} do not fit in 64 bits")
    return layout.span(address, shape, strides, itemsize)


def verify_span(low: int, high: int, start: int, end: int, holder: str = "") -> None:
    """The span must lie from `start` to `end`, which is the memory of `holder`, unless it is empty."""
    if (0 < start <= low and high <= end) or low == high:
        return
    if not holder:
        raise LaunchError("the array has elements, but its address is null or they leave the address space")
    if not start or start == end:
        raise LaunchError(f"the array has elements, but {holder} has been freed or never had any memory")
    if high <= start or end <= low:
        raise LaunchError(f"the array lies outside {holder}, which has been moved or shrunk")
    spanned = f"bytes {low - start:,} to {high - start:,} of {holder}"
    raise LaunchError(f"the array spans {spanned}, which has only {end - start:,}")


def verify_view(owner: Any, low: int, high: int) -> Any:
    """Follows a NumPy array's bases, from `owner` on, to the last one that tells its size.

    Gives the torch tensor whose memory the array views, if there is one.
    """
    last = None
    while owner is not None:
        if isinstance(owner, np.ndarray):
            last, owner = owner, owner.base
        elif (kind := type(owner)) in _LINKS:
            owner = owner.base
        elif kind is memoryview and isinstance(owner.obj, np.ndarray):
            owner = owner.obj
        elif verify := _verifier_of_resizable(kind):  # type: ignore[arg-type]
            return verify(owner, low, high)
        else:
            break
    # This memory stays as it was when the last array was made of it.
    if last is None:
        return None
    start = layout.address_of(last)
    if not (0 < start <= low and high <= start + last.nbytes <= _MOST and last.flags.forc):
        verify_span(low, high, *ANYWHERE)
        if isinstance(owner := owner.obj if type(owner) is memoryview else owner, _SIZED_BUFFERS):
            _verify_buffer(owner, low, high)
        else:
            verify_span(low, high, *layout.span(start, last.shape, last.strides, last.itemsize), "its base")
    return None


@functools.lru_cache(maxsize=64)
def _verifier_of_resizable(kind: type) -> Callable[[Any, int, int], Any] | None:
    """NumPy does not keep these kinds of base from losing their memory."""
    torch = sys.modules.get("torch")
    if kind is TensorBase or (torch and issubclass(kind, torch.Tensor)):
        return _verify_tensor
    return _verify_buffer if issubclass(kind, _SIZED_BUFFERS) and kind is not bytes else None


def _verify_tensor(owner: Any, low: int, high: int) -> Any:
    tensor, storage = owner if type(owner) is TensorBase else (owner, owner.untyped_storage())
    start = storage.data_ptr()
    verify_span(low, high, start, start + len(storage), "its tensor's storage")
    return tensor


def _verify_buffer(owner: Any, low: int, high: int) -> None:
    try:
        contents = np.frombuffer(owner, _BYTE)
    except ValueError:
        raise LaunchError(f"the array's `{type(owner).__name__}` has been closed") from None
    start = layout.address_of(contents)
    verify_span(low, high, start, start + len(contents), "its buffer")


def verify_cupy(array: Any, low: int, high: int) -> None:
    verify_span(low, high, *bounds_of_cupy(array.data.mem), "its allocation")


def bounds_of_cupy(memory: Any) -> tuple[int, int]:
    """Where a `cupy.cuda.BaseMemory` starts and ends. CuPy only estimates the size of what it borrows."""
    if type(memory).__name__ in ("UnownedMemory", "DLPackMemory"):
        return ANYWHERE
    return memory.ptr, memory.ptr + memory.size
