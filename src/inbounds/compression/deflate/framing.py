"""The headers and trailers of zlib and gzip."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import big_endian, little_endian
from inbounds.batching.record import Record
from inbounds.compression.checksums import crc32, shift_crc32
from inbounds.compression.deflate.cursor import Cursor
from inbounds.compression.deflate.error_codes import DeflateError
from inbounds.compression.error_codes import StreamError

GZIP_TRAILER_BYTES = 8
MAX_RATIO = 1032  # A match of 258 bytes takes two bits.
_GZIP_HEADER_BYTES, _GZIP_MAGIC, _DEFLATE_METHOD = 10, 0x1F8B, 8
_FHCRC, _FEXTRA, _FNAME, _FCOMMENT, _RESERVED_FLAGS = 2, 4, 8, 16, 0xE0
_FDICT = 0x20


class Framing(enum.IntEnum):
    """The members have the names of their codecs."""

    DEFLATE = 0
    ZLIB = 1
    GZIP = 2


@ib.struct
class Trailer(Record):
    """The checksum that a stream states. Those of gzip members are combined into that of the whole output."""

    checksum: ib.u32 = 0
    offset: int = 0


@ib.function
def read_header(cursor: Cursor, framing: int) -> bool:
    if framing == Framing.DEFLATE:
        return True
    at = cursor.align()
    if 0 < at < len(cursor.data) and cursor.data[at] != _GZIP_MAGIC >> 8:
        return cursor.fail(StreamError.TRAILING_DATA, at)
    if not cursor.has_bits(16):
        return False
    magic = big_endian(cursor.data, at, 2)
    if framing == Framing.GZIP:
        if magic == _GZIP_MAGIC:
            return _read_gzip_header(cursor, at)
        return cursor.fail(StreamError.TRAILING_DATA if at else DeflateError.GZIP_HEADER, at)
    if magic % 31 or magic >> 8 & 0x8F != _DEFLATE_METHOD:
        return cursor.fail(DeflateError.ZLIB_HEADER, 0)
    cursor.position += 16
    return not magic & _FDICT or cursor.fail(StreamError.DICTIONARY, 1)


@ib.function
def _read_gzip_header(cursor: Cursor, start: int) -> bool:
    if not cursor.has_bits(8 * _GZIP_HEADER_BYTES):
        return False
    data, flags, at = cursor.data, cursor.data[start + 3], start + _GZIP_HEADER_BYTES
    if data[start + 2] != _DEFLATE_METHOD or flags & _RESERVED_FLAGS:
        return cursor.fail(DeflateError.GZIP_FLAGS, start + 2)
    if flags & _FEXTRA:
        at += 2 + (little_endian(data, at, 2) if at + 2 <= len(data) else 0)
    for _ in range(ib.popcount(flags & (_FNAME | _FCOMMENT))):
        while at < len(data) and data[at]:
            at += 1
        at += 1
    cursor.position = 8 * (at + 2 if flags & _FHCRC else at)
    if not cursor.has_bits(0):
        return False
    is_intact = not flags & _FHCRC or crc32(data[start:at]) & 0xFFFF == little_endian(data, at, 2)
    return is_intact or cursor.fail(DeflateError.GZIP_HEADER_CRC, at)


@ib.function
def read_trailer(cursor: Cursor, framing: int, trailer: Trailer) -> bool:
    """Read what follows the last block. Return whether a further gzip member follows.

    As in zlib, whatever follows a raw or a zlib stream is ignored. So are zeros after a gzip member.
    """
    data, at = cursor.data, cursor.align()
    trailer.offset = at
    if framing == Framing.ZLIB and cursor.has_bits(32):
        trailer.checksum = big_endian(data, at, 4)
    if framing != Framing.GZIP or not cursor.has_bits(8 * GZIP_TRAILER_BYTES):
        return False
    size = cursor.size - cursor.origin
    trailer.checksum = shift_crc32(trailer.checksum, size) ^ ib.u32(little_endian(data, at, 4))
    if little_endian(data, at + 4, 4) != ib.u32(size):
        return cursor.fail(StreamError.WRONG_SIZE, at + 4)
    at += GZIP_TRAILER_BYTES
    while at < len(data) and not data[at]:
        at += 1
    cursor.position, cursor.origin = 8 * at, cursor.size
    return at < len(data)
