"""The public face of a TIFF file."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

import inbounds as ib
from inbounds.image import arguments
from inbounds.image.arguments import Errors, Region
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.limits import DEFAULT_LIMITS, Limits
from inbounds.image.loading import load
from inbounds.image.shortage import lets_go
from inbounds.image.tiff.levels import Page, SlideLevel, levels_of, microns_per_pixel
from inbounds.image.tiff.pasting import Grid, Mosaic
from inbounds.image.tiff.reading import Reading
from inbounds.image.tiff.source import TiffInput, TileSource

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FARTHEST = 1 << 40
_ROUNDING = 1.01  # Of a level's size, which leaves its downsample a little off the intended one.


def open_tiff(path: TiffInput, series: int | str = 0, *, limits: Limits = DEFAULT_LIMITS) -> "Slide":
    """Open a slide or another TIFF file with JPEG or JPEG 2000 tiles or strips. Only directories are read.

    `series` is the number or the name of one of the file's images, such as "Macro".
    """
    return Slide(path, series, limits)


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

    def __init__(self, path: TiffInput, series: int | str = 0, limits: Limits = DEFAULT_LIMITS) -> None:
        self._chosen = series if isinstance(series, str) else arguments.at_least("series", series, 0)
        self._source, self._limits = TileSource(path), limits
        try:
            self._read_directories()
        except BaseException:
            self.close()
            raise

    def _read_directories(self) -> None:
        tifffile = load("tifffile")
        if (start := self._source.file.read(4)) not in _SIGNATURES:
            if not start:
                raise self._error("truncated", "the input is empty")
            raise self._error("unsupported", "this is not a TIFF file")
        self._source.file.seek(0)
        try:
            with tifffile.TiffFile(self._source.file, _multifile=False) as tiff:
                self._adopt(tiff.series)
        except (DecodeError, OSError, MemoryError):
            raise
        except Exception as error:  # tifffile has no one error for damage.
            raise self._error("damaged", f"its directories cannot be read: {error}") from error

    def _adopt(self, all_series: list[Any]) -> None:
        if not all_series:
            raise self._error("damaged", "it has no directory; the file may have been cut short")
        self.series, chosen = tuple(each.name or "" for each in all_series), self._chosen
        if chosen not in (*self.series, *range(len(all_series))):
            raise self._error("request", f"there is no series {chosen!r}, only {list(self.series)}")
        series = all_series[self.series.index(chosen) if isinstance(chosen, str) else chosen]
        self.levels, first = levels_of(series), series.keyframe
        self.description, self.mpp = first.description, microns_per_pixel(first)
        self.icc_profile = first.iccprofile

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
    ) -> Any:
        """(y0, x0, y1, x1) in the level's own pixels, by default all of it, as (H, W) or (H, W, C)."""
        if region is None:
            region = 0, 0, *self._level(level)[1].shape[:2]
        return self.read_regions([region], level, device, reduce=reduce, fill=fill, page=page)[0]

    @lets_go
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
    ) -> Any:
        """A list of what `read_region` gives for each region, or with `stack` one array of them all.

        `reduce` halves the size so many times. With `fill`, a region may reach outside the image, where it
        has that value. With `errors="return"`, the place of a region that touches a bad tile holds the
        DecodeError; with `stack` too, the result is the array and a list with an error or None for each.
        """
        arguments.one_of("errors", errors, ("raise", "return"))
        (name, chosen), reduce, device = self._level(level), arguments.as_reduce(reduce), ib.device(device)
        stored, value = self._page(name, chosen, page), _as_fill(fill, chosen)
        rows = self._reduced(_as_rows(regions), name, chosen, reduce, fill is not None)
        shapes = rows[:, 2:] - rows[:, :2]
        if stack and (shapes != shapes[:1]).any():
            raise ValueError("only regions of one size can be stacked")

        mosaic = Mosaic(self._grid(name, chosen, reduce), rows)
        reading = Reading(self._source, chosen, name, stored, mosaic, device)
        batch = reading.survey(reduce, self._limits)
        if errors == "raise":
            reading.raise_first_error()
        pixels = reading.decode(batch, value)
        if errors == "raise":
            reading.raise_first_error()

        found, depth = reading.errors_by_region(), chosen.shape[2:]
        if stack:
            stacked = pixels.reshape((len(rows), *shapes.max(axis=0, initial=0).tolist(), *depth))
            return stacked if errors == "raise" else (stacked, found)
        return [
            error or pixels[start : start + math.prod(shape) * chosen.channels].reshape((*shape, *depth))
            for error, start, shape in zip(found, mosaic.starts.tolist(), shapes.tolist(), strict=True)
        ]

    def _level(self, level: int) -> tuple[str, SlideLevel]:
        if not -len(self.levels) <= operator.index(level) < len(self.levels):
            raise IndexError(f"there is no level {level}: the last is {len(self.levels) - 1}")
        return f"level {level % len(self.levels)}", self.levels[level]

    def _page(self, name: str, level: SlideLevel, page: int) -> Page:
        if level._storage.refusal:
            raise self._error("unsupported", f"{name} cannot be read: {level._storage.refusal}")
        if not -level.pages <= operator.index(page) < level.pages:
            raise IndexError(f"{name} has no page {page}: the last is {level.pages - 1}")
        if (stored := level._storage.pages[page]) is None:
            raise self._error("unsupported", f"page {page} of {name} is not in this file")
        return stored

    def _reduced(self, rows: ib.Array, name: str, level: SlideLevel, reduce: int, may_jut: bool) -> ib.Array:
        """The regions after the reduction, if they can be read."""
        reduced = -(-rows >> reduce)
        shapes = reduced[:, 2:] - reduced[:, :2]
        juts = ((rows[:, :2] < 0) | (rows[:, 2:] > level.shape[:2])).any(axis=1)
        sizes = shapes.prod(axis=1, dtype=np.float64) * level.channels * level.dtype.itemsize
        outside = f"is not inside {name}, of shape {level.shape}; `fill` would pad it"
        too_large = f"is too large: the limit is {self._limits.decoded_bytes:,} decoded bytes"
        checks: list[tuple[ib.Array, Kind, str]] = [
            (juts & (not may_jut), "request", outside),
            (sizes == 0, "request", "has no pixel left at this `reduce`"),
            (sizes > self._limits.decoded_bytes, "unsupported", too_large),
        ]
        for is_wrong, kind, cause in checks:
            if is_wrong.any():
                raise self._error(kind, f"the region {tuple(rows[is_wrong.argmax()].tolist())} {cause}")
        return reduced

    def _grid(self, name: str, level: SlideLevel, reduce: int) -> Grid:
        size, tile = np.array(level.shape[:2]), np.array([level.tile_height, level.tile_width])
        if ((tile < size) & (tile % (1 << reduce) > 0)).any():
            sides = f"{level.tile_height} by {level.tile_width}"
            raise self._error("request", f"the tiles of {name}, of {sides}, cannot be halved {reduce} times")
        return Grid(-(-size >> reduce), -(-tile >> reduce), level.channels, level._storage.planes)

    def _error(self, kind: Kind, cause: str) -> DecodeError:
        return DecodeError(kind, cause, 0, self._source.name)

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
        return Slide, (self._source.path, self._chosen, self._limits)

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


def _as_fill(fill: Any, level: SlideLevel) -> int:
    extremes = np.iinfo(level.dtype)
    if fill is None:
        return min(max(level._storage.background, extremes.min), extremes.max)
    if (value := arguments.at_least("fill", fill, extremes.min)) > extremes.max:
        raise ValueError(f"fill must be at most {extremes.max}, not {fill}")
    return value
