"""What the launch of a kernel that has a producer must know. A cached kernel loads no other part of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

TENSOR_MAP_BYTES = 128
CLIP_ROWS = 1 << 30


class TensorMap(NamedTuple):
    """How to describe an argument to the hardware's bulk copies, which give zeros outside its shape.

    If its tiles are clipped, the axis of the rows becomes three. The first is CLIP_ROWS long, so a copy that
    starts n places before its end reads n rows and then gives zeros. The second has the same stride, and
    takes the row at which those end. The third, at CLIP_ROWS, goes back by the whole length of the first,
    because addresses wrap at 2**64. The map cannot simply start before the array: a copy faults if nothing is
    mapped at that address.
    """

    itemsize: int
    rows: int
    columns: int
    """The box that one copy moves."""
    is_clipped: bool
    expressions: Sequence[str]
    """The host expressions of the address, the extents from the contiguous axis on, and the other strides."""

    def describe(self, numbers: Sequence[int]) -> tuple[int, list[int], list[int], list[int]]:
        """The map's address, extents, strides and box, given the values of `expressions`."""
        rank = len(numbers) // 2
        address, extents, strides = numbers[0], [*numbers[1 : rank + 1]], [*numbers[rank + 1 :]]
        if self.is_clipped:
            extents[1:2] = CLIP_ROWS, extents[1] + 1, CLIP_ROWS + 1
            strides[:1] = strides[0], strides[0], 2**64 // CLIP_ROWS - strides[0]
        return address, extents, strides, [self.columns, self.rows, 1, 1, 1][: len(extents)]


class ProducerLaunch(NamedTuple):
    """Such a kernel takes the grid's extents after the arguments, and the tensor maps after the floats.

    It runs any number of blocks in any flat grid of whole clusters.
    """

    threads: int
    cluster: int
    is_persistent: bool
    tensor_maps: Sequence[TensorMap]
