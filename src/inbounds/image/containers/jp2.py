"""A JP2 or JPH file, or a bare JPEG 2000 codestream, as a `TiledImage` whose levels are its resolutions."""

import functools
import itertools
import math
import struct
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.batching.rounding import round_up
from inbounds.image.containers.tiff.directories import read_directories
from inbounds.image.containers.tiff.geotags import read_geotags
from inbounds.image.containers.tiff.image import external_masks
from inbounds.image.containers.tiff.masks import MaskImage
from inbounds.image.containers.tiled import Pixel, SharedStream, SlideLevel, TiledImage, TileFormat
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.shape import OutputShape, dtype_for, dtype_of
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource, MemorySource, Reopened
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import GEOJP2_UUID, ImageInfo

_COMPRESSION = 34712  # TIFF's number for JPEG 2000.
_GML_LABEL = b"gml.root-instance"
_MIN_TILE, _MAX_TILE, _CUTS_PER_SIDE = 64, 4096, 8
_PIXELS_PER_PASSED_PIXEL = 256
"""Passing the packets of so many pixels of a tile takes about as long as decoding one."""


class Jp2Image(TiledImage):
    """Opening it reads the boxes and the main header. Its tiles are regions of the one codestream."""

    def __init__(
        self, source: ByteSource, series: int | str, limits: Limits, color: ColorOverride, partial: bool
    ) -> None:
        self._source, self.name = source, source.name
        self._limits, self._color, self._partial = limits, color, partial
        self._memos: dict[bool, dict[str, Any]] = {False: {}, True: {}}
        if series not in (0, *self.series):
            raise self.error("request", f"there is no series {series!r}: a JPEG 2000 file has one image")
        info = parse_headers([self._file()], "cpu", limits, only_describe=True).describe(0)
        if isinstance(info, DecodeError):
            raise info
        self._info, self._palette_dtype = info, self._decoded_dtype() if info.has_palette else None
        channels, dtype = self._samples(color)
        photometric = "palette" if self._gives_indices(color) else info.photometric
        self.icc_profile, self.orientation, self.mpp = info.icc_profile, info.orientation, _mpp(info)
        self.has_alpha = info.has_alpha
        tile = [_tile_side(*each) for each in zip(info.tile_size, (info.width, info.height), strict=True)]
        self._origin, self._size = info.origin[::-1], (info.height, info.width)
        sizes = (self._stream(level).reduced_size(0) for level in range(info.levels + 1))
        self.levels = tuple(
            SlideLevel(
                *(height, width, channels, dtype, min(tile[1], height), min(tile[0], width)),
                *(float(1 << level), _COMPRESSION, 1, photometric),
            )
            for level, (height, width) in enumerate(sizes)
            if height and width
        )

    def _file(self, is_bare: bool = False) -> SparseFile:
        """The file, or its codestream alone, to which no palette applies."""
        start, end = self._info._codestream if is_bare else (0, self._source.size)
        return SparseFile(self._source, start, end - start, memo=self._memos[is_bare])

    def _stream(self, level: int, is_bare: bool = False) -> SharedStream:
        return SharedStream(functools.partial(self._file, is_bare), level, self._origin, self._size)

    def _gives_indices(self, color: ColorOverride) -> bool:
        return self._info.has_palette and color == ColorOverride.RGB

    def _samples(self, color: ColorOverride) -> tuple[int, np.dtype[Any]]:
        """The channels and the type of the pixels."""
        if self._palette_dtype is not None and not self._gives_indices(color):
            return self._info.channels, self._palette_dtype
        shape = OutputShape(0, 0)
        for component in self._info.components:
            shape.add(component.bits, component.signed)
        return len(self._info.components), dtype_for(shape.bits, bool(shape.signed))

    def _decoded_dtype(self) -> np.dtype[Any]:
        """Only the decoder reads a palette's depths."""
        file = self._file()
        batch = parse_headers([file], "cpu", self._limits, regions=(0, 0, 1, 1), partial=self._partial)
        batch.job.raise_first_error()
        return dtype_of(batch.shapes[0])

    @functools.cached_property
    def georeference(self) -> Any:
        boxes, tags = self._info.boxes, {}
        tiff = next((b.data for b in boxes if b.type == "uuid" and b.data.startswith(GEOJP2_UUID)), None)
        if tiff is not None:
            source = MemorySource(tiff[len(GEOJP2_UUID) :], self.name)
            with read_directories(source, self._limits, True) as found:
                tags = read_geotags(found.tiff.pages.first)
        labelled = (
            b for a, b in itertools.pairwise(boxes) if a.type == "lbl " and a.data.startswith(_GML_LABEL)
        )
        gml = next((box.data for box in labelled), b"")
        return load(".containers.geo.georeference:Georeference")(self._source, tags, gml)

    def nodata(self) -> Pixel | None:
        value: float | None = self.georeference.nodata(self._samples(ColorOverride.RGB)[1])
        if value is None or not self._info.has_palette or self._gives_indices(self._color):
            return value
        start, end = self._info._palette
        return _palette_entry(self._source.read(start, end - start), value)

    @functools.cached_property
    def mask(self) -> MaskImage | None:  # type: ignore[override]
        masks = external_masks(self._source, self, self._limits, self._partial)
        return MaskImage(self, masks) if masks else None

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        (channels, dtype), stream = self._samples(color), self._stream(level, self._gives_indices(color))
        return TileFormat(StreamSpec("jpeg2000", None, dtype), channels, stream=stream)

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        """Give as a tile's length the cost of one more window, which is to pass the packets again."""
        pixels = math.prod(map(min, self._info.tile_size[::-1], self._size)) >> 2 * level
        cost = min(1 + pixels // _PIXELS_PER_PASSED_PIXEL, self._source.size)
        return self._source, np.zeros_like(tiles), np.full_like(tiles, cost)

    def close(self) -> None:
        self._source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Jp2Image, (Reopened(self._source), 0, self._limits, self._color, self._partial)


def _palette_entry(box: bytes, index: float) -> Pixel | None:
    """A row of a palette box (I.5.3.4), if it has that one."""
    if len(box) < 3 or index not in range(int.from_bytes(box[:2])):
        return None
    depths = box[3 : 3 + box[2]]
    sizes = [(depth & 0x7F) // 8 + 1 for depth in depths]
    starts = itertools.accumulate(sizes, initial=3 + len(depths) + int(index) * sum(sizes))
    row = tuple(
        int.from_bytes(box[start : start + size], signed=depth >= 0x80)
        for start, size, depth in zip(starts, sizes, depths, strict=False)
    )
    return row[0] if len(row) == 1 else row


def _tile_side(coded: int, image: int) -> int:
    """Choose a side of the tiles: the codestream's own, unless that is tiny or would need much memory."""
    if (coded := min(coded, image)) > _MAX_TILE:
        return max(_MAX_TILE, 1 << (coded // _CUTS_PER_SIDE).bit_length())
    return int(round_up(_MIN_TILE, coded))


def _mpp(info: ImageInfo) -> float | None:
    """The width of a pixel in microns, from the box with the resolution of the capture (I.5.3.7.1)."""
    for box in info.boxes:
        if box.type == "resc" and len(box.data) == 10:
            _, _, points, metres, _, exponent = struct.unpack(">4H2b", box.data)
            return 1e6 * metres / (points * 10.0**exponent) if points and metres else None
    return None
