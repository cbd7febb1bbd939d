"""The prover's solver: shows that a polynomial is not negative by bounding away its highest atom, repeatedly.

The search has a fixed number of steps for each goal. Given a `TestPoint`, it may stop at a polynomial whose
atoms are all known there, and give that polynomial as a test.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from inbounds.checks import ranges
from inbounds.checks.conditions import Multiple, Test, every, some
from inbounds.checks.forms import Atom, Form, Monomial
from inbounds.checks.knowledge import Knowledge, give
from inbounds.ir import nodes as ir

_STEPS = 48
_RECENT = 5  # Only this many of an atom's latest bounds in one direction are tried.
_MOST_TERMS = 24
_MOST_DIVISIONS = 16  # The most divisions in a quotient that a test may compute.
_LARGEST_STATED = 1 << 23  # a greater constant bound is likely to come from a type, not from the kernel

# A polynomial that implies the goal if the premises hold too, and whether it is fit to become a test.
_Step = tuple[Form, tuple[Form, ...], bool]


class Horizon(Protocol):
    """A place where a test can be made: the launch, or the entry of a loop."""

    tier: int
    plausible: int
    """The largest bound of a loaded value that is worth a test. Data seldom fills a wider type."""

    def knows(self, value: ir.Value) -> bool: ...

    def can_compute(self, form: Form) -> bool: ...

    def test(self, form: Form) -> Test:
        """`form >= 0`, or False if that cannot be computed here."""


class Solver:
    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.steps = 0
        self.pending: list[Form] = []

    def prove(self, goal: Form, horizon: Horizon | None = None) -> Test:
        self.steps = _STEPS
        return self._prove(goal, horizon) or (horizon is not None and some(_matching_lengths(goal, horizon)))

    def _prove(self, goal: Form, horizon: Horizon | None) -> Test:
        low, high = goal.bounds()
        if low >= 0 or high < 0:
            return low >= 0
        goal = goal.tightened()
        top = goal.top
        if horizon and top.tier <= horizon.tier and (test := horizon.test(goal)):
            return self._prove(goal, None) or test
        if self.steps <= 0 or len(goal) > _MOST_TERMS or goal in self.pending:
            return False
        self.steps -= 1
        self.pending.append(goal)
        try:
            return some(self._attempts(goal, top, horizon))
        finally:
            self.pending.pop()

    def _attempts(self, goal: Form, top: Atom, horizon: Horizon | None) -> Iterator[Test]:
        slope = goal.slope(top)
        if slope is None:
            return
        rising = slope[max(slope)] > 0 and slope.bounds()[1] > 0 if slope.bounds()[0] < 0 else True
        steps = list(self._steps(goal, top, slope, rising, horizon))
        if any(not premises and form.bounds()[0] >= 0 for form, premises, _ in steps):
            yield True
        for form, premises, testable in steps:
            yield every(self._prove(part, horizon if testable else None) for part in (form, *premises))
        if top.cases and not top.given[rising]:
            rest = goal - slope * top.form
            yield every(self._in_case(rest + slope * form, enter, horizon) for form, enter in top.cases)

    def _in_case(self, goal: Form, enter: Callable[[], bool], horizon: Horizon | None) -> Test:
        if goal.bounds()[0] >= 0:
            return True
        mark = self.knowledge.mark()
        result = self._prove(goal, horizon) if enter() else True
        self.knowledge.undo(mark)
        return result

    def _steps(
        self, goal: Form, top: Atom, slope: Form, rising: bool, horizon: Horizon | None
    ) -> Iterator[_Step]:
        """The goals that result from replacing the highest atom by each of its bounds.

        A goal that rises with the atom needs a lower bound of it, and any other goal an upper bound.
        """
        sign = 1 if rising else -1
        weight = slope * sign
        signs = () if weight.number is not None else (weight,)
        for fact, premises, incidental in (*top.learned[rising][: -_RECENT - 1 : -1], *top.given[rising]):
            if (own := fact.slope(top)) is None:
                continue
            scale = own * sign
            if scale == weight:
                yield goal - fact, premises, not incidental
            else:  # if scale * (goal + 1) is at least 1, and scale is not negative, then neither is the goal
                yield scale * (goal + 1) - 1 - weight * fact, (*premises, *signs, scale), not incidental
            if horizon and not incidental and (rounded := _rounded(fact, top, scale, sign, horizon)):
                yield goal - weight * rounded, (*premises, *signs), True
        end = top.low if rising else top.high
        yield goal - slope * (top.form - end), signs, not horizon or _is_plausible(top, rising, horizon)

    def divides(self, modulus: int, form: Form, horizon: Horizon | None) -> Test:
        """Proves that a power of two divides a polynomial, or gives a test that implies it."""
        form = form.modulo(modulus)
        for known, divisor in self.knowledge.multiples[:-9:-1]:
            times = modulus // math.gcd(modulus, divisor)
            form = min(form, *(form.plus(known, sign * times).modulo(modulus) for sign in (1, -1)), key=len)
        if not form or not horizon:
            return not form
        # Each product of late atoms has a coefficient that is known early. It will do if all are multiples.
        coefficients: dict[Monomial, Form] = {}
        for monomial, coefficient in form.items():
            late = sum(atom.tier > horizon.tier for atom in monomial)
            coefficients.setdefault(monomial[:late], Form())[monomial[late:]] = coefficient
        return every(
            part.number is None and horizon.can_compute(part) and Multiple(part, modulus)
            for part in coefficients.values()
        )


def quotient_atom(dividend: Form, divisor: int, low: int, high: int) -> Atom:
    """An atom for `dividend // divisor`, where the dividend is from `low` to `high` and the divisor is
    positive.
    """
    atom = Atom(dividend.tier, ranges.between(low // divisor, high // divisor))
    atom.divisions = 1 + sum(part.divisions for part in dividend.atoms())
    atom.quotient = (dividend, divisor) if atom.divisions <= _MOST_DIVISIONS else None
    atom.counts = all(part.counts for part in dividend.atoms())
    give(atom, dividend - atom.form * divisor)
    give(atom, atom.form * divisor + (divisor - 1) - dividend)
    return atom


def _matching_lengths(goal: Form, horizon: Horizon) -> Iterator[Test]:
    """Tests that compare two arrays' lengths, where one index was already checked against one of them.

    One index into two arrays suggests that they are equally long. Other uses of a length give tests that
    fail.
    """
    if goal.number is None:
        for fact in goal.top.learned[goal[max(goal)] > 0][-_RECENT:]:
            rest = goal - fact.form
            if (
                fact.incidental
                and () not in rest
                and sorted(rest.values()) == [-1, 1]
                and rest.tier <= horizon.tier
            ):
                yield horizon.test(rest)


def _rounded(fact: Form, top: Atom, scale: Form, sign: int, horizon: Horizon) -> Form | None:
    """Sharpens a fact such as `4 * i < n` to `i <= (n - 1) // 4`, if the quotient is known at the test point."""
    divisor = scale.number
    if divisor is None or divisor <= 1 or top.tier <= horizon.tier:
        return None
    rest = fact.plus(top.form, -sign * divisor)
    if rest.number is not None or rest.tier > horizon.tier:
        return None
    return quotient_atom(rest, divisor, *rest.bounds()).form.plus(top.form, sign)


def _is_plausible(atom: Atom, lower: bool, horizon: Horizon) -> bool:
    end, defined = (atom.low, atom.defined.low) if lower else (atom.high, atom.defined.high)
    is_stated = end != defined or (atom.counts and not atom.given[lower] and not atom.learned[lower])
    return abs(end) <= (_LARGEST_STATED if is_stated else horizon.plausible)
