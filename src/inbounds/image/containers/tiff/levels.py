"""Reads a level's size, codec and tile locations from its directories."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from inbounds.image.containers.tiff.locations import StoredPage, TileLayout, TileLocations, read_page
from inbounds.image.containers.tiff.photometric import BLACK_IS_ZERO, PALETTE, WHITE_IS_ZERO
from inbounds.image.containers.tiff.pyramids import PageStack, downsample_of
from inbounds.image.containers.tiff.refusals import refusal_of
from inbounds.image.containers.tiff.samples import SampleFormat, palette_of
from inbounds.image.containers.tiled import SlideLevel
from inbounds.image.core import registry
from inbounds.image.core.options import ColorOverride
from inbounds.image.io.source import ByteSource

_UNCOMPRESSED, _GROUP3, _REVERSED_BITS = 1, 3, 2
_ROWS_PER_STRIP, _T4_OPTIONS, _NO_DATA = 278, 292, 42113
_MAX_SIDE, _MAX_CHANNELS, _MAX_TILES = 1 << 32, 1 << 16, 1 << 48
_LARGE_STRIP_BYTES, _CUT_STRIP_BYTES, _MAX_PADDING_BYTES = 4 << 20, 1 << 20, 1 << 20


class StoredLevel(NamedTuple):
    """A level as one file stores it."""

    level: SlideLevel
    locations: TileLocations
    codec: str | None
    options: Mapping[str, Any]
    """The options of its `StreamSpec` that all its pages share."""
    samples: SampleFormat
    is_tiled: bool
    row_bytes: int
    spare_rows: int
    background: float
    """These three are as in `TileFormat`."""
    refusal: str | None
    """The reason why the level cannot be read, if there is one."""
    numbers: frozenset[int]
    """The numbers of all its directories in this file, even those that are coded unlike the first."""


def read_level(
    source: ByteSource, stack: PageStack, base: Any, is_aperio: bool, color: ColorOverride
) -> StoredLevel:
    """Describe one level of a pyramid whose largest level has the keyframe `base`."""
    first = stack.keyframe
    height, width, channels, tile_height, tile_width, depth, tile_depth = sizes = _sizes(first)
    if min(sizes) < 1:
        raise ValueError("an image or its tiles have no size")
    if max(sizes) >= _MAX_SIDE or channels >= _MAX_CHANNELS:
        raise ValueError("an image or its tiles have an impossible size")
    codec = registry.codec_for_compression(first.compression)
    samples = SampleFormat.of(first, is_aperio, bool(codec and codec.decodes_only_whole))
    if samples.photometric == PALETTE and base.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO):
        # GDAL gives the overviews of such an image a palette of its greys.
        samples = samples._replace(photometric=int(base.photometric))
    planes = channels if samples.is_planar else 1
    row_bytes, cuts = -(-tile_width * channels // planes * samples.bits // 8), 1
    reads_rows = first.compression == _UNCOMPRESSED and not samples.chroma_subsampling
    if reads_rows and not first.is_tiled:
        tile_height, cuts = _cut_strips(first, height, tile_height, row_bytes)
    rows, columns = -(-height // tile_height), -(-width // tile_width)
    layout = TileLayout(planes, rows, columns, cuts, depth, tile_depth, tile_depth * tile_height * row_bytes)
    if layout.tiles * stack.page_count > _MAX_TILES:
        raise ValueError("an image or its tiles have an impossible size")
    page_bytes = planes * depth * height * columns * row_bytes * reads_rows
    stride = page_bytes * stack.is_contiguous
    level = SlideLevel(
        height,
        width,
        *samples.conversion(color, None).output(channels, samples.dtype),
        tile_height,
        tile_width,
        stack.downsample or downsample_of(base, first),
        int(first.compression),
        stack.page_count,
        samples.output_photometric(color),
    )
    options = {
        "replicate_chroma": True,  # OpenJPEG does so for the other readers of these files.
        "byte_order": first.parent.byteorder,
        "predictor": first.predictor,
        "packing": samples.packing,
        "has_reversed_bits": first.fillorder == _REVERSED_BITS,
        "is_two_dimensional": _is_two_dimensional(first),
    }
    return StoredLevel(
        level,
        TileLocations(source, layout, _stored_pages(stack, page_bytes), stride),
        codec.name if codec else None,
        options,
        samples,
        bool(first.is_tiled),
        row_bytes * reads_rows,
        0 if first.is_tiled or tile_height < height else _spare_rows(first, row_bytes),
        _background(first.tags.valueof(_NO_DATA) or base.tags.valueof(_NO_DATA), samples.dtype),
        refusal_of(first, codec, samples),
        frozenset(stack.pages),
    )


def _sizes(page: Any) -> tuple[int, ...]:
    """A page's height, width and samples per pixel, the height and width of its tiles, and both depths."""
    height, width = page.imagelength, page.imagewidth
    if page.is_tiled:
        tile, tile_depth = (page.tilelength, page.tilewidth), page.tiledepth
    else:
        tile, tile_depth = (min(page.rowsperstrip or height, height), width), 1
    return tuple(map(int, (height, width, page.samplesperpixel, *tile, page.imagedepth, tile_depth)))


def _cut_strips(page: Any, height: int, rows: int, row_bytes: int) -> tuple[int, int]:
    """The height of the strips that readers see of uncompressed ones, and how many each of those makes."""
    if len(page.dataoffsets) == 1 and page.databytecounts[0] >= height * row_bytes:
        rows = height  # Some writers give a RowsPerStrip that they do not follow.
    if rows * row_bytes <= _LARGE_STRIP_BYTES:
        return rows, 1
    heights = np.arange(1, max(_CUT_STRIP_BYTES // row_bytes, 1) + 1)
    cut = int(heights[rows % heights == 0][-1]) if rows < height else 1 << len(heights).bit_length() - 1
    return cut, -(-rows // cut)


def _spare_rows(page: Any, row_bytes: int) -> int:
    """Some writers pad an image's one strip up to a RowsPerStrip that is over its height."""
    rows = page.tags.valueof(_ROWS_PER_STRIP)
    spare = rows - int(page.imagelength) if isinstance(rows, int) else 0
    return spare if 0 < spare * row_bytes <= _MAX_PADDING_BYTES else 0


def _is_two_dimensional(page: Any) -> bool:
    return page.compression == _GROUP3 and bool(page.tags.valueof(_T4_OPTIONS, 0) & 1)


def _coding(page: Any) -> tuple[Any, ...]:
    """What the pages of a level must share. A stream with a signature names its own codec and type."""
    codec, layout = registry.codec_for_compression(page.compression), (*_sizes(page), page.planarconfig)
    if codec and codec.signatures:
        return *layout, page.predictor if codec.tiff_predictors else None
    samples = page.sampleformat, page.bitspersample, page.subsampling
    return *layout, *samples, codec, page.predictor, page.fillorder, _is_two_dimensional(page)


def _stored_pages(stack: PageStack, min_bytes: int) -> dict[int, StoredPage]:
    """The directories that are coded as the first one is. One without JPEG tables takes the first's."""
    first, tables = stack.keyframe, next(iter(stack.pages.values())).jpegtables
    others = {page.keyframe for page in stack.pages.values()} - {first}
    coding = others and _coding(first)
    palettes = {
        each: palette_of(each) for each in (first, *others) if each is first or _coding(each) == coding
    }
    return {
        number: read_page(page, page.jpegtables or tables, palettes[page.keyframe], min_bytes)
        for number, page in stack.pages.items()
        if page.keyframe in palettes
    }


def _background(nodata: Any, dtype: np.dtype[Any]) -> float:
    """The value of GDAL's no-data tag, as near as the samples' type can hold it, or 0."""
    if not isinstance(nodata, str) or nodata == "0":
        return 0
    with contextlib.suppress(ValueError, OverflowError):
        value = float(nodata.replace(",", "."))
        if dtype.kind == "f":
            largest = float(np.finfo(dtype).max)
            return min(max(value, -largest), largest) if np.isfinite(value) else value
        extremes = np.iinfo(dtype)
        whole = int(nodata) if nodata.strip().lstrip("-").isdigit() else int(value)  # A float has 53 bits.
        return min(max(whole, extremes.min), extremes.max)
    return 0
