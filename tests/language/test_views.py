"""Slices, reinterpreted and reshaped views, and vector accesses."""

import numpy as np
import pytest
from harness import out_of_bounds, raises_at

import inbounds as ib


def check_view(backend, make, a, *args):
    """`make` gives the same view of `a` in a kernel as in NumPy."""

    @ib.kernel
    def kernel(out, shape, a, make, args):
        view = make(a, *args)
        for axis, extent in enumerate(view.shape):
            shape[axis] = extent
        for y in range(len(view)):
            if view.ndim == 1:
                out[y] = view[y]
            else:
                for x in range(view.shape[1]):
                    out[y, x] = view[y, x]

    expected = make(a, *args)
    out, shape = np.zeros(expected.shape, expected.dtype), np.zeros(expected.ndim, np.int64)
    backend.forall(kernel, 1)(out, shape, a, ib.function(make), args)
    assert tuple(shape) == expected.shape
    assert out.tolist() == expected.tolist()


def window(a, low, high):
    return a[low:high, 1:low]


def open_ends(a, low, high):
    return a[low:][:, :high]


def from_the_end(a, low, high):
    return a[-4:-1, :-2]


def stepped(a, low, high):
    return a[low:high:2, ::3]


def backwards(a, low, high):
    return a[::-1, low:high][:, ::-2]


def column(a, low, high):
    return a[low:, high]


def transposed(a, low, high):
    return a[low:high].T[1:]


def empty(a, low, high):
    return a[len(a) :, low:low]


@pytest.mark.parametrize(
    "make", [window, open_ends, from_the_end, stepped, backwards, column, transposed, empty]
)
def test_slices_agree_with_numpy(backend, make):
    check_view(backend, make, np.arange(56).reshape(7, 8), 3, 6)


def test_slices_of_a_strided_argument(backend):
    check_view(backend, stepped, np.arange(200, dtype=np.int16).reshape(10, 20)[::-1, 1::2].T, 1, 8)


def test_a_slice_does_not_clamp(backend):
    @ib.kernel
    def kernel(out, a, low, high):
        out[0] = a[:, low:high].size

    out, a = np.zeros(1, np.int64), np.zeros((2, 5))
    for low, high in [(0, 5), (5, 5), (0, 0), (2, 3)]:
        backend.forall(kernel, 1)(out, a, low, high)
        assert out[0] == 2 * (high - low)
    for low, high in [
        (0, 6),
        (6, 6),
        (3, 2),
        (-1, 3),
        (0, -1),
        (-2, -1),
        (-(2**63), 2**63 - 1),
        (1, 2**32 + 2),
    ]:
        with out_of_bounds("a[:, low:high]", slice(low, high), (2, 5), axis=1):
            backend.forall(kernel, 1)(out, a, low, high)


def test_a_view_is_checked_against_its_own_shape(backend):
    @ib.kernel
    def kernel(a, y, x):
        piece = a[2:4, 1:4].T
        piece[y, x] = 1

    a = np.zeros((8, 8))
    backend.forall(kernel, 1)(a, 2, 1)
    assert np.argwhere(a).tolist() == [[3, 3]]
    for y, x, index, axis in [(3, 0, 3, 0), (0, 2, 2, 1), (-1, 0, -1, 0)]:
        with out_of_bounds("piece[y, x]", index, (3, 2), axis=axis):
            backend.forall(kernel, 1)(a, y, x)


def test_a_tile_may_not_overhang_into_the_next_piece(backend):
    @ib.kernel
    def kernel(a):
        piece = a[:50]
        piece[ib.block_id() * 17 + ib.thread_id()] = 1

    a = np.zeros(100)
    with out_of_bounds("piece[ib.block_id() * 17 + ib.thread_id()]", 50, (50,)):
        backend.grid(kernel, 3, 17)(a)
    assert not a[50:].any()


def test_a_rebound_view_brings_its_extent_and_strides(backend):
    @ib.kernel
    def kernel(a, b, flag, k):
        target = a
        if flag:
            target = b
        target[k] = 1

    a, b = np.zeros(8), np.zeros(6)
    backend.forall(kernel, 1)(a, b[::-2], False, 5)
    backend.forall(kernel, 1)(a, b[::-2], True, 2)
    assert (np.flatnonzero(a).tolist(), np.flatnonzero(b).tolist()) == ([5], [1])
    with out_of_bounds("target[k]", 5, (3,)):
        backend.forall(kernel, 1)(a, b[::-2], True, 5)


def test_views_are_carried_round_loops(backend):
    @ib.kernel
    def kernel(out, front, back, trips):
        for _ in range(trips):
            back[0] = front[0] + 1
            front, back = back, front[1:]
        rest = out
        while len(rest):
            rest[0] = len(rest)
            rest = rest[1:]

    out, a, b = np.zeros(3, np.int64), np.zeros(3, np.int64), np.zeros(2, np.int64)
    backend.forall(kernel, 1)(out, a, b, 4)
    assert (out.tolist(), a.tolist(), b.tolist()) == ([3, 2, 1], [0, 2, 4], [1, 3])
    with out_of_bounds("back[0]", 0, (0,)):
        backend.forall(kernel, 1)(out, a, b, 5)


@pytest.mark.parametrize(("source", "target"), [("u1", "u4"), ("u8", "i2"), ("f4", "i4")])
def test_view_reinterprets_the_last_axis(backend, source, target):
    dtype = np.dtype(target).type

    def reinterpret(a):
        return a[1:, 4:12].view(dtype)

    check_view(backend, reinterpret, np.arange(48).astype(source).reshape(3, 16))


def test_view_checks_length_contiguity_and_alignment(backend):
    @ib.kernel
    def kernel(a, k):
        words = a.view(ib.u32)
        words[k] = 0x04030201

    a = np.zeros(32, np.uint8)
    backend.forall(kernel, 1)(a[4:12], 1)
    assert a.tolist() == [0] * 8 + [1, 2, 3, 4] + [0] * 20
    with out_of_bounds("words[k]", 2, (2,)):
        backend.forall(kernel, 1)(a[4:12], 2)
    for bad, cause in [(a[:7], "multiple|divi|whole"), (a[::2], "contiguous"), (a[1:9], "align")]:
        with raises_at(ib.BoundsError, "a.view(ib.u32)", cause, shape=bad.shape):
            backend.forall(kernel, 1)(bad, 0)


def test_view_checks_the_alignment_of_every_row(backend):
    @ib.kernel
    def kernel(a):
        a.view(ib.u32)[1, 0] = 1

    with raises_at(ib.BoundsError, "a.view(ib.u32)", "align"):
        backend.forall(kernel, 1)(np.zeros((2, 6), np.uint8)[:, :4])


@pytest.mark.parametrize(
    ("source", "target", "longest"),
    [("i8", ib.u8, 2**60 - 1), ("f4", ib.u8, 2**61 - 1), ("u8", ib.u16, 2**60 - 1)],
)
def test_view_refuses_empty_rows_whose_length_would_wrap(backend, source, target, longest):
    @ib.kernel
    def kernel(out, a, shape):
        out[0] = a[:0].reshape((shape[0], shape[1])).view(target).shape[1]

    out, a = np.zeros(1, np.int64), np.zeros(4, source)
    backend.forall(kernel, 1)(out, a, np.array([0, longest]))
    assert out[0] == longest * a.itemsize // target.itemsize
    for columns in (longest + 1, 2 * longest + 3, 2**63 - 1):  # The second wraps to a small length.
        with raises_at(ib.BoundsError, ".view(target)", "longer than", shape=(0, columns)):
            backend.forall(kernel, 1)(out, a, np.array([0, columns]))


def test_views_of_ordinary_arguments_have_no_check_for_wrapping():
    @ib.kernel
    def kernel(out, a, rows):
        out[0] = len(a[rows[0] :].view(ib.u8)) + len(a[rows[0] :].reshape(-1))

    checks = kernel.forall(1).explain(np.zeros(1), np.zeros((3, 4)), np.zeros(1, np.int64)).checks
    assert [entry.subject for entry in checks if entry.fate == "in place"] == ["axis 0 of a"] * 2


def test_reshape_takes_a_broadcast_of_any_size():
    @ib.kernel
    def kernel(out, a, rows, columns):
        matrix = a.reshape((rows, columns))
        out[0], out[1] = matrix.size, matrix[rows - 1, columns - 1]

    out, a = np.zeros(2, np.int64), np.broadcast_to(np.int8(5), 2**63 - 1)
    kernel.forall(1)(out, a, 7, a.size // 7)
    assert out.tolist() == [a.size, 5]
    with raises_at(ib.BoundsError, "a.reshape((rows, columns))", "another size"):
        kernel.forall(1)(out, a, 11, pow(11, -1, 2**64) * a.size % 2**64)


def as_matrix(a, rows):
    return a.reshape((rows, -1))


def as_line(a, rows):
    return a[1:].reshape(-1)


def as_row_of_a_cube(a, rows):
    return a.reshape((2, rows, 4))[1]


@pytest.mark.parametrize("make", [as_matrix, as_line, as_row_of_a_cube])
def test_reshape_agrees_with_numpy(backend, make):
    check_view(backend, make, np.arange(24).reshape(4, 6), 3)


def test_reshape_checks_size_and_contiguity(backend):
    @ib.kernel
    def kernel(a, rows, columns):
        matrix = a.reshape((rows, columns))
        matrix[rows - 1, columns - 1] = 1

    a = np.zeros((3, 4))
    backend.forall(kernel, 1)(a, 6, 2)
    assert np.flatnonzero(a).tolist() == [11]
    # The last two products are 12 modulo 2 ** 64.
    for rows, columns in [(5, 2), (4, 4), (0, 12), (-3, -4), (2**62 + 3, 4), (4, 2**62 + 3)]:
        with raises_at(ib.BoundsError, "a.reshape((rows, columns))", shape=(3, 4)):
            backend.forall(kernel, 1)(a, rows, columns)
    for scattered in (a.T, np.zeros((3, 8))[:, :4], a[::-1]):
        with raises_at(ib.BoundsError, "a.reshape((rows, columns))", "contiguous"):
            backend.forall(kernel, 1)(scattered, 6, 2)


def test_reshape_to_three_extents_is_exact(backend):
    @ib.kernel
    def kernel(a, shape):
        a[0] = a[: shape[3]].reshape((shape[0], shape[1], shape[2])).size

    a = np.ones(12, np.int64)
    for shape in [(2, 3, 2, 12), (2**40, 2**40, 0, 0), (0, 2**62, 2**62, 0)]:
        backend.forall(kernel, 1)(a, np.array(shape))
        assert a[0] == shape[3]
    # Each product is the length modulo 2 ** 64.
    for shape in [
        (2**32, 2**32, 1, 0),
        (2, 2**62 + 3, 2, 12),
        (2**22, 2**21, 2**21, 0),
        (2**62 + 1, 2, 2, 4),
    ]:
        with raises_at(ib.BoundsError, ".reshape((shape[0], shape[1], shape[2]))", "another size"):
            backend.forall(kernel, 1)(a, np.array(shape))


def test_reshape_checks_an_inferred_extent(backend):
    @ib.kernel
    def kernel(a, rows):
        a[0] = a.reshape((rows, -1)).shape[1]

    for rows in (5, 0, -2):
        with raises_at(ib.BoundsError, "a.reshape((rows, -1))", shape=(12,)):
            backend.forall(kernel, 1)(np.zeros(12), rows)


@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        ("u1", 4),
        ("i1", 16),
        ("i2", 2),
        ("u2", 8),
        ("f2", 4),
        ("i4", 2),
        ("f4", 4),
        ("i8", 2),
        ("f8", 2),
    ],
)
def test_vectors_load_and_store(backend, dtype, count):
    @ib.kernel
    def kernel(out, a):
        first = ib.global_id() * count
        ib.store_vector(out, first, ib.load_vector(a, first, count)[::-1])

    a = np.random.default_rng(3).integers(-2, 3, 5 * count).astype(dtype)
    out = np.zeros_like(a)
    backend.forall(kernel, 5)(out, a)
    assert (out == a.reshape(5, count)[:, ::-1].ravel()).all()


def test_vectors_in_matrices_and_local_arrays(backend):
    @ib.kernel
    def kernel(out, a):
        y = ib.global_id()
        scratch = ib.local(8, ib.i32)
        ib.store_vector(scratch, 4, ib.load_vector(a, (y, 4), 4))
        low, high = ib.load_vector(scratch, 6, 2)
        ib.store_vector(out[y], 0, (high, low, y, 7))

    out = np.zeros((2, 4), np.int32)
    backend.forall(kernel, 2)(out, np.arange(16, dtype=np.int32).reshape(2, 8))
    assert out.tolist() == [[7, 6, 0, 7], [15, 14, 1, 7]]


@ib.kernel
def load_four(out, a, k):
    out[0] = sum(ib.load_vector(a, k, 4))


@ib.kernel
def store_four(out, a, k):
    ib.store_vector(a, k, (1, 2, 3, 4))


@pytest.mark.parametrize(
    ("kernel", "source"),
    [(load_four, "ib.load_vector(a, k, 4)"), (store_four, "ib.store_vector(a, k, (1, 2, 3, 4))")],
    ids=["load", "store"],
)
def test_a_vector_is_checked_at_both_ends_and_for_layout(backend, kernel, source):
    out, a = np.zeros(1, np.int32), np.zeros(32, np.int32)
    backend.forall(kernel, 1)(out, a[1:8], 3)
    for length, k in [(7, 4), (8, 8), (8, -4), (3, 0), (0, 0), (8, 2**63 - 4)]:
        with out_of_bounds(source, k, (length,)):
            backend.forall(kernel, 1)(out, a[:length], k)
    for view, k, cause in [(a, 2, "align"), (a[1:], 0, "align"), (a[::2], 0, "contiguous")]:
        with raises_at(ib.BoundsError, source, cause):
            backend.forall(kernel, 1)(out, view, k)


def test_a_store_past_the_caches_is_an_ordinary_store(backend):
    @ib.kernel
    def kernel(out, a):
        first = 4 * ib.global_id()
        ib.store_vector(out, first, ib.load_vector(a, first, 4), cached=False)
        out[first] += out[first + 3]

    out, a = np.zeros(8, np.int32), np.arange(8, dtype=np.int32)
    backend.forall(kernel, 2)(out, a)
    assert out.tolist() == [3, 1, 2, 3, 11, 5, 6, 7]
    with pytest.raises(ib.BoundsError):
        backend.forall(kernel, 2)(out[:7], a)


def test_the_hint_is_a_constant():
    @ib.kernel
    def kernel(out):
        ib.store_vector(out, 0, (1, 2), cached=out[0] > 0)

    with pytest.raises(ib.CompileError, match="`cached` must be a constant bool"):
        kernel.forall(1)(np.zeros(2, np.int32))
