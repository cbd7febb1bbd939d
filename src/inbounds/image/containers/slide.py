"""`open_slide`, `open_tiff` and `Slide`: the public API for reading regions of a tiled image."""

import contextlib
import functools
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, Self, TypeAlias, cast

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
    MAX_COORDINATE,
    Mosaic,
    PageRun,
    RegionFault,
    RegionTotals,
    measure_regions,
)
from inbounds.image.containers.overlap import read_pixels
from inbounds.image.containers.properties import (
    OBJECTIVE_POWER,
    associated_properties,
    level_properties,
    positive_number,
)
from inbounds.image.containers.regions import SPARE_BYTES, RegionOptions, RegionReader
from inbounds.image.containers.shared_stream import SharedStreamReader
from inbounds.image.containers.stack import Index, PageChoice, choose_pages, read_runs
from inbounds.image.containers.tiff.image import TiffImage
from inbounds.image.containers.tiled import BACKGROUND, Band, Pixel, SlideLevel, TiledImage, TileFormat
from inbounds.image.core import arguments
from inbounds.image.core.arguments import Color, Region
from inbounds.image.core.error_codes import CommonError, cause_of
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.sniff import HEAD_SIZE, FileType, describe_mistake, file_type
from inbounds.image.io.source import ByteSource, Seekable, open_source
from inbounds.image.io.urls import StorageOptions, as_url, file_name, is_url, with_options

Fill: TypeAlias = float | Sequence[float] | Literal["background"] | None

_OPEN_DICOM = ".containers.dicom.slides.image:open_dicom_slide"
_BYTES_PER_PART = 256  # The size of a mosaic's tables, for each tile that a region touches.
_FREE_PARTS = 128  # Large regions of one stream are cut more coarsely, since each window parses headers anew.
_ROUNDING = 1.01  # A level's size is rounded, which leaves its downsample a little off the intended one.
_OTHER_SLIDES = {
    ".czi": "Zeiss CZI",
    ".isyntax": "Philips iSyntax",
    ".mrxs": "MIRAX",
    ".svslide": "Sakura",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
}
"""These go by their names, since some look like other files: a MIRAX slide's is a JPEG preview."""


def open_tiff(
    path: Seekable,
    series: int | str = 0,
    *,
    color: Color = None,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> "Slide":
    """Open a slide or any other TIFF file. Only directories are read.

    `series` is the number or the name of one of the file's images, such as "Macro". `color` and `partial`
    hold for every read that does not give its own. `storage_options` go to fsspec, if the path is a URL.
    """
    return Slide(with_options([path], storage_options)[0], series, limits, color, partial)


def open_slide(
    source: Seekable,
    series: int | str = 0,
    *,
    color: Color = None,
    partial: bool = False,
    limits: Limits = DEFAULT_LIMITS,
    storage_options: StorageOptions = None,
) -> "Slide":
    """Open a slide or another large image, whatever its container. The options are those of `open_tiff`.

    A DICOM slide is given by its folder or by any of its files.
    """
    series, override = _checked(series, limits), arguments.as_color(color)
    if isinstance(source, str) and is_url(source):
        source = as_url(source, storage_options)
    try:
        opened = open_source(source, "a slide")
    except IsADirectoryError:
        folder = source if isinstance(source, str) else os.fsdecode(cast(Any, source))
    else:
        try:
            return Slide(
                _open_image(opened, series, limits, override, partial), series, limits, color, partial
            )
        except BaseException:
            opened.close()
            raise
    return Slide(load(_OPEN_DICOM)(folder, series, limits, override, partial), series, limits, color, partial)


def _open_image(
    source: ByteSource, series: int | str, limits: Limits, color: ColorOverride, partial: bool
) -> TiledImage:
    """Choose the container by the file's first bytes."""
    found = file_type(source.read(0, HEAD_SIZE))
    if found in (FileType.TIFF, FileType.EMPTY):
        return TiffImage(source, series, limits, color, partial)
    if found is FileType.DICOM:
        return cast(TiledImage, load(_OPEN_DICOM)(source, series, limits, color, partial))
    if found in (FileType.JP2, FileType.CODESTREAM):
        return cast(TiledImage, load(".containers.jp2:Jp2Image")(source, series, limits, color, partial))
    if other := _OTHER_SLIDES.get(os.path.splitext(file_name(source.name or ""))[1].lower()):
        cause = f"{other} slides are not read; convert it to TIFF or DICOM"
    elif found is FileType.UNKNOWN:
        cause = "this is not a TIFF, DICOM or JPEG 2000 file"
    else:
        cause = describe_mistake(found)
    raise DecodeError("unsupported", cause, 0, source.name)


def _checked(series: int | str, limits: Limits) -> int | str:
    """Check the arguments that every container takes, and give the series."""
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be an image.Limits, not {type(limits).__name__}")
    return series if isinstance(series, str) else validation.at_least("series", series, 0)


class Slide:
    """An image at several resolutions, made by `open_slide`. Threads and forked processes may share one."""

    levels: tuple[SlideLevel, ...]
    """The resolutions, from the largest down."""
    series: tuple[str, ...]
    """The names of all the file's images."""
    mpp: float | None
    """The width of a pixel of level 0 in microns, if the file says."""
    orientation: int
    """How the image is meant to be turned, from 1 to 8 as in Exif, or 1. Reading never applies it."""

    def __init__(
        self,
        path: Seekable | TiledImage,
        series: int | str = 0,
        limits: Limits = DEFAULT_LIMITS,
        color: Color = None,
        partial: bool = False,
    ) -> None:
        """Take the arguments of `open_tiff`, or in place of a path an image that is already open."""
        series, override = _checked(series, limits), arguments.as_color(color)
        image = path if isinstance(path, TiledImage) else TiffImage(path, series, limits, override, partial)
        self._image, self._limits, self._color, self._partial = image, limits, color, partial
        self._is_closed = False
        self.levels, self.series = image.levels, image.series
        self.mpp, self.orientation = image.mpp, image.orientation

    @property
    def name(self) -> str | None:
        """The path or the URL that errors give, if there is one."""
        return self._image.name

    @property
    def description(self) -> str:
        return self._image.description

    @property
    def icc_profile(self) -> bytes | None:
        return self._image.icc_profile

    @property
    def photometric(self) -> str:
        """What the first channels of level 0 are when they are read."""
        return self.levels[0].photometric

    @property
    def crs(self) -> str | None:
        """The coordinate reference system of a georeferenced image, as text that rasterio and pyproj take."""
        return found.crs if (found := self._image.georeference) else None

    @property
    def transform(self) -> tuple[float, ...] | None:
        """The six numbers, in rasterio's order, that map a column and a row of level 0 to coordinates."""
        return found.transform if (found := self._image.georeference) else None

    def level_transform(self, level: int) -> tuple[float, ...] | None:
        """The `transform` of any level. As in rasterio, each level covers the same ground."""
        base, own = self.levels[0], self.levels[self._level_index(level)]
        if (transform := self.transform) is None:
            return None
        return tuple(map(operator.mul, transform, (base.width / own.width, base.height / own.height, 1) * 2))

    @property
    def nodata(self) -> Pixel | None:
        """The value that marks pixels without data, if the file has one. Under a palette it is a colour."""
        return self._image.nodata()

    @property
    def band_names(self) -> tuple[str | None, ...]:
        """The description of each band, that is of each sample of a pixel, or None where it has none."""
        return tuple(band.name for band in self._bands)

    @property
    def scales(self) -> tuple[float, ...]:
        """For each band, the factor that turns its samples into the quantity. Reading never applies it."""
        return tuple(band.scale for band in self._bands)

    @property
    def offsets(self) -> tuple[float, ...]:
        """For each band, what is added after `scales`."""
        return tuple(band.offset for band in self._bands)

    @functools.cached_property
    def _bands(self) -> list[Band]:
        found, count = self._image.georeference, self.levels[0].channels
        return found.bands(count) if found else [Band()] * count

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names of the channels, stains or optical paths. It is empty if the file gives none."""
        return self._image.channel_names

    @property
    def page_axes(self) -> dict[str, int]:
        """The lengths of the axes along which the pages lie, the slowest first, but for those of length 1.

        They are "t", "z", "channel" and any others that the file has, or just "page" if it does not say.
        """
        axes, pages = dict(self._image.page_axes), self.levels[0].pages
        return axes if math.prod(axes.values()) == pages else {"page": pages}

    @property
    def mask(self) -> "Slide | None":
        """The transparency mask, if there is one: a slide with the same levels, which is 0 for no data."""
        self._check_open()
        if (mask := self._image.mask) is None:
            return None
        return cast(
            Slide, load(".containers.mask_slide:MaskSlide")(mask, 0, self._limits, None, self._partial)
        )

    @functools.cached_property
    def properties(self) -> Mapping[str, str]:
        """The file's metadata as text, under OpenSlide's names where it has them."""
        found = self._vendor_properties | level_properties(self.levels, self.icc_profile)
        for name, open_image in self._associated.items():
            with contextlib.suppress(DecodeError):  # A damaged label must not hide the slide's metadata.
                found |= associated_properties(name, open_image())
        return MappingProxyType(dict(sorted(found.items())))

    @property
    def objective_power(self) -> float | None:
        """The magnification of the objective with which level 0 was scanned, if the file says."""
        return positive_number(self._vendor_properties.get(OBJECTIVE_POWER))

    @property
    def associated_images(self) -> Mapping[str, Any]:
        """Those of "label", "macro" and "thumbnail" that the slide has. Each is decoded when it is taken."""
        return _AssociatedImages(self)

    @functools.cached_property
    def _vendor_properties(self) -> dict[str, str]:
        self._check_open()
        return self._image.vendor_properties()

    @functools.cached_property
    def _associated(self) -> Mapping[str, Callable[[], TiledImage]]:
        self._check_open()
        return self._image.associated()

    def thumbnail(self, size: int | tuple[int, int], page: int = 0) -> Any:
        """The whole image, scaled down to fit in a square or in (height, width), as a NumPy array.

        Each pixel is the mean of its area in the smallest level that is large enough.
        """
        return load(".containers.thumbnail:thumbnail")(self, size, page, self._limits)

    def level_for(self, downsample: float) -> int:
        """The number of the smallest level that is reduced no more than `downsample` times."""
        fitting = (n for n, level in enumerate(self.levels) if level.downsample <= downsample * _ROUNDING)
        return max(fitting, default=0)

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
        self._check_size(choice.total, totals, channels * dtype.itemsize, choice.total)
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
        checked_fill = None if fill is None else _as_fill(fill, len(chosen) if chosen else channels, dtype)
        if chosen and are_separate(tile_format) and not (checked_fill == BACKGROUND and image.has_alpha):
            image = ChosenPlanes(image, chosen)
            tile_format, channels = image.narrowed(tile_format), len(chosen)
        elif chosen and isinstance(checked_fill, tuple):
            by_band = dict(zip(chosen, checked_fill, strict=True))
            checked_fill = tuple(by_band.get(band, 0) for band in range(channels))
        grid = _grid_of(self.levels[level], tile_format, reduce)
        rows, totals = self._measure(as_rows(regions), grid, level, fill is not None)
        if (
            tile_format.stream
            and (scale := math.isqrt(int(totals.parts) // (_FREE_PARTS + 4 * len(rows)))) > 1
        ):
            grid = _grid_of(self.levels[level], tile_format, reduce, scale)
            totals = measure_regions(rows, grid, True)
        if stack and not totals.have_one_size:
            raise ValueError("only regions of one size can be stacked")
        self._check_size(len(rows), totals, channels * dtype.itemsize)
        options = RegionOptions(level, page, device, reduce, color, partial, checked_fill, self._limits)
        run = None
        if pages is not None or tile_format.tile_depth > 1:
            pages = np.array([page]) if pages is None else pages
            run = PageRun(pages, tile_format.tile_depth, tile_format.first_slice)
        reader = SharedStreamReader if tile_format.stream else RegionReader
        return reader(image, tile_format, Mosaic(grid, rows, totals, run), options)

    def _band_indices(self, bands: Bands, count: int) -> list[int]:
        return band_indices(bands, count, lambda: self.band_names)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the slide is closed")

    def _level_index(self, level: int) -> int:
        """Check a level's number, which may count from the end."""
        if not -len(self.levels) <= (index := operator.index(level)) < len(self.levels):
            raise IndexError(f"there is no level {level}: the last is {len(self.levels) - 1}")
        return index % len(self.levels)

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

    def _measure(
        self, given: ib.Array, grid: TileGrid, level: int, may_overhang: bool
    ) -> tuple[ib.Array, RegionTotals]:
        """Check that the regions can be read, and give them as rows of `int64` with their totals."""
        in_range = np.minimum(given, np.uint64(MAX_COORDINATE + 1)) if given.dtype.kind == "u" else given
        rows = np.array(in_range, np.int64, order="C")
        totals = measure_regions(rows, grid, may_overhang)
        if totals.fault:
            region, shape = tuple(given[totals.faulty_region].tolist()), self.levels[level].shape
            if totals.fault == RegionFault.MALFORMED:
                raise ValueError(
                    f"a region (y0, x0, y1, x1) needs y0 < y1 and x0 < x1, within 2^40, not {region}"
                )
            cause = "has no pixel left at this `reduce`"
            if totals.fault == RegionFault.OVERHANGS:
                cause = f"is not inside level {level}, of shape {shape}; `fill` would pad it"
            raise self._image.error("request", f"the region {region} {cause}")
        if not (grid.y.can_reduce and grid.x.can_reduce):
            tiles = f"the tiles of level {level}, of {grid.y.full_tile} by {grid.x.full_tile},"
            raise self._image.error("request", f"{tiles} cannot be halved {grid.y.reduce} times")
        return rows, totals

    def _check_size(self, count: int, totals: RegionTotals, pixel_bytes: int, pages: int = 1) -> None:
        """Apply the limit to all the regions of a call together, and to the tables of their mosaic."""
        size, parts, limit = (
            totals.pixels * pixel_bytes * pages,
            totals.parts * pages,
            self._limits.decoded_bytes,
        )
        if size > limit or parts * _BYTES_PER_PART > limit + SPARE_BYTES:
            items = "pages" if pages > 1 else "regions"
            subject = "the region is" if count == 1 else f"the {count:,} {items} together are"
            found = f"{size:,.0f} bytes in {parts:,.0f} parts of tiles"
            raise self._image.error(
                "unsupported", f"{subject} too large, at {found}: the limit is {limit:,} decoded bytes"
            )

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


def as_rows(regions: Any) -> ib.Array:
    """Give the regions as an array of integers with a row (y0, x0, y1, x1) for each."""
    expected = "regions are rows of four integers (y0, x0, y1, x1)"
    try:
        rows = np.asarray(regions if hasattr(regions, "shape") else list(regions))
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, not {regions!r:.80}") from None
    if rows.shape[:1] == (0,):
        return np.zeros((0, 4), np.int64)
    if rows.dtype.kind not in "iu" or rows.shape[1:] != (4,):
        raise ValueError(f"{expected}, not {regions!r:.80}")
    return rows


def _as_fill(fill: Any, channels: int, dtype: np.dtype[Any]) -> float | tuple[float, ...] | str:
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
