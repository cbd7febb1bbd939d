"""Rectangles. Equation numbers are those of JPEG 2000's annex B."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div, ceil_shift


@ib.struct
class Rect(Record):
    """The points with x0 <= x < x1 and y0 <= y < y1."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        return self.y1 - self.y0

    @property
    def empty(self) -> bool:
        return self.x1 <= self.x0 or self.y1 <= self.y0

    def holds(self, x: int, y: int) -> bool:
        return self.x0 <= x < self.x1 and self.y0 <= y < self.y1

    def index_of(self, x: int, y: int) -> int:
        """Return the index of a point in raster order, or -1 if it is outside."""
        return (y - self.y0) * self.width + x - self.x0 if self.holds(x, y) else -1

    def clip(self, x0: int, y0: int, x1: int, y1: int) -> "Rect":
        return Rect(max(self.x0, x0), max(self.y0, y0), min(self.x1, x1), min(self.y1, y1))

    def within(self, other: "Rect") -> "Rect":
        return self.clip(other.x0, other.y0, other.x1, other.y1)

    def grown(self, margin: int) -> "Rect":
        return Rect(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def reduced(self, levels: int) -> "Rect":
        """Return what is left after discarding some resolution levels (B-14)."""
        return Rect(*(ceil_shift(edge, levels) for edge in (self.x0, self.y0, self.x1, self.y1)))

    def pairs(self) -> "Rect":
        """Return the smallest rectangle that holds all four sub-bands of this resolution."""
        return Rect(self.x0 >> 1, self.y0 >> 1, self.x1 + 1 >> 1, self.y1 + 1 >> 1)

    def sampled(self, dx: int, dy: int) -> "Rect":
        """Return the samples of a component that lie in this part of the reference grid (B-12)."""
        return Rect(
            ceil_div(self.x0, dx), ceil_div(self.y0, dy), ceil_div(self.x1, dx), ceil_div(self.y1, dy)
        )

    def band(self, orientation: int) -> "Rect":
        """Return the sub-band LL, HL, LH or HH (0 to 3) of this resolution (B-15).

        LL is the next lower resolution.
        """
        x_low, y_low = ~orientation & 1, ~orientation >> 1 & 1
        return Rect(self.x0 + x_low >> 1, self.y0 + y_low >> 1, self.x1 + x_low >> 1, self.y1 + y_low >> 1)


def rows_of(rects: ib.Array) -> ib.Array:
    """Return a row (y0, x0, y1, x1) for each `Rect` record."""
    return np.column_stack([rects[name] for name in ("y0", "x0", "y1", "x1")])


def unreduced(rows: ib.Array, reduce: Any, is_cosited: bool) -> ib.Array:
    """Return the areas that rectangles of reduced pixels show at full size.

    A pixel stands for a block. If it `is_cosited`, it is centred on the block's first pixel instead.
    """
    factors = 2.0**reduce
    return rows * factors - (factors - 1) / 2 * is_cosited
