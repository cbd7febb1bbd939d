"""Correctly rounded arithmetic, with subnormals, from a device's estimates and integer instructions.

Vulkan promises a quotient or a root only to a few units in the last place of an f32, even in f64.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.codegen.vulkan.routines.formats import (
    FORMATS,
    is_regular,
    is_subnormal,
    magnitude,
    normal,
    pack,
    pattern,
    shift_sticky,
    sign_of,
    significand,
    unpack,
    with_sign,
)
from inbounds.ir.types import f64, i32
from inbounds.language.bits import bit_cast, clz, fma
from inbounds.language.control import unroll
from inbounds.language.function import function


@function
def reciprocal(x: Any) -> Any:
    """`1 / x` to a few units in the last place, for a number of moderate size."""
    estimate = 1 / x
    for _ in unroll(range(2 * (x.dtype is f64))):
        estimate = fma(fma(-x, estimate, 1), estimate, estimate)
    return estimate


@function
def _shortfall(rest: Any, inverse: Any) -> Any:
    """The floor of `rest * inverse` or one less, where `rest` is small and signed."""
    form = FORMATS[inverse.dtype]
    return form.unsigned(i32(np.floor(form.float(form.signed(rest)) * inverse - 0.5)))


@function
def divide(a: Any, b: Any) -> Any:
    form, sign = FORMATS[a.dtype], sign_of(a) ^ sign_of(b)
    if not (is_regular(a) & is_regular(b)):
        # Zeros and infinities are each other's reciprocals.
        inverse = with_sign(b, form.infinity) if magnitude(b) in (0, form.infinity) else normal(b)
        return normal(a) * inverse
    (n, high), (d, low), unit = unpack(a), unpack(b), 2 * form.least_normal
    inverse, is_less = reciprocal(significand(d, form)), i32(n < d)
    estimate = significand(n, form) * inverse
    quotient = form.unsigned(estimate * (form.float(2 * unit) if is_less else form.float(unit)))
    # The true remainder is small, so the wrapped one equals it.
    rest = (n << form.fraction_bits + 1 + is_less) - quotient * d
    step = _shortfall(rest, inverse * form.epsilon)
    quotient, rest = quotient + step, rest - step * d
    if rest >= d:
        quotient, rest = quotient + 1, rest - d
    return pack(quotient << 1 | form.unsigned(rest != 0), high - low - is_less, sign, form)


@function
def sqrt(x: Any) -> Any:
    form = FORMATS[x.dtype]
    if pattern(x) - 1 >= form.infinity - 1:
        return form.float(np.nan) if pattern(x) > form.sign else x
    digits, exponent = unpack(x)
    value = significand(digits, form) * form.float(1 + (exponent & 1))
    estimate = np.sqrt(value)
    for _ in unroll(range(1 + (x.dtype is f64))):
        inverse = reciprocal(estimate)
        estimate = 0.5 * fma(value, inverse, estimate)
    root, square = (
        form.unsigned(estimate * (2 * form.least_normal)),
        digits << form.fraction_bits + 2 + (exponent & 1),
    )
    root += _shortfall(square - root * root, inverse * (form.epsilon / 4))
    root += form.unsigned(square - root * root > 2 * root)
    return pack(root << 1 | form.unsigned(square != root * root), exponent >> 1, 0, form)


@function
def rint(x: Any) -> Any:
    """The nearest whole number. Ties go to even, where lavapipe's f64 instruction goes towards zero."""
    offset = 1 / FORMATS[x.dtype].epsilon
    return with_sign(abs(x) + offset - offset, sign_of(x)) if abs(x) < offset else x


# For a device that fuses, where an estimate's remainder is exact and shows whether it is the nearest float


@function
def _is_nearest(estimate: Any, rest: Any, slope: Any) -> Any:
    """Whether `rest / slope` is under half the gap to each neighbour. A tiny or special number fails."""
    form = FORMATS[estimate.dtype]
    binade = bit_cast(magnitude(estimate) - 1 & form.infinity, form.float)
    limit = abs(slope) * (binade * (form.epsilon / 2))
    return (abs(rest) < limit) & (
        pattern(limit) - 2 * form.least_normal < form.infinity - 2 * form.least_normal
    )


@function
def fused_divide(a: Any, b: Any) -> Any:
    inverse = reciprocal(b)
    estimate = a * inverse
    quotient = fma(fma(-b, estimate, a), inverse, estimate)
    return quotient if _is_nearest(quotient, fma(-b, quotient, a), b) else divide(a, b)


@function
def fused_sqrt(x: Any) -> Any:
    root = np.sqrt(x)
    for _ in unroll(range(1 + (x.dtype is f64))):
        root = fma(fma(-root, root, x), 0.5 * reciprocal(root), root)
    return root if _is_nearest(root, fma(-root, root, x), 2 * root) else sqrt(x)


# Numbers of two words, as pairs with the high word first


@function
def _product(a: Any, b: Any) -> Any:
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    low = (a & mask) * (b & mask)
    first = (a >> half) * (b & mask) + (low >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half), a * b


@function
def _shifted_down(high: Any, low: Any, count: Any) -> Any:
    width = high.dtype.bits
    if count >= width:
        high, low, count = high.dtype(0), high | high.dtype(low != 0), count - width
    return high >> count, high << width - count | shift_sticky(low, count)


@function
def wide_product(a: Any, b: Any) -> Any:
    """The product of two regular numbers, and the exponent of the third bit from the top of its words."""
    form, (m, first), (n, second) = FORMATS[a.dtype], unpack(a), unpack(b)
    spare = form.width - form.fraction_bits - 2
    return *_product(m << spare, n << spare), first + second + 1


@function
def rounded(high: Any, low: Any, exponent: Any, sign: Any, form: Any) -> Any:
    """The float nearest to two words that are not both zero, with an exponent as `wide_product` gives."""
    zeros = clz(high) if high else form.width + clz(low)
    excess = 2 * form.width - zeros - (form.fraction_bits + 3)
    digits = _shifted_down(high, low, excess)[1] if excess > 0 else low << -excess
    return pack(digits, exponent + 2 - zeros, sign, form)


@function
def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    form, sign = FORMATS[a.dtype], sign_of(a) ^ sign_of(b)
    if not (is_regular(a) & is_regular(b)):
        product = normal(a) * normal(b)
        return c if product == 0 and is_subnormal(c) else product + c
    if magnitude(c) >= form.infinity:
        return c
    high, low, exponent = wide_product(a, b)
    if magnitude(c):
        digits, other = unpack(c)
        top, bottom = _shifted_down(
            digits << form.width - 3 - form.fraction_bits, form.unsigned(0), max(exponent - other, 0)
        )
        high, low = _shifted_down(high, low, max(other - exponent, 0))
        exponent = max(exponent, other)
        if sign == sign_of(c):
            high, low = high + top + form.unsigned(low + bottom < low), low + bottom
        else:
            high, low = high - top - form.unsigned(low < bottom), low - bottom
            if high | low == 0:
                return form.float(0)
            if high & form.sign:
                high, low, sign = ~high + form.unsigned(low == 0), 0 - low, sign_of(c)
    return rounded(high, low, exponent, sign, form)


# For a device that may take subnormals for zero


@function
def _enlarged(x: Any) -> Any:
    """A tiny number divided by the least normal one."""
    form = FORMATS[x.dtype]
    shifted = bit_cast(pattern(x) + (form.one - form.least_normal), form.float)
    spread = with_sign(bit_cast(magnitude(x) | form.one, form.float) - 1, sign_of(x))
    return shifted if magnitude(x) >= form.least_normal else spread


@function
def add(a: Any, b: Any) -> Any:
    form = FORMATS[a.dtype]
    # Beside a larger number, a subnormal changes nothing, and the sum is not subnormal.
    if max(magnitude(a), magnitude(b)) - 1 >= (form.fraction_bits + 4) * form.least_normal:
        return a + b
    total = _enlarged(a) + _enlarged(b)
    shifted, packed = pattern(total) - (form.one - form.least_normal), pattern(abs(total) + 1) - form.one
    return bit_cast(shifted if magnitude(total) >= form.one else packed | sign_of(total), form.float)


@function
def multiply(a: Any, b: Any) -> Any:
    form, product = FORMATS[a.dtype], normal(a) * normal(b)
    is_tiny = min(magnitude(a), magnitude(b), magnitude(product)) <= form.least_normal
    if not (is_tiny & is_regular(a) & is_regular(b)):
        return product
    high, low, exponent = wide_product(a, b)
    is_small = i32(high >> form.width - 3 == 0)
    digits = shift_sticky(high | form.unsigned(low != 0), form.width - 5 - form.fraction_bits - is_small)
    return pack(digits, exponent - is_small, sign_of(product), form)


@function
def guarded_fma(a: Any, b: Any, c: Any) -> Any:
    """The device's own `fma`, where that is fused and meets no subnormal."""
    result = fma(a, b, c)
    is_tiny = (magnitude(result) <= FORMATS[a.dtype].least_normal) & is_regular(a) & is_regular(b)
    if is_tiny | is_subnormal(a) | is_subnormal(b) | is_subnormal(c):
        return fused_multiply_add(a, b, c)
    return result


@function
def comparable(x: Any, other: Any) -> Any:
    """A number that compares with `comparable(other, x)` as `x` does with `other`."""
    return x if (pattern(x) | pattern(other)) & FORMATS[x.dtype].infinity else _enlarged(x)
