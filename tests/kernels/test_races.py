"""The library's kernels have no data race and use no unwritten memory."""

import copy

import numpy as np
import pytest
from harness import watched

from inbounds import kernels
from inbounds.kernels import onesweep


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def integers(count, below, dtype=np.int32):
    return np.random.default_rng(count).integers(0, below, count).astype(dtype)


# A function and its arguments. The interpreter is slow: two blocks of two warps are enough.
CASES = {
    "concatenate": (kernels.concatenate, floats(9), [floats(3), floats(4)], np.array([0, 5])),
    "counting_order": (kernels.counting_order, integers(40, 1), integers(40, 7), 7),
    "scan": (kernels.scan, floats(40), floats(40)),
    "argsort": (kernels.argsort, integers(40, 1), integers(40, 999, np.int16)),
    "histogram": (kernels.histogram, integers(7, 1), integers(40, 7)),
    "softmax": (kernels.softmax, floats(2, 600), floats(2, 600)),
    "softmax_backward": (kernels.softmax_backward, *floats(3, 3, 10)),
    "layer_norm": (kernels.layer_norm, floats(2, 600), *floats(2, 2), floats(2, 600), *floats(2, 600)),
    "layer_norm_backward": (
        kernels.layer_norm_backward,
        *(floats(2, 600), *floats(2, 600), floats(2, 600), *floats(2, 2), floats(2, 600), floats(600)),
    ),
    "cross_entropy": (kernels.cross_entropy, *floats(2, 2), floats(2, 600), integers(2, 600)),
    "cross_entropy_backward": (
        kernels.cross_entropy_backward,
        *(floats(3, 10), *floats(2, 3), floats(3, 10), integers(3, 10)),
    ),
    "adamw": (kernels.adamw, *abs(floats(4, 50)), 2),
    "reduce": (kernels.reduce, floats(3), floats(3, 600)),
    "transpose": (kernels.transpose, floats(9, 70), floats(70, 9)),
    "matmul": (kernels.matmul, floats(8, 8), floats(8, 200, dtype="f2"), floats(200, 8, dtype="f2")),
    "attention": (kernels.attention, floats(1, 1, 70, 16), *floats(3, 1, 1, 70, 16, dtype="f2"), True),
}


@pytest.mark.parametrize("name", CASES)
def test_the_watched_interpreter_agrees_with_native_code(name):
    function, *arguments = CASES[name]
    actual, expected = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with watched() as names:
        actual.append(function(*actual))
    expected.append(function(*expected))
    assert names
    for one, other in zip(arrays_in(actual), arrays_in(expected), strict=True):
        if one.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-3)
        else:
            np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("library_device", ["cpu-tiles"], indirect=True)
def test_the_kernels_for_a_gpu(library_device, monkeypatch):
    """Tiles are made as small as can be, so that a second block looks back at the first."""
    monkeypatch.setattr(onesweep, "MAX_KEYS", 2)
    monkeypatch.setitem(kernels.scan.__wrapped__.__globals__, "THREADS", 64)
    monkeypatch.setitem(kernels.scan.__wrapped__.__globals__, "BYTES_PER_THREAD", 12)
    keys, order, sums, counts = integers(520, 9, np.uint8), integers(520, 1), integers(520, 1), integers(9, 1)
    with watched() as names:
        kernels.argsort(order, keys)
        kernels.scan(sums, keys)
        kernels.histogram(counts, keys)
    assert names >= {"_sort_tile", "_scan_tile", "_count_tiles"}
    assert np.array_equal(order, keys.argsort(kind="stable"))
    assert np.array_equal(sums, keys.cumsum()) and np.array_equal(counts, np.bincount(keys))


def arrays_in(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from arrays_in(value)
        elif isinstance(value, np.ndarray | np.generic):
            yield np.asarray(value)
