"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inbounds.codegen.vulkan.routines import series
from inbounds.codegen.vulkan.routines.exponentials import is_negligible
from inbounds.codegen.vulkan.routines.formats import FORMATS, magnitude, sign_of, unpack, with_sign
from inbounds.codegen.vulkan.routines.series import constant, polynomial
from inbounds.ir.types import i32, i64, u32, u64
from inbounds.language.bits import fma, funnel_shift_left
from inbounds.language.control import unroll
from inbounds.language.function import function
from inbounds.language.table import Table

_QUARTER_PI = series.pair_of(series.PI / 4)
# In z = r**2: (sin(r) - r) / r**3, (cos(r) - 1) / r**2 and (atan(r) - r) / r**3.
_SIN = series.taylor(lambda n: (-1) ** (n + 1) / math.factorial(2 * n + 3), 0.617)
_COS = series.taylor(lambda n: (-1) ** (n + 1) / math.factorial(2 * n + 2), 0.617)
_ATAN = series.taylor(lambda n: (-1) ** (n + 1) / (2 * n + 3), 0.172, bits=0)
# Two words of zeros, and then the bits of 2 / pi.
_TWO_OVER_PI = Table(np.frombuffer(int(2 / series.PI * (1 << 32 * 38)).to_bytes(4 * 40), ">u4"), np.uint32)


@function
def _reduced(x: Any) -> Any:
    """For a finite `x`, `n` modulo 4 and a small `r` such that `abs(x) = n * pi / 2 + r`.

    This is Payne and Hanek's method. It skips the bits of 2 / pi that would only add multiples of 4.
    """
    if abs(x) <= math.pi / 4:
        return i32(0), abs(x)
    form, (digits, exponent) = FORMATS[x.dtype], unpack(x)
    first = u32(exponent - form.fraction_bits + 62)
    high, low, carry = u64(0), u64(0), u64(0)
    for k in unroll(range(3 * form.width // 32 - 1, -1, -1)):
        at = (first >> 5) + k
        word = u64(funnel_shift_left(_TWO_OVER_PI[at], _TWO_OVER_PI[at + 1], first))
        column = word * u32(digits) + u32(carry)
        carry = (column >> 32) + (carry >> 32) + word * (u64(digits) >> 32)
        high, low = column << 32 | high >> 32, high << 32 | low >> 32
    fraction = fma(x.dtype(low << 2), x.dtype(2.0**-64), x.dtype(i64(high << 2 | low >> 62)))
    factor, rest = constant(_QUARTER_PI, x.dtype)
    return i32(high + (1 << 61) >> 62), fma(fraction, factor, fraction * rest) * 2.0**-63


@function
def sine_near(n: Any, r: Any) -> Any:
    """`sin(n * pi / 2 + r)`, for an `r` of at most pi / 4."""
    z = r * r
    result = fma(z, polynomial(z, _COS), 1) if n & 1 else fma(r * z, polynomial(z, _SIN), r)
    return -result if n & 2 else result


@function
def sin(x: Any) -> Any:
    if not abs(x) < np.inf:
        return x.dtype(np.nan)
    return x if is_negligible(x) else with_sign(sine_near(*_reduced(x)), sign_of(x))


@function
def cos(x: Any) -> Any:
    if not abs(x) < np.inf:
        return x.dtype(np.nan)
    n, r = _reduced(x)
    return sine_near(n + 1, r)


@function
def tan(x: Any) -> Any:
    if not abs(x) < np.inf:
        return x.dtype(np.nan)
    n, r = _reduced(x)
    return x if is_negligible(x) else with_sign(sine_near(n, r) / sine_near(n + 1, r), sign_of(x))


@function
def atan(x: Any) -> Any:
    if is_negligible(x):
        return x
    a, one = abs(x), x.dtype(1)
    if a > math.sqrt(2) + 1:
        n, above, below = 2 * one, -one, a
    elif a > math.sqrt(2) - 1:
        n, above, below = one, a - 1, a + 1
    else:
        n, above, below = 0 * one, a, one
    r, (angle, rest) = above / below, constant(_QUARTER_PI, x.dtype)
    return with_sign(fma(n, angle, r + fma(r * r * r, polynomial(r * r, _ATAN), n * rest)), sign_of(x))


@function
def atan2(y: Any, x: Any) -> Any:
    if x != x or y != y:
        return x + y
    is_diagonal = magnitude(x) == magnitude(y)
    angle = atan(x.dtype(magnitude(x) != 0) if is_diagonal else abs(y) / abs(x))
    quarter, rest = constant(_QUARTER_PI, x.dtype)
    return with_sign(4 * quarter - (angle - 4 * rest) if sign_of(x) else angle, sign_of(y))


@function
def asin(x: Any) -> Any:
    return atan(x / np.sqrt((1 - x) * (1 + x)))


@function
def acos(x: Any) -> Any:
    return 2 * atan(np.sqrt((1 - x) / (1 + x)))
