"""Consecutive runs of rows, such as packed sequences or the tokens of experts, whose ends are on the device.

A kernel over segments partitions its output as any other does, and each block visits the segments that its
tile overlaps. So the grid needs no knowledge of the ends, and no value of them can make two blocks race.
"""

from typing import Any

import inbounds as ib
from inbounds.kernels.precision import dtype_of
from inbounds.kernels.tiling import shape_of


def verify_offsets(name: str, offsets: ib.Array, rows: int, has_start: bool) -> None:
    """Launches a kernel that faults unless the offsets are in order and from 0 to `rows`.

    With `has_start`, the first is the start of the first segment, which must be 0.
    """
    (count,) = shape_of(name, offsets, 1)
    if (dtype := dtype_of(name, offsets)).kind not in "iu":
        raise TypeError(f"`{name}` must hold integers, not {dtype}")
    if has_start and not count:
        raise ValueError(f"`{name}` must start with 0, but is empty")
    _verify_offsets.forall(count)(offsets, rows, has_start, name)


@ib.kernel
def _verify_offsets(offsets: ib.Array, rows: int, has_start: ib.Const, name: ib.Const) -> None:
    i = ib.global_id()
    offset, low = int(offsets[i]), int(offsets[i - 1]) if i > 0 else 0
    if has_start:
        assert i > 0 or offset == 0, f"`{name}` must start with 0, not {offset}"
    assert low <= offset <= rows, f"`{name}[{i}]` is {offset}, but must be from {low} to {rows}"


@ib.struct
class Segments:
    """Segment `s` has the rows from `ends[s - 1]`, or from 0, up to `ends[s]`."""

    ends: ib.Array

    def start(self, segment: int) -> Any:
        return int(self.ends[segment - 1]) if segment > 0 else 0

    def end(self, segment: int) -> Any:
        return int(self.ends[segment])

    def rows(self, array: ib.Array, segment: int) -> Any:
        return array[self.start(segment) : self.end(segment)]

    def cover(self, rows: int) -> Any:
        """Returns whether each of the first `rows` rows is in a segment."""
        return self.start(len(self.ends)) >= rows

    def overlapping(self, top: int, bottom: int) -> tuple[Any, Any]:
        """Returns the range of the segments from that of row `top` to that of the row before `bottom`."""
        return self._containing(top), min(self._containing(bottom - 1) + 1, len(self.ends))

    def clipped(self, segment: int, top: int, bottom: int) -> tuple[Any, Any]:
        """Returns the range of a segment's rows that are from `top` up to `bottom`."""
        return max(self.start(segment), top), min(self.end(segment), bottom)

    def _containing(self, row: int) -> Any:
        low, high = 0, len(self.ends)
        while low < high:
            middle = (low + high) // 2
            if self.end(middle) <= row:
                low = middle + 1
            else:
                high = middle
        return low
