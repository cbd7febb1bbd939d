"""Partitioned arguments. A piece has no check, so all rests on what the launch verifies."""

import itertools
from typing import Any

import numpy as np
import pytest
from harness import assert_same, out_of_bounds

import inbounds as ib
from inbounds.frontend.specs import ArraySpec
from inbounds.runtime.launch.partitions import fit_to_tiles, tile_mismatch_conditions


@ib.kernel
def mark(out):
    place = 0
    for at in out.index:
        place = place * 100 + at
    out.store(out.load() + place + 1)


def marks(shape, tile_shape):
    sizes = (1,) * (len(shape) - len(tile_shape)) + tile_shape
    places = [at // size for at, size in zip(np.indices(shape), sizes, strict=True)]
    return sum(place * 100**k for k, place in enumerate(places[::-1])) + 1


@pytest.mark.parametrize(
    ("tile_shape", "shapes"),
    [((32,), [(2, 3, 33), (1, 1, 1), (2, 0, 7)]), ((64, 1), [(2, 9 * 64 + 1, 2), (1, 3, 3)])],
    ids=["rows", "bands"],
)
def test_each_tile_goes_to_one_block(block_backend, tile_shape, shapes):
    for shape in shapes:
        out = np.zeros(shape, np.int32)
        block_backend.tiled(mark, 32)(ib.partition(out, tile_shape))
        assert_same(out, marks(shape, tile_shape))


@pytest.mark.parametrize("tile_shape", [(4,), (2, 4), (64, 1), (2, 64, 4)], ids=str)
def test_a_strict_kernel_takes_any_array_with_as_many_tiles(tile_shape):
    @ib.kernel(strict=True)
    def copy(out, a):
        out.store(ib.tiles(a, out.tile_shape)[out.index])

    for shape in (1, 1, 1), (3, 130, 9), (2, 1100, 1):
        out = ib.partition(np.zeros(shape), tile_shape)
        assert copy.tiled(32).explain(out, np.zeros(shape)).at_launch == 3
        with pytest.raises(ib.LaunchError, match="it is strict"):
            copy.tiled(32).explain(out, np.zeros(shape)[:, :0])


def test_eight_axes():
    @ib.kernel
    def copy(out, a):
        out.store(a.load())

    a = np.arange(384.0).reshape(2, 2, 2, 2, 2, 2, 2, 3)
    out = np.zeros_like(a)
    with ib.settings.override(interpret=True):
        copy.tiled(32)(ib.partition(out, (2,) * 8), ib.partition(a, (2,) * 8))
    assert_same(out, a)


@ib.kernel
def corners(out, sums, x):
    sums.store(out.load(padding=1).sum(axis=1))
    ib.barrier()
    if ib.thread_id() == 0:
        out[len(out) - 1, x] = out.shape[1]


def test_a_piece_is_a_view_that_ends_at_its_own_edge(block_backend):
    out, sums, launch = np.full((6, 5), 2), np.zeros(6, np.int64), block_backend.tiled(corners, 32)
    launch(ib.partition(out, (4, 8)), ib.partition(sums, 4), 4)
    assert sums.tolist() == [13] * 6
    assert (np.argwhere(out != 2).tolist(), out[3, 4]) == ([[3, 4], [5, 4]], 5)
    with out_of_bounds("out[len(out) - 1, x]", 5, (4, 5)):
        launch(ib.partition(out[:4], (4, 8)), ib.partition(sums[:4], 4), 5)


@ib.kernel
def add(out, other):
    out.store(out.load() + other.load())


@ib.kernel
def fill(out, values):
    out.store(len(values))


@pytest.mark.parametrize("policy", ["release", "debug", "in_place"])
def test_the_grid_must_be_that_of_every_partition(policy):
    out, kernel = ib.partition(np.zeros((4, 8)), (2, 4)), ib.kernel(add.__wrapped__, checks=policy)
    for blocks in 0, 3, 5, (4, 2), (2, 2):
        with pytest.raises(ib.LaunchError, match="one block for each tile of out"):
            kernel[blocks, 32](out, ib.partition(np.ones((4, 8)), (2, 4)))
    for shape in (2, 16), (4, 9), (4, 4), (4, 0):
        with pytest.raises(ib.LaunchError, match="as many tiles of other as of out"):
            kernel.tiled(32)(out, ib.partition(np.ones(shape), (2, 4)))
    assert not out.array.any()


def test_nothing_may_overlap_a_partition():
    a = np.zeros(64)
    for other in a, a[31:], [a[:1]], ib.partition(a[16:48], 16):
        with pytest.raises(ib.LaunchError, match="it is partitioned, but `values` overlaps it"):
            fill.tiled(32)(ib.partition(a[:32], 16), other)
    with pytest.raises(ib.LaunchError, match="the kernel writes to it"):
        fill.tiled(32)(ib.partition(np.lib.stride_tricks.as_strided(a, (32,), (0,)), 16), a[32:])
    assert not a.any()
    fill.tiled(32)(ib.partition(a[:32], 16), a[32:])
    assert a.tolist() == [32] * 32 + [0] * 32


def test_an_array_may_interleave_with_a_partition():
    a = np.zeros((4, 32))
    for _ in range(4):  # No fast path may come of these that would let an overlap pass.
        fill.tiled(32)(ib.partition(a[:, :16], 16), a[:, 16:])
    assert a.tolist() == [[4] * 16 + [0] * 16] * 4
    with pytest.raises(ib.LaunchError, match="it is partitioned, but `values` overlaps it"):
        fill.tiled(32)(ib.partition(a[:, :16], 16), a[:, 15:31])


@pytest.mark.parametrize(
    ("array", "tile_shape", "match"),
    [
        (np.zeros(8), 3, "powers of two"),
        (np.zeros(8), 0, "powers of two"),
        (np.zeros(8), -4, "powers of two"),
        (np.zeros(8), (), "powers of two"),
        (np.zeros(8), (2, 2), "1 to 1 extents"),
        (np.zeros(8), 2.0, "an array and the shape of a tile"),
        ([np.zeros(8)], 2, "is not an array"),
    ],
)
def test_what_cannot_be_partitioned(array, tile_shape, match):
    with pytest.raises(ib.LaunchError, match=match):
        ib.partition(array, tile_shape)


def test_tiled_needs_a_partition():
    with pytest.raises(ib.LaunchError, match="has none"):
        fill.tiled()(np.zeros(8), np.zeros(8))


@ib.struct
class Outputs:
    piece: Any


def test_tiled_finds_a_partition_in_a_struct():
    @ib.kernel
    def kernel(outputs):
        outputs.piece.store(1)

    a = np.zeros(40)
    kernel.tiled(32)(Outputs(ib.partition(a, 16)))
    assert a.all()


def test_a_partition_is_examined_at_each_launch():
    a = np.zeros(64)
    out = ib.partition(a, 16)
    for _ in range(4):
        fill[4, 32](out, np.zeros(1))
    a.resize(48, refcheck=False)
    with pytest.raises(ib.LaunchError, match="one block for each tile"):
        fill[4, 32](out, np.zeros(2))
    fill.tiled(32)(values=np.zeros(3), out=out)
    assert a.tolist() == [3] * 48


def test_the_shape_of_a_tile_is_part_of_the_cache_key(tmp_path):
    with ib.settings.override(cache=True, cache_dir=tmp_path):
        for size in 4, 8, 4:
            out = np.zeros(16, np.int32)
            ib.kernel(mark.__wrapped__).tiled(32)(ib.partition(out, size))
            assert_same(out, marks((16,), (size,)))


def test_ops_and_graphs(device):
    first, second = ib.zeros(40, np.float64, device), ib.zeros(100, np.float64, device)
    ones = ib.partition(ib.to_device(np.ones(48), device), 16)
    op = add.tiled(32).op(ib.partition(first, 16), ones)
    op.sync()
    with ib.graph(device) as graph:
        graph.record(op)
    (launch,) = graph.launches
    for out, match in [
        (ib.partition(second, 16), "one block for each tile"),
        (ib.partition(second[:32], 16), "one block for each tile"),
        (ones, "overlaps it"),
    ]:
        with pytest.raises(ib.LaunchError, match=match):
            launch.update(out=out)
    graph.launch().sync()
    launch.update(out=ib.partition(second[:33], 16))
    graph.launch().sync()
    assert first.numpy().tolist() == [2] * 40
    assert second.numpy().tolist() == [1] * 33 + [0] * 67


@pytest.mark.parametrize(("first", "width"), [(0, 64), (1, 64), (0, 63), (4, 32)])
def test_only_aligned_rows_lose_the_code_for_single_elements(first, width):
    @ib.kernel
    def kernel(out, a, shift: ib.Const):
        out.store(ib.tiles(a[:, shift:], out.tile_shape)[out.index])

    a = ib.empty((8, 72), np.float32)[:, first : first + width]
    piece = ib.partition(ib.empty((8, 16), np.float32), (8, 16))
    for shift in (0, 2, 4):
        has_single_loads = "ld.global.nc.b32" in kernel.tiled(32).ptx(piece, a, shift)
        assert has_single_loads == any(each % 4 for each in (first, width, shift))


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_fast_path_takes_just_the_layouts_that_its_code_was_made_for(rank):
    shapes, steps = (itertools.product(each, repeat=rank) for each in ((0, 1, 4, 6, 8), (0, 4, 16, 24)))
    layouts = list(itertools.product((64, 68), shapes, steps))
    fits = [fit_to_tiles(*layout, 4, 8) for layout in layouts]
    names = ([f"{name}[{axis}]" for axis in range(rank)] for name in ("shape", "strides"))
    variables = "address", *names
    for axis, width in set(fits):
        spec = ArraySpec(ib.f32, rank, False, True, axis, width)
        conditions = ", ".join(tile_mismatch_conditions(*variables, spec, 8))
        refuses = eval(f"lambda address, shape, strides: any([{conditions}])")
        assert [refuses(*layout) for layout in layouts] == [fit != (axis, width) for fit in fits]


def test_rows_as_long_as_the_tile_have_no_edge_but_others_keep_theirs(device):
    @ib.kernel
    def kernel(out, a):
        out.store(ib.tiles(a, out.tile_shape, padding=-1)[out.index] + ib.f32(a.shape[1]))

    for columns, width in [(128, 128), (128, 124), (124, 128), (128, 132), (128, 128)] * 2:
        a = np.arange(3 * width, dtype=np.float32).reshape(3, width)
        whole = ib.zeros((3, 136), np.float32, device)
        arguments = ib.partition(whole[:, :columns], 128), ib.to_device(a, device)
        kernel.tiled(32)(*arguments)
        expected = np.pad(a, ((0, 0), (0, 8)), constant_values=-1)[:, :columns] + width
        assert np.array_equal(whole.numpy(), np.pad(expected, ((0, 0), (0, 136 - columns))))
        assert ("table" in kernel.tiled(32).ptx(*arguments)) != (columns == width == 128)
