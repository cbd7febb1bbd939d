"""Boolean conditions in the prover: learning facts from one that holds, and proving that one holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.checks.conditions import Equals, Test, every, some
from inbounds.checks.forms import Form
from inbounds.checks.integers import Integers, Known
from inbounds.checks.knowledge import Lesson
from inbounds.checks.solver import Horizon, Solver
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import COMPARISONS, Opcode

_MOST_PARTS = 64  # The most subexpressions of one condition that are examined.


class Path(NamedTuple):
    """One path into a merge: the value that it brings, and the facts that were learned along it."""

    value: ir.Value
    lessons: Sequence[Lesson]


class Logic:
    def __init__(self, integers: Integers) -> None:
        self.integers, self.knowledge = integers, integers.knowledge
        self.solver = Solver(self.knowledge)
        self.merges: dict[ir.Value, list[Path]] = {}
        self.parts = 0
        integers.assume = self.assume

    def order(self, small: Known, large: Known, gap: int, incidental: bool = False) -> bool:
        """Learns that `small + gap <= large`."""
        self.knowledge.confine(small.form, small.range.low, min(small.range.high, large.range.high - gap))
        self.knowledge.confine(large.form, max(large.range.low, small.range.low + gap), large.range.high)
        return self.knowledge.learn(large.form - small.form - gap, incidental)

    def assume(self, condition: ir.Value, truth: bool, depth: int = 0) -> bool:
        """Learns that a condition is true, or false. Gives False if it is known that it cannot be."""
        if (known := self._known(condition)) is not None:
            return known == truth
        self.knowledge.note(condition, truth)
        if depth > _MOST_PARTS:
            return True
        if condition in self.merges:
            paths = [path for path in self.merges[condition] if constant(path.value) != (not truth)]
            if len(paths) != 1:
                return bool(paths)
            return self.knowledge.replay(paths[0].lessons) & self.assume(paths[0].value, truth, depth + 1)
        op = self.integers.makers.get(condition)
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
            if multiple := _as_multiple(a.form - b.form):
                self.knowledge.append(self.knowledge.multiples, multiple)
            return self.order(a, b, 0) & self.order(b, a, 0)
        for difference in (a.form - b.form, b.form - a.form):
            self.knowledge.learn_if(difference - 1, difference)
        return True

    def _known(self, condition: ir.Value) -> bool | None:
        return (
            bool(condition.value) if isinstance(condition, ir.Const) else self.knowledge.notes.get(condition)
        )

    def prove(self, condition: ir.Value, horizon: Horizon | None) -> Test:
        self.parts = _MOST_PARTS
        return self._prove(condition, True, horizon)

    def _prove(self, condition: ir.Value, truth: bool, horizon: Horizon | None) -> Test:
        if (known := self._known(condition)) is not None:
            return known == truth
        if horizon and horizon.knows(condition):
            return self._prove(condition, truth, None) or Equals(condition, truth)
        self.parts -= 1
        if self.parts < 0:
            return False
        if condition in self.merges:
            return every(self._along(path, truth, horizon) for path in self.merges[condition])
        op = self.integers.makers.get(condition)
        if not isinstance(op, ir.Op):
            return False
        if op.code is Opcode.XOR and constant(op.args[1]) == 1:
            return self._prove(op.args[0], not truth, horizon)
        if op.code in (Opcode.AND, Opcode.OR):
            combine = every if truth == (op.code is Opcode.AND) else some
            return combine(self._prove(part, truth, horizon) for part in op.args)
        if op.code not in COMPARISONS or op.args[0].type.is_float:
            return False
        gap = self.integers.of(op.args[1]).form - self.integers.of(op.args[0]).form
        if op.code in (Opcode.LT, Opcode.LE):
            slack = gap - 1 if op.code is Opcode.LT else gap
            return self.solver.prove(slack if truth else -slack - 1, horizon)
        if truth == (op.code is Opcode.EQ):
            return some(self._ways_to_be_zero(gap, horizon))
        return some(self.solver.prove(side - 1, horizon) for side in (gap, -gap))

    def _along(self, path: Path, truth: bool, horizon: Horizon | None) -> Test:
        mark = self.knowledge.mark()
        result = self._prove(path.value, truth, horizon) if self.knowledge.replay(path.lessons) else True
        self.knowledge.undo(mark)
        return result

    def _ways_to_be_zero(self, form: Form, horizon: Horizon | None) -> Iterator[Test]:
        if multiple := _as_multiple(form):
            yield self.solver.divides(multiple[1], multiple[0], horizon)
            horizon = None
        yield every(self.solver.prove(side, horizon) for side in (form, -form))


def _as_multiple(form: Form) -> tuple[Form, int] | None:
    """The dividend and divisor of a polynomial that is a remainder by a power of two, and otherwise None."""
    if len(form) != 1 or len(max(form)) != 1 or not (atom := form.top).congruent:
        return None
    divisor = atom.congruent[1]
    is_remainder = divisor.bit_count() == 1 and atom.defined.low >= 0 and atom.defined.high < divisor
    return atom.congruent if is_remainder else None
