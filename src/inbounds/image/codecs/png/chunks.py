"""Lists the chunks of a PNG file in Python, for its metadata."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BODY_OFFSET, FRAME_BYTES = 8, 12
"""A chunk has its length and its type before its data, and its CRC after it."""
MAX_LENGTH = (1 << 31) - 1
"""The greatest of PNG's four-byte integers."""
MAX_INFLATED_BYTES = 64 << 20
"""The limit for a compressed profile, and for all the compressed text of a file."""
IMAGE_CHUNKS = b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"acTL", b"fcTL", b"fdAT"
"""The chunks that hold or describe the pixels of the frames."""


class FileChunk(NamedTuple):
    type: bytes
    offset: int
    body: memoryview
    crc: int

    @property
    def end(self) -> int:
        return self.offset + FRAME_BYTES + len(self.body)

    @property
    def is_intact(self) -> bool:
        return zlib.crc32(self.body, zlib.crc32(self.type)) == self.crc


def chunks_of(data: bytes) -> Iterator[FileChunk]:
    """Yield the chunks up to IEND, or up to one that is cut short or has an impossible type."""
    at, kind, view = len(SIGNATURE), b"", memoryview(data)
    while at + FRAME_BYTES <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        if (end := at + FRAME_BYTES + length) > len(data) or not kind.isalpha():
            return
        yield FileChunk(kind, at, view[at + BODY_OFFSET : end - 4], int.from_bytes(view[end - 4 : end]))
        at = end


def inflate(data: bytes, max_bytes: int) -> bytes | None:
    """Return what a chunk's zlib stream holds, or None if it is damaged or holds more than `max_bytes`."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, max(max_bytes, 1))
    except zlib.error:
        return None
    return inflated if inflater.eof else None
