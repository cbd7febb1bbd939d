"""Element access, and the ways in which a check could let a bad index through or stop a good one."""

import numpy as np
import pytest
from harness import out_of_bounds

import inbounds as ib

LAYOUTS = {
    "contiguous": lambda a: a[:4],
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[1::2, ::3],
    "reversed": lambda a: a[::-1, ::-2],
    "window": lambda a: a[2:5, 1:4],
    "column": lambda a: a[:, 3:4],
}


@ib.kernel
def read(out, a, k):
    out[0] = a[k]


@ib.kernel
def write(a, k):
    a[k] = 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_read_and_write(backend, layout):
    @ib.kernel
    def kernel(out, a):
        y, x = ib.global_id(0), ib.global_id(1)
        out[y, x] = a[y][x] + 100

    source, target, expected = np.arange(42).reshape(6, 7), np.zeros((6, 7), np.int16), np.zeros((6, 7))
    view = LAYOUTS[layout]
    backend.forall(kernel, view(source).shape)(view(target), view(source))
    view(expected)[...] = view(source) + 100
    assert (target == expected).all()


def test_one_kernel_meets_changing_strides(backend):
    a, out = np.arange(12), np.zeros(1, np.int64)
    for view in (a, a[::2], a[::-1], a[1:], np.broadcast_to(a[7:8], 5), a):
        backend.forall(read, 1)(out, view, 3)
        assert out[0] == view[3]


def test_eight_axes(backend):
    @ib.kernel
    def kernel(out, a, k):
        out[0] = a[1, 0, k, 1, 0, 1, 0, k]
        out[1] = a[1, 1][k, 0, 1][1, 1, 0]

    a, out = np.arange(256).reshape((2,) * 8), np.zeros(2, np.int64)
    backend.forall(kernel, 1)(out, a, 1)
    assert out.tolist() == [0b10110101, 0b11101110]


def test_an_array_without_axes(backend):
    @ib.kernel
    def kernel(out, a):
        out[()] = a[()] + a.size

    out = np.zeros((), np.int64)
    backend.forall(kernel, 1)(out, np.array(41))
    assert out == 42


def test_array_attributes(backend):
    @ib.kernel
    def kernel(out, a):
        depth, _, _ = a.shape
        for k, value in enumerate((len(a), depth, a.shape[-1], a.size, a.ndim, *a.T.shape, a[0].size)):
            out[k] = value

    out = np.zeros(9, np.int64)
    backend.forall(kernel, 1)(out, np.zeros((2, 3, 5)))
    assert out.tolist() == [2, 2, 5, 30, 3, 5, 3, 2, 15]


@pytest.mark.parametrize("k", [5, 6, -1, -5, 2**31, 2**32, 2**32 + 2, -(2**32), 2**61, 2**63 - 1, -(2**63)])
def test_a_bad_index_is_reported_as_given(backend, k):
    a = np.zeros(5)
    with out_of_bounds("a[k]", k, (5,), axis=0) as caught:
        backend.forall(read, 1)(np.zeros(1), a, k)
    assert isinstance(caught.value, IndexError)
    assert caught.value.filename == __file__
    with out_of_bounds("a[k]", k, (5,)):
        backend.forall(write, 1)(a, k)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "uint64"])
def test_indices_of_every_type(backend, dtype):
    info, a, out = np.iinfo(dtype), np.arange(200), np.zeros(1, np.int64)
    good = min(info.max, 199)
    backend.forall(read, 1)(out, a, info.dtype.type(good))
    assert out[0] == good
    for bad in {info.min or 200, -1 if info.min else info.max}:
        with out_of_bounds("a[k]", bad, (200,)):
            backend.forall(read, 1)(out, a, info.dtype.type(bad))


def test_an_empty_array_has_no_element_zero(backend):
    with out_of_bounds("a[k]", 0, (0,)):
        backend.forall(write, 1)(np.zeros(0), 0)


def test_each_axis_is_checked_alone(backend):
    @ib.kernel
    def kernel(a, y, x):
        a[y, x] = 1

    a = np.zeros((3, 5))
    # Each of these has a flat offset inside the array.
    for y, x, index, axis in [(0, 5, 5, 1), (1, -1, -1, 1)]:
        with out_of_bounds("a[y, x]", index, (3, 5), axis=axis):
            backend.forall(kernel, 1)(a, y, x)
    with out_of_bounds("a[y, x]", 3, (5, 3), axis=1):
        backend.forall(kernel, 1)(a.T, 0, 3)
    with out_of_bounds("a[y, x]", 3, (3, 5), axis=0):
        backend.forall(kernel, 1)(a, 3, 0)


def test_a_negative_number_in_the_subscript_counts_from_the_end(backend):
    @ib.kernel
    def kernel(a):
        a[-1, -3] = a[0, -1]

    a = np.arange(8).reshape(2, 4)
    backend.forall(kernel, 1)(a)
    assert a.tolist() == [[0, 1, 2, 3], [4, 3, 6, 7]]
    with out_of_bounds("a[-1, -3]", -3, (2, 2), axis=1):
        backend.forall(kernel, 1)(np.zeros((2, 2), np.int64))


def test_a_computed_negative_constant_does_not_count_from_the_end(backend):
    @ib.kernel
    def kernel(a):
        for k in ib.unroll(range(2)):
            a[k] = a[k - 1]

    with out_of_bounds("a[k - 1]", -1, (4,)):
        backend.forall(kernel, 1)(np.zeros(4))


def test_an_unused_load_is_still_checked(backend):
    @ib.kernel
    def kernel(a, k):
        _ = a[k]

    with out_of_bounds("a[k]", 4, (4,)):
        backend.forall(kernel, 1)(np.zeros(4), 4)


def test_a_wrap_is_not_hidden_by_a_later_clamp(backend):
    @ib.kernel
    def kernel(a):
        i = ib.i32(ib.global_id())
        a[max(i * -2_000_000_000, i)] = 1

    with out_of_bounds("a[max(i * -2_000_000_000, i)]", 2**32 - 4_000_000_000, (3,)):
        backend.forall(kernel, 3)(np.zeros(3))


def test_a_remainder_is_never_negative(backend):
    @ib.kernel
    def kernel(wrapped, ring, a):
        i = ib.global_id()
        wrapped[i] = a[ib.i32(i) * 2_000_000_000 % 1000]
        ring[i] = a[(i - 1) % len(a)]

    wrapped, ring = np.zeros(3, np.int64), np.zeros(3, np.int64)
    backend.forall(kernel, 3)(wrapped, ring, np.arange(1000))
    assert wrapped.tolist() == [0, 0, (4_000_000_000 - 2**32) % 1000]
    assert ring.tolist() == [999, 0, 1]


def test_a_loop_is_not_judged_by_its_ends(backend):
    @ib.kernel
    def kernel(a, b, step):
        for j in range(3):
            a[ib.i32(j) * step] = 1
        for j in range(4):
            b[j % 3] = 1

    with out_of_bounds("a[ib.i32(j) * step]", -(2**31), (2,)):
        backend.forall(kernel, 1)(np.zeros(2), np.zeros(3), ib.i32(-(2**31)))
    with out_of_bounds("b[j % 3]", 2, (2,)):
        backend.forall(kernel, 1)(np.zeros(2), np.zeros(2), ib.i32(0))


def test_overflow_does_not_delete_a_check(backend):
    @ib.kernel
    def kernel(a, k):
        if k >= 0 and k + 1 < len(a):
            a[k + 1] = 1
        if k < 0 and abs(k) < len(a):
            a[abs(k)] = 1

    with out_of_bounds("a[k + 1]", -(2**63), (4,)):
        backend.forall(kernel, 1)(np.zeros(4), 2**63 - 1)
    with out_of_bounds("a[abs(k)]", -(2**63), (4,)):
        backend.forall(kernel, 1)(np.zeros(4), -(2**63))


def test_indices_from_wide_shifts_and_wild_floats_are_defined(backend):
    @ib.kernel
    def kernel(a, count, x):
        a[ib.i32(1) << count] += 1
        a[ib.i32(x)] += 10

    a = np.zeros(4, np.int32)
    backend.forall(kernel, 1)(a, 33, np.nan)
    assert a.tolist() == [11, 0, 0, 0]
    with out_of_bounds("a[ib.i32(x)]", 2**31 - 1, (4,)):
        backend.forall(kernel, 1)(a, 1, 1e30)


def test_an_access_that_does_not_run_does_not_fault(backend):
    @ib.kernel
    def kernel(out, a, wild, zero, limit):
        for _ in range(limit, zero):
            out[0] += a[wild]
        for _ in range(3):
            for _ in range(zero):
                out[0] += a[wild]
        if zero:
            out[0] += a[wild] + limit // zero
        for k in range(64):
            if k >= limit:
                continue
            out[1] += a[k]
        for k in range(64):
            if k == limit:
                break
            out[2] += a[k]
        for k in range(64):
            if k == limit:
                return
            out[3] += a[k]

    out = np.zeros(4, np.int64)
    backend.forall(kernel, 1)(out, np.arange(5), 10**12, 0, 5)
    assert out.tolist() == [0, 10, 10, 10]


def test_only_the_chosen_operand_is_evaluated(backend):
    @ib.kernel
    def kernel(out, a):
        i = ib.global_id()
        out[i, 0] = a[i] if i < len(a) else -1
        out[i, 1] = i < len(a) and a[i] > 0
        out[i, 2] = i >= len(a) or a[i] > 0
        out[i, 3] = len(a) > i < a[i]

    out = np.zeros((4, 4), np.int64)
    backend.forall(kernel, 4)(out, np.array([0, 5]))
    assert out.tolist() == [[0, 0, 0, 0], [5, 1, 1, 1], [-1, 0, 1, 0], [-1, 0, 1, 0]]


def test_a_check_inside_a_loop_that_never_ran_proves_nothing(backend):
    @ib.kernel
    def kernel(a, k, trips):
        for _ in range(trips):
            a[k] += 1
        a[k] = 2

    with out_of_bounds("a[k] = 2", 9, (4,)):
        backend.forall(kernel, 1)(np.zeros(4), 9, 0)


def test_a_stepped_loop_is_checked_at_the_indices_it_takes(backend):
    @ib.kernel
    def kernel(a, stop, top):
        for j in range(0, stop, 4):
            a[j] += 1
            a[top - j] += 10

    a = np.zeros(9, np.int64)
    backend.forall(kernel, 1)(a, 12, 8)
    assert a.tolist() == [11, 0, 0, 0, 11, 0, 0, 0, 11]
    with out_of_bounds("a[top - j]", 9, (9,)):
        backend.forall(kernel, 1)(a, 12, 9)
    with out_of_bounds("a[j]", 12, (9,)):
        backend.forall(kernel, 1)(a, 13, 8)


def test_a_merge_forgets_what_held_on_one_path(backend):
    @ib.kernel
    def kernel(a, flag, trips):
        j = 0
        a[j] = 1
        if flag:
            j = 100
        for _ in range(trips):
            a[j] = 2
            j += 3

    with out_of_bounds("a[j] = 2", 100, (4,)):
        backend.forall(kernel, 1)(np.zeros(4), True, 1)
    with out_of_bounds("a[j] = 2", 6, (4,)):
        backend.forall(kernel, 1)(np.zeros(4), False, 3)


def test_a_reloaded_index_is_checked_again(backend):
    @ib.kernel
    def kernel(a, index, alias):
        for _ in range(2):
            a[index[0]] = 1
            alias[0] = 50

    index = np.zeros(1, np.int64)
    with out_of_bounds("a[index[0]]", 50, (4,)):
        backend.forall(kernel, 1)(np.zeros(4), index, index[:])


def test_a_thread_stops_at_its_first_fault(backend):
    @ib.kernel
    def kernel(a, after, k):
        divisor = a[k]
        after[0] = 1
        a[k] = 100 // divisor

    after = np.zeros(1)
    with out_of_bounds("divisor = a[k]", 4, (4,)):
        backend.forall(kernel, 1)(np.ones(4, np.int64), after, 4)
    assert after[0] == 0


def test_every_launch_checks_its_own_grid_and_shapes(backend):
    @ib.kernel
    def kernel(tiles, source):
        tiles[ib.block_id(), ib.thread_id()] = source[ib.global_id()]

    tiles = np.zeros((3, 1))
    backend.grid(kernel, 3, 1)(tiles, np.arange(128.0))
    assert tiles.ravel().tolist() == [0, 1, 2]
    with out_of_bounds("tiles[ib.block_id(), ib.thread_id()]", 3, (3, 1), axis=0):
        backend.grid(kernel, 4, 1)(tiles, np.arange(128.0))
    with out_of_bounds("source[ib.global_id()]", 2, (2,)):
        backend.grid(kernel, 3, 1)(tiles, np.arange(2.0))


def test_many_threads_faulting_at_once_give_one_coherent_report(backend):
    @ib.kernel
    def kernel(a, b):
        i = ib.global_id()
        if i % 2:
            a[1000 + i] = 1
        else:
            b[-1000 - i] = 1

    with pytest.raises(ib.BoundsError) as caught:
        backend.grid(kernel, 64, 128)(np.zeros(3), np.zeros(5))
    error = caught.value
    i = abs(error.index) - 1000
    assert (error.index > 0, error.shape) == ((True, (3,)) if i % 2 else (False, (5,)))
    assert f"block {i // 128}, thread {i % 128}," in str(error)


def test_stores_keep_their_order(backend):
    @ib.kernel
    def kernel(out, source, mask):
        for k in range(len(source)):
            out[k & mask] = source[k]

    out = np.zeros(2, np.int32)
    backend.forall(kernel, 1)(out, np.arange(101, dtype=np.int32), 1)
    assert out.tolist() == [100, 99]


def test_arguments_may_overlap(backend):
    @ib.kernel
    def kernel(out, source):
        for k in range(len(out)):
            out[k] = source[k] + 1

    a, apart = np.zeros(101, np.int32), np.zeros(100, np.int32)
    backend.forall(kernel, 1)(apart, a[:-1])
    backend.forall(kernel, 1)(a[1:], a[:-1])
    assert (apart == 1).all()
    assert (a == np.arange(101)).all()


def test_arguments_of_different_types_may_overlap(backend):
    @ib.kernel
    def kernel(out, words, octets):
        before = words[0]
        octets[1] = 1
        out[0] = words[0] - before

    out, words = np.zeros(1, np.int32), np.zeros(1, np.int32)
    backend.forall(kernel, 1)(out, words, words.view(np.uint8))
    assert out[0] == 256
