"""Random kernels that make a chain of views with extents that they load, and use its links, as source.

Each loaded number has a hint, which says what would be a valid value there. Only a kernel of one thread
stores through a view. All integers are `int`, so that plain Python can run the kernel.
"""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

SIZES = {"u8": 1, "i8": 1, "i16": 2, "u16": 2, "i32": 4, "u32": 4, "i64": 8}
_CONSTANT_EXTENTS = (1, 2, 2, 4)


class Load(NamedTuple):
    """`name` gets a cell of the thread's row of `header`, or else the scalar argument of that name."""

    name: str
    column: int | None
    hint: str  # a call of one of the methods of `view_launches.Hints`


@dataclass(frozen=True)
class Source:
    text: str
    parameters: tuple[str, ...]
    steps: tuple[Load | str, ...]  # the loads, and the statements that make views
    dtype: str  # of `data`
    ndim: int
    layout: str
    stores: bool
    cooperates, trips = False, 150


class _Link(NamedTuple):
    name: str
    dtype: str
    ndim: int
    is_dense: bool = True  # or else a reshape is likely to fault
    is_unit: bool = True  # or else a change of type is likely to


def generate(random):
    return _Writer(random).source()


class _Writer:
    def __init__(self, random):
        self.random, self.lines, self.steps, self.names = random, [], [], 0
        self.scalars, self.columns = [], 0
        self.indices = []  # each number that has passed a check, with the extent that it was checked against
        self.layout = self.pick(
            *["dense"] * 6, "strided", "strided", "broadcast", "broadcast", "empty", "sparse"
        )
        ndim = 1 if self.layout == "sparse" else self.pick(1, 1, 2, 2, 3)
        is_plain = self.layout not in ("strided", "broadcast")
        dtype = self.pick("u8", "u8", "i16", "i32", "i64", "i64")
        self.chain = [_Link("data", dtype, max(ndim, 2 * (self.layout == "empty")), is_plain, is_plain)]
        self.stores = self.layout != "broadcast" and self.chance(0.4)
        self.loads_steps = copy.copy(random).random() < 0.5
        self.from_scalars = self.pick(0, 0, 0.3, 0.9)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def source(self):
        for _ in range(self.pick(2, 3, 3, 4, 4, 5, 6)):
            self.extend(self.chain[-1])
            if self.chance(0.25):
                self.use(self.pick(*self.chain))
        self.use(self.chain[-1])
        body = "".join(
            f"    {line}\n" for line in ["me = ib.global_id()", "total = me", *self.lines, "out[me] = total"]
        )
        parameters = ("out", "data", "header", "probe", *self.scalars)
        text = f"import inbounds as ib\n\n\ndef kernel({', '.join(parameters)}):\n{body}"
        data = self.chain[0]
        return Source(text, parameters, tuple(self.steps), data.dtype, data.ndim, self.layout, self.stores)

    def load(self, hint):
        name = self.name("h")
        if self.chance(self.from_scalars):
            self.scalars.append(name)
            self.steps.append(Load(name, None, hint))
            self.lines.append(f"{name} = int({name})")
        else:
            self.steps.append(Load(name, self.columns, hint))
            self.lines.append(f"{name} = int(header[me, {self.columns}])")
            self.columns += 1
        return name

    def index(self, view, axis):
        extent = f"{view.name}.shape[{axis}]"
        self.indices.append((name := self.load(f"below({extent})"), extent))
        return name

    # Links

    def link(self, view, text, **changes):
        self.chain.append(view._replace(name=self.name("v"), **changes))
        self.steps.append(line := f"{self.chain[-1].name} = {text}")
        self.lines.append(line)

    def extend(self, view):
        makers = {
            self.slice: 3,
            self.choose: 0.7,
            self.carve: 6 * (view.ndim == 1),
            self.row: 3 * (view.ndim > 1),
            self.transpose: 2 * (view.ndim > 1),
            self.reshape: 4 if view.is_dense or view.ndim == 1 else 0.5,
            self.reinterpret: (7 if view.ndim > 1 else 4) if view.is_unit else 0.5,
        }
        self.random.choices(list(makers), list(makers.values()))[0](view)

    def slice(self, view):
        axis, step = self.random.randrange(view.ndim), self.pick(1, 1, 1, 1, 1, 2, 3, -1, -2, 2**31 - 1)
        extent, low, high = f"{view.name}.shape[{axis}]", "", ""
        if step > 0 and self.chance(0.7):
            low = self.load(f"between(0, {extent})")
        if step > 0 and low and self.chance(0.3):
            high = f"{low} + {self.load(f'between(0, {extent} - {low})')}"
        elif step > 0 and (not low or self.chance(0.5)):
            high = self.load(f"between({low or 0}, {extent})")
        if abs(step) > 1 and self.loads_steps:
            step = self.load(
                self.pick(*[f"between({1 if low or high else -3}, 3)"] * 3, "between(1, 2**63 - 1)")
            )
        self.link(
            view,
            f"{view.name}[{':, ' * axis}{low}:{high}{f':{step}' * (step != 1)}]",
            is_dense=view.is_dense and axis == 0 and step == 1,
            is_unit=view.is_unit and (step == 1 or axis < view.ndim - 1),
        )

    def choose(self, view):
        """A variable that holds one of two views."""
        other = self.pick(
            *(each for each in self.chain if (each.dtype, each.ndim) == (view.dtype, view.ndim))
        )
        low = self.load(f"between(0, len({view.name}))")
        self.link(
            view, f"{view.name}[{low}:] if {low} {self.pick('> 0', '> 1', '% 2 == 0')} else {other.name}"
        )

    def carve(self, view):
        """A table at the front of a buffer, whose extents are in a header."""
        extents = []
        for _ in range(self.pick(2, 2, 2, 3)):
            extents.append(self.load(f"within({', '.join([f'len({view.name})', *extents])})"))
        self.random.shuffle(extents)
        text = f"{view.name}[: {' * '.join(extents)}].reshape({', '.join(extents)})"
        self.link(view, text, ndim=len(extents), is_dense=view.is_unit)

    def row(self, view):
        axis = self.random.randrange(view.ndim)
        self.link(
            view,
            f"{view.name}[{':, ' * axis}{self.index(view, axis)}]",
            ndim=view.ndim - 1,
            is_dense=view.is_dense and axis == 0,
            is_unit=view.is_unit and axis < view.ndim - 1,
        )

    def transpose(self, view):
        self.link(view, f"{view.name}.T", is_dense=False, is_unit=False)

    def reshape(self, view):
        ndim, extents = self.pick(1, 2, 2, 2, 3), []

        def given():
            return ", ".join([f"{view.name}.size", *extents])

        for _ in range(ndim - 1):
            extents.append(
                str(self.pick(*_CONSTANT_EXTENTS)) if self.chance(0.2) else self.load(f"divisor({given()})")
            )
        extents.append("-1" if self.chance(0.35) else self.load(f"quotient({given()})"))
        self.random.shuffle(extents)
        self.link(view, f"{view.name}.reshape({', '.join(extents)})", ndim=ndim, is_dense=view.is_unit)

    def reinterpret(self, view):
        smaller = [name for name, size in SIZES.items() if size < SIZES[view.dtype]]
        dtype = self.pick(*SIZES, *smaller * math.ceil(len(SIZES) / max(len(smaller), 1)))
        self.link(view, f"{view.name}.view(ib.{dtype})", dtype=dtype)

    # Uses

    def add(self, text, depth=0):
        self.lines.append(f"{'    ' * depth}total = total * 3 + int({text})")

    def use(self, view):
        self.pick(self.element, self.element, self.walk, self.measure, self.borrow, self.borrow)(view)

    def access(self, view, items, depth):
        place = f"{view.name}[{', '.join(items)}]"
        self.add(place, depth)
        if self.stores and self.chance(0.6):
            self.lines.append(f"{'    ' * depth}{place} = total")

    def element(self, view):
        items = [self.index(view, axis) for axis in range(view.ndim)]
        if is_guarded := self.chance(0.6):
            self.lines.append(f"if {view.name}.size {self.pick('> 0', '!= 0')}:")
        self.access(view, items, is_guarded)

    def walk(self, view):
        """The last elements along every axis."""
        items = [self.name("i") for _ in range(view.ndim)]
        for axis, item in enumerate(items):
            extent = f"{view.name}.shape[{axis}]"
            end = f"{extent} + 1" if self.chance(0.05) else extent
            self.lines.append(f"{'    ' * axis}for {item} in range(max({extent} - 2, 0), {end}):")
        self.access(view, items, view.ndim)

    def measure(self, view):
        self.add(
            " + ".join(
                [f"{view.name}.size", *(f"{view.name}.shape[{axis}] // 3" for axis in range(view.ndim))]
            )
        )

    def borrow(self, view):
        """What is known about a view's extent, or about an index into it, bounds an index into `probe`."""
        extent = f"{view.name}.shape[{self.random.randrange(view.ndim)}]"
        index, extent = self.pick((extent, f"{extent} + 1"), (f"{extent} // 2", extent), *self.indices[-2:])
        self.lines.append(f"if {extent} <= len(probe):")
        self.add(f"probe[{index}]", 1)
