"""Scratch memory that outlives a call."""

from typing import Any

import numpy as np

import inbounds as ib


class Workspace:
    """Keeps the scratch arrays of the calls that it is passed to, so that a repeated call allocates nothing.

    A graph needs that, so make the call once before recording it. Use a workspace from one thread at a time.
    """

    def __init__(self) -> None:
        self._arrays: dict[object, ib.Array] = {}

    def empty(self, name: str, shape: int | tuple[int, ...], dtype: Any, device: str) -> ib.Array:
        """Returns an array with unspecified contents. The same arguments always return the same array."""
        key = name, shape, np.dtype(dtype), device
        if (array := self._arrays.get(key)) is None:
            try:
                array = self._arrays[key] = ib.empty(shape, dtype, device)
            except ib.CaptureError:
                raise ib.CaptureError(
                    "cannot allocate scratch memory while a graph is being recorded; make the call once "
                    "before the `with` block, and pass both calls one `workspace=ib.kernels.Workspace()`"
                ) from None
        return array


def clear(array: ib.Array, stream_of: ib.Array) -> None:
    """Zeroes an array on the stream of `stream_of`, whose library may be capturing that stream."""
    _clear.forall(len(array))(array, stream_of)


@ib.kernel
def _clear(array: ib.Array, stream_of: ib.Array) -> None:
    array[ib.global_id()] = 0
