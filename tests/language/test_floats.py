"""Float arithmetic, bit for bit against NumPy, and the maths functions to a few units in the last place."""

import math

import numpy as np
import pytest
from harness import assert_same, product, raises_at

import inbounds as ib

DTYPES = [np.float16, np.float32, np.float64]


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 1, 1 + info.eps, 3, 7.5, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def operands(dtype):
    random = np.random.default_rng(1).normal(0, 30, (2, 100)).astype(dtype)
    return np.concatenate([product(edges(dtype), edges(dtype)), random], axis=1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_basic_arithmetic_is_ieee(backend, dtype):
    def operators(a, b):
        return a + b, a - b, a * b, a / b, -a, +a, abs(a), a * b + a, a - b + b

    backend.check(operators, *operands(dtype), dtype=np.float64)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_floor_division_is_pythons(backend, dtype):
    def operators(a, b):
        return a // b, a % b, *divmod(a, b)

    backend.check(operators, *operands(dtype), dtype=np.float64)


@pytest.mark.parametrize("dtype", DTYPES)
def test_only_inequality_holds_for_a_nan(backend, dtype):
    def comparisons(a, b):
        return a == b, a != b, a < b, a <= b, a > b, a >= b, not a < b, bool(a)

    backend.check(comparisons, *operands(dtype))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_min_and_max_keep_the_first_of_unordered_operands(backend, dtype):
    def extremes(a, b):
        return min(a, b), max(a, b)

    backend.check(extremes, *operands(dtype), dtype=np.float64)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_exact_functions(backend, dtype):
    def functions(a, b):
        tests = math.isnan(a), math.isinf(a), math.isfinite(a)
        return math.sqrt(a), math.fabs(a), math.fmod(a, b), math.copysign(a, b), *tests

    def expect(a, b):
        a, b = np.float64(a), np.float64(b)
        return np.sqrt(a), np.fabs(a), np.fmod(a, b), np.copysign(a, b), a != a, np.isinf(a), np.isfinite(a)

    backend.check(functions, *operands(dtype), expect=expect, dtype=np.float64)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_only_fma_fuses(backend, dtype):
    @ib.kernel
    def kernel(out, rows):
        i = ib.global_id()
        a, b, c = rows[i, 0], rows[i, 1], rows[i, 2]
        out[i, 0] = ib.fma(a, b, c)
        out[i, 1] = a * b + c

    eps, big = float(np.finfo(dtype).eps), float(np.finfo(dtype).max)
    # a, b, c; then the fused and the unfused result.
    cases = [
        (1 + eps, 1 - eps, -1, -eps * eps, 0),
        (1 + eps, 1 + eps, -1 - 2 * eps, eps * eps, 0),
        # Just short of a tie: a sum in the next wider format lands on it, and then rounds up to even.
        (eps / 2 * (1 + eps), 1 - eps, 1 + eps, 1 + eps, 1 + 2 * eps),
        (big, 2, -big, big, np.inf),
        (big, 2, -np.inf, -np.inf, np.nan),
        (np.inf, 0, 1, np.nan, np.nan),
        (-0.0, 1, -0.0, -0.0, -0.0),
        (2, 3, -6, 0, 0),
    ]
    rows, out = np.array(cases, dtype), np.zeros((len(cases), 2), dtype)
    backend.forall(kernel, len(rows))(out, rows)
    assert_same(out, rows[:, 3:], cases)


def test_bf16_arithmetic_rounds_after_each_operation(backend):
    def sums(a, b):
        x, y = ib.bf16(a), ib.bf16(b)
        return x + y, x + y + y, x * ib.bf16(3), x + ib.f16(b)

    # A bf16 has 8 significant bits, so from 256 on it steps by 2, and from 512 by 4.
    expected = {256: (256, 256, 768, 257), 258: (260, 260, 776, 259), 100: (101, 102, 300, 101)}
    backend.check(sums, list(expected), [1, 1, 1], expect=lambda a, b: expected[a], dtype=np.float64)


def test_mixed_operands_are_promoted_as_in_numpy(backend):
    def mixtures(n, half, single, double):
        whole = int(n)
        with_integers = whole * single, n * single, n + half, n / double, n / 7, n + 0.1, whole / 7 * single
        return *with_integers, n / 7 * single, half * single, single * double, single * 0.1, double * 0.1

    def expect(n, *floats):
        return mixtures(np.int64(n), *floats)

    values = np.array([0.3, -7.7, 1001.1])
    columns = [3, -1000, 2049], *(values.astype(dtype) for dtype in DTYPES)
    backend.check(mixtures, *columns, expect=expect, dtype=np.float64)


def test_true_division_of_integers_by_zero_is_a_fault_as_in_python(backend):
    def divide(a, b):
        return a / b

    with raises_at(ZeroDivisionError, "a / b"):
        backend.check(divide, [1, -1, 0], [1, 0, 1], expect=lambda a, b: 0, dtype=np.float64)


def test_a_float_argument_takes_the_other_operands_type(backend):
    @ib.kernel
    def kernel(out, single, double, scale):
        out[0] = single[0] * scale
        out[1] = double[0] * scale
        out[2] = len(out) * scale

    out = np.zeros(3)
    backend.forall(kernel, 1)(out, np.full(1, 7, np.float32), np.full(1, 7.0), 0.1)
    assert out.tolist() == [float(np.float32(7) * np.float32(0.1)), 7 * 0.1, 3 * 0.1]


INSIDE_UNIT = [-0.9, -0.3, 1e-5, 0.2, 0.75]
ANYWHERE = [-9.25, -0.6, 1e-5, 0.4, 1.7, 20.5]
POSITIVE = [1e-5, 0.3, 1.4, 2.75, 21.5]
FAMILIES = {
    "exponentials": (ANYWHERE, (math.exp, math.exp2, math.expm1, math.cbrt, math.degrees, math.radians)),
    "logarithms": (POSITIVE, (math.log, math.log2, math.log10, math.log1p)),
    "trigonometric": ([*ANYWHERE, 1e6], (math.sin, math.cos, math.tan, math.atan)),
    "inverse": (INSIDE_UNIT, (math.asin, math.acos, math.atanh, math.asinh)),
    "hyperbolic": ([1.25, 3.5, 20], (math.sinh, math.cosh, math.tanh, math.acosh)),
    "special": ([1e-3, 0.3, 3.4, 7.5], (math.erf, math.erfc, math.gamma, math.lgamma)),
}


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_functions(backend, family, dtype):
    points, functions = FAMILIES[family]

    @ib.kernel
    def kernel(out, x):
        i = ib.global_id()
        for k, function in enumerate(functions):
            out[i, k] = function(x[i])

    x, out = np.array(points, dtype), np.zeros((len(points), len(functions)), dtype)
    backend.forall(kernel, len(x))(out, x)
    expected = [[function(value) for function in functions] for value in x.tolist()]
    np.testing.assert_allclose(out, expected, rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_maths_functions_of_two_operands(backend, dtype):
    @ib.kernel
    def kernel(out, x, y):
        i = ib.global_id()
        a, b = x[i], y[i]
        for k, value in enumerate((math.pow(a, b), a**b, b**2, b**-1, math.atan2(b, -a), math.hypot(a, b))):
            out[i, k] = value

    x, y = product(np.array(POSITIVE, dtype), np.array([-2.5, 0.5, 3], dtype))
    out = np.zeros((len(x), 6), dtype)
    backend.forall(kernel, len(x))(out, x, y)
    pairs = zip(x.tolist(), y.tolist(), strict=True)
    expected = [(a**b, a**b, b * b, 1 / b, math.atan2(b, -a), math.hypot(a, b)) for a, b in pairs]
    np.testing.assert_allclose(out, expected, rtol=10 * np.finfo(dtype).eps)


def test_maths_functions_never_raise(backend):
    def undefined(zero):
        poles = math.log(zero), math.gamma(zero), math.lgamma(zero), math.pow(zero, -1), math.atanh(zero + 1)
        domains = math.sqrt(zero - 1), math.log(zero - 1), math.acos(zero + 2), math.pow(zero - 2, 0.5)
        return *poles, *domains, math.exp(zero + 1000), math.sinh(zero - 1000)

    expected = (-np.inf, *[np.inf] * 4, *[np.nan] * 4, np.inf, -np.inf)
    backend.check(undefined, np.zeros(1, np.float32), expect=lambda zero: expected, dtype=np.float32)


def test_fast_math_stays_close_and_stays_checked(backend):
    @ib.kernel(fast_math=True)
    def kernel(out, x, where):
        i = ib.global_id()
        value = x[int(math.sqrt(where[i]))]
        out[i] = math.exp(value) * math.sin(value) + math.log(value) / value

    x, out = np.linspace(1, 2, 8, dtype=np.float32), np.zeros(8, np.float32)
    backend.forall(kernel, 8)(out, x, (np.arange(8, dtype=np.float32) + 0.5) ** 2)
    np.testing.assert_allclose(out, np.exp(x) * np.sin(x) + np.log(x) / x, rtol=1e-4)
    with pytest.raises(ib.BoundsError):
        backend.forall(kernel, 8)(out, x, np.full(8, np.inf, np.float32))
