"""Polynomials, and numbers of twice the precision, which are *pairs* of floats with the larger first."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from inbounds.codegen.vulkan.routines.formats import FORMATS, pattern
from inbounds.ir.types import Scalar
from inbounds.language.bits import bit_cast, fma
from inbounds.language.function import function

CONSTANT_BITS = 1400  # The constants below are right to almost this many bits.


def _inverse_tangent(n: int, sign: int) -> Fraction:
    """`atan(1 / n)` if the sign is -1, and `atanh(1 / n)` if it is 1."""
    total, power, k = 0, (1 << CONSTANT_BITS) // n, 0
    while power:
        total, power, k = total + sign**k * (power // (2 * k + 1)), power // n**2, k + 1
    return Fraction(total, 1 << CONSTANT_BITS)


PI = 16 * _inverse_tangent(5, -1) - 4 * _inverse_tangent(239, -1)
LN2 = 2 * _inverse_tangent(3, 1)
LN10 = 3 * LN2 + 2 * _inverse_tangent(9, 1)


def pair_of(value: Fraction, spare_bits: int = 0) -> dict[Scalar, tuple[float, float]]:
    """A constant as a pair of each type. The first part of one below 1 can end in `spare_bits` zeros."""
    pairs = {}
    for type, form in FORMATS.items():
        unit = 1 << form.fraction_bits - spare_bits
        high = round(value * unit) / unit if spare_bits else type.convert(float(value))
        pairs[type] = high, float(value - Fraction(high))
    return pairs


def taylor(term: Callable[[int], float], radius: float, bits: int = 3) -> dict[Scalar, tuple[float, ...]]:
    """For each type, the coefficients that matter within a radius, to `bits` more than it has."""

    def needed(limit: float) -> tuple[float, ...]:
        orders = itertools.takewhile(lambda n: abs(term(n)) * radius**n > limit, itertools.count())
        return tuple(map(term, orders))[::-1]

    return {type: needed(form.epsilon / 2**bits) for type, form in FORMATS.items()}


@function
def polynomial(x: Any, series: Any) -> Any:
    coefficients = series[x.dtype]
    total = x.dtype(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, x.dtype(coefficient))
    return total


@function
def constant(pairs: Any, type: Any) -> Any:
    return type(pairs[type][0]), type(pairs[type][1])


@function
def exact_sum(a: Any, b: Any) -> Any:
    total = a + b
    second = total - a
    return total, (a - (total - second)) + (b - second)


@function
def _halves(x: Any) -> Any:
    dropped = FORMATS[x.dtype].fraction_bits // 2 + 1
    high = bit_cast(pattern(x) >> dropped << dropped, x.dtype)
    return high, x - high


@function
def exact_product(a: Any, b: Any) -> Any:
    """Dekker's product, which needs no fused multiply-add."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, fma(a_low, b_low, fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, -product))))


@function
def pair_sum(a: Any, b: Any) -> Any:
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@function
def pair_product(a: Any, b: Any) -> Any:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))
