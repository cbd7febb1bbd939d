"""Cuts regions along the edges of tiles, and copies the pieces from decoded tiles to their places."""

from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.image.core.record import Record
from inbounds.image.core.staging import Uploader

_GPU_THREADS, _BAND_ROWS, _MOST_BANDS = 128, 32, 1024


@ib.struct
class Piece(Record):
    """A rectangle to copy. Everything but `rows` counts samples."""

    source: int
    source_stride: int
    target: int
    target_stride: int
    rows: int
    length: int


@ib.kernel
def _paste(out: ib.Array, pixels: ib.Array, pieces: ib.Array, step: ib.Const) -> None:
    """Axis 0 of the grid is the piece, and axis 1 shares out its rows. `step` spreads a plane's samples."""
    piece = pieces[ib.block_id(0)].copy()
    for y in range(ib.block_id(1), piece.rows, ib.grid_size(1)):
        source = pixels[piece.source + y * piece.source_stride :][: piece.length]
        target = out[piece.target + y * piece.target_stride :]
        for x in range(ib.thread_id(), len(source), ib.block_size()):
            target[x * step] = source[x]


@ib.kernel
def _paste_upsampled(
    out: ib.Array, pixels: ib.Array, pieces: ib.Array, sampling: ib.Array, step: ib.Const
) -> None:
    """Pastes pieces of one plane each, and replicates each sample as the piece's row of `sampling` says."""
    piece, row = pieces[ib.block_id(0)].copy(), sampling[ib.block_id(0)]
    down, across, first_y, first_x = row[0], row[1], row[2], row[3]
    for y in range(ib.block_id(1), piece.rows, ib.grid_size(1)):
        source = pixels[piece.source + (first_y + y) // down * piece.source_stride :]
        target = out[piece.target + y * piece.target_stride :]
        for x in range(ib.thread_id(), piece.length, ib.block_size()):
            target[x * step] = source[(first_x + x) // across]


def paste(
    uploader: Uploader,
    out: ib.Array,
    pixels: ib.Array,
    pieces: ib.Array,
    step: int,
    sampling: ib.Array | None = None,
) -> None:
    """A row of `sampling` has a piece's subsampling factors, and its corner within its first sample."""
    bands = min(-(-int(pieces["rows"].max()) // _BAND_ROWS), _MOST_BANDS)
    grid = (len(pieces), bands), 1 if uploader.device == "cpu" else _GPU_THREADS
    if sampling is None:
        _paste[grid](out, pixels, uploader.upload(pieces), step)
    else:
        _paste_upsampled[grid](out, pixels, uploader.upload(pieces), uploader.upload(sampling), step)


def runs(counts: ib.Array) -> tuple[ib.Array, ib.Array]:
    """For runs of these lengths, end to end: each item's run, and its place in that."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


@dataclass(frozen=True)
class Grid:
    """An image and its tiles. Pairs are (down, across)."""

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

    def places(self, tiles: ib.Array) -> ib.Array:
        """The row and the column of each."""
        return np.stack(np.divmod(tiles % self.counts.prod(), self.counts[1]), axis=-1)

    def extents(self, tiles: ib.Array) -> ib.Array:
        """The height and the width of each one's part of the image."""
        return np.minimum(self.tile, self.size - self.places(tiles) * self.tile)

    def spans(self, regions: ib.Array) -> tuple[ib.Array, ib.Array]:
        """The place of the first tile that each region touches, and its rows and columns of tiles."""
        low, high = regions[:, :2].clip(0, self.size), regions[:, 2:].clip(0, self.size)
        first = low // self.tile
        return first, np.where(low < high, -(-high // self.tile) - first, 0)


class Mosaic:
    """Regions that lie end to end in one flat array, and the pieces that they take from each tile."""

    def __init__(self, grid: Grid, regions: ib.Array) -> None:
        self.grid, self.corners, self.shapes = grid, regions[:, :2], regions[:, 2:] - regions[:, :2]
        sizes = self.shapes.prod(axis=1) * grid.channels
        self.starts, self.size = sizes.cumsum() - sizes, int(sizes.sum())
        low, high = self.corners.clip(0, grid.size), regions[:, 2:].clip(0, grid.size)
        self._insides = np.hstack([low, high])

        first, spans = grid.spans(regions)
        owners, numbers = runs(spans.prod(axis=1) * grid.planes)
        numbers, planes = np.divmod(numbers, grid.planes)
        places = first[owners] + np.stack(np.divmod(numbers, spans[owners, 1]), axis=1)
        tiles = (planes * grid.counts[0] + places[:, 0]) * grid.counts[1] + places[:, 1]

        order = tiles.argsort(kind="stable")
        self.tiles, self.firsts, self.counts = np.unique(tiles[order], return_index=True, return_counts=True)
        """Each tile that some region touches, once, and its run of pieces."""
        self.owners, origins = owners[order], places[order] * grid.tile
        tops = np.maximum(low[self.owners], origins)
        self.insets = tops - origins
        self.extents = np.minimum(high[self.owners], origins + grid.tile) - tops
        """The region of each piece, its corner in its tile, and its size."""
        self.pieces = self._targets(self.owners, tops, self.extents, planes[order])
        """Until they are given a source, every row is taken from its start."""

    def _targets(self, owners: ib.Array, tops: ib.Array, extents: ib.Array, planes: ib.Array) -> ib.Array:
        pieces, channels = np.zeros(len(owners), Piece.dtype), self.grid.channels
        (y, x), strides = (tops - self.corners[owners]).T, self.shapes[owners, 1] * channels
        pieces["target"] = self.starts[owners] + y * strides + x * channels + planes
        pieces["target_stride"] = strides
        pieces["rows"], pieces["length"] = extents[:, 0], extents[:, 1] * self.grid.tile_channels
        return pieces

    def surroundings(self) -> ib.Array:
        """The pieces outside the image: those above, below, left and right of it in each region."""
        regions = np.hstack([self.corners, self.corners + self.shapes])
        (owners,) = (regions != self._insides).any(axis=1).nonzero()
        if not len(owners):
            return self.pieces[:0]
        y0, x0, y1, x1 = regions[owners].T
        top, left, bottom, right = self._insides[owners].T.clip([y0, x0, y0, x0], [y1, x1, y1, x1])
        sides = (y0, x0, top, x1), (bottom, x0, y1, x1), (top, x0, bottom, left), (top, right, bottom, x1)
        boxes = np.hstack(sides).T
        kept, planes = runs((boxes[:, :2] < boxes[:, 2:]).all(axis=1) * self.grid.planes)
        tops, extents = boxes[kept, :2], boxes[kept, 2:] - boxes[kept, :2]
        return self._targets(np.tile(owners, len(sides))[kept], tops, extents, planes)
