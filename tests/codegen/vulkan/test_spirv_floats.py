"""The accuracy of the float routines, on Vulkan and, with their checks in place, on the CPU."""

import math

import numpy as np
import pytest
from gpus import VULKAN
from harness import BACKENDS, assert_same, product

import inbounds as ib
from inbounds.codegen.interpreter import libm, numbers
from inbounds.codegen.vulkan.routines import exponentials, trigonometry
from inbounds.ir.ops import MATH_FUNCTIONS
from inbounds.ir.types import element_of

DTYPES = [np.float32, np.float64]
with_and_without_features = pytest.mark.parametrize(
    ("dtype", "lacks"),
    [*((dtype, lacks) for dtype in DTYPES for lacks in ({}, {"fuses": ()})), (np.float64, {"f64": False})],
)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny * (1 - info.eps), info.tiny]
    sizes += [info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 27, 1000, 1 / info.eps]
    sizes += [info.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def any_bits(dtype, count, rng):
    return rng.integers(0, 256, count * dtype().itemsize, np.uint8).view(dtype)


def samples(dtype, count, seed):
    """Numbers of every size, with more where functions change most and where they overflow."""
    rng = np.random.default_rng(seed)
    reaches = 1, 4, 30, 1.2 * math.log(np.finfo(dtype).max)
    spread = [rng.uniform(-reach, reach, count) for reach in reaches]
    near_one = 1 + rng.normal(size=count) * 10.0 ** rng.uniform(-8, 0, count)
    return np.concatenate([any_bits(dtype, count, rng), *spread, near_one], dtype=dtype)


def run(function, *columns):
    @ib.kernel
    def kernel(out, columns):
        i = ib.global_id()
        for k, value in enumerate(function(*tuple(column[i] for column in columns))):
            out[k, i] = value

    out = np.zeros((8, len(columns[0])), columns[0].dtype)
    BACKENDS[VULKAN].forall(kernel, len(columns[0]))(out, columns)
    return out


@pytest.mark.vulkan
@with_and_without_features
def test_basic_arithmetic_is_correctly_rounded(claim, dtype, lacks):
    claim(**lacks)

    @ib.function
    def basic(a, b):
        return (
            a + b,
            a - b,
            a * b,
            a / b,
            np.sqrt(a),
            np.fmod(a, b),
            np.floor(a) + np.rint(b),
            dtype(a < b) + dtype(a == b) * 2,
        )

    rng, tiny = np.random.default_rng(1), np.finfo(dtype).tiny
    with np.errstate(all="ignore"):
        scales = [(tiny, tiny), (tiny, 1), (tiny * 2**20, tiny), (tiny**0.5, tiny**0.5), (1, 1)]
        pairs = [product(edges(dtype), edges(dtype)), any_bits(dtype, 40_000, rng).reshape(2, -1)]
        pairs += [rng.normal(size=(2, 8000)) * np.array(scale)[:, None] for scale in scales]
        pairs += [rng.integers(-40, 40, (2, 4000)) * np.array([[tiny * np.finfo(dtype).eps], [0.25]])]
        a, b = np.concatenate(pairs, axis=1, dtype=dtype)
        assert_same(run(basic, a, b), np.array(basic(a, b), dtype))


@pytest.mark.vulkan
@with_and_without_features
def test_fma_rounds_once(claim, dtype, lacks):
    claim(**lacks)

    @ib.function
    def fused(a, b, c):
        return (ib.fma(a, b, c),)

    rng, tiny = np.random.default_rng(2), np.finfo(dtype).tiny
    with np.errstate(all="ignore"):
        a, b = (rng.normal(size=(2, 3000)) * rng.choice([1, tiny**0.5], 3000)).astype(dtype)
        cancelling = a, b, -a * b * rng.choice([1, 1, 1e-9, 1e9, 2.0**-60, -1], 3000).astype(dtype)
        triples = product(*[edges(dtype)[::3]] * 3), any_bits(dtype, 3000, rng).reshape(3, -1), cancelling
        columns = np.concatenate(triples, axis=1)
        expected = [numbers.fused_multiply_add(*row, type=element_of(dtype)) for row in columns.T]
    assert_same(run(fused, *columns)[0], np.array(expected, dtype))


@pytest.mark.vulkan
def test_a_device_without_f64_converts_and_compares_it(claim):
    claim(f64=False)

    @ib.kernel
    def kernel(floats, integers, xs, ys):
        i = ib.global_id()
        x, y = xs[i], ys[i]
        n = ib.bit_cast(x, ib.i64) >> i % 64
        extremes = np.fmin(x, y) + 0.0, np.fmax(x, y) + 0.0  # Either zero may be chosen.
        for k, value in enumerate((np.ceil(x), np.trunc(x), *extremes, ib.f64(n), ib.f64(ib.u64(n)))):
            floats[k, i] = value
        casts = ib.i64(x), ib.u64(x), ib.i32(x), ib.u8(x)
        for k, value in enumerate((*casts, x <= y, x != y)):
            integers[k, i] = ib.i64(value)

    limits = np.array([2.0**63, -(2.0**63), 2.0**64, 2.0**31, 255.5])
    wide = np.concatenate(
        [limits, np.nextafter(limits, 0), samples(np.float64, 300, 4), np.geomspace(1, 1e20, 99)]
    )
    xs, ys = np.hstack([product(edges(np.float64), edges(np.float64)), [wide, -wide]])
    expected, found = ([np.zeros((6, len(xs)), dtype) for dtype in (float, int)] for _ in range(2))
    kernel.forall(len(xs))(*expected, xs, ys)
    BACKENDS[VULKAN].forall(kernel, len(xs))(*found, xs, ys)
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


@pytest.mark.vulkan
def test_a_device_without_f64_has_its_maths_functions(claim):
    claim(f64=False)

    @ib.function
    def exp(x):
        return (math.exp(x),)

    columns = operands("exp", np.float64)
    assert_close("exp", run(exp, *columns)[0], *columns, ulps=2)


@pytest.mark.vulkan
def test_the_driver_takes_no_short_cuts(claim):
    """No number here is subnormal, so even lavapipe can run the plain instructions that a GPU gets."""
    claim(keeps_denormals=(32, 64))

    @ib.function
    def tempting(x, n):
        single = np.float32(x)
        casts = np.float64(single), np.float16(single), np.int32(np.float32(n)), np.float32(np.int32(single))
        return *casts, x + 1e9 - 1e9, x * 0, x * x - x * 3, single * np.float32(0.1) * np.float32(10)

    rng = np.random.default_rng(3)
    x, n = rng.normal(size=500) * 100, rng.integers(1 << 30, size=500, dtype=np.int32)
    assert_same(run(tempting, x, n), np.array(tempting(x, n)))


def assert_close(name, actual, *columns, ulps):
    with np.errstate(all="ignore"):
        exact = np.array([libm.FUNCTIONS[name](*row) for row in np.array(columns, float).T.tolist()])
        nearest = exact.astype(actual.dtype)
        # Beside its zeros below 0, lgamma is a difference of larger numbers, as it is in any library.
        floor = 4 * (columns[0] < 0) + (abs(columns[0] - 1.5) < 2) if name == "lgamma" else 0
        errors = abs(actual - exact) / np.spacing(np.maximum(abs(nearest), floor, dtype=actual.dtype))
    is_plain = np.isfinite(nearest) & (exact != 0) & (abs(nearest) < np.finfo(actual.dtype).max)
    inputs = np.array(columns).T
    assert_same(actual[~is_plain], nearest[~is_plain], inputs[~is_plain])
    errors = np.where(is_plain, np.nan_to_num(errors, nan=np.inf), 0)
    worst = np.argmax(errors)
    assert errors[worst] <= ulps, f"{name}{tuple(inputs[worst])} is {actual[worst]}, not {exact[worst]}"


# The limit in units in the last place, which includes the error of the host's own library in f64.
FAMILIES = {
    "exponentials": (2, (math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p)),
    "hyperbolic": (4, (math.sinh, math.cosh, math.tanh, math.asinh, math.acosh, math.atanh, math.cbrt)),
    "trigonometric": (4, (math.sin, math.cos, math.tan, math.asin, math.acos, math.atan)),
    "binary": (2, (math.pow, math.atan2, math.hypot)),
    "special": (10, (math.erf, math.erfc, math.gamma, math.lgamma)),
}


def name_of(function):
    return "tgamma" if function is math.gamma else function.__name__


def operands(name, dtype):
    columns = product(*[edges(dtype)] * MATH_FUNCTIONS[name])
    return tuple(np.concatenate([column, samples(dtype, 300, seed)]) for seed, column in enumerate(columns))


@pytest.mark.vulkan
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_functions_are_accurate(family, dtype):
    ulps, functions = FAMILIES[family]

    @ib.function
    def each(*args):
        return tuple(function(*args) for function in functions)

    columns = operands(name_of(functions[0]), dtype)
    for function, actual in zip(functions, run(each, *columns), strict=False):
        assert_close(name_of(function), actual, *columns, ulps=ulps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("routine", [trigonometry.sin, exponentials.fmod], ids=lambda f: f.__name__)
def test_routines_fail_none_of_the_checks_that_are_dropped(routine, dtype):
    @ib.kernel(checks="in_place", opt_level=0)
    def kernel(out, columns):
        i = ib.global_id()
        out[i] = routine(*tuple(column[i] for column in columns))

    columns = operands(routine.__name__, dtype)
    out = np.zeros_like(columns[0])
    kernel.forall(len(out))(out, columns)
    assert_close(routine.__name__, out, *columns, ulps=3)
