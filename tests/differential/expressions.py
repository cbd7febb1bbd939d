"""Random expressions of type `int`, as source. Indices are in bounds, or miss by little, on purpose."""

import copy
from dataclasses import dataclass

NARROW = ("i8", "u8", "i16", "u16", "i32", "i32", "u32", "u32")
EDGES = (127, 255, 256, 65535, 2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62, 2**63 - 1)


@dataclass(frozen=True)
class Variable:
    name: str
    below: str | None = None  # an extent that it is meant to be an index into
    mutable: bool = False


class Expressions:
    def __init__(self, random):
        self.random = random
        self.variables = []
        self.arrays = random.choice([["a"], ["a", "b"], ["a", "b"], ["a", "b", "TABLE"]])
        self.floats = self.chance(0.25)  # it has conditions on floats, and casts them to indices
        # It has random and complex numbers, vectors, 8-bit floats and 16-bit atomics, which are slow to test.
        self.rare_numbers = copy.copy(random).random() < 0.1

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *weighted):
        """Calls one function of the pairs of a weight and a function."""
        weights, makers = zip(*weighted, strict=True)
        return self.random.choices(makers, weights)[0]()

    def recent(self, items):
        return items[-1 - min(int(self.random.expovariate(0.7)), len(items) - 1)]

    def variable(self):
        return self.recent(self.variables).name

    def array(self):
        return self.recent(self.arrays) if self.chance(0.5) else self.pick(*self.arrays)

    def scalar(self):
        return self.pick("n", "n", "n", "k", "k", "k", "int(w)")

    def extent(self):
        return f"len({self.array()})" if self.chance(0.7) else self.pick("n", "n", "4", "6")

    def nudged(self, text, probability=0.15):
        return (
            f"({text} {self.pick('+ 1', '+ 1', '- 1', '- 1', '+ 2', '- 2')})"
            if self.chance(probability)
            else text
        )

    def edge(self):
        return self.pick(*EDGES) * self.pick(1, 1, -1)

    def loaded(self):
        """Mostly a valid index, which only the data can show."""
        return f"int(ix[{self.pick('me', 'me', '0', '1', self.variable() + ' % len(ix)')}])"

    def wild(self):
        """Often near the end of a type."""
        return f"int(wild[{self.pick('me', 0, 1)}])"

    def leaf(self):
        return self.one_of(
            (12, self.variable),
            (3, self.scalar),
            (2, self.loaded),
            (1, self.extent),
            (1, self.wild),
            (0.3, lambda: "huge"),
            (3 * self.floats, self.truncated),
        )

    def real(self, depth=1):
        """A float that is not a constant."""
        pick = self.pick
        if depth == 0 or self.chance(0.6):
            return pick("f", "f", "f", "g", "reals[me]", "reals[0]")
        x = self.real(depth - 1)
        other = pick(self.real(0), self.real_constant(), f"ib.{pick('f32', 'f64')}({self.variable()})")
        return self.one_of(
            (6, lambda: f"({x} {pick('+', '-', '*', '*', '/', '//', '%')} {other})"),
            (2, lambda: f"({x} * {self.extent()})"),
            (2, lambda: f"ib.{pick('f16', 'bf16', 'f32', 'f32', 'f64')}({x})"),
            (8 * self.rare_numbers, lambda: f"ib.{pick('f8e4m3', 'f8e5m2')}({x})"),
            (2, lambda: f"{pick('min', 'max')}({x}, {other})"),
            (2, lambda: pick(f"abs({x})", f"(-{x})", f"math.sqrt({x})")),
            (1, lambda: f"({self.variable()} / {self.divisor()})"),
            (12 * self.rare_numbers, lambda: self.compound_real(x, other)),
            (
                3 * self.rare_numbers,
                lambda: f"ib.random.{pick('uniform', 'normal', 'exponential')}(k, {self.variable()}, {x})",
            ),
        )

    def compound_real(self, x, y):
        """A float from complex numbers or a matrix, by operations that are exact on every device."""
        pick, z = self.pick, self.real(0)
        return pick(
            f"(complex({x}, {y}) {pick('+', '-', '*', '/')} ({z} + 2j)).{pick('real', 'imag')}",
            f"(ib.complex64({x}, {y}) ** {pick(2, -1, f'({self.variable()} & 3)')}).conjugate().imag",
            f"np.linalg.det(np.array((({x}, {y}), (1, {z}))))",
            f"np.linalg.solve(np.array((({x}, 2), ({y}, {z}))), (1, 0))[{pick(0, 1, self.variable())}]",
        )

    def compound_index(self, near):
        """An index that passes through a vector or a struct's operators."""
        pick, vector = self.pick, f"np.array(({near()}, {near()}, {self.pick(0, 1, 'k')}))"
        return pick(
            f"int({vector}[{pick(0, -2, near(), f'{near()} % 3')}])",
            f"int(({vector} + {pick(0, 1, -1)}) @ (1, 0, {pick(0, 0, 1)}))",
            f"int(np.cross({vector}, (0, 0, 1))[0])",
            f"(Offset({near()}) + {pick(0, 1, 'k')})[{pick(0, -1)}]",
        )

    def real_constant(self):
        return self.pick(0, 0, 0, 0.0, 1, 0.5, 3.0, 1e-310, 1e-40, 1e30, "math.inf")

    def truncated(self):
        x = self.real()
        return self.one_of(
            (4, lambda: f"int({x})"),
            (2, lambda: f"int(ib.{self.pick(*NARROW, 'u64')}({x}))"),
            (2, lambda: f"{self.pick('math.floor', 'math.ceil', 'round')}({x})"),
        )

    def real_condition(self):
        pick, x = self.pick, self.real()
        other = self.real(0) if self.chance(0.25) else self.real_constant()
        test = f"{x} {pick('<', '<=', '>', '>', '>=', '==', '!=')} {other}"
        return self.one_of(
            (8, lambda: test),
            (2, lambda: f"(not {test})"),
            (1, lambda: f"{pick('bool', 'math.isnan', 'math.isinf', 'math.isfinite')}({x})"),
        )

    def real_index(self, extent, near):
        """A float chooses the index, or is cast to it under a guard that NaN or rounding may get past."""
        pick, x = self.pick, self.real()
        offsets = self.random.sample([0, pick(extent, "n", "k", 1, -1)], 2)
        guard = pick(f"0 <= {x} < {extent}", f"not ({x} < 0 or {x} >= {extent})", f"-1 < {x} <= {extent}")
        return self.one_of(
            (4, lambda: f"{near} + ({offsets[0]} if {self.real_condition()} else {offsets[1]})"),
            (2, lambda: f"(int({x}) if {guard} else 0)"),
            (1, lambda: f"int(min(max({x}, 0), {self.nudged(f'{extent} - 1')}))"),
            (2, lambda: f"{pick('', f'{near} + ')}{self.truncated()}"),
        )

    def value(self, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.leaf()
        pick, x = self.pick, self.value(depth - 1)

        def other():
            return self.value(depth - 1) if self.chance(0.5) else pick(1, 1, 2, 3, 4)

        return self.one_of(
            (6, lambda: f"({x} {pick('+', '+', '-')} {other()})"),
            (2, lambda: f"({x} * {pick(2, 3, 4, -1, self.leaf())})"),
            (
                3,
                lambda: (
                    f"({x} {pick('//', '%')} {pick(2, 3, 4, -3, -2, -1, self.divisor(), self.divisor())})"
                ),
            ),
            (
                2,
                lambda: (
                    f"(ib.i64({x}) {pick('>>', '>>', '<<')} {pick(1, 1, 2, 31, 32, 63, 64, self.leaf())})"
                ),
            ),
            (2, lambda: f"({x} & {pick(1, 3, 7, 6, -2, -4, 255, self.leaf())})"),
            (1, lambda: f"({x} {pick('|', '^')} {other()})"),
            (3, lambda: f"{pick('min', 'max')}({x}, {pick(0, other())})"),
            (1, lambda: pick(f"abs({x})", f"(-{x})", f"(~{x})", f"({self.extent()} - {x})")),
            (3, lambda: self.wrapping(x)),
            (1, lambda: f"({x} if {self.condition(0)} else {other()})"),
            (0.5, lambda: f"int({self.condition(0)})"),
            (0.5, lambda: f"int(ib.{pick('clz', 'ctz', 'popcount')}(ib.{pick('u32', 'i32', 'i64')}({x})))"),
            (0.2, lambda: f"int(ib.f32({x}) * {pick(0.5, 1.5, 1e18)})"),
        )

    def divisor(self):
        return self.pick(self.extent(), self.scalar(), f"max({self.leaf()}, 1)", f"({self.leaf()} | 1)")

    def wrapping(self, x):
        """Arithmetic that is the identity, or near it, on paper, and not in its type."""
        pick, narrow = self.pick, self.pick(*NARROW)
        word, large = pick("i32", "u32"), pick(2**31 - 1, 2**31 - 3, 2**30, 2_000_000_000)
        return self.one_of(
            (3, lambda: f"int(ib.{narrow}({x}))"),
            (3, lambda: f"int(ib.{narrow}({x} {pick('- 1', '- 2', '+ 125', '+ 253', '* 64')}))"),
            (1, lambda: f"(int(ib.i8({x} + 125)) - 125)"),
            (2, lambda: f"int(ib.{word}({x}) {pick('+ 1', '- 1', '* 2', '// 2', '% 3', '>> 1', '<< 30')})"),
            (1, lambda: f"(int(ib.{word}({x}) + {large}) - {large})"),
            (1, lambda: f"int(ib.{word}({x}) * {large} {pick('//', '%')} {pick(large, 5)})"),
            (1, lambda: f"int(ib.u64({x}) {pick('- 1', '+ 1', '>> 1', '% 5', '// 2')})"),
            (1, lambda: f"({x} {pick('+', '*', '-')} {self.edge()})"),
            (1, lambda: f"({x} * {2**62} {pick('>> 62', f'// {2**62}')})"),
        )

    def comparison(self, small, large, strict):
        """`small < large` or `small <= large`, in one of its spellings."""
        less, more = ("<", ">") if strict else ("<=", ">=")
        opposite = ">=" if strict else ">"
        return self.pick(
            f"{small} {less} {large}",
            f"{small} {less} {large}",
            f"{large} {more} {small}",
            f"not {small} {opposite} {large}",
        )

    def guard(self, x, extent):
        """That `x` is an index into `extent`, or nearly so."""
        lower = self.comparison(self.pick(0, 0, 0, 0, 0, 1, -1), x, self.chance(0.1))
        upper = self.comparison(self.nudged(x, 0.1), self.nudged(extent, 0.1), self.chance(0.85))
        return self.one_of(
            (8, lambda: f"{lower} and {upper}"),
            (4, lambda: upper),
            (1, lambda: lower),
            (1, lambda: f"({lower}) & ({upper})"),
            (1, lambda: f"not ({x} < 0 or {x} >= {extent})"),
            (1, lambda: f"ib.{self.pick('u32', 'u64', 'u8')}({x}) < {extent}"),
            (1, lambda: f"{lower} and {x} != {extent} and {x} <= {self.nudged(extent)}"),
            (1, lambda: f"{lower} and ({upper} or {self.condition(0)})"),
            (1, lambda: f"inside({x}, {self.nudged(extent)})"),
        )

    def condition(self, depth=1):
        pick, x = self.pick, self.value(depth)
        return self.one_of(
            (6, lambda: f"{x} {pick('<', '<=', '>', '>=', '==', '!=')} {pick(0, 1, 2, 3, self.leaf())}"),
            (2, lambda: f"{x} {pick('% 2', '& 1', '% 4', '& 3', '% 3')} {pick('==', '!=')} 0"),
            (2 * depth, lambda: f"({self.condition(0)} {pick('and', 'or')} {self.condition(0)})"),
            (8 * self.floats, self.real_condition),
        )

    def index(self, extent):
        pick = self.pick
        fitting = [variable for variable in self.variables if variable.below == extent]
        indices = [variable for variable in self.variables if variable.below]

        def near():
            return self.recent(fitting if fitting and self.chance(0.7) else indices).name

        def last():
            return self.nudged(f"{extent} - 1")

        return self.one_of(
            (14, lambda: self.nudged(near())),
            (2, lambda: f"{last()} - {near()}"),
            (
                2,
                lambda: pick(
                    f"{near()} // 2", f"{near()} >> 1", f"({near()} + {near()}) // 2", f"{near()} & -2"
                ),
            ),
            (2, lambda: f"{near()} {pick('+', '+', '-')} {pick(near(), 'k', self.loaded())}"),
            (1, lambda: f"{near()} * {pick('k', 2, near())} + {pick(0, 1, near())}"),
            (2, lambda: self.wrapping(near())),
            (2, lambda: f"{pick('', f'{near()} + ')}{self.wrapping(self.scalar())}"),
            (2, lambda: f"{self.value()} % {self.nudged(extent)}"),
            (2, lambda: f"min(max({self.value()}, {pick(0, 0, 0, -1)}), {last()})"),
            (1, lambda: f"{pick('min', 'max')}({self.value(1)}, {pick(0, last())})"),
            (1, lambda: f"clamp({self.value()}, {last()})"),
            (2, lambda: f"{self.value()} & {pick(1, 3, 3, 5, 7)}"),
            (1, lambda: f"({(x := self.leaf())} if {self.guard(x, extent)} else {pick(0, 0, last())})"),
            (2, self.loaded),
            (16 * self.rare_numbers, lambda: self.compound_index(near)),
            (
                3 * self.rare_numbers,
                lambda: f"int(ib.random.integers(k, {near()}, {pick(0, 0, -1)}, {self.nudged(extent)}))",
            ),
            (1, lambda: f"TABLE[{self.value(1)} & {pick(3, 7, 6)}]"),
            (1, lambda: pick("0", "1", "3", "-1", "-2")),
            (2, self.value),
            (16 * self.floats, lambda: self.real_index(extent, near())),
        )
