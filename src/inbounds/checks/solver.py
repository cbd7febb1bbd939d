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
from inbounds.checks.facts import FactStore, define_bound
from inbounds.checks.polynomial import Atom, Monomial, Polynomial
from inbounds.ir import nodes as ir

_STEPS = 48
_RECENT = 5  # Only this many of an atom's latest bounds in one direction are tried.
_MOST_TERMS = 24
_MOST_DIVISIONS = 16  # The most divisions in a quotient that a test may compute.
_LARGEST_STATED = 1 << 23  # a greater constant bound is likely to come from a type, not from the kernel

# A polynomial that implies the goal if the premises hold too, and whether it is fit to become a test.
_Step = tuple[Polynomial, tuple[Polynomial, ...], bool]


class TestPoint(Protocol):
    """A place where a test can be made: the launch, or the entry of a loop."""

    scope_depth: int
    max_loaded_bound: int
    """The largest bound of a loaded value that is worth a test. Data seldom fills a wider type."""

    def knows(self, value: ir.Value) -> bool: ...

    def can_compute(self, poly: Polynomial) -> bool: ...

    def test(self, poly: Polynomial) -> Test:
        """`poly >= 0`, or False if that cannot be computed here."""


class Solver:
    """Proves goals of the kind `poly >= 0` from the current facts."""

    def __init__(self, facts: FactStore) -> None:
        self.facts = facts
        self.steps = 0
        self.pending: list[Polynomial] = []

    def prove(self, goal: Polynomial, point: TestPoint | None = None) -> Test:
        self.steps = _STEPS
        return self._prove(goal, point) or (point is not None and some(_matching_lengths(goal, point)))

    def _prove(self, goal: Polynomial, point: TestPoint | None) -> Test:
        low, high = goal.bounds()
        if low >= 0 or high < 0:
            return low >= 0
        goal = goal.tightened()
        top = goal.top
        if point and top.scope_depth <= point.scope_depth and (test := point.test(goal)):
            return self._prove(goal, None) or test
        if self.steps <= 0 or len(goal) > _MOST_TERMS or goal in self.pending:
            return False
        self.steps -= 1
        self.pending.append(goal)
        try:
            return some(self._attempts(goal, top, point))
        finally:
            self.pending.pop()

    def _attempts(self, goal: Polynomial, top: Atom, point: TestPoint | None) -> Iterator[Test]:
        slope = goal.slope(top)
        if slope is None:
            return
        rising = slope[max(slope)] > 0 and slope.bounds()[1] > 0 if slope.bounds()[0] < 0 else True
        steps = list(self._steps(goal, top, slope, rising, point))
        if any(not premises and poly.bounds()[0] >= 0 for poly, premises, _ in steps):
            yield True
        for poly, premises, testable in steps:
            yield every(self._prove(part, point if testable else None) for part in (poly, *premises))
        if top.cases and not top.given[rising]:
            rest = goal - slope * top.poly
            yield every(self._in_case(rest + slope * poly, enter, point) for poly, enter in top.cases)

    def _in_case(self, goal: Polynomial, enter: Callable[[], bool], point: TestPoint | None) -> Test:
        if goal.bounds()[0] >= 0:
            return True
        mark = self.facts.mark()
        result = self._prove(goal, point) if enter() else True
        self.facts.undo(mark)
        return result

    def _steps(
        self, goal: Polynomial, top: Atom, slope: Polynomial, rising: bool, point: TestPoint | None
    ) -> Iterator[_Step]:
        """The goals that result from replacing the highest atom by each of its bounds.

        A goal that rises with the atom needs a lower bound of it, and any other goal an upper bound.
        """
        sign = 1 if rising else -1
        weight = slope * sign
        signs = () if weight.number is not None else (weight,)
        for fact, premises, is_length_bound in (
            *top.learned[rising][: -_RECENT - 1 : -1],
            *top.given[rising],
        ):
            if (own := fact.slope(top)) is None:
                continue
            scale = own * sign
            if scale == weight:
                yield goal - fact, premises, not is_length_bound
            else:  # if scale * (goal + 1) is at least 1, and scale is not negative, then neither is the goal
                yield scale * (goal + 1) - 1 - weight * fact, (*premises, *signs, scale), not is_length_bound
            if point and not is_length_bound and (rounded := _rounded(fact, top, scale, sign, point)):
                yield goal - weight * rounded, (*premises, *signs), True
        end = top.low if rising else top.high
        yield goal - slope * (top.poly - end), signs, not point or _is_worth_testing(top, rising, point)

    def divides(self, modulus: int, poly: Polynomial, point: TestPoint | None) -> Test:
        """Proves that a power of two divides a polynomial, or gives a test that implies it."""
        poly = poly.modulo(modulus)
        for known, divisor in self.facts.multiples[:-9:-1]:
            times = modulus // math.gcd(modulus, divisor)
            poly = min(poly, *(poly.plus(known, sign * times).modulo(modulus) for sign in (1, -1)), key=len)
        if not poly or not point:
            return not poly
        # Write the polynomial as a sum of terms: a product of atoms that the test point does not know, times
        # a coefficient that it does know. If the modulus divides every coefficient, it divides the sum.
        coefficients: dict[Monomial, Polynomial] = {}
        for monomial, coefficient in poly.items():
            unknown = sum(atom.scope_depth > point.scope_depth for atom in monomial)
            coefficients.setdefault(monomial[:unknown], Polynomial())[monomial[unknown:]] = coefficient
        return every(
            part.number is None and point.can_compute(part) and Multiple(part, modulus)
            for part in coefficients.values()
        )


def quotient_atom(dividend: Polynomial, divisor: int, low: int, high: int) -> Atom:
    """An atom for `dividend // divisor`. The dividend is from `low` to `high`; the divisor is positive."""
    atom = Atom(dividend.scope_depth, ranges.between(low // divisor, high // divisor))
    atom.divisions = 1 + sum(part.divisions for part in dividend.atoms())
    atom.quotient = (dividend, divisor) if atom.divisions <= _MOST_DIVISIONS else None
    atom.is_counter = all(part.is_counter for part in dividend.atoms())
    define_bound(atom, dividend - atom.poly * divisor)
    define_bound(atom, atom.poly * divisor + (divisor - 1) - dividend)
    return atom


def _matching_lengths(goal: Polynomial, point: TestPoint) -> Iterator[Test]:
    """Yields the test `len(b) >= len(a)` for a goal `i < len(b)`, if an earlier check showed `i < len(a)`.

    Two arrays that share an index are usually equally long, so that test is likely to pass. No other test is
    made from such a bound: an index may stay far below a length, and the test would then fail needlessly.
    """
    if goal.number is None:
        for fact in goal.top.learned[goal[max(goal)] > 0][-_RECENT:]:
            rest = goal - fact.poly
            if (
                fact.is_length_bound
                and () not in rest
                and sorted(rest.values()) == [-1, 1]
                and rest.scope_depth <= point.scope_depth
            ):
                yield point.test(rest)


def _rounded(
    fact: Polynomial, top: Atom, scale: Polynomial, sign: int, point: TestPoint
) -> Polynomial | None:
    """Sharpens a fact such as `4 * i < n` to `i <= (n - 1) // 4`, if the test point knows the quotient."""
    divisor = scale.number
    if divisor is None or divisor <= 1 or top.scope_depth <= point.scope_depth:
        return None
    rest = fact.plus(top.poly, -sign * divisor)
    if rest.number is not None or rest.scope_depth > point.scope_depth:
        return None
    return quotient_atom(rest, divisor, *rest.bounds()).poly.plus(top.poly, sign)


def _is_worth_testing(atom: Atom, lower: bool, point: TestPoint) -> bool:
    end, defined = (atom.low, atom.defined.low) if lower else (atom.high, atom.defined.high)
    is_stated = end != defined or (atom.is_counter and not atom.given[lower] and not atom.learned[lower])
    return abs(end) <= (_LARGEST_STATED if is_stated else point.max_loaded_bound)
