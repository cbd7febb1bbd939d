"""Sequences: their three FSE tables, their values, and the repeated offsets."""

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.zstd import fse
from inbounds.compression.zstd.bitstream import Bitstream, without_bits
from inbounds.compression.zstd.error_codes import ZstdError
from inbounds.compression.zstd.headers import (
    FSE_MODE,
    LITERAL_LENGTHS,
    MATCH_LENGTHS,
    MAX_BLOCK_SIZE,
    MIN_MATCH,
    OFFSETS,
    PREDEFINED_MODE,
    RLE_MODE,
    Block,
)

TABLES, MAX_STATES = 3, 512
MAX_VALUE_BITS, MAX_UPDATE_BITS = 16 + 31 + 16, 9 + 8 + 9
MAX_OFFSET = (1 << 32) - (1 << 20)
"""This is twice libzstd's greatest window. It leaves a GPU some values of a `u32` for unknown offsets."""

_EXTRA_BIT_COUNTS = (
    [0] * 16 + [1, 1, 1, 1, 2, 2, 3, 3, 4, *range(6, 17)],
    list(range(32)),
    [0] * 32 + [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, *range(7, 17)],
)
_DEFAULT_PROBABILITIES = (
    [4, 3] + [2] * 11 + [1] * 3 + [2] * 9 + [3, 2] + [1] * 5 + [-1] * 4,
    [1] * 6 + [2] * 3 + [1] * 15 + [-1] * 5,
    [1, 4, 3] + [2] * 6 + [1] * 37 + [-1] * 7,
)
_LEAST_VALUES = 0, 1, MIN_MATCH


def _padded(rows: tuple[list[int], ...]) -> ib.Array:
    return np.array([row + [0] * (fse.MAX_SYMBOLS - len(row)) for row in rows])


def _baselines() -> ib.Array:
    """The range of values of each symbol starts where that of the one before it ends."""
    spans = 1 << _padded(_EXTRA_BIT_COUNTS)
    return spans.cumsum(axis=1) - spans + np.array(_LEAST_VALUES)[:, None]


_EXTRA_BITS = ib.table(_padded(_EXTRA_BIT_COUNTS).astype(np.uint8))
_BASELINES = ib.table(_baselines().astype(np.uint32))
_PREDEFINED = ib.table(_padded(_DEFAULT_PROBABILITIES).astype(np.int8))
_SYMBOLS = tuple(map(len, _EXTRA_BIT_COUNTS))
_PREDEFINED_ACCURACY_LOGS, _MAX_ACCURACY_LOGS = (6, 5, 6), (9, 8, 9)


@ib.function
def read_distribution(distribution: fse.Distribution, data: ib.Array, at: int, table: int, mode: int) -> int:
    """Read the description of a table. Return where it ends, or 0 if it is invalid."""
    if mode == FSE_MODE:
        return distribution.read(data, at, _SYMBOLS[table], _MAX_ACCURACY_LOGS[table])
    if mode == PREDEFINED_MODE:
        distribution.symbols, distribution.accuracy_log = _SYMBOLS[table], _PREDEFINED_ACCURACY_LOGS[table]
        for symbol in range(distribution.symbols):
            distribution.probabilities[symbol] = _PREDEFINED[table, symbol]
    elif mode == RLE_MODE:
        if at >= len(data) or data[at] >= _SYMBOLS[table]:
            return 0
        distribution.symbols, distribution.accuracy_log = data[at] + 1, 0
        for symbol in range(distribution.symbols):
            distribution.probabilities[symbol] = symbol == data[at]
        return at + 1
    return at


@ib.function
def build_table(tables: ib.Array, table: int, distribution: fse.Distribution) -> None:
    distribution.build(tables[table], _EXTRA_BITS[table])


@ib.struct
class States:
    """The three states of a sequence, as their entries in the tables."""

    literal_length: ib.u32
    offset: ib.u32
    match_length: ib.u32

    @property
    def value_bits(self) -> ib.i32:
        return fse.extra_bits(self.literal_length + self.offset + self.match_length)

    @property
    def update_bits(self) -> ib.i32:
        return fse.state_bits(self.literal_length + self.offset + self.match_length)

    def values(self, wide: ib.u64) -> tuple[ib.u32, ib.u32, ib.u32]:
        """Return the literal length, the offset value and the match length, from the next 64 bits."""
        return (
            _value(LITERAL_LENGTHS, self.literal_length, wide, self.value_bits),
            _value(OFFSETS, self.offset, wide, fse.extra_bits(self.offset)),
            _value(MATCH_LENGTHS, self.match_length, wide, fse.extra_bits(self.offset + self.match_length)),
        )

    def advance(self, tables: ib.Array, window: ib.u32) -> None:
        """Become the states of the next sequence, from the bits that follow the values."""
        second = without_bits(window, self.literal_length)
        third = without_bits(second, self.match_length)
        self.literal_length = _next_entry(tables[LITERAL_LENGTHS], self.literal_length, window)
        self.match_length = _next_entry(tables[MATCH_LENGTHS], self.match_length, second)
        self.offset = _next_entry(tables[OFFSETS], self.offset, third)


@ib.function
def _next_entry(table: ib.Array, entry: ib.u32, window: ib.u32) -> ib.u32:
    return table[fse.next_state(entry, window) % MAX_STATES]


@ib.function
def _value(table: ib.Const, entry: ib.u32, wide: ib.u64, end: ib.i32) -> ib.u32:
    """The extra bits are the last of the `end` highest."""
    mask = (ib.u32(1) << (fse.extra_bits(entry) & 31)) - 1
    return _BASELINES[table, fse.symbol_of(entry)] + (ib.u32(wide >> (-end & 63)) & mask)


@ib.function
def first_states(tables: ib.Array, accuracy_logs: tuple[int, ...], bits: Bitstream) -> States:
    return States(*tuple(tables[table, bits.read(accuracy_logs[table])] for table in range(TABLES)))


@ib.struct
class RepeatedOffsets(Record):
    first: ib.u32 = 1
    second: ib.u32 = 4
    third: ib.u32 = 8

    def assign(self, other: "RepeatedOffsets") -> None:
        self.first, self.second, self.third = other.first, other.second, other.third

    def update(self, offset_value: ib.u32, literal_length: ib.u32) -> None:
        """Take in a sequence, whose offset is then `first`. One that is too great becomes the invalid 0."""
        if offset_value > 3:
            offset = offset_value - 3 if offset_value <= MAX_OFFSET + 3 else 0
            self.first, self.second, self.third = offset, self.first, self.second
            return
        rank = offset_value + ib.u32(literal_length == 0)
        offset = self.second if rank == 2 else self.first - (rank >> 2)
        offset = self.third if rank == 3 else offset
        self.third = self.second if rank > 2 else self.third
        self.first, self.second = offset, self.first if rank > 1 else self.second


@ib.function
def is_valid_offset(offset: ib.u32, history: int) -> bool:
    return bool(0 < offset <= history)


@ib.function
def sequences_error(block: Block, spare_bits: int, used_literals: int, size: int) -> int:
    """Judge a block whose sequences have all been read, and which gives `size` bytes."""
    if spare_bits:
        return ZstdError.SEQUENCES
    if used_literals > block.literal_count:
        return ZstdError.LITERAL_LENGTHS
    return ZstdError.BLOCK_SIZE if size > MAX_BLOCK_SIZE else 0
