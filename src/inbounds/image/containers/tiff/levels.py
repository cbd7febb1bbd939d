"""The levels of a pyramid, and where their tiles are. tifffile reads the directories, and no pixels."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.tiff.colours import APERIO_YCBCR, Samples, palette_of
from inbounds.image.containers.tiff.pyramids import Stack, downsample_of
from inbounds.image.core.options import ColorOverride

_JPEG, _JPEG_2000 = (7, 33007, 34892), (APERIO_YCBCR, 33004, 33005, 34712)
_SEPARATE_PLANES = 2
_LONGEST_SIDE, _MOST_CHANNELS, _MOST_TILES = 1 << 32, 1 << 16, 1 << 48
_FARTHEST_BYTE = np.uint64(1 << 60)  # An offset and a length still add up in 63 bits.


class Page(NamedTuple):
    offsets: ib.Array
    lengths: ib.Array
    """Of each tile: by plane, then row, then column. A length of 0 is a tile that was left out."""
    tables: bytes | None
    palette: ib.Array | None


class Storage(NamedTuple):
    pages: dict[int, Page]
    """Those that are in this file."""
    planes: int
    """1 if a tile holds every channel."""
    tiles: int
    samples: Samples
    background: int
    refusal: str | None
    """Why the level cannot be read."""


@dataclass(frozen=True)
class SlideLevel:
    """One resolution of a slide. A strip counts as a tile that is as wide as the image."""

    height: int
    width: int
    channels: int
    dtype: np.dtype[Any]
    tile_height: int
    tile_width: int
    downsample: float
    """How many pixels of level 0 lie along the side of one of its own."""
    compression: int
    """TIFF's number for it."""
    pages: int
    """The images of this size, such as focal planes, or stains that are stored apart."""
    photometric: str
    """What its first channels are when they are read: "grey", "RGB", "CMYK", "CIELab" or "bands"."""
    _storage: Storage = field(repr=False, compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)[: 2 if self.channels == 1 else 3]


def levels_of(stacks: list[Stack], is_aperio: bool, colour: ColorOverride) -> tuple[SlideLevel, ...]:
    return tuple(_level(stack, stacks[0].first, is_aperio, colour) for stack in stacks)


def _level(stack: Stack, base: Any, is_aperio: bool, colour: ColorOverride) -> SlideLevel:
    first = stack.first
    height, width, channels, tile_height, tile_width = layout = _layout(first)
    if min(layout) < 1:
        raise ValueError("an image or its tiles have no size")
    planes = channels if first.planarconfig == _SEPARATE_PLANES else 1
    tiles = planes * -(-height // tile_height) * -(-width // tile_width)
    if max(layout) >= _LONGEST_SIDE or channels >= _MOST_CHANNELS or tiles > _MOST_TILES:
        raise ValueError("an image or its tiles have an impossible size")
    tables = next(iter(stack.pages.values())).jpegtables
    keyframes = {page.keyframe for page in stack.pages.values()}
    palettes = {
        keyframe: palette_of(keyframe)
        for keyframe in keyframes
        if _layout(keyframe) == layout and keyframe.planarconfig == first.planarconfig
    }
    pages = {
        number: _page(page, tables, palettes[page.keyframe])
        for number, page in stack.pages.items()
        if page.keyframe in palettes
    }
    background = int(first.nodata) if np.isfinite(first.nodata) else 0
    samples = Samples.of(first, is_aperio, planes > 1)
    storage = Storage(pages, planes, tiles, samples, background, _refusal(first))
    downsample = downsample_of(base, first)
    nature = *samples.shown(colour), tile_height, tile_width, downsample, int(first.compression)
    return SlideLevel(height, width, *nature, stack.size, samples.meaning(colour), storage)


def _layout(page: Any) -> tuple[int, ...]:
    height, width = page.imagelength, page.imagewidth
    tile = (page.tilelength, page.tilewidth) if page.is_tiled else (min(page.rowsperstrip, height), width)
    return tuple(map(int, (height, width, page.samplesperpixel, *tile)))


def _page(page: Any, usual_tables: Any, palette: ib.Array | None) -> Page:
    listed, tables = min(len(page.dataoffsets), len(page.databytecounts)), page.jpegtables or usual_tables
    ranges: ib.Array = np.array((page.dataoffsets[:listed], page.databytecounts[:listed]), np.uint64, ndmin=2)
    ranges = np.minimum(ranges, _FARTHEST_BYTE).view(np.int64).reshape(2, listed)
    return Page(ranges[0], ranges[1], tables if isinstance(tables, bytes) else None, palette)


def _refusal(page: Any) -> str | None:
    if page.compression not in _JPEG + _JPEG_2000:
        name = getattr(page.compression, "name", page.compression)
        return f"its compression is {name}, not JPEG or JPEG 2000; tifffile can read such images"
    if page.jpegheader:
        return "it is a Hamamatsu NDPI image, which is one JPEG stream and has no tiles"
    if page.dtype is None or page.dtype.kind not in "iu" or page.dtype.itemsize > 4:
        return "its samples are not integers of up to 32 bits"
    if not isinstance(page.bitspersample, int):
        return "its samples differ in their bits"
    if page.imagedepth > 1:
        return "it is a volume (ImageDepth)"
    if page.predictor != 1:
        return "it has a predictor"
    return None


def holds_jpeg_2000(level: SlideLevel) -> bool:
    return level.compression in _JPEG_2000
