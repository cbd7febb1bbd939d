"""Reads a level's size, codec and tile locations from its directories."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.tiff.photometric import YCBCR
from inbounds.image.containers.tiff.pyramids import PageStack, downsample_of
from inbounds.image.containers.tiff.samples import SampleFormat, palette_of
from inbounds.image.containers.tiled import SlideLevel
from inbounds.image.core import registry
from inbounds.image.core.options import ColorOverride

_SEPARATE_PLANES, _FLOAT_PREDICTOR = 2, 3
_MAX_SIDE, _MAX_CHANNELS, _MAX_TILES = 1 << 32, 1 << 16, 1 << 48
_MAX_OFFSET = np.uint64(1 << 60)  # An offset and a length still add up in 63 bits.


class StoredPage(NamedTuple):
    """What differs between the pages of a level."""

    offsets: ib.Array
    lengths: ib.Array
    """The byte count of each tile, by plane, then row, then column. It is 0 if the tile was left out.

    Both arrays end with a 0, which stands for every tile that the directory does not list.
    """
    jpeg_tables: bytes | None
    palette: ib.Array | None

    @property
    def listed(self) -> int:
        return len(self.offsets) - 1


class StoredLevel(NamedTuple):
    """A level as the file stores it."""

    level: SlideLevel
    pages: dict[int, StoredPage]
    """The pages that are in this file, by number."""
    codec: str | None
    predictor: int
    samples: SampleFormat
    is_tiled: bool
    planes: int
    tiles: int
    """The number of tiles in a page, in all planes together."""
    tile_bytes: int
    """The size of a tile once it is decoded."""
    background: float
    refusal: str | None
    """The reason why the level cannot be read, if there is one."""


def read_level(stack: PageStack, base: Any, is_aperio: bool, color: ColorOverride) -> StoredLevel:
    """Describe one level of a pyramid whose largest level has the keyframe `base`."""
    first = stack.keyframe
    height, width, channels, tile_height, tile_width = layout = _layout(first)
    if min(layout) < 1:
        raise ValueError("an image or its tiles have no size")
    planes = channels if first.planarconfig == _SEPARATE_PLANES else 1
    tiles = planes * -(-height // tile_height) * -(-width // tile_width)
    if max(layout) >= _MAX_SIDE or channels >= _MAX_CHANNELS or tiles > _MAX_TILES:
        raise ValueError("an image or its tiles have an impossible size")
    samples = SampleFormat.of(first, is_aperio, planes > 1)
    codec = registry.codec_for_compression(first.compression)
    level = SlideLevel(
        height,
        width,
        *samples.conversion(color, None).output(channels, samples.dtype),
        tile_height,
        tile_width,
        stack.downsample or downsample_of(base, first),
        int(first.compression),
        stack.size,
        samples.output_photometric(color),
    )
    return StoredLevel(
        level,
        _stored_pages(stack),
        codec.name if codec else None,
        first.predictor,
        samples,
        bool(first.is_tiled),
        planes,
        tiles,
        tile_height * tile_width * channels // planes * samples.dtype.itemsize,
        _background(first.nodata, samples.dtype),
        refusal_of(first, codec),
    )


def _layout(page: Any) -> tuple[int, ...]:
    """A page's height, width and samples per pixel, and the height and width of its tiles or strips."""
    height, width = page.imagelength, page.imagewidth
    tile = (page.tilelength, page.tilewidth) if page.is_tiled else (min(page.rowsperstrip, height), width)
    return tuple(map(int, (height, width, page.samplesperpixel, *tile)))


def _coding(page: Any) -> tuple[Any, ...]:
    """What the pages of a level must share. A stream with a signature names its own codec and type."""
    codec = registry.codec_for_compression(page.compression)
    declared = () if codec and codec.signatures else (codec, page.dtype, page.bitspersample)
    predictor = page.predictor if declared or (codec and codec.tiff_predictors) else None
    return *_layout(page), page.planarconfig, predictor, *declared


def _stored_pages(stack: PageStack) -> dict[int, StoredPage]:
    """The pages that are coded as the first one is. One without JPEG tables takes those of the first."""
    coding, tables = _coding(stack.keyframe), next(iter(stack.pages.values())).jpegtables
    keyframes = {page.keyframe for page in stack.pages.values()}
    palettes = {keyframe: palette_of(keyframe) for keyframe in keyframes if _coding(keyframe) == coding}
    return {
        number: _stored_page(page, page.jpegtables or tables, palettes[page.keyframe])
        for number, page in stack.pages.items()
        if page.keyframe in palettes
    }


def _stored_page(page: Any, tables: Any, palette: ib.Array | None) -> StoredPage:
    listed = min(len(page.dataoffsets), len(page.databytecounts))
    ranges = np.zeros((2, listed + 1), np.uint64)
    for row, values in enumerate((page.dataoffsets, page.databytecounts)):
        ranges[row, :listed] = np.fromiter(values, np.uint64, listed)
    offsets, lengths = np.minimum(ranges, _MAX_OFFSET).view(np.int64)
    lengths[offsets == 0] = 0
    return StoredPage(offsets, lengths, tables if isinstance(tables, bytes) else None, palette)


def _background(nodata: Any, dtype: np.dtype[Any]) -> float:
    """The no-data value, as near as the samples' type can hold it."""
    if dtype.kind not in "iu":
        return float(nodata)
    if nodata == 0:
        return 0
    extremes = np.iinfo(dtype)
    return min(max(int(nodata), extremes.min), extremes.max) if np.isfinite(nodata) else 0


def refusal_of(page: Any, codec: registry.Codec | None) -> str | None:
    """The reason why a page cannot be read, if there is one."""
    if codec is None:
        name = "NONE" if page.compression == 1 else getattr(page.compression, "name", page.compression)
        known = registry.list_titles([each for each in registry.CODECS if each.tiff_compressions])
        return f"its compression is {name}, not {known}; tifffile can read such images"
    if page.jpegheader:
        return "it is a Hamamatsu NDPI image, which is one JPEG stream and has no tiles"
    if refusal := _sample_refusal(page, codec):
        return refusal
    if not codec.signatures and page.photometric == YCBCR:
        return f"its samples are YCbCr, which is not read in {codec.title}"
    if page.imagedepth > 1:
        return "it is a volume (ImageDepth)"
    fits_type = page.predictor != _FLOAT_PREDICTOR or page.dtype.kind == "f"
    if page.predictor not in (1, *codec.tiff_predictors) or not fits_type:
        return f"it has a predictor, {getattr(page.predictor, 'name', page.predictor)}, which is not undone"
    return None


def _sample_refusal(page: Any, codec: registry.Codec) -> str | None:
    dtype, bits = page.dtype, page.bitspersample
    if not isinstance(bits, int):
        return f"its samples differ in their bits, which are {bits!s:.60}"
    if dtype is None:
        return f"its samples have no known type: {bits} bits and SampleFormat {page.sampleformat!s:.60}"
    if not codec.signatures and bits != 8 * dtype.itemsize:
        return f"its {bits}-bit samples are packed, which is not read in {codec.title}"
    if not codec.signatures and page.fillorder != 1:
        return f"the bits of its bytes are reversed (FillOrder), which is not read in {codec.title}"
    if not (codec.has_floats if dtype.kind == "f" else dtype.kind in "iu" and dtype.itemsize <= 4):
        accepted = "integers of up to 32 bits" + " or floats" * codec.has_floats
        return f"its samples are {dtype.name}, not {accepted}"
    return None
