"""Loop invariants: the bounds of a loop's index and of the values that it carries.

Candidate bounds of a carried value are assumed for one trip, and proved again at each jump to the next trip.
Those that cannot be proved are widened or dropped, and the loop is analysed again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from inbounds.checks import ranges
from inbounds.checks.forms import Atom, Form
from inbounds.checks.integers import Known
from inbounds.checks.logic import Logic
from inbounds.checks.ranges import Range
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64

_MOST_ROUNDS = 6  # After this many failed rounds, all candidates are dropped.


def enter_counted(loop: ir.For, logic: Logic) -> None:
    """Defines a `For`'s index inside the loop, as a multiple of a constant plus a remainder where possible."""
    integers, knowledge = logic.integers, logic.knowledge
    start, stop, step = map(integers.of, loop.args[:3])
    low = min(start.range.low, stop.range.low + 1) if step.range.low < 0 else start.range.low
    high = max(start.range.high, stop.range.high - 1) if step.range.high > 0 else start.range.high
    if step.range.low >= 0:
        high = max(stop.range.high - 1, low)
    elif step.range.high <= 0:
        low = min(stop.range.low + 1, high)
    known = ranges.between(low, high, -min(start.range.alignment, step.range.alignment))
    index = integers.opaque(loop.index, known)
    index.counts = True

    unit = math.gcd(start.form.content, *step.form.values())
    rest = Form.of(start.form.get((), 0) % (unit or 1))
    if unit == 1 and step.form.number:
        unit, rest = abs(step.form.number), start.form
    if unit > 1:
        least, most = (index.form - rest).bounds()
        count = Atom(integers.tier, ranges.between(least // unit, most // unit))
        count.quotient, count.counts = (index.form - rest, unit), True
        integers.values[loop.index] = Known(count.form * unit + rest, known)
    form = integers.values[loop.index].form
    for sign in (1, -1):  # the step is never 0
        knowledge.learn_if((form - start.form) * sign, step.form * sign)
        knowledge.learn_if((stop.form - form) * sign - 1, step.form * sign)


@dataclass
class Guess:
    """The candidate invariants of one carried value."""

    range: Range
    sides: set[int] = field(default_factory=lambda: {1, -1})
    """Contains 1 if the value never falls below its first value, and -1 if it never rises above it."""
    pace: int = 0
    paced: set[int] = field(default_factory=set)
    """Contains 1 if the value never falls below its first value plus `stride` a trip, and -1 if never above.
    """
    seen: list[Range] = field(default_factory=list)


class Invariants:
    """Infers the invariants of one loop's carried integers by induction over its trips."""

    def __init__(self, loop: ir.Loop | ir.For, logic: Logic) -> None:
        self.loop, self.logic, self.integers = loop, logic, logic.integers
        self.guesses: dict[int, Guess] = {}
        self.first: dict[int, Known] = {}
        self.rounds, self.refuted = 0, False

    def begin(self) -> None:
        """Reads the initial values before the loop. Less may be known of them than in an earlier analysis."""
        for position, value in enumerate(ir.initial(self.loop)):
            if getattr(value.type, "is_integer", False):
                first = self.first[position] = self.integers.of(value)
                if position not in self.guesses:
                    pace = self._pace(self.loop.carried[position])
                    self.guesses[position] = Guess(first.range, pace=pace, paced={1, -1} if pace else set())
                self.guesses[position].range = ranges.hull([self.guesses[position].range, first.range])

    def _pace(self, carried: ir.Value) -> int:
        """A constant that the body of a loop with step 1 adds to a carried value."""
        if isinstance(self.loop, ir.For) and constant(self.loop.args[2]) == 1:
            for node in ir.walk(self.loop.body):
                if isinstance(node, ir.Op) and node.code is Opcode.ADD and node.args[0] is carried:
                    return constant(node.args[1]) or 0
        return 0

    def assume(self, values: list[ir.Value], inside: bool) -> None:
        """Defines the carried values, or a `For`'s results."""
        for position, guess in self.guesses.items():
            form = self.integers.opaque(values[position], guess.range).form
            for side in guess.sides:
                self.logic.knowledge.learn((form - self.first[position].form) * side)
            if inside:
                guess.seen = [self.first[position].range]
                for side in guess.paced:
                    self.logic.knowledge.learn((form - self._paced(position, 0)) * side)
        self.refuted = False

    def _paced(self, position: int, more: int) -> Form:
        assert isinstance(self.loop, ir.For)
        trips = self.integers.of(self.loop.index).form - self.integers.of(self.loop.args[0]).form + more
        return self.first[position].form + trips * self.guesses[position].pace

    def verify(self, jump: ir.Jump) -> None:
        """Tries to prove each candidate for the next trip, and drops those that fail."""
        prove = self.logic.solver.prove
        for position, guess in self.guesses.items():
            form, now = self.integers.of(jump.args[position])
            low, high = guess.range[:2]
            if now.low < low and prove(form - low):
                now = now._replace(low=low)
            if now.high > high and prove(-form + high):
                now = now._replace(high=high)
            guess.seen.append(now)
            sides = {side for side in guess.sides if prove((form - self.first[position].form) * side)}
            paced = {side for side in guess.paced if prove((form - self._paced(position, 1)) * side)}
            self.refuted |= (sides, paced) != (guess.sides, guess.paced)
            guess.sides, guess.paced = sides, paced

    def tighten(self) -> None:
        """Narrowing: replaces each widened range by the range that the last pass really produced."""
        for position, guess in self.guesses.items():
            guess.range = ranges.hull([*guess.seen, self.first[position].range])

    def conclude(self) -> bool:
        """Ends a pass over the body.

        Gives True if all its assumptions were proved, and widens them otherwise.
        """
        for position, guess in self.guesses.items():
            seen, type = ranges.hull(guess.seen), self.loop.carried[position].type
            if ranges.hull([seen, guess.range]) != guess.range:
                self.refuted = True
                guess.range = ranges.wrapped(_widened(guess.range, seen), type)
        self.rounds += self.refuted
        if self.refuted and self.rounds > _MOST_ROUNDS:
            for position in self.guesses:
                self.guesses[position] = Guess(ranges.whole(self.loop.carried[position].type), set())
        return not self.refuted


def _widened(old: Range, seen: Range) -> Range:
    """Widening: a range that contains both, in which each end that moved jumps to the next threshold."""
    low = old.low if seen.low >= old.low else next((n for n in (0, i32.min) if n <= seen.low), i64.min)
    high = old.high if seen.high <= old.high else i32.max if seen.high <= i32.max else max(seen.high, i64.max)
    return ranges.between(low, high, -min(old.alignment, seen.alignment))
