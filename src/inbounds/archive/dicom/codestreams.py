"""Finds the codestreams of ordinary files, and what the rules and the writer need of their markers."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.archive.dicom.byte_writer import ByteWriter
from inbounds.archive.joining import join_pieces
from inbounds.batching.byte_order import little_endian
from inbounds.image.codecs import dicom_rle
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.codecs.jpeg2000.jp2 import read_codestream_extent
from inbounds.image.containers.dicom.elements import read_element
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.host_segments import jpeg_segments
from inbounds.image.core.jpeg_family import is_jpeg_ls
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, JPEG_SIGNATURE

_KEY_BYTES = 256
_CODESTREAM_START = int.from_bytes(CODESTREAM_SIGNATURE)
_JPEG_START = int.from_bytes(JPEG_SIGNATURE + b"\xff")
_LATIN_TEXT, _MAX_COMMENT_BYTES = b"\0\1", 0xFFFF - 4


class Codestreams(NamedTuple):
    """The frames of some files with encapsulated pixel data."""

    streams: ib.Slices
    ends: ib.Array
    """The length of each stream without its padding, or 0 if it is not an ordinary one."""
    has_comments: ib.Array
    bounds: ib.Array
    """File `i` has the streams from `bounds[i]` to `bounds[i + 1]`."""
    keys: ib.Array
    """A row for each file, which is equal if their frames are of one kind. A declined file has zeros."""


def find_codestreams(files: ib.Slices, spans: ib.Array) -> Codestreams:
    """Find the frames of files with these `PixelSpan`s. Each has an offset table, and at least one fragment.

    A file is declined unless every frame is a whole codestream with nothing after it, and all are alike.
    """
    bounds = np.concatenate([[0], (spans["fragments"] - 1).cumsum()])
    fragments, is_first = np.empty((bounds[-1], 2), np.int64), np.empty(bounds[-1], bool)
    _list_fragments.forall(len(files))(fragments, is_first, files, spans, bounds)
    streams = ib.Slices(files.buffer, fragments[:, 0] + files.starts.repeat(np.diff(bounds)), fragments[:, 1])
    if not is_first.all():
        firsts = is_first.nonzero()[0]
        streams, bounds = join_pieces(streams, fragments[:, 1], firsts), firsts.searchsorted(bounds)
    ends, has_comments = np.zeros(len(streams), np.int64), np.zeros(len(streams), bool)
    keys = np.zeros((len(streams), _KEY_BYTES), np.uint8)
    _describe.forall(len(streams))(ends, has_comments, keys, streams)
    file_keys = keys[bounds[:-1]]
    is_alike = (ends > 0) & (keys == file_keys.repeat(np.diff(bounds), axis=0)).all(axis=1)
    file_keys[~np.logical_and.reduceat(is_alike, bounds[:-1])] = 0
    return Codestreams(streams, ends, has_comments, bounds, file_keys)


@ib.kernel(checks="in_place", opt_level=1)
def _list_fragments(
    fragments: ib.Array, is_first: ib.Array, files: ib.Ragged, spans: ib.Array, bounds: ib.Array
) -> None:
    """A frame starts at a fragment with a signature. If the offset table has one, all are left empty."""
    file = ib.global_id()
    reader, item = ByteReader(files[file]), read_element(files[file], spans[file].start, True, False)
    has_table = not _has_signature(reader, item.start, item.length)
    for number in range(bounds[file], bounds[file + 1]):
        item = read_element(reader.data, item.start + item.length, True, False)
        fragments[number, 0], fragments[number, 1] = item.start, item.length * has_table
        is_first[number] = number == bounds[file] or _has_signature(reader, item.start, item.length)


@ib.function
def _has_signature(reader: ByteReader, at: int, size: int) -> bool:
    is_marked = size >= 4 and (reader.u32(at) == _CODESTREAM_START or reader.u32(at) >> 8 == _JPEG_START)
    return is_marked or _has_rle_header(reader, at, size)


@ib.function
def _has_rle_header(reader: ByteReader, at: int, size: int) -> bool:
    """RLE has no signature, but starts with its number of segments and the offset of the first."""
    return (
        size >= dicom_rle.HEADER_BYTES
        and 0 < little_endian(reader.data, at, 4) <= dicom_rle.MAX_SEGMENTS
        and little_endian(reader.data, at + 4, 4) == dicom_rle.HEADER_BYTES
    )


@ib.kernel(checks="in_place", opt_level=1)
def _describe(ends: ib.Array, has_comments: ib.Array, keys: ib.Array, streams: ib.Ragged) -> None:
    """A key has the marker segments that the rules read, and none that differ among a series' frames."""
    index = ib.global_id()
    # A partial reader passes over the bytes below 0x80 that may follow 0xFF in a JPEG-LS scan.
    reader, key = ByteReader(streams[index], is_partial=is_jpeg_ls(streams[index])), ByteWriter(keys[index])
    if _has_rle_header(reader, 0, len(reader.data)):
        key.put_bytes(reader.data[:4])
        ends[index] = len(reader.data)
    elif _has_signature(reader, 0, len(reader.data)):
        is_jpeg_2000 = reader.u32(0) == _CODESTREAM_START
        end, has_comments[index] = (
            _describe_jpeg2000(reader, key) if is_jpeg_2000 else _describe_jpeg(reader, key)
        )
        ends[index] = end if key.is_complete and 0 <= len(reader.data) - end <= 1 else 0


@ib.function
def _describe_jpeg2000(reader: ByteReader, key: ByteWriter) -> tuple[int, bool]:
    """Return the offset after the EOC marker, or 0, and whether there is a comment."""
    at, part_end, has_comments = 2, 0, False
    while reader.has_bytes(at, 4):
        marker, after = reader.u16(at), at + 2 + reader.u16(at + 2)
        if marker == J2kMarker.SOT and at >= part_end and after == at + SOT_SIZE <= len(reader.data):
            part_end = at + max(reader.u32(at + 6), 1)
        elif marker == J2kMarker.SOD and at + 2 <= part_end:
            after = part_end
        elif not J2kMarker.CAP <= marker <= J2kMarker.COM or not at + 4 <= after <= (
            part_end or len(reader.data)
        ):
            return 0, False
        elif marker in (J2kMarker.COM, J2kMarker.TLM, J2kMarker.PLM, J2kMarker.PLT):
            has_comments |= marker == J2kMarker.COM
        elif part_end:
            return 0, False
        else:
            key.put_bytes(
                reader.data[at : after if marker in (J2kMarker.SIZ, J2kMarker.COD, J2kMarker.COC) else at + 2]
            )
        at = after
    is_whole = at == part_end and reader.has_bytes(at, 2) and reader.u16(at) == J2kMarker.EOC
    return (at + 2) * is_whole, has_comments


@ib.function
def _describe_jpeg(reader: ByteReader, key: ByteWriter) -> tuple[int, bool]:
    """Return the offset after the EOI marker, or 0, and whether there is a comment."""
    segment, has_scan, has_comments = MarkerSegment(end=2), False, False
    while segment.advance(reader):
        marker = segment.marker
        if marker == JpegMarker.EOI or (has_scan and marker not in (JpegMarker.SOS, JpegMarker.DHT)):
            return segment.end * (has_scan and marker == JpegMarker.EOI), has_comments
        if marker not in (JpegMarker.COM, JpegMarker.DHT, JpegMarker.DQT):
            key.put_bytes(reader.data[segment.at : segment.end])
        has_scan |= marker == JpegMarker.SOS
        has_comments |= marker == JpegMarker.COM
    return 0, False


def read_comments(stream: Any) -> list[bytes]:
    """Return the comments in a codestream whose headers are sound, as the bodies of JPEG 2000 COM markers."""
    data, comments = memoryview(stream), []
    if data[:4] == CODESTREAM_SIGNATURE:
        return read_codestream_extent(lambda start, end: bytes(data[start:end]), len(data)).comments
    for marker, start, end in jpeg_segments(data) if data[:2] == JPEG_SIGNATURE else ():
        if marker == JpegMarker.SOS:
            break
        for at in range(start + 4, end, _MAX_COMMENT_BYTES) if marker == JpegMarker.COM else ():
            comments.append(_LATIN_TEXT + bytes(data[at : min(at + _MAX_COMMENT_BYTES, end)]))
    return comments
