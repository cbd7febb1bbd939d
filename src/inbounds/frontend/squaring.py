"""Exponentiation by squaring, for the integer powers of real and complex numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from inbounds.language.function import function


def unrolled(multiply: Callable[[Any, Any], Any], base: Any, exponent: int) -> Any:
    """Translates a power with a constant exponent of 1 or more."""
    result = base
    for bit in bin(exponent)[3:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, base)
    return result


@function
def looped(base: Any, exponent: Any, one: Any) -> Any:
    """A power with an exponent that is not negative. `one` has the type of `base`."""
    result = one
    if exponent & 1:
        result = result * base
    while exponent > 1:  # A square that is not needed could fail its check for overflow.
        exponent >>= 1
        base = base * base
        if exponent & 1:
            result = result * base
    return result
