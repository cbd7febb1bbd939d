"""Reads and writes the metadata in the application and comment segments of a JPEG file."""

import struct
from collections.abc import Iterable
from fractions import Fraction

from inbounds.convert.metadata.model import GDAL_KINDS, Density, Metadata, MetadataKind
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.core.app_metadata import EXIF, ICC
from inbounds.image.core.host_segments import APPLICATIONS, jpeg_segments
from inbounds.image.core.jpeg_family import APP8, CODING_TAGS
from inbounds.image.metadata import ImageInfo
from inbounds.image.transcoding import jpeg_metadata
from inbounds.image.transcoding.trailing_data import trailing_data

MAX_SEGMENT_BODY = 0xFFFF - 2

_JFIF, _XMP = jpeg_metadata.JFIF[1], jpeg_metadata.XMP[1]
_ENCODING_SPECIFIC = (
    (JpegMarker.APP14, b"Adobe"),
    (JpegMarker.APP2, b"MPF\0"),
    *((APP8, each) for each in CODING_TAGS),
)
"""These segments describe the source's own bytes, and would be wrong elsewhere."""
_UNSUPPORTED = {MetadataKind.PREMULTIPLIED, MetadataKind.GEOREFERENCING, MetadataKind.XML, MetadataKind.BOXES}
_JFIF_FIELDS = struct.Struct(">2xBHH2B")
_JFIF_END = 20  # Our encoder's files start with SOI and a JFIF segment that ends at this offset.
_PROFILE_PART_BYTES, _MAX_PROFILE_PARTS = MAX_SEGMENT_BODY - len(ICC) - 2, 255


def read(data: bytes, info: ImageInfo) -> Metadata:
    metadata = Metadata(info.icc_profile or b"", info.exif or b"")
    add_segments(metadata, (data[s:e] for marker, s, e in jpeg_segments(data) if marker in APPLICATIONS))
    metadata.add_trailing_data(trailing_data(data))
    return metadata


def add_segments(metadata: Metadata, segments: Iterable[bytes]) -> None:
    """Add what these segments hold. Each one starts with its marker and length."""
    for segment in segments:
        marker, body = segment[1], segment[4:]
        if marker == JpegMarker.COM:
            metadata.comments.append(body)
        elif marker == JpegMarker.APP0 and body.startswith(_JFIF):
            _add_jfif(metadata, body[len(_JFIF) :])
        elif (
            marker == JpegMarker.APP1 and body.startswith(EXIF) and metadata.exif in (b"", body[len(EXIF) :])
        ):
            metadata.exif = body[len(EXIF) :]
        elif marker == JpegMarker.APP1 and body.startswith(_XMP) and not metadata.xmp:
            metadata.xmp = body[len(_XMP) :]
        elif marker == JpegMarker.APP2 and body.startswith(ICC):
            metadata.dropped += ["an unreadable colour profile"] * (not metadata.profile)
        elif marker not in APPLICATIONS:
            metadata.dropped.append("a segment with a reserved marker")
        elif not any(marker == kind and body.startswith(start) for kind, start in _ENCODING_SPECIFIC):
            metadata.segments.append(segment)


def _add_jfif(metadata: Metadata, fields: bytes) -> None:
    unit, across, down, *thumbnail = _JFIF_FIELDS.unpack_from(fields.ljust(_JFIF_FIELDS.size, b"\0"))
    scale = jpeg_metadata.UNITS_PER_INCH.get(unit)
    if across and down and not metadata.density and (scale or across != down):
        metadata.density = Density(across * (scale or 1), down * (scale or 1), bool(scale))
    metadata.dropped += ["its thumbnail"] * all(thumbnail)


def supported_kinds(metadata: Metadata) -> set[MetadataKind]:
    """Return the kinds of this metadata that a JPEG file can hold. Some may be too large for its segments."""
    density = metadata.density
    fits = {
        MetadataKind.DENSITY: not (density and density.is_per_inch) or _fits_jfif(density),
        MetadataKind.PROFILE: len(metadata.profile) <= _PROFILE_PART_BYTES * _MAX_PROFILE_PARTS,
        MetadataKind.EXIF: len(EXIF + metadata.exif) <= MAX_SEGMENT_BODY,
        MetadataKind.XMP: len(_XMP + metadata.xmp) <= MAX_SEGMENT_BODY,
    }
    return {kind for kind in MetadataKind if fits.get(kind, True)} - _UNSUPPORTED - GDAL_KINDS


def embed(file: bytes, metadata: Metadata) -> bytes:
    """Return a file from our JPEG encoder with the metadata inserted."""
    kinds, parts = supported_kinds(metadata), split_bytes(metadata.profile, _PROFILE_PART_BYTES)
    exif, xmp = metadata.exif_for(kinds), metadata.xmp * (MetadataKind.XMP in kinds)
    segments = [
        exif and make_segment(JpegMarker.APP1, EXIF + exif),
        xmp and make_segment(JpegMarker.APP1, _XMP + xmp),
        *(
            make_segment(JpegMarker.APP2, ICC + bytes([k + 1, len(parts)]) + part)
            for k, part in enumerate(parts)
        ),
        *other_segments(metadata),
    ]
    head = file[:2] + jfif_segment(metadata.density) if metadata.density else file[:_JFIF_END]
    return b"".join((head, *segments, file[_JFIF_END:]))


def other_segments(metadata: Metadata) -> list[bytes]:
    """Return the segments for the comments, and those that were kept whole."""
    comments = (part for text in metadata.comments for part in split_bytes(text, MAX_SEGMENT_BODY))
    return [*metadata.segments, *(make_segment(JpegMarker.COM, part) for part in comments)]


def jfif_segment(density: Density) -> bytes:
    """Return a JFIF segment. A density that its 16-bit integers cannot hold is written as an aspect ratio."""
    unit, (across, down) = 1, map(round, density[:2])
    if not _fits_jfif(density):
        small, large = sorted(density[:2])
        ratio = max(Fraction(small / large).limit_denominator(0xFFFF), Fraction(1, 0xFFFF))
        unit, (across, down) = 0, ratio.as_integer_ratio()[:: 1 if density.x == small else -1]
    return make_segment(JpegMarker.APP0, _JFIF + struct.pack(">3B2H2x", 1, 1, unit, across, down))


def _fits_jfif(density: Density) -> bool:
    return density.is_per_inch and all(0 < round(each) <= 0xFFFF for each in density[:2])


def make_segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">2BH", 0xFF, marker, 2 + len(body)) + body


def split_bytes(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]
