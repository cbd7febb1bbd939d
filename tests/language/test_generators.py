"""Generator functions, closures that outlive their call, and arrays that meet vectors, against Python."""

import itertools
import math

import numpy as np
import pytest
from harness import refused

import inbounds as ib

SKY, GROUND = np.array([0.25, 0.5, 1.0]), np.float32([4, 2, 1])
KNOTS, HEIGHTS = np.array([0.0, 2, 2.5, 6]), np.array([1.0, 3, 2, 9])


@ib.function
def multiples(n, scale):
    return (k * scale for k in range(n))


@ib.function
def adder(step):
    def add(x, twice=step * 2):
        return x + step + twice

    return add, lambda: step


@ib.function
def triangle(n):
    yield -1
    for i in range(n):
        if i == 5:
            return
        for j in range(i):
            if j != 2:
                yield i * 10 + j


@ib.function
def twice_over(n):
    yield from triangle(n)
    while n > 0:
        yield n
        n //= 2


@ib.struct
class Countdown:
    start: int

    def __iter__(self):
        while self.start > 0:
            self.start -= 1
            yield self.start


def iterate(n):
    total = last = pairs = 0
    for item in twice_over(n):
        if item == 31:
            continue
        if item == 43:
            break
        total, last = total * 3 + item, item
    else:
        total = -total
    for a in triangle(n):
        for b in triangle(a % 4):
            pairs += a * b
    (add, step), (other, _), clock = adder(n), adder(7), Countdown(n)
    return (
        total,
        last,
        pairs,
        sum(multiples(n, n + 1)),
        add(1) + other(2, 0) + step(),
        sum(k * item for k, item in enumerate(triangle(n), 1)),
        max(filter(lambda item: item % 2, triangle(n))),
        any(item == 41 for item in triangle(n)),
        sum(k * k for k in clock) + clock.start,
        sum(i * j for i, j in itertools.product(range(n), (1, 5))),
    )


def test_generators_and_closures_mean_what_they_do_in_python(backend):
    backend.check(iterate, range(8))


@ib.function
def background(n):
    if n == 1:
        return SKY
    return SKY * 2 if n == 2 else np.array((n, 0.5, 1))


def vectors(n):
    colour = GROUND
    for _ in range(n):
        colour = colour * 2
    shade = SKY * 2
    shade += sum(colour * k for k in range(n + 1) if k != 2)
    m = np.arange(6).reshape(2, 3) * (n - 2) % 5
    spd = np.array(((4.0, 2), (2, 2))) * 4**n
    return (
        *background(n),
        *colour,
        *shade,
        *m.sum(axis=0),
        *m.argmax(1),
        *m.max(-1, keepdims=True).ravel(),
        *m.cumsum(1)[1],
        *np.sort(m, axis=1)[1],
        *np.argsort(m[0]),
        *np.roll(m, 1, axis=1).transpose(1, 0)[0],
        *np.triu(m)[1],
        *np.hstack((np.flip(m[0]), n)),
        *np.split(m, 3, axis=1)[2].squeeze(),
        *np.linalg.cholesky(spd).ravel(),
        *np.linalg.norm(m, 1, axis=0),
        *np.append(np.diff(m[0]), n),
        *np.unravel_index(n, m.shape),
        m[:, :2].var(),
        np.count_nonzero(m),
        np.ptp(m.clip(1, 3)),
        np.searchsorted(KNOTS, n),
        np.searchsorted(KNOTS, n, side="right"),
        np.interp(2 * n - 1, KNOTS, HEIGHTS),
        math.isclose(n, 3.1, rel_tol=0.1),
    )


def test_small_arrays_merge_and_reduce_as_in_numpy(backend):
    backend.check(vectors, range(5), dtype=np.float64)


def test_a_squeezed_view_is_a_view_and_a_linspace_of_integers_rounds_down(backend):
    @ib.kernel
    def kernel(out):
        np.squeeze(out[:1])[1] = 7
        out[1] = np.linspace(-1, 1, 4, dtype=np.int64)

    out = np.zeros((2, 4), np.int64)
    backend.forall(kernel, 1)(out)
    assert out.tolist() == [[0, 7, 0, 0], [-1, -1, 0, 1]]


@ib.kernel
def damp(out, velocity):
    i = ib.global_id()
    v = velocity[i] if i < 2 else GROUND
    if v[0] > 0:
        v = v * 0.5
    out[i] = v


@ib.kernel
def damp_in_place(velocity):
    for i in range(len(velocity)):
        v = velocity[i]
        for _ in range(int(v[0] > 0)):
            v = v * 0.5
        velocity[i] = v


def test_a_view_may_meet_a_vector(backend):
    velocity, out = np.float32([[2, 4, 6], [-2, 4, 6]]), np.zeros((3, 3), np.float32)
    backend.forall(damp, 3)(out, velocity)
    backend.forall(damp_in_place, 1)(velocity)
    assert out.tolist() == [[1, 2, 3], [-2, 4, 6], [2, 1, 0.5]]
    assert velocity.tolist() == out[:2].tolist()


@ib.kernel
def stale(a, late: ib.Const):
    v = a[0] if a[1, 0] else np.zeros(3)
    if late:
        for k in range(len(a)):
            a[k] = v[::-1]
    else:
        a[0, 0] = 5
        a[1] = v


@pytest.mark.parametrize("late", [False, True])
def test_a_loaded_view_is_not_read_after_a_store_to_its_array(late):
    with pytest.raises(ib.CompileError, match="a store may have changed its array"):
        stale.forall(1).explain(np.zeros((2, 3)), late)


def test_a_loaded_view_is_not_updated():
    @ib.kernel
    def update(a):
        v = a[0] if a[1, 0] else np.zeros(3)
        v += 1

    with refused("v += 1", "view on one path and in registers on another"):
        update.forall(1).explain(np.zeros((2, 3)))


def test_explain_says_what_keeps_f64():
    @ib.kernel
    def causes(out, counts, wide):
        i, t = ib.global_id(), 0.0
        for _ in range(len(out)):
            t += 0.1
        out[i] = t
        out[i] += math.cos(counts[i] * 0.3)
        out[i] += int(i * 0.7)
        wide[i] = wide[i] * counts[i]

    report = causes.forall(2).explain(np.zeros(2, np.float32), np.zeros(2, np.int32), np.zeros(2))
    found = {r.where.line.strip(): r.message for r in report.remarks if r.message.startswith("keeps f64")}
    assert len(found) == 3
    assert "a loop computes it" in found["for _ in range(len(out)):"]
    assert "integer data" in found["out[i] += math.cos(counts[i] * 0.3)"]
    assert "converted to an integer" in found["out[i] += int(i * 0.7)"]
