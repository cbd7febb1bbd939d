"""`Slide`: the public API for reading regions of a tiled image."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np

import inbounds as ib
from inbounds.batching import validation
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import DEFAULT_LIMITS, Limits
from inbounds.batching.oom import releases_on_oom
from inbounds.batching.rounding import round_up
from inbounds.batching.validation import Errors
from inbounds.image.containers.bands import Bands, ChosenPlanes, are_separate, band_indices, take_bands
from inbounds.image.containers.grid import TileAxis, TileGrid
from inbounds.image.containers.mosaic import (
    Mosaic,
    PageRun,
    measure_regions,
)
from inbounds.image.containers.overlap import read_pixels
from inbounds.image.containers.region_arguments import Fill, as_fill, as_rows, check_size, checked_regions
from inbounds.image.containers.regions import RegionOptions, RegionReader
from inbounds.image.containers.shared_stream import SharedStreamReader
from inbounds.image.containers.slide_metadata import SlideMetadata
from inbounds.image.containers.stack import Index, PageChoice, choose_pages, read_runs
from inbounds.image.containers.tiff.image import TiffImage
from inbounds.image.containers.tiled import BACKGROUND, SlideLevel, TiledImage, TileFormat
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Region
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.options import ColorOverride
from inbounds.image.io.source import Seekable

_FREE_PARTS = 128  # Large regions of one stream are cut more coarsely, since each window parses headers anew.


def checked_series(series: int | str, limits: Limits) -> int | str:
    """Check the arguments that every container takes, and give the series."""
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
    return series if isinstance(series, str) else validation.at_least("series", series, 0)


class Slide(SlideMetadata):
    """An image at several resolutions, made by `open_slide`. Threads and forked processes may share one."""

    def __init__(
        self,
        path: Seekable | TiledImage,
        series: int | str = 0,
        limits: Limits = DEFAULT_LIMITS,
        color: Color = None,
        partial: bool = False,
    ) -> None:
        """Take the arguments of `open_tiff`, or in place of a path an image that is already open."""
        series, override = checked_series(series, limits), arguments.as_color(color)
        image = path if isinstance(path, TiledImage) else TiffImage(path, series, limits, override, partial)
        super().__init__(image)
        self._limits, self._color, self._partial = limits, color, partial

    @property
    def mask(self) -> "Slide | None":
        """The transparency mask, if there is one: a slide with the same levels, which is 0 for no data."""
        self._check_open()
        if (mask := self._image.mask) is None:
            return None
        return cast(
            Slide, load(".containers.mask_slide:MaskSlide")(mask, 0, self._limits, None, self._partial)
        )

    @property
    def associated_images(self) -> Mapping[str, Any]:
        """Those of "label", "macro" and "thumbnail" that the slide has. Each is decoded when it is taken."""
        return _AssociatedImages(self)

    def thumbnail(self, size: int | tuple[int, int], page: int = 0) -> Any:
        """The whole image, scaled down to fit in a square or in (height, width), as a NumPy array.

        Each pixel is the mean of its area in the smallest level that is large enough.
        """
        return load(".containers.thumbnail:thumbnail")(self, size, page, self._limits)

    def read_region(
        self,
        region: Region | None = None,
        level: int = 0,
        device: str = "cpu",
        *,
        reduce: int = 0,
        fill: Fill = None,
        page: int = 0,
        color: Color = None,
        partial: bool | None = None,
        bands: Bands = None,
    ) -> Any:
        """Read one region, as an array (H, W) or (H, W, C). `read_regions` explains the options.

        The region is (y0, x0, y1, x1) in the level's own pixels, and by default the whole level.
        """
        if isinstance(device, tuple | list):
            raise TypeError(
                "give one region (y0, x0, y1, x1) in the level's own pixels, and then the level: "
                "this is not OpenSlide's read_region((x, y), level, (width, height))"
            )
        if region is None:
            region = 0, 0, *self.levels[self._level_index(level)].shape[:2]
        return self.read_regions(
            [region],
            level,
            device,
            reduce=reduce,
            fill=fill,
            page=page,
            color=color,
            partial=partial,
            bands=bands,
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
        fill: Fill = None,
        page: int = 0,
        color: Color = None,
        partial: bool | None = None,
        bands: Bands = None,
    ) -> Any:
        """Read many regions as one batch. Gives a list of arrays, or with `stack` one array of them all.

        `reduce` halves the size so many times. With `fill`, a region may reach outside the image, where it
        has that value or colour; "background" is white on a brightfield slide, for transparent pixels too.
        With `errors="return"`, the place of a region that touches a bad tile holds the DecodeError; with
        `stack` too, the result is the array and a list with an error or None for each.
        With `partial`, a cut or damaged tile gives what it can, and otherwise counts as left out.
        `bands` chooses among a pixel's samples, by numbers from 0 or by `band_names`.
        """
        validation.one_of("errors", errors, ("raise", "return"))
        reader = self._plan(regions, level, device, reduce, page, stack, fill, color, partial, bands=bands)
        mosaic, totals, count = reader.mosaic, reader.mosaic.totals, len(reader.mosaic.regions)
        channels, _ = reader.format.output
        pixels = self._whitened(read_pixels(reader, errors == "raise"), reader)
        if bands is not None and not isinstance(reader.image, ChosenPlanes):
            chosen = self._band_indices(bands, channels)
            pixels, channels = take_bands(pixels, channels, chosen, reader.options.device), len(chosen)

        found, depth = reader.errors_by_region(), (channels,) * (channels > 1)
        if not totals.have_one_size:
            return _with_errors(_views(pixels, mosaic.shapes(), depth), found)
        stacked = pixels.reshape((count, totals.height, totals.width, *depth))
        if not stack:
            return _with_errors(list(stacked), found)
        return stacked if errors == "raise" else (stacked, _with_errors([None] * count, found))

    def page_at(self, **indices: int | str) -> int:
        """The `page` at some indices along `page_axes`, such as `channel="GFP", z=5`. The others are 0."""
        firsts = dict.fromkeys(() if "page" in indices else self.page_axes.keys() - {"page"}, 0)
        choice = self._choose_pages(0, firsts | indices)
        if choice.shape:
            raise ValueError(f"that is not one page: the pages lie along {self.page_axes}")
        return choice.first

    def _choose_pages(self, level: int, choices: Mapping[str, Index]) -> PageChoice:
        axes = self.page_axes
        if len(axes) == 1:  # The smaller levels of a volume may have fewer pages.
            axes = dict.fromkeys(axes, self.levels[level].pages)
        return choose_pages(axes, self.channel_names, self._image.sample_axes(), choices)

    @releases_on_oom
    def read_stack(
        self,
        region: Region | None = None,
        level: int = 0,
        device: str = "cpu",
        *,
        channel: Index = None,
        z: Index = None,
        t: Index = None,
        page: Index = None,
        reduce: int = 0,
        fill: Fill = None,
        color: Color = None,
        partial: bool | None = None,
        **other_axes: Index,
    ) -> Any:
        """Read a region of many pages as one batch, into an array whose first axes are `page_axes`.

        `channel`, `z`, `t` and the names of any other axes choose as in NumPy: a number or a channel's name
        removes the axis, and a slice or a list keeps it. Or else `page` chooses among all the pages, as one
        axis. The other options are those of `read_region`.
        """
        level = self._level_index(level)
        choice = self._choose_pages(level, {"channel": channel, "z": z, "t": t, "page": page, **other_axes})
        regions = [(0, 0, *self.levels[level].shape[:2]) if region is None else region]
        options: dict[str, Any] = {"fill": fill, "color": color, "partial": partial}
        first = self._plan(regions, level, "cpu", reduce, choice.first, **options)
        totals, (channels, dtype) = first.mosaic.totals, first.format.output
        check_size(self._image, self._limits, choice.total, totals, channels * dtype.itemsize, choice.total)
        readers = [
            self._plan(regions, level, device, reduce, int(run.min()), pages=run, **options)
            for run in self._image.page_runs(level, choice.pages())
        ]
        if any(each.format.output != first.format.output for each in readers):
            raise self._image.error("request", "these pages differ in their channels or their type")
        shape = totals.height, totals.width, *(channels,) * (channels > 1)
        pixels = self._whitened(read_runs(readers, math.prod(shape), dtype), readers[0])
        return pixels.reshape((*choice.shape, *shape))

    def _whitened(self, pixels: ib.Array, reader: RegionReader) -> ib.Array:
        """With the fill "background", a brightfield slide's transparent pixels count as left out."""
        image, options = self._image, reader.options
        if options.fill == BACKGROUND and image.has_alpha and image.is_brightfield:
            channels, _ = reader.format.output
            load(".containers.transparency:whiten_transparent")(pixels, channels, options.device)
        return pixels

    def _plan(
        self,
        regions: Iterable[Region],
        level: int,
        device: str,
        reduce: int,
        page: int,
        stack: bool = False,
        fill: Fill = None,
        color: Color = None,
        partial: bool | None = None,
        pages: ib.Array | None = None,
        bands: Bands = None,
    ) -> RegionReader:
        """Check the arguments of `read_regions`, and find the tiles that it needs.

        `pages` are a run that is read in place of `page`, which is the lowest of them.
        """
        level, reduce, device = self._level_index(level), arguments.as_reduce(reduce), ib.device(device)
        page, color = self._page_index(level, page), self._color if color is None else color
        partial = bool(self._partial if partial is None else partial)
        tile_format = self._tile_format(level, page, arguments.as_color(color), partial)
        image, (channels, dtype) = self._image, tile_format.output
        chosen = None if bands is None else self._band_indices(bands, channels)
        checked_fill = None if fill is None else as_fill(fill, len(chosen) if chosen else channels, dtype)
        if chosen and are_separate(tile_format) and not (checked_fill == BACKGROUND and image.has_alpha):
            image = ChosenPlanes(image, chosen)
            tile_format, channels = image.narrowed(tile_format), len(chosen)
        elif chosen and isinstance(checked_fill, tuple):
            by_band = dict(zip(chosen, checked_fill, strict=True))
            checked_fill = tuple(by_band.get(band, 0) for band in range(channels))
        grid = _grid_of(self.levels[level], tile_format, reduce)
        rows, totals = checked_regions(self._image, as_rows(regions), grid, level, fill is not None)
        if (
            tile_format.stream
            and (scale := math.isqrt(int(totals.parts) // (_FREE_PARTS + 4 * len(rows)))) > 1
        ):
            grid = _grid_of(self.levels[level], tile_format, reduce, scale)
            totals = measure_regions(rows, grid, True)
        if stack and not totals.have_one_size:
            raise ValueError("only regions of one size can be stacked")
        check_size(self._image, self._limits, len(rows), totals, channels * dtype.itemsize)
        options = RegionOptions(level, page, device, reduce, color, partial, checked_fill, self._limits)
        run = None
        if pages is not None or tile_format.tile_depth > 1:
            pages = np.array([page]) if pages is None else pages
            run = PageRun(pages, tile_format.tile_depth, tile_format.first_slice)
        reader = SharedStreamReader if tile_format.stream else RegionReader
        return reader(image, tile_format, Mosaic(grid, rows, totals, run), options)

    def _band_indices(self, bands: Bands, count: int) -> list[int]:
        return band_indices(bands, count, lambda: self.band_names)

    def _page_index(self, level: int, page: int) -> int:
        """Check a page's number, which may count from the end."""
        pages = self.levels[level].pages
        if not -pages <= (index := operator.index(page)) < pages:
            raise IndexError(f"level {level} has no page {page}: the last is {pages - 1}")
        return index % pages

    def _tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        self._check_open()
        tile_format = self._image.tile_format(level, page, color, partial)
        if color == ColorOverride.YCBCR and tile_format.channels < 3:
            raise self._image.error("request", cause_of(CommonError.NOT_YCBCR))
        return tile_format

    def close(self) -> None:
        """Close the slide. A file object that was passed in stays open."""
        self._is_closed = True
        self._image.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._image, 0, self._limits, self._color, self._partial)

    def __repr__(self) -> str:
        shapes = ", ".join(str(level.shape) for level in self.levels)
        return f"<image.Slide {self._image.name or 'in memory'}, with levels of {shapes}>"


class _AssociatedImages(Mapping[str, Any]):
    def __init__(self, slide: Slide) -> None:
        self._slide, self._openers = slide, slide._associated

    def __getitem__(self, name: str) -> Any:
        open_image, slide = self._openers[name], self._slide
        slide._check_open()
        return Slide(open_image(), 0, slide._limits, None, slide._partial).read_region()

    def __contains__(self, name: object) -> bool:
        return name in self._openers

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._openers))

    def __len__(self) -> int:
        return len(self._openers)

    def __repr__(self) -> str:
        return f"<the associated images {list(self)}>"


def _grid_of(level: SlideLevel, tile_format: TileFormat, reduce: int, scale: int = 1) -> TileGrid:
    unit = 1 << reduce if tile_format.stream else 1  # One stream may be cut anywhere.
    y = TileAxis(level.height, round_up(scale * level.tile_height, unit), reduce)
    x = TileAxis(level.width, round_up(scale * level.tile_width, unit), reduce)
    return TileGrid(y, x, tile_format.channels, tile_format.planes)


def _views(pixels: ib.Array, shapes: ib.Array, depth: tuple[int, ...]) -> list[Any]:
    """An array for each of the regions that lie end to end in `pixels`."""
    ends = (shapes.prod(axis=1).cumsum() * math.prod(depth)).tolist()
    places = zip([0, *ends], ends, shapes.tolist(), strict=False)
    return [pixels[start:end].reshape((*shape, *depth)) for start, end, shape in places]


def _with_errors(results: list[Any], errors: dict[int, DecodeError]) -> list[Any]:
    for index, error in errors.items():
        results[index] = error
    return results


def page_indices(slide: Slide, level: int, pages: Iterable[int]) -> list[int]:
    """Check the numbers of a level and of some of its pages, and give the pages' numbers from 0."""
    level = slide._level_index(level)
    return [slide._page_index(level, page) for page in pages]


def is_cosited(slide: Slide, level: int, page: int, color: Color, partial: bool) -> bool:
    """Whether a reduced pixel of a page is centred on the first of the pixels that it stands for."""
    return slide._tile_format(slide._level_index(level), page, arguments.as_color(color), partial).is_cosited
