"""What the launch of a kernel that has a producer must know. A cached kernel loads no other part of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

TENSOR_MAP_BYTES = 128


class TensorMap(NamedTuple):
    """How to describe an argument to the hardware's bulk copies, which give zeros outside its shape.

    If its tiles are clipped, the axis of the rows becomes two with the same stride: one as long as the box,
    and then the row at which the tile ends. The map starts a box's height before the array. So a copy that
    starts n places before the end of the first axis reads the n rows before that end, and then gives zeros.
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
            address = (address - self.rows * strides[0]) % 2**64
            extents[1:2], strides[:1] = [self.rows, extents[1] + 1], strides[:1] * 2
        return address, extents, strides, [self.columns, self.rows, 1, 1, 1][: len(extents)]


class ProducerLaunch(NamedTuple):
    """Such a kernel takes the grid's extents after the arguments, and the tensor maps after the floats.

    It runs any number of blocks in any flat grid of whole clusters.
    """

    threads: int
    cluster: int
    is_persistent: bool
    tensor_maps: Sequence[TensorMap]
