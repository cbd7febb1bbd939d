"""How the interpreter holds, rounds, converts and stores numbers.

An integer is a Python `int` within its type's range, and a bool is 0 or 1. A float is a NumPy scalar,
which keeps a NaN's payload; a bf16 is a `float32` whose low 16 bits are zero, and an 8-bit float is the
`float32` that it equals.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from inbounds.ir.types import Scalar, bf16, boolean, f8e4m3, f8e5m2, f16, f32, f64


class FloatFormat(NamedTuple):
    """A binary float format."""

    holder: Any
    precision: int  # bits in the significand, the implicit one included
    smallest: int  # the least subnormal is 2 ** smallest
    limit: int  # every finite value is below 2 ** limit


FORMATS = {
    f8e4m3: FloatFormat(np.float32, 4, -9, 9),
    f8e5m2: FloatFormat(np.float32, 3, -16, 16),
    f16: FloatFormat(np.float16, 11, -24, 16),
    bf16: FloatFormat(np.float32, 8, -133, 128),
    f32: FloatFormat(np.float32, 24, -149, 128),
    f64: FloatFormat(np.float64, 53, -1074, 1024),
}
_GREATEST_E4M3 = 448.0  # It has no infinity, so anything larger saturates.


def limits(type: Scalar) -> tuple[int, int]:
    """The least and the greatest value of an integer type or of bool."""
    low = -(1 << type.bits - 1) if type.is_signed else 0
    return low, low + (1 << type.bits) - 1


@functools.cache
def wrapper(type: Scalar) -> Callable[[int], int]:
    """Reduces any integer to the type's range, as two's complement hardware does."""
    low, mask = limits(type)[0], (1 << type.bits) - 1
    return lambda value: (value - low & mask) + low


def nearest(exact: int | float | Fraction, type: Scalar) -> Any:
    """Rounds once, ties to even. `exact` is finite, and its denominator is a power of two."""
    holder, precision, smallest, limit = FORMATS[type]
    numerator, denominator = exact.as_integer_ratio()
    digits, exponent = abs(numerator), 1 - denominator.bit_length()
    excess = max(digits.bit_length() - precision, smallest - exponent)
    if excess > 0:
        digits, dropped = divmod(digits, 1 << excess)
        half = 1 << excess - 1
        digits += dropped > half or (dropped == half and digits & 1)
        exponent += excess
    magnitude = math.inf if digits.bit_length() + exponent > limit else math.ldexp(digits, exponent)
    if type is f8e4m3:
        magnitude = min(magnitude, _GREATEST_E4M3)
    return holder(-magnitude if numerator < 0 else magnitude)


def round_float(value: Any, type: Scalar) -> Any:
    value = float(value)
    if type is f8e4m3 and math.isinf(value):
        value = math.copysign(_GREATEST_E4M3, value)
    if type.bits == 8 and math.isnan(value):
        return _byte_values(type)[0xFF if math.copysign(1, value) < 0 else 0x7F]
    # A ratio cannot hold an infinity, a NaN or the sign of zero.
    return nearest(value, type) if value and math.isfinite(value) else FORMATS[type].holder(value)


def saturate(value: Any, type: Scalar) -> int:
    value = float(value)
    low, high = limits(type)
    return 0 if math.isnan(value) else low if value <= low else high if value >= high else math.trunc(value)


def caster(source: Scalar, target: Scalar) -> Callable[[Any], Any]:
    if target.is_float:
        return functools.partial(round_float if source.is_float else nearest, type=target)
    return functools.partial(saturate, type=target) if source.is_float else wrapper(target)


def fused_multiply_add(a: Any, b: Any, c: Any, type: Scalar) -> Any:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    # A zero sum means that the product is exact, so ordinary arithmetic gives the zero's sign.
    return nearest(exact, type) if exact else a * b + c


@functools.cache
def _byte_values(type: Scalar) -> Any:
    """The value of each pattern of an 8-bit float. Each NaN has a payload of its own."""
    _, precision, smallest, _ = FORMATS[type]
    exponent, fraction = np.divmod(np.arange(128), 1 << precision - 1)
    normal = np.ldexp(fraction + (1 << precision - 1), smallest + exponent - 1)
    bits = np.where(exponent, normal, np.ldexp(fraction, smallest)).astype(np.float32).view(np.uint32)
    special = [0x7FC00000] if type is f8e4m3 else [0x7F800000, 0x7FD00000, 0x7FE00000, 0x7FC00000]
    bits[-len(special) :] = special
    return np.concatenate([bits, bits | 1 << 31]).view(np.float32)


@functools.cache
def encoder(type: Scalar) -> Callable[[Any], bytes]:
    """Gives a value's bytes in memory."""
    if type is bf16:
        return lambda value: value.tobytes()[2:]
    if type in (f8e4m3, f8e5m2):
        patterns = {value.tobytes(): bytes([byte]) for byte, value in enumerate(_byte_values(type))}
        return lambda value: patterns[value.tobytes()]
    if type.is_float:
        return lambda value: value.tobytes()
    return lambda value: value.to_bytes(type.itemsize, "little", signed=type.is_signed)


@functools.cache
def decoder(type: Scalar) -> Callable[[bytes], Any]:
    """Gives the value that some bytes in memory stand for."""
    if type is boolean:
        return lambda data: int(data != b"\0")
    if type is bf16:
        return lambda data: np.frombuffer(b"\0\0" + data, np.float32)[0]
    if type in (f8e4m3, f8e5m2):
        return lambda data: _byte_values(type)[data[0]]
    if type.is_float:
        return lambda data: np.frombuffer(data, type.dtype)[0]
    return lambda data: int.from_bytes(data, "little", signed=type.is_signed)
