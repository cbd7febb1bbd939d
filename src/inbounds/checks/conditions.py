"""Tests: conditions on values that are known early, which are sufficient for a later check to pass."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from inbounds.checks.polynomial import Polynomial
from inbounds.ir import nodes as ir

_MOST_ALTERNATIVES = 4


@dataclass(frozen=True)
class NotNegative:
    """The test `poly >= 0`."""

    poly: Polynomial
    may_wrap: bool = False
    """Whether the test could wrap in 64 bits with another constant.

    If so, no stricter test may replace it.
    """


@dataclass(frozen=True)
class Multiple:
    """The test `poly % power_of_two == 0`."""

    poly: Polynomial
    power_of_two: int


@dataclass(frozen=True)
class Equals:
    """The test that a bool value is `truth`."""

    value: ir.Value
    truth: bool


@dataclass(frozen=True)
class All:
    """A conjunction of tests."""

    parts: tuple[Test, ...]


@dataclass(frozen=True)
class Some:
    """A disjunction of tests."""

    parts: tuple[Test, ...]


# True needs no testing, and False means that no test was found.
Test = bool | NotNegative | Multiple | Equals | All | Some


def every(tests: Iterable[Test]) -> Test:
    """The conjunction of tests, without redundant parts. It stops reading `tests` at the first False."""
    parts: list[Test] = []
    for test in tests:
        if test is False:
            return False
        for part in clauses(test):
            if not any(_implies(other, part) for other in parts):
                parts = [*(other for other in parts if not _implies(part, other)), part]
    return parts[0] if len(parts) == 1 else All(tuple(parts)) if parts else True


def some(tests: Iterable[Test]) -> Test:
    """The disjunction of tests, without redundant parts. It stops reading `tests` at the first True."""
    parts: list[Test] = []
    for test in tests:
        if test is True:
            return True
        for part in test.parts if isinstance(test, Some) else [test] if test else []:
            if not any(_implies(part, other) for other in parts):
                parts = [*(other for other in parts if not _implies(other, part)), part]
    return parts[0] if len(parts) == 1 else Some(tuple(parts[:_MOST_ALTERNATIVES])) if parts else False


def _implies(a: Test, b: Test) -> bool:
    if isinstance(a, NotNegative) and isinstance(b, NotNegative) and not (a.may_wrap or b.may_wrap):
        slack = (b.poly - a.poly).number
        return slack is not None and slack >= 0
    return a == b


def clauses(test: Test) -> tuple[Test, ...]:
    """The parts of a conjunction. Any other test is its own only part, and True has none."""
    return test.parts if isinstance(test, All) else () if test is True else (test,)
