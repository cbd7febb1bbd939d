"""Checks the regions of a call, and cuts them into parts along the edges of the tiles."""

import enum
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.containers.grid import OUTSIDE, TileGrid
from inbounds.image.core.geometry import Rect

MAX_COORDINATE = 1 << 40

_BEFORE_PARTS, _AFTER_PARTS = np.array([[OUTSIDE], [OUTSIDE - 1]])


class RegionFault(enum.IntEnum):
    """Why a region cannot be read. Of several faults in a call, the greatest is reported."""

    NONE = 0
    VANISHES = 1
    OVERHANGS = 2
    MALFORMED = 3


@ib.struct
class RegionTotals(Record):
    """What the regions of a call need together. The sums are floats, which cannot overflow."""

    fault: int
    faulty_region: int
    pixels: ib.f64
    parts: ib.f64
    height: int
    width: int
    """The greatest height and the greatest width, after the reduction."""
    have_one_size: bool


@ib.struct
class Part(Record):
    """The rectangle that one region takes from one tile, or from outside the image."""

    tile: int
    region: int
    box: Rect
    """The rectangle, from the corner of the tile."""
    target: int
    target_stride: int
    """The rectangle's place in the output, counted in samples."""


@ib.function
def _region_at(regions: ib.Array, index: int) -> Rect:
    return Rect(*(regions[index, k] for k in (1, 0, 3, 2)))


@ib.function
def _tiles_under(region: Rect, grid: TileGrid) -> Rect:
    y, x = grid.y, grid.x
    return Rect(
        x.index_at(region.x0),
        y.index_at(region.y0),
        x.index_at(region.x1 - 1) + 1,
        y.index_at(region.y1 - 1) + 1,
    )


@ib.function
def _fault_of(region: Rect, grid: TileGrid, may_overhang: bool) -> int:
    low, high = min(region.x0, region.y0), max(region.x1, region.y1)
    if region.empty or low < -MAX_COORDINATE or high > MAX_COORDINATE:
        return int(RegionFault.MALFORMED)
    if not may_overhang and (low < 0 or region.x1 > grid.x.full_size or region.y1 > grid.y.full_size):
        return int(RegionFault.OVERHANGS)
    return int(RegionFault.VANISHES if region.reduced(grid.y.reduce).empty else RegionFault.NONE)


@ib.kernel(checks="in_place", opt_level=1)
def _measure_regions(result: ib.Array, regions: ib.Array, grid: TileGrid, may_overhang: bool) -> None:
    totals = RegionTotals(RegionFault.NONE, 0, 0, 0, 0, 0, True)
    for index in range(len(regions)):
        region = _region_at(regions, index)
        if (fault := _fault_of(region, grid, may_overhang)) > totals.fault:
            totals.fault, totals.faulty_region = fault, index
        reduced = region.reduced(grid.y.reduce)
        tiles = _tiles_under(reduced, grid)
        totals.pixels += ib.f64(reduced.height) * reduced.width
        totals.parts += ib.f64(tiles.height) * tiles.width * grid.planes
        totals.have_one_size &= index == 0 or (
            reduced.height == totals.height and reduced.width == totals.width
        )
        totals.height, totals.width = max(totals.height, reduced.height), max(totals.width, reduced.width)
    result[0] = totals


def measure_regions(regions: ib.Array, grid: TileGrid, may_overhang: bool) -> RegionTotals:
    """Check and add up any rows (y0, x0, y1, x1) of `int64`. The sums are valid if there is no fault."""
    result = np.empty(1, RegionTotals.dtype)
    _measure_regions.forall(1)(result, regions, grid, may_overhang)
    return RegionTotals(*result.item())


@ib.kernel(checks="in_place", opt_level=1)
def _cut_regions(parts: ib.Array, regions: ib.Array, grid: TileGrid) -> None:
    count, start = ib.i64(0), ib.i64(0)
    for index in range(len(regions)):
        region = _region_at(regions, index).reduced(grid.y.reduce)
        tiles, stride = _tiles_under(region, grid), region.width * grid.channels
        for row in range(tiles.y0, tiles.y1):
            (y0, y1), top = grid.y.clip(row, region.y0, region.y1), row * grid.y.tile
            for column in range(tiles.x0, tiles.x1):
                (x0, x1), left = grid.x.clip(column, region.x0, region.x1), column * grid.x.tile
                box = Rect(x0 - left, y0 - top, x1 - left, y1 - top)
                target = start + (y0 - region.y0) * stride + (x0 - region.x0) * grid.channels
                for plane in range(grid.planes):
                    parts[count] = Part(grid.number(plane, row, column), index, box, target + plane, stride)
                    count += 1
        start += region.height * stride


class PageRun(NamedTuple):
    """Some pages of a level, whose tiles are numbered on from those of the lowest."""

    pages: ib.Array
    tile_depth: int
    first_slice: int
    """These are as in the `TileFormat` of the lowest page."""


class Mosaic:
    """Regions that lie end to end in one flat array, and the parts that they take from each tile."""

    def __init__(
        self, grid: TileGrid, regions: ib.Array, totals: RegionTotals, run: PageRun | None = None
    ) -> None:
        """`totals` is what `measure_regions` gives. It must show no fault, and be within the limits.

        With `run`, the array has all the regions of each of its pages in turn.
        """
        self.grid, self.regions, self.totals, self.run = grid, regions, totals, run
        self.pages = len(run.pages) if run else 1
        self.size = int(totals.pixels) * grid.channels * self.pages
        parts = np.empty(int(totals.parts), Part.dtype)
        _cut_regions.forall(1)(parts, regions, grid)
        parts = self._on_each_page(parts, run) if run else parts
        self.parts = parts.take(parts["tile"].argsort())
        """The parts, in the order of their tiles. Those outside the image come first."""
        numbers = np.concatenate((_BEFORE_PARTS, self.parts["tile"], _AFTER_PARTS))
        (self.bounds,) = (numbers[1:] != numbers[:-1]).nonzero()
        """The parts of `tiles[i]` are those from `bounds[i]` to `bounds[i + 1]`."""
        self.tiles = numbers[1:].take(self.bounds[:-1])
        """The numbers of the tiles that the regions touch, in ascending order."""

    def _on_each_page(self, parts: ib.Array, run: PageRun) -> ib.Array:
        steps, slices = np.divmod(run.pages - run.pages.min() + run.first_slice, run.tile_depth)
        words = np.tile(parts.view(np.int64), (len(steps), 1))  # NumPy copies records field by field.
        copies, grid = words.view(Part.dtype), self.grid
        copies["tile"] += np.outer(steps * grid.planes * grid.tiles_per_plane, parts["tile"] != OUTSIDE)
        copies["target"] += np.arange(self.pages)[:, None] * (self.size // self.pages)
        for edge in ("y0", "y1"):
            copies["box"][edge] += grid.y.tile * slices[:, None]
        return copies.reshape(-1)

    def planes_of(self, tiles: ib.Array) -> ib.Array:
        return tiles // self.grid.tiles_per_plane % self.grid.planes

    def in_any_plane(self, is_chosen: ib.Array) -> ib.Array:
        """For each tile, whether it or one at its place in another plane is chosen."""
        places = self.tiles - self.planes_of(self.tiles) * self.grid.tiles_per_plane
        return np.isin(places, places[is_chosen])

    def name_tile(self, index: int) -> str:
        """Say which one of `tiles` is, for a message."""
        grid, number = self.grid, int(self.tiles[index])
        name = "the tile at row {}, column {}".format(*grid.position(number))
        if not self.run:
            return name
        page = self.run.pages[self.parts["target"][self.bounds[index]] // (self.size // self.pages)]
        return f"{name} of page {page}"

    def shapes(self) -> ib.Array:
        """The height and the width of each region, after the reduction."""
        reduced = -(-self.regions >> self.grid.y.reduce)
        return reduced[:, 2:] - reduced[:, :2]

    def blank_parts(self, is_blank: ib.Array) -> ib.Array:
        """The parts that lie outside the image, or in the tiles for which `is_blank` is true."""
        return self.parts[np.concatenate(([True], is_blank)).repeat(np.diff(self.bounds, prepend=0))]
