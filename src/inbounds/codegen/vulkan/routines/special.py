"""The error function and the gamma function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inbounds.codegen.vulkan.routines import series
from inbounds.codegen.vulkan.routines.exponentials import (
    exp,
    exp_of_pair,
    is_negligible,
    log,
    log1p,
    log_as_pair,
)
from inbounds.codegen.vulkan.routines.formats import sign_of, with_sign
from inbounds.codegen.vulkan.routines.rounding import multiply, reciprocal
from inbounds.codegen.vulkan.routines.series import exact_product, pair_product, pair_sum, polynomial
from inbounds.codegen.vulkan.routines.trigonometry import sine_near
from inbounds.ir.types import f32, f64, i32
from inbounds.language.bits import fma
from inbounds.language.function import function

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on
_EULER = 0.5772156649015329
_LARGE = 24  # Stirling's series starts here. Below it, factorials are exact.


def _zeta_tail(s: int) -> float:
    """Riemann's zeta function less 1, by the Euler-Maclaurin formula."""
    n = 32
    corrections = (
        b / math.factorial(2 * k) * math.perm(s + 2 * k - 2, 2 * k - 1) / n ** (s + 2 * k - 1)
        for k, b in enumerate(_BERNOULLI, 1)
    )
    return math.fsum([*(k**-s for k in range(2, n)), n ** (1 - s) / (s - 1), n**-s / 2, *corrections])


# erf(x) / x in x**2, lgamma(2 + z) / z in z, and x times the rest of Stirling's series in 1 / x**2.
_ERF = series.taylor(lambda n: 2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)), 1)
_LGAMMA = series.taylor(lambda n: (-1) ** (n + 1) * _zeta_tail(n + 1) / (n + 1) if n else 1 - _EULER, 0.5)
_STIRLING = series.taylor(lambda n: _BERNOULLI[n] / ((2 * n + 2) * (2 * n + 1)), _LARGE**-2, bits=0)
# The step of the trapezoidal rule for erfc, whose error is exp(-(pi / step)**2), and its nodes and weights.
_STEP = {f32: 0.625, f64: 0.5}
_NODES = {
    type: tuple(((n * step) ** 2, math.exp(-((n * step) ** 2))) for n in range(count, 0, -1))
    for (type, step), count in zip(_STEP.items(), (6, 12), strict=True)
}


@function
def _erfc_beyond_half(x: Any) -> Any:
    """`erfc` from the trapezoidal rule, with the residue of the integrand's pole."""
    type, step = x.dtype, _STEP[x.dtype]
    x = min(x, 30)
    high, low = exact_product(x, x)
    total = type(0)
    for node, weight in _NODES[type]:
        total = fma(type(weight), reciprocal(high + node), total)
    result = exp_of_pair(-high, -low, fma(2 * x, total, reciprocal(x)) * (step / math.pi))
    return result + 2 / (1 - exp(x * (2 * math.pi / step))) if x < math.pi / step else result


@function
def erf(x: Any) -> Any:
    if abs(x) >= 1:
        return with_sign(1 - _erfc_beyond_half(abs(x)), sign_of(x))
    return multiply(x, polynomial(x * x, _ERF))


@function
def erfc(x: Any) -> Any:
    if not abs(x) >= 0.5:
        return fma(-x, polynomial(x * x, _ERF), 1)
    tail = _erfc_beyond_half(abs(x))
    return 2 - tail if x < 0 else tail


@function
def _shifted(x: Any) -> Any:
    """For a positive `x`, the `lgamma` of a number near 2, and the factors of the way down to it."""
    factors = x.dtype(1)
    while x > 2.5:
        x -= 1
        factors *= x
    z = x - np.rint(x)
    return z * polynomial(z, _LGAMMA), factors


@function
def _stirling_rest(x: Any) -> Any:
    inverse = 1 / x
    return fma(inverse, polynomial(inverse * inverse, _STIRLING), x.dtype(math.log(2 * math.pi) / 2))


@function
def _sine_of_half_turns(x: Any) -> Any:
    """`sin(pi * x)`, for a number that is not whole."""
    n = np.rint(2 * x)
    return sine_near(i32(n - 4 * np.floor(0.25 * n)), (x - 0.5 * n) * math.pi)


@function
def tgamma(x: Any) -> Any:
    if is_negligible(x):
        return 1 / x
    if x < 0 and x == np.floor(x):
        return x.dtype(np.nan)
    a, zero = min(abs(x), 256), x.dtype(0)
    if a < _LARGE:
        (high, factor), low = _shifted(a), zero
        factor = factor / (a * (a + 1)) if a <= 0.5 else factor / a if a < 1.5 else factor
    else:
        power = pair_product((a - 0.5, zero), log_as_pair(a))
        (high, low), factor = pair_sum(pair_sum(power, (-a, zero)), (_stirling_rest(a), zero)), x.dtype(1)
    if x < 0:
        high, low, factor = -high, -low, math.pi / (a * _sine_of_half_turns(x) * factor)
    return exp_of_pair(high, low, factor)


@function
def lgamma(x: Any) -> Any:
    a = abs(x)
    if is_negligible(x):
        return -log(a)
    if a == np.inf or (x < 0 and x == np.floor(x)):
        return x.dtype(np.inf)
    if a < _LARGE:
        result, factors = _shifted(a)
        result += log(factors) if a >= 1.5 else -log(a) - (log1p(a) if a <= 0.5 else x.dtype(0))
    else:
        result = fma(a - 0.5, log(a) - 1, _stirling_rest(a) - 0.5)
    return log(math.pi / abs(a * _sine_of_half_turns(x))) - result if x < 0 else result
