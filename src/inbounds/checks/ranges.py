"""Intervals with known zero bits, and what each integer operation does to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from inbounds.ir.ops import Opcode


class IntegerType(Protocol):
    """An integer type."""

    bits: int
    min: int
    max: int


class Range(NamedTuple):
    """The integers from `low` to `high` that, in two's complement, have no 1 outside `bits`."""

    low: int
    high: int
    bits: int = -1

    @property
    def alignment(self) -> int:
        """A power of two that divides every member."""
        return self.bits & -self.bits or 1 << 64

    def fits(self, type: IntegerType) -> bool:
        return type.min <= self.low and self.high <= type.max


def between(low: int, high: int, bits: int = -1) -> Range:
    """A range whose interval and bits have tightened each other."""
    if low >= 0:
        bits &= (1 << high.bit_length()) - 1
    if bits >= 0 and low <= bits and high >= 0:
        low, high = max(low, 0), min(high, bits)
    return Range(low, high, bits)


def exactly(number: int) -> Range:
    return Range(number, number, number)


def whole(type: IntegerType) -> Range:
    """The range of all the values of a type."""
    return between(type.min, type.max)


def hull(ranges: Iterable[Range]) -> Range:
    """A range that contains all of these."""
    lows, highs, masks = zip(*ranges, strict=True)
    bits = 0
    for mask in masks:
        bits |= mask
    return Range(min(lows), max(highs), bits)


def within(known: Range, low: int, high: int) -> Range:
    """The part of a range within an interval. If that is empty the code is dead, and any answer is valid."""
    if (low <= known.low and known.high <= high) or low > min(known.high, high) or high < known.low:
        return known
    return between(max(low, known.low), min(high, known.high), known.bits)


def wrapped(exact: Range, type: IntegerType) -> Range:
    """The range of unbounded results after they wrap to a type."""
    if exact.fits(type):
        return exact
    sign = type.min if exact.bits & -type.min else 0
    return between(type.min, type.max, exact.bits & type.max | sign)


def _spanning(numbers: Iterable[int], bits: int = -1) -> Range:
    ends = tuple(numbers)
    return between(min(ends), max(ends), bits)


def _add(a: Range, b: Range, _: IntegerType) -> Range:
    return between(a.low + b.low, a.high + b.high, -min(a.alignment, b.alignment))


def _subtract(a: Range, b: Range, _: IntegerType) -> Range:
    return between(a.low - b.high, a.high - b.low, -min(a.alignment, b.alignment))


def _multiply(a: Range, b: Range, _: IntegerType) -> Range:
    return _spanning((x * y for x in a[:2] for y in b[:2]), -a.alignment * b.alignment)


def _divide(a: Range, b: Range, _: IntegerType) -> Range:
    divisors = [y for y in (b.low, -1, 1, b.high) if y and b.low <= y <= b.high] or [1]
    return _spanning(x // y for x in a[:2] for y in divisors)


def _modulo(a: Range, b: Range, _: IntegerType) -> Range:
    high = max(b.high - 1, 0)
    return between(min(b.low + 1, 0), min(high, a.high) if a.low >= 0 else high)


def _magnitude(*ends: int) -> int:
    """The least power of two p for which these lie in -p..p - 1."""
    return 1 << max((end if end >= 0 else ~end).bit_length() for end in ends)


def _and(a: Range, b: Range, _: IntegerType) -> Range:
    if highs := [side.high for side in (a, b) if side.low >= 0]:
        return between(0, min(highs), a.bits & b.bits)
    return between(-_magnitude(a.low, b.low), max(a.high, b.high), a.bits & b.bits)


def _xor(a: Range, b: Range, _: IntegerType) -> Range:
    if a.low >= 0 and b.low >= 0:
        return between(0, a.high + b.high, a.bits | b.bits)
    limit = _magnitude(*a[:2], *b[:2])
    return between(-limit, limit - 1, a.bits | b.bits)


def _or(a: Range, b: Range, type: IntegerType) -> Range:
    low = max(a.low, b.low) if a.low >= 0 and b.low >= 0 else min(a.low, b.low)
    return _xor(a, b, type)._replace(low=low)


def _counts(count: Range, type: IntegerType) -> tuple[int, int]:
    """The least and greatest shift, where one that is negative or over-wide counts as the type's width."""
    least = min(max(count.low, 0), type.bits) if count.high >= 0 else type.bits
    return least, min(count.high, type.bits) if count.low >= 0 else type.bits


def _shift_left(a: Range, count: Range, type: IntegerType) -> Range:
    least, most = _counts(count, type)
    ends = [x << n if n < type.bits else 0 for x in a[:2] for n in (least, max(most - 1, least), most)]
    return _spanning(ends, a.bits << least if least == most else -a.alignment << least)


def _shift_right(a: Range, count: Range, type: IntegerType) -> Range:
    least, most = _counts(count, type)
    return _spanning((x >> n for x in a[:2] for n in (least, most)), a.bits >> least if least == most else -1)


def _leading_zeros(a: Range, _: Range, type: IntegerType) -> Range:
    if a.low < 0:
        return between(0, type.bits)
    return between(type.bits - a.high.bit_length(), type.bits - a.low.bit_length())


def _trailing_zeros(a: Range, _: Range, type: IntegerType) -> Range:
    return between(0, a.high.bit_length() - 1 if a.low > 0 else type.bits)


# The transfer function of each operation. It gives the range of the unbounded result, before wrapping. A
# unary operation gets its operand twice.
RULES: dict[Opcode, Callable[[Range, Range, IntegerType], Range]] = {
    Opcode.ADD: _add,
    Opcode.SUB: _subtract,
    Opcode.MUL: _multiply,
    Opcode.FLOORDIV: _divide,
    Opcode.MOD: _modulo,
    Opcode.MIN: lambda a, b, _: between(min(a.low, b.low), min(a.high, b.high), a.bits | b.bits),
    Opcode.MAX: lambda a, b, _: between(max(a.low, b.low), max(a.high, b.high), a.bits | b.bits),
    Opcode.AND: _and,
    Opcode.OR: _or,
    Opcode.XOR: _xor,
    Opcode.SHL: _shift_left,
    Opcode.SHR: _shift_right,
    Opcode.CLZ: _leading_zeros,
    Opcode.CTZ: _trailing_zeros,
    Opcode.POPCOUNT: lambda a, _, type: between(0, (a.bits & (1 << type.bits) - 1).bit_count()),
    Opcode.CAST: lambda a, *_: a,
}
