"""Vectors and matrices in registers, against NumPy running the same lines."""

import copy
import re

import numpy as np
import pytest
from harness import out_of_bounds, refused

import inbounds as ib

GRAVITY = np.array([0, -9.8, 0])
SHEAR = np.array([[1.0, 2], [0, 1]])


def randoms(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


@ib.kernel
def each(lines: ib.Const, args):
    lines(ib.global_id(), *args)


def agree(backend, lines, count, *args, tolerance=2e-5):
    """Runs `lines(i, *args)` for each `i`, in a kernel and in Python, and compares all that they store."""
    expected = copy.deepcopy(args)
    for i in range(count):
        lines(i, *expected)
    backend.forall(each, count)(ib.function(lines), args)
    for ours, theirs in zip(args, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def step(i, new, pos, vel, dt):
    force = np.zeros(pos.shape[1])
    for j in range(len(pos)):
        d = pos[j] - pos[i]
        force += d / (np.dot(d, d) + 0.1) ** 1.5
    v = vel[i] + (force + GRAVITY.copy() / 2 + 0.5 * GRAVITY) * dt
    if np.linalg.norm(v) > 1:
        v = v / np.linalg.norm(v)
    vel[i] = v
    new[i] = pos[i] + np.cross(v, (0, 0, 1)) * dt


def test_particles(backend):
    agree(backend, step, 6, randoms(6, 3), randoms(6, 3, seed=1), randoms(6, 3, seed=2), 0.01)


def test_particles_need_no_f64_memory_or_checks():
    args = ib.function(step), (randoms(6, 3), randoms(6, 3), randoms(6, 3), 0.01)
    report, ptx = each.forall(6).explain(*args), each.forall(6).ptx(*args)
    assert report.f64 == () and report.in_place == report.hoisted == 0
    assert not re.search(r"(ld|st)\.local", ptx)


@pytest.mark.parametrize(("n", "dtype"), [(2, np.complex64), (3, np.float32), (4, np.float64)])
def test_linear_algebra(backend, n, dtype):
    def lines(i, matrices, vectors, numbers, a, x):
        m, v = a[i], x[i]
        matrices[i, 0] = np.linalg.inv(m)
        matrices[i, 1] = m @ m.T + np.outer(v, v) - np.eye(len(v)) * 2 + np.diag(v)
        matrices[i, 2] = np.linalg.inv(m * 1e-20) * 1e-20
        vectors[i, 0], vectors[i, 1], vectors[i, 2] = m @ v, np.dot(v, m), np.linalg.solve(m, v)
        numbers[i] = np.linalg.det(m), np.trace(m), v @ v, np.linalg.norm(m)

    a = randoms(3, n, n, dtype=dtype) + (1j * randoms(3, n, n, seed=1) if dtype is np.complex64 else 0)
    a[0] = np.eye(n)[::-1]  # Its first pivot is zero.
    results = (np.zeros(shape, dtype) for shape in ((3, 3, n, n), (3, 3, n), (3, 4)))
    agree(backend, lines, 3, *results, a, randoms(3, n, dtype=dtype), tolerance=500 * np.finfo(dtype).eps)


@ib.function
def push(v, amount):
    v += amount


@ib.struct
class Body:
    velocity: np.ndarray


def test_updates_in_place_reach_every_name(backend):
    def lines(i, out, x):
        m = np.array([x[i], 2 * x[i], (1, 2, i)], np.float32)
        alias, row, column, kept = m, m[0], m.T[1], m.copy()
        m[0, 1] = 5
        row *= 2
        m[i] += 1
        m[2][0] -= m[i, i]
        m[:, 2] = x[0]
        m @= np.ones((3, 3)) - np.identity(3)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = alias[-1], row, column, kept[i]
        body, whole = Body(np.zeros_like(row)), np.array((1, 2, 3))
        for k in range(i + 1):
            before = body.velocity.copy()
            push(body.velocity, k + 0.5)
            whole[k] = 2.7 * k
            out[i, 4] = before + body.velocity
        for k, element in enumerate(whole):
            whole[2 - k] += element
        for element in reversed(whole):
            whole[0] += element
        kept.real[0, 0], kept.conj()[1, 1] = 4, 6
        for each_row in kept:
            each_row -= 1
        out[i, 3] += kept[1]
        a, b, c = whole
        out[i, 5] = np.where(whole > 1, np.maximum(x[i], 0), -abs(x[i])) + (a, b, c)  # noqa: RUF005
        out[i, 6] = np.array((*x[i], 1.0))[1:] + np.concatenate((whole[:1], whole[::-2])) + GRAVITY[i]
        out[i, 7] = whole.sum(), max(whole), np.stack((whole, row)).reshape(3, 2).flatten().argmax()
        out[i, 8] = len(m), m.size, sum(each * k for k, each in enumerate(whole))

    agree(backend, lines, 3, np.zeros((3, 9, 3), np.float32), randoms(3, 3))


def test_a_kernel_follows_the_length_of_its_rows(device):
    @ib.kernel
    def normalise(out, x):
        i = ib.global_id()
        out[i] = x[i] / np.linalg.norm(x[i])

    for length in (3, 3, 3, 4, 2, 9, 9, 9, 3, 7):  # Repeats make fast paths, which must refuse other lengths.
        x, out = randoms(5, length), ib.empty((5, length), np.float32, device)
        normalise.forall(5)(out, ib.to_device(x, device))
        actual = np.asarray(ib.to_device(out, "cpu"))
        np.testing.assert_allclose(actual, x / np.linalg.norm(x, axis=1, keepdims=True), rtol=1e-6)


def test_fields_atomics_and_collectives(block_backend, capsys):
    @ib.kernel
    def kernel(bodies, totals):
        i = ib.thread_id()
        p = bodies[i].position.copy()
        bodies[i].position += ib.warp.shuffle_xor(p, 1)
        ib.atomic_add(totals, i % 2, p)
        total = ib.block.sum(p)
        if i == 0:
            print(total)

    bodies, totals = np.zeros(32, [("position", np.float32, 3)]), np.zeros((2, 3), np.float32)
    bodies["position"] = p = np.arange(96).reshape(32, 3)
    block_backend.grid(kernel, 1, 32)(bodies, totals)
    assert (bodies["position"] == p + p[np.arange(32) ^ 1]).all()
    assert (totals == p.reshape(16, 2, 3).sum(0)).all()
    assert capsys.readouterr().out == "[1488.0 1520.0 1552.0]\n"


def test_a_run_time_index_is_checked(backend):
    @ib.kernel
    def kernel(out, k):
        out[0] = np.array((1, 2, 3))[k]

    with out_of_bounds("np.array((1, 2, 3))[k]", 3, (3,)):
        backend.forall(kernel, 1)(np.zeros(1), 3)


def changed_under_another_name(x, n):
    u, v = np.zeros(3), np.ones(3)
    either = u if n else v
    either += 1
    return u + 1


def changed_in_a_later_iteration(x, n):
    start = np.zeros(3)
    moving = start
    for _ in range(n):
        x[0, :3] = start
        moving += 1


def view_or_value(x, n):
    v = x[0, :3]
    if n:
        v = -v
    x[0, 0] = 1
    return v * 2


def swapped_views(x, n):
    m = np.eye(2)
    m[0], m[1] = m[1], m[0]


def row_of_a_global(x, n):
    row = SHEAR[n] if n else np.zeros(2)
    row *= 2


def part_of_complex_numbers(x, n):
    z = np.array((1j, n))
    z.imag[0] = 2
    return z * 3


def cut_to_integers(x, n):
    v = np.array((1, n))
    v *= 0.5


@pytest.mark.parametrize(
    ("use", "source", "match"),
    [
        (changed_under_another_name, "u + 1", "changes in place"),
        (changed_in_a_later_iteration, "x[0, :3] = start", "changes in place"),
        (view_or_value, "v * 2", r"load the view with `.copy\(\)`"),
        (swapped_views, "m[1]", "after the statement named it"),
        (row_of_a_global, "row *= 2", "from outside the kernel"),
        (lambda x, n: SHEAR.T.fill(0), "SHEAR.T.fill(0)", "from outside the kernel"),
        (part_of_complex_numbers, "z * 3", "changes in place"),
        (cut_to_integers, "v *= 0.5", "this gives floats"),
        (lambda x, n: np.array(x), "np.array(x)", "slice it by constants"),
        (lambda x, n: np.ones(2)[n > 0], "np.ones(2)[n > 0]", "as a mask"),
        (lambda x, n: np.zeros(100), "np.zeros(100)", "ib.local"),
        (lambda x, n: np.ones(2) + np.ones(3), "np.ones(2) + np.ones(3)", "shapes differ"),
        (lambda x, n: np.eye(2) @ np.ones(3), "np.eye(2) @ np.ones(3)", "cannot multiply"),
        (lambda x, n: np.linalg.det(np.ones((2, 3))), "np.linalg.det(np.ones((2, 3)))", "square"),
        (lambda x, n: not np.ones(2), "np.ones(2)", r"`.any\(\)`"),
    ],
)
def test_what_would_differ_from_numpy_is_refused(use, source, match):
    @ib.kernel
    def kernel(use: ib.Const, x, n):
        use(x, n)

    with refused(source, match):
        kernel.forall(1)(ib.function(use), np.zeros((9, 9)), 1)
