"""Computing with tiles, and keeping them in variables."""

import math
from typing import Any

import numpy as np
import pytest
from harness import BACKENDS, assert_same, out_of_bounds, raises_at

import inbounds as ib

pytestmark = pytest.mark.opt_level(1)


@pytest.fixture
def backend(block_backend):
    return block_backend


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-99, 100, shape).astype(dtype)


@ib.kernel
def on_tiles(outs, function: ib.Const, shapes: ib.Const, arrays, numbers):
    """Each array is one tile, and each result goes to the corner of an array."""
    tiles = tuple(ib.tiles(a, shape)[(0,) * a.ndim] for a, shape in zip(arrays, shapes, strict=True))
    for out, tile in zip(outs, function(*tiles, *numbers), strict=True):
        ib.tiles(out, tile.shape)[(0,) * out.ndim] = tile


def results(backend, threads, function, like, arrays, numbers=()):
    outs = tuple(np.zeros_like(each, order="C") for each in like)
    backend.grid(on_tiles, 1, threads)(outs, function, tuple(a.shape for a in arrays), arrays, numbers)
    return outs


def check(backend, threads, function, expected, arrays, numbers=()):
    for actual, wanted in zip(
        results(backend, threads, function, expected, arrays, numbers), expected, strict=True
    ):
        assert_same(actual, wanted)


def operators(a, row, column, n):
    mask = (a > row) & ~(column == a) | (row < 0)
    return a * row - column[:, 0][:, None] * n, -a // 7 ^ abs(row) << 2, mask, row.T[:, None] % 5 + column.T


def test_operators_broadcast(backend):
    arrays = integers(8, 16), integers(16), integers(8, 1)
    check(backend, 64, ib.function(operators), operators(*arrays, 3), arrays, (3,))


@ib.function
def types(octets, halves, words):
    wide, product = octets * octets, halves * halves
    assert (wide.dtype, product.dtype, (words / 2).dtype) == (ib.i32, ib.f16, ib.f64)
    return wide, product, ib.u8(words), words.astype(ib.bf16), ib.tile.where(words < 0, octets, 0.5)


def test_elements_have_the_types_of_numbers(backend):
    octets, halves, words = integers(32, dtype=np.uint8), integers(32, dtype=np.float16), integers(32) * 16
    expected = [octets.astype(int) ** 2, (halves * halves).astype(float), words % 256, words.astype(float)]
    check(backend, 32, types, [*expected, np.where(words < 0, octets, 0.5)], (octets, halves, words))


@ib.function
def maths(x, y):
    return (
        math.exp(x / 50) + math.hypot(x, y) * math.sin(y) + ib.fma(x, y, 1) + max(x, y, 0) - min(x, 2) ** 2,
    )


def test_math_functions_against_float64(backend):
    arrays = integers(4, 16, dtype=np.float32), integers(16, dtype=np.float32) / 8
    x, y = (each.astype(np.float64) for each in arrays)
    expected = np.exp(x / 50) + np.hypot(x, y) * np.sin(y) + x * y + 1
    expected += np.maximum(np.maximum(x, y), 0) - np.minimum(x, 2) ** 2
    np.testing.assert_allclose(results(backend, 32, maths, [expected], arrays)[0], expected, 1e-6, 1e-4)


@ib.function
def formulas(a, n):
    rows, columns = ib.tile.arange(8)[:, None], ib.tile.arange(16)
    chain = ib.tile.arange(1) + ib.tile.full((2, 1, 1), n, ib.i32)
    for _ in ib.unroll(range(150)):
        chain = chain + 1
    return ib.tile.where(rows < columns, a, rows - columns), (rows * 100 + columns).T + a.T, chain + rows


def test_tiles_that_are_computed_from_their_coordinates(backend):
    a, (rows, columns) = integers(8, 16), np.indices((8, 16))
    expected = (
        np.where(rows < columns, a, rows - columns),
        (rows * 100 + columns + a).T,
        [rows[:, :1] + 157] * 2,
    )
    check(backend, 32, formulas, expected, (a,), (7,))


@ib.function
def reductions(a):
    total = ib.tile.full(1, a.sum() + a.T.max())
    return a.sum(axis=0), a.max(axis=-1, keepdims=True), a.T.min(axis=1), (a > 0).sum(axis=1), total


@pytest.mark.parametrize(
    ("shape", "threads", "dtype"),
    [((4, 2), 64, np.int8), ((4, 128), 128, np.float16), ((2, 8, 8), 64, np.int64)],
)
def test_reductions(backend, shape, threads, dtype):
    a = integers(*shape, dtype=dtype)
    x = a.astype(np.float64)
    expected = x.sum(0), x.max(-1, keepdims=True), x.T.min(1), (x > 0).sum(1), [x.sum() + x.max()]
    check(backend, threads, reductions, expected, (a,))


@pytest.mark.gpu
@pytest.mark.parametrize("threads", [32, 256, 1024])
@pytest.mark.parametrize("shape", [(1, 1), (2, 1024), (64, 64), (512, 2), (8, 16, 32)], ids=str)
def test_reductions_of_large_tiles_and_blocks(shape, threads):
    test_reductions(BACKENDS["cuda"], shape, threads, np.float32)


@ib.function
def float_reductions(a, gaps):
    return a.sum(axis=1), gaps.min(axis=1), gaps.max(axis=1)


def test_every_device_adds_in_one_order_and_skips_nans(backend):
    a = np.random.default_rng(0).standard_normal((2, 128), np.float32)
    gaps = np.array([[math.nan, 2, -3, math.nan], [math.nan] * 4], np.float32)
    sums = a
    while sums.shape[1] > 1:
        sums = sums[:, ::2] + sums[:, 1::2]
    check(backend, 64, float_reductions, ([*sums[:, 0]], [-3, math.nan], [2, math.nan]), (a, gaps))


@ib.struct
class Running:
    total: Any
    count: ib.i32 = 0

    def add(self, tile):
        self.total += tile
        self.count += 1


@ib.function
def larger(a, b):
    if ib.block.broadcast(a.sum() > b.sum()):
        return a
    return b.T


@ib.function
def control(a, b, n):
    running, turned = Running(ib.tile.zeros((8, 8), ib.i32)), a
    formula = ib.tile.arange(8) + 1 if n > 2 else ib.tile.arange(8) * 2
    for k in range(n):
        turned = turned.T + formula
        if k == 1:
            continue
        running.add(larger(turned, b))
        if k == 3:
            break
    return running.total * running.count, turned, (a.shared(), b.T, a + b)[n % 3]


def test_tiles_pass_through_branches_loops_helpers_and_structs(backend):
    a, b = integers(2, 8, 8)
    b += (a.sum() - b.sum()) // 64 + 8
    for n in 0, 2, 7:
        terms, turned = [], a
        for _ in range(min(n, 4)):
            turned = turned.T + (np.arange(8) + 1 if n > 2 else np.arange(8) * 2)
            terms.append(turned if turned.sum() > b.sum() else b.T)
        del terms[1:2]
        expected = sum(terms, 0 * a) * len(terms), turned, (a, b.T, a + b)[n % 3]
        check(backend, 32, control, expected, (a, b), (n,))


@ib.kernel
def delayed_sum(out, a, other, n, stages: ib.Const):
    grid = ib.tiles(a, (8, 8)) if n else ib.tiles(other, (8, 8))
    before = total = ib.tile.zeros((8, 8), ib.i32)
    for tile in ib.tile.pipeline(grid[0], stages=stages):
        total, before = 2 * total + before, tile
    out.store(total - before)


@pytest.mark.parametrize("stages", [2, 3])
def test_a_tile_outlives_its_stage_of_a_pipeline(backend, stages):
    out, a, other = np.zeros((8, 8), np.int32), integers(8, 32), integers(8, 16)
    backend.tiled(delayed_sum, 32)(ib.partition(out, (8, 8)), a, other, 1, stages)
    assert_same(out, 4 * a[:, :8] + 2 * a[:, 8:16] + a[:, 16:24] - a[:, 24:])
    backend.tiled(delayed_sum, 32)(ib.partition(out, (8, 8)), a, other, 0, stages)
    assert_same(out, other[:, :8] - other[:, 8:])


@ib.function
def look_up(index, table):
    return -1 if index < 0 else table[index]


@ib.kernel
def gather(out, table, index, divisors):
    found = ib.tile.map(look_up, ib.tiles(index, 128, -1)[0], table)
    quotients = found // ib.tiles(divisors, 128)[0]
    out.store(quotients - quotients.max())


def test_an_element_faults_like_a_number_and_the_block_does_not_hang(backend):
    out, table, index, divisors = np.zeros(99, np.int32), integers(100), integers(99), np.full(128, 3)
    launch = backend.tiled(gather, 64)
    with out_of_bounds("table[index]", 100, (100,)):
        launch(ib.partition(out, 128), table, np.append(index, np.int32(100)), divisors)
    with raises_at(ib.DivisionError, "found // ib.tiles(divisors, 128)[0]"):
        launch(ib.partition(out, 128), table, index, divisors[:127])
    launch(ib.partition(out, 128), table, index, divisors)
    quotients = np.where(index < 0, -1, table[index]) // 3
    assert_same(out, quotients - quotients.max())


@ib.function
def count_and_draw(index, counts):
    return ib.atomic_add(counts, index, 1)


def test_a_helper_that_writes_runs_once_for_each_element(backend):
    """Both tiles have elements that several threads hold."""

    @ib.kernel
    def kernel(out, counts, a):
        tile = ib.tiles(a, (16, 32))[0, 0]
        ib.tile.map(count_and_draw, ib.tile.arange(2) + 16, counts)
        drawn = ib.tile.map(count_and_draw, tile.max(axis=1, keepdims=True), counts)
        ib.tiles(out, tile.shape)[0, 0] = tile * 0 + drawn

    out, counts = np.zeros((16, 32), np.int32), np.arange(18, dtype=np.int32) * 10
    backend.grid(kernel, 1, 64)(out, counts, np.indices((16, 32), np.int32)[0])
    assert_same(counts, np.arange(18) * 10 + 1)
    assert_same(out, np.indices((16, 32))[0] * 10)


def test_elements_that_are_constants_still_have_one_type(backend):
    """Every thread holds all four rows, so the helper is called on constants."""

    @ib.kernel
    def kernel(out):
        rows = ib.tile.arange(4)[:, None] + ib.tile.zeros((4, 128), ib.i32)
        mixed = ib.tile.map(lambda row: ib.f64(row) if row == 3 else 0.1, rows)
        ib.tiles(out, (128, 4))[0, 0] = mixed.T

    out = np.zeros((128, 4))
    backend.grid(kernel, 1, 32)(out)
    assert_same(out, np.tile([0.1, 0.1, 0.1, 3], (128, 1)))


def test_a_helper_cannot_give_constant_elements_different_types():
    @ib.kernel
    def kernel(out):
        rows = ib.tile.arange(4)[:, None] + ib.tile.zeros((4, 128), ib.i32)
        mixed = ib.tile.map(lambda row: ib.f64(row) if row == 3 else ib.u8(row), rows)
        ib.tiles(out, (128, 4))[0, 0] = mixed.T

    with pytest.raises(ib.CompileError, match="f64 on one path and u8 on another"):
        kernel[1, 32](np.zeros((128, 4)))


def test_an_update_of_a_helpers_tile_is_not_lost_in_silence():
    @ib.function
    def accumulate(total, tile):
        total += tile

    @ib.kernel
    def kernel(out, x):
        total = ib.tiles(x, 32)[0]
        accumulate(total, total)
        ib.tiles(out, 32)[0] = total

    with pytest.raises(ib.CompileError, match="nothing reads `total`; return the result"):
        kernel[1, 32](np.zeros(32), np.ones(32))
