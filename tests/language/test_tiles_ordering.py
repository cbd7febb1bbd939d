"""Slices, reshapes, gathers, scans, sorts, `argmin` and `argmax`, against NumPy running the same lines."""

import itertools
import math
import re

import numpy as np
import pytest
from gpus import GPU
from harness import assert_same, out_of_bounds

import inbounds as ib

pytestmark = pytest.mark.opt_level(1)

PADDING = 1  # It is in the middle of the data, so that it would be noticed.

# Kernels with many collectives compile slowly for the CPU, which gets these from the differential tests.
not_on_cpu = pytest.mark.parametrize("backend", ["interpreter", GPU], indirect=True)


@ib.kernel
def evaluate(out, function: ib.Const, shape: ib.Const, a, k):
    """Stores each result in a row of `out`."""
    for place, result in enumerate(function(ib.tiles(a, shape, PADDING)[0, 0], k)):
        tile = (ib.f64(result) + ib.tile.zeros((1,), ib.f64)).reshape(-1)
        ib.tiles(out[place], tile.shape)[0] = tile


def results(backend, function, a, shape, threads=64):
    """The function's results for a tile of `a`, each flattened at the start of a row."""
    out = np.zeros((12, math.prod(shape)))
    backend.grid(evaluate, 1, threads)(out, ib.function(function), shape, a, 3)
    return out


def shaped(rows, function, shape):
    """Gives results the shapes that the function's have in NumPy."""
    plain = function(np.zeros(shape, int), 3)
    return [row[: np.size(each)].reshape(np.shape(each)) for row, each in zip(rows, plain, strict=False)]


def data(shape, dtype):
    """It has many ties. Floats include NaNs of both signs, infinities and both zeros."""
    rng = np.random.default_rng(shape)
    a = rng.integers(-3, 6, shape).astype(dtype)
    if a.dtype.kind == "f":
        a.flat[rng.choice(a.size, 6, replace=False)] = np.nan, -np.nan, np.inf, -np.inf, -0.0, np.nan
    return a


def moves(t, k):
    order = (t[0] + 3) % 8
    return (
        t[2:4, 16:],
        t[::-1, 1::2],
        t[5],
        t[-1, -2],
        t[1:5, 3:27:3],
        t[k, k + 1] + t[k],
        t.T.reshape(4, -1)[..., None, ::-4],
        t[order[::4]],
        t.reshape(2, 4, 32)[order[:2] % 2, :, order[:2]],
        np.take_along_axis(t, (t + 3) * 3, 1),
        np.take(t, order[:4] * 9) + np.flip(t, 0)[0, :4],
    )


@not_on_cpu
def test_subscripts_and_reshapes(backend):
    a = data((8, 32), "i2")
    rows = results(backend, moves, a, a.shape)
    for found, expected in zip(shaped(rows, moves, a.shape), moves(a, 3), strict=True):
        assert_same(found, expected)


def orders(t, k):
    return t.argmax(0), t.argmin(1), t.argmax(), np.sort(t), np.argsort(t, 0, stable=True), np.cumsum(t, 1)


@not_on_cpu
@pytest.mark.parametrize(
    ("dtype", "extents", "shape", "threads"), [("f4", (3, 53), (4, 64), 64), ("u8", (13, 3), (16, 4), 128)]
)
def test_padding_is_never_chosen_and_is_sorted_last(backend, dtype, extents, shape, threads):
    a = data(extents, dtype) if dtype == "f4" else data(extents, "i8").astype(dtype) << np.uint64(62)
    found = shaped(results(backend, orders, a, shape, threads), orders, shape)
    with np.errstate(all="ignore"):
        expected = list(orders(a, 0))
    expected[2] = np.ravel_multi_index(np.unravel_index(expected[2], extents), shape)
    for own, wanted in zip(found, expected, strict=True):
        # `evaluate` adds 0.0 too, which drops a zero's sign.
        assert_same(own[tuple(map(slice, np.shape(wanted)))], np.float64(wanted) + 0.0)
    assert (found[3][:, extents[1] :] == PADDING).all()


@not_on_cpu
def test_padding_is_followed_wherever_it_moves(backend):
    def function(t, k):
        total = ib.tile.zeros((64,), ib.i32)
        for _ in range(k):
            total += t[::-1].reshape(-1)
        return (
            np.sort(total),
            ib.tile.sort(t.ravel(), descending=True),
            t.cumsum(),
            total.argmin(),
            np.sort(t.reshape(8, 8).max(1)),
            np.sort(t[3, ib.tile.arange(16) ^ 9] - t[2]),
            np.sort(total[:32])[:4].argmax(),
        )

    a = data((3, 5), "i4") + 5
    found, flat = results(backend, function, a, (4, 16), 32), np.sort(a, None)
    assert_same(found[0, :15], 3 * flat)
    assert_same(found[1, :15], flat[::-1])
    assert_same(found[2].reshape(4, 16)[:3, :5], a.cumsum().reshape(3, 5))
    assert divmod(found[3, 0] - 16, 16) == np.unravel_index(a[::-1].argmin(), a.shape)
    assert_same(found[4, :3], np.sort(a.max(1)))
    assert_same(found[5, :5], np.sort(PADDING - a[2]))
    assert found[6, 0] == np.sort(a[2])[:4].argmax()


@ib.function
def compose(first, second):
    """Composes two functions of the form `a * x + b`, which is not commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@not_on_cpu
def test_general_scans(backend):
    def function(t, k):
        signs = ib.tile.where(t > 0, 1, -1)
        return (
            ib.tile.scan(compose, (signs, t))[1],
            ib.tile.scan(compose, (signs, t), axis=0, reverse=True)[1],
            ib.tile.scan(lambda a, b: a + b, t * 0 + ib.i8(100), 1),
            ib.tile.scan(max, t, 0),
            signs.cumprod(0),
        )

    def serial(line):
        return list(itertools.accumulate(line, lambda x, b: (x if b > 0 else -x) + b))

    a = data((3, 61), "i1")
    found = results(backend, function, a, (4, 64), 32).reshape(-1, 4, 64)[:, :3, :61]
    assert_same(found[0], [serial(row) for row in a.tolist()])
    assert_same(found[1].T, [serial(column[::-1])[::-1] for column in a.T.tolist()])
    assert_same(found[2], np.full(a.shape, 100).cumsum(1))
    assert_same(found[3], np.maximum.accumulate(a))
    assert_same(found[4], np.where(a > 0, 1, -1).cumprod(0))


def test_gathers_check_all_but_padding(backend):
    @ib.kernel
    def kernel(out, a, indices):
        at, row = ib.tiles(indices, 32)[0] - 1, ib.tiles(a[1], 8)[0]
        ib.tiles(out, 32)[0] = row[at] + 10 * a[0, at]

    a, out = np.arange(12).reshape(2, 6), np.zeros(4, np.int64)
    backend.grid(kernel, 1, 32)(out, a, np.array([6, 1, 3, 3]))
    assert_same(out, (a[1] + 10 * a[0])[[5, 0, 2, 2]])
    with out_of_bounds("row[at]", 8, (8,)):
        backend.grid(kernel, 1, 32)(out, a, np.array([1, 9]))
    with out_of_bounds("a[0, at]", 6, (2, 6)):
        backend.grid(kernel, 1, 32)(out, a, np.array([1, 7]))


def test_an_element_is_added_once_and_found_indices_need_no_check(backend):
    @ib.kernel(strict=True)
    def kernel(out, a, k):
        t = ib.tiles(a, 64)[0]
        ib.atomic_add(out, 0, t[t.argmax()])
        ib.atomic_add(out, 1, t[k])
        ib.atomic_add(out, 2, t[t.argsort()][1])
        ib.atomic_add(out, 3, t[ib.thread_id()])

    a, out = np.arange(64, 0, -1), np.zeros(4, np.int64)
    backend.grid(kernel, 1, 32)(out, a, 4)
    assert_same(out, [64, 60, 2, a[:32].sum()])


def test_a_block_prints_a_tile_once_as_numpy_does(backend, capsys):
    @ib.kernel
    def kernel(a):
        t = ib.tiles(a, (32, 32))[0, 0]
        print("{t}", t, f"{t[0, :4] > 1} and {ib.block_id():02}", ib.i8(t[:2, :2]))

    a = np.arange(1024, dtype=np.float32).reshape(32, 32) / 2
    backend.grid(kernel, 1, 64)(a)
    assert capsys.readouterr().out == f"{{t}} {a} {a[0, :4] > 1} and 00 {np.int8(a[:2, :2])}\n"


def test_large_tiles_need_little_shared_memory_and_f32_no_f64(assembler):
    @ib.kernel(strict=True)
    def kernel(out, a):
        t = ib.tiles(a, 16384)[0]
        out.store(np.sort(t)[::-1] + ib.tile.scan(lambda x, y: math.hypot(x, y), t))

    a = np.zeros(16384, np.float32)
    ptx = kernel.tiled(1024).ptx(ib.partition(a.copy(), (16384,)), a, capability=75)
    assert re.findall(r"\.shared .*\[(\d+)\]", ptx) == ["16384"] and ".f64" not in ptx
    assembler.assemble(ptx, 75)
