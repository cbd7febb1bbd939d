"""Random kernels of tile code, as source.

Every tile is of `i32`, and factors are small integers, so results are exact in any order of addition.
There are no races: `out` is a partition or there is one block, and barriers part unlike accesses to it.
"""

import contextlib
import math
import re
from dataclasses import dataclass

PARAMETERS = ("out", "a", "b", "p", "q", "ix", "n", "k")
LOOK_UP = """
@ib.function
def look_up(index, items):
    return 5 if index < 0 else items[index]
"""
CHOSEN_THREAD = 5  # runs the code for single threads
_EXTENTS = (1, 2, 4, 4, 8, 8, 16, 16, 32, 64)
_OPERATORS = ("+", "+", "-", "*", "^")


@dataclass(frozen=True)
class Source:
    text: str
    parameters: tuple[str, ...]
    block: tuple[int]
    piece: tuple[int, int] | None  # the shape of `out`'s tiles, if it is a partition
    factor: str  # the type of `p` and `q`
    batches: dict[str, int]  # how many axes an array has before its rows, if any
    cooperates, trips = True, 20_000


def generate(random):
    return Writer(random).source()


class Writer:
    def __init__(self, random):
        self.random, self.lines, self.depth, self.names = random, [], 1, 0
        self.tiles, self.counters, self.loops = {}, [], 0
        self.threads, self.factor = self.pick(32, 32, 32, 64, 64, 128), self.pick("f16", "f16", "f32")
        self.multiplies = self.chance(0.3)
        if self.multiplies:
            self.shape = 64 if self.threads == 128 else self.pick(16, 16, 32), self.pick(16, 16, 32)
        else:
            self.shape = self.some_shape(2)
        self.is_partitioned = self.chance(0.4)
        self.budget = self.pick(1, 1, 2, 2, 3, 4)
        self.batches = {name: self.pick(0, 0, 1, 1, 1, 2) for name in "bpq"}

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def source(self):
        self.emit(f"total = {self.tile(self.shape, 1)}")
        self.tiles["total"] = self.shape
        if self.multiplies:
            self.pipeline()
        while self.budget > 0:
            self.statement()
        self.finish()
        body = "\n".join(self.lines)
        words = set(re.findall(r"\w+", body))
        parameters = tuple(name for name in PARAMETERS if name in words)
        text = f"import numpy as np\n\nimport inbounds as ib\n\n{LOOK_UP * ('look_up' in words)}\n"
        text += f"def kernel({', '.join(parameters)}):\n{body}\n"
        piece = self.shape if self.is_partitioned else None
        return Source(text, parameters, (self.threads,), piece, self.factor, self.batches)

    # Expressions

    def fits(self, shape):
        return math.prod(shape) <= 8 * self.threads

    def some_shape(self, rank):
        while not self.fits(shape := tuple(self.pick(*_EXTENTS) for _ in range(rank))):
            pass
        return shape

    def index(self):
        """The same in every thread."""
        if self.counters and self.chance(0.5):
            counter = self.pick(*self.counters)
            return self.pick(counter, counter, f"{counter} + k", f"{counter} // 2", f"ix[{counter}]")
        own = ("out.index[0]", "out.index[1]") * self.is_partitioned
        return self.pick("0", "0", "0", "0", "-1", "k", "k", "ix[0]", "ix[k]", "min(k, 1)", *own)

    def array(self, name):
        return self.pick(*[name] * 8, f"{name}.T", f"{name}[k:]", f"{name}[:, :n + 1]", f"{name}[::-1]")

    def read(self, name, shape, padding, is_sequence=False):
        """One tile, or those along any one axis of the grid."""
        items = [self.index() for _ in range(2 + self.batches.get(name, 0))]
        if is_sequence:
            axis = self.pick(-1, -2, *[*range(len(items) - 2)] * 2)
            items[axis] = self.pick(":", ":", ":", ":", ":", "k:", ":n", "1:", "k:n", "n:n")
        return f"ib.tiles({self.array(name)}, {shape}{padding})[{', '.join(items)}]"

    def integers(self, shape, is_sequence=False):
        return self.read(self.pick("a", "b"), shape, self.pick("", "", ", 1", ", 77"), is_sequence)

    def number(self):
        if self.tiles and self.chance(0.3):
            return f"ib.i32({self.pick(*self.tiles)}.{self.pick('sum', 'min', 'max')}())"
        return self.pick("1", "3", "-7", "ib.i32(n)", *(f"ib.i32({each})" for each in self.counters))

    def leaf(self, shape):
        alike = [name for name, own in self.tiles.items() if own == shape]
        alike += [f"{name}.T" for name, own in self.tiles.items() if own == shape[::-1]]
        if alike and self.chance(0.6):
            return self.pick(*alike)
        if len(shape) > 2 or self.chance(0.25):
            axis = self.random.randrange(len(shape))
            axes = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
            return f"(ib.tile.full({shape}, {self.number()}, ib.i32) + ib.tile.arange({shape[axis]})[{axes}])"
        return f"ib.i32({self.integers(shape)})"

    def operand(self, shape, depth):
        """Anything that broadcasts to the shape."""
        if self.chance(0.2):
            return self.number()
        smaller = tuple(1 if self.chance(0.3) else extent for extent in shape)
        return self.tile(smaller[self.chance(0.2) * (len(shape) - 1) :], depth)

    def tile(self, shape, depth=2):
        if depth == 0:
            return self.leaf(shape)
        kind, depth = self.random.randrange(14), depth - 1
        if kind == 12:
            return f"{self.tile(tuple(self.random.sample(shape, len(shape))), depth)}.reshape({shape})"
        if kind == 13:
            return self.part(shape, depth)
        if kind == 0:
            return f"{self.tile(shape[::-1], depth)}.T"
        if kind in (1, 2) and (reduced := self.reduction(shape, depth)):
            return reduced
        if kind in (3, 4, 5) and len(shape) == 2 and min(shape) >= 16:
            inner, type = self.pick(16, 16, 32), self.pick("f16", "bf16", "f32", "f64")
            left, right = (self.small(own, depth, type) for own in ((shape[0], inner), (inner, shape[1])))
            return f"ib.i32({left} @ {right})"
        x = self.tile(shape, depth)
        if kind == 6 and len(shape) == 2 and min(shape) >= 8:
            return f"{x}.shared()"
        if kind == 7:
            return f"ib.tile.where({x} > {self.number()}, {self.leaf(shape)}, {self.operand(shape, depth)})"
        if kind == 8 and self.chance(0.5):
            return f"ib.i32(ib.tile.map(look_up, {x} % 5 - 1, ix))"
        if kind == 9 and self.chance(0.5):
            return f"({x} // {self.pick('ib.i32(n)', f'({self.leaf(shape[-1:])} + ib.i32(n))')})"
        pair = self.random.sample([x, self.operand(shape, depth)], 2)
        return f"({f' {self.pick(*_OPERATORS)} '.join(pair)})"

    def reduction(self, shape, depth):
        keeps = 1 in shape and self.chance(0.7)
        axis = shape.index(1) if keeps else self.random.randrange(len(shape) + 1)
        larger = (*shape[:axis], self.pick(*_EXTENTS), *shape[axis + keeps :])
        if len(larger) > 3 or not self.fits(larger):
            return None
        method = self.pick("sum", "sum", "min", "max")
        return f"ib.i32({self.tile(larger, depth)}.{method}(axis={axis}, keepdims={keeps}))"

    def part(self, shape, depth):
        """A slice or a gather along one axis."""
        axis = self.random.randrange(len(shape))
        size, times = shape[axis], self.pick(1, 2, 4)
        while not self.fits(larger := (*shape[:axis], size * times, *shape[axis + 1 :])) and times > 1:
            times //= 2
        start = self.pick(size * self.random.randrange(times), self.random.randint(0, size * (times - 1)))
        item = self.pick(
            f"{start}:{start + size}",
            f"{self.random.randrange(times)}::{times}",
            f"::{-times}",
            f"(ib.tile.arange({size}) * 3 + ib.i32(n)) % {size * times}",
        )
        return f"{self.tile(larger, depth)}[{':, ' * axis}{item}]"

    def small(self, shape, depth, type):
        """A factor."""
        is_turned = self.chance(0.3)
        stored = {"f16": "f8e5m2", "bf16": "f8e4m3"}.get(type, "i32")
        factor = f"ib.{type}(ib.{stored}({self.tile(shape[:: -1 if is_turned else 1], depth)} % 5))"
        return factor + ".shared()" * self.chance(0.3) + ".T" * is_turned

    # Statements

    @contextlib.contextmanager
    def block(self, head, is_loop=False, counter=None, **tiles):
        outer = self.tiles, self.counters, self.loops
        self.tiles, self.counters = self.tiles | tiles, self.counters + [counter] * bool(counter)
        self.emit(head)
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        yield
        self.depth, (self.tiles, self.counters, self.loops) = self.depth - 1, outer

    def statement(self):
        self.budget -= 1
        nested = (self.branch, *[self.count] * 2, *[self.iterate] * 2, self.repeat) * (self.depth < 3)
        simple = self.assign, self.update, self.update, self.store, self.store, self.share, self.single
        simple += (self.order,)
        self.pick(*simple, *nested, *[self.pipeline] * (self.multiplies and self.depth < 3))()

    def body(self):
        if self.loops and self.chance(0.3):
            with self.block(f"if {self.condition()}:"):
                if (jump := self.pick("break", "continue", "return")) == "return":
                    self.finish()
                self.emit(jump)
        self.statement() if self.budget > 0 else self.update()

    def condition(self):
        if self.chance(0.3):
            return f"({self.pick(*self.tiles)}.sum() % 2 == 0)"
        return f"{self.pick('n', 'k', 'ix[0]', *self.counters * 3)} {self.pick('==', '<', '>')} 1"

    def assign(self):
        name, shape = self.name("t"), self.some_shape(self.pick(1, 2, 2, 2, 3))
        self.emit(f"{name} = {self.tile(shape)}")
        self.tiles[name] = shape
        self.emit(f"total += ib.i32(({name} * {self.leaf(shape[-1:])}).sum())")

    def update(self):
        name = self.pick("total", *self.tiles)
        self.emit(f"{name} = {self.tile(self.tiles[name])} {self.pick(*_OPERATORS)} {name}")

    def store(self):
        shape = self.pick(self.shape, self.some_shape(2))
        is_unlike = shape != self.shape
        self.emit("ib.barrier()") if is_unlike else None
        place = f"ib.tiles(out, {shape})[{self.index()}, {self.index()}]"
        self.emit(f"{place} {self.pick('=', '+=')} {self.operand(shape, 2)}")
        self.emit("ib.barrier()") if is_unlike else None

    def finish(self):
        if self.is_partitioned:
            self.emit("out.store(total + out.load())")
        else:
            self.emit(f"ib.tiles(out, {self.shape})[0, 0] += total")

    def share(self):
        cells, size = self.name("cells"), (self.pick(1, 3, 8), self.pick(1, 5, 8, 12))
        self.emit(f"{cells} = ib.shared({size}, ib.i32)")
        self.emit("ib.barrier()")
        self.emit(f"ib.tiles({cells}, (8, 16))[0, 0] = {self.operand((8, 16), 1)}")
        self.emit("ib.barrier()")
        self.emit(f"total += ib.tiles({self.array(cells)}, {self.shape}, 2)[{self.index()}, 0]")

    def order(self):
        """The model does not follow padding, so the tile passes through a shared array that it fills."""
        cells, shape, axis = self.name("cells"), self.some_shape(2), self.pick(0, 1)
        self.emit(f"{cells} = ib.shared({shape}, ib.i32)")
        self.emit(f"ib.tiles({cells}, {shape})[0, 0] = {self.tile(shape, 1)}")
        x = f"ib.tiles({cells}, {shape})[0, 0]" + self.pick("", ".T", "[::-1]", f".reshape({shape[::-1]})")
        result = self.pick(
            f"np.sort({x}, {axis})",
            f"np.argsort({x}, {axis}, stable=True)",
            f"{x}.{self.pick('argmin', 'argmax', 'cumsum')}({axis})",
            f"ib.tile.scan(lambda a, b: b if b % 3 else a, {x}, {axis})",
        )
        self.emit(f"total += ib.i32((ib.i32(ib.i32({result}).cumsum()) % 7).sum())")

    def single(self):
        self.emit("ib.barrier()")
        with self.block(f"if ib.thread_id() == {CHOSEN_THREAD}:"):
            self.emit(f"out[{self.index()}, {self.index()}] = a[{self.index()}, n]")
        self.emit("ib.barrier()")

    def branch(self):
        for head in (f"if {self.condition()}:", "else:")[: self.pick(1, 2)]:
            with self.block(head):
                self.body()

    def count(self):
        counter = self.name("i")
        with self.block(f"for {counter} in range({self.pick('n', 'n', '2', 'ix[1] + 1')}):", True, counter):
            self.body()

    def repeat(self):
        counter = self.name("i")
        self.emit(f"{counter} = -1")
        with self.block(f"while {counter} < n - 1:", True, counter):
            self.emit(f"{counter} += 1")
            self.body()

    def iterate(self):
        is_piped = self.chance(0.5)
        shape = (8, 32) if is_piped else self.pick(self.shape, self.shape, self.some_shape(self.pick(1, 2)))
        names = [self.name("t") for _ in range(1 + is_piped * self.chance(0.4))]
        over = ", ".join(self.integers(shape, is_sequence=True) for _ in names)
        if is_piped:
            over = f"ib.tile.pipeline({over}, stages={self.pick(2, 3, 4)})"
        with self.block(f"for {', '.join(names)} in {over}:", True, **dict.fromkeys(names, shape)):
            for name in names:
                self.emit(f"{name} = ib.i32({name})")
                self.emit(f"total += {name}" if shape == self.shape else f"total += ib.i32({name}.sum())")
            self.body()

    def pipeline(self):
        inner, sums, counter = self.pick(16, 16, 32), self.name("sums"), self.name("i")
        names, rows, factors = [self.name("x"), self.name("y")], [], []
        for name, array, shape in zip(
            names, "pq", ((self.shape[0], inner), (inner, self.shape[1])), strict=True
        ):
            is_turned, padding = self.chance(0.4), ", 1" * self.chance(0.1)
            rows.append(self.read(array, shape[:: -1 if is_turned else 1], padding, is_sequence=True))
            factors.append(name + ".T" * is_turned)
        self.emit(f"{sums}, {counter} = ib.tile.zeros({self.shape}, ib.f32), -1")
        over = f"ib.tile.pipeline({', '.join(rows)}, stages={self.pick(2, 3, 4)})"
        with self.block(f"for {', '.join(names)} in {over}:", True, counter):
            self.emit(f"{counter} += 1")
            self.emit(f"{sums} = ib.matmul({', '.join(factors)}, {sums}, {self.pick('tf32', 'ieee')!r})")
            if self.chance(0.5):
                self.body()
        self.emit(f"total {self.pick('+=', '^=')} ib.i32({sums})")
