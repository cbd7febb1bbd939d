"""Exponentials, logarithms, powers, roots and the hyperbolic functions."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from inbounds.codegen.vulkan.routines import series
from inbounds.codegen.vulkan.routines.formats import (
    FORMATS,
    is_regular,
    magnitude,
    normal,
    pack,
    pattern,
    scaled,
    sign_of,
    significand,
    unpack,
    with_sign,
)
from inbounds.codegen.vulkan.routines.rounding import reciprocal
from inbounds.codegen.vulkan.routines.series import (
    constant,
    exact_product,
    exact_sum,
    pair_product,
    pair_sum,
    polynomial,
)
from inbounds.ir.types import i32, u64
from inbounds.language.bits import bit_cast, clz, fma
from inbounds.language.function import function

_LN2, _LOG2_E = float(series.LN2), float(1 / series.LN2)
_SHORT_LN2 = series.pair_of(series.LN2, spare_bits=12)  # Its first part times any exponent is exact.
_LOG10_E, _TWO_THIRDS = series.pair_of(1 / series.LN10), series.pair_of(Fraction(2, 3))
_EXP = series.taylor(lambda n: 1 / math.factorial(n + 2), _LN2 / 2, bits=1)  # (exp(r) - 1 - r) / r**2
# In z = s**2: (2 atanh(s) - 2 s) / s**3, and that without its first term.
_ATANH = series.taylor(lambda n: 2 / (2 * n + 3), 0.0295, bits=-2)
_ATANH_TAIL = series.taylor(lambda n: 2 / (2 * n + 5), 0.0295, bits=0)
_SATURATED = 20  # From here on, exp(-x) is lost beside exp(x).


@function
def is_negligible(x: Any) -> Any:
    """Whether a number is so small that its square is lost beside it, or is a NaN."""
    return not abs(x) > FORMATS[x.dtype].epsilon / 4


@function
def _reduced(high: Any, low: Any) -> Any:
    """For a pair, `k`, `r` and `tail` such that its exponential is `2**k * (1 + r + tail)`."""
    type = high.dtype
    limit = type(1.5 * FORMATS[type].bias)
    if not abs(high) < limit:
        high, low = with_sign(limit, sign_of(high)), type(0)
    k, (ln2, rest) = np.rint(high * _LOG2_E), constant(_SHORT_LN2, type)
    r, error = exact_sum(fma(-k, ln2, high), fma(-k, rest, low))
    return i32(k), r, fma(r * r, polynomial(r, _EXP), fma(error, r, error))


@function
def exp_of_pair(high: Any, low: Any, factor: Any) -> Any:
    """`factor * exp(high + low)`, for a factor of moderate size."""
    k, r, tail = _reduced(high, low)
    first = 1 + r
    return scaled(factor * (first + ((1 - first) + r + tail)), k)


@function
def exp(x: Any) -> Any:
    form = FORMATS[x.dtype]
    if not abs(x) < (form.bias - 2) * _LN2:
        return x if x != x else exp_of_pair(x, x.dtype(0), 1)
    k, (ln2, rest) = np.rint(x * _LOG2_E), constant(_SHORT_LN2, x.dtype)
    r = fma(-k, rest, fma(-k, ln2, x))
    near_one = 1 + fma(r * r, polynomial(r, _EXP), r)
    return bit_cast(pattern(near_one) + (form.unsigned(i32(k)) << form.fraction_bits), x.dtype)


@function
def exp2(x: Any) -> Any:
    limit = 2 * FORMATS[x.dtype].bias
    clamped = np.fmin(np.fmax(x, -limit), limit)
    k = np.rint(clamped)
    r = (clamped - k) * _LN2
    return x if x != x else scaled(1 + fma(r * r, polynomial(r, _EXP), r), i32(k))


@function
def expm1(x: Any) -> Any:
    if is_negligible(x):
        return x
    form = FORMATS[x.dtype]
    k, r, tail = _reduced(max(x, -2 * _SATURATED), x.dtype(0))
    if k >= form.bias:
        return scaled(1 + (r + tail), k)
    power = bit_cast(form.unsigned(k + form.bias) << form.fraction_bits, x.dtype)
    return fma(power, tail, fma(power, r, power - 1))


@function
def _near_one(x: Any) -> Any:
    """For a regular number, `k` and `f` such that its size is `2**k * (1 + f)`, with `1 + f` near 1."""
    digits, exponent = unpack(x)
    m = significand(digits, FORMATS[x.dtype])
    return (x.dtype(exponent + 1), 0.5 * m - 1) if m > math.sqrt(2) else (x.dtype(exponent), m - 1)


@function
def _log_near_one(f: Any, addend: Any) -> Any:
    """`log(1 + f) + addend`, from `2 atanh(s)` with `s = f / (2 + f)`."""
    s, half_square = f * reciprocal(2 + f), 0.5 * f * f
    return f - (half_square - fma(s, fma(s * s, polynomial(s * s, _ATANH), half_square), addend))


@function
def log_as_pair(x: Any) -> Any:
    """The logarithm of a regular number's size, with about ten more bits than its type has."""
    (k, f), type = _near_one(x), x.dtype
    divisor = exact_sum(type(2), f)
    inverse = reciprocal(divisor[0])
    high, low = pair_product((f * inverse, type(0)), divisor)
    s = exact_sum(f * inverse, (f - high - low) * inverse)
    z = pair_product(s, s)
    factor = pair_sum(constant(_TWO_THIRDS, type), (z[0] * polynomial(z[0], _ATANH_TAIL), type(0)))
    total = pair_sum((2 * s[0], 2 * s[1]), pair_product(pair_product(s, z), factor))
    ln2, rest = constant(_SHORT_LN2, type)
    return pair_sum(pair_sum((k * ln2, type(0)), exact_product(k, rest)), total)


@function
def _logarithm(x: Any, of_regular: Any) -> Any:
    form = FORMATS[x.dtype]
    if pattern(x) - 1 < form.infinity - 1:
        return of_regular
    return x.dtype(-np.inf) if magnitude(x) == 0 else x.dtype(np.nan) if sign_of(x) else x


@function
def log(x: Any) -> Any:
    (k, f), (ln2, rest) = _near_one(x), constant(_SHORT_LN2, x.dtype)
    return _logarithm(x, fma(k, ln2, _log_near_one(f, k * rest)))


@function
def log2(x: Any) -> Any:
    k, f = _near_one(x)
    return _logarithm(x, fma(_log_near_one(f, x.dtype(0)), x.dtype(_LOG2_E), k))


@function
def log10(x: Any) -> Any:
    high, low = pair_product(log_as_pair(x), constant(_LOG10_E, x.dtype))
    return _logarithm(x, high + low)


@function
def log1p(x: Any) -> Any:
    if is_negligible(x):
        return x
    total, error = exact_sum(x.dtype(1), x)
    return log(total) + (
        error * reciprocal(total) if 0 < total < 1 / FORMATS[x.dtype].epsilon else x.dtype(0)
    )


@function
def pow(x: Any, y: Any) -> Any:
    form, type, power = FORMATS[x.dtype], x.dtype, normal(y)
    if power == 0 or x == 1:
        return type(1)
    if x != x or y != y:
        return x + y
    is_whole = np.floor(power) == power
    sign = sign_of(x) if is_whole and np.floor(0.5 * power) != 0.5 * power else form.unsigned(0)
    if not is_regular(x):
        return with_sign(type(0) if (magnitude(x) == 0) == (power > 0) else type(np.inf), sign)
    if sign_of(x) and not is_whole:
        return type(np.nan)
    limit = 2**14 / form.epsilon  # Any greater power of a number other than 1 is out of range too.
    high, low = pair_product((np.fmin(np.fmax(power, -limit), limit), type(0)), log_as_pair(x))
    return with_sign(exp_of_pair(high, low, 1), sign)


@function
def cbrt(x: Any) -> Any:
    if not is_regular(x):
        return x
    digits, exponent = unpack(x)
    m = significand(digits, FORMATS[x.dtype]) * x.dtype(1 << exponent % 3)
    root = exp(log(m) * (1 / 3))
    high, low = pair_product(exact_product(root, root), (root, x.dtype(0)))
    root += (m - high - low) * reciprocal(3 * root * root)
    return with_sign(scaled(root, exponent // 3), sign_of(x))


@function
def hypot(x: Any, y: Any) -> Any:
    form = FORMATS[x.dtype]
    large, small = max(magnitude(x), magnitude(y)), min(magnitude(x), magnitude(y))
    if small == 0 or large >= form.infinity:
        return bit_cast(small if small == form.infinity else large, x.dtype)
    digits, exponent = unpack(bit_cast(large, x.dtype))
    a, b = significand(digits, form), scaled(bit_cast(small, x.dtype), -exponent)
    return scaled(np.sqrt(fma(a, a, b * b)), exponent)


@function
def fmod(x: Any, y: Any) -> Any:
    form = FORMATS[x.dtype]
    if magnitude(x) >= form.infinity or magnitude(y) - 1 >= form.infinity:
        return x.dtype(np.nan)
    if magnitude(x) < magnitude(y):
        return x
    (digits, exponent), (divisor, last) = unpack(x), unpack(y)
    while True:
        step = min(exponent - last, 63 - form.fraction_bits)
        digits, exponent = form.unsigned((u64(digits) << step) % u64(divisor)), exponent - step
        if exponent == last:
            break
    shift = clz(digits) - (form.width - 1 - form.fraction_bits)
    return (
        pack(digits << shift + 2, last - shift, sign_of(x), form) if digits else bit_cast(sign_of(x), x.dtype)
    )


@function
def sinh(x: Any) -> Any:
    if is_negligible(x):
        return x
    if abs(x) > _SATURATED:
        return with_sign(exp_of_pair(abs(x), x.dtype(0), 0.5), sign_of(x))
    t = expm1(abs(x))
    return with_sign(0.5 * (t + t / (t + 1)), sign_of(x))


@function
def cosh(x: Any) -> Any:
    half = exp_of_pair(abs(x), x.dtype(0), 0.5)
    return x if x != x else half + 0.25 / half


@function
def tanh(x: Any) -> Any:
    t = expm1(2 * np.fmin(abs(x), _SATURATED))
    return x if is_negligible(x) else with_sign(t / (t + 2), sign_of(x))


@function
def asinh(x: Any) -> Any:
    if is_negligible(x):
        return x
    a = abs(x)
    is_large = a > 1 / FORMATS[x.dtype].epsilon
    result = log1p(a if is_large else a + a * a / (1 + np.sqrt(fma(a, a, 1))))
    return with_sign(result + _LN2 if is_large else result, sign_of(x))


@function
def acosh(x: Any) -> Any:
    t, is_large = x - 1, x > 1 / FORMATS[x.dtype].epsilon
    result = log1p(t if is_large else t + np.sqrt(fma(t, t, 2 * t)))
    return x.dtype(np.nan) if t < 0 else result + _LN2 if is_large else result


@function
def atanh(x: Any) -> Any:
    return x if is_negligible(x) else with_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), sign_of(x))
