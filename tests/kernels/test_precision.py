"""f64 data is computed in f64, only a store loses precision, and what cannot be computed is refused."""

import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels

rng = np.random.default_rng(0)


def run(device, function, outputs, *inputs, **options):
    """`outputs` are arrays to start from, or shapes of f64."""
    results = [
        ib.to_device(np.zeros(each) if type(each) is tuple else each.copy(), device) for each in outputs
    ]
    moved = (ib.to_device(each, device) if isinstance(each, np.ndarray) else each for each in inputs)
    function(*results, *moved, **options)
    return [each.numpy() for each in results]


def assert_near(actual, expected, tolerance=1e-13):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(), equal_nan=False)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def test_softmax(device):
    x, dy = rng.normal(size=(2, 5, 30))
    y = softmax(x := x + 1e9)
    assert_near(run(device, kernels.softmax, [x.shape], x), [y])
    assert_near(run(device, kernels.softmax, [np.float32(x)], x), [y], 1e-7)
    dx = y * (dy - (dy * y).sum(axis=1, keepdims=True))
    assert_near(run(device, kernels.softmax_backward, [x.shape], dy, y), [dx])


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_norms_beyond_the_range_of_f32(scale, device):
    (x, dy), (weight, bias), eps = rng.normal(size=(2, 70, 30)), rng.normal(size=(2, 30)), scale**2 / 3
    mean = (x := x * scale).mean(axis=1)
    rstd = (x.var(axis=1) + eps) ** -0.5
    normal, weighted = (x - mean[:, None]) * rstd[:, None], dy * weight
    results = run(device, kernels.layer_norm, [x.shape, (70,), (70,)], x, weight, bias, eps)
    assert_near(results, [normal * weight + bias, mean, rstd])
    dx = weighted - weighted.mean(1, keepdims=True) - normal * (weighted * normal).mean(1, keepdims=True)
    results = run(device, kernels.layer_norm_backward, [x.shape, (30,), (30,)], dy, mean, rstd, x, weight)
    assert_near(results, [dx * rstd[:, None], (dy * normal).sum(axis=0), dy.sum(axis=0)])


@pytest.mark.parametrize(
    ("dtype", "offset", "tolerance"),
    [("f8", 1e9, 1e-13), ("f8", -1e300, 1e-13), ("f4", 1e6, 1e-6), ("f4", np.finfo("f4").min, 1e-6)],
)
def test_cross_entropy_of_large_logits(dtype, offset, tolerance, device):
    logits, labels = (rng.normal(size=(5, 30)) + offset).astype(dtype), np.arange(5)
    loss, _ = run(device, kernels.cross_entropy, np.zeros((2, 5), dtype), logits, labels)
    assert_near([loss], [-np.log(softmax(np.float64(logits))[labels, labels])], tolerance)


def test_the_gradient_of_cross_entropy(device):
    logits, dloss, labels = rng.normal(size=(5, 30)), rng.normal(size=5), np.arange(5)
    total = np.log(np.exp(logits).sum(axis=1))
    dlogits = run(device, kernels.cross_entropy_backward, [logits.shape], dloss, total, logits, labels)
    assert_near(dlogits, [(softmax(logits) - np.eye(5, 30)) * dloss[:, None]])


def test_adamw(device):
    p, m, v, g = abs(rng.normal(size=(4, 50)))
    results = run(device, kernels.adamw, [p, m, v], g, 3, lr=0.1, eps=0.3, weight_decay=0.7)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    p = p * 0.93 - 0.1 * m / (1 - 0.9**3) / (np.sqrt(v / (1 - 0.999**3)) + 0.3)
    assert_near(results, [p, m, v])


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_sums_are_rounded_only_when_they_are_stored(dtype, library_device):
    """Each pair adds up to 1, which f32 would lose."""
    values = np.tile([2**30 + 1, -(2**30)], 70_000).astype(dtype)
    (sums,) = run(library_device, kernels.scan, [np.float32(values)], values)
    assert np.array_equal(sums, np.float32(values.cumsum()))
    assert run(library_device, kernels.reduce, [np.zeros(1, "f4")], values) == [70_000]


@ib.kernel
def scan_halves(totals, values):
    totals[0, ib.thread_id()] = kernels.block_scan(values.dtype(2048))[1]
    ib.barrier()
    totals[1, ib.thread_id()] = kernels.scan_in_block(values)


def test_a_block_adds_halves_in_single_precision(device):
    totals, values = run(device, scan_halves[1, 32], [(2, 32), np.ones(100_001, np.float16)])
    assert totals[:, 0].tolist() == [65536, 100_001] and values[59_999] == 60_000


def zeros(*shape, dtype="f8"):
    return np.zeros(shape, dtype)


def norm_backward(dtype, statistics):
    (dx, dy, x), (dweight, weight) = zeros(3, 2, 4, dtype=dtype), zeros(2, 4, dtype=dtype)
    kernels.rms_norm_backward(dx, dweight, dy, zeros(2, dtype=statistics), x, weight)


def loss_backward(statistics, labels):
    dlogits, logits = zeros(2, 2, 4)
    kernels.cross_entropy_backward(
        dlogits, zeros(2), zeros(2, dtype=statistics), logits, zeros(2, dtype=labels)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.softmax(zeros(2, 2), zeros(2, 2, dtype="u1")), "`x` must hold floats, not uint8"),
        (lambda: kernels.softmax(zeros(2, 2, dtype="i4"), zeros(2, 2)), "`out` must hold floats"),
        (lambda: kernels.softmax(zeros(2, 2), zeros(2, 2, dtype="c8")), "`x` must hold floats, not complex"),
        (lambda: kernels.softmax(zeros(2, 2), zeros(2, 2, dtype=ib.f8e4m3.dtype)), "16 bits or more"),
        (lambda: kernels.adamw(zeros(2, dtype="i8"), *zeros(3, 2), 1), "`parameters` must hold floats"),
        (lambda: norm_backward("f8", "f4"), "`rstd` must be at least f64"),
        (lambda: norm_backward("f2", "f2"), "`rstd` must be at least f32"),
        (lambda: loss_backward("f4", "i8"), "`logsumexp` must be at least f64"),
        (lambda: loss_backward("f8", "f4"), "`labels` must hold integers"),
        (lambda: kernels.scan(zeros(2, dtype="i8"), zeros(2)), "`out` must hold floats, as `values` does"),
        (lambda: kernels.reduce(zeros(1, dtype="i8"), zeros(2)), "`out` must hold floats, as `x` does"),
        (lambda: kernels.reduce(zeros(1, dtype="?"), zeros(2, dtype="?")), "not bool"),
        (lambda: kernels.reduce(zeros(1, dtype="i4"), zeros(2, dtype="u4"), "min"), "every min of uint32"),
        (lambda: kernels.attention(*zeros(4, 1, 1, 2, 2)), "must hold f16, bf16 or f32, not float64"),
        (lambda: kernels.matmul(*zeros(3, 2, 2, dtype="i4")), "`a` must hold floats or 8-bit integers"),
        (lambda: kernels.matmul(*zeros(2, 2, 2, dtype="f4"), zeros(2, 2, dtype="f2")), "dtype of `a`"),
        (lambda: kernels.matmul(zeros(2, 2, dtype="i4"), *zeros(2, 2, 2, dtype="f4")), "`out` must hold"),
        (
            lambda: kernels.attention(*zeros(3, 1, 1, 2, 2, dtype="f4"), zeros(1, 1, 2, 2)),
            "`v` must hold f16",
        ),
    ],
)
def test_types_that_would_lose_the_result_are_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_indices_and_counts_that_would_wrap_are_refused():
    with pytest.raises(ValueError, match="cannot hold the index 256"):
        kernels.counting_order(zeros(257, dtype="u1"), zeros(257, dtype="u1"), 1)
    with pytest.raises(ValueError, match="cannot hold the count 2147483648"):
        kernels.histogram(zeros(1, dtype="i4"), np.broadcast_to(np.uint8(0), 1 << 31))
    keys = np.broadcast_to(np.float32(0), (1, 1, 1 << 31, 1))
    with pytest.raises(ValueError, match="at most 1,073,741,824 queries and keys"):
        kernels.attention(*zeros(2, 1, 1, 1, 1, dtype="f4"), keys, keys)
