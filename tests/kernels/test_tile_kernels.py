"""The library's tile kernels against float64, on ragged and tiny shapes."""

import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels

SHAPES = [(1, 1), (37, 10), (3, 1500)]  # The last has aligned rows.
rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def run(device, function, outputs, *inputs, **options):
    """`outputs` are arrays to start from, or shapes of f32. Gives them, and verifies their margins."""
    starts = [np.full(each, np.nan, np.float32) if isinstance(each, tuple) else each for each in outputs]
    framed = [ib.to_device(np.pad(each, 8, constant_values=7), device) for each in starts]
    views = [each[(slice(8, -8),) * each.ndim] for each in framed]
    function(
        *views,
        *(ib.to_device(each, device) if isinstance(each, np.ndarray) else each for each in inputs),
        **options,
    )
    results = [each.numpy()[(slice(8, -8),) * each.ndim] for each in framed]
    for result, whole in zip(results, framed, strict=True):
        np.testing.assert_array_equal(np.pad(result, 8, constant_values=7), whole.numpy())
    return results


def assert_near(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def softmax(x):
    powers = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax(shape, device):
    x, dy = 30 * normal(*shape), normal(*shape)
    x[:, 1::3] = -np.inf
    y = softmax(x)
    assert_near(run(device, kernels.softmax, [shape], x), [y])
    dx = np.einsum("ri,rij->rj", dy, y[:, :, None] * (np.eye(shape[1]) - y[:, None, :]))
    assert_near(run(device, kernels.softmax_backward, [shape], dy, y.astype(np.float32)), [dx])


def slope(function, x, direction):
    x = x.astype(np.float64)
    return (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6


@pytest.mark.parametrize("shape", [*SHAPES[1:], (1, 2)], ids=str)
@pytest.mark.parametrize("is_centred", [True, False], ids=["layer", "rms"])
def test_norms(shape, is_centred, device):
    x, dy, weight, bias = normal(*shape) + 5, normal(*shape), normal(shape[1]), normal(shape[1])

    def norm(x, weight=weight):
        centred = x - x.mean(axis=1, keepdims=True) * is_centred
        return centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 0.1) * weight + bias * is_centred

    rows, columns = shape[:1], shape[1:]
    if is_centred:
        out, *saved = run(device, kernels.layer_norm, [shape, rows, rows], x, weight, bias, eps=0.1)
        dx, dweight, dbias = run(
            device, kernels.layer_norm_backward, [shape, columns, columns], dy, *saved, x, weight
        )
        assert_near([dbias], [dy.sum(axis=0, dtype=np.float64)])
    else:
        out, *saved = run(device, kernels.rms_norm, [shape, rows], x, weight, eps=0.1)
        dx, dweight = run(device, kernels.rms_norm_backward, [shape, columns], dy, *saved, x, weight)
    exact = x.astype(np.float64)
    assert_near([out, dweight], [norm(exact), (dy * (norm(exact, 1) - bias * is_centred)).sum(axis=0)])
    for direction in normal(3, *shape).astype(np.float64):
        assert_near([(dx * direction).sum(axis=1)], [(dy * slope(norm, x, direction)).sum(axis=1)], 2e-4)


@pytest.mark.parametrize(("rows", "dtype"), [(0, "f4"), (2200, "f2")])
def test_the_sums_of_a_norms_gradient_in_no_parts_and_in_many(rows, dtype, device):
    """The second has more tiles of rows than blocks, and more parts than are added at once."""
    x, dy = (rng.integers(-3, 4, (rows, 520)).astype(dtype) for _ in range(2))
    mean, rstd = np.ones(rows, np.float32), np.full(rows, 2, np.float32)
    arguments = dy, mean, rstd, x, np.ones(520, dtype)
    _, *sums = run(device, kernels.layer_norm_backward, [x.shape, (520,), (520,)], *arguments)
    assert_near(sums, [each.sum(axis=0, dtype=np.float64) for each in (dy * (x - 1) * 2, dy)], 0)


@pytest.mark.parametrize("shape", [*SHAPES[:2], (3, 9001)], ids=str)
def test_cross_entropy(shape, device):
    logits, labels, dloss = 20 * normal(*shape), rng.integers(shape[1], size=shape[0]), normal(shape[0])
    logits[2:, : shape[1] // 2], labels[1:2], labels[2:] = -np.inf, -100, shape[1] - 1
    shares, counts = softmax(logits), labels != -100
    is_label = labels[:, None] == np.arange(shape[1])
    loss, total = run(device, kernels.cross_entropy, [shape[:1], shape[:1]], logits, labels)
    assert_near([loss], [-np.log(np.where(counts, (shares * is_label).sum(axis=1), 1))])
    dlogits = run(device, kernels.cross_entropy_backward, [shape], dloss, total, logits, labels)
    assert_near(dlogits, [(shares - is_label) * (dloss * counts)[:, None]])


def test_a_label_that_is_no_class_is_an_error(device):
    with pytest.raises(AssertionError, match="the label 10 is not one of 10 classes"):
        run(device, kernels.cross_entropy, [(2,), (2,)], normal(2, 10), np.array([0, 10]))


@pytest.mark.parametrize("shape", [(1,), (5000,), (33, 3, 7)], ids=str)
def test_adamw(shape, device):
    state = [normal(*shape), np.zeros(shape, np.float32), np.zeros(shape, np.float32)]
    p, m, v = (each.astype(np.float64) for each in state)
    for step in (1, 2, 3):
        g = normal(*shape)
        given = [np.int64(1), np.array(2.0), np.array([3])][step - 1] if shape == (5000,) else step
        state = run(device, kernels.adamw, state, g, given, lr=0.1, weight_decay=0.3)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g.astype(np.float64) ** 2
        p = p * 0.97 - 0.1 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        assert_near(state, (p, m, v), 2e-6)


@pytest.mark.parametrize(
    ("shape", "axis", "how", "dtype", "result"),
    [
        ((0,), 0, "sum", "f4", "f4"),
        ((100_001,), 0, "sum", "f2", "f4"),
        ((1_100_000,), 0, "sum", "u1", "i4"),
        ((100_001,), -1, "min", "i2", "i2"),
        ((700, 130), 0, "sum", "u1", "i8"),
        ((700, 130), 1, "max", "f8", "f8"),
        ((2, 40_000), 1, "max", "f4", "f4"),
    ],
    ids=str,
)
def test_reduce(shape, axis, how, dtype, result, device):
    x = (abs(30 * normal(*shape)) * (-1 if how == "max" else 1) + (how == "min")).astype(dtype)
    expected = np.atleast_1d(getattr(x.astype(np.float64), how)(axis))
    assert_near(
        run(device, kernels.reduce, [np.ones(expected.shape, result)], x, how, axis), [expected], 1e-6
    )


def test_transpose(device):
    for shape in ((1, 1), (70, 129), (128, 64), (0, 3)):
        x = normal(*shape)
        assert_near(run(device, kernels.transpose, [shape[::-1]], x), [x.T], 0)
    x = normal(1030, 1096, dtype=np.float16)  # in larger tiles
    assert_near(run(device, kernels.transpose, [np.zeros_like(x.T, order="C")], x), [x.T], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.softmax(normal(2, 3), normal(2, 4)), r"`out` must have the shape \(2, 4\)"),
        (lambda: kernels.softmax(normal(3), normal(3)), "`x` must have 2 axes"),
        (lambda: kernels.softmax(normal(1, 200_000), normal(1, 200_000)), "at most 131,072"),
        (
            lambda: kernels.matmul(normal(2, 2), normal(2, 3), normal(4, 2)),
            "`a` has 3 columns, but `b` has 4 rows",
        ),
        (lambda: kernels.matmul(*normal(3, 2, 2), precision="high"), 'must be "ieee", "tf32" or'),
        (lambda: kernels.adamw(*normal(4, 3), 0), "counts from 1"),
        (lambda: kernels.reduce(normal(1), normal(0), "max"), "has no max"),
        (lambda: kernels.reduce(normal(1), normal(5), "mean"), "cannot take the 'mean'"),
        (lambda: kernels.attention(*normal(4, 1, 1, 2, 200)), "a width from 1 to 128"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
