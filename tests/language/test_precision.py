"""Where weak floats are computed in f64 and where in f32, and the rules for 16-bit data, powers and masks."""

import math
import re

import numpy as np
import pytest
from harness import assert_same, raises_at, refused

import inbounds as ib


@ib.kernel
def apply(out, function: ib.Const, x, octets, words, longs, scale):
    i = ib.global_id()
    out[i] = function(i, x, octets[i], words[i], longs[i], scale)


def plain(i, x, byte, word, long, scale):
    return 0.5 * x[i] + i * scale - (1 - scale) / len(x) + x[i] / math.sqrt(len(x)) + 2**-i


def activation(i, x, byte, word, long, scale):
    y = 1 / (1 + math.exp(-x[i])) if math.sqrt(abs(x[i])) > 0.3 else 0.1
    return max(y, scale) * min(x[i], 0.9) + int(max(x[i], 0.0) * 255) + (byte / 255 - 0.4) + word * x[i]


def softmax(i, x, byte, word, long, scale):
    peak, total = -1e30, 0.0
    for value in x:
        peak = max(peak, value)
    for value in x:
        total += math.exp(value - peak)
    return math.exp(x[i] - peak) / total


def fraction(i, x, byte, word, long, scale):
    position = (i + 100_000_000) * scale
    return position - int(position)


def comparison(i, x, byte, word, long, scale):
    return x[i] if i * scale + 0.2 > 0.3 else 0.0


def recurrence(i, x, byte, word, long, scale):
    time = 0.0
    for _ in range(2000 + i):
        time += scale
    return time


def timestamps(i, x, byte, word, long, scale):
    return (long / 1000 - 1_700_000_000) + (word / 2 - 1_000_000_000)


def tiny(i, x, byte, word, long, scale):
    return math.log(i * scale + 1e-300)


def requested(i, x, byte, word, long, scale):
    return ib.f64((i + 1e9) - 1e9)


def converted(i, x, byte, word, long, scale):
    return float(x[i]) > 0.1


def columns():
    x = np.float32([0.1, -0.05, 2.5, 0.7])
    words, longs = np.arange(2_000_000_001, 2_000_000_005, dtype=np.int32), np.arange(4) + 1_700_000_000_123
    return x, np.uint8([0, 7, 200, 255]), words, longs, 0.1


def run(backend, function):
    """The kernel's results and Python's, as f32, and the kernel's PTX."""
    (x, octets, words, longs, scale), out = columns(), np.zeros(4, np.float32)
    args = out, ib.function(function), *columns()
    backend.forall(apply, 4)(*args)
    expected = [function(i, x, octets[i], words[i], longs[i], scale) for i in range(4)]
    return out, np.float32(expected), apply.forall(4).explain(*args), apply.forall(4).ptx(*args)


@pytest.mark.parametrize("function", [plain, activation, softmax])
def test_arithmetic_on_f32_arrays_uses_no_f64(backend, function):
    out, expected, report, ptx = run(backend, function)
    np.testing.assert_allclose(out, expected, rtol=2e-6)
    assert not report.f64
    assert set(re.findall(r"[\w.]*f64[\w.]*", ptx)) <= {"cvt.rn.f32.f64"}


@pytest.mark.parametrize(
    "function", [fraction, comparison, recurrence, timestamps, tiny, requested, converted]
)
def test_what_f32_would_change_keeps_its_precision(backend, function):
    out, expected, report, _ = run(backend, function)
    assert_same(out, expected)
    assert {place.function for place in report.f64} == {function.__name__}


def test_arithmetic_on_the_arguments_alone_keeps_its_digits_and_costs_a_gpu_no_f64(backend):
    @ib.kernel
    def kernel(out, x, beta, tiny, n):
        i = ib.global_id()
        out[0, i] = x[i] / (1 - beta)
        out[1, i] = x[i] * math.log(tiny)
        out[2, i] = x[i] * (1 - math.exp(-1 / n))
        for _ in range(2):
            out[3, i] = x[i] * (n**30.0 / math.gamma(n + 11)) if n < 99 else -tiny / (n - n)

    x, out = np.float32([1, 3]), np.zeros((4, 2), np.float32)
    for _ in range(4):  # The last has a fast path.
        for n, last in (20, x * (20**30 / math.gamma(31))), (10**8, [-math.inf] * 2):
            backend.forall(kernel, 2)(*(arguments := (out, x, 0.99999, 1e-50, n)))
            expected = [x / (1 - 0.99999), x * math.log(1e-50), x * (1 - math.exp(-1 / n)), last]
            np.testing.assert_allclose(out, expected, rtol=3e-7)
    assert "f64" not in kernel.forall(2).ptx(*arguments)
    assert not kernel.forall(2).explain(*arguments).f64


def test_a_scratch_array_of_a_python_floats_dtype_needs_no_f64():
    @ib.kernel
    def kernel(out, x):
        value = math.exp(x[ib.thread_id()])
        exchange = ib.shared(32, value.dtype)
        exchange[ib.thread_id()] = value
        ib.barrier()
        out[ib.thread_id()] = value / exchange[0]

    assert "f64" not in kernel[1, 32].ptx(*np.zeros((2, 32), np.float32))


def test_explain_marks_the_lines_that_compute_in_f64():
    @ib.kernel
    def kernel(out, index, x, dx):
        i = ib.global_id()
        out[i] = x[i] * (i * 0.5)
        index[i] = i * dx + 0.5

    singles = np.zeros(4, np.float32)
    report = kernel.forall(4).explain(singles, np.zeros(4, np.int32), singles.copy(), 0.1)
    assert [place.text for place in report.f64] == ["i * dx + 0.5"]
    marked = [line for line in str(report).splitlines() if "computes in f64" in line]
    assert [line.split(maxsplit=1)[1] for line in marked] == ["index[i] = i * dx + 0.5  # computes in f64"]


@pytest.mark.parametrize("type", [ib.f16, ib.bf16])
def test_scalars_and_variables_beside_16_bit_data_are_f32(backend, type):
    @ib.struct
    class Sum:
        total: float = 0.0

    @ib.kernel
    def kernel(out, x, scale):
        real, whole, chosen, field = 0.0, 0, 0.0, Sum()
        if scale > 0:
            chosen = x[0]
        for value in x:
            real += value
            whole += value
            chosen += value
            field.total += value
        results = real, whole, chosen, field.total, x[0] * scale, x[0] / 70001, 2049 + x[0], x[0] < 1.0001
        for k, result in enumerate((*results, ib.fma(x[0], scale, x[0]), max(x[0], 1.001))):
            out[k] = result

    out = np.zeros(10, np.float32)
    backend.forall(kernel, 1)(out, np.full(3001, type(1)), 70001.0)
    assert_same(out, np.float32([3001, 3001, 3002, 3001, 70001, 1 / 70001, 2050, 1, 70002, 1.001]))


def test_weak_floats_keep_their_precision_between_threads(block_backend):
    @ib.kernel
    def kernel(out, dx):
        t = ib.thread_id()
        out[t, 0], out[t, 1] = ib.warp.shuffle_xor(t * dx, 1), ib.warp.sum(dx)
        out[t, 2] = ib.block.broadcast(t * dx, 3)

    out = np.zeros((32, 3))
    block_backend.grid(kernel, 1, 32)(out, 0.1)
    assert out.tolist() == [[(t ^ 1) * 0.1, 3.2, 3 * 0.1] for t in range(32)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-15), (np.float32, 1e-6)])
def test_tiles_of_weak_floats_have_the_precision_of_their_destination(block_backend, dtype, tolerance):
    @ib.kernel
    def kernel(out, total, dx):
        steps = ib.tile.arange(16) * dx
        grid = ib.tile.map(lambda value: value / 3, steps[:, None] * 16 + steps)
        ib.tiles(out, grid.shape)[0, 0] = grid + grid.T
        total[0] = grid.sum()

    args = np.zeros((16, 16), dtype), np.zeros(1, dtype), 0.1
    block_backend.grid(kernel, 1, 128)(*args)
    grid = np.arange(256).reshape(16, 16) * 0.1 / 3
    np.testing.assert_allclose(args[0], grid + grid.T, rtol=tolerance)
    np.testing.assert_allclose(args[1], grid.sum(), rtol=tolerance)
    assert bool(kernel[1, 128].explain(*args).f64) == (dtype is np.float64)


def test_scaled_factors_still_multiply(block_backend):
    @ib.kernel
    def kernel(out, halves, octets, scale):
        a, b = ib.tiles(halves, (16, 16))[0, 0], ib.tiles(octets, (16, 16))[0, 0]
        start = ib.tile.full((16, 16), 0.5)
        ib.tiles(out, (16, 16))[0, 0] = ib.matmul(a * scale, a, start) + (b / 4) @ (b * scale)

    out, ones = np.zeros((16, 16), np.float32), np.ones((16, 16))
    block_backend.grid(kernel, 1, 32)(out, np.float16(ones), np.uint8(ones * 8), 0.25)
    assert (out == 4 + 0.5 + 64).all()


def test_powers_with_negative_exponents_are_floats(backend):
    def powers(n):
        return (
            2**-n,
            1 - 2**-n,
            2 ** (n - 5),
            pow(2, 20 * n - 90),
            4 ** (-1),
            (2**n) ** -2,
            0.5 * 2 ** (n - 9),
        )

    backend.check(powers, np.arange(10), dtype=np.float64)


def test_a_negative_power_that_is_used_as_an_integer_is_a_fault(backend):
    def masks(n):
        return 2**n - 1

    backend.check(masks, [0, 5, 62])
    with raises_at(ib.AssertError, "2**n", "negative power"):
        backend.check(masks, [3, -1], expect=lambda n: 0)


def test_augmented_assignment_does_not_cut_a_float_to_an_integer(backend):
    def updates(n):
        a, b, c, d = int(n), ib.i32(n), ib.u8(n), int(n)
        a /= 2
        b *= 0.5
        c += 0.25
        d **= -1
        return a, b, c, d

    backend.check(updates, [1, 4], expect=lambda n: (n / 2, n / 2, n + 0.25, 1 / n), dtype=np.float64)


@ib.struct
class Counter:
    count: int


def in_a_loop(out, n):
    while n > 1:
        n /= 2


def declared(out, n):
    count: int = n
    count /= 2


def in_a_field(out, n):
    counter = Counter(n)
    counter.count /= 2


@pytest.mark.parametrize(
    ("function", "source", "match"),
    [(in_a_loop, "n > 1", "`//`"), (declared, "count", "annotated `int`"), (in_a_field, "/= 2", "`//=`")],
)
def test_an_integer_that_must_stay_one_cannot_be_divided(function, source, match):
    with refused(source, match):
        ib.kernel(function).forall(1)(np.zeros(1), 5)


def test_inverting_a_bool_negates_it(backend):
    def masks(mask, n):
        return ~mask, ~(n > 0), ~mask & (n > 0), ~True, ~n

    def expect(mask, n):
        return not mask, n <= 0, not mask and n > 0, False, ~n

    backend.check(masks, [True, False, False], [1, 1, 0], expect=expect)


def test_float_names_f64(backend):
    @ib.struct
    class Point:
        x: float

    @ib.kernel
    def kernel(points: ib.Array[Point.dtype], dx):
        cell = ib.local(1, float)
        cell[0] = Point(dx).x
        points[0].x = cell[0]

    points = np.zeros(1, Point.dtype)
    backend.forall(kernel, 1)(points, 0.1)
    assert points["x"].tolist() == [0.1]
