"""Chooses what to decode for a mosaic: whole tiles, or the windows of them that its regions need."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div, ceil_shift
from inbounds.image.containers.grid import TileGrid
from inbounds.image.containers.mosaic import Mosaic
from inbounds.image.containers.tiled import TileFormat
from inbounds.image.core.geometry import Rect

_LARGE_TILE = 1 << 20  # A tile with more pixels than this may have a window for each part.
# The cost of a window beyond its own area, in pixels. Each code-block that it touches is decoded whole.
_WINDOW_OVERHEAD = 1 << 16


@ib.struct
class Window(Record):
    """A stream of the batch: a tile or a rectangle of one, which serves a run of the mosaic's parts."""

    tile: int
    """The index of the tile in `mosaic.tiles`."""
    offset: int
    length: int
    """The range that the source has of the tile."""
    first_part: int
    parts: int
    box: Rect
    """The rectangle, from the corner of the tile and after the reduction."""
    full_height: int
    full_width: int
    """The size of the part of the image that the stream covers, before the reduction."""
    down: int = 1
    across: int = 1
    """The rows and columns of pixels that share a sample of the stream."""

    @property
    def stream_box(self) -> Rect:
        """The rectangle, counted in the samples of the stream."""
        box, down, across = self.box, self.down, self.across
        return Rect(box.x0 // across, box.y0 // down, ceil_div(box.x1, across), ceil_div(box.y1, down))

    @property
    def stream_extent(self) -> tuple[int, int]:
        """The least height and width of the stream's image."""
        return ceil_div(self.full_height, self.down), ceil_div(self.full_width, self.across)

    def keep_rows(self, row_bytes: int, reduce: int) -> None:
        """Cut an uncompressed stream down to the whole rows of the rectangle."""
        first, self.full_height = self.box.y0 << reduce, (self.box.height - 1 << reduce) + 1
        self.offset += first * row_bytes
        self.length = min(max(self.length - first * row_bytes, 0), self.full_height * row_bytes)
        self.box.x0, self.box.x1 = 0, ceil_shift(self.full_width, reduce)

    def write_region(self, row: ib.Array, reduce: int) -> None:
        """Write the region (y0, x0, y1, x1) that the decoder is asked for, which is before the reduction."""
        box, (height, width) = self.stream_box, self.stream_extent
        row[0], row[1] = min(box.y0 << reduce, height), min(box.x0 << reduce, width)
        row[2], row[3] = min(box.y1 << reduce, height), min(box.x1 << reduce, width)


@ib.struct
class _WindowTotals(Record):
    count: int
    pixels: ib.f64


@ib.struct
class _WindowRule:
    """A tile is decoded whole, or in one window around all its parts, or in a window for each part."""

    are_whole: bool
    may_split: bool
    max_pixels: int
    overhead: int
    row_bytes: int
    """If this is not 0, a stream is only the rows that its parts need."""

    def choose(self, window: Window, parts: ib.Array, reduce: int) -> bool:
        """Set the box of a tile's one window. Return whether a window for each part is better.

        Each of those would read the coded data again.
        """
        box, apart = parts[0].box.copy(), ib.f64(0)
        for part in parts:
            own = part.box.copy()
            box = Rect(min(box.x0, own.x0), min(box.y0, own.y0), max(box.x1, own.x1), max(box.y1, own.y1))
            apart += _area(own)
        if self.are_whole and not self.row_bytes:
            box = Rect(0, 0, ceil_shift(window.full_width, reduce), ceil_shift(window.full_height, reduce))
        window.box = box
        if self.row_bytes:
            window.keep_rows(self.row_bytes, reduce)
        again = ib.f64(len(parts) - 1) * (window.length + self.overhead)
        return self.may_split and bool(apart + again < _area(box) or _area(box) > self.max_pixels)


@ib.function
def _area(box: Rect) -> ib.f64:
    return ib.f64(box.height) * box.width


@ib.kernel(checks="in_place", opt_level=1)
def _choose_windows(
    result: ib.Array,
    windows: ib.Array,
    regions: ib.Array,
    parts: ib.Array,
    bounds: ib.Array,
    tiles: ib.Array,
    offsets: ib.Array,
    lengths: ib.Array,
    source_size: int,
    grid: TileGrid,
    rule: _WindowRule,
) -> None:
    totals = _WindowTotals(0, 0)
    for tile in range(len(tiles)):
        if lengths[tile] == 0:
            continue
        first, end, (row, column) = bounds[tile], bounds[tile + 1], grid.position(tiles[tile])
        length = min(lengths[tile], max(source_size - offsets[tile], 0))
        extent = grid.y.full_extent(row), grid.x.full_extent(column)
        window = Window(tile, offsets[tile], length, first, end - first, Rect(0, 0, 0, 0), *extent)
        is_split = rule.choose(window, parts[first:end], grid.y.reduce)
        for part in range(first, end if is_split else first + 1):
            if is_split:
                window.first_part, window.parts, window.box = part, 1, parts[part].box.copy()
            windows[totals.count] = window
            window.write_region(regions[totals.count], grid.y.reduce)
            totals.count += 1
            totals.pixels += _area(window.box)
    result[0] = totals


class Windows(NamedTuple):
    """The streams of a batch."""

    table: ib.Array
    """A `Window` for each stream."""
    regions: ib.Array | None
    """The region to decode of each stream, if none is subsampled; or None to decode them whole."""
    pixels: float
    are_small: bool
    """Whether the tiles are small enough to be decoded whole, so that all their coded data is checked."""


def choose_windows(
    mosaic: Mosaic,
    offsets: ib.Array,
    lengths: ib.Array,
    source_size: int,
    max_pixels: int | None,
    crops: bool,
    tile_format: TileFormat,
) -> Windows:
    """Choose the windows of the mosaic's tiles, but for those of length 0.

    Small tiles are decoded whole if the limit allows, or with `crops` in one window each. Without
    `max_pixels`, every tile is decoded whole, with its padding, but for the rows that need not be read.
    """
    grid, stored = mosaic.grid, int(np.count_nonzero(lengths))
    skipped = 1 << 2 * grid.y.reduce if tile_format.has_indices else 1  # These are decoded at full size.
    area = grid.y.tile * grid.x.tile * skipped
    are_small = not stored or max_pixels is None or (area <= _LARGE_TILE and area * stored <= max_pixels)
    are_small = are_small and not tile_format.stream
    largest, row_bytes = (max_pixels or 0) // skipped, tile_format.row_bytes
    rule = _WindowRule(are_small and not crops, not are_small, largest, _WINDOW_OVERHEAD, row_bytes)
    room = stored if are_small else len(mosaic.parts)
    result, table = np.empty(1, _WindowTotals.dtype), np.empty(room, Window.dtype)
    regions = np.empty((room, 4), np.int64)
    tiles = mosaic.parts, mosaic.bounds, mosaic.tiles, offsets, lengths, source_size
    _choose_windows.forall(1)(result, table, regions, *tiles, grid, rule)
    count, pixels = result.item()
    pixels *= skipped
    if max_pixels is None and not row_bytes:
        pixels = float(area) * tile_format.tile_depth * count
    return Windows(table[:count], None if rule.are_whole else regions[:count], pixels, are_small)


@ib.kernel
def _write_regions(regions: ib.Array, windows: ib.Array, reduce: int) -> None:
    windows[ib.global_id()].write_region(regions[ib.global_id()], reduce)


def regions_of(windows: ib.Array, reduce: int) -> ib.Array:
    """The region to decode of each stream, once the windows' subsampling is set."""
    regions = np.empty((len(windows), 4), np.int64)
    _write_regions.forall(len(windows))(regions, windows, reduce)
    return regions
