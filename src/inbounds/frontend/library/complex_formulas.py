"""Complex division, powers and elementary functions, written in the language.

Each takes and gives pairs of floats of one type. The compiler may narrow that type later, so every threshold
and scale here suits f32 as well as f64. The inverse functions use Kahan's formulas, which put each signed
zero on the right side of a branch cut.
"""

import math
from typing import Any

from inbounds.frontend import squaring
from inbounds.language.function import function

Pair = tuple[Any, Any]

_EXP_IS_FINITE = 80.0  # `exp` of this fits an f32.
_HUGE, _TINY = 2.0**60, 2.0**-60  # The squares of the numbers between these are normal in f32.


@function
def divide(a: Any, b: Any, c: Any, d: Any, by_reciprocal: bool) -> Pair:
    """`(a + bj) / (c + dj)` by Smith's method."""
    is_wide = abs(c) >= abs(d)
    large, small = (c, d) if is_wide else (d, c)
    ratio = small / large if large != 0 else small
    scale = large + small * ratio if large != 0 else abs(large)
    x, y = (a + b * ratio, b - a * ratio) if is_wide else (a * ratio + b, b * ratio - a)
    return _scaled_down(x, y, scale, by_reciprocal)


@function
def divide_by_real(a: Any, b: Any, c: Any, by_reciprocal: bool) -> Pair:
    """What `divide` gives if `d` is zero, down to the signs of zeros."""
    scale = c + 0.0
    ratio = math.copysign(0.0, scale)
    return _scaled_down(a + b * ratio, b - a * ratio, scale, by_reciprocal)


@function
def _scaled_down(x: Any, y: Any, scale: Any, by_reciprocal: bool) -> Pair:
    """NumPy multiplies by a reciprocal, and Python divides."""
    if by_reciprocal:
        scale = 1 / scale
        return x * scale, y * scale
    return x / scale, y / scale


@function
def integer_power(base: Any, exponent: Any, one: Any) -> Any:
    result = squaring.looped(base, abs(exponent), one)
    return result if exponent >= 0 else 1 / result


@function
def power(x: Any, y: Any, c: Any, d: Any) -> Pair:
    if x == 0 and y == 0:
        if c == 0 and d == 0:
            return 1.0, 0.0
        return (0.0, 0.0) if c > 0 else (math.nan, math.nan)
    size, angle = math.hypot(x, y), math.atan2(y, x)
    if d == 0:
        return _from_polar(math.pow(size, c), angle * c)
    logarithm = _log_of_size(x, y)
    return exp(c * logarithm - d * angle, c * angle + d * logarithm)


@function
def _times(size: Any, factor: Any) -> Any:
    """A product in which a factor of zero stays zero, even if the size is infinite."""
    return (size if factor != 0 else math.copysign(1.0, size)) * factor


@function
def _from_polar(size: Any, angle: Any) -> Pair:
    return size * math.cos(angle), _times(size, math.sin(angle))


@function
def rect(size: Any, angle: Any) -> Pair:
    if not math.isfinite(angle) and (size == 0 or math.isinf(size)):
        return abs(size), 0.0 if size == 0 else math.nan
    return _from_polar(size, angle)


@function
def exp(x: Any, y: Any) -> Pair:
    if math.isinf(x) and not math.isfinite(y):
        return (0.0, 0.0) if x < 0 else (x, math.nan)
    # The parts may be finite where `exp(x)` is not, so a large one is applied in two halves.
    size = math.exp(x * 0.5 if x > _EXP_IS_FINITE else x)
    a, b = _from_polar(size, y)
    return (a * size, _times(size, b)) if x > _EXP_IS_FINITE else (a, b)


@function
def sqrt(x: Any, y: Any) -> Pair:
    if math.isinf(y):
        return math.inf, y
    scale, undo = (0.25, 2.0) if abs(x) > 1 or abs(y) > 1 else (2.0**64, 2.0**-32)
    large = math.sqrt((abs(x) * scale + math.hypot(x * scale, y * scale)) * 0.5) * undo
    small = abs(y) / (2 * large) if large != 0 else large
    return (large, math.copysign(small, y)) if x >= 0 else (small, math.copysign(large, y))


@function
def _log_of_size(x: Any, y: Any) -> Any:
    large, small = (abs(x), abs(y)) if abs(x) > abs(y) else (abs(y), abs(x))
    scale, undo = (0.5, math.log(2)) if large > _HUGE else (1.0, 0.0)
    if large < _TINY:
        scale, undo = 1 / _TINY, math.log(_TINY)
    size = math.hypot(large * scale, small * scale)
    if 0.7 < size < 1.75 and scale == 1:  # Near 1, the rounding of the size would be most of its logarithm.
        return math.log1p((large - 1) * (large + 1) + small * small) * 0.5
    return math.log(size) + undo


@function
def log(x: Any, y: Any) -> Pair:
    return _log_of_size(x, y), math.atan2(y, x)


@function
def log10(x: Any, y: Any) -> Pair:
    a, b = log(x, y)
    return a / math.log(10), b / math.log(10)


@function
def _times_cosh_and_sinh(x: Any, a: Any, b: Any) -> Pair:
    """`cosh(x) * a` and `sinh(x) * b`, which may be finite where `cosh(x)` is not."""
    if abs(x) > _EXP_IS_FINITE:
        root = math.exp(abs(x) * 0.5)
        return _times(root, _times(root * 0.5, a)), _times(math.copysign(root, x), _times(root * 0.5, b))
    return math.cosh(x) * a, math.sinh(x) * b


@function
def cosh(x: Any, y: Any) -> Pair:
    if math.isinf(x) and math.isnan(y):
        return math.inf, y
    return _times_cosh_and_sinh(x, math.cos(y), math.sin(y))


@function
def sinh(x: Any, y: Any) -> Pair:
    if math.isinf(x) and math.isnan(y):
        return math.inf, y
    b, a = _times_cosh_and_sinh(x, math.sin(y), math.cos(y))
    return a, b


@function
def tanh(x: Any, y: Any) -> Pair:
    if math.isinf(x) and not math.isfinite(y):
        return math.copysign(1.0, x), 0.0
    along, across, sech = math.tanh(x), math.tan(y), 1 / math.cosh(x)
    scale = 1 + (along * across) ** 2
    return along * (1 + across * across) / scale, across / scale * sech * sech


@function
def acos(x: Any, y: Any) -> Pair:
    if math.isinf(x) or math.isinf(y):
        return math.atan2(abs(y), x), -math.copysign(math.inf, y)
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * math.atan2(a, c), math.asinh(c * b - d * a)


@function
def acosh(x: Any, y: Any) -> Pair:
    if math.isinf(x) or math.isinf(y):
        return math.inf, math.atan2(y, x)
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return math.asinh(a * c + b * d), 2 * math.atan2(b, c)


@function
def asinh(x: Any, y: Any) -> Pair:
    if math.isinf(x) or math.isinf(y):
        return math.copysign(math.inf, x), math.atan2(y, abs(x))
    (a, b), (c, d) = sqrt(1 + y, -x), sqrt(1 - y, x)
    return math.asinh(a * d - c * b), math.atan2(y, a * c - b * d)


@function
def atanh(x: Any, y: Any) -> Pair:
    if math.isinf(x) or math.isinf(y):
        return math.copysign(0.0, x), y if math.isnan(y) else math.copysign(math.pi / 2, y)
    u, v = abs(x), abs(y)
    if u > _HUGE or v > _HUGE:
        half = math.hypot(u * 0.5, v * 0.5)
        a, b = u * 0.25 / half / half, math.pi / 2
    elif u == 1 and v < _TINY:
        a, b = (math.log(2) - math.log(v)) * 0.5, math.pi / 4 if v != 0 else 0.0
    else:
        a = math.log1p(4 * u / ((1 - u) ** 2 + v * v)) * 0.25
        b = math.atan2(2 * v, (1 - u) * (1 + u) - v * v) * 0.5
    return math.copysign(a, x), math.copysign(b, y)


@function
def cos(x: Any, y: Any) -> Pair:
    return cosh(-y, x)


@function
def _rotated(hyperbolic: Any, x: Any, y: Any) -> Pair:
    """`-1j * hyperbolic(1j * z)`, which is the circular function of the same name."""
    a, b = hyperbolic(-y, x)
    return b, -a


@function
def sin(x: Any, y: Any) -> Pair:
    return _rotated(sinh, x, y)


@function
def tan(x: Any, y: Any) -> Pair:
    return _rotated(tanh, x, y)


@function
def asin(x: Any, y: Any) -> Pair:
    return _rotated(asinh, x, y)


@function
def atan(x: Any, y: Any) -> Pair:
    return _rotated(atanh, x, y)
