"""Loading and storing tiles. Their elements have no checks, so the guard bytes matter most here."""

import math

import numpy as np
import pytest
from harness import assert_same, out_of_bounds, raises_at

import inbounds as ib

pytestmark = pytest.mark.opt_level(1)

TABLE = ib.table(np.arange(100, 140, dtype=np.int16))


@pytest.fixture
def backend(block_backend):
    return block_backend


def numbered(*shape, dtype=np.int32):
    return (np.arange(math.prod(shape)) % 101 + 1).reshape(shape).astype(dtype)


def padded(a, shape, padding=0):
    return np.pad(a, [(0, n - own) for n, own in zip(shape, a.shape, strict=True)], constant_values=padding)


def layouts(dtype):
    """Views with unit stride along their rows, so that one kernel takes them all."""
    for rows, columns, pitch, skew in [
        (9, 32, 32, 0),  # vectors
        (4, 20, 32, 0),  # vectors, up to a ragged edge
        (5, 19, 32, 0),  # a row ends within a vector
        (3, 16, 17, 0),  # only the first row is aligned
        (3, 16, 32, 1),  # none is
        (1, 1, 1, 0),
        (0, 5, 5, 0),
        (5, 0, 1, 0),
    ]:
        yield numbered(rows + 1, pitch, dtype=dtype)[:rows, skew : skew + columns]
    yield numbered(6, 16, dtype=dtype)[::-2]


@ib.kernel
def pad_and_clip(wide, clipped, a, shape: ib.Const, padding: ib.Const):
    grid = ib.tiles(a, shape, padding)
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            tile = grid[i, j]
            ib.tiles(wide, shape)[i, j] = tile
            ib.tiles(clipped, shape)[i, j] = tile == 0 if a.dtype == bool else tile + 1


def check_padding_and_clipping(backend, a, clipped, shape, padding):
    wide = np.zeros([-(-extent // size) * size for extent, size in zip(a.shape, shape, strict=True)], a.dtype)
    backend.grid(pad_and_clip, 1, 32)(wide, clipped, a, shape, padding)
    assert_same(wide, padded(a, wide.shape, padding))
    assert_same(clipped, ~a if a.dtype == bool else a + 1)


@pytest.mark.parametrize(
    ("dtype", "shape", "padding"),
    [(np.uint8, (8, 16), 255), (np.float32, (8, 16), -math.inf), (np.float64, (4, 16), -0.0)],
)
def test_loads_are_padded_and_stores_are_clipped(backend, dtype, shape, padding):
    for a, clipped in zip(layouts(dtype), layouts(dtype), strict=True):
        check_padding_and_clipping(backend, a, clipped, shape, padding)


def test_a_tile_with_fewer_elements_than_the_block_has_threads(backend):
    check_padding_and_clipping(backend, numbered(3, 5) % 3 == 0, np.zeros((3, 5), bool), (2, 4), True)


def test_any_strides(backend):
    for view in (lambda a: a.T, lambda a: a[::-1, ::-3], lambda a: a[1::2, ::2]):
        a, clipped = (view(numbered(18, 10, dtype=np.float16)) for _ in range(2))
        check_padding_and_clipping(backend, a, clipped, (8, 16), math.nan)
    repeated = np.broadcast_to(np.float16(3), (9, 5))
    check_padding_and_clipping(backend, repeated, np.zeros((5, 9), np.float16).T, (8, 16), math.nan)


@ib.kernel
def move(out, a, i, j, k):
    ib.tiles(out, (64,))[k] = ib.tiles(a, (64,))[i, j]


def test_a_tile_that_lies_wholly_outside_is_a_fault(backend):
    out, a, launch = np.zeros(65, np.int32), numbered(3, 129), backend.grid(move, 1, 32)
    for i, j in [(3, 0), (-1, 0), (0, 3), (0, -1), (0, 2**58), (0, -(2**63))]:
        with out_of_bounds("ib.tiles(a, (64,))[i, j]", i or j, (3, 3)):
            launch(out, a, i, j, 0)
    with out_of_bounds("ib.tiles(a, (64,))[i, j]", 0, (3, 0)):
        launch(out, a[:, :0], 0, 0, 0)
    with out_of_bounds("ib.tiles(out, (64,))[k]", 2, (2,)):
        launch(out, a, 0, 0, 2)
    assert not out.any()
    launch(out, a, 2, 2, 1)
    assert out.tolist() == [0] * 64 + [a[2, 128]]


@ib.kernel
def last_tile(out, a, i):
    out[0] = len(ib.tiles(a, 64))
    out[1] = ib.tiles(a, 64)[i].sum()


def test_the_tiles_of_the_longest_array_are_counted_without_wrapping(backend):
    out, a = np.zeros(2, np.int64), np.broadcast_to(np.uint8(1), 2**63 - 1)
    backend.grid(last_tile, 1, 32)(out, a, 2**57 - 1)
    assert out.tolist() == [2**57, 63]
    with out_of_bounds("ib.tiles(a, 64)[i]", -(2**60), (2**57,)):
        backend.grid(last_tile, 1, 32)(out, a, -(2**60))


@ib.kernel
def parts_of_a_grid(out, a, low, high):
    grid, rows = ib.tiles(a, (4, 8)), ib.tiles(out, (4, 8))
    across = down = ib.tile.zeros(grid.tile_shape, grid.dtype)
    for tile in grid[-1, low:high]:
        across += tile
    for row in grid[:, 1:]:
        down += row[0]
    rows[0, 0], rows[1, 0], rows[2, 0] = across, down, len(grid[:, low:high][0])


def test_slices_and_iteration(backend):
    out, a, launch = np.zeros((12, 8), np.int32), numbered(6, 27), backend.grid(parts_of_a_grid, 1, 32)
    tiles = padded(a, (8, 32)).reshape(2, 4, 4, 8).swapaxes(1, 2)
    for low, high in [(0, 4), (1, 3), (3, 4), (4, 4), (0, 0)]:
        launch(out, a, low, high)
        assert_same(out, np.vstack([tiles[1, low:high].sum(0), tiles[:, 1].sum(0), [[high - low] * 8] * 4]))
    for low, high in [(0, 5), (-1, 2), (3, 2)]:
        with raises_at(ib.BoundsError, "grid[-1, low:high]", shape=(2, 4)):
            launch(out, a, low, high)
    with out_of_bounds("row[0]", 0, (0,)):
        launch(out, a[:, :8], 0, 0)


@ib.kernel
def through_shared(out, files):
    cells = ib.shared((5, 12), ib.i32)
    ib.tiles(cells, (8, 16))[0, 0] = ib.tiles(files[ib.block_id()], 16)[0] + ib.tiles(TABLE, 8, 9)[4][:, None]
    ib.barrier()
    if ib.thread_id() < 5:
        cells[ib.thread_id(), 11] *= 2
    ib.barrier()
    ib.tiles(out, (16, 8))[ib.block_id(), 0, 0] = ib.tiles(cells.T, (16, 8), -1)[0, 0]


def test_tiles_of_shared_arrays_tables_and_lists_mix_with_code_for_threads(backend):
    out, files = np.zeros((2, 13, 6), np.int32), [numbered(7), numbered(40)]
    backend.grid(through_shared, 2, 64)(out, files)
    for own, file in zip(out, files, strict=True):
        cells = padded(file[:12], (12,)) + np.arange(132, 137)[:, None]
        cells[:, 11] *= 2
        assert_same(own, padded(cells.T, own.shape, -1))


@ib.kernel
def update_in_place(a, size: ib.Const):
    grid = ib.tiles(a, (size, size))
    grid[0, 0] += 200.5
    grid[0, 0] = grid[0, 0].T
    grid[0, 0] *= ib.tile.arange(size)


@pytest.mark.parametrize("size", [4, 16])
def test_accesses_to_one_tile_take_effect_in_order(backend, size):
    a = numbered(size - 1, size - 1, dtype=np.int16)
    expected = (a + 200).T * np.arange(size - 1)
    backend.grid(update_in_place, 1, 64)(a, size)
    assert_same(a, expected)


def fates(report):
    return report.proved, report.at_launch, report.hoisted, report.in_place


def test_a_tile_has_one_check_for_each_axis():
    @ib.kernel
    def by_block(out, a):
        ib.tiles(out, (32, 32))[ib.block_id(), 0] = ib.tiles(a, (32, 32))[ib.block_id(), 1, 0]

    @ib.kernel
    def by_index(out, a, index):
        for k in range(len(index)):
            ib.tiles(out, (32, 32))[0, 0] += ib.tiles(a, (32, 32))[0, index[k], k]

    out, a = np.zeros((64, 32)), np.zeros((2, 64, 64))
    assert fates(by_block[2, 64].explain(out, a)) == (0, 5, 0, 0)
    assert fates(by_index[1, 64].explain(out, a, np.zeros(2, int))) == (1, 4, 0, 1)


def test_iterating_and_partitions_have_no_checks():
    @ib.kernel
    def kernel(out, a):
        total = out.load()
        for row in ib.tiles(a, (8, 8)):
            for tile in row:
                total += tile
            for tile in ib.tile.pipeline(row):
                total += tile
        out.store(total)

    assert kernel.tiled(32).explain(ib.partition(np.zeros((9, 9)), (8, 8)), np.zeros((20, 20))).checks == ()


def test_grids_whose_paddings_are_the_two_zeros_do_not_merge():
    @ib.kernel
    def kernel(a, n):
        ib.tiles(a, 4)[0] = (ib.tiles(a, 4, 0.0) if n else ib.tiles(a, 4, -0.0))[0]

    with pytest.raises(ib.CompileError, match="on one path"):
        kernel[1, 32](np.zeros(3), 0)


def test_grids_and_methods_of_older_values_pass_through_branches_and_loops(backend):
    @ib.kernel
    def kernel(out, a, n):
        tile = ib.tiles(a, 4)[0]
        while True:
            grid, state = ib.tiles(a, 4, 1), (tile.sum, 0)
            break
        for _ in range(n):
            grid, state = ib.tiles(a, 4, 1), (state[0], state[1] + 1)
        ib.tiles(out, 4)[0] = grid[0] + state[0]() + state[1]

    out = np.zeros(4, np.int32)
    backend.grid(kernel, 1, 32)(out, numbered(3), 1)
    assert_same(out, [8, 9, 10, 8])
