"""Floats of each distribution from random bits: an `f32` from a `u32`, and an `f64` from a `u64`.

Every rounding here is that of a cast or of `fma`. Those agree on all devices and `fast_math` leaves them
alone, which is not true of the other operators, of `sqrt`, or of a device's `log` and `sin`.
"""

import math
from typing import Any, NamedTuple

from inbounds.ir.types import f32, f64, i32, i64, u32, u64
from inbounds.language.bits import bit_cast, fma
from inbounds.language.control import unroll
from inbounds.language.function import function


class Format(NamedTuple):
    """A float type and its approximations. Polynomials are Chebyshev interpolants, highest power first."""

    real: Any
    signed: Any
    unsigned: Any
    fraction_bits: int
    root_half: int  # the bits of sqrt(1/2)
    root_guess: int  # Less half the bits of x, it gives the bits of 1 / sqrt(x), within 3.5%.
    root_steps: int
    logarithm: tuple[float, ...]  # log(1 + x) / x, where 1 + x is from sqrt(1/2) to sqrt(2)
    sine: tuple[float, ...]  # sin(x * pi / 2) / x as a polynomial in x * x, where x is from -1 to 1


# fmt: off
FORMATS = {
    f32: Format(
        f32, i32, u32, 23, 0x3F3504F3, 0x5F3759DF, 3,
        logarithm=(
            0.0853331308, -0.142692582, 0.149774013, -0.165779929, 0.199559334, -0.250013522, 0.333341933,
            -0.499999964, 0.999999974,
        ),
        sine=(0.000151671704, -0.00467414384, 0.0796899183, -0.64596376, 1.57079632),
    ),
    f64: Format(
        f64, i64, u64, 52, 0x3FE6A09E667F3BCD, 0x5FE6EB50C7B537A9, 4,
        logarithm=(
            0.025489911800405576, -0.059241499774533246, 0.0652589937253437, -0.05707612212605521,
            0.056666906356964954, -0.061900598300090454, 0.06684296177196371, -0.07150262128235735,
            0.0769159854322757, -0.08332850783237133, 0.09090917973087682, -0.10000018224285462,
            0.11111111418906434, -0.12499999601468635, 0.14285714273397784, -0.1666666667138451,
            0.20000000000149037, -0.24999999999974418, 0.33333333333332743, -0.5000000000000004, 1.0,
        ),
        sine=(
            5.87297574479995e-12, -6.684416831856085e-10, 5.6921364280986254e-08, -3.5988430204672576e-06,
            0.0001604411847130916, -0.004681754135304255, 0.07969262624616565, -0.6459640975062462,
            1.5707963267948966,
        ),
    ),
}
# fmt: on
_LOG_2 = float.fromhex("0x1.62e42fefa39efp-1")


@function
def product(a: Any, b: Any) -> Any:
    """`a * b`, which `fast_math` cannot reorder."""
    return fma(a, b, -0.0)


@function
def unit(bits: Any, format: Any) -> Any:
    """A float in [0, 1) from the top 24 or 53 bits, exactly."""
    digits = format.fraction_bits + 1
    return product(format.real(bits >> format.real.bits - digits), math.ldexp(1, -digits))


@function
def exponential(bits: Any, format: Any) -> Any:
    """`-log(u)`, where `u` in (0, 1] is the middle of the interval that the bits stand for."""
    step = math.ldexp(1, -format.real.bits)
    u = bit_cast(fma(format.real(bits), step, step / 2), format.signed)
    exponent = u - format.root_half >> format.fraction_bits
    x = fma(bit_cast(u - (exponent << format.fraction_bits), format.real), 1.0, -1.0)
    return fma(-x, _polynomial(format.logarithm, x), product(format.real(-exponent), _LOG_2))


@function
def normal(radius_bits: Any, angle_bits: Any, format: Any) -> Any:
    """The Box-Muller transform. Half a turn is enough, since the other half has the same sines."""
    step = math.ldexp(2, -format.real.bits)
    angle = fma(format.real(format.signed(angle_bits)), step, step / 2)
    sine = product(angle, _polynomial(format.sine, product(angle, angle)))
    return product(_square_root(product(exponential(radius_bits, format), 2.0), format), sine)


@function
def _polynomial(coefficients: Any, x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


@function
def _square_root(x: Any, format: Any) -> Any:
    """Goldschmidt's iteration, in which each step doubles the correct digits. `x` is 0 or a normal number."""
    guess = bit_cast(format.root_guess - (bit_cast(x, format.signed) >> 1), format.real)
    root, half_inverse = product(x, guess), product(guess, 0.5)
    for _ in unroll(range(format.root_steps)):
        error = fma(-root, half_inverse, 0.5)
        root, half_inverse = fma(root, error, root), fma(half_inverse, error, half_inverse)
    return root
