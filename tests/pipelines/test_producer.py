"""Kernels that have a producer, on the model and on a GPU."""

import numpy as np
import pytest
from harness import out_of_bounds
from numpy.testing import assert_array_equal

import inbounds as ib
from pipelines import kernels
from pipelines.kernels import COLUMNS, DEPTH, exact, integers, product
from pipelines.model import ModelGpu

pytestmark = pytest.mark.opt_level(0)


def many(hopper):
    """An odd number of blocks that takes several rounds."""
    return 3 if isinstance(hopper, ModelGpu) else 2999


def had(hopper, **expected):
    """Asserts on the model that the latest kernel got these: a producer, clusters, bulk stores."""
    if isinstance(hopper, ModelGpu):
        roles = hopper.latest.roles
        found = {
            "producer": roles,
            "clusters": roles and roles.cluster > 1,
            "stores": roles and roles.outboxes,
        }
        assert {name: bool(found[name]) for name in expected} == expected


@pytest.mark.parametrize("threads", [128, 256])
def test_a_bad_page_raises_in_any_round_and_leaves_the_device_usable(hopper, threads):
    grid, rows = (many(hopper), 2), threads // 2
    out, queries, cache, pages = kernels.paged_arguments(2 * grid[0], rows)
    launch = hopper.grid(kernels.paged, grid, threads)
    for (x, y), k, page in ((0, 0), 0, 11), ((1, 0), 7, -1), ((grid[0] - 1, 1), 7, 1 << 30), ((2, 1), 1, 12):
        damaged = pages.copy()
        damaged[y * grid[0] + x, k] = page
        with out_of_bounds(
            "ib.tiles(cache, (COLUMNS, DEPTH))[pages[sequence, k], 0, 0]", page, (11, 1, 1)
        ) as caught:
            launch(out, queries, cache, damaged, rows)
        assert f"block ({x}, {y}), thread " in str(caught.value)
    launch(out, queries, cache, pages, rows)
    assert_array_equal(out, exact(queries, cache[pages].sum(1)))
    had(hopper, producer=True, clusters=False, stores=True)


@pytest.mark.parametrize(("threads", "rows"), [(128, 64), (256, 512)])
def test_clipped_rows_read_zeros_and_write_nothing(hopper, threads, rows):
    """A tile of 512 rows is two boxes."""
    bounds = np.int32(
        [[0, 1], [3, 20], [21, 21 + rows], [rows + 25, 2 * rows + 38], [2 * rows + 40, 2 * rows + 47]]
    )
    a, b = integers(2 * rows + 47, 24), integers(COLUMNS, 24)
    out, expected = np.full((2, len(a), COLUMNS), 99, np.float32)
    hopper.grid(kernels.segments, (2, len(bounds)), threads)(out, a, b, bounds, rows)
    for start, end in bounds:
        expected[start:end] = exact(a[start:end], b) + a[start:end][:rows, :DEPTH].sum(dtype=float)
    assert_array_equal(out, expected)
    had(hopper, producer=True, stores=True)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("columns", [8, 19, 40])
def test_stores_at_ragged_edges_leave_the_neighbours_alone(hopper, dtype, columns):
    """A bulk store writes whole vectors, so rows that end inside one are left to the threads."""
    a, b = integers(many(hopper) // 3 * 128 + 17, 40), integers(columns, 40)
    whole, expected = np.full((2, len(a) + 2, 64), 99, dtype)
    hopper.tiled(kernels.matmul, 256)(ib.partition(whole[1:-1, 8 : 8 + columns], (128, COLUMNS)), a, b)
    expected[1:-1, 8 : 8 + columns] = exact(a, b)
    assert_array_equal(whole, expected)
    had(hopper, clusters=True, stores=columns % 8 == 0)


@pytest.mark.parametrize("threads", [128, 256, 512])
def test_a_rotated_loop_with_any_number_of_iterations_and_blocks(hopper, threads):
    for blocks, steps in (1, 0), (1, 1), (2, 2), (many(hopper), 5):
        q, (k, v) = integers(blocks * threads // 2 - 1, 16), integers(2, 80, 16)[:, : 16 * steps]
        out, signs = np.ones(q.shape, np.float32), np.repeat((-1) ** np.arange(steps)[::-1], 16)
        hopper.tiled(kernels.attention, threads)(ib.partition(out, (threads // 2, 16)), q, k, v)
        assert_array_equal(out, exact(exact(q, k) * signs, v.T))
    had(hopper, producer=True, clusters=threads > 128)


VIEWS = {
    "rows from an offset": (lambda a: a[1, 3:], True),
    "a middle axis": (lambda a: a[:, 5], True),
    "swapped outer axes": (lambda a: a.swapaxes(0, 1)[2], True),
    "transposed": (lambda a: a[1].T, True),
    "columns from an offset": (lambda a: a[0, :, 8:], False),
    "fewer columns": (lambda a: a[0, :, :8], False),
    "every other row": (lambda a: a[0, ::2], False),
    "reversed rows": (lambda a: a[0, ::-1], False),
    "merged axes": (lambda a: a.reshape(-1, a.shape[2]), False),
    "split rows": (lambda a: a.reshape(-1, 8), False),
    "through bytes": (lambda a: a.view(np.uint8)[1].view(np.float16), False),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_tile_of_a_view_is_the_view_s_own(hopper, name):
    view, is_copied_in_bulk = VIEWS[name]
    in_kernel = ib.function(view)

    @ib.kernel
    def kernel(out, a, b):
        out.store(product(in_kernel(a), b, 64, 0, 0))

    a, out = integers(3, 24, 24), np.zeros((64, COLUMNS), np.float32)
    part, b = view(a)[:64], integers(COLUMNS, 32)
    hopper.tiled(kernel, 128)(ib.partition(out, out.shape), a, b)
    assert_array_equal(out[: len(part)], exact(part, b[:, : part.shape[1]]))
    assert not out[len(part) :].any()
    had(hopper, producer=is_copied_in_bulk)


def test_an_argument_whose_rows_are_all_one(hopper):
    a, b = np.broadcast_to(integers(40), (300, 40)), integers(COLUMNS, 40)
    out = np.zeros((300, COLUMNS), np.float32)
    hopper.tiled(kernels.matmul, 256)(ib.partition(out, (128, COLUMNS)), a, b)
    assert_array_equal(out, exact(a, b))
    had(hopper, producer=True)


@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_tile_that_the_previous_iteration_may_have_written_is_not_fetched_early(hopper, is_aliased):
    @ib.kernel
    def kernel(out, a, b):
        left, right = ib.tiles(a, (64, 16)), ib.tiles(b, (16, 16))
        for k in range(min(len(left), len(right), len(out) // 64)):
            ib.tiles(out, (64, 16))[k, 0] = left[k, 0] @ right[k, 0]
            ib.barrier()

    whole, b = integers(5 * 64, 16), np.tile(np.roll(np.eye(16, dtype="f2"), 1, 1), (4, 1))
    a = whole[:-64] if is_aliased else whole[:-64].copy()
    expected = [np.roll(a[:64], k + 1, 1) for k in range(4)] if is_aliased else np.roll(a, 1, 1)
    hopper.grid(kernel, 1, 128)(whole[64:], a, b)
    assert_array_equal(whole[64:], np.reshape(expected, a.shape))
    had(hopper, producer=not is_aliased, stores=False)


def test_a_factor_is_as_it_was_loaded_though_its_array_is_then_written(hopper):
    @ib.kernel
    def kernel(out, a, b):
        total, left = ib.tile.zeros(out.tile_shape, ib.f32), ib.tiles(a, (64, 16))
        for y in ib.tile.pipeline(ib.tiles(b, (16, 16))[:, 0]):
            x = left[0, 0]
            left[0, 0] = x + 1
            total = ib.matmul(x, y, total)
        out.store(total)

    a, b, out = integers(64, 16), integers(3, 16, 16), np.zeros((64, 16), np.float32)
    expected = sum(exact(a + k, each.T) for k, each in enumerate(b))
    hopper.tiled(kernel, 128)(ib.partition(out, out.shape), a, b.reshape(-1, 16))
    assert_array_equal(out, expected)
    had(hopper, producer=True)


def test_a_kernel_prints_and_reads_its_grid(hopper, capsys):
    @ib.kernel
    def kernel(out, a, b):
        out.store(product(a, b, 128, *out.index) * (12 / ib.grid_size(0)))
        if ib.thread_id() == 255:
            print(ib.block_id(), ib.grid_size())

    a, b, out = integers(3 * 128, 40), integers(COLUMNS, 40), np.zeros((3 * 128, COLUMNS), np.float32)
    hopper.tiled(kernel, 256)(ib.partition(out, (128, COLUMNS)), a, b)
    assert_array_equal(out, 4 * exact(a, b))
    assert sorted(capsys.readouterr().out.splitlines()) == ["0 3", "1 3", "2 3"]
    had(hopper, clusters=True)


def test_one_product_starts_the_sums_of_the_next_and_both_outlive_the_loop(hopper):
    @ib.kernel
    def kernel(out, a, b):
        once = twice = ib.tile.zeros(out.tile_shape, ib.i32)
        for x, y in ib.tile.pipeline(ib.tiles(a, (64, 32))[0], ib.tiles(b, (16, 32))[0]):
            once = x @ y.T
            twice = ib.matmul(x, y.T, once)
        out.store(once + twice + ib.tiles(a, (64, 32))[0, 0] @ ib.tiles(b, (16, 32))[0, 0].T)

    a, b, out = integers(64, 96, dtype="i1"), integers(16, 96, dtype="i1"), np.zeros((64, 16), np.int32)
    hopper.tiled(kernel, 128)(ib.partition(out, out.shape), a, b)
    assert_array_equal(out, 3 * exact(a[:, 64:], b[:, 64:]) + exact(a[:, :32], b[:, :32]))
    had(hopper, producer=True)


@pytest.mark.parametrize("fast_math", [False, True])
def test_the_producer_follows_only_floats_that_are_rounded_in_one_way(hopper, fast_math):
    @ib.kernel(fast_math=fast_math)
    def kernel(out, a, b, weights):
        total, k = ib.tile.zeros(out.tile_shape, ib.f32), 0
        while weights[k] * weights[0] > 1:
            total = ib.matmul(ib.tiles(a, (64, 16))[0, k], ib.tiles(b, (16, 16))[0, k].T, total)
            k += 1
        out.store(total)

    a, b, out = integers(64, 64), integers(16, 64), np.zeros((64, 16), np.float32)
    hopper.tiled(kernel, 128)(ib.partition(out, out.shape), a, b, np.float32([2, 1, 0.75, 0.25]))
    assert_array_equal(out, exact(a[:, :48], b[:, :48]))
    had(hopper, producer=not fast_math)


def test_threads_read_tiles_of_one_long_row(hopper):
    @ib.kernel
    def kernel(out, a, b, scales):
        total, rows = ib.tile.zeros(out.tile_shape, ib.f32), ib.tiles(scales, 128)[:, 0]
        for x, y, scale in ib.tile.pipeline(ib.tiles(a, (64, 16))[0], ib.tiles(b, (16, 16))[0], rows):
            total += (x @ y.T) * (scale * ib.f32(ib.tile.arange(128))).sum()
        out.store(total)

    a, b, scales = integers(64, 32), integers(16, 32), integers(2, 108, dtype="f4")
    hopper.tiled(kernel, 128)(ib.partition(out := np.zeros((64, 16), np.float32), (64, 16)), a, b, scales)
    assert_array_equal(out, exact(a * np.repeat(scales @ np.arange(108), 16), b))
    had(hopper, producer=True)
