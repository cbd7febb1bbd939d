"""Makes the boxes in which a JPH file keeps a JPEG file's metadata segments and trailing data."""

import struct

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.image.codecs.jpeg.headers.frame import is_frame_marker
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.codecs.jpeg2000.encoder.metadata_boxes import resolution_box
from inbounds.image.codecs.jpeg2000.jp2 import EXIF_UUID, box
from inbounds.image.core.app_metadata import ICC, segment_name
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.host_segments import APPLICATIONS, CODING_MARKERS, jpeg_segments
from inbounds.image.core.jpeg_family import LSE, SOF55
from inbounds.image.exif import XMP_PREFIX, XMP_UUID
from inbounds.image.metadata import Box, ImageInfo
from inbounds.image.transcoding.trailing_data import trailing_data

PHOTOSHOP_UUID = bytes.fromhex("2c4c0100850440b9a03e562148d6dfeb")
"""The UUID of the box of Photoshop's image resources, which hold the IPTC fields."""
SEGMENTS_UUID = bytes.fromhex("d3a1c07e52b64e19a8f46c2b9e07d5b1")
"""The UUID of our own box of whole JPEG segments, each with its marker and length."""
UNUSUAL_SEGMENTS_UUID = bytes.fromhex("7f52e1b4a90c4d6e8b37c5d20a64f1e9")
"""The UUID of our own box of the whole segments that `unusual_segments` returns."""
TRAILING_DATA_UUID = bytes.fromhex("41c8d97a3e5b4f02a6d18e7b5c90f3a4")
"""The UUID of our own box of the bytes that followed the JPEG file's EOI marker."""

XMP, PHOTOSHOP = ("APP1", XMP_PREFIX), ("APP13", b"Photoshop 3.0\0")
JFIF, _ADOBE, _ICC = ("APP0", b"JFIF\0"), ("APP14", b"Adobe"), ("APP2", ICC)
_JFIF_BYTES, _ADOBE_BYTES = 14, 12  # The sizes of the bodies with no thumbnail or other addition.
_DENSITY_AT = 7
_DENSITY = struct.Struct(f">{_DENSITY_AT}xBHH")
UNITS_PER_INCH = {1: 1, 2: 2.54}


def dots_per_inch(info: ImageInfo) -> tuple[float, float] | None:
    """Return the density across and down, if the first JFIF segment gives one."""
    for segment in [each for each in info.boxes if _is_kind(each, JFIF)][:1]:
        unit, across, down = _density(segment)
        if unit in UNITS_PER_INCH and across and down:
            return across * UNITS_PER_INCH[unit], down * UNITS_PER_INCH[unit]
    return None


def density_box(info: ImageInfo) -> bytes:
    """Return the resolution box for the JPH file's header box, or nothing if JFIF gives no density."""
    return resolution_box(*density) if (density := dots_per_inch(info)) else b""


def metadata_boxes(info: ImageInfo, data: bytes) -> bytes:
    """Return the UUID boxes for a JPEG file's metadata."""
    return b"".join(box(b"uuid", each) for each in uuid_contents(info, data))


def uuid_contents(info: ImageInfo, data: bytes) -> list[bytes]:
    """Return the contents of the UUID boxes: those that other readers know, and ours for all the rest."""
    known = XMP, PHOTOSHOP, JFIF, _ADOBE, _ICC
    others = (each for each in info.boxes if not any(_is_kind(each, kind) for kind in known))
    contents = [
        (EXIF_UUID, info.exif),
        *((XMP_UUID, packet) for packet in _bodies(info, XMP)),
        (PHOTOSHOP_UUID, b"".join(_bodies(info, PHOTOSHOP))),
        (SEGMENTS_UUID, b"".join(map(_segment_bytes, others))),
        (UNUSUAL_SEGMENTS_UUID, b"".join(unusual_segments(data))),
        (TRAILING_DATA_UUID, trailing_data(data)),
    ]
    return [uuid + body for uuid, body in contents if body]


def unusual_segments(data: bytes) -> list[bytes]:
    """Return the whole segments that hold something which the other boxes would lose.

    They are those after the first scan, those with a reserved marker, JFIF and Adobe segments that hold more
    than usual, and the parts of a profile that are not numbered from 1 to their count.
    """
    unusual, parts, has_scan, has_jfif = [], [], False, False
    for marker, start, end in jpeg_segments(data):
        has_scan |= marker == JpegMarker.SOS
        is_jpeg_coding = JpegMarker.SOF0 <= marker < JpegMarker.APP0 and marker != JpegMarker.JPG
        if is_jpeg_coding or marker in (SOF55, LSE):
            continue
        whole, segment = data[start:end], Box(segment_name(marker), start, data[start + 4 : end])
        if has_scan or marker not in APPLICATIONS:
            unusual.append(whole)
        elif _is_kind(segment, _ICC):
            parts.append(whole)
        elif _is_kind(segment, _ADOBE) and len(segment.data) > _ADOBE_BYTES:
            unusual.append(whole)
        elif _is_kind(segment, JFIF):
            unit, across, down = _density(segment)
            # The resolution box has only the first density, and none that is a bare aspect ratio.
            is_lost = has_jfif if unit in UNITS_PER_INCH else across != down
            if (is_lost and across and down) or len(segment.data) > _JFIF_BYTES:
                unusual.append(whole)
            has_jfif = True
    numbers = sorted(tuple(part[4 + len(ICC) :][:2]) for part in parts)
    return unusual + parts * (numbers != [(k + 1, len(parts)) for k in range(len(parts))])


def may_have_metadata(files: Streams, scans: ib.Array, ends: ib.Array) -> ib.Array:
    """Return whether each file may hold more than an image and plain JFIF and Adobe segments.

    `scans` are those of all the files, and `ends` is where each ends, so that no coded data is read again.
    """
    flags, bounds = np.empty(len(files), bool), scans["image"].searchsorted(np.arange(len(files) + 1))
    _find_metadata.forall(len(files))(flags, files, bounds, scans["file_offset"], ends)
    return flags


@ib.kernel
def _find_metadata(
    flags: ib.Array, files: ib.Ragged, bounds: ib.Array, scan_starts: ib.Array, ends: ib.Array
) -> None:
    index = ib.global_id()
    reader, segment, scan = ByteReader(files[index]), MarkerSegment(end=2), bounds[index]
    has_scan, has_more = False, False
    while not has_more and segment.advance(reader) and segment.marker != JpegMarker.EOI:
        marker, size = segment.marker, segment.end - segment.at - 4
        if marker == JpegMarker.APP0 and not has_scan and size == _JFIF_BYTES:
            at = segment.at + 4 + _DENSITY_AT
            has_more = reader.u16(at + 1) != reader.u16(at + 3)
        elif marker == JpegMarker.APP14 and not has_scan:
            has_more = size != _ADOBE_BYTES
        elif marker not in CODING_MARKERS:
            has_more = has_scan or not is_frame_marker(marker)
        has_scan |= marker == JpegMarker.SOS
        if marker == JpegMarker.SOS and scan < bounds[index + 1] and scan_starts[scan] == segment.end:
            segment.end, scan = ends[scan], scan + 1
    flags[index] = has_more or segment.end != len(reader.data)


def _density(jfif: Box) -> tuple[int, ...]:
    return _DENSITY.unpack_from(jfif.data.ljust(_DENSITY.size, b"\0"))


def _is_kind(segment: Box, kind: tuple[str, bytes]) -> bool:
    return segment.type == kind[0] and segment.data.startswith(kind[1])


def _bodies(info: ImageInfo, kind: tuple[str, bytes]) -> list[bytes]:
    return [each.data[len(kind[1]) :] for each in info.boxes if _is_kind(each, kind)]


def _segment_bytes(segment: Box) -> bytes:
    marker = (
        JpegMarker.COM if segment.type == "COM" else JpegMarker.APP0 + int(segment.type.removeprefix("APP"))
    )
    return struct.pack(">2BH", 0xFF, marker, 2 + len(segment.data)) + segment.data
