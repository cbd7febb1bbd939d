"""Structs in registers, and arrays of them."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pytest
from harness import out_of_bounds, refused

import inbounds as ib


@ib.struct
class BitReader:
    data: ib.Array[ib.u8]
    position: ib.i32 = 0

    def bit(self):
        byte = self.data[self.position >> 3]
        self.position += 1
        return byte >> (-self.position & 7) & 1

    def bits(self, count):
        value = 0
        for _ in range(count):
            value = value << 1 | self.bit()
        return value


@ib.struct
class Point:
    x: ib.i16
    y: ib.f64 = 0.5

    @property
    def total(self):
        return self.x + self.y

    @staticmethod
    def diagonal(value):
        return Point(value, value)

    def move(self, step=1):
        self.x += step


@ib.struct
class Node:
    tag: ib.u8
    point: Point
    low: ib.i32
    live: bool


def test_a_bit_reader(backend):
    @ib.kernel
    def kernel(out, data):
        reader = BitReader(data)
        for k in range(len(out)):
            out[k] = reader.bits(k) if reader.bit() else -1

    data, out = np.random.default_rng(6).integers(0, 256, 12, np.uint8), np.zeros(12, np.int64)
    backend.forall(kernel, 1)(out, data)
    stream = iter(np.unpackbits(data).tolist())
    assert out.tolist() == [
        sum(next(stream) << k - 1 - j for j in range(k)) if next(stream) else -1 for k in range(12)
    ]
    with out_of_bounds("self.data[self.position >> 3]", 1, (1,)):
        backend.forall(kernel, 1)(out, data[:1])


def test_construction_properties_and_static_methods(backend):
    def build(n):
        return Point(n).total, Point(y=n, x=1).total, Point(n, 2).y, Point.diagonal(n).total

    backend.check(build, [3, -8], expect=lambda n: (n + 0.5, n + 1, 2, 2 * n), dtype=np.float64)


def test_fields_convert_and_wrap(backend):
    def assign(n):
        node = Node(n, Point(n), 0, n)
        node.low = n << 16
        node.tag += 200
        node.point.move(32767)
        return node.tag, node.point.x, node.low, node.live

    expected = {0: (200, 32767, 0, 0), 2**15 + 100: (44, 99, 100 * 2**16 - 2**31, 1)}
    backend.check(assign, list(expected), expect=expected.get)


def test_instances_are_passed_by_reference(backend):
    @ib.function
    def advance(point, steps):
        for k in range(steps):
            if k == 3:
                return
            point.move()

    def share(n):
        point = Point(0)
        alias = point
        advance(alias, n)
        if n % 2:
            point.x *= 10
        return point.x, alias.x

    backend.check(share, np.arange(6), expect=lambda n: [min(n, 3) * (10 if n % 2 else 1)] * 2)


def test_a_mutation_in_a_condition_happens_only_when_it_is_evaluated(backend):
    @ib.struct
    class Counter:
        count: int = 0

        def next(self):
            self.count += 1
            return self.count

    def count(n):
        counter = Counter()
        while counter.next() < n and counter.next() != 4:
            pass
        return counter.count

    backend.check(count, np.arange(6), expect=[1, 1, 3, 3, 4, 4].__getitem__)


def test_instances_made_in_loops_and_branches(backend):
    @ib.function
    def make(n):
        if n > 2:
            return Point(n, 1)
        return Point(-n, 2)

    def walk(n):
        best = make(n)
        for k in range(n):
            fresh = Point(0)
            fresh.move(k)
            best = Point(best.x + fresh.x, best.y)
        return best.x, int(best.y)

    backend.check(
        walk, np.arange(6), expect=lambda n: ((n if n > 2 else -n) + sum(range(n)), 1 if n > 2 else 2)
    )


def test_init_and_fields_that_are_not_numbers(backend):
    @ib.struct
    class Window:
        values: ib.Array
        scale: ib.Const
        ends: tuple[int, int]
        total: Any

        def __init__(self, a, margin, scale=2):
            self.values = a[margin : len(a) - margin]
            self.scale = scale
            self.ends = (a[0], a[-1])
            self.total = a.dtype(0)

        def take(self):
            for _ in ib.unroll(range(self.scale)):
                self.total += self.values[0]
            self.values = self.values[1:]
            self.ends = self.ends[::-1]

    @ib.kernel
    def kernel(out, a):
        window = Window(a, 1, scale=3)
        while len(window.values):
            window.take()
        out[0], out[1], out[2] = window.total, *window.ends

    out = np.zeros(3, np.int64)
    backend.forall(kernel, 1)(out, np.array([1, 2, 4, 8, 16]))
    assert out.tolist() == [3 * 14, 16, 1]


def test_each_thread_gets_a_copy_of_a_struct_argument(backend):
    @ib.kernel
    def kernel(out, point: Point):
        i = ib.global_id()
        point.move(i)
        out[i] = point.total

    out, point = np.zeros(4), Point(10, 0.25)
    backend.forall(kernel, 4)(out, point)
    assert out.tolist() == [10.25, 11.25, 12.25, 13.25]
    assert point.x == 10


def test_the_dtype_is_laid_out_as_in_c():
    assert [Node.dtype.fields[name][1] for name in Node.dtype.names] == [0, 8, 24, 28]
    assert (Node.dtype.itemsize, Point.dtype.itemsize) == (32, 16)
    assert Node.dtype["point"]["y"] == np.float64


def test_elements_of_an_array_are_references(backend):
    @ib.function
    def retag(node: Node):
        node.tag += 1

    @ib.kernel
    def kernel(nodes, totals):
        i = ib.global_id()
        nodes[i].low = -i
        node = nodes[i]
        node.point.move(i)
        retag(node)
        totals[i] = nodes[i].point.total

    nodes, totals = np.zeros(3, Node.dtype), np.zeros(3)
    nodes["tag"], nodes["point"]["y"] = [1, 2, 255], 0.5
    backend.forall(kernel, 3)(nodes, totals)
    assert nodes.tolist() == [(2, (0, 0.5), 0, False), (3, (1, 0.5), -1, False), (0, (2, 0.5), -2, False)]
    assert totals.tolist() == [0.5, 1.5, 2.5]


def test_whole_elements_are_stored_and_copied(backend):
    @ib.kernel
    def kernel(nodes):
        nodes[0] = Node(1, Point(2), 3, True)
        saved, reference = nodes[0].copy(), nodes[0]
        nodes[0].low = 30
        saved.tag = 9
        nodes[1] = saved
        nodes[2] = reference
        nodes[2].point = Point(-1, -1)

    nodes = np.zeros(3, Node.dtype)
    backend.forall(kernel, 1)(nodes)
    assert nodes.tolist() == [(1, (2, 0.5), 30, True), (9, (2, 0.5), 3, True), (1, (-1, -1), 30, True)]


def test_a_reference_is_checked(backend):
    @ib.kernel
    def kernel(nodes, k):
        nodes[k].low = 1

    with out_of_bounds("nodes[k]", 3, (3,)):
        backend.forall(kernel, 1)(np.zeros(3, Node.dtype), 3)


def test_any_structured_array_with_sub_arrays(backend):
    @ib.kernel
    def kernel(rows, k):
        row = rows[ib.global_id()]
        row.cells[1, k] = row.weight * len(row.cells[0])

    rows = np.zeros(2, np.dtype([("weight", "u1"), ("cells", "f4", (2, 3)), ("after", "i2")], align=True))
    rows["weight"] = [2, 5]
    backend.forall(kernel, 2)(rows, 2)
    assert rows["cells"].reshape(2, 6).tolist() == [[0] * 5 + [6], [0] * 5 + [15]]
    with out_of_bounds("row.cells[1, k]", 3, (2, 3), axis=1):
        backend.forall(kernel, 1)(rows, 3)


def test_shared_and_local_arrays_of_structs(block_backend):
    @ib.kernel
    def kernel(out):
        t = ib.thread_id()
        points, mine = ib.shared(8, Point), ib.local(2, Point)
        points[t] = Point(t, t / 2)
        ib.barrier()
        mine[t % 2] = points[7 - t]
        mine[t % 2].move()
        out[t] = mine[t % 2].total

    out = np.zeros(8)
    block_backend.grid(kernel, 1, 8)(out)
    assert out.tolist() == [1.5 * (7 - t) + 1 for t in range(8)]


def test_post_init_runs_as_in_python(backend):
    @ib.struct
    class Base:
        value: int
        factor: dataclasses.InitVar[int] = 2

        def __post_init__(self, factor):
            self.value *= factor

    @ib.struct
    class Derived(Base):
        unset: int = dataclasses.field(default=5, init=False)

    def values(n):
        return Base(n).value, Base(n, 3).value, Derived(n, factor=4).value, Derived(n).unset

    backend.check(values, [1, 7])


@pytest.mark.parametrize("name", ["__new__", "__setattr__", "__getattribute__", "__del__"])
def test_a_method_that_kernels_would_not_run_is_refused(name):
    base = type("Base", (), {name: lambda *args: None})
    with pytest.raises(ib.CompileError, match=f"would not run `Record.{name}`"):
        ib.struct(type("Record", (base,), {"__annotations__": {"value": int}}))


def test_factories_and_descriptors_are_refused_where_they_would_run():
    @ib.struct
    class Record:
        value: int = dataclasses.field(default_factory=int)

        @functools.cached_property
        def is_zero(self):
            return self.value == 0

    @ib.kernel
    def by_factory(out):
        out[0] = Record().value

    @ib.kernel
    def by_descriptor(out):
        out[0] = 1 if Record(1).is_zero else 2

    with refused("Record()", "default_factory"):
        by_factory.forall(1)(np.zeros(1))
    with refused("Record(1).is_zero", "cached_property"):
        by_descriptor.forall(1)(np.zeros(1))


def test_in_python_a_struct_prints_and_compares_as_a_dataclass():
    def define(decorator):
        @decorator
        class Point:
            x: int
            y: float = 0.5
            hidden: int = dataclasses.field(default=0, repr=False, compare=False)

        return Point

    ours, plain = define(ib.struct), define(dataclasses.dataclass)
    assert repr(ours(1, hidden=3)) == repr(plain(1, hidden=3))
    assert ours(1) == ours(1, hidden=3) != ours(2)
    assert ours(1) != plain(1)
    with pytest.raises(TypeError, match="unhashable"):
        hash(ours(1))
