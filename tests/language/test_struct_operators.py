"""Special methods of structs, against Python running the same lines."""

import math

import numpy as np
import pytest
from harness import refused

import inbounds as ib


@ib.struct
class Vec:
    x: int
    y: int

    def __add__(self, other) -> "Vec":
        if not isinstance(other, Vec):
            return NotImplemented
        return Vec(self.x + other.x, self.y + other.y)

    def __radd__(self, other):
        return Vec(other + self.x, other + self.y)

    def __mul__(self, other):
        if isinstance(other, int | float):
            return Vec(self.x * other, self.y * other)
        return NotImplemented

    __rmul__ = __mul__

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __isub__(self, other):
        self.x -= other.x
        self.y -= other.y
        return self

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __bool__(self):
        return self.x != 0 or self.y != 0

    def __len__(self):
        return 2

    def __getitem__(self, k):
        return (self.x, self.y)[k]

    def __setitem__(self, k, value):
        if k == 0:
            self.x = value
        else:
            self.y = value

    def __contains__(self, value):
        return value in (self.x, self.y)

    def __call__(self, t, offset=0):
        return self.x * t + self.y + offset

    def __floor__(self):
        return self.x


@ib.struct
class Swap:
    sign: int

    def __rmul__(self, other):
        return Vec(other.y * self.sign, other.x)

    def __len__(self):
        return abs(self.sign)


@ib.struct
class Overriding(Vec):
    def __radd__(self, other):
        return Vec(7, other.y)


UNIT = Vec(1, 0)


def test_operators_mean_what_they_mean_in_python(backend):
    def lines(a, b):
        u, v = Vec(a, b), Vec(b, 2)
        alias = before = u
        u -= v  # in place, so that the alias sees it
        before += v  # by `__add__`, so that it does not
        total = Vec(0, 0)
        for k in range(a):
            total += k * u + -v * 2
        total[b & 1] += 5
        return (
            *(
                alias.x,
                before.x,
                total[0],
                total[-1],
                u @ v,
                (u * Swap(b)).x,
                sum((u, v, UNIT)).x,
                (UNIT + u).x,
            ),
            *(
                (u + Overriding(a, b)).x,
                len(u),
                u(3, offset=a),
                math.floor(u),
                int(a in v),
                int(u < v),
                int(u > v),
            ),
            *(
                int(u == v),
                int(u != Vec(0, 0)),
                int(u == a),
                int(bool(u)),
                int(not Swap(a)),
                int(u in (v, alias)),
            ),
        )

    backend.check(lines, [0, 2, 3, 4, 5], [1, 2, -4, 2, 0])


def test_elements_of_arrays_have_operators(backend):
    @ib.kernel
    def kernel(points):
        points[0] += points[1] * 2
        points[1] -= points[0]
        points[1][0] = points[0]["y"] + points[0][0]

    points = np.array([(1, 2), (10, 20)], Vec.dtype)
    backend.forall(kernel, 1)(points)
    assert points.tolist() == [(21, 42), (63, -22)]


def test_a_changed_operator_is_compiled_again(monkeypatch):
    @ib.kernel
    def kernel(out):
        out[0] = abs(Vec(out[1], 4))

    out = np.array([0, -3])
    kernel.forall(1)(out)
    assert out[0] == 7
    monkeypatch.setattr(Vec, "__abs__", lambda self: self.x)
    kernel.forall(1)(out)
    assert out[0] == -3


@pytest.mark.parametrize(
    ("use", "source", "match"),
    [
        (lambda v: v - v, "v - v", "define it in `__sub__`"),
        (lambda v: 1 / v, "1 / v", "define it in `__rtruediv__`"),
        (lambda v: v * v, "v * v", "does not take a Vec and a Vec"),
        (lambda v: v <= v, "v <= v", "cannot compare"),
        (lambda v: isinstance(v, 3), "isinstance(v, 3)", "needs a class"),
    ],
)
def test_a_missing_operator_is_refused(use, source, match):
    @ib.kernel
    def kernel(use: ib.Const):
        use(Vec(1, 2))

    with refused(source, match):
        kernel.forall(1)(ib.function(use))
