"""Unpacking, iterators, reductions and whole-array statements give what Python and NumPy do."""

import math

import numpy as np
import pytest
from harness import assert_same, raises_at

import inbounds as ib

WEIGHTS = ib.table(np.array([3, 1, 2], np.int32))


def agrees(backend, function, *args):
    """Runs a function as a kernel of one thread and as Python, and compares all its arrays."""
    expected = [each.copy() if isinstance(each, np.ndarray) else each for each in args]
    with np.errstate(all="ignore"):
        function(*expected)
    backend.forall(kernel_of(function), 1)(*args)
    for actual, wanted in zip(args, expected, strict=True):
        assert_same(actual, wanted)


KERNELS = {}


def kernel_of(function):
    return KERNELS.setdefault(function, ib.kernel(function))


def iterate(out, a, b, pos, lo, hi, step):
    x, y, z = pos[1]
    (p, q, _), (r, _, _) = pos[:2]
    u, v, w = (2 * c for c in reversed(pos[0]))
    out[0] = x + 10 * y + 100 * z + p - q * r + u - v * w
    for k, (one, other) in enumerate(zip(a, reversed(b)), start=lo):  # noqa: B905
        out[1] = out[1] * 3 + k * one - other
    for k, j in enumerate(range(lo, hi, step)):
        out[2] = out[2] * 3 + k * j
    for j, item, weight in zip(reversed(range(lo, hi, step)), a, (1, 2.5, 4)):  # noqa: B905
        if j == 2:
            continue
        out[3] += j * item * weight
    for row, scale in zip(pos, a[:2], strict=True):
        for k, item in enumerate(row):
            out[4] += k * item * scale
    pairs = zip(a, range(10**6))  # noqa: B905
    for item, k in pairs:
        if item > hi:
            out[5] = k
            break
    else:
        out[5] = -1
    for item in (c * d for c in a if c > lo for d in range(c) if d % 2):
        if item > 40:
            break
        out[6] += item
    for i, j in np.ndindex(pos.shape):
        out[7] = out[7] * 2 + pos[i, j]
    out[8] = (
        len(range(lo, hi, step)) + 10 * (3 in range(lo, hi)) + 100 * (hi in a) + 1000 * ((lo, 2) < (0, hi))
    )
    out[9] = sum(map(lambda c, d: c * d, a, b))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (-3, 9, 4), (7, -2, -3), (4, 4, 2), (5, 0, 1)])
def test_iteration(backend, bounds):
    a, b = np.array([4, 1, 9, 3, 7], np.int32), np.array([2, 8, 5], np.int32)
    agrees(backend, iterate, np.zeros(10), a, b, np.arange(6.0).reshape(2, 3), *bounds)


def reduce(out, a, m, octets, n):
    out[0], out[1], out[2] = sum(a), min(a), max(a)
    out[3], out[4], out[5] = a.sum(), a.min(), np.max(m)
    out[6], out[7], out[8] = a.argmin(), np.argmax(m), m.mean()
    out[9] = sum(a[k] * k for k in range(n)) + sum([c for c in (1, 2, 3) if c < n], 10)
    out[10] = max((c for c in a if c < 0), default=-7)
    out[11] = min(range(len(a)), key=lambda k: abs(a[k] - n))
    out[12] = any(a[k] > 0 for k in range(n + 100)) + 2 * all(a) + 4 * (m > 4).any() + 8 * np.all(m < 9)
    out[13], out[14], out[15] = octets.sum(), max(octets), math.prod(k + 1 for k in range(n))
    out[16], out[17] = np.dot(m[0], m[1]), np.linalg.norm(m[0] - m[1])
    out[18], out[19] = max((abs(c), k) for k, c in enumerate(a))
    out[20] = min(a[:n], default=np.float32(5))


@pytest.mark.parametrize("a", [[2, -1, 4, -1], [2, np.nan, 0, -3], [np.nan, 1, 2, np.nan]])
@pytest.mark.parametrize("n", [0, 3])
def test_reductions(backend, a, n):
    a = np.array(a, np.float32)
    m = np.stack([a, a[::-1] * 2])
    agrees(backend, reduce, np.zeros(21, np.float32), a, m, np.array([200, 255, 7], np.uint8), n)


def search(out, a, n):
    def counted(k):
        out[0] += 1
        return a[k] > n

    out[1], out[2] = any(a[k] > n for k in range(6)), all(a[k] <= n for k in (0, 1, 2, 99))
    out[3] = any(counted(j + k) for j in range(2) for k in range(3) if k != 1)
    out[4], out[5] = all(12 // (k - n) > 0 for k in (-1, n)), any(k > n for k in (1, 2, 3))
    out[6], out[7] = any([counted(k) for k in range(3)]), all([counted(k) for k in range(len(a))])  # noqa: C419
    out[8] = all(counted(k) for k in range(3))


@pytest.mark.parametrize("n", [0, 2, 4])
def test_any_and_all_stop_early_in_a_generator_but_not_in_a_list(backend, n):
    agrees(backend, search, np.zeros(9), np.array([1, 3, 5]), n)


def lazily(out, a, n):
    def counted(k):
        out[0] = out[0] * 2 + k
        return a[k]

    def scaled(factor):
        return (factor * counted(k) for k in range(2))

    for item in (counted(k) for k in range(5)):
        if item > n:
            break
    late, scale = (a[k] * scale for k in range(3)), 2  # noqa: F821
    a[0], scale = 7, 3  # noqa: F841
    out[1], out[2] = sum(late), n + 1 in (counted(k) for k in (1, 2, 0) if k != n)
    for k, (item, _) in enumerate(zip((counted(k) for k in range(9)), "abcd", strict=False)):
        out[3] += (item, 2, 3.5, 0)[k]
        if k == 1:
            break
    best = 0
    for item in (c for c in (2, 1, 3) if c > best):
        best, out[4] = item, out[4] * 10 + item
    out[5:7] = tuple(counted(c // 3) for c in (counted(k) for k in range(3) if k if 3 // k))
    out[7], out[8] = scaled(n)
    out[9] = sorted(k * k for k in (2, -1))[0] + min(x * y for x, y in zip((1, n), (3, 4), strict=True))


@pytest.mark.parametrize("n", [0, 2, 4])
def test_a_generator_of_constant_length_makes_each_item_when_it_is_taken(backend, n):
    agrees(backend, lazily, np.zeros(10), np.array([1, 3, 5]), n)


LISTED = [1, 2]


def classes(out, n):
    first, *rest = pair = n, 2
    lists = [n], rest, LISTED, [k for k in pair if True], list(pair), sorted(pair), 2 * ([n] + rest)[1:]  # noqa: RUF005
    for k, each in enumerate((*lists, [1] if n else [2], pair, tuple(rest), (*rest, first))):
        out[k] = isinstance(each, list) + 2 * isinstance(each, tuple)
    out[11] = isinstance(out[0] > 0, bool | np.bool_) + (n, 5)[n > 0]


def test_a_list_is_no_tuple_to_isinstance(backend):
    agrees(backend, classes, np.zeros(12), 1)


def steps(out, a, step):
    whole, part = a[::step], a[1 : 6 : abs(step)]
    out[0], out[1], out[2], out[3] = len(whole), len(part), whole[-1], part.sum()
    out[4] = len(a[:0][::step]) + 10 * len(a[:: np.uint64(abs(step)) * np.uint64(2)])
    a[::step] = -1


@pytest.mark.parametrize("step", [1, 2, 3, 7, -1, -3, 2**62, -(2**62)])
def test_a_step_that_is_known_at_run_time(backend, step):
    agrees(backend, steps, np.zeros(5), np.arange(7), step)


def test_a_step_of_zero_is_a_fault(backend):
    with raises_at(ib.DivisionError, "a[::step]", "step of a slice is zero"):
        backend.forall(kernel_of(steps), 1)(np.zeros(5), np.arange(7), 0)


def matched(x, y):
    match x:
        case 0:
            first = 10
        case 1 | -2 | math.inf:
            first = 20
        case (3 | 4) as small if y > 0:
            first = small
        case None | [_, _]:
            first = 30
        case other:
            first = -other
    for k in range(3):
        match x - k, (y, k):
            case (0, (z, _)) | (z, (0, 1)):
                first += 100 * z
                break
            case 2, *rest:
                first += rest[0][1]
                continue
            case _, _, _:
                return -1
        first += 1000
    del k, (x, y)
    return first


def test_match_and_del(backend):
    backend.check(matched, *np.mgrid[-2:6, -1:2].reshape(2, -1))


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_isqrt(backend, dtype):
    top = math.isqrt(np.iinfo(dtype).max)
    roots = [*range(1, 9), *np.geomspace(9, top - 1, 40).astype(int).tolist(), top]
    squares = [root * root + nudge for root in roots for nudge in (-1, 0, 1)]
    backend.check(lambda n: math.isqrt(n), np.array([*squares, np.iinfo(dtype).max], dtype))


def assign(out, cube, a, m, i, j):
    out[:] = 1
    out[0, :] = a
    out[1] += a * 2 - m[i]
    out[2, :3] = (i, j, 0.5)
    out[2, 1:3] *= (2, 3)
    row = out[3]
    for other in m:
        row -= np.maximum(abs(other), 3) / 2
    out[i] -= 0.5 * out[j]
    out[:, 0] = out[:, 3]
    a[i : i + 2] += a[j : j + 2]
    a[::-1][i : i + 2] = a[::-1][j : j + 2]
    cube[:] = m
    cube[0] += a
    cube[i % 2] = cube[j % 2]
    x, y, _, _, _ = m[0] - a
    difference = m[0] - m[1]
    total = 0.0
    for k in range(len(difference)):
        total += difference[k] * x + y
    m[1].fill(total)


@pytest.mark.parametrize("i, j", [(0, 1), (1, 0), (1, 1), (2, 0)])
def test_assignment_of_slices(backend, i, j):
    m = np.arange(15, dtype=np.float32).reshape(3, 5) - 4  # Shorter rows would be held in registers.
    out, cube = np.zeros((4, 5), np.float32), np.zeros((2, 3, 5), np.float32)
    agrees(backend, assign, out, cube, np.array([1, 5, 2, 8, 3], np.float32), m, i, j)


def miscellany(out, m, n):
    for k in range(n):
        if m[1, k] > 2:
            break
    for k in range(n - 2):
        out[0] += k
    out[1] = k
    out[2], out[3] = sum((-1) ** j * 3**j for j in range(n + 3)), math.gcd(-6 * n, 20, 8)
    out[4:7] = sorted((m[0, 2], m[0, 0], m[0, 1]), reverse=True)
    out[7:9] = math.modf(m[0, 1])
    out[9], out[10] = math.dist(m[0, :2], (0, 1.75)), math.hypot(n, 2 * n, 2 * n)
    out[11], out[12] = round(m[0, 1], 1), m.ravel()[4]
    m[..., 0] = 7
    m[:] *= out[:2, None]


@pytest.mark.parametrize("n", [1, 3])
def test_other_ordinary_python(backend, n):
    agrees(backend, miscellany, np.zeros(13), np.array([[3, -2.25, 8], [1, 5, 0]]), n)


@ib.kernel
def failing(a, b, case):
    if case == 0:
        _, _ = a
    elif case == 1:
        a[:] = b
    elif case == 2:
        a[:] = a[::-1]
    elif case == 3:
        a[1:-1] = a[:-2] + a[2:]
    elif case == 4:
        a[0] = max(b[:0])
    elif case == 6:
        for k in range(case - 6):
            a[k] = 0
        a[0] = k + 1
    elif case == 7:
        a[0] = 3 ** (6 - case)
    elif case == 8:
        a[0] = math.isqrt(7 - case)
    elif case == 9:
        a[1 :: 8 - case] = 0
    else:
        a[0] = sum(x * y for x, y in zip(a, b, strict=True))


@pytest.mark.parametrize(
    "case, source, match",
    [
        (0, "_, _", "unpack 5 values into 2"),
        (1, "a[:]", "extent of 5 meets one of 3"),
        (2, "a[:]", "overlaps"),
        (3, "a[1:-1]", "overlaps"),
        (4, "max(b[:0])", "empty"),
        (5, "zip(a, b, strict=True)", "lengths 5 and 3"),
        (6, "k + 1", "unbound"),
        (7, "3 ** (6 - case)", "negative power"),
        (8, "math.isqrt(7 - case)", "negative"),
        (9, "a[1 :: 8 - case]", "negative step"),
    ],
)
def test_faults(backend, case, source, match):
    with raises_at(ib.AssertError, source, match):
        backend.forall(failing, 1)(np.zeros(5), np.zeros(3), case)


@ib.kernel(strict=True)
def rows(out, a, b):
    i = ib.global_id()
    x, y, z, _, _ = a[i]
    out[i] = a[i] * x + b[i]
    out[i, 0] += sum(p * q * k for k, (p, q) in enumerate(zip(a[i], reversed(b[i])))) + b[i].max()  # noqa: B905
    out[i, 1] += y * z + sum(WEIGHTS) + max(a[i, j] for _, j in enumerate(range(1, a.shape[1])))


def test_no_check_stays_and_arguments_may_not_overlap(device):
    out, a = (ib.to_device(np.ones((4, 5), np.float32), device) for _ in range(2))
    launch = rows.forall(4)
    for _ in range(3):  # The later launches take the fast path.
        launch(out, a, a)
    assert_same(ib.to_device(out, "cpu"), [[13, 10, 2, 2, 2]] * 4)
    with pytest.raises(ib.LaunchError, match="assigned from `b`, which overlaps it"):
        launch(out, a, out)
