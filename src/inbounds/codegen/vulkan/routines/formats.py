"""The layouts of f32 and f64, and taking their numbers apart and together in integer instructions."""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.ir.types import UNSIGNED, Scalar, f32, f64, i32, i64
from inbounds.language.bits import bit_cast, clz
from inbounds.language.function import function


class Format:
    """An IEEE 754 format. `sign`, `infinity`, `one` and `least_normal` are bit patterns."""

    def __init__(self, type: Scalar, signed: Scalar) -> None:
        self.float, self.signed, self.unsigned, self.width = type, signed, UNSIGNED[type.itemsize], type.bits
        self.fraction_bits = int(np.finfo(type.dtype).nmant)
        self.bias = int(np.finfo(type.dtype).maxexp) - 1
        self.sign, self.least_normal = 1 << type.bits - 1, 1 << self.fraction_bits
        self.infinity, self.one = self.sign - self.least_normal, self.bias << self.fraction_bits
        self.epsilon = 2.0**-self.fraction_bits


FORMATS = {f32: Format(f32, i32), f64: Format(f64, i64)}


@function
def pattern(x: Any) -> Any:
    return bit_cast(x, FORMATS[x.dtype].unsigned)


@function
def magnitude(x: Any) -> Any:
    return pattern(x) & FORMATS[x.dtype].sign - 1


@function
def sign_of(x: Any) -> Any:
    return pattern(x) & FORMATS[x.dtype].sign


@function
def with_sign(x: Any, sign: Any) -> Any:
    """A number whose sign bit is flipped by `sign`."""
    return bit_cast(pattern(x) ^ sign, x.dtype)


@function
def is_regular(x: Any) -> Any:
    """Whether a number is finite and not zero."""
    return magnitude(x) - 1 < FORMATS[x.dtype].infinity - 1


@function
def is_subnormal(x: Any) -> Any:
    return magnitude(x) - 1 < FORMATS[x.dtype].least_normal - 1


@function
def normal(x: Any) -> Any:
    """Replaces a subnormal by the least normal number of its sign, which no device takes for zero."""
    return bit_cast(sign_of(x) | FORMATS[x.dtype].least_normal, x.dtype) if is_subnormal(x) else x


@function
def unpack(x: Any) -> Any:
    """A regular number's digits, with the leading one at bit `fraction_bits`, and its unbiased exponent."""
    form = FORMATS[x.dtype]
    field = i32(magnitude(x) >> form.fraction_bits)
    digits = pattern(x) & form.least_normal - 1
    digits |= form.unsigned(field != 0) << form.fraction_bits
    shift = clz(digits) - (form.width - 1 - form.fraction_bits)
    return digits << shift, max(field, 1) - form.bias - shift


@function
def shift_sticky(digits: Any, count: Any) -> Any:
    """Shifts right, and sets the last bit if a one is lost."""
    return digits >> count | digits.dtype(digits >> count << count != digits)


@function
def pack(digits: Any, exponent: Any, sign: Any, form: Any) -> Any:
    """Rounds to a float. The leading digit is at bit `fraction_bits + 2`, and the last one is sticky."""
    field = min(exponent + form.bias, 2 * form.bias + 1)
    if field < 1:
        digits, field = shift_sticky(digits, 1 - field), i32(1)
    # The leading digit, and any carry out of the digits, add to the exponent.
    rounded = (form.unsigned(field - 1) << form.fraction_bits) + (digits + 1 + (digits >> 2 & 1) >> 2)
    return bit_cast(min(rounded, form.infinity) | sign, form.float)


@function
def significand(digits: Any, form: Any) -> Any:
    """The float in [1, 2) that has these digits."""
    return bit_cast(digits + (form.one - form.least_normal), form.float)


@function
def scaled(x: Any, power: Any) -> Any:
    """A regular number times `2 ** power`, correctly rounded."""
    digits, exponent = unpack(x)
    return pack(digits << 2, exponent + power, sign_of(x), FORMATS[x.dtype])
