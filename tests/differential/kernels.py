"""Random kernels, as source.

They have no races. A thread writes only its own cell of `out`, its own row of `rows` and its own scratch,
and adds atomically to `sums`, unless it is the only thread. Shared memory is written between barriers.
"""

import contextlib
import math
import re
from dataclasses import dataclass

from differential.expressions import NARROW, Expressions, Variable

ARRAYS = ("out", "a", "b", "ix", "wild", "m", "rows", "sums", "quads", "files", "reals")
PARAMETERS = (*ARRAYS, "n", "k", "w", "huge", "f", "g")
DEFINITIONS = {
    "clamp": """
@ib.function
def clamp(x, last):
    if x > last:
        return last
    return 0 if x < 0 else x
""",
    "inside": """
@ib.function
def inside(x, extent):
    if x < 0:
        return False
    return x < extent
""",
    "find": """
@ib.function
def find(items, wanted):
    for position in range(len(items)):
        if items[position] >= wanted:
            return position
    return len(items) - 1
""",
    "Offset": """
@ib.struct
class Offset:
    start: int

    def __add__(self, distance):
        return Offset(self.start + distance)

    def __getitem__(self, index):
        return self.start + index
""",
    "Cursor": """
@ib.struct
class Cursor:
    data: ib.Array
    position: ib.i32

    def more(self):
        return self.position < len(self.data)

    def take(self):
        self.position += 1
        return self.data[self.position - 1]
""",
}


@dataclass(frozen=True)
class Source:
    text: str
    parameters: tuple[str, ...]
    rank: int  # of `forall`, or 0 for a grid
    block: tuple[int, ...]
    alone: bool  # it needs a launch of one thread
    cooperates: bool
    large: bool  # it works near the ends of its arrays, which may have billions of elements
    writes_a: bool
    floats: bool

    @property
    def trips(self):
        """How many loop iterations a launch may take."""
        return 400 if self.block == (32,) else 150


def generate(random):
    return Writer(random).source()


class Writer(Expressions):
    def __init__(self, random):
        super().__init__(random)
        self.lines, self.depth, self.loops, self.names = [], 1, 0, 0
        self.writable = set()
        self.rank, self.block, self.alone, self.cooperates = self.random.choices(
            *zip(
                ((1, (), True, False), 25),
                ((1, (), False, False), 35),
                ((2, (), False, False), 8),
                ((0, (self.pick(1, 2, 3),), False, False), 16),
                ((0, (2, 2), False, False), 3),
                ((0, (self.pick(2, 4),), False, True), 11),
                ((0, (32,), False, True), 2),
                strict=True,
            )
        )[0]
        self.large = self.chance(0.2)
        self.writes_a = self.alone and self.chance(0.5 if self.large else 1)
        self.uniform = True  # all of a block's threads are here together
        self.budget = self.pick(1, 2, 2, 2, 2, 3, 3, 4, 6) if self.chance(0.99) else 16

    def source(self):
        self.prologue()
        while self.budget > 0:
            self.statement()
        self.emit("out[me] = total")
        body = "\n".join(self.lines)
        words = set(re.findall(r"\w+", body))
        parameters = tuple(name for name in PARAMETERS if name in words)
        parts = ["import math\n\nimport numpy as np\n\nimport inbounds as ib\n"]
        if "TABLE" in words:
            entries = [self.random.randrange(self.pick(4, 4, 6, 9)) - self.chance(0.03) for _ in range(8)]
            parts.append(f"TABLE = ib.table(np.array({entries}, np.{self.pick('int8', 'int32', 'int64')}))\n")
        parts += [text for name, text in DEFINITIONS.items() if name in words]
        parts.append(f"\ndef kernel({', '.join(parameters)}):\n{body}\n")
        geometry = self.rank, self.block, self.alone, self.cooperates
        return Source("\n".join(parts), parameters, *geometry, self.large, self.writes_a, self.floats)

    def prologue(self):
        if self.chance(0.08):
            array = self.array()
            conditions = f"len({array}) >= n", "0 <= k < n", f"len({array}) > 3", "n % 2 == 0", "k >= 0"
            self.emit(f"ib.require({self.pick(*conditions)})")
        if self.rank == 2 or len(self.block) == 2:
            self.emit("y, x = ib.global_id(0), ib.global_id(1)")
            self.emit("me = y * 2 + x")
            self.variables += [Variable("y", "m.shape[0]"), Variable("x", "m.shape[1]")]
        else:
            self.emit("me = ib.global_id()")
        self.variables.append(Variable("me", "len(out)"))
        self.emit("total = me")
        if self.large:
            extent = self.pick("len(a)", "len(a)", "n", f"len({self.array()})")
            starts = [
                *[f"{extent} - 1 - me", f"{extent} - 4 + me"] * 2,
                f"min({extent} - 4, {2**31 - 2}) + me",
            ]
            self.bind(self.pick(*starts), "len(a)")
        if self.writes_a:
            self.writable.add("a")
        if self.cooperates:
            self.emit("t = ib.thread_id()")
            self.emit(f"tile = ib.shared({self.block[0]}, ib.i64)")
            self.variables.append(Variable("t", "len(tile)"))

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def bind(self, text, below=None, mutable=False):
        name = self.fresh("v")
        self.emit(f"{name} = {text}")
        self.variables.append(Variable(name, below, mutable))
        return name

    @contextlib.contextmanager
    def suite(self, header, *variables, loop=False, uniform=False):
        self.emit(f"{header}:")
        saved = self.variables, self.arrays, self.loops, self.uniform
        self.variables, self.arrays = [*self.variables, *variables], list(self.arrays)
        self.depth, self.loops, self.uniform = self.depth + 1, self.loops + loop, self.uniform and uniform
        yield
        self.depth -= 1
        self.variables, self.arrays, self.loops, self.uniform = saved

    def body(self):
        self.statement()
        while self.budget > 0 and self.chance(0.4):
            self.statement()

    def statement(self):
        self.budget -= 1
        if self.budget < 0 or self.depth > 4:
            return self.access()
        may_loop = self.loops < 3
        return self.one_of(
            (3, self.access),
            (4, self.guarded),
            (2, self.branch),
            (3, self.early_exit),
            (3, self.merge),
            (1, self.assignment),
            (4, self.arithmetic),
            (9 * may_loop, self.for_loop),
            (4 * may_loop, self.while_loop),
            (4 * may_loop, self.carrying_loop),
            (5 * may_loop, self.extreme_loop),
            (0.5 * may_loop, self.search),
            (may_loop * (12 if self.alone else 2), self.stream),
            (3, self.view),
            (1, self.vector),
            (0.7, self.cursor),
            (0.5, self.scratch),
            (0.5, self.assertion),
            (30 * self.floats, self.float_access),
            (20 * (self.cooperates and self.uniform), self.collective),
        )

    def use(self, text):
        self.emit(f"total = total * 3 + int({text})")

    def access(self, array=None, index=None):
        array = array or self.array()
        target = f"{array}[{index or self.index(f'len({array})')}]"
        self.one_of(
            (10, lambda: self.use(target)),
            (8 * (array in self.writable), lambda: self.emit(f"{target} = total")),
            (1 * (not index), lambda: self.use(f"m[{self.index('m.shape[0]')}, {self.index('m.shape[1]')}]")),
            (1 * (not index), lambda: self.emit(f"rows[me, {self.index('rows.shape[1]')}] = total")),
            (0.6 * (not index), lambda: self.emit(f"ib.atomic_add(sums, {self.index('len(sums)')}, total)")),
            (0.6 * (not index), lambda: self.use(self.value(3))),
            (5 * (self.rare_numbers and not index), self.half_atomic),
        )

    def half_atomic(self):
        """Updates half of a word in the thread's own row. The store comes first, as NaNs' bits may differ."""
        cell = f"rows[me].view(ib.{self.pick('f16', 'bf16')}), {self.bind(self.index('rows.shape[1]'))}"
        self.emit(f"ib.atomic_store({cell}, total % 1000)")
        self.use(f"ib.atomic_{self.pick('add', 'add', 'min', 'max', 'exchange')}({cell}, {self.leaf()})")

    def access_by(self, name, array):
        self.access(array, self.nudged(name))

    def guarded(self):
        array = self.array()
        x = self.variable() if self.chance(0.4) else self.bind(self.value())
        with self.suite(f"if {self.guard(x, f'len({array})')}", Variable(x, f"len({array})")):
            self.access_by(x, array)
            if self.chance(0.3):
                self.body()
        if self.chance(0.15):
            self.access_by(x, array)

    def branch(self):
        with self.suite(f"if {self.condition()}"):
            self.body()
        if self.chance(0.4):
            with self.suite("else"):
                self.body()

    def early_exit(self):
        exits = ["break", "continue"] * bool(self.loops and not self.uniform) + ["return"] * (
            not self.cooperates
        )
        if not exits:
            return self.guarded()
        array, x = self.array(), self.variable() if self.chance(0.7) else self.bind(self.value())
        condition = f"not ({self.guard(x, f'len({array})')})" if self.chance(0.7) else self.condition()
        with self.suite(f"if {condition}"):
            self.emit(self.pick(*exits))
        self.variables.append(Variable(x, f"len({array})"))
        return self.access_by(x, array)

    def merge(self):
        array = self.array()
        extent = f"len({array})"
        x = self.bind(f"int({self.index(extent)})" if self.chance(0.6) else self.value(1), extent, True)
        if self.chance(0.5):
            with self.suite(f"if {x} {self.pick('>=', '>=', '>')} {extent}"):
                self.emit(f"{x} = {self.pick(0, self.nudged(f'{extent} - 1'), f'{x} - {extent}')}")
            with self.suite(f"{self.pick('if', 'elif')} {x} < {self.pick(0, 0, 0, -1)}"):
                self.emit(f"{x} = {self.pick(0, 0, f'-{x}', f'{x} + {extent}')}")
        else:
            with self.suite(f"if {self.condition()}"):
                if self.chance(0.4):
                    self.access_by(x, array)
                if self.chance(0.7):
                    self.emit(f"{x} = int({self.index(extent)})")
                else:
                    self.use(x)
        self.access_by(x, array)

    def arithmetic(self):
        """Operators on operands with small ranges of either sign, so that every claim about them is tight."""
        pick = self.pick

        def operand():
            return f"(({self.leaf()} & {pick(1, 3, 6, 7, 63)}) - {pick(0, 0, 0, 1, 3, 8)})"

        for _ in range(2):
            operator, type = (
                pick("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"),
                pick("i64", "i32", "u32"),
            )
            right = f"({operand()} | 1)" if operator in ("//", "%") else operand()
            self.use(self.bind(f"int(ib.{type}({operand()}) {operator} ib.{type}({right}))"))
        self.access()

    def assignment(self):
        mutable = [variable.name for variable in self.variables if variable.mutable]
        if not mutable:
            self.bind(self.value(), self.extent(), True)
        else:
            x = self.pick(*mutable)
            self.emit(self.pick(f"{x} += 1", f"{x} -= 1", f"{x} //= 2", f"{x} = {self.value(1)}"))
        self.access()

    def start(self, end, *usual):
        """Where a loop starts, so that it gets to `end` in a few iterations."""
        if not self.large:
            return self.pick(*usual)
        return self.pick(f"max({end} - 4, 0)", f"({end} - 3)", f"({end} - 1 - me)")

    def range(self, extent):
        pick, end = self.pick, self.nudged(extent)
        step = pick(1, 2, 2, 3, 4, "k", "max(k, 1)", self.loaded())
        if self.large and self.chance(0.8):
            start, x = self.start(extent), self.loaded()
            return pick(
                f"range({start}, {end})",
                f"range({start}, {end}, {step})",
                f"range({self.nudged(f'{extent} - 1')}, {start}, -{step})",
                f"reversed(range({start}, {end}, {pick(1, 2, 3)}))",
                f"range({x}, {x} + {pick(2, 3, 'k')})",
                f"range({pick(0, 'me')}, {end}, max({extent} // {pick(2, 3)}, 1))",
            )
        return self.one_of(
            (6, lambda: f"range({end})"),
            (3, lambda: f"range({pick(0, 1, self.variable(), self.scalar())}, {end}, {step})"),
            (2, lambda: f"range({self.nudged(f'{extent} - 1')}, {pick(-1, -1, 0, -2)}, -{step})"),
            (1, lambda: f"reversed(range({pick(0, 1, self.variable())}, {end}, {pick(1, 2, 3)}))"),
            (6, lambda: f"range({self.loaded()})"),
            (6, lambda: f"range({self.leaf()}, {self.loaded()}, {pick(1, 1, 1, step)})"),
            (
                2,
                lambda: (
                    f"range({self.loaded()}, {self.nudged(self.loaded())}, {pick('k - 2', '1 - k', 'k')})"
                ),
            ),
            (2, lambda: f"range({self.value(1)}, {self.value(1)}, {pick(1, -1, step, self.value(1))})"),
            (2, lambda: f"range({(x := self.leaf())}, {x} + {pick(2, 3, 'k')})"),
            (1, lambda: f"range({self.leaf()} & {pick(1, 1, 3)}, {pick(4, 4, 5, 8)}, {pick(2, 4)})"),
            (1, lambda: f"range(0, min({self.value()}, {end}))"),
            (0.5, lambda: f"ib.unroll(range({pick(2, 3)}))" if self.budget < 1 else "range(3)"),
        )

    def for_loop(self):
        array, i = self.array(), self.fresh("i")
        extent = f"len({array})" if self.chance(0.8) else self.extent()
        over = self.range(extent)
        if "unroll" in over:
            with self.suite(f"for {i} in {over}", loop=True):
                return self.access(array, f"{self.variable()} + {i}")
        with self.suite(f"for {i} in {over}", Variable(i, extent), loop=True):
            if self.chance(0.4):
                self.access_by(i, array)
            else:
                self.body()
        return None

    def while_loop(self):
        array, pick = self.array(), self.pick
        extent = f"len({array})"
        end = self.nudged(pick(extent, extent, "n", self.leaf()))
        start, test, update = pick(
            (
                self.start(end, "0", "me", self.leaf()),
                f"< {end}",
                pick("+= 1", "+= 2", "+= k", f"+= {self.loaded()}"),
            ),
            (self.start(end, "0", "me"), f"{pick('<', '!=', '<=')} {end}", "+= 1"),
            (f"{end} - 1", f"{pick('>=', '>', '!=')} {self.start(end, 0)}", pick("-= 1", "-= 1", "-= 2")),
            (f"{end} - 1", "> 0", pick("//= 2", ">>= 1")),
            (pick("1", "me + 1"), f"< {end}", pick("*= 2", "<<= 1", "*= 3")),
        )
        x = self.bind(f"ib.{pick(*NARROW) if self.chance(0.2) else 'i64'}({start})")
        self.variables.pop()
        first = self.chance(0.25)
        with self.suite(f"while {x} {test}", loop=True):
            index = self.bind(f"int({x})", extent)
            if first:
                self.emit(f"{x} {update}")
                self.body()
            self.access_by(pick(index, x), array)
            if not first:
                self.emit(f"{x} {update}")
        self.variables.append(Variable(f"int({x})", extent))
        if self.chance(0.2):
            self.access_by(x, array)

    def carrying_loop(self):
        array, pick, i = self.array(), self.pick, self.fresh("i")
        extent = f"len({array})"
        x = self.bind(f"int({pick(0, 0, 0, 'me', f'{extent} - 1', self.leaf())})", extent, True)
        with self.suite(
            f"for {i} in {self.range(extent).replace('ib.unroll', '')}", Variable(i, extent), loop=True
        ):
            early = self.chance(0.7)
            if early:
                self.access_by(x, array)
            updates = [f"{x} += {pick(1, 1, 1, 2, -1, 'k')}"] * 5 + [
                f"{x} = {i}",
                f"{x} = ({x} + {pick(1, 3)}) {pick('& 3', '& 7', f'% {extent}')}",
                f"{x} = min({x} + 1, {self.nudged(f'{extent} - 1')})",
                f"{x} = int(TABLE[{x}])",
                f"{x} = int({self.index(extent)})",
            ]
            with self.suite(f"if {self.condition()}") if self.chance(0.4) else contextlib.nullcontext():
                self.emit(pick(*updates))
            if self.chance(0.4):
                with self.suite(f"if {self.condition(0)}"):
                    self.emit(pick(*updates))
            if not early:
                self.body()
        if self.chance(0.5):
            self.access_by(x, array)

    def extreme_loop(self):
        """A short loop in which the index, or a test that would cover it, comes close to wrapping."""
        array, pick, i = self.array(), self.pick, self.fresh("i")
        x, y = self.bind(self.wild()), self.bind(pick(self.wild(), self.loaded(), "huge"))
        if self.chance(0.4):
            top = pick(2**31, 2**63) - 1
            start = pick(f"{top - 4} + (me & 1)", f"{top - 3}", x, f"int(ib.i32({x}))")
            first = self.bind(f"int({start})")
            stop = pick(top, top, f"min({first}, {top - 3}) + 3", f"{first} - 3")
            with self.suite(
                f"for {i} in range({first}, {stop}, {pick(1, 2, 3, 3, 3, 'k', '-k', '-2')})", loop=True
            ):
                return self.access(array, self.nudged(pick(f"{i} - {first}", f"{i} & 3", f"{first} - {i}")))
        trips = pick(self.loaded(), f"ib.i32({self.loaded()}) + 2", "k + 1", 3)
        with self.suite(f"for {i} in range({trips})", loop=True):
            for _ in range(pick(1, 2)):
                guard = pick(None, None, None, f"{x} >= 0", f"{x} > {y}", f"{x} < {y}", f"0 <= {x} < 100")
                index = pick(
                    *[f"{x} + {i}"] * 3, f"{x} * {i}", f"{x} - {i}", f"{x} + {y} + {i}", f"{x} * {y} + {i}"
                )
                with self.suite(f"if {guard}") if guard else contextlib.nullcontext():
                    if self.chance(0.25):
                        self.emit(f"assert {i} + {pick(0, 1, 2, 6)} <= {pick(x, f'{x} + {y}', f'{x} - {y}')}")
                    else:
                        self.access(array, self.nudged(f"({index})", 0.3))
        return None

    def stream(self):
        """A loop without branches, whose iterations a GPU may run side by side. It may read what it wrote."""
        pick, i, source = self.pick, self.fresh("i"), self.fresh("s")
        self.emit(f"{source} = {pick('a', 'b', 'b', 'files[0]')}")
        step, counter = pick(1, "max(k - 1, 1)", "max(k - 2, 1)"), self.bind("int(0)")
        end = pick("len(a) - 2", "len(a) - 2", "n")
        with self.suite(f"for {i} in range({self.start(end, 0)}, {end}, {step})", loop=True):
            self.use(f"{source}[{pick(i, i, i, f'ix[{i}]', f'{i} * k')}]")
            if self.chance(0.3):
                self.use(f"{self.array()}[{counter}]")
                self.emit(f"{counter} += 1")
            if self.writes_a:
                self.emit(f"a[{i} + {pick(1, 2, 2)}] = total")

    def search(self):
        array = self.array()
        extent = f"len({array})"
        if self.chance(0.4):
            return self.access_by(self.bind(f"find({array}, {self.leaf()})", extent), array)
        low, high = self.bind("int(0)", extent), self.bind(self.nudged(extent, 0.3), extent)
        with self.suite(f"while {low} {self.pick('<', '<', '<=')} {high}", loop=True):
            middle = self.bind(f"({low} + {high}{self.pick('', '', ' + 1')}) {self.pick('// 2', '>> 1')}")
            with self.suite(f"if {array}[{middle}] < {self.leaf()}"):
                self.emit(f"{low} = {middle} + 1")
            with self.suite("else"):
                self.emit(f"{high} = {middle}{self.pick('', ' - 1')}")
        return self.access_by(low, array) if self.chance(0.3) else None

    def view(self):
        array, name, pick = self.array(), self.fresh("s"), self.pick
        extent = f"len({array})"

        def low():
            return f"int({self.index(extent)})"

        text = self.one_of(
            (3, lambda: f"{array}[{low()}:]"),
            (2, lambda: f"{array}[: {pick(low(), 'n')}]"),
            (3, lambda: f"{array}[{(x := self.variable())} : {x} + {pick(1, 2, 'k')}]"),
            (2, lambda: f"{array}[{pick('::-1', '::2', '1::3', f'{low()}::2')}]"),
            (2, lambda: f"m{pick('', '.T')}[{self.index('m.shape[0]')}]"),
            (1, lambda: f"m[:, {self.index('m.shape[1]')}]"),
            (1, lambda: f"{array}.view(ib.{pick('u8', 'u8', 'i16', 'i32')})"),
            (
                1,
                lambda: (
                    f"{array}.reshape({pick('(2, -1)', '(-1, 2)', '(k, -1)', '(2, k)')})[{self.index('2')}]"
                ),
            ),
            (1, lambda: f"files[{self.index('len(files)')}]"),
            (1, lambda: "rows[me]"),
            (2, lambda: f"a{pick('', '[1:]')} if {self.condition(0)} else {pick('b', 'b', 'a[:k]')}"),
        )
        self.emit(f"{name} = {text}")
        self.arrays.append(name)
        if text == "rows[me]" or (
            array in self.writable and text.startswith(f"{array}[") and " else " not in text
        ):
            self.writable.add(name)
        if self.chance(0.4) and self.loops < 3:
            i, end = self.fresh("i"), f"len({name})"
            with self.suite(f"for {i} in range({self.start(end, 0)}, {self.nudged(end)})", loop=True):
                self.access_by(i, name)
        else:
            self.access(name, self.index(f"len({name})"))

    def vector(self):
        count = self.pick(2, 4)
        x = self.variable()
        start = self.pick(
            f"{x} * {count}", f"{x} * {count}", f"{x} * 2", f"{x} & -{count}", x, f"{x} * k * 2"
        )
        checks = (
            f"{x} % {count} == 0",
            f"0 <= {x} * {count} < len(quads)",
            f"({start}) + {count} <= len(quads)",
        )
        with self.suite(f"if {self.pick(*checks)}") if self.chance(0.5) else contextlib.nullcontext():
            self.use(f"sum(ib.load_vector(quads, {start}, {count}))")
            if self.alone and self.chance(0.5):
                self.emit(f"ib.store_vector(quads, {start}, (ib.i32(total),) * {count})")

    def cursor(self):
        name = self.fresh("c")
        self.emit(f"{name} = Cursor({self.array()}, ib.i32({self.pick(0, 0, self.leaf())}))")
        header = self.pick(f"while {name}.more()", f"if {name}.more()", f"for _ in range({self.leaf()})")
        with self.suite(header):
            for _ in range(self.pick(1, 1, 2)):
                self.use(f"{name}.take()")

    def scratch(self):
        name, size = self.fresh("s"), self.pick(4, 6, 8)
        self.emit(f"{name} = ib.local({size}, ib.i32)")
        with self.suite(f"for {(i := self.fresh('i'))} in range({size})"):
            self.emit(f"{name}[{i}] = {i}")
        self.arrays.append(name)
        self.writable.add(name)
        self.access(name, self.index(f"len({name})"))

    def assertion(self):
        array, x = self.array(), self.variable()
        self.emit(f"assert {self.guard(x, f'len({array})') if self.chance(0.7) else self.condition()}")
        self.access_by(x, array)

    def float_access(self):
        array = self.array()
        with self.suite(f"if {self.real_condition()}") if self.chance(0.3) else contextlib.nullcontext():
            self.access(array, self.real_index(f"len({array})", self.variable()))

    def collective(self):
        threads = math.prod(self.block)
        self.one_of(
            (3, self.exchange),
            (3 * (self.loops < 2), self.uniform_loop),
            (1, self.reduction),
            (0.5, lambda: self.from_others(f"ib.block.{self.pick('sum', 'min', 'max')}({self.value(1)})")),
            (1, lambda: self.from_others(f"ib.block.broadcast({self.value(1)}, {self.pick(0, 1, 'k')})")),
            (8 * (threads == 32), self.warp_operation),
        )

    def exchange(self):
        self.emit(f"tile[{self.pick('t', 't', 'len(tile) - 1 - t', 't ^ 1')}] = {self.value(1)}")
        self.emit("ib.barrier()")
        self.from_others(f"tile[{self.index('len(tile)')}]")
        self.emit("ib.barrier()")

    def from_others(self, text):
        array = self.array()
        self.access_by(self.bind(f"int({text})", f"len({array})"), array)

    def warp_operation(self):
        x, pick = self.value(1), self.pick
        self.from_others(
            pick(
                f"ib.warp.shuffle{pick('', '_xor', '_up', '_down')}({x}, {pick(1, 3, 'k')})",
                f"ib.warp.broadcast({x}, {pick(0, 5)})",
                f"ib.warp.{pick('sum', 'scan', 'min', 'max')}({x}) >> 5",
                f"ib.popcount(ib.warp.ballot({self.condition(0)})) >> 3",
            )
        )

    def uniform_loop(self):
        i, array, base = self.fresh("i"), self.array(), self.bind(self.loaded())
        with self.suite(
            f"for {i} in range({self.pick('k', 'k', 2)})", Variable(i, "k"), loop=True, uniform=True
        ):
            self.access_by(f"{base} + {i}", array)
            if self.block == (32,) and self.chance(0.6):
                self.use(f"ib.warp.shuffle_xor(total, {i})")
            else:
                self.collective()

    def reduction(self):
        self.emit("tile[t] = total")
        stride = self.fresh("v")
        self.emit(f"{stride} = ib.block_size() // {self.pick(2, 2, 2, 1)}")
        with self.suite(f"while {stride} > 0"):
            self.emit("ib.barrier()")
            with self.suite(f"if t < {stride}"):
                self.emit(f"tile[t] += tile[t + {stride}]")
            self.emit(f"{stride} //= 2")
        self.emit("ib.barrier()")
        self.use("tile[0]")
        self.emit("ib.barrier()")
