"""The arithmetic of f64 in integer instructions, for a device that lacks the type. Each rounds correctly.

An operator on an f64 here, as in every other routine, calls one of these in turn.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.codegen.vulkan.routines.formats import (
    FORMATS,
    is_regular,
    magnitude,
    pack,
    pattern,
    shift_sticky,
    sign_of,
    unpack,
)
from inbounds.codegen.vulkan.routines.rounding import rounded, wide_product
from inbounds.ir.types import f64, i32, i64, u64
from inbounds.language.bits import bit_cast, clz
from inbounds.language.function import function

_FORM = FORMATS[f64]
_FRACTION, _INFINITY = _FORM.fraction_bits, _FORM.infinity
_SPARE = 62 - _FRACTION  # The digits can move up this far, and leave a bit for a carry.
_QUOTIENT_STEPS = 6  # Each gives _SPARE digits.
_ROOT_DIGITS = _FRACTION + 4


@function
def _nearest(digits: Any, power: Any, sign: Any) -> Any:
    """The f64 nearest to `digits * 2**power`. The digits are not zero, and the last may be sticky."""
    zeros = clz(digits)
    return pack(shift_sticky(digits << zeros, 61 - _FRACTION), power + 63 - zeros, sign, _FORM)


@function
def add(a: Any, b: Any) -> Any:
    large, small = (a, b) if magnitude(a) >= magnitude(b) else (b, a)
    if pattern(a) ^ pattern(b) == _FORM.sign:
        return f64(0 if magnitude(a) < _INFINITY else np.nan)
    if not (is_regular(a) & is_regular(b)):
        return large
    (first, exponent), (second, lower) = unpack(large), unpack(small)
    aligned = shift_sticky(second << _SPARE, exponent - lower)
    total = (first << _SPARE) + (aligned if sign_of(a) == sign_of(b) else 0 - aligned)
    return _nearest(total, exponent - _FRACTION - _SPARE, sign_of(large))


@function
def subtract(a: Any, b: Any) -> Any:
    return add(a, -b)


@function
def _irregular_product(first: Any, second: Any, sign: Any) -> Any:
    """The product of two magnitudes, of which one is that of a zero, an infinity or a NaN."""
    large = max(first, second)
    if (large > _INFINITY) | (large == _INFINITY) & (min(first, second) == 0):
        return f64(np.nan)
    return bit_cast(sign | large if large == _INFINITY else sign, f64)


@function
def multiply(a: Any, b: Any) -> Any:
    sign = sign_of(a) ^ sign_of(b)
    if not (is_regular(a) & is_regular(b)):
        return _irregular_product(magnitude(a), magnitude(b), sign)
    high, low, exponent = wide_product(a, b)
    return rounded(high, low, exponent, sign, _FORM)


@function
def divide(a: Any, b: Any) -> Any:
    sign, size = sign_of(a) ^ sign_of(b), magnitude(b)
    if not (is_regular(a) & is_regular(b)):
        # Zeros and infinities are each other's reciprocals.
        return _irregular_product(magnitude(a), size ^ _INFINITY if size in (0, _INFINITY) else size, sign)
    (rest, high), (divisor, low), quotient = unpack(a), unpack(b), u64(0)
    for _ in range(_QUOTIENT_STEPS):
        digits = (rest << _SPARE) // divisor
        quotient, rest = (quotient << _SPARE) + digits, (rest << _SPARE) - digits * divisor
    return _nearest(quotient | u64(rest != 0), high - low - _QUOTIENT_STEPS * _SPARE, sign)


@function
def sqrt(x: Any) -> Any:
    if pattern(x) - 1 >= _INFINITY - 1:
        return f64(np.nan) if pattern(x) > _FORM.sign else x
    digits, exponent = unpack(x)
    pairs, root, rest = digits << _SPARE + (exponent & 1), u64(0), u64(0)
    for _ in range(_ROOT_DIGITS):
        pairs, rest, trial = pairs << 2, rest << 2 | pairs >> 62, root << 2 | 1
        root, rest = root << 1 | u64(rest >= trial), rest - trial if rest >= trial else rest
    return _nearest(root | u64(rest != 0), (exponent >> 1) + 1 - _ROOT_DIGITS, 0)


@function
def _rank(x: Any) -> Any:
    """An integer that is in the same order as the numbers. Both zeros have the same."""
    return -i64(magnitude(x)) if sign_of(x) else i64(magnitude(x))


@function
def _are_ordered(a: Any, b: Any) -> Any:
    return max(magnitude(a), magnitude(b)) <= _INFINITY


@function
def equal(a: Any, b: Any) -> Any:
    return _are_ordered(a, b) & (_rank(a) == _rank(b))


@function
def not_equal(a: Any, b: Any) -> Any:
    return not equal(a, b)


@function
def less(a: Any, b: Any) -> Any:
    return _are_ordered(a, b) & (_rank(a) < _rank(b))


@function
def less_or_equal(a: Any, b: Any) -> Any:
    return _are_ordered(a, b) & (_rank(a) <= _rank(b))


@function
def fmin(a: Any, b: Any) -> Any:
    return a if (a < b) | (b != b) else b


@function
def fmax(a: Any, b: Any) -> Any:
    return a if (b < a) | (b != b) else b


@function
def trunc(x: Any) -> Any:
    exponent = i32(magnitude(x) >> _FRACTION) - _FORM.bias
    fraction = u64(_FORM.least_normal - 1) >> max(exponent, 0)
    return bit_cast(sign_of(x) if exponent < 0 else pattern(x) & ~fraction, f64)


@function
def floor(x: Any) -> Any:
    whole = trunc(x)
    return whole - 1 if x < whole else whole


@function
def ceil(x: Any) -> Any:
    return -floor(-x)


@function
def from_integer(n: Any) -> Any:
    """Converts an i64 or a u64."""
    size, sign = (0 - u64(n), u64(_FORM.sign)) if n < 0 else (u64(n), u64(0))
    return _nearest(size, 0, sign) if size else f64(0)


@function
def to_integer(x: Any, type: Any) -> Any:
    """Rounds towards zero, and saturates. A NaN gives 0."""
    if not _FORM.one <= magnitude(x) <= _INFINITY:
        return type(0)
    (digits, exponent), limit = unpack(x), u64(-type.min) if sign_of(x) else u64(type.max)
    size = min(digits << 63 - _FRACTION >> 63 - exponent, limit) if exponent < 64 else limit
    return type(0 - size if sign_of(x) else size)
