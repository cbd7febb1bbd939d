"""Reads the header of a dynamic block, which has the lengths of its two codes in a third code."""

from typing import Any

import inbounds as ib
from inbounds.compression.deflate.huffman import DISTANCE_SYMBOLS, END_SYMBOL, LITERAL_SYMBOLS, MAX_CODE_BITS

MAX_LENGTHS = LITERAL_SYMBOLS + DISTANCE_SYMBOLS
MAX_HEADER_BITS = 14 + 19 * 3 + 7 * MAX_LENGTHS + 7
PRECODE_ENTRIES = 128

_PRECODE_ORDER = 16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15
_MAX_LITERALS, _MAX_DISTANCES = 286, 30
_REPEAT_PREVIOUS, _REPEAT_ZERO = 16, 17
# A code's weight is its Kraft sum in units of 2**-15, above `_COUNT_BITS` bits that count its symbols.
_COUNT_BITS = 9
_FULL, _ONE_SYMBOL = 1 << MAX_CODE_BITS, 1 << MAX_CODE_BITS - 1 + _COUNT_BITS | 1


@ib.function
def read_code_lengths(reader: Any, lengths: ib.Array | None, precode: ib.Array) -> tuple[ib.i32, ib.i32]:
    """Read what follows a block's first three bits. Return the numbers of literal and of distance symbols.

    The first is 0 if the header is invalid. Their lengths are stored one after the other, unless `lengths`
    is None. `precode` is scratch memory.
    """
    literals, distances, stated = read_precode(reader)
    if not literals:
        return 0, 0
    _build_precode(stated, precode)
    done, length, has_end = ib.i32(0), ib.i32(0), False
    literal_weight, distance_weight = ib.i32(0), ib.i32(0)
    while done < literals + distances:
        reader.refill()
        entry = precode[reader.peek() & PRECODE_ENTRIES - 1]
        reader.skip(entry & 7)
        symbol, count = entry >> 3, ib.i32(1)
        if symbol < _REPEAT_PREVIOUS:
            length = symbol
        elif symbol == _REPEAT_PREVIOUS:
            count = 3 + ib.i32(_take(reader, 2)) if done else MAX_LENGTHS
        else:
            length = 0
            count = 3 + ib.i32(_take(reader, 3)) if symbol == _REPEAT_ZERO else 11 + ib.i32(_take(reader, 7))
        if done + count > literals + distances:
            return 0, 0
        if lengths is not None:
            for index in range(done, done + count):
                lengths[index] = length
        if length:
            weight = ib.i32(_FULL) >> length << _COUNT_BITS | 1
            as_literals = min(max(literals - done, 0), count)
            literal_weight += weight * as_literals
            distance_weight += weight * (count - as_literals)
            has_end |= done <= END_SYMBOL < done + count
            if max(literal_weight, distance_weight) >> _COUNT_BITS > _FULL:
                return 0, 0
        done += count
    is_valid = has_end and _is_usable(literal_weight) and (not distance_weight or _is_usable(distance_weight))
    return literals if is_valid else 0, distances


@ib.function
def _is_usable(weight: ib.i32) -> bool:
    """As in zlib, a code must be complete, or have one symbol of one bit."""
    return bool(weight >> _COUNT_BITS == _FULL or weight == _ONE_SYMBOL)


@ib.function
def _take(reader: Any, count: ib.Number) -> ib.u32:
    reader.refill()
    bits = reader.peek() & (ib.u32(1) << count) - 1
    reader.skip(count)
    return bits


@ib.function
def read_precode(reader: Any) -> tuple[ib.i32, ib.i32, tuple[ib.i32, ...]]:
    """Read the numbers of symbols and the lengths of the third code. The first is 0 if they are invalid."""
    counts = ib.i32(_take(reader, 14))
    literals, distances, count = 257 + (counts & 31), 1 + (counts >> 5 & 31), 4 + (counts >> 10)
    early = min(count, 10)
    fields = _take(reader, 3 * early), _take(reader, 3 * (count - early))
    stated = tuple(ib.i32(fields[k // 10] >> 3 * (k % 10) & 7) for k in range(len(_PRECODE_ORDER)))
    spanned = sum(tuple(PRECODE_ENTRIES >> length & PRECODE_ENTRIES - 1 for length in stated))
    is_valid = (literals <= _MAX_LITERALS) & (distances <= _MAX_DISTANCES) & (spanned == PRECODE_ENTRIES)
    return literals if is_valid else 0, distances, stated


@ib.function
def _build_precode(stated: tuple[ib.i32, ...], table: ib.Array) -> None:
    """Fill a table with each symbol above the three bits of its length."""
    by_symbol, spans = 0, 0  # Byte `n` of `spans` counts the entries of the codes of `n` bits.
    for symbol, length in zip(_PRECODE_ORDER, stated, strict=True):
        by_symbol |= int(length) << 3 * symbol
        spans += int(PRECODE_ENTRIES >> length & PRECODE_ENTRIES - 1) << 8 * length
    next_codes = spans * 0x0101010101010100
    for symbol in range(len(_PRECODE_ORDER)):
        if length := ib.i32(by_symbol >> 3 * symbol & 7):
            code = ib.u32(next_codes >> 8 * length & 255)
            next_codes += int(PRECODE_ENTRIES >> length) << 8 * length
            for index in range(ib.bit_reverse(code) >> 25, PRECODE_ENTRIES, 1 << length):
                table[index] = symbol << 3 | length
