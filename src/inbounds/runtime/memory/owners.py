"""Finding the owner of a NumPy view's memory, and verifying that the view lies inside that memory.

An array's shape is only a claim: a tensor's storage can be freed, a mapped file can be closed, and
`as_strided` makes any view at all. Each function takes a span, as `device/spans.py` defines it, and raises
LaunchError with the cause.
"""

from __future__ import annotations

import array
import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.buffer import ArrayInterface, TensorBase
from inbounds.runtime.device.spans import ANYWHERE, I64_MAX, verify_span
from inbounds.support.errors import LaunchError

# Objects that stand between a NumPy array and their own `base`. The first is what `as_strided` makes.
_WRAPPERS = {type(np.lib.stride_tricks.as_strided(np.empty(0)).base), ArrayInterface}
_SIZED_BUFFERS = bytes, bytearray, mmap.mmap, array.array, ctypes.Array
_BYTE = np.dtype(np.uint8)


def verify_view(owner: Any, low: int, high: int) -> Any:
    """Follows a NumPy array's bases, from `owner` on, and verifies the span against the last that has a size.

    Returns the torch tensor whose memory the array views, if there is one.
    """
    last = None
    while owner is not None:
        if isinstance(owner, np.ndarray):
            last, owner = owner, owner.base
        elif (kind := type(owner)) in _WRAPPERS:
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
    if not (0 < start <= low and high <= start + last.nbytes <= I64_MAX and last.flags.forc):
        verify_span(low, high, *ANYWHERE)
        if isinstance(owner := owner.obj if type(owner) is memoryview else owner, _SIZED_BUFFERS):
            _verify_buffer(owner, low, high)
        else:
            verify_span(low, high, *layout.span(start, last.shape, last.strides, last.itemsize), "its base")
    return None


@functools.lru_cache(maxsize=64)
def _verifier_of_resizable(kind: type) -> Callable[[Any, int, int], Any] | None:
    """Returns the verifier for a type of base that can lose its memory while NumPy still views it."""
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
