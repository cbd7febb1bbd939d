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
from inbounds.image.containers.tiled import SharedStream, SlideLevel, TiledImage, TileFormat
from inbounds.image.core.batch import parse_headers
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.shape import OutputShape, dtype_for, dtype_of
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource, MemorySource, open_source
from inbounds.image.io.sparse import SparseFile
from inbounds.image.metadata import ImageInfo

_COMPRESSION = 34712  # TIFF's number for JPEG 2000.
_GEOJP2_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_GML_LABEL = b"gml.root-instance"
_MIN_TILE, _MAX_TILE, _CUTS_PER_SIDE = 64, 4096, 8
_PIXELS_PER_PASSED_PIXEL = 256
"""Passing the packets of so many pixels of a tile takes about as long as decoding one."""


class Jp2Image(TiledImage):
    """Opening it reads the boxes and the main header. Its tiles are regions of the one codestream."""

    def __init__(self, source: ByteSource, series: int | str, limits: Limits, partial: bool) -> None:
        self._source, self._arguments, self.name = source, (series, limits, partial), source.name
        self._memo: dict[str, Any] = {}
        if series not in (0, *self.series):
            raise self.error("request", f"there is no series {series!r}: a JPEG 2000 file has one image")
        info = parse_headers([self._file()], "cpu", limits, only_describe=True).describe(0)
        if isinstance(info, DecodeError):
            raise info
        self._info, dtype = info, self._dtype(info, limits, partial)
        self.icc_profile, self.orientation, self.mpp = info.icc_profile, info.orientation, _mpp(info)
        self.has_alpha = info.has_alpha
        tile = [_tile_side(*each) for each in zip(info.tile_size, (info.width, info.height), strict=True)]
        self._origin, self._size = info.origin[::-1], (info.height, info.width)
        sizes = (self._stream(level).reduced_size(0) for level in range(info.levels + 1))
        self.levels = tuple(
            SlideLevel(
                *(height, width, info.channels, dtype, min(tile[1], height), min(tile[0], width)),
                *(float(1 << level), _COMPRESSION, 1, info.photometric),
            )
            for level, (height, width) in enumerate(sizes)
            if height and width
        )

    def _file(self) -> SparseFile:
        return SparseFile(self._source, 0, self._source.size, memo=self._memo)

    def _stream(self, level: int) -> SharedStream:
        return SharedStream(self._file, level, self._origin, self._size)

    def _dtype(self, info: ImageInfo, limits: Limits, partial: bool) -> np.dtype[Any]:
        if info.has_palette:  # Only the decoder reads the palette's depths.
            batch = parse_headers([self._file()], "cpu", limits, regions=(0, 0, 1, 1), partial=partial)
            batch.job.raise_first_error()
            return dtype_of(batch.shapes[0])
        shape = OutputShape(0, 0)
        for component in info.components:
            shape.add(component.bits, component.signed)
        return dtype_for(shape.bits, bool(shape.signed))

    @functools.cached_property
    def georeference(self) -> Any:
        boxes, tags = self._info.boxes, {}
        tiff = next((b.data for b in boxes if b.type == "uuid" and b.data.startswith(_GEOJP2_UUID)), None)
        if tiff is not None:
            _, limits, _ = self._arguments
            with read_directories(MemorySource(tiff[len(_GEOJP2_UUID) :], self.name), limits, True) as found:
                tags = read_geotags(found.tiff.pages.first)
        labelled = (
            b for a, b in itertools.pairwise(boxes) if a.type == "lbl " and a.data.startswith(_GML_LABEL)
        )
        gml = next((box.data for box in labelled), b"")
        return load(".containers.geo.georeference:Georeference")(self._source, tags, gml)

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        own = self.levels[level]
        return TileFormat(StreamSpec("jpeg2000", None, own.dtype), own.channels, stream=self._stream(level))

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        """Give as a tile's length the cost of one more window, which is to pass the packets again."""
        pixels = math.prod(map(min, self._info.tile_size[::-1], self._size)) >> 2 * level
        cost = min(1 + pixels // _PIXELS_PER_PASSED_PIXEL, self._source.size)
        return self._source, np.zeros_like(tiles), np.full_like(tiles, cost)

    def close(self) -> None:
        self._source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source.path is None:
            raise TypeError("only a slide that was opened by its path can be pickled")
        return _reopen, (self._source.path, *self._arguments)


def _reopen(path: str, *arguments: Any) -> Jp2Image:
    return Jp2Image(open_source(path), *arguments)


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
