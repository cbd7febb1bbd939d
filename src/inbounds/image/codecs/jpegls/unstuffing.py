"""Finds the end of coded data, and copies it without the zero bit that follows each byte 0xFF (A.1)."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian


@ib.function
def starts_marker(data: ib.Array, at: int) -> bool:
    """A byte 0xFF is data only if a byte below 0x80 follows it."""
    return bool(data[at] == 0xFF and (at + 1 == len(data) or data[at + 1] >= 0x80))


@ib.function
def find_marker(data: ib.Array, at: int) -> int:
    """Return the offset of the next marker, or the length of the data."""
    while at < len(data) and not starts_marker(data, at):
        at += 1
    return at


@ib.function
def trailing_zeros(coded: ib.Array) -> int:
    """Return how many zero bits some coded data ends with, once it is unstuffed."""
    end = len(coded)
    while end and not coded[end - 1]:
        end -= 1
    zeros = 8 * (len(coded) - end)
    return zeros + ib.ctz(coded[end - 1]) - (coded[end - 1] == 0xFF) if end else zeros


@ib.struct
class BitWriter:
    """Fills words from their highest bits."""

    words: ib.Array[ib.u32]
    index: int
    pending: ib.u64 = 0
    pending_bits: int = 0
    """So many of the lowest bits of `pending` are not yet stored. They are fewer than 32."""

    @property
    def position(self) -> int:
        return 32 * self.index + self.pending_bits

    def put(self, value: int, bits: ib.Const) -> None:
        self.pending = self.pending << bits | ib.u64(value)
        self.pending_bits += bits
        if bits == 32 or self.pending_bits >= 32:
            self.pending_bits -= 32
            self.words[self.index] = self.pending >> (self.pending_bits & 31)
            self.index += 1

    def flush(self) -> None:
        """Store the last, partial word. More bits may still follow."""
        self.words[self.index] = self.pending << 32 - self.pending_bits

    def unstuff(self, data: ib.Array, at: int) -> int:
        """Copy the coded data from this offset, and return what `find_marker` would."""
        while True:
            while at + 4 <= len(data):
                if _has_ff(word := big_endian(data, at, 4)):
                    break
                self.put(word, 32)
                at += 4
            while at < len(data) and data[at] != 0xFF:
                self.put(data[at], 8)
                at += 1
            if at == len(data) or starts_marker(data, at):
                self.flush()
                return at
            self.put(0xFF << 7 | data[at + 1], 15)
            at += 2


@ib.function
def _has_ff(word: int) -> bool:
    return (word & 0x7F7F7F7F) + 0x01010101 & word & 0x80808080 != 0
