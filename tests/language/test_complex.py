"""Complex numbers, against NumPy and `cmath` running the same lines."""

import cmath
import math

import numpy as np
import pytest
from harness import assert_same, out_of_bounds, refused

import inbounds as ib

FUNCTIONS = [
    "exp",
    "sqrt",
    "log",
    "log10",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "asinh",
    "acosh",
    "atanh",
]


@ib.kernel
def tabulate(out, function: ib.Const, columns):
    i = ib.global_id()
    for k, result in enumerate(function(*tuple(column[i] for column in columns))):
        out[i, k] = result


def both(backend, function, *columns):
    """The results of a function of each row, from a kernel and from Python."""
    with np.errstate(all="ignore"):
        expected = np.array([function(*row) for row in zip(*columns, strict=True)], columns[0].dtype)
    out = np.zeros_like(expected)
    backend.forall(tabulate, len(out))(out, ib.function(function), columns)
    return out, expected


def samples(dtype, count, seed=0):
    return (np.random.default_rng(seed).normal(size=(count, 2)) * 2).view(complex)[:, 0].astype(dtype)


def assert_close(actual, expected, ulps):
    """Each part is right to some units in the last place of the larger part."""
    scale = np.maximum(abs(expected.real), abs(expected.imag))
    limit = ulps * np.finfo(scale.dtype).eps * scale + np.finfo(scale.dtype).smallest_subnormal
    wrong = ~((abs(actual - expected) <= limit) | (actual == expected))
    assert not wrong.any(), (np.argwhere(wrong), actual[wrong], expected[wrong])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arithmetic(backend, dtype):
    def lines(z, w, x, n):
        total = 0
        for k in range(n):
            total += z * k
        either = w if x > 0 else 1.5
        return (
            *(z + w, 1 - z, x - w, -z, z.conjugate(), z.real + 2j * w.imag, complex(x, n), total, either),
            *(z == w, z != x, bool(z), x.imag + x.conjugate(), z.dtype.itemsize, (z * n).dtype.itemsize),
            *(z * w, z / w, z / x, 2 / w, complex(z) / 3j, abs(z), z**2, w**-3, z**n, w ** (1 - n), z**0),
            *(z**w, z**0.5, 2**z, np.exp(z), np.angle(z), np.abs(w), np.where(x > 0, z, 1)),
        )

    z, w = samples(dtype, 12), samples(dtype, 12, 1)
    z[:3], w[:3] = (0, 5, 1 + 2j), (2, 5, 3j)
    out, expected = both(backend, lines, z, w, w.real + w.imag, np.arange(12, dtype=np.int32) % 5)
    assert_same(out[:, :15].copy().view(z.real.dtype), expected[:, :15].copy().view(z.real.dtype))
    assert_close(out, expected, 16)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_nothing_overflows_early(backend, dtype):
    def lines(z, x):
        return z / (z.conjugate() * 0.5), abs(z), cmath.sqrt(z), cmath.log(z), cmath.exp(x), cmath.cosh(x)

    info = np.finfo(dtype)
    z = np.array([info.max / 8, info.smallest_normal * 4], dtype) * (3 + 4j)
    x = np.array([math.log(info.max) + 0.2 + 0.8j, -89], dtype)
    out, expected = both(backend, lines, z, x)
    assert np.isfinite(out).all()
    assert_close(out, expected, 8)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_cmath(backend, dtype):
    functions = tuple(getattr(cmath, name) for name in FUNCTIONS)

    def lines(z):
        others = (
            cmath.log(z, 3),
            cmath.phase(z),
            cmath.rect(*cmath.polar(z)),
            cmath.isfinite(z),
            cmath.isnan(z),
        )
        return (*others, *[function(z) for function in functions])

    cuts = [complex(*pair[::step]) for x in (-2, 3) for pair in ((x, 0.0), (x, -0.0)) for step in (1, -1)]
    z = np.array([*samples(dtype, 8), *cuts, 1e-9 + 1e-10j, 0.6 + 0.80001j], dtype)
    out, expected = both(backend, lines, z)
    # The logarithm of a number near 1 has a tiny real part, but its angle sets the scale.
    assert_close(out, expected, 12)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_cmath_of_infinities(backend, dtype):
    named = tuple(getattr(cmath, name) for name in FUNCTIONS)
    functions = (*named, lambda z: cmath.rect(z.real, z.imag))

    def lines(z):
        return (*[function(z) for function in named], cmath.rect(z.real, z.imag))

    others = (0.0, -0.0, 0.5, -2.5, math.inf, -math.inf, math.nan)
    z = [complex(*(x, y)[::step]) for x in (math.inf, -math.inf) for y in others for step in (1, -1)]
    out = np.zeros((len(z), len(functions)), dtype)
    backend.forall(tabulate, len(z))(out, ib.function(lines), (np.array(z, dtype),))
    for argument, row in zip(z, out, strict=True):
        for function, actual in zip(functions, row, strict=True):
            try:
                expected = function(argument)
            except ValueError:
                assert not cmath.isfinite(actual), (function, argument)
                continue
            parts = np.array([[actual.real, actual.imag], [expected.real, expected.imag]])
            if cmath.isnan(argument):  # The standard leaves these signs open.
                parts = abs(parts)
            np.testing.assert_allclose(*parts, rtol=1e-6, err_msg=f"{function} of {argument}")


def test_single_precision_uses_no_f64():
    @ib.kernel
    def kernel(out, z, x, scale):
        i = ib.global_id()
        total = 0j
        for k in range(len(z)):
            total += z[k] * cmath.exp(1j * x[k] * i)
        c = complex(x[i], 0.1)
        while abs(c) < 2:
            c = c * c + z[i]
        out[i] = (
            (total * 2j + scale) / z[i] + cmath.sqrt(z[i]) ** 1.5 + c + cmath.exp(2j * math.pi * i / len(x))
        )

    z = samples(np.complex64, 4)
    args = z.copy(), z, z.real.copy(), 1 + 2j
    assert kernel.forall(4).explain(*args).f64 == ()


def test_an_element_is_one_access_with_no_check_left():
    @ib.kernel
    def kernel(out, z):
        i = ib.global_id()
        out[i] = z[i] * z[i]

    z = samples(np.complex64, 4)
    report, ptx = kernel.forall(4).explain(z.copy(), z), kernel.forall(4).ptx(z.copy(), z)
    assert report.in_place == report.hoisted == 0
    assert ptx.count("ld.global") == ptx.count("st.global") > 0 and "f64" not in ptx


def test_whole_rows(backend):
    def lines(out, z):
        out[0] = np.exp(z * 1j).conj() + z.real
        out[1] = 2j
        out[1, 0], out[1, 1] = np.linalg.norm(z), np.dot(z, z) + z.sum()

    z, out, expected = (
        samples(np.complex64, 6),
        np.zeros((2, 6), np.complex64),
        np.zeros((2, 6), np.complex64),
    )
    backend.forall(ib.kernel(lines), 1)(out, z)
    lines(expected, z)
    assert_close(out, expected, 8)


@ib.struct
class Wave:
    count: ib.i32
    amplitude: ib.complex64


def test_arguments_fields_and_views(backend):
    @ib.kernel
    def kernel(out, waves, reals, plain, single, declared: ib.complex64, constant: ib.Const):
        out[0], out[1], out[2], out[3] = plain, single, declared, constant
        waves[0].amplitude *= 1j
        waves[1] = Wave(3, plain)
        out[4] = reals.view(np.complex64)[1] + waves[0].copy().amplitude
        out.imag[5] = out.real[0]
        ib.atomic_add(out, 6, single)
        kept = ib.complex64(0.1, 0.2)
        kept += out[0]
        out[7] = kept

    for plain in (0.1 + 2j, 0.3 - 4j, 0.7j):  # The later launches take the fast path.
        out, waves = np.ones(8, complex), np.array([(1, 2 + 3j), (0, 0)], Wave.dtype)
        reals = np.arange(4, dtype=np.float32)
        backend.forall(kernel, 1)(out, waves, reals, plain, np.complex64(5 - 1j), plain, -2j)
        kept = np.complex64(complex(np.complex64(0.1 + 0.2j)) + plain)
        assert out.tolist() == [
            plain,
            5 - 1j,
            np.complex64(plain),
            -2j,
            -1 + 5j,
            1 + plain.real * 1j,
            6 - 1j,
            kept,
        ]
        assert waves.tolist() == [(1, -3 + 2j), (3, np.complex64(plain))]
    with out_of_bounds("out[7]", 7, (7,)):
        backend.forall(kernel, 1)(out[:7], waves, reals, plain, np.complex64(1), plain, -2j)


def test_complex_numbers_pass_between_threads(block_backend, capsys):
    @ib.kernel
    def kernel(out, z):
        i = ib.thread_id()
        staged = ib.shared(32, z.dtype)
        staged[i] = ib.warp.shuffle_xor(z[i], 1)
        ib.barrier()
        out[i] = staged[31 - i] + ib.warp.sum(z[i]) + ib.block.sum(z[i])
        if i == 1:
            print(z[i], f"{z[i]:.2f}")

    z = np.arange(32, dtype=np.complex64) * (1 - 2j)
    out = np.zeros_like(z)
    block_backend.grid(kernel, 1, 32)(out, z)
    assert_same(out, z[(31 - np.arange(32)) ^ 1] + 2 * z.sum())
    assert capsys.readouterr().out == "(1.0-2.0j) 1.00-2.00j\n"


@ib.kernel
def double(out, z):
    out[ib.global_id()] = 2 * z[ib.global_id()]


def test_arrays_of_our_own_and_of_torch(device):
    torch = pytest.importorskip("torch")
    z, out = torch.tensor([1 + 2j, 3j], device=device), ib.empty(2, ib.complex64, device)
    for _ in range(4):
        double.forall(2)(out, z)
    assert torch.from_dlpack(out).tolist() == [2 + 4j, 6j]
    with pytest.raises(ib.LaunchError, match="resolve_conj"):
        double.forall(2)(out, z.conj())


@pytest.mark.parametrize(
    ("use", "source", "match"),
    [
        (lambda z: z[0] < 1, "z[0] < 1", "cannot compare complex64"),
        (lambda z: z[0] // 2, "z[0] // 2", "needs real numbers"),
        (lambda z: math.sqrt(z[0]), "math.sqrt(z[0])", "`cmath`"),
        (lambda z: ib.f32(z[0]), "ib.f32(z[0])", "`.real`"),
        (lambda z: 1 + ib.atomic_add(z, 0, 1j), "1 + ib.atomic_add(z, 0, 1j)", "each part on its own"),
        (lambda z: ib.atomic_max(z, 0, 1j), "ib.atomic_max(z, 0, 1j)", "not on complex64"),
    ],
)
def test_what_needs_a_real_number_is_refused(use, source, match):
    @ib.kernel
    def kernel(z, use: ib.Const):
        use(z)

    with refused(source, match):
        kernel.forall(1)(np.zeros(1, np.complex64), ib.function(use))


def test_a_lost_update_is_refused():
    @ib.kernel
    def kernel(z):
        z[0] += 1j

    with pytest.raises(ib.CompileError, match="atomic_add"):
        kernel.forall(4)(np.zeros(1, np.complex64))
