"""The public face of a TIFF file."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

import inbounds as ib
from inbounds.image.containers.tiff.colours import Conversion
from inbounds.image.containers.tiff.directories import Directories, read_directories
from inbounds.image.containers.tiff.levels import Page, SlideLevel, levels_of
from inbounds.image.containers.tiff.pasting import Grid, Mosaic
from inbounds.image.containers.tiff.reading import Options, Reading
from inbounds.image.containers.tiff.resolution import tagged_mpp
from inbounds.image.containers.tiff.series import list_series
from inbounds.image.containers.tiff.source import TiffInput, TileSource
from inbounds.image.containers.tiff.windows import SPARE_BYTES
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Errors, Region
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.oom import releases_on_oom
from inbounds.image.core.options import ColorOverride
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.limits import DEFAULT_LIMITS, Limits

_PIECE_BYTES = 256  # Of the tables, for each tile that a region touches.
_FARTHEST = 1 << 40
_ORIENTATION = 274
_ROUNDING = 1.01  # Of a level's size, which leaves its downsample a little off the intended one.


def open_tiff(
    path: TiffInput,
    series: int | str = 0,
    *,
    color: Color = None,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> "Slide":
    """Open a slide or another TIFF file with JPEG or JPEG 2000 tiles or strips. Only directories are read.

    `series` is the number or the name of one of the file's images, such as "Macro". `color` and `partial`
    hold for every read that does not give its own.
    """
    return Slide(path, series, limits, color, partial)


class Slide:
    """An image at several resolutions, made by `open_tiff`. Threads and forked processes may share one."""

    levels: tuple[SlideLevel, ...]
    """From the largest down."""
    series: tuple[str, ...]
    """The names of all the file's images."""
    description: str
    mpp: float | None
    """Microns across a pixel of level 0, if the file says."""
    icc_profile: bytes | None
    orientation: int
    """How the image is meant to be turned, from 1 to 8 as in Exif, or 1. Reading never applies it."""

    def __init__(
        self,
        path: TiffInput,
        series: int | str = 0,
        limits: Limits = DEFAULT_LIMITS,
        color: Color = None,
        partial: bool = False,
    ) -> None:
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
        self._chosen = series if isinstance(series, str) else arguments.at_least("series", series, 0)
        self._limits, self._color, self._partial, colour = limits, color, partial, arguments.as_color(color)
        self._source = TileSource(path)
        try:
            with read_directories(self._source, limits, bool(partial)) as directories:
                self._adopt(directories, colour)
        except BaseException:
            self.close()
            raise

    def _adopt(self, directories: Directories, colour: ColorOverride) -> None:
        if not (all_series := list_series(directories)):
            raise self._error("damaged", "it has no directory; the file may have been cut short")
        self.series, chosen = tuple(str(each.name) for each in all_series), self._chosen
        if chosen not in (*self.series, *range(len(all_series))):
            raise self._error("request", f"there is no series {chosen!r}, only {list(self.series)}")
        series = all_series[self.series.index(chosen) if isinstance(chosen, str) else chosen]
        stacks = series.levels()
        first = stacks[0].first
        self.levels = levels_of(stacks, directories.pages[0].is_svs or first.is_svs, colour)
        self.description, self.mpp = first.description, series.mpp or tagged_mpp(first)
        self.icc_profile = first.iccprofile if isinstance(first.iccprofile, bytes) else None
        orientation = first.tags.valueof(_ORIENTATION)
        self.orientation = int(orientation) if isinstance(orientation, int) and 1 <= orientation <= 8 else 1

    @property
    def photometric(self) -> str:
        """What the first channels of level 0 are when they are read."""
        return self.levels[0].photometric

    def level_for(self, downsample: float) -> int:
        """The smallest level that is reduced no more than so many times."""
        fitting = (n for n, level in enumerate(self.levels) if level.downsample <= downsample * _ROUNDING)
        return max(fitting, default=0)

    def read_region(
        self,
        region: Region | None = None,
        level: int = 0,
        device: str = "cpu",
        *,
        reduce: int = 0,
        fill: int | None = None,
        page: int = 0,
        color: Color = None,
        partial: bool | None = None,
    ) -> Any:
        """(y0, x0, y1, x1) in the level's own pixels, by default all of it, as (H, W) or (H, W, C)."""
        if region is None:
            region = 0, 0, *self._level(level)[1].shape[:2]
        return self.read_regions(
            [region], level, device, reduce=reduce, fill=fill, page=page, color=color, partial=partial
        )[0]

    @releases_on_oom
    def read_regions(
        self,
        regions: Iterable[Region],
        level: int = 0,
        device: str = "cpu",
        errors: Errors = "raise",
        *,
        stack: bool = False,
        reduce: int = 0,
        fill: int | None = None,
        page: int = 0,
        color: Color = None,
        partial: bool | None = None,
    ) -> Any:
        """A list of what `read_region` gives for each region, or with `stack` one array of them all.

        `reduce` halves the size so many times. With `fill`, a region may reach outside the image, where it
        has that value. With `errors="return"`, the place of a region that touches a bad tile holds the
        DecodeError; with `stack` too, the result is the array and a list with an error or None for each.
        With `partial`, a cut or damaged tile gives what it can, and otherwise counts as left out.
        """
        arguments.one_of("errors", errors, ("raise", "return"))
        (name, chosen), reduce, device = self._level(level), arguments.as_reduce(reduce), ib.device(device)
        color, partial = (
            self._color if color is None else color,
            self._partial if partial is None else partial,
        )
        colour, samples = arguments.as_color(color), chosen._storage.samples
        stored, (channels, dtype) = self._page(name, chosen, page, colour, partial), samples.shown(colour)
        options = Options(device, reduce, color, bool(partial), _as_fill(fill, dtype), self._limits)
        rows = self._reduced(_as_rows(regions), name, chosen, reduce, fill is not None)
        shapes, grid = rows[:, 2:] - rows[:, :2], self._grid(name, chosen, reduce)
        if stack and (shapes != shapes[:1]).any():
            raise ValueError("only regions of one size can be stacked")
        self._check_size(rows, grid, channels * dtype.itemsize)

        mosaic = Mosaic(grid, rows)
        reading = Reading(self._source, chosen, name, stored, mosaic, options)
        batch = reading.survey()
        if errors == "raise":
            reading.raise_first_error()
        pixels = reading.decode(batch)
        if errors == "raise":
            reading.raise_first_error()

        found, depth = reading.errors_by_region(), (channels,) * (channels > 1)
        if stack:
            stacked = pixels.reshape((len(rows), *shapes.max(axis=0, initial=0).tolist(), *depth))
            return stacked if errors == "raise" else (stacked, found)
        starts = mosaic.starts // grid.channels * channels
        return [
            error or pixels[start : start + math.prod(shape) * channels].reshape((*shape, *depth))
            for error, start, shape in zip(found, starts.tolist(), shapes.tolist(), strict=True)
        ]

    def _level(self, level: int) -> tuple[str, SlideLevel]:
        if not -len(self.levels) <= operator.index(level) < len(self.levels):
            raise IndexError(f"there is no level {level}: the last is {len(self.levels) - 1}")
        return f"level {level % len(self.levels)}", self.levels[level]

    def _page(self, name: str, level: SlideLevel, page: int, colour: ColorOverride, partial: bool) -> Page:
        if level._storage.refusal:
            raise self._error("unsupported", f"{name} cannot be read: {level._storage.refusal}")
        if not -level.pages <= operator.index(page) < level.pages:
            raise IndexError(f"{name} has no page {page}: the last is {level.pages - 1}")
        storage = level._storage
        if (stored := storage.pages.get(operator.index(page) % level.pages)) is None:
            raise self._error(
                "unsupported", f"page {page} of {name} is not in this file, or has another layout"
            )
        if len(stored.offsets) < storage.tiles and not partial:
            raise self._error("damaged", f"{name} has {storage.tiles:,} tiles, but its directory lists fewer")
        if colour == ColorOverride.YCBCR and storage.samples.per_pixel < 3:
            raise self._error("request", CommonError.NOT_YCBCR.cause)
        if stored.palette is None and storage.samples.conversion(colour) is Conversion.PALETTE:
            raise self._error("damaged", f'{name} lacks its palette; color="rgb" gives the indices')
        return stored

    def _reduced(self, rows: ib.Array, name: str, level: SlideLevel, reduce: int, may_jut: bool) -> ib.Array:
        """The regions after the reduction, if they can be read."""
        reduced = -(-rows >> reduce)
        shapes = reduced[:, 2:] - reduced[:, :2]
        juts = ((rows[:, :2] < 0) | (rows[:, 2:] > level.shape[:2])).any(axis=1)
        outside = f"is not inside {name}, of shape {level.shape}; `fill` would pad it"
        checks: list[tuple[ib.Array, Kind, str]] = [
            (juts & (not may_jut), "request", outside),
            ((shapes == 0).any(axis=1), "request", "has no pixel left at this `reduce`"),
        ]
        for is_wrong, kind, cause in checks:
            if is_wrong.any():
                raise self._error(kind, f"the region {tuple(rows[is_wrong.argmax()].tolist())} {cause}")
        return reduced

    def _check_size(self, rows: ib.Array, grid: Grid, pixel_bytes: int) -> None:
        """The limit holds for all the regions of a call together, and for the tables that cut them up."""
        size = (rows[:, 2:] - rows[:, :2]).prod(axis=1, dtype=np.float64).sum() * pixel_bytes
        pieces = grid.spans(rows)[1].prod(axis=1, dtype=np.float64).sum() * grid.planes
        limit = self._limits.decoded_bytes
        if size > limit or pieces * _PIECE_BYTES > limit + SPARE_BYTES:
            subject = "the region is" if len(rows) == 1 else f"the {len(rows):,} regions together are"
            found = f"{size:,.0f} bytes in {pieces:,.0f} parts of tiles"
            raise self._error(
                "unsupported", f"{subject} too large, at {found}: the limit is {limit:,} decoded bytes"
            )

    def _grid(self, name: str, level: SlideLevel, reduce: int) -> Grid:
        size, tile = np.array(level.shape[:2]), np.array([level.tile_height, level.tile_width])
        if ((tile < size) & (tile % (1 << reduce) > 0)).any():
            sides = f"{level.tile_height} by {level.tile_width}"
            raise self._error("request", f"the tiles of {name}, of {sides}, cannot be halved {reduce} times")
        storage = level._storage
        return Grid(-(-size >> reduce), -(-tile >> reduce), storage.samples.per_pixel, storage.planes)

    def _error(self, kind: Kind, cause: str) -> DecodeError:
        return self._source.error(kind, cause)

    def close(self) -> None:
        """A file that was passed in open stays so."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source.path is None:
            raise TypeError("only a slide that was opened by its path can be pickled")
        return Slide, (self._source.path, self._chosen, self._limits, self._color, self._partial)

    def __repr__(self) -> str:
        shapes = ", ".join(str(level.shape) for level in self.levels)
        return f"<image.Slide {self._source.name or 'in memory'}, with levels of {shapes}>"


def _as_rows(regions: Any) -> ib.Array:
    expected = "regions are rows of four integers (y0, x0, y1, x1)"
    try:
        rows = np.asarray(regions if hasattr(regions, "shape") else list(regions))
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, not {regions!r:.80}") from None
    if rows.shape[:1] == (0,):
        return np.zeros((0, 4), np.int64)
    if rows.dtype.kind not in "iu" or rows.shape[1:] != (4,):
        raise ValueError(f"{expected}, not {regions!r:.80}")
    is_wrong = (rows[:, 2:] <= rows[:, :2]).any(axis=1) | (abs(rows.astype(float)) > _FARTHEST).any(axis=1)
    if is_wrong.any():
        wrong = tuple(rows[is_wrong.argmax()].tolist())
        raise ValueError(f"a region (y0, x0, y1, x1) needs y0 < y1 and x0 < x1, within 2^40, not {wrong}")
    return rows.astype(np.int64)


def _as_fill(fill: Any, dtype: np.dtype[Any]) -> int | None:
    if fill is None:
        return None
    extremes = np.iinfo(dtype)
    if (value := arguments.at_least("fill", fill, extremes.min)) > extremes.max:
        raise ValueError(f"fill must be at most {extremes.max}, not {fill}")
    return value
