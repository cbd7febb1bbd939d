"""The Huffman codes of a block, and reading a token with them. A token is a literal, a match or the end.

A table entry has the symbol's base value in its upper half, and flags below that. Bits 8 to 11 have the
length of the code, and bits 0 to 5 that length plus the number of extra bits.
"""

from typing import Any

import numpy as np

import inbounds as ib

LITERAL, MATCH, END, INVALID = 1 << 12, 1 << 13, 1 << 14, 1 << 15
_LONG = 1 << 7
"""In a primary table, this stands for the codes that are longer than its index."""
_UNASSIGNED = INVALID | 0x101
MAX_CODE_BITS = 15
MAX_DISTANCE = 1 << 15
END_SYMBOL, LITERAL_SYMBOLS, DISTANCE_SYMBOLS = 256, 288, 32


def _entries(first: int, extra_bits: list[int], flags: int) -> list[int]:
    """Return the entries of symbols whose ranges of values follow one another."""
    bases = first + np.cumsum([0, *(1 << bits for bits in extra_bits[:-1])])
    return [int(base) << 16 | flags | bits for base, bits in zip(bases, extra_bits, strict=True)]


_LENGTHS = _entries(3, [max(k // 4 - 1, 0) for k in range(28)], MATCH) + _entries(258, [0], MATCH)
_LITERAL_ENTRIES = ib.table(
    np.array([*_entries(0, [0] * 256, LITERAL), END, *_LENGTHS, INVALID, INVALID], np.uint32)
)
_DISTANCE_ENTRIES = ib.table(
    np.array([*_entries(1, [max(k // 2 - 1, 0) for k in range(30)], 0), INVALID, INVALID], np.uint32)
)
FIXED_LENGTHS = ib.table(np.repeat([8, 9, 7, 8, 5], [144, 112, 24, 8, DISTANCE_SYMBOLS]).astype(np.uint8))
"""The code lengths of a fixed block: those of the literals and lengths, and then those of the distances."""


@ib.struct
class HuffmanCode:
    """A canonical code. A short code is looked up in `primary`, and a long one is found from `limits`."""

    symbol_entries: ib.Array
    """The entry of each symbol, without the length of its code."""
    bits: ib.Const
    primary: ib.Array
    ordered: ib.Array
    """The entries of the symbols that have codes, in the order of these."""
    limits: ib.Array
    """For each length, the first code that is longer, padded to `MAX_CODE_BITS`."""
    offsets: ib.Array
    """For each length, what is added to a code to give its index in `ordered`."""

    def __init__(self, symbol_entries: ib.Array, bits: ib.Const, in_shared_memory: ib.Const) -> None:
        allocate = ib.shared if in_shared_memory else ib.local
        self.symbol_entries, self.bits = symbol_entries, bits
        self.primary, self.ordered = allocate(1 << bits, ib.u32), allocate(len(symbol_entries), ib.u32)
        self.limits, self.offsets = allocate(MAX_CODE_BITS + 1, ib.i32), allocate(MAX_CODE_BITS + 1, ib.i32)

    def entry_of(self, symbol: int, length: ib.i32) -> ib.u32:
        return self.symbol_entries[symbol] + ib.u32(length) * 0x101

    def other_entry(self) -> ib.u32:
        """Return the primary entry for bits that start no short code. An incomplete code has no long one."""
        return _LONG if self.limits[MAX_CODE_BITS] >> MAX_CODE_BITS else _UNASSIGNED

    def search(self, bits: ib.u32, shortest: ib.Const, longest: ib.Const) -> ib.u32:
        """Return the entry of the code at the start of `bits`, whose length is known to be in this range."""
        code = ib.i32(ib.bit_reverse(bits) >> 32 - MAX_CODE_BITS)
        length = shortest + sum(tuple(ib.i32(code >= self.limits[n]) for n in range(shortest, longest)))
        return self.ordered[self.offsets[length] + (code >> MAX_CODE_BITS - length)]

    def read(self, reader: Any) -> tuple[ib.u32, ib.i32]:
        """Read a symbol and its extra bits. Return its entry and its value."""
        bits = reader.peek()
        entry = self.primary[bits & (1 << self.bits) - 1]
        if entry & _LONG:
            entry = self.search(bits, self.bits + 1, MAX_CODE_BITS)
        reader.skip(ib.i32(entry & 63))
        extra = (bits & ~(ib.u32(0xFFFFFFFF) << (entry & 31))) >> (entry >> 8 & 15)
        return entry, ib.i32((entry >> 16) + extra)


@ib.struct
class Token:
    flags: ib.u32
    value: ib.i32
    """A literal's byte, or a match's length."""
    distance: ib.i32

    @property
    def size(self) -> ib.i32:
        return 1 if self.flags & LITERAL else self.value


@ib.struct
class BlockCodes:
    literals: HuffmanCode
    distances: HuffmanCode

    def __init__(self, literal_bits: ib.Const, distance_bits: ib.Const, in_shared_memory: ib.Const) -> None:
        self.literals = HuffmanCode(_LITERAL_ENTRIES, literal_bits, in_shared_memory)
        self.distances = HuffmanCode(_DISTANCE_ENTRIES, distance_bits, in_shared_memory)

    def read_token(self, reader: Any) -> Token:
        """Read from 1 to 48 bits. `reader` has `peek`, which gives the next 32, and `skip`."""
        flags, value = self.literals.read(reader)
        distance = ib.i32(0)
        if flags & MATCH:
            entry, distance = self.distances.read(reader)
            flags |= entry & INVALID
        return Token(flags, value, distance)
