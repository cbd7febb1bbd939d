"""Cuts regions into rectangles along the edges of tiles, and copies those from the decoded tiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.core.features import block_threads
from inbounds.image.core.record import Record
from inbounds.image.core.staging import Uploader

_BAND_ROWS, _MAX_BANDS = 32, 1024


@ib.struct
class RectCopy(Record):
    """The copy of one rectangle between two flat arrays. Every field but `rows` counts samples."""

    source: int
    source_stride: int
    target: int
    target_stride: int
    rows: int
    length: int


@ib.kernel
def _copy_rects(out: ib.Array, pixels: ib.Array, copies: ib.Array, step: ib.Const) -> None:
    """Axis 0 of the grid is the rectangle, and axis 1 divides its rows. `step` interleaves planes."""
    rect = copies[ib.block_id(0)].copy()
    for y in range(ib.block_id(1), rect.rows, ib.grid_size(1)):
        source = pixels[rect.source + y * rect.source_stride :][: rect.length]
        target = out[rect.target + y * rect.target_stride :]
        for x in range(ib.thread_id(), len(source), ib.block_size()):
            target[x * step] = source[x]


@ib.kernel
def _copy_rects_upsampled(
    out: ib.Array, pixels: ib.Array, copies: ib.Array, sampling: ib.Array, step: ib.Const
) -> None:
    """Copy rectangles of one plane each, and replicate their samples as the rows of `sampling` say."""
    rect, row = copies[ib.block_id(0)].copy(), sampling[ib.block_id(0)]
    down, across, first_y, first_x = row[0], row[1], row[2], row[3]
    for y in range(ib.block_id(1), rect.rows, ib.grid_size(1)):
        source = pixels[rect.source + (first_y + y) // down * rect.source_stride :]
        target = out[rect.target + y * rect.target_stride :]
        for x in range(ib.thread_id(), rect.length, ib.block_size()):
            target[x * step] = source[(first_x + x) // across]


def copy_rects(
    uploader: Uploader,
    out: ib.Array,
    pixels: ib.Array,
    copies: ib.Array,
    step: int,
    sampling: ib.Array | None = None,
) -> None:
    """Queue some `RectCopy`s from `pixels` to `out`, whose samples are `step` apart.

    A row of `sampling` has a rectangle's subsampling factors, and its corner within its first sample.
    """
    bands = min(-(-int(copies["rows"].max()) // _BAND_ROWS), _MAX_BANDS)
    grid = (len(copies), bands), block_threads(uploader.device)
    if sampling is None:
        _copy_rects[grid](out, pixels, uploader.upload(copies), step)
    else:
        _copy_rects_upsampled[grid](out, pixels, uploader.upload(copies), uploader.upload(sampling), step)


def expand_runs(counts: ib.Array) -> tuple[ib.Array, ib.Array]:
    """Lay runs of these lengths end to end, and give each item's run and its index in that run."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


@dataclass(frozen=True)
class TileGrid:
    """The size of an image and of its tiles. Every pair is (down, across)."""

    size: ib.Array
    tile: ib.Array
    channels: int
    planes: int

    @property
    def counts(self) -> ib.Array:
        return -(-self.size // self.tile)

    @property
    def tile_channels(self) -> int:
        return self.channels // self.planes

    def positions(self, tiles: ib.Array) -> ib.Array:
        """The row and the column of each of these tiles."""
        rows, columns = self.counts.tolist()
        return np.array(np.divmod(tiles % (rows * columns), columns)).T

    def extents(self, tiles: ib.Array) -> ib.Array:
        """The height and the width of the part of the image that each of these tiles covers."""
        return np.minimum(self.tile, self.size - self.positions(tiles) * self.tile)

    def spans(self, regions: ib.Array) -> "TileSpans":
        """Find the tiles that each region touches."""
        inside = np.minimum(np.maximum(regions.reshape(-1, 2, 2), 0), self.size)  # `clip` is slower.
        low, high = inside[:, 0], inside[:, 1]
        first = low // self.tile
        return TileSpans(low, high, first, (-(-high // self.tile) - first) * (low < high))


class TileSpans(NamedTuple):
    """The part of each region that is inside the image, and the block of tiles under that part."""

    low: ib.Array
    high: ib.Array
    first: ib.Array
    """The row and the column of the first tile."""
    counts: ib.Array
    """The numbers of rows and of columns of tiles."""


class Mosaic:
    """Regions that lie end to end in one flat array, and the rectangles that they take from each tile."""

    def __init__(self, grid: TileGrid, regions: ib.Array, spans: TileSpans) -> None:
        self.grid, self.corners, self.shapes = grid, regions[:, :2], regions[:, 2:] - regions[:, :2]
        self._regions, self._spans = regions, spans
        sizes = self.shapes.prod(axis=1) * grid.channels
        self.starts, self.size = sizes.cumsum() - sizes, int(sizes.sum())

        low, high, first, counts = spans
        owners, numbers = expand_runs(counts[:, 0] * counts[:, 1] * grid.planes)
        numbers, planes = np.divmod(numbers, grid.planes)
        positions = first[owners] + np.array(np.divmod(numbers, counts[owners, 1])).T
        rows, columns = grid.counts.tolist()
        tiles = (planes * rows + positions[:, 0]) * columns + positions[:, 1]

        order = tiles.argsort(kind="stable")
        self.tiles, self.firsts, self.counts = np.unique(tiles[order], return_index=True, return_counts=True)
        """The tiles that the regions touch, and the start and length of their runs of copies."""
        self.owners, origins = owners[order], positions[order] * grid.tile
        tops = np.maximum(low[self.owners], origins)
        self.insets = tops - origins
        self.extents = np.minimum(high[self.owners], origins + grid.tile) - tops
        """Each copy's region, its corner in its tile, and its size."""
        self.copies = self._targets(self.owners, tops, self.extents, planes[order])
        """The copies have only their targets. Until a source is set, every row is read from offset 0."""

    def _targets(self, owners: ib.Array, tops: ib.Array, extents: ib.Array, planes: ib.Array) -> ib.Array:
        copies, channels = np.zeros(len(owners), RectCopy.dtype), self.grid.channels
        (y, x), strides = (tops - self.corners[owners]).T, self.shapes[owners, 1] * channels
        copies["target"] = self.starts[owners] + y * strides + x * channels + planes
        copies["target_stride"] = strides
        copies["rows"], copies["length"] = extents[:, 0], extents[:, 1] * self.grid.tile_channels
        return copies

    def margins(self) -> ib.Array:
        """The copies for the parts of each region that lie above, below, left and right of the image."""
        regions, (low, high, _, _) = self._regions, self._spans
        (owners,) = (high - low != self.shapes).any(axis=1).nonzero()
        if not len(owners):
            return self.copies[:0]
        insides = np.hstack([low, high])[owners]
        y0, x0, y1, x1 = regions[owners].T
        top, left, bottom, right = insides.T.clip([y0, x0, y0, x0], [y1, x1, y1, x1])
        sides = (y0, x0, top, x1), (bottom, x0, y1, x1), (top, x0, bottom, left), (top, right, bottom, x1)
        boxes = np.hstack(sides).T
        kept, planes = expand_runs((boxes[:, :2] < boxes[:, 2:]).all(axis=1) * self.grid.planes)
        tops, extents = boxes[kept, :2], boxes[kept, 2:] - boxes[kept, :2]
        return self._targets(np.tile(owners, len(sides))[kept], tops, extents, planes)
