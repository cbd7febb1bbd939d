"""Showing that a form is not negative, by replacing its highest atom with a bound, again and again.

The search has a fixed number of steps for each goal. When it is given a `Horizon`, it may stop at a form
whose atoms are all known there, and give that form as a test.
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
_RECENT = 5  # of the bounds that an atom has in one direction, only this many are tried
_MOST_TERMS = 24
_MOST_DIVISIONS = 16  # in a quotient that a test may compute
_LARGEST_STATED = 1 << 23  # a greater constant bound is likely to come from a type, not from the kernel

# A form that is enough for the goal if the premises hold too, and whether it is fit to become a test.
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
        """A goal that rises with its highest atom needs a lower bound of it, and otherwise an upper one."""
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
        """Whether a power of two divides a form."""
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
    """The floor of a dividend from `low` to `high` over a positive number."""
    atom = Atom(dividend.tier, ranges.between(low // divisor, high // divisor))
    atom.divisions = 1 + sum(part.divisions for part in dividend.atoms())
    atom.quotient = (dividend, divisor) if atom.divisions <= _MOST_DIVISIONS else None
    atom.counts = all(part.counts for part in dividend.atoms())
    give(atom, dividend - atom.form * divisor)
    give(atom, atom.form * divisor + (divisor - 1) - dividend)
    return atom


def _matching_lengths(goal: Form, horizon: Horizon) -> Iterator[Test]:
    """One index into two arrays suggests that they are as long. Other uses of a length give false tests."""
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
    """From `4 * i < n`, the sharper `i <= (n - 1) // 4`, where the quotient can be computed early."""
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
