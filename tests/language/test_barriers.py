"""Block-wide collectives, and the control flow and values that cross them."""

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib


@pytest.fixture
def backend(block_backend):
    return block_backend


@ib.function
def rotate(value):
    """Gives each thread of a block the next one's value."""
    t, slots = ib.thread_id(), ib.shared(ib.block_size(), ib.i64)
    slots[t] = value
    ib.barrier()
    value = slots[(t + 1) % len(slots)]
    ib.barrier()
    return value


@pytest.mark.parametrize("threads", [1, 7, 32, 45, 1024])
def test_a_barrier_waits_for_a_block_of_any_size(backend, threads):
    @ib.kernel
    def kernel(out):
        out[ib.block_id(), ib.thread_id()] = rotate(ib.global_id())

    out = np.zeros((2, threads), np.int64)
    backend.grid(kernel, 2, threads)(out)
    assert_same(out, np.roll(np.arange(out.size).reshape(out.shape), -1, axis=1))


def test_a_barrier_orders_global_memory(backend):
    @ib.kernel
    def kernel(out, scratch):
        t = ib.thread_id()
        before = scratch[69 - t]
        ib.barrier()
        scratch[t] = t
        ib.barrier()
        out[t] = scratch[69 - t] - before

    out = np.zeros(70, np.int64)
    backend.grid(kernel, 1, 70)(out, np.full(70, -100))
    assert_same(out, 169 - np.arange(70))


def test_a_tiled_transpose(backend):
    @ib.kernel
    def transpose(out, a):
        tile = ib.shared((6, 7), a.dtype)
        x, y = ib.thread_id(0), ib.thread_id(1)
        left, top = ib.block_id(0) * 6, ib.block_id(1) * 6
        if top + y < a.shape[0] and left + x < a.shape[1]:
            tile[y, x] = a[top + y, left + x]
        ib.barrier()
        if left + y < out.shape[0] and top + x < out.shape[1]:
            out[left + y, top + x] = tile[x, y]

    a, out = np.arange(8 * 15, dtype=np.float32).reshape(8, 15), np.zeros((15, 8), np.float32)
    backend.grid(transpose, (3, 2), (6, 6))(out, a)
    assert_same(out, a.T)


def test_a_block_with_three_axes(backend):
    @ib.kernel
    def kernel(out, a, source):
        x, y, z = ib.thread_id(0), ib.thread_id(1), ib.thread_id(2)
        cube = ib.shared((3, 4, 5), ib.i64)
        cube[z, y, x] = a[z, y, x]
        chosen = ib.block.broadcast(a[z, y, x], source)
        out[z, y, x] = cube[2 - z, 3 - y, 4 - x] + 1000 * chosen

    a, out = np.arange(60).reshape(3, 4, 5), np.zeros((3, 4, 5), np.int64)
    for source in (0, 37, 59, 60 + 8, -1):
        backend.grid(kernel, 1, (5, 4, 3))(out, a, source)
        assert_same(out, a[::-1, ::-1, ::-1] + 1000 * (source % 60))


def test_block_votes(backend):
    @ib.kernel
    def kernel(out, flags):
        b, t = ib.block_id(), ib.thread_id()
        out[b, t, 0] = ib.block.any(flags[b, t])
        out[b, t, 1] = ib.block.all(flags[b, t])

    threads = np.arange(45)
    flags = np.array([threads < 0, threads >= 0, threads == 44, threads != 44, threads == 0])
    out = np.zeros((5, 45, 2), bool)
    backend.grid(kernel, 5, 45)(out, flags)
    assert out.tolist() == [[[any(row), all(row)]] * 45 for row in flags.tolist()]


def test_successive_broadcasts_do_not_overwrite_each_other(backend):
    @ib.kernel
    def kernel(out):
        t, total = ib.thread_id(), 0
        for source in range(0, 100, 9):
            total = total * 3 + ib.block.broadcast(t * t, source)
        byte, (real, flag) = ib.block.broadcast((ib.i8(-t), (ib.f64(t) / 8, t == 70)), thread=70)
        out[t, 0], out[t, 1], out[t, 2] = total + ib.block.broadcast(t + 5), byte + real, flag

    out = np.zeros((100, 3))
    backend.grid(kernel, 1, 100)(out)
    total = sum(source**2 * 3**k for k, source in enumerate(reversed(range(0, 100, 9))))
    assert out.tolist() == [[total + 5, -70 + 70 / 8, 1]] * 100


def test_values_of_every_kind_live_across_barriers(backend):
    @ib.struct
    class State:
        count: ib.u8
        row: ib.Array

    @ib.kernel
    def kernel(out, a):
        t = ib.thread_id()
        flag, half, double, pair = a[t, 0] % 2 == 0, ib.f16(t), ib.f64(t) / 4, (t, -t)
        state = State(t, a[t, t % 3 :])
        mine = ib.local(3, ib.i32)
        for k in range(3):
            mine[k] = a[t, k]
            state.count += 100
            ib.barrier()
        neighbour = rotate(mine[t % 3])
        results = flag, half, double, pair[1], state.count, state.row[0], len(state.row), mine[2], neighbour
        for k, value in enumerate(results):
            out[t, k] = value

    a, out = np.random.default_rng(12).integers(0, 1000, (40, 3)), np.zeros((40, 9))
    backend.grid(kernel, 1, 40)(out, a)
    picks = [a[t, t % 3] for t in range(40)]
    assert out.tolist() == [
        [a[t, 0] % 2 == 0, t, t / 4, -t, (t + 300) % 256, picks[t], 3 - t % 3, a[t, 2], picks[(t + 1) % 40]]
        for t in range(40)
    ]


def test_a_load_before_a_barrier_is_not_repeated_after_it(backend):
    @ib.kernel
    def kernel(a):
        t = ib.thread_id()
        first, mirrored = a[0], a[len(a) - 1 - t]
        ib.barrier()
        a[t] = mirrored + first

    a = np.arange(1, 51)
    backend.grid(kernel, 1, 50)(a)
    assert_same(a, np.arange(51, 1, -1))


def test_uniform_control_round_barriers(backend):
    @ib.kernel
    def kernel(out, plan):
        b, t = ib.block_id(), ib.thread_id()
        if b == 2:
            return
        value = t
        for step in plan[b]:
            if step == 0:
                continue
            if step < 0:
                break
            if step % 2:
                for _ in range(step):
                    value = rotate(value)
            else:
                value = rotate(value * step)
        else:
            value = rotate(-value)
        out[b, t] = value

    plan, out = np.array([[3, 0, 2, 1], [4, 1, -1, 5], [1, 1, 1, 1]]), np.zeros((3, 35), np.int64)
    backend.grid(kernel, 3, 35)(out, plan)
    threads = np.arange(35)
    assert_same(out, [np.roll(threads * -2, -6), np.roll(threads * 4, -2), threads * 0])


def test_a_loop_ends_by_a_vote(backend):
    @ib.kernel
    def odd_even_sort(a):
        t = ib.thread_id()
        swapped = True
        while ib.block.any(swapped):
            swapped = False
            for phase in range(2):
                k = 2 * t + phase
                if k + 1 < len(a) and a[k] > a[k + 1]:
                    a[k], a[k + 1] = a[k + 1], a[k]
                    swapped = True
                ib.barrier()

    a = np.random.default_rng(13).permutation(70)
    backend.grid(odd_even_sort, 1, 35)(a)
    assert_same(a, np.arange(70))


def test_threads_may_leave_after_the_last_collective(backend):
    @ib.kernel
    def kernel(out):
        t = ib.thread_id()
        value = rotate(t)
        if t % 3 == 0:
            return
        for k in range(t):
            if k % 2:
                continue
            if k > 10:
                return
            out[t] += value

    out = np.zeros(40, np.int64)
    backend.grid(kernel, 1, 40)(out)
    assert out.tolist() == [(t + 1) % 40 * min((t + 1) // 2, 6) if t % 3 else 0 for t in range(40)]


def test_threads_may_skip_the_rest_of_an_iteration_after_its_last_collective(backend):
    @ib.kernel
    def kernel(out):
        t = ib.thread_id()
        value = t
        for k in range(4):
            value = rotate(value)
            if (t + k) % 3 == 0:
                continue
            value += 100
        out[t] = value

    out, threads = np.zeros(40, np.int64), np.arange(40)
    backend.grid(kernel, 1, 40)(out)
    expected = threads
    for k in range(4):
        expected = np.roll(expected, -1) + 100 * ((threads + k) % 3 != 0)
    assert_same(out, expected)


def test_a_helper_may_return_for_some_threads_between_barriers(backend):
    @ib.function
    def smallest_factor(n):
        for d in range(2, n):
            if n % d == 0:
                return d
        return n

    @ib.kernel
    def kernel(out):
        t = ib.thread_id()
        out[t] = rotate(smallest_factor(rotate(t + 2)))

    out = np.zeros(34, np.int64)
    backend.grid(kernel, 1, 34)(out)
    assert_same(out, np.roll([min(d for d in range(2, n + 1) if n % d == 0) for n in range(2, 36)], -2))


def test_warps_take_their_own_paths_between_barriers(backend):
    @ib.kernel
    def kernel(out, a):
        t, w = ib.thread_id(), ib.warp_id()
        partial = ib.shared(4, ib.i64)
        value = a[t]
        for _ in range(2):
            for _ in range(w):
                value = ib.warp.shuffle(value, ib.lane_id() + 1)
            total = ib.warp.sum(value)
            if ib.lane_id() == 0:
                partial[w] = total
            ib.barrier()
            if t < 32:
                prefix = ib.warp.scan(partial[t] if t < 4 else 0)
                if t < 4:
                    partial[t] = prefix
            ib.barrier()
            value += partial[w]
            ib.barrier()
        out[t] = value

    a, out = np.random.default_rng(14).integers(0, 100, 128), np.zeros(128, np.int64)
    backend.grid(kernel, 1, 128)(out, a)
    warps = a.reshape(4, 32)
    for _ in range(2):
        warps = np.array([np.roll(warp, -w) for w, warp in enumerate(warps)])
        warps += warps.sum(axis=1).cumsum()[:, None]
    assert_same(out, warps.ravel())


def test_a_tiled_matrix_product(backend):
    @ib.kernel
    def matmul(out, a, b):
        x, y = ib.thread_id(0), ib.thread_id(1)
        row, column = ib.global_id(1), ib.global_id(0)
        left, right = ib.shared((4, 4), ib.f32), ib.shared((4, 4), ib.f32)
        total = 0.0
        for start in range(0, a.shape[1], 4):
            left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
            ib.barrier()
            for k in ib.unroll(range(4)):
                total = ib.fma(left[y, k], right[k, x], total)
            ib.barrier()
        out[row, column] = total

    rng = np.random.default_rng(15)
    a, b = (rng.integers(1, 9, shape).astype(np.float32) for shape in [(8, 12), (12, 4)])
    out = np.zeros((8, 4), np.float32)
    backend.grid(matmul, (1, 2), (4, 4))(out, a, b)
    assert_same(out, a @ b)
