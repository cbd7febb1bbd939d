"""The partitions of a resolution into precincts, and of a sub-band into code-blocks (B.6 and B.7)."""

import inbounds as ib
from inbounds.batching.rounding import ceil_shift
from inbounds.image.core.geometry import Rect


@ib.struct
class GridPartition:
    """A grid of precincts or code-blocks: cells of 2^x by 2^y samples, anchored at 0."""

    x: int
    y: int

    def cells(self, area: Rect) -> Rect:
        """The numbers of the cells that meet `area`."""
        if area.empty:
            return Rect(0, 0, 0, 0)
        x1, y1 = ceil_shift(area.x1, self.x), ceil_shift(area.y1, self.y)
        return Rect(area.x0 >> self.x, area.y0 >> self.y, x1, y1)

    def around(self, area: Rect) -> Rect:
        """`area`, grown to whole cells."""
        cells = self.cells(area)
        return Rect(cells.x0 << self.x, cells.y0 << self.y, cells.x1 << self.x, cells.y1 << self.y)

    def cell(self, area: Rect, i: int, j: int) -> Rect:
        """The part of `area` in column `i` and row `j`."""
        return area.clip(i << self.x, j << self.y, i + 1 << self.x, j + 1 << self.y)
