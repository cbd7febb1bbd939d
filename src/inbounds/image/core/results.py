"""The images that are decoded from a batch, as views of its buffers of pixels."""

import bisect
import itertools
import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.results import LazyResults
from inbounds.image.core.batch import Batch
from inbounds.image.core.shape import PLANE_ALIGNMENT, dtype_for, dtype_of, shape_of


class DecodedImages(LazyResults):
    """The images of a batch. Each is a view of its chunk's pixel buffer."""

    _noun = "decoded images"

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._buffers: list[ib.Array] = []
        self._locations = np.zeros((len(batch.error_codes), 2), np.int64)  # A buffer, and an offset in it.

    def add(self, members: ib.Array, buffer: ib.Array, starts: ib.Array) -> None:
        self._locations[members, 0], self._locations[members, 1] = len(self._buffers), starts
        self._buffers.append(buffer)

    def __len__(self) -> int:
        return len(self._locations)

    def _result(self, index: int) -> Any:
        if self._batch.error_codes[index]:
            return self._batch.job.error(index)
        shape, (buffer, start) = self._batch.shapes[index], self._locations[index].tolist()
        return array_at(self._buffers[buffer], start, shape_of(shape), dtype_of(shape))

    def planes(self, index: int) -> list[Any]:
        """Return an array for each component of an image that was decoded with `planar`."""
        shape, (buffer, start) = self._batch.shapes[index], self._locations[index].tolist()
        planes = []
        for component in self._batch.decoder_of(index).planes(index):
            dtype = dtype_of(shape) if shape["is_float"] else dtype_for(component.bits, component.signed)
            planes.append(array_at(self._buffers[buffer], start, (component.height, component.width), dtype))
            start += planes[-1].nbytes + -planes[-1].nbytes % PLANE_ALIGNMENT
        return planes


class DecodedGroups(LazyResults):
    """The images of all the groups of a call."""

    _noun = DecodedImages._noun

    def __init__(self, groups: list[DecodedImages]) -> None:
        self._groups, self._firsts = groups, list(itertools.accumulate(map(len, groups), initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def _result(self, index: int) -> Any:
        number = bisect.bisect(self._firsts, index) - 1
        return self._groups[number]._result(index - self._firsts[number])


def array_at(buffer: ib.Array, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return a view of the array that starts at this offset in a buffer of bytes."""
    return buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
