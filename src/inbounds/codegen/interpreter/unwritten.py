"""Tracks uninitialised values: those that depend on what shared or local memory held before it was written.

Such a value is computed once for each of several fill patterns of that memory. Where the results agree, as
after a mask or a select that drops it, the value is an ordinary one again. So a value counts as uninitialised
only if some contents of the memory would really change it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from inbounds.codegen.interpreter.arithmetic import Rule
from inbounds.codegen.interpreter.hazards import Access
from inbounds.codegen.interpreter.memory import JUNK

# The first pattern is what the memory really holds. Across the patterns each bit takes both values, an
# integer takes both signs and zero, and a float is a NaN.
FILLINGS = JUNK + b"\x00\xff\x34"
_CASES = range(len(FILLINGS))

Source = tuple[str, Access]  # the memory, and the read that found it unwritten


@dataclass(frozen=True, slots=True, eq=False)
class Doubt:
    """A value that depends on unwritten memory: one case for each fill pattern, and not all of them equal.

    It supports no operation, so a rule either passes it on untouched or raises, and then goes to `apply`.
    """

    cases: Sequence[Any]
    source: Source

    __array_ufunc__ = None

    def __bool__(self) -> NoReturn:
        raise TypeError("a value in doubt is neither true nor false")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("a value in doubt cannot be compared")


def case(value: Any, number: int) -> Any:
    return value.cases[number] if type(value) is Doubt else value


def first_doubt(values: Sequence[Any]) -> Doubt | None:
    return next(value for value in values if type(value) is Doubt) if Doubt in map(type, values) else None


def _merge(cases: Sequence[Any], source: Source) -> Any:
    distinct = {each.tobytes() if isinstance(each, np.generic) else each for each in cases}
    return cases[0] if len(distinct) == 1 else Doubt(cases, source)


def apply(rule: Rule, operands: Sequence[Any]) -> Any:
    """The result of an operation whose operands may be uninitialised."""
    doubt = first_doubt(operands)
    if doubt is None:
        return rule(*operands)
    return _merge([rule(*[case(each, k) for each in operands]) for k in _CASES], doubt.source)


def across(collective: Callable[..., Sequence[Any]], columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Each thread's result of a collective whose operands may be uninitialised."""
    doubt = first_doubt([value for column in columns for value in column])
    if doubt is None:
        return collective(*columns)
    outcomes = [collective(*([case(value, k) for value in column] for column in columns)) for k in _CASES]
    return [_merge(cases, doubt.source) for cases in zip(*outcomes, strict=True)]


class Scratch:
    """Which bytes of a shared or local array are uninitialised: never written, or written with such a value."""

    def __init__(self, start: int, size: int) -> None:
        self._start, self._is_doubtful = start, bytearray(b"\1" * size)
        self._stored: dict[int, Doubt] = {}

    def has_doubt(self, span: range) -> bool:
        return self._is_doubtful.find(1, span.start - self._start, span.stop - self._start) >= 0

    def settle(self, span: range) -> None:
        self._is_doubtful[span.start - self._start : span.stop - self._start] = bytes(len(span))

    def source(self, span: range) -> Source | None:
        """The read from which an uninitialised value that was stored in these bytes came, if there is one."""
        return next((self._stored[a].source for a in span if a in self._stored and self._doubts(a)), None)

    def perform(
        self, access: Callable[..., Sequence[Any]], operands: Sequence[Any], span: range, source: Source
    ) -> tuple[list[Any], list[bytes]]:
        """Makes an access under each fill pattern.

        Gives its results, and the bytes that each pattern left.
        """
        held, results, left = ctypes.string_at(span.start, len(span)), [], []
        for k in reversed(_CASES):  # which leaves the first in memory
            contents = bytes(self._byte(address, k, byte) for address, byte in zip(span, held, strict=True))
            ctypes.memmove(span.start, contents, len(span))
            results.append(access(*(case(operand, k) for operand in operands)))
            left.append(ctypes.string_at(span.start, len(span)))
        return [_merge(cases, source) for cases in zip(*results[::-1], strict=True)], left[::-1]

    def store(self, span: range, contents: Sequence[bytes], source: Source) -> None:
        for address, cases in zip(span, zip(*contents, strict=True), strict=True):
            self._is_doubtful[address - self._start] = len(set(cases)) > 1
            self._stored[address] = Doubt(cases, source)

    def _doubts(self, address: int) -> int:
        return self._is_doubtful[address - self._start]

    def _byte(self, address: int, number: int, held: int) -> int:
        if not self._doubts(address):
            return held
        return int(self._stored[address].cases[number]) if address in self._stored else FILLINGS[number]
