"""Parses decimal and integer strings (DS and IS) in a kernel, exactly as Python's `float` does."""

from fractions import Fraction

import numpy as np

import inbounds as ib

_MAX_EXPONENT, _MAX_MANTISSA = 100, 10**18
_ERROR_BOUND = 2.0**-98  # This is several times the relative error of a product of two pairs of doubles.
_SPACE, _PLUS, _MINUS, _POINT, _ZERO, _LOWER_E, _UPPER_E = b" +-.0eE"


def _powers_of_ten() -> ib.Array:
    """Each power as the sum of two doubles."""
    powers = (Fraction(10) ** exponent for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1))
    return np.array([(float(each), float(each - Fraction(float(each)))) for each in powers])


_POWERS = ib.table(_powers_of_ten())


@ib.struct
class DecimalReader:
    """Reads numbers from a text. It clears `is_sure` at anything that it does not read as Python would."""

    text: ib.Array[ib.u8]
    at: int = 0
    is_sure: bool = True

    def number(self) -> ib.f64:
        """Read one number, with the spaces around it."""
        self._skip_spaces()
        is_negative, start = self._sign(), self.at
        mantissa, exponent = self._digits(0), 0
        count = self.at - start
        if self.take(_POINT):
            start = self.at
            mantissa = self._digits(mantissa)
            exponent = start - self.at
        self.is_sure &= count - exponent > 0
        if self.take(_LOWER_E) or self.take(_UPPER_E):
            is_small, start = self._sign(), self.at
            power = self._digits(0)
            exponent += -power if is_small else power
            self.is_sure &= self.at > start
        self._skip_spaces()
        magnitude = self._scaled(mantissa, exponent)
        return -magnitude if is_negative else magnitude

    def take(self, character: int) -> bool:
        """Pass a character if it comes next."""
        is_next = self.at < len(self.text) and self.text[self.at] == character
        self.at += is_next
        return bool(is_next)

    def _skip_spaces(self) -> None:
        while self.take(_SPACE):
            pass

    def _sign(self) -> bool:
        return not self.take(_PLUS) and self.take(_MINUS)

    def _digits(self, number: int) -> int:
        """Append the digits that come next to a number."""
        while self.at < len(self.text) and 0 <= self.text[self.at] - _ZERO <= 9:
            self.is_sure &= number < _MAX_MANTISSA // 10
            number = 10 * number + self.text[self.at] - _ZERO if self.is_sure else 0
            self.at += 1
        return number

    def _scaled(self, mantissa: int, exponent: int) -> ib.f64:
        """The double nearest to `mantissa * 10**exponent`.

        The product is formed with twice a double's precision. It is sure unless its error could change the
        way that it rounds, which takes a number that is all but halfway between two doubles.
        """
        self.is_sure &= abs(exponent) <= _MAX_EXPONENT
        power = _POWERS[min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT) + _MAX_EXPONENT]
        high = ib.f64(mantissa)
        low, product = ib.f64(mantissa - int(high)), high * power[0]
        rest = ib.fma(high, power[0], -product) + (high * power[1] + low * power[0])
        error = product * _ERROR_BOUND
        self.is_sure &= product + (rest - error) == product + (rest + error)
        return product + rest
