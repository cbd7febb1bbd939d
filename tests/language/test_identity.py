"""Which threads a launch runs, and what each knows of its position."""

import numpy as np
import pytest
from harness import frames, out_of_bounds

import inbounds as ib


@pytest.mark.parametrize("shape", [(1,), (257,), (3, 300), (70, 1), (2, 3, 5), (2, 1, 3, 2)], ids=str)
def test_forall_runs_each_index_once(backend, shape):
    @ib.kernel
    def kernel(visits, ids):
        index = tuple(ib.global_id(axis) for axis in range(visits.ndim))
        ib.atomic_add(visits, index, 1)
        for axis, position in enumerate(index):
            ids[axis][index] = position

    visits, ids = np.zeros(shape, np.int32), np.zeros((len(shape), *shape), np.int64)
    backend.forall(kernel, shape)(visits, ids)
    assert (visits == 1).all()
    assert (ids == np.indices(shape)).all()


def test_forall_takes_more_rows_than_a_cuda_grid_has(backend):
    @ib.kernel
    def kernel(out):
        y, x = ib.global_id(0), ib.global_id(1)
        out[y, x] += y * 2 + x

    rows = len(backend.thin(np.empty(70_000)))
    out = np.zeros((rows, 2), np.int32)
    backend.forall(kernel, out.shape)(out)
    assert (out.ravel() == np.arange(out.size)).all()


def test_a_forall_block_is_256_indices(backend):
    @ib.kernel
    def kernel(out):
        ids = ib.block_id(), ib.thread_id(), ib.block_size(), ib.grid_size(), ib.warp_id(), ib.lane_id()
        for k, value in enumerate(ids):
            out[ib.global_id(), k] = value

    out = np.zeros((300, 6), np.int64)
    backend.forall(kernel, 300)(out)
    assert out.tolist() == [[i // 256, i % 256, 256, 2, i % 256 // 32, i % 32] for i in range(300)]


@pytest.mark.parametrize(
    ("blocks", "threads"), [(3, 70), ((2, 3), (5, 9)), ((2, 1, 3), (4, 3, 5)), (1, 1024)], ids=str
)
def test_grid_identities(backend, blocks, threads):
    @ib.kernel
    def kernel(out):
        row = out[ib.global_id(2), ib.global_id(1), ib.global_id(0)]
        for axis in ib.unroll(range(3)):
            row[axis] += ib.thread_id(axis)
            row[3 + axis] += ib.block_id(axis)
            row[6 + axis] += ib.block_size(axis)
            row[9 + axis] += ib.grid_size(axis=axis)
        row[12], row[13] = ib.warp_id(), ib.lane_id()

    grid, block = (np.pad(np.ravel(s), (0, 3 - np.size(s)), constant_values=1) for s in (blocks, threads))
    out = np.zeros((*(grid * block)[::-1], 14), np.int64)
    backend.grid(kernel, blocks, threads)(out)
    for index in np.ndindex(out.shape[:3]):
        block_id, thread_id = np.divmod(index[::-1], block)
        number = thread_id[0] + block[0] * (thread_id[1] + block[1] * thread_id[2])
        assert out[index].tolist() == [*thread_id, *block_id, *block, *grid, *divmod(number, 32)]


def test_an_empty_launch_runs_nothing(backend):
    @ib.kernel
    def kernel(out):
        out[5] = 1

    out = np.zeros(1)
    for launch in (
        backend.forall(kernel, 0),
        backend.forall(kernel, (3, 0)),
        backend.grid(kernel, 0, 32),
        backend.grid(kernel, (2, 0), 32),
    ):
        launch(out)
    with out_of_bounds("out[5]", 5, (1,)):
        backend.grid(kernel, 1, 32)(out)


def test_a_fault_names_its_block_and_thread(backend):
    @ib.kernel
    def gather(out, src, index):
        i = ib.global_id()
        out[i] = src[index[i]]

    index = np.arange(512)
    index[300] = 1000
    args = np.zeros(512), np.zeros(1000), index
    for launch, position in [
        (backend.forall(gather, 512), "block 1, thread 44"),
        (backend.grid(gather, 8, 64), "block 4, thread 44"),
    ]:
        with out_of_bounds("src[index[i]]", 1000, (1000,)) as caught:
            launch(*args)
        lines = str(caught.value).splitlines()
        assert lines[0] == "index 1000 is out of bounds for axis 0 of `src` with shape (1000,)"
        assert f"in gather ({position}, {ib.device(backend.device)})" in lines[1]
        assert frames(caught.value)[0].underlined == "src[index[i]]"


def by_range(y):
    for i in range(ib.global_id(), len(y), ib.grid_size() * ib.block_size()):
        y[i] += 1


def by_while(y):
    i = ib.block_id() * ib.block_size() + ib.thread_id()
    while i < len(y):
        y[i] += 1
        i += ib.block_size() * ib.grid_size()


def two_at_a_time(y):
    width = 2 * ib.block_size()
    for start in range(ib.block_id() * width, len(y), ib.grid_size() * width):
        for i in range(start + ib.thread_id(), min(start + width, len(y)), ib.block_size()):
            y[i] += 1


def in_chunks(y):
    chunk = -(-len(y) // (ib.grid_size() * ib.block_size()))
    for i in range(ib.global_id() * chunk, min((ib.global_id() + 1) * chunk, len(y))):
        y[i] += 1


def by_blocks(y):
    for block in range(ib.block_id(), len(y), ib.grid_size()):
        if (i := block * ib.block_size() + ib.thread_id()) < len(y):
            y[i] += 1


def divided_twice(y):
    chunk = ((len(y) - 1) // ib.block_size() + ib.grid_size()) // ib.grid_size()
    for i in range(ib.global_id() * chunk, min((ib.global_id() + 1) * chunk, len(y))):
        y[i] += 1


def test_a_warp_stride_loop_under_forall_visits_every_element(backend):
    @ib.kernel
    def kernel(y):
        for row in range(ib.global_id() // 32, len(y) // 32, ib.grid_size() * ib.block_size() // 32):
            y[32 * row + ib.lane_id()] += 1

    for threads in (96, 512):
        backend.forall(kernel, threads)(y := np.zeros(1024, np.int32))
        assert (y == 1).all()


@pytest.mark.parametrize("function", [by_range, by_while, two_at_a_time, in_chunks, divided_twice, by_blocks])
def test_a_grid_stride_loop_under_forall_visits_every_element(backend, function):
    kernel = ib.kernel(function)
    for threads in (3, 300):
        y = np.zeros(700, np.int32)
        backend.forall(kernel, threads)(y)
        assert (y == 1).all()


def test_a_block_stride_loop_under_forall_needs_whole_blocks(backend):
    @ib.kernel
    def kernel(y):
        for x in range(ib.thread_id(), y.shape[1], ib.block_size()):
            y[ib.block_id(), x] += 1

    y = np.zeros((2, 300), np.int32)
    backend.forall(kernel, 512)(y)
    with pytest.raises(ib.LaunchError, match="a multiple of 256 threads"):
        backend.forall(kernel, 300)(y)
    assert (y == 1).all()
