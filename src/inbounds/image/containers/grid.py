"""The grid of tiles that covers a level, for kernels and for Python."""

import inbounds as ib

OUTSIDE = -1
"""The number of the tile for all that lies outside the image."""


@ib.struct
class TileAxis:
    """The rows or the columns of tiles. Index -1 is all that lies before them, and `count` all after."""

    full_size: int
    full_tile: int
    """The sizes of the image and of a tile, before the reduction."""
    reduce: int

    @property
    def size(self) -> int:
        return -(-self.full_size >> self.reduce)

    @property
    def tile(self) -> int:
        return -(-self.full_tile >> self.reduce)

    @property
    def count(self) -> int:
        return -(-self.full_size // self.full_tile)

    @property
    def can_reduce(self) -> bool:
        """Whether every tile still starts at a whole pixel after the reduction."""
        return self.full_tile >= self.full_size or self.full_tile % (1 << self.reduce) == 0

    def full_extent(self, index: int) -> int:
        """The size of the part of the image that a tile covers, before the reduction."""
        return min(self.full_tile, self.full_size - index * self.full_tile)

    def index_at(self, pixel: int) -> int:
        return -1 if pixel < 0 else self.count if pixel >= self.size else pixel // self.tile

    def clip(self, index: int, start: int, end: int) -> tuple[int, int]:
        """The part of a range of pixels that has this index."""
        low, high = min(index * self.tile, self.size), min((index + 1) * self.tile, self.size)
        return start if index < 0 else max(start, low), end if low == self.size else min(end, high)


@ib.struct
class TileGrid:
    """Tiles are numbered by plane, then row, then column."""

    y: TileAxis
    x: TileAxis
    channels: int
    planes: int

    @property
    def tile_channels(self) -> int:
        return self.channels // self.planes

    @property
    def tiles_per_plane(self) -> int:
        return self.y.count * self.x.count

    def number(self, plane: int, row: int, column: int) -> int:
        is_inside = 0 <= row < self.y.count and 0 <= column < self.x.count
        return (plane * self.y.count + row) * self.x.count + column if is_inside else OUTSIDE

    def position(self, number: int) -> tuple[int, int]:
        """The row and the column of a tile."""
        return divmod(number % self.tiles_per_plane, self.x.count)
