"""The float formats that NumPy lacks: their rounding and their bit patterns, for numbers on the host."""

from __future__ import annotations

import math


class FloatFormat:
    """A sign, a biased exponent and a fraction, as in IEEE 754.

    A format without infinities has numbers in their place, and only the pattern of all ones is a NaN. What is
    too large for it saturates, as in torch.
    """

    def __init__(self, exponent_bits: int, fraction_bits: int, nan: int, has_infinity: bool = True) -> None:
        self.fraction_bits, self.nan, self.has_infinity = fraction_bits, nan, has_infinity
        self.bias = (1 << exponent_bits - 1) - 1
        self.sign = 1 << exponent_bits + fraction_bits
        # The pattern of what overflows: infinity, or the greatest number.
        self.overflow = self.sign - (1 << fraction_bits if has_infinity else 2)
        self.max = self.decode(self.overflow - has_infinity)

    def encode(self, value: float) -> int:
        """The pattern of the nearest number, ties going to even."""
        sign, size = self.sign * (math.copysign(1, value) < 0), abs(value)
        if not math.isfinite(size):
            return sign | (self.nan if math.isnan(size) else self.overflow)
        # Subnormals are spaced like the least normal numbers. A carry out of the digits raises the exponent.
        exponent = math.frexp(max(size, math.ldexp(1, 1 - self.bias)))[1] - 1
        digits = round(math.ldexp(size, self.fraction_bits - exponent))
        return sign | min((exponent + self.bias - 1 << self.fraction_bits) + digits, self.overflow)

    def decode(self, bits: int) -> float:
        magnitude = bits & self.sign - 1
        if magnitude > self.overflow:
            size = math.nan
        elif magnitude == self.overflow and self.has_infinity:
            size = math.inf
        else:
            steps = max((magnitude >> self.fraction_bits) - 1, 0)
            digits = magnitude - (steps << self.fraction_bits)
            size = math.ldexp(digits, steps + 1 - self.bias - self.fraction_bits)
        return math.copysign(size, -1 if bits & self.sign else 1)

    def round(self, value: float) -> float:
        return self.decode(self.encode(value))


BFLOAT16 = FloatFormat(8, 7, nan=0x7FC0)
E4M3 = FloatFormat(4, 3, nan=0x7F, has_infinity=False)
E5M2 = FloatFormat(5, 2, nan=0x7F)
