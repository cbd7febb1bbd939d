"""The quantisation tables, Huffman tables and restart interval that are in force (B.2.4)."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import CODE_BYTES
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.segments import Segment
from inbounds.image.codecs.jpeg.standard import TYPICAL_HUFFMAN_TABLES, Marker
from inbounds.image.core.byte_reader import ByteReader, big_endian
from inbounds.image.core.error_codes import CommonError

AC = 4
"""The slot of AC table 0. The DC tables come before."""

_TYPICAL = ib.table(
    np.array([list(table.ljust(CODE_BYTES, b"\0")) for table in TYPICAL_HUFFMAN_TABLES], np.uint8)
)


@ib.struct
class Definitions:
    steps: ib.Array
    codes: ib.Array
    """Padded with zeros, so that equal tables have equal bytes."""
    defined_steps: int
    defined_codes: int
    """A bit for each slot."""
    restart: int

    def __init__(self) -> None:
        self.steps, self.codes = ib.local((4, 64), ib.u16), ib.local((2 * AC, CODE_BYTES), ib.u8)
        self.defined_steps, self.defined_codes, self.restart = 0, 0, 0

    def read(self, reader: ByteReader, segment: Segment) -> None:
        """Take in a segment, if it is a DQT, DHT or DRI one."""
        if segment.marker == Marker.DQT:
            if not self._read_steps(segment.body(reader)):
                reader.fail(JpegError.DQT, segment.at)
        elif segment.marker == Marker.DHT:
            if not self._read_codes(segment.body(reader)):
                reader.fail(JpegError.DHT, segment.at)
        elif segment.marker == Marker.DRI:
            if segment.end - segment.at == 6:
                self.restart = reader.u16(segment.at + 4)
            else:
                reader.fail(CommonError.MARKER_LENGTH, segment.at)

    def read_apart(self, tables: ib.Array) -> bool:
        """Take in a stream that holds only tables (B.5). Gives whether it is sound."""
        reader, segment = ByteReader(tables), Segment()
        if not (reader.has_bytes(0, 2) and reader.u16(0) == 0xFF00 | Marker.SOI):
            return False
        while not reader.error_code and segment.advance(reader) and segment.marker != Marker.EOI:
            self.read(reader, segment)
        self.restart = 0  # An SOI marker ends it.
        return not reader.error_code and segment.end <= len(tables)

    def has_steps(self, slot: int) -> bool:
        return self.defined_steps >> slot & 1 == 1

    def has_code(self, slot: int) -> bool:
        """Whether there is a prefix code in the slot. Motion JPEG leaves out the typical ones."""
        if self.defined_codes >> slot & 1 == 0:
            if slot % AC > 1:
                return False
            for k in range(CODE_BYTES):
                self.codes[slot, k] = _TYPICAL[slot // AC * 2 + slot % AC, k]
        covered: int = 0
        for length in range(1, 17):
            covered += self.codes[slot, length - 1] << 16 - length
        return covered <= 1 << 16

    def zero_length(self, slot: int) -> int:
        """Of the code for symbol 0, which is no difference or the end of a block; 0 if there is none."""
        at: int = 16
        for length in range(1, 17):
            for _ in range(self.codes[slot, length - 1]):
                if self.codes[slot, at] == 0:
                    return length
                at += 1
        return 0

    def are_equal(self, slot: int, other: int) -> bool:
        for k in range(CODE_BYTES):
            if self.codes[slot, k] != self.codes[other, k]:
                return False
        return slot // AC == other // AC

    def _read_steps(self, body: ib.Array) -> bool:
        while len(body):
            is_wide, slot = divmod(body[0], 16)
            if is_wide > 1 or slot > 3 or len(body) <= 64 << is_wide:
                return False
            for k in range(64):
                self.steps[slot, k] = big_endian(body, 1 + 2 * k, 2) if is_wide else int(body[1 + k])
            self.defined_steps |= 1 << slot
            body = body[1 + (64 << is_wide) :]
        return True

    def _read_codes(self, body: ib.Array) -> bool:
        while len(body):
            if len(body) <= 16 or body[0] & ~0x13:
                return False
            slot, size = body[0] // 16 * AC + body[0] % 16, ib.i64(16)
            for count in body[1:17]:
                size += count
            if size > min(CODE_BYTES, len(body) - 1):
                return False
            for k in range(CODE_BYTES):
                self.codes[slot, k] = body[1 + k] if k < size else 0
            self.defined_codes |= 1 << slot
            body = body[1 + size :]
        return True
