"""Buffers that the host fills and the device reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import inbounds as ib

_ALIGNMENT = 256


class BufferLayout:
    """Several arrays in one buffer, so that they take one allocation and one upload."""

    def __init__(self, arrays: Iterable[tuple[int, np.dtype[Any]]]) -> None:
        self.places, self.size = [], 0
        for count, dtype in arrays:
            self.places.append((self.size, count, dtype))
            self.size += count * dtype.itemsize + -count * dtype.itemsize % _ALIGNMENT

    def views(self, buffer: ib.Array) -> list[ib.Array]:
        if isinstance(buffer, np.ndarray):
            return [np.ndarray(count, dtype, buffer, start) for start, count, dtype in self.places]
        return [
            buffer[start : start + count * dtype.itemsize].view(dtype) for start, count, dtype in self.places
        ]


def staging_buffer(size: int, device: str) -> ib.Array:
    return ib.empty(size, np.uint8) if device == "cpu" else ib.pinned(size, np.uint8)


class Uploader:
    """Queues copies to and from a device. They use its buffers later, so it must live until they are done."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._staged: list[ib.Array] = []

    def upload(self, array: ib.Array) -> ib.Array:
        """A copy of any host array."""
        return self.upload_all(array)[0]

    def upload_all(self, *arrays: ib.Array) -> list[ib.Array]:
        sections = BufferLayout((array.size, array.dtype) for array in arrays)
        buffer = staging_buffer(sections.size, self.device)
        for array, (start, _, _) in zip(arrays, sections.places, strict=True):
            buffer[start : start + array.nbytes] = array.ravel().view(np.uint8)  # Records would go by fields.
        copies = zip(sections.views(self.send(buffer)), arrays, strict=True)
        return [copy if array.ndim == 1 else copy.reshape(array.shape) for copy, array in copies]

    def send(self, buffer: ib.Array) -> ib.Array:
        """A copy of a `staging_buffer`; on the CPU, the buffer itself."""
        if self.device == "cpu":
            return buffer
        self._staged.append(buffer)
        copy = ib.empty(len(buffer), np.uint8, self.device)
        ib.copy(copy, buffer, wait=False)
        return copy

    def fetch(self, array: ib.Array) -> ib.Array:
        """A copy on the host, which may be read once the stream has made it; on the CPU, the array itself."""
        if self.device == "cpu":
            return array
        self._staged.append(copy := ib.pinned(array.shape, array.dtype))
        ib.copy(copy, array, wait=False)
        return copy
