"""Warp operations."""

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib

LANES = np.arange(32)


@pytest.fixture
def backend(block_backend):
    return block_backend


def random_warps(dtype):
    rng = np.random.default_rng(8)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 100, (4, 32)).astype(dtype)
    if dtype == "bool":
        return rng.random((4, 32)) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (4, 32), dtype, endpoint=True)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
)
def test_shuffles_move_every_type(backend, dtype):
    @ib.kernel
    def kernel(out, a):
        w, lane = ib.global_id() // 32, ib.lane_id()
        value = a[w, lane]
        out[0, w, lane] = ib.warp.shuffle(value, lane * 5 + 3)
        out[1, w, lane] = ib.warp.shuffle_xor(value, 9)
        out[2, w, lane] = ib.warp.shuffle_up(value, 3)
        out[3, w, lane] = ib.warp.shuffle_down(value, 30)
        out[4, w, lane] = ib.warp.broadcast(value)
        out[5, w, lane] = ib.warp.broadcast(value, 17)

    a, out = random_warps(dtype), np.zeros((6, 4, 32), dtype)
    backend.grid(kernel, 2, 64)(out, a)
    up, down = np.where(LANES >= 3, LANES - 3, LANES), np.where(LANES < 2, LANES + 30, LANES)
    sources = [(LANES * 5 + 3) % 32, LANES ^ 9, up, down, [0] * 32, [17] * 32]
    assert_same(out, [a[:, source] for source in sources])


def test_lanes_count_modulo_32(backend):
    @ib.kernel
    def kernel(out, n):
        lane = ib.lane_id()
        out[0, lane] = ib.warp.shuffle(lane, lane + n)
        out[1, lane] = ib.warp.shuffle_xor(lane, n)
        out[2, lane] = ib.warp.broadcast(lane, n)

    out = np.zeros((3, 32), np.int64)
    for n in (0, 31, 32, 37, -1, 2**40 + 2):
        backend.grid(kernel, 1, 32)(out, n)
        assert_same(out, [(LANES + n) % 32, (LANES ^ n) % 32, [n % 32] * 32])


def test_past_the_edge_a_lane_keeps_its_value(backend):
    @ib.kernel
    def kernel(out, deltas):
        lane = ib.lane_id()
        out[0, lane] = ib.warp.shuffle_up(lane, deltas[lane])
        out[1, lane] = ib.warp.shuffle_down(lane, deltas[lane])

    out = np.zeros((2, 32), np.int64)
    for deltas in (LANES * 0, LANES * 0 + 31, LANES * 7 % 32):
        backend.grid(kernel, 1, 32)(out, deltas)
        sources = np.array([LANES - deltas, LANES + deltas])
        assert_same(out, np.where((sources >= 0) & (sources < 32), sources, LANES))


def test_tuples_and_structs_are_shuffled_whole(backend):
    @ib.struct
    class Pair:
        key: ib.u8
        weight: ib.f64

    @ib.kernel
    def kernel(out):
        lane = ib.lane_id()
        mine = Pair(lane, lane / 4)
        other = ib.warp.shuffle_xor(mine, 1)
        a, (b, c) = ib.warp.broadcast((lane, (lane > 3, mine.weight)), 6)
        for k, value in enumerate((mine.key, other.key, other.weight, a, b, c)):
            out[lane, k] = value

    out = np.zeros((32, 6))
    backend.grid(kernel, 1, 32)(out)
    assert out.tolist() == [[lane, lane ^ 1, (lane ^ 1) / 4, 6, 1, 1.5] for lane in range(32)]


def test_votes(backend):
    @ib.kernel
    def kernel(out, flags):
        w, lane = ib.warp_id(), ib.lane_id()
        flag = flags[w, lane]
        for k, value in enumerate((ib.warp.ballot(flag), ib.warp.any(flag), ib.warp.all(flag))):
            out[w, lane, k] = value

    flags = np.array([LANES * 0, LANES + 1, LANES == 31, LANES, LANES % 3 * 256], np.int32)
    out = np.zeros((5, 32, 3), np.int64)
    backend.grid(kernel, 1, 160)(out, flags)
    for votes, row in zip(out.tolist(), flags.tolist(), strict=True):
        assert votes == [[sum(bool(flag) << lane for lane, flag in enumerate(row)), any(row), all(row)]] * 32


@ib.kernel
def sum_and_scan(out, a):
    w, lane = ib.global_id() // 32, ib.lane_id()
    out[0, w, lane] = ib.warp.sum(a[w, lane])
    out[1, w, lane] = ib.warp.scan(a[w, lane])


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("bool", "int32"), ("uint8", "int32"), ("int32", "int32"), ("uint32", "uint32"), ("int64", "int64")],
)
def test_integer_sums_and_scans_wrap(backend, dtype, result):
    a, out = random_warps(dtype), np.zeros((2, 4, 32), np.int64)
    backend.grid(sum_and_scan, 2, 64)(out, a)
    prefixes = a.cumsum(axis=1, dtype=result)
    assert_same(out, [prefixes[:, [31] * 32], prefixes])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_sums_and_scans_have_one_order(backend, dtype):
    a, out = random_warps(dtype), np.zeros((2, 4, 32), dtype)
    backend.grid(sum_and_scan, 2, 64)(out, a)
    total, prefixes = a, a.copy()
    while total.shape[1] > 1:
        total = np.add(*np.split(total, 2, axis=1))
    for distance in (1, 2, 4, 8, 16):
        prefixes[:, distance:] = prefixes[:, distance:] + prefixes[:, :-distance]
    assert_same(out, [total[:, [0] * 32], prefixes])


def test_sync_orders_a_warps_memory(backend):
    @ib.kernel
    def kernel(out):
        w, lane = ib.warp_id(), ib.lane_id()
        ring = ib.shared((2, 32), ib.i64)[w]
        value = ib.thread_id()
        for _ in range(w + 2):
            ring[lane] = value
            ib.warp.sync()
            value = ring[(lane + 1) % 32]
            ib.warp.sync()
        out[w, lane] = value

    out = np.zeros((2, 32), np.int64)
    backend.grid(kernel, 1, 64)(out)
    assert_same(out, [(LANES + 2) % 32, 32 + (LANES + 3) % 32])


def test_warps_take_their_own_paths(backend):
    @ib.kernel
    def kernel(out, a):
        w, lane = ib.warp_id(), ib.lane_id()
        if w == 3:
            return
        value, trips = a[w, lane], 0
        while ib.warp.any(value > 0):
            trips += 1
            if lane % 3:
                value -= 1
            if ib.warp.sum(value) % 2:
                continue
            value = ib.warp.shuffle_xor(value, 1) // 2
            if trips >= 6 + w:
                break
        out[w, lane] = value * 100 + trips

    a, out = np.random.default_rng(9).integers(0, [[3], [50], [5000], [9]], (4, 32)), np.zeros((4, 32), int)
    backend.grid(kernel, 1, 128)(out, a)
    for w, value in enumerate(a[:3]):
        trips = 0
        while (value > 0).any():
            trips += 1
            value = value - (LANES % 3 > 0)
            if value.sum() % 2 == 0:
                value = value[LANES ^ 1] // 2
                if trips >= 6 + w:
                    break
        assert_same(out[w], value * 100 + trips)
    assert not out[3].any()


def test_lanes_meet_again_after_diverging(backend):
    @ib.kernel
    def kernel(out):
        lane = ib.lane_id()
        total = 0
        for k in range(lane):
            if k == 20:
                break
            total += k
        out[lane] = ib.warp.scan(total)

    out = np.zeros(32, np.int64)
    backend.grid(kernel, 1, 32)(out)
    assert_same(out, np.cumsum([sum(range(min(lane, 20))) for lane in range(32)]))


def test_a_helper_returns_early_for_a_whole_warp(backend):
    @ib.function
    def first_lane_with(values, wanted):
        for start in range(0, len(values), 32):
            if found := ib.warp.ballot(values[start + ib.lane_id()] == wanted):
                return start + ib.ctz(found)
        return -1

    @ib.kernel
    def kernel(out, values, wanted):
        out[ib.thread_id()] = first_lane_with(values, wanted[ib.warp_id()])

    out = np.zeros(96, np.int64)
    backend.grid(kernel, 1, 96)(out, np.arange(128) // 2, np.array([50, 999, 3]))
    assert_same(out, np.repeat([100, -1, 6], 32))


def test_warps_of_a_block_with_several_axes(backend):
    @ib.kernel
    def kernel(out, a):
        x, y, z = ib.thread_id(0), ib.thread_id(1), ib.thread_id(2)
        if y != z:
            out[z, y, x] = ib.warp.sum(a[z, y, x]) * 100 + ib.warp_id()

    a = np.random.default_rng(10).integers(0, 100, (2, 2, 64))
    out = np.zeros_like(a)
    backend.grid(kernel, 1, (64, 2, 2))(out, a)
    expected = np.repeat(a.reshape(8, 32).sum(axis=1) * 100 + np.arange(8), 32).reshape(a.shape)
    expected[0, 0] = expected[1, 1] = 0
    assert_same(out, expected)


def test_compaction_by_ballot(backend):
    @ib.kernel
    def kernel(out, a):
        lane, count = ib.lane_id(), 0
        for start in range(0, len(a), 32):
            keep = start + lane < len(a) and a[start + lane] > 0
            mask = ib.warp.ballot(keep)
            if keep:
                out[count + ib.popcount(mask & (1 << lane) - 1)] = a[start + lane]
            count += ib.popcount(mask)

    a = np.random.default_rng(11).integers(-5, 5, 100)
    out = np.zeros((a > 0).sum(), np.int64)
    backend.grid(kernel, 1, 32)(out, a)
    assert_same(out, a[a > 0])
