"""Loop invariants: the bounds of a loop's index and of the values that it carries.

Candidate bounds of a carried value are assumed for one iteration, and proved again at each jump to the next
iteration. Those that cannot be proved are widened or dropped, and the loop is analysed again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from inbounds.checks import ranges
from inbounds.checks.integers import SymbolicValue
from inbounds.checks.logic import Logic
from inbounds.checks.polynomial import Atom, Polynomial
from inbounds.checks.ranges import Range
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64

_MOST_ROUNDS = 6  # After this many failed rounds, all candidates are dropped.


def enter_counted(loop: ir.For, logic: Logic) -> None:
    """Defines a `For`'s index inside the loop, as a multiple of a constant plus a remainder if possible."""
    integers, facts = logic.integers, logic.facts
    start, stop, step = map(integers.of, loop.args[:3])
    low = min(start.range.low, stop.range.low + 1) if step.range.low < 0 else start.range.low
    high = max(start.range.high, stop.range.high - 1) if step.range.high > 0 else start.range.high
    if step.range.low >= 0:
        high = max(stop.range.high - 1, low)
    elif step.range.high <= 0:
        low = min(stop.range.low + 1, high)
    known = ranges.between(low, high, -min(start.range.alignment, step.range.alignment))
    index = integers.opaque(loop.index, known)
    index.is_counter = True

    unit = math.gcd(start.poly.content, *step.poly.values())
    rest = Polynomial.of(start.poly.get((), 0) % (unit or 1))
    if unit == 1 and step.poly.number:
        unit, rest = abs(step.poly.number), start.poly
    if unit > 1:
        least, most = (index.poly - rest).bounds()
        count = Atom(integers.scope_depth, ranges.between(least // unit, most // unit))
        count.quotient, count.is_counter = (index.poly - rest, unit), True
        integers.values[loop.index] = SymbolicValue(count.poly * unit + rest, known)
    poly = integers.values[loop.index].poly
    for sign in (1, -1):  # the step is never 0
        facts.learn_if((poly - start.poly) * sign, step.poly * sign)
        facts.learn_if((stop.poly - poly) * sign - 1, step.poly * sign)


@dataclass
class Candidate:
    """The candidate invariants of one carried value."""

    range: Range
    sides: set[int] = field(default_factory=lambda: {1, -1})
    """Contains 1 if the value never falls below its first value, and -1 if it never rises above it."""
    stride: int = 0
    strided_sides: set[int] = field(default_factory=set)
    """The same two signs as in `sides`, but relative to the first value plus `stride` for each iteration."""
    seen: list[Range] = field(default_factory=list)


class Invariants:
    """Infers the invariants of one loop's carried integers by induction over its iterations."""

    def __init__(self, loop: ir.Loop | ir.For, logic: Logic) -> None:
        self.loop, self.logic, self.integers = loop, logic, logic.integers
        self.candidates: dict[int, Candidate] = {}
        self.first: dict[int, SymbolicValue] = {}
        self.rounds, self.refuted = 0, False

    def begin(self) -> None:
        """Reads the initial values before the loop. Less may be known of them than in an earlier analysis."""
        for position, value in enumerate(ir.initial(self.loop)):
            if getattr(value.type, "is_integer", False):
                first = self.first[position] = self.integers.of(value)
                if position not in self.candidates:
                    stride = self._stride(self.loop.carried[position])
                    self.candidates[position] = Candidate(
                        first.range, stride=stride, strided_sides={1, -1} if stride else set()
                    )
                self.candidates[position].range = ranges.hull([self.candidates[position].range, first.range])

    def _stride(self, carried: ir.Value) -> int:
        """A constant that the body of a loop with step 1 adds to a carried value."""
        if isinstance(self.loop, ir.For) and constant(self.loop.args[2]) == 1:
            for node in ir.walk(self.loop.body):
                if isinstance(node, ir.Op) and node.code is Opcode.ADD and node.args[0] is carried:
                    return constant(node.args[1]) or 0
        return 0

    def assume(self, values: list[ir.Value], inside: bool) -> None:
        """Defines the carried values, or a `For`'s results."""
        for position, candidate in self.candidates.items():
            poly = self.integers.opaque(values[position], candidate.range).poly
            for side in candidate.sides:
                self.logic.facts.learn((poly - self.first[position].poly) * side)
            if inside:
                candidate.seen = [self.first[position].range]
                for side in candidate.strided_sides:
                    self.logic.facts.learn((poly - self._strided(position, 0)) * side)
        self.refuted = False

    def _strided(self, position: int, more: int) -> Polynomial:
        assert isinstance(self.loop, ir.For)
        iterations = self.integers.of(self.loop.index).poly - self.integers.of(self.loop.args[0]).poly + more
        return self.first[position].poly + iterations * self.candidates[position].stride

    def verify(self, jump: ir.Jump) -> None:
        """Tries to prove each candidate for the next iteration, and drops those that fail."""
        prove = self.logic.solver.prove
        for position, candidate in self.candidates.items():
            poly, now = self.integers.of(jump.args[position])
            low, high = candidate.range[:2]
            if now.low < low and prove(poly - low):
                now = now._replace(low=low)
            if now.high > high and prove(-poly + high):
                now = now._replace(high=high)
            candidate.seen.append(now)
            sides = {side for side in candidate.sides if prove((poly - self.first[position].poly) * side)}
            strided_sides = {
                side for side in candidate.strided_sides if prove((poly - self._strided(position, 1)) * side)
            }
            self.refuted |= (sides, strided_sides) != (candidate.sides, candidate.strided_sides)
            candidate.sides, candidate.strided_sides = sides, strided_sides

    def tighten(self) -> None:
        """Narrowing: replaces each widened range by the range that the last pass really produced."""
        for position, candidate in self.candidates.items():
            candidate.range = ranges.hull([*candidate.seen, self.first[position].range])

    def conclude(self) -> bool:
        """Ends a pass over the body.

        Gives True if all its assumptions were proved, and widens them otherwise.
        """
        for position, candidate in self.candidates.items():
            seen, type = ranges.hull(candidate.seen), self.loop.carried[position].type
            if ranges.hull([seen, candidate.range]) != candidate.range:
                self.refuted = True
                candidate.range = ranges.wrapped(_widened(candidate.range, seen), type)
        self.rounds += self.refuted
        if self.refuted and self.rounds > _MOST_ROUNDS:
            for position in self.candidates:
                self.candidates[position] = Candidate(ranges.whole(self.loop.carried[position].type), set())
        return not self.refuted


def _widened(old: Range, seen: Range) -> Range:
    """Widening: a range that contains both, in which each end that moved jumps to the next threshold."""
    low = old.low if seen.low >= old.low else next((n for n in (0, i32.min) if n <= seen.low), i64.min)
    high = old.high if seen.high <= old.high else i32.max if seen.high <= i32.max else max(seen.high, i64.max)
    return ranges.between(low, high, -min(old.alignment, seen.alignment))
