"""Atomics and stores in tile code happen once for each real element, and once for a block's number."""

import numpy as np
import pytest
from harness import assert_same, raises_at, refused

import inbounds as ib


@pytest.fixture
def backend(block_backend):
    return block_backend


@ib.function
def as_loaded(a):
    return ib.tiles(a, (16, 16))[0, 0]


@ib.function
def computed(a):
    return ib.tile.where(as_loaded(a) < 0, 0, as_loaded(a) * 2 // 2 + ib.tile.zeros(16, ib.i32))


@ib.function
def transposed_and_mapped(a):
    return ib.tile.map(lambda value: value, as_loaded(a).T)


@ib.function
def merged(a):
    tile = ib.tile.zeros((16, 16), ib.i32)
    for _ in range(len(a) % 2):
        tile += as_loaded(a)
    return tile if len(a) else as_loaded(a)


@ib.function
def pipelined(a):
    tile = ib.tile.zeros((16, 16), ib.i32)
    for each in ib.tile.pipeline(ib.tiles(a, (16, 16))[0, :]):
        tile = each
    return tile


@ib.kernel
def count(counts, a, load: ib.Const):
    ib.tile.map(lambda i: ib.atomic_add(counts, i, 1), load(a))


@pytest.mark.parametrize("load", [as_loaded, computed, transposed_and_mapped, merged, pipelined])
def test_padding_never_reaches_an_atomic(backend, load):
    counts, a = np.zeros(4, np.int32), np.arange(55, dtype=np.int32).reshape(5, 11) % 4
    backend.grid(count, 1, 64)(counts, a, load)
    assert_same(counts, np.bincount(a.ravel()))


def test_padding_of_any_operand_is_left_out_of_stores(backend):
    @ib.function
    def scatter(index, value, out):
        out[index] = value
        return value

    @ib.kernel
    def kernel(out, values):
        ib.tile.map(scatter, ib.tile.arange(16), ib.tiles(values, 16, padding=7)[0], out)

    out = np.full(16, -1)
    backend.grid(kernel, 1, 64)(out, np.arange(5))
    assert out.tolist() == [*range(5), *[-1] * 11]


def test_sums_and_products_are_as_long_as_their_longest_part(backend):
    @ib.kernel
    def kernel(sums, cells, rows, a, b):
        total = ib.tile.zeros(32, ib.i32)
        for tile in ib.tiles(sums[1], 32):
            total += tile
        ib.tile.map(lambda j, value: ib.atomic_add(sums[0], j, value), ib.tile.arange(32), total)
        product = ib.tiles(a, (16, 16))[0, 0] @ ib.tiles(b, (16, 16))[0, 0]
        ib.tile.map(lambda value: ib.atomic_add(cells, 0, 1), product)
        ib.tile.map(lambda value: ib.atomic_add(rows, 0, 1), product.sum(axis=1))

    sums, cells, rows = np.int32([[0] * 40, [1] * 40]), np.zeros(1, np.int32), np.zeros(1, np.int32)
    backend.grid(kernel, 1, 32)(sums, cells, rows, np.ones((5, 3), np.float16), np.ones((3, 7), np.float16))
    assert (sums[0].tolist(), cells[0], rows[0]) == ([2] * 8 + [1] * 24 + [0] * 8, 35, 5)


def test_a_helper_with_a_collective_cannot_skip_padding(backend):
    @ib.kernel
    def kernel(out, a):
        ib.tile.map(lambda value: ib.atomic_add(out, 0, ib.warp.sum(value)), ib.tiles(a, 32)[0])

    out = np.zeros(1, np.int32)
    backend.grid(kernel, 1, 32)(out, np.ones(32, np.int32))
    assert out[0] == 32 * 32
    with raises_at(ib.AssertError, "ib.tile.map", "without padding"):
        backend.grid(kernel, 1, 32)(out, np.ones(30, np.int32))
    with refused("ib.tile.map", "an element for every thread"):
        backend.grid(kernel, 1, 64)(out, np.ones(32, np.int32))


@pytest.mark.parametrize("threads", [32, 128])
def test_a_reduced_number_is_added_once_for_the_block(backend, threads):
    @ib.kernel
    def kernel(out, tickets, x):
        tile = ib.tiles(x, 128)[ib.block_id()]
        total = tile.sum()
        ib.atomic_add(out, 0, total)
        if total > 0:
            ib.atomic_add(out, 1, 2 * total + x[0])
        ib.atomic_add(out, 1 + tile.max(), 1)
        for _ in range(3):
            ib.atomic_add(out, 3, ib.block.broadcast(total))
        tickets[ib.global_id()] = ib.atomic_add(out, 4, total)

    out, tickets = np.zeros(5, np.int32), np.zeros((2, threads), np.int32)
    backend.grid(kernel, 2, threads)(out, tickets.reshape(-1), np.ones(256, np.int32))
    assert out.tolist() == [256, 514, 2, 768, 256]
    assert sorted(tickets.tolist()) == [[0] * threads, [128] * threads]


def test_floats_of_any_kind_leave_an_atomic_to_one_thread(backend):
    @ib.kernel
    def kernel(out, x, y, scale):
        y[ib.thread_id()] *= scale
        t = ib.tiles(x, 32)[0]
        sums = t.sum(), t.sum() * scale, (t * scale).sum(), float(t.sum()), ib.f64(t).sum(), t[3], t.any()
        for k, value in enumerate((*sums, ib.tile.full(1, 3, ib.i32).sum())):
            ib.atomic_add(out, k, value)
        if t.sum() * scale > 1:
            ib.barrier()

    out = np.zeros(8, np.float32)
    backend.grid(kernel, 1, 64)(out, np.ones(32, np.float32), np.ones(64, np.float32), 0.5)
    assert out.tolist() == [32, 16, 16, 32, 32, 1, 1, 3]


def test_atomics_of_single_threads_and_elements_stay_as_written(backend):
    @ib.kernel
    def kernel(out, x):
        tile, t = ib.tiles(x, 128)[0], ib.thread_id()
        total = tile.sum()
        if t == 5:
            ib.atomic_add(out, 0, total)
        ib.atomic_add(out, 1, total * t)
        ib.atomic_add(out, 2, 1)
        ib.tile.map(lambda value: ib.atomic_add(out, 3, total), tile)

    out = np.zeros(4, np.int32)
    backend.grid(kernel, 1, 64)(out, np.ones(128, np.int32))
    assert out.tolist() == [128, 128 * sum(range(64)), 64, 128 * 128]


def test_a_count_that_only_a_tile_decides_is_refused():
    @ib.kernel
    def kernel(out, x):
        if ib.tiles(x, 128)[0].max() > 0:
            ib.atomic_add(out, 0, 1)

    with refused("ib.atomic_add(out, 0, 1)", r"if ib.thread_id\(\) == 0"):
        kernel[1, 64](np.zeros(1, np.int32), np.ones(128, np.int32))


@ib.kernel
def scatter(out, m, counts, places, order, values):
    at, tile = ib.tiles(order, 16, padding=-1)[0], ib.tiles(values, 16)[0]
    out[at] = tile
    m[at[:, None], ib.tile.arange(4)] = 1
    ib.barrier()
    m[at, 2] += tile
    ib.atomic_max(counts, at % 2, tile)
    ib.tiles(places, 16)[0] = ib.atomic_add(counts, 2 + at % 2, 1)


def test_scatters_skip_padding(backend):
    order, values = np.array([6, 0, 3, 2, 5]), np.arange(10, 15, dtype=np.int32)
    out, m, counts, places = np.zeros(7), np.zeros((7, 4), np.int16), np.zeros(4, np.int32), np.zeros(5, int)
    backend.grid(scatter, 1, 64)(out, m, counts, places, order, values)
    assert_same(out, [11, 0, 13, 12, 0, 14, 10])
    assert_same(m, (out > 0)[:, None] + out[:, None] * [0, 0, 1, 0])
    assert_same(counts, [13, 14, 3, 2])
    assert [sorted(places[order % 2 == odd]) for odd in (0, 1)] == [[0, 1, 2], [0, 1]]
    for order[1] in (7, -1):
        with raises_at(ib.BoundsError, "out[at]", f"index {order[1]} is out of bounds"):
            backend.grid(scatter, 1, 64)(out, m, counts, places, order, values)
