"""Plain, batched, scaled and grouped matrix products against torch in float64."""

import itertools

import pytest
from tensors import BF16, F16, F32, F64, everywhere, on_gpu, outputs, random, torch, use_hopper_tiles

import inbounds as ib
from inbounds import kernels

E4M3, E5M2, I8, U8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8
SMALL = [(2, 3, 2), (136, 328, 264), (130, 77, 65), (4, 0, 4), (0, 4, 4)]
LARGE = [(1800, 328, 1848), (1400, 200, 1290), (7, 2000, 333)]  # Each takes another tile on a Hopper.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def factors(device, dtypes, layouts, *shapes):
    dtypes = dtypes if isinstance(dtypes, tuple) else (dtypes, dtypes)
    return [random(device, d, *s, layout=way) for d, s, way in zip(dtypes, shapes, layouts, strict=True)]


def assert_product(out, a, b, precision="ieee", scale=1):
    """The tensor cores keep fewer bits than f32 has in a sum of fp8."""
    error = 2**-9 if precision == "tf32" or a.dtype in (E4M3, E5M2) else 2**-45 if a.dtype == F64 else 2**-18
    a, b = a.double(), b.double()
    bound = error * out.is_floating_point() * (a.abs() @ b.abs()) * abs(scale)
    assert ((out - a @ b * scale).abs() <= bound).all()


def compare(a, b, precision="ieee", **options):
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    is_integral = not a.is_floating_point() and options.keys() <= {"workspace"}
    with outputs(a.device, torch.int32 if is_integral else F64 if a.dtype == F64 else F32, shape) as (out,):
        kernels.matmul(out, a, b, precision, **options)
    assert_product(out, a, b, precision, options.get("a_scale", 1) * options.get("b_scale", 1))


@pytest.mark.parametrize(
    ("device", "dtypes", "layouts", "precision"),
    everywhere(
        (F16, "nn", "ieee"),
        (F16, "tt", "ieee"),
        (F32, "nn", "tf32"),
        (F32, "tt", "ieee"),
        (F64, "tn", "ieee"),
    )
    + on_gpu(*[(BF16, each, "ieee") for each in ("nn", "nt", "tn", "ss")], (F32, "nt", "tf32")),
)
def test_matrices(device, dtypes, layouts, precision):
    for rows, inner, columns in SMALL + LARGE * (device == "cuda"):
        compare(*factors(device, dtypes, layouts, (rows, inner), (inner, columns)), precision)


@pytest.mark.parametrize(
    ("dtype", "layouts", "precision"),
    [(F16, "nn", "ieee"), (F16, "tt", "ieee"), (F32, "nn", "tf32"), (F32, "tt", "ieee")],
)
def test_the_tiles_of_a_hopper_on_the_cpu(dtype, layouts, precision, monkeypatch):
    use_hopper_tiles(monkeypatch)
    compare(*factors("cpu", dtype, layouts, (136, 328), (328, 264)), precision)


@pytest.mark.parametrize(
    ("device", "dtypes", "layouts", "is_scaled"),
    everywhere((I8, "nt", False), ((E4M3, E5M2), "nt", True))
    + on_gpu(
        (I8, "nn", True), (U8, "nt", True), (U8, "tt", False), (E4M3, "nt", False), ((E5M2, E4M3), "tn", True)
    ),
)
def test_factors_of_8_bits(device, dtypes, layouts, is_scaled):
    for rows, inner, columns in [(70, 201, 99), *(SMALL + LARGE + [(1800, 336, 1856)]) * (device == "cuda")]:
        a, b = factors(device, dtypes, layouts, (rows, inner), (inner, columns))
        scales = {"a_scale": random(device, F32, rows, 1), "b_scale": random(device, F32, 1, columns)}
        compare(a, b, **(scales if is_scaled else {}))


@pytest.mark.parametrize(("device", "dtype", "side"), everywhere((F16, 24)) + on_gpu((BF16, 1000)))
def test_batch_axes_broadcast(device, dtype, side):
    for left, right in ((2, 3), (3,)), ((2, 1), (3,)), ((2, 3), (1,)), ((0, 1), (3,)):
        a, b = factors(device, dtype, "nn", (*left, side + 1, 40), (*right, 40, side))
        compare(
            a, b, a_scale=random(device, F32, *left, side + 1, 1), b_scale=random(device, F32, *right, 1, 1)
        )
    if device == "cuda":
        compare(*factors(device, dtype, "nt", (5, side, 72), (72, side)))
        compare(*factors(device, dtype, "tn", (side, 72), (5, 72, side)))


@pytest.mark.parametrize(("device", "dtype"), everywhere((F16,)) + on_gpu((F32,), (F64,), (I8,), (E4M3,)))
def test_a_long_inner_axis_is_split(device, dtype):
    workspace = kernels.Workspace()
    for inner in (8192, 36_000) if device == "cuda" else (2048, 9_000):
        a, b = factors(device, dtype, "nt", (3, inner), (inner, 40))
        compare(a, b, a_scale=0.5, b_scale=random(device, F32, 40), workspace=workspace)
    assert len(workspace._arrays) == 2


@pytest.mark.parametrize(
    ("device", "dtype", "layouts", "columns"),
    everywhere((F16, "nt", 72))
    + on_gpu((BF16, "nt", 4104), (BF16, "nn", 4104), (F32, "tn", 70), (E4M3, "nt", 4104)),
)
def test_groups(device, dtype, layouts, columns):
    for sizes in [5, 0, 140, 1, 46, 0], [0], [], [300, 517, 128] if device == "cuda" else [64]:
        a, b = factors(device, dtype, layouts, (sum(sizes) + 70, 88), (len(sizes), 88, columns))
        ends = torch.tensor(sizes, device=device).cumsum(0).int()
        a_scale, b_scale = random(device, F32, len(a), 1), random(device, F32, len(b), 1, columns)
        with outputs(device, F32, (len(a), columns)) as (out,):
            kernels.grouped_matmul(out, a, b, ends, a_scale=a_scale, b_scale=b_scale)
        for g, rows in enumerate(itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()]))):
            assert_product(out[rows], a[rows], b[g], scale=a_scale[rows] * b_scale[g])
        assert not out[-70:].any()


@pytest.mark.parametrize("ends", [[-1, 4], [5, 4], [4, 9]], ids=str)
def test_bad_offsets_raise(ends, device):
    a, b = factors(device, F16, "nt", (8, 16), (2, 16, 16))
    with pytest.raises(ib.AssertError, match=r"`offsets\[\d\]` is"):
        kernels.grouped_matmul(torch.empty_like(a), a, b, torch.tensor(ends, device=device).int())
        ib.synchronize()


def zeros(*shape, dtype=F32):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("error", "message", "a", "b", "options"),
    [
        (ValueError, "`a` must have 2 axes or more", zeros(2), zeros(2, 3), {}),
        (ValueError, "do not broadcast", zeros(2, 2, 2), zeros(3, 2, 3), {}),
        (ValueError, r"`out` must have the shape \(1, 2, 3\)", zeros(1, 2, 2), zeros(2, 3), {}),
        (ValueError, r"broadcast to the shape \(2, 1\)", zeros(2, 2), zeros(2, 3), {"a_scale": zeros(2)}),
        (TypeError, "`b_scale` must hold floats", zeros(2, 2), zeros(2, 3), {"b_scale": zeros(dtype=I8)}),
        (TypeError, "floats of 8 bits, as `a`", zeros(2, 2, dtype=E4M3), zeros(2, 3), {}),
        (TypeError, "of `a`, int8, not uint8", zeros(2, 2, dtype=I8), zeros(2, 3, dtype=U8), {}),
        (TypeError, "of `a`, bf16, not float32", zeros(2, 2, dtype=BF16), zeros(2, 3), {}),
        (ValueError, r"7 columns, but `b` has 3 rows, .*; transpose `b`", zeros(2, 7), zeros(3, 7), {}),
        (ValueError, "; transpose `a`", zeros(7, 2), zeros(7, 3), {}),
        (TypeError, "`b`: a `list`", zeros(2, 2), [], {}),
        (TypeError, "`a_scale`: a `list`", zeros(2, 2), zeros(2, 3), {"a_scale": [1.0]}),
        (ValueError, "more than 33,025", zeros(2, 33026, dtype=U8), zeros(33026, 3, dtype=U8), {}),
    ],
)
def test_arguments_that_do_not_fit_are_refused(error, message, a, b, options):
    with pytest.raises(error, match=message):
        kernels.matmul(zeros(2, 3), a, b, **options)


def test_errors_name_the_argument_and_what_it_may_be():
    a = zeros(2, 2, dtype=I8)
    with pytest.raises(TypeError, match="`out` must hold int32, int64 or floats, not int8"):
        kernels.matmul(a.clone(), a, a)
    with pytest.raises(TypeError, match="`out` must hold floats when there is a scale, not int32"):
        kernels.matmul(a.int(), a, a, a_scale=0.5)
    with pytest.raises(TypeError, match="`offsets`: a `list`"):
        kernels.grouped_matmul(a.int(), a, a[None], [2])
    with pytest.raises(ValueError, match="an end for each of the 1 groups, not 2"):
        kernels.grouped_matmul(a.int(), a, a[None], torch.tensor([0, 2]))
