"""Metadata in the segments of a JPEG file."""

import struct
from collections.abc import Iterable
from fractions import Fraction

from inbounds.convert.metadata.record import Density, Item, Metadata
from inbounds.image.codecs.jpeg.headers.app_segments import EXIF, ICC
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.metadata import ImageInfo
from inbounds.image.transcoding import jpeg_metadata
from inbounds.image.transcoding.trailing_data import APPLICATIONS, jpeg_segments, trailing_data

LONGEST_BODY = 0xFFFF - 2

_JFIF, _XMP = jpeg_metadata.JFIF[1], jpeg_metadata.XMP[1]
_OF_THE_CODING = (JpegMarker.APP14, b"Adobe"), (JpegMarker.APP2, b"MPF\0")
"""These describe the source's own bytes, and would be wrong in another file."""
_JFIF_FIELDS = struct.Struct(">2xBHH2B")
_JFIF_END = 20  # In the encoder's files.
_PROFILE_PART, _MOST_PARTS = LONGEST_BODY - len(ICC) - 2, 255


def read(data: bytes, found: ImageInfo) -> Metadata:
    metadata = Metadata(found.icc_profile or b"", found.exif or b"")
    add_segments(metadata, (data[s:e] for marker, s, e in jpeg_segments(data) if marker in APPLICATIONS))
    metadata.add_trailing_data(trailing_data(data))
    return metadata


def add_segments(metadata: Metadata, segments: Iterable[bytes]) -> None:
    for whole in segments:
        marker, body = whole[1], whole[4:]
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
            metadata.minor += ["an unreadable colour profile"] * (not metadata.profile)
        elif marker not in APPLICATIONS:
            metadata.minor.append("a segment with a reserved marker")
        elif not any(marker == kind and body.startswith(start) for kind, start in _OF_THE_CODING):
            metadata.segments.append(whole)


def _add_jfif(metadata: Metadata, fields: bytes) -> None:
    unit, across, down, *thumbnail = _JFIF_FIELDS.unpack_from(fields.ljust(_JFIF_FIELDS.size, b"\0"))
    scale = jpeg_metadata.UNITS_AN_INCH.get(unit)
    if across and down and not metadata.density and (scale or across != down):
        metadata.density = Density(across * (scale or 1), down * (scale or 1), bool(scale))
    metadata.minor += ["its thumbnail"] * all(thumbnail)


def held(metadata: Metadata) -> set[Item]:
    """The items that a JPEG file can take over."""
    fits = {
        Item.PROFILE: len(metadata.profile) <= _PROFILE_PART * _MOST_PARTS,
        Item.EXIF: len(EXIF + metadata.exif) <= LONGEST_BODY,
        Item.XMP: len(_XMP + metadata.xmp) <= LONGEST_BODY,
    }
    return {item for item in Item if fits.get(item, True)} - {
        Item.PREMULTIPLIED,
        Item.GEOREFERENCING,
        Item.BOXES,
    }


def written(file: bytes, metadata: Metadata) -> bytes:
    """One of the encoder's files with this metadata."""
    items, parts = held(metadata), cut(metadata.profile, _PROFILE_PART)
    exif, xmp = metadata.exif_for(items), metadata.xmp * (Item.XMP in items)
    segments = [
        exif and segment(JpegMarker.APP1, EXIF + exif),
        xmp and segment(JpegMarker.APP1, _XMP + xmp),
        *(segment(JpegMarker.APP2, ICC + bytes([k + 1, len(parts)]) + part) for k, part in enumerate(parts)),
        *other_segments(metadata),
    ]
    head = file[:2] + jfif_segment(metadata.density) if metadata.density else file[:_JFIF_END]
    return b"".join((head, *segments, file[_JFIF_END:]))


def other_segments(metadata: Metadata) -> list[bytes]:
    comments = (part for text in metadata.comments for part in cut(text, LONGEST_BODY))
    return [*metadata.segments, *(segment(JpegMarker.COM, part) for part in comments)]


def jfif_segment(density: Density) -> bytes:
    """A density that its 16-bit integers cannot hold is written as the ratio alone."""
    unit, (across, down) = 1, map(round, density[:2])
    if not (density.is_per_inch and min(across, down) > 0 and max(across, down) <= 0xFFFF):
        small, large = sorted(density[:2])
        ratio = max(Fraction(small / large).limit_denominator(0xFFFF), Fraction(1, 0xFFFF))
        unit, (across, down) = 0, ratio.as_integer_ratio()[:: 1 if density.across == small else -1]
    return segment(JpegMarker.APP0, _JFIF + struct.pack(">3B2H2x", 1, 1, unit, across, down))


def segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">2BH", 0xFF, marker, 2 + len(body)) + body


def cut(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]
