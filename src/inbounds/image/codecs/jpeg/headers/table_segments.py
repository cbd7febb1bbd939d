"""The quantisation, Huffman and conditioning tables and the restart interval that are in force (B.2.4)."""

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg.descriptors import DHT_BYTES
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.standard import TYPICAL_HUFFMAN_TABLES, JpegMarker
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError

FIRST_AC_SLOT = 4
"""The slot of AC table 0. The DC tables have the slots before it."""
FIRST_AC_CONDITIONING = 16
"""The slot of AC conditioning table 0. The standard has four tables of each class, and libjpeg sixteen."""
_DEFAULT_BOUNDS, _DEFAULT_KX = 0x10, 5

_TYPICAL = ib.table(
    np.array([list(table.ljust(DHT_BYTES, b"\0")) for table in TYPICAL_HUFFMAN_TABLES], np.uint8)
)


@ib.struct
class TableSlots:
    """The tables and the restart interval that segments define."""

    quant_tables: ib.Array
    huffman_tables: ib.Array
    """The Huffman tables are padded with zeros, so that equal tables have equal bytes."""
    conditioning_tables: ib.Array
    defined_quant_slots: int
    defined_huffman_slots: int
    defined_conditioning_slots: int
    """Each of these masks has a bit for each slot that has been defined."""
    restart_interval: int
    bad_dac: int
    """The offset of an invalid DAC segment, or 0. It does no harm to Huffman coding."""

    def __init__(self) -> None:
        self.quant_tables = ib.local((4, 64), ib.u16)
        self.huffman_tables = ib.local((2 * FIRST_AC_SLOT, DHT_BYTES), ib.u8)
        self.conditioning_tables = ib.local(2 * FIRST_AC_CONDITIONING, ib.u8)
        self.defined_quant_slots, self.defined_huffman_slots = 0, 0
        self.defined_conditioning_slots, self.restart_interval, self.bad_dac = 0, 0, 0

    def start_image(self) -> None:
        """Forget what an SOI marker resets, which is all but the quantisation and Huffman tables."""
        self.defined_conditioning_slots, self.restart_interval, self.bad_dac = 0, 0, 0

    def read(self, reader: ByteReader, segment: MarkerSegment) -> None:
        """Parse a DQT, DHT or DRI segment, and ignore any other."""
        if segment.marker == JpegMarker.DQT:
            if not self._parse_dqt(segment.body(reader)):
                reader.fail(JpegError.DQT, segment.at)
        elif segment.marker == JpegMarker.DHT:
            if not self._parse_dht(segment.body(reader)):
                reader.fail(JpegError.DHT, segment.at)
        elif segment.marker == JpegMarker.DRI:
            if segment.end - segment.at == 6:
                self.restart_interval = reader.u16(segment.at + 4)
            else:
                reader.fail(CommonError.MARKER_LENGTH, segment.at)

    def read_dac(self, reader: ByteReader, segment: MarkerSegment) -> None:
        body = segment.body(reader)
        while len(body) > 1 and body[0] < len(self.conditioning_tables):
            slot, value = int(body[0]), body[1]
            if slot < FIRST_AC_CONDITIONING and value & 15 > value >> 4:
                break
            self.conditioning_tables[slot] = value
            self.defined_conditioning_slots |= 1 << slot
            body = body[2:]
        if len(body):
            self.bad_dac = segment.at

    def read_abbreviated(self, tables: ib.Array) -> bool:
        """Parse an abbreviated stream, which holds only tables (B.5). Return whether it is valid."""
        reader, segment = ByteReader(tables), MarkerSegment()
        if not (reader.has_bytes(0, 2) and reader.u16(0) == 0xFF00 | JpegMarker.SOI):
            return False
        while not reader.error_code and segment.advance(reader) and segment.marker != JpegMarker.EOI:
            self.read(reader, segment)
        self.start_image()
        return not reader.error_code and segment.end <= len(tables)

    def conditioning(self, slot: int) -> int:
        if self.defined_conditioning_slots >> slot & 1:
            return int(self.conditioning_tables[slot])
        return _DEFAULT_BOUNDS if slot < FIRST_AC_CONDITIONING else _DEFAULT_KX

    def has_quant_table(self, slot: int) -> bool:
        return self.defined_quant_slots >> slot & 1 == 1

    def has_huffman_table(self, slot: int) -> bool:
        """Return whether the slot has a prefix code.

        A missing typical table is supplied, as Motion JPEG needs.
        """
        if self.defined_huffman_slots >> slot & 1 == 0:
            if slot % FIRST_AC_SLOT > 1:
                return False
            for k in range(DHT_BYTES):
                self.huffman_tables[slot, k] = _TYPICAL[slot // FIRST_AC_SLOT * 2 + slot % FIRST_AC_SLOT, k]
        covered: int = 0
        for length in range(1, 17):
            covered += self.huffman_tables[slot, length - 1] << 16 - length
        return covered <= 1 << 16

    def zero_code_length(self, slot: int) -> int:
        """Return the code length of symbol 0 (no difference, or end of block), or 0 if it has none."""
        at: int = 16
        for length in range(1, 17):
            for _ in range(self.huffman_tables[slot, length - 1]):
                if self.huffman_tables[slot, at] == 0:
                    return length
                at += 1
        return 0

    def are_equal(self, slot: int, other: int) -> bool:
        for k in range(DHT_BYTES):
            if self.huffman_tables[slot, k] != self.huffman_tables[other, k]:
                return False
        return slot // FIRST_AC_SLOT == other // FIRST_AC_SLOT

    def _parse_dqt(self, body: ib.Array) -> bool:
        while len(body):
            is_wide, slot = divmod(body[0], 16)
            if is_wide > 1 or slot > 3 or len(body) <= 64 << is_wide:
                return False
            for k in range(64):
                self.quant_tables[slot, k] = big_endian(body, 1 + 2 * k, 2) if is_wide else int(body[1 + k])
            self.defined_quant_slots |= 1 << slot
            body = body[1 + (64 << is_wide) :]
        return True

    def _parse_dht(self, body: ib.Array) -> bool:
        while len(body):
            if len(body) <= 16 or body[0] & ~0x13:
                return False
            slot, size = body[0] // 16 * FIRST_AC_SLOT + body[0] % 16, ib.i64(16)
            for count in body[1:17]:
                size += count
            if size > min(DHT_BYTES, len(body) - 1):
                return False
            table = self.huffman_tables[slot]
            words = table.view(ib.u64)
            for k in range(len(words)):
                words[k] = 0
            for k in range(size):
                table[k] = body[1 + k]
            self.defined_huffman_slots |= 1 << slot
            body = body[1 + size :]
        return True
