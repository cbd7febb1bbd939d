"""The fate of each check in the patterns that users write: (proved, at launch, hoisted, in place)."""

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib

N = 100
TABLE = ib.table(np.arange(256, dtype=np.int32) * 3)
NEXT_STATE = ib.table(np.array([[1, 200], [2, 100], [3, 90], [0, 80]], np.uint8))


def vector(length=N, dtype=np.int64):
    return np.arange(length).astype(dtype)


def matrix(height=10, width=12):
    return vector(height * width).reshape(height, width)


CASES = []


def case(counts, grid, *arguments):
    """`grid` is the shape for `forall`, or a list of blocks and threads."""

    def register(function):
        CASES.append(pytest.param(function, counts, grid, arguments, id=function.__name__))

    return register


@case((1, 0, 0, 0), [4, 32], vector())
def guarded(a):
    i = ib.global_id()
    if i < len(a):
        a[i] += 1


@case((1, 2, 0, 0), [4, 32], vector(), vector(), vector(N + 5))
def guarded_by_an_early_return(out, a, b):
    i = ib.global_id()
    if i >= len(out):
        return
    out[i] = a[i] + b[i]


@case((3, 0, 0, 0), [4, 32], vector(), vector(), vector())
def required(out, a, b):
    ib.require(len(a) == len(out) and len(b) >= len(a))
    i = ib.global_id()
    if i < len(out):
        out[i] = a[i] + b[i]


@case((0, 2, 0, 1), N, vector(), vector(), vector()[::-1])
def gather(out, source, index):
    i = ib.global_id()
    out[i] = source[index[i]]


@case((1, 2, 0, 0), N, vector(), vector(), vector() * 2 - 50)
def guarded_gather(out, source, index):
    i = ib.global_id()
    j = index[i]
    if 0 <= j < len(source):
        out[i] = source[j]


@case((2, 1, 0, 0), [2, 8], vector(), vector())
def grid_stride(out, a):
    for i in range(ib.global_id(), len(out), ib.grid_size() * ib.block_size()):
        out[i] = a[i]


@case((0, 1, 0, 0), [2, 8], vector(), N)
def grid_stride_in_a_while(a, n):
    i = ib.global_id()
    while i < n:
        a[i] += 1
        i += ib.grid_size() * ib.block_size()


@case((2, 0, 0, 0), 1, vector())
def stepped(a):
    for i in range(0, len(a) - 3, 4):
        a[i] = a[i + 3]


@case((1, 1, 0, 0), 1, vector())
def stepped_to_a_whole_end(a):
    for i in range(0, len(a), 4):
        a[i] = a[i + 3]


@case((0, 2, 0, 0), 1, vector(), 7)
def stepped_by_a_scalar(a, step):
    for i in range(0, len(a), step):
        a[i] = 0


@case((5, 0, 0, 0), 1, vector())
def backwards(a):
    for i in reversed(range(len(a))):
        a[i] += a[len(a) - 1 - i]
    for i in range(len(a) - 1, 0, -3):
        a[i] -= a[i - 1]
    for i in reversed(range(0, len(a), 5)):
        a[i] = 0


@case((0, 1, 0, 0), (10, 10), vector(), 10)
def flattened(a, width):
    row, col = ib.global_id(0), ib.global_id(1)
    a[row * width + col] = row - col


@case((0, 1, 0, 0), [(2, 2), (8, 8)], vector(), 10, 10)
def flattened_and_guarded(a, height, width):
    col, row = ib.global_id(0), ib.global_id(1)
    if row < height and col < width:
        a[row * width + col] = row - col


@case((0, 1, 0, 0), 1, vector(60), 3, 4, 5)
def flattened_in_three_loops(a, depth, height, width):
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                a[(z * height + y) * width + x] = x


@case((3, 1, 0, 0), [4, 32], matrix())
def unflattened(a):
    i = ib.global_id()
    if i < a.size:
        a[i // a.shape[1], i % a.shape[1]] = i


@case((8, 2, 0, 0), (10, 12), matrix(), matrix())
def guarded_stencil(out, a):
    y, x = ib.global_id(0), ib.global_id(1)
    height, width = a.shape
    if 0 < y < height - 1 and 0 < x < width - 1:
        out[y, x] = a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1]


@case((0, 3, 0, 0), N, vector(), vector())
def stencil_guarded_by_equality(out, a):
    i = ib.global_id()
    if i == 0 or i == len(a) - 1:
        return
    out[i] = a[i - 1] + a[i + 1]


@case((0, 4, 0, 0), (10, 12), matrix(), matrix())
def clamped_stencil(out, a):
    y, x = ib.global_id(0), ib.global_id(1)
    total = 0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += a[min(max(y + dy, 0), a.shape[0] - 1), max(min(x + dx, a.shape[1] - 1), 0)]
    out[y, x] = total


@case((1, 2, 0, 0), N, vector(), vector(7), vector() - 50)
def clamped_by_branches(out, a, index):
    j = index[ib.global_id()]
    if len(a) > 0:
        if j < 0:
            j = 0
        elif j >= len(a):
            j = len(a) - 1
        out[ib.global_id()] = a[j]


@case((1, 3, 0, 0), N, vector(), vector(7), vector() - 50)
def modulo(out, a, index):
    i = ib.global_id()
    out[i] = a[index[i] % len(a)]


@case((2, 3, 0, 0), N, vector(), vector(N, np.uint8), vector() * -77)
def constant_table(out, small, large):
    i = ib.global_id()
    out[i] = TABLE[small[i]] + TABLE[large[i] & 255]


@case((0, 5, 0, 0), N, vector(), vector(256), vector(N, np.uint8), vector() * -77)
def table_as_an_argument(out, table, small, large):
    i = ib.global_id()
    out[i] = table[small[i]] + table[large[i] & 255]


@case((6, 0, 0, 0), 1, vector())
def state_machine(out):
    state = ib.u8(0)
    for i in range(len(out)):
        out[i] = TABLE[NEXT_STATE[state, 1]]
        state = NEXT_STATE[state, 0]


@case((6, 2, 0, 0), [(2, 2), (8, 8)], matrix(12, 10), matrix())
def transpose(out, a):
    tile = ib.shared((8, 9), a.dtype)
    tx, ty, x0, y0 = ib.thread_id(0), ib.thread_id(1), 8 * ib.block_id(0), 8 * ib.block_id(1)
    if y0 + ty < a.shape[0] and x0 + tx < a.shape[1]:
        tile[ty, tx] = a[y0 + ty, x0 + tx]
    ib.barrier()
    if x0 + ty < a.shape[1] and y0 + tx < a.shape[0]:
        out[x0 + ty, y0 + tx] = tile[tx, ty]


@case((5, 1, 0, 0), [2, 64], vector(2), vector())
def tree_reduction(out, a):
    partial, t, i = ib.shared(64, a.dtype), ib.thread_id(), ib.global_id()
    partial[t] = a[i] if i < len(a) else 0
    stride = ib.block_size() // 2
    while stride > 0:
        ib.barrier()
        if t < stride:
            partial[t] += partial[t + stride]
        stride //= 2
    if t == 0:
        out[ib.block_id()] = partial[0]


@case((0, 4, 1, 1), 4, vector(4), np.array([0, 3, 3, 50, 100]), vector() % 7, vector(), vector(7))
def csr(out, start, columns, values, x):
    r = ib.global_id()
    total = 0
    for j in range(start[r], start[r + 1]):
        total += values[j] * x[columns[j]]
    out[r] = total


@case((0, 3, 1, 0), 1, vector(1), vector(), np.array([5, 20]))
def loaded_window(out, a, window):
    start = window[0]
    for j in range(window[1]):
        out[0] += a[start + j]


@case((1, 2, 0, 0), N, vector(), vector(40) * 3, vector())
def binary_search(out, haystack, needles):
    needle = needles[ib.global_id()]
    low, high = 0, len(haystack)
    while low < high:
        middle = (low + high) // 2
        if haystack[middle] < needle:
            low = middle + 1
        else:
            high = middle
    out[ib.global_id()] = low


@case((1, 1, 0, 0), 1, vector(), vector())
def compaction(out, a):
    count = 0
    for x in a:
        if x % 3:
            out[count] = x
            count += 1


@case((5, 2, 0, 0), [2, 8], vector(N, np.int32))
def vectors(a):
    for i in range(4 * ib.global_id(), len(a), 4 * ib.grid_size() * ib.block_size()):
        ib.store_vector(a, i, ib.load_vector(a, i, 4)[::-1])


@case((3, 1, 0, 0), 1, vector(N, np.int32), vector(10) * 3)
def vectors_where_they_are_aligned(a, starts):
    for start in starts:
        i = 2 * start + 4
        if 0 <= i <= len(a) - 4 and i % 4 == 0:
            ib.store_vector(a, i, (1, 2, 3, 4))


@case((3, 2, 0, 0), 10, vector(10), vector())
def slices(out, a):
    i = ib.global_id()
    total = 0
    for x in a[10 * i : 10 * i + 10]:
        total += x
    out[i] = total + a[-1]


def launcher(kernel, grid):
    return kernel[tuple(grid)] if isinstance(grid, list) else kernel.forall(grid)


@pytest.mark.parametrize(("function", "counts", "grid", "arguments"), CASES)
def test_counts(function, counts, grid, arguments):
    report = launcher(ib.kernel(function), grid).explain(*arguments)
    assert (report.proved, report.at_launch, report.hoisted, report.in_place) == counts, str(report)


@pytest.mark.parametrize(("function", "counts", "grid", "arguments"), CASES)
def test_results_are_the_interpreters(device, function, counts, grid, arguments):
    def run(device):
        moved = [ib.to_device(a.copy(), device) if isinstance(a, np.ndarray) else a for a in arguments]
        launcher(ib.kernel(function), grid)(*moved)
        return moved[0].numpy()

    with ib.settings.override(interpret=True):
        expected = run("cpu")
    assert_same(run(device), expected)
