"""Forms that a first draft uses: branches on reductions, numbers that become arrays, and small gathers."""

import math

import numpy as np
import pytest

import inbounds as ib


@ib.kernel
def steered(out, x, rounds):
    grid, total, most, rest = ib.tiles(x, 64), 0, -math.inf, 0.5
    t = grid[0]
    while t.max() > 2:
        t = t / 2
    for k in range(min(int(t.sum()), rounds)):
        total += grid[k]
        if grid[k].min() < 3:
            continue
        most = np.maximum(most, grid[k])
    if t[t.argmax()] < rounds:
        rest = grid[t.argmax()]
    for row, result in enumerate((t, total, most, rest)):
        ib.tiles(out, 64)[row, 0] = result


@pytest.mark.parametrize("rounds", [0, 3])
def test_reductions_steer_tile_code_and_numbers_become_tiles(block_backend, rounds):
    x = np.float32(np.random.default_rng(0).integers(3, 9, (3, 64)))
    x[0, 2], x[1, 5] = 16, 0
    out = np.zeros((4, 64), np.float32)
    block_backend.grid(steered, 1, 64)(out, x.ravel(), rounds)
    results = (x.sum(axis=0), np.maximum(x[0], x[2]), x[2]) if rounds else (0, -math.inf, 0.5)
    np.testing.assert_array_equal(out, np.broadcast_arrays(x[0] / 8, *results))


def test_a_sum_of_products_may_start_as_a_number(block_backend):
    @ib.kernel
    def square(out, a):
        total = 1.0
        for k in range(len(a) // 16):
            part = ib.tiles(a, (16, 16))[k, 0]
            total = ib.matmul(part.T, part, total)
        ib.tiles(out, (16, 16))[0, 0] = total

    a, out = np.float16(np.arange(512).reshape(32, 16) % 5), np.zeros((16, 16), np.float32)
    block_backend.grid(square, 1, 32)(out, a)
    np.testing.assert_array_equal(out, a.T @ a + 1)


def test_a_fault_ends_a_loop_that_a_reduction_steers(block_backend):
    @ib.kernel
    def drain(x, indices):
        t = ib.tiles(x, 64)[0]
        while t.sum() > 0:
            t = t - x[ib.tiles(indices, 64)[0]]
        ib.tiles(x, 64)[1] = t

    with pytest.raises(ib.BoundsError):
        block_backend.grid(drain, 1, 64)(np.ones(128, np.float32), np.int32([0] * 40 + [999] + [0] * 23))


@ib.kernel
def vectors(out, a, b, corners, n):
    force, least = 0.0, math.inf
    for j in range(n):
        if j != 1:
            force += a[j] * 2
        least = np.minimum(least, b[j])
    out[0], out[1] = force, least
    row = a[1] if n else b[1]
    doubled = row * 2
    out[2] = doubled
    out[3] = doubled[[2, 0, 1]] + row
    doubled[doubled < 0] = 7
    out[4] = doubled
    out[5] = a[corners[1]].sum(axis=0) + b[0][[1, 1, 0]]
    out[6] = np.median(a[:2]), np.median(corners[0]), np.median(np.array((1, math.nan, n)))
    out[7] = next((k for k in range(n) if a[k, 0] < 0), -1)
    flat, j = a.ravel(), corners[0, 2]
    gap = flat[3 * j : 3 * j + 3] - flat[n * 2 + 1 : (n + 2) * 2]
    out[8] = gap
    out[9] = gap * np.median(b[j - 1 : j + 2, n // 4 :][:, :2])


@pytest.mark.parametrize("n", [0, 4])
def test_vectors_give_what_numpy_does(backend, n):
    a, b = np.float32(np.random.default_rng(1).integers(-9, 9, (2, 4, 3)))
    corners = np.int32([[3, 0, 1], [2, 2, 0]])
    out, expected = np.zeros((2, 10, 3), np.float32)
    vectors.__wrapped__(expected, a, b, corners, n)
    backend.forall(vectors, 1)(out, a, b, corners, n)
    np.testing.assert_array_equal(out, expected)


@ib.kernel
def climb(out, parents, starts, keys):
    i = j = ib.global_id()
    while parents[j] != j:
        j = parents[j]
    low, high = starts[i], len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < j else (low, middle)
    out[i] = j, 2 * j + 1, low, abs(-j) << 3, sum(keys[k] for k in range(min(j, 3)))


def test_an_index_may_be_reloaded_from_narrower_data(backend):
    parents, keys, out = np.int32([1, 4, 2, 2, 4]), np.arange(0, 9, 2), np.zeros((5, 5), np.int64)
    backend.forall(climb, 5)(out, parents, np.int16([0, 3, 0, 0, 1]), keys)
    roots = np.array([4, 4, 2, 2, 4])
    np.testing.assert_array_equal(out.T, [roots, 2 * roots + 1, [2, 3, 1, 1, 2], 8 * roots, [6, 6, 2, 2, 6]])


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda j: j * 2, ib.AssertError),
        (lambda j: j + max(j, 1), ib.AssertError),
        (lambda j: j << 1, ib.AssertError),
        (lambda j: ib.clz(j), ib.CompileError),
        (lambda j: j.dtype(1), ib.CompileError),
        (lambda j: isinstance(j, int), ib.CompileError),
    ],
)
def test_such_an_index_is_never_used_where_its_type_matters(use, error):
    @ib.kernel
    def kernel(out, data, use: ib.Const):
        j = data[0] if len(data) else len(out)
        out[0] = use(j)

    with (
        pytest.raises(error, match="i64 on one path and i32 on another"),
        ib.settings.override(interpret=True),
    ):
        kernel.forall(1)(np.zeros(1, np.int64), np.int32([2**30]), ib.function(use))


@ib.kernel
def long_rows(out, sums, x):
    i = ib.global_id()
    kept, doubled = x[i].copy(), x[i] * 2
    x[i] = 0
    kept += x[i, i : i + 1] + 1 if i >= 0 else np.ones(1)
    out[i] = kept + doubled
    ib.atomic_add(sums, 0, out[i])
    ib.atomic_max(sums, 1, out[i] - 1)


def test_rows_go_to_registers_when_nothing_else_would_do(backend):
    for width in (6, 5):
        x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
        wanted, (out, sums) = 3 * x + 1, np.zeros((2, *x.shape), np.float32)
        backend.forall(long_rows, 2)(out, sums, x)
        np.testing.assert_array_equal([out, sums], [wanted, [wanted.sum(0), wanted.max(0) - 1]])
    with pytest.raises(ib.CompileError, match="1 to 64 elements"):
        backend.forall(long_rows, 1)(*np.zeros((3, 2, 65), np.float32))


def test_an_atomic_takes_a_row_of_any_length(backend):
    @ib.kernel
    def kernel(sums, labels, x):
        i = ib.global_id()
        ib.atomic_add(sums, labels[i], x[i] * 2)
        ib.atomic_add(sums[:, :3], 2, (1, 2, i))

    sums, x = np.zeros((3, 70), np.int32), np.arange(210, dtype=np.int32).reshape(3, 70)
    backend.forall(kernel, 3)(sums, np.array([1, 0, 1]), x)
    np.testing.assert_array_equal(sums, [2 * x[1], 2 * (x[0] + x[2]), [3, 6, 3, *[0] * 67]])
    with pytest.raises(ib.AssertError, match="shapes differ"):
        backend.forall(kernel, 3)(sums, np.array([1, 0, 1]), x[:, :69])


def test_cross_products_of_stacks(backend):
    @ib.kernel
    def kernel(out, a, b):
        out[0], out[1] = np.cross(a, b), np.cross(b[0], a)

    (a, b), out = np.random.default_rng(0).integers(-9, 9, (2, 5, 3)), np.zeros((2, 5, 3), np.int64)
    backend.forall(kernel, 1)(out, a, b)
    np.testing.assert_array_equal(out, [np.cross(a, b), np.cross(b[0], a)])


def test_a_generator_over_a_window_has_a_constant_length(backend):
    @ib.kernel
    def kernel(out, a, k):
        out[0], out[1], out[2] = tuple(2 * each for each in a[2 * k - 1 : 2 * (k + 1)])

    out = np.zeros(3, np.int64)
    backend.forall(kernel, 1)(out, np.arange(8), 2)
    assert out.tolist() == [6, 8, 10]
