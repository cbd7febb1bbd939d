"""Boolean conditions in the prover: learning facts from one that holds, and proving that one holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.checks.conditions import Equals, Test, every, some
from inbounds.checks.facts import TrailEntry
from inbounds.checks.integers import IntegerValues, SymbolicValue
from inbounds.checks.polynomial import Polynomial
from inbounds.checks.solver import Solver, TestPoint
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import COMPARISONS, Opcode

_MOST_PARTS = 64  # The most subexpressions of one condition that are examined.


class Path(NamedTuple):
    """One path into a merge: the value that it brings, and the facts that were learned along it."""

    value: ir.Value
    trail: Sequence[TrailEntry]


class Logic:
    """Takes conditions apart into inequalities, for the facts and for the solver."""

    def __init__(self, integers: IntegerValues) -> None:
        self.integers, self.facts = integers, integers.facts
        self.solver = Solver(self.facts)
        self.merges: dict[ir.Value, list[Path]] = {}
        self.parts = 0
        integers.assume = self.assume

    def order(
        self, small: SymbolicValue, large: SymbolicValue, gap: int, is_length_bound: bool = False
    ) -> bool:
        """Learns that `small + gap <= large`."""
        self.facts.confine(small.poly, small.range.low, min(small.range.high, large.range.high - gap))
        self.facts.confine(large.poly, max(large.range.low, small.range.low + gap), large.range.high)
        return self.facts.learn(large.poly - small.poly - gap, is_length_bound)

    def assume(self, condition: ir.Value, truth: bool, depth: int = 0) -> bool:
        """Learns that a condition is true, or false. Gives False if it is known that it cannot be."""
        if (known := self._known(condition)) is not None:
            return known == truth
        self.facts.note(condition, truth)
        if depth > _MOST_PARTS:
            return True
        if condition in self.merges:
            paths = [path for path in self.merges[condition] if constant(path.value) != (not truth)]
            if len(paths) != 1:
                return bool(paths)
            return self.facts.replay(paths[0].trail) & self.assume(paths[0].value, truth, depth + 1)
        op = self.integers.definers.get(condition)
        if not isinstance(op, ir.Op):
            return True
        if op.code is Opcode.XOR and constant(op.args[1]) == 1:
            return self.assume(op.args[0], not truth, depth + 1)
        if op.code is (Opcode.AND if truth else Opcode.OR):
            return all([self.assume(part, truth, depth + 1) for part in op.args])  # noqa: C419
        if op.code not in COMPARISONS or op.args[0].type.is_float:
            return True
        a, b = map(self.integers.of, op.args)
        if op.code in (Opcode.LT, Opcode.LE):
            strict = op.code is Opcode.LT
            return self.order(a, b, strict) if truth else self.order(b, a, not strict)
        if truth == (op.code is Opcode.EQ):
            if multiple := _as_multiple(a.poly - b.poly):
                self.facts.append(self.facts.multiples, multiple)
            return self.order(a, b, 0) & self.order(b, a, 0)
        for difference in (a.poly - b.poly, b.poly - a.poly):
            self.facts.learn_if(difference - 1, difference)
        return True

    def _known(self, condition: ir.Value) -> bool | None:
        return bool(condition.value) if isinstance(condition, ir.Const) else self.facts.notes.get(condition)

    def prove(self, condition: ir.Value, point: TestPoint | None) -> Test:
        self.parts = _MOST_PARTS
        return self._prove(condition, True, point)

    def _prove(self, condition: ir.Value, truth: bool, point: TestPoint | None) -> Test:
        if (known := self._known(condition)) is not None:
            return known == truth
        if point and point.knows(condition):
            return self._prove(condition, truth, None) or Equals(condition, truth)
        self.parts -= 1
        if self.parts < 0:
            return False
        if condition in self.merges:
            return every(self._along(path, truth, point) for path in self.merges[condition])
        op = self.integers.definers.get(condition)
        if not isinstance(op, ir.Op):
            return False
        if op.code is Opcode.XOR and constant(op.args[1]) == 1:
            return self._prove(op.args[0], not truth, point)
        if op.code in (Opcode.AND, Opcode.OR):
            combine = every if truth == (op.code is Opcode.AND) else some
            return combine(self._prove(part, truth, point) for part in op.args)
        if op.code not in COMPARISONS or op.args[0].type.is_float:
            return False
        gap = self.integers.of(op.args[1]).poly - self.integers.of(op.args[0]).poly
        if op.code in (Opcode.LT, Opcode.LE):
            slack = gap - 1 if op.code is Opcode.LT else gap
            return self.solver.prove(slack if truth else -slack - 1, point)
        if truth == (op.code is Opcode.EQ):
            return some(self._zero_proofs(gap, point))
        return some(self.solver.prove(side - 1, point) for side in (gap, -gap))

    def _along(self, path: Path, truth: bool, point: TestPoint | None) -> Test:
        mark = self.facts.mark()
        result = self._prove(path.value, truth, point) if self.facts.replay(path.trail) else True
        self.facts.undo(mark)
        return result

    def _zero_proofs(self, poly: Polynomial, point: TestPoint | None) -> Iterator[Test]:
        if multiple := _as_multiple(poly):
            yield self.solver.divides(multiple[1], multiple[0], point)
            point = None
        yield every(self.solver.prove(side, point) for side in (poly, -poly))


def _as_multiple(poly: Polynomial) -> tuple[Polynomial, int] | None:
    """The dividend and divisor of a polynomial that is a remainder by a power of two, and otherwise None."""
    if len(poly) != 1 or len(max(poly)) != 1 or not (atom := poly.top).congruent:
        return None
    divisor = atom.congruent[1]
    is_remainder = divisor.bit_count() == 1 and atom.defined.low >= 0 and atom.defined.high < divisor
    return atom.congruent if is_remainder else None
