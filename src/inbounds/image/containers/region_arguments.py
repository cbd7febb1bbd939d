"""Checks the regions and the fill value of a read, and applies the limits to them."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching import validation
from inbounds.batching.limits import Limits
from inbounds.image.containers.grid import TileGrid
from inbounds.image.containers.mosaic import (
    MAX_COORDINATE,
    RegionFault,
    RegionTotals,
    measure_regions,
)
from inbounds.image.containers.regions import SPARE_BYTES
from inbounds.image.containers.tiled import BACKGROUND, TiledImage

Fill: TypeAlias = float | Sequence[float] | Literal["background"] | None

_BYTES_PER_PART = 256  # The size of a mosaic's tables, for each tile that a region touches.


def as_rows(regions: Any, subject: str = "regions") -> ib.Array:
    """Give the regions as an array of integers with a row (y0, x0, y1, x1) for each."""
    expected = f"{subject} are rows of four integers (y0, x0, y1, x1)"
    try:
        rows = np.asarray(regions if hasattr(regions, "shape") else list(regions))
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, not {regions!r:.80}") from None
    if rows.shape[:1] == (0,):
        return np.zeros((0, 4), np.int64)
    if rows.dtype.kind not in "iu" or rows.shape[1:] != (4,):
        raise ValueError(f"{expected}, not {regions!r:.80}")
    return rows


def as_fill(fill: Any, channels: int, dtype: np.dtype[Any]) -> float | tuple[float, ...] | str:
    if isinstance(fill, str) and fill == BACKGROUND:
        return BACKGROUND
    if np.ndim(fill) == 0:
        return _as_sample(fill, dtype)
    if len(fill) != channels:
        raise ValueError(f"fill must be a number, or one for each of {channels} channels, not {fill!r:.80}")
    return tuple(_as_sample(each, dtype) for each in fill)


def _as_sample(fill: Any, dtype: np.dtype[Any]) -> float:
    """Check that pixels of this type can hold a fill value."""
    if dtype.kind == "f":
        if not isinstance(fill, numbers.Real):
            raise TypeError(f"fill must be a number, not {fill!r}")
        return float(fill)
    extremes = np.iinfo(dtype)
    if (value := validation.at_least("fill", fill, extremes.min)) > extremes.max:
        raise ValueError(f"fill must be at most {extremes.max}, not {fill}")
    return value


def checked_regions(
    image: TiledImage, given: ib.Array, grid: TileGrid, level: int, may_overhang: bool
) -> tuple[ib.Array, RegionTotals]:
    """Check that the regions can be read, and give them as rows of `int64` with their totals."""
    in_range = np.minimum(given, np.uint64(MAX_COORDINATE + 1)) if given.dtype.kind == "u" else given
    rows = np.array(in_range, np.int64, order="C")
    totals = measure_regions(rows, grid, may_overhang)
    if totals.fault:
        region, shape = tuple(given[totals.faulty_region].tolist()), image.levels[level].shape
        if totals.fault == RegionFault.MALFORMED:
            raise ValueError(
                f"a region (y0, x0, y1, x1) needs y0 < y1 and x0 < x1, within 2^40, not {region}"
            )
        cause = "has no pixel left at this `reduce`"
        if totals.fault == RegionFault.OVERHANGS:
            cause = f"is not inside level {level}, of shape {shape}; `fill` would pad it"
        raise image.error("request", f"the region {region} {cause}")
    if not (grid.y.can_reduce and grid.x.can_reduce):
        tiles = f"the tiles of level {level}, of {grid.y.full_tile} by {grid.x.full_tile},"
        raise image.error("request", f"{tiles} cannot be halved {grid.y.reduce} times")
    return rows, totals


def check_size(
    image: TiledImage, limits: Limits, count: int, totals: RegionTotals, pixel_bytes: int, pages: int = 1
) -> None:
    """Apply the limit to all the regions of a call together, and to the tables of their mosaic."""
    size, parts, limit = (
        totals.pixels * pixel_bytes * pages,
        totals.parts * pages,
        limits.decoded_bytes,
    )
    if size > limit or parts * _BYTES_PER_PART > limit + SPARE_BYTES:
        items = "pages" if pages > 1 else "regions"
        subject = "the region is" if count == 1 else f"the {count:,} {items} together are"
        found = f"{size:,.0f} bytes in {parts:,.0f} parts of tiles"
        raise image.error(
            "unsupported", f"{subject} too large, at {found}: the limit is {limit:,} decoded bytes"
        )
