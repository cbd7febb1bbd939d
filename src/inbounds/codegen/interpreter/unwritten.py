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
from inbounds.codegen.interpreter.hazards import MemoryAccess
from inbounds.codegen.interpreter.memory import JUNK

# The first pattern is what the memory really holds. Across the patterns each bit takes both values, an
# integer takes both signs and zero, and a float is a NaN.
FILL_PATTERNS = JUNK + b"\x00\xff\x34"
_CASES = range(len(FILL_PATTERNS))

UninitialisedRead = tuple[str, MemoryAccess]  # the memory, and the read that found it unwritten


@dataclass(frozen=True, slots=True, eq=False)
class Uninitialised:
    """A value that depends on unwritten memory: one case for each fill pattern, and not all of them equal.

    It supports no operation, so a rule either passes it on untouched or raises, and then goes to `apply`.
    """

    cases: Sequence[Any]
    source: UninitialisedRead

    __array_ufunc__ = None

    def __bool__(self) -> NoReturn:
        raise TypeError("an uninitialised value is neither true nor false")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("an uninitialised value cannot be compared")


def case(value: Any, number: int) -> Any:
    """A value under one fill pattern."""
    return value.cases[number] if type(value) is Uninitialised else value


def first_uninitialised(values: Sequence[Any]) -> Uninitialised | None:
    return (
        next(value for value in values if type(value) is Uninitialised)
        if Uninitialised in map(type, values)
        else None
    )


def _merge(cases: Sequence[Any], source: UninitialisedRead) -> Any:
    distinct = {each.tobytes() if isinstance(each, np.generic) else each for each in cases}
    return cases[0] if len(distinct) == 1 else Uninitialised(cases, source)


def apply(rule: Rule, operands: Sequence[Any]) -> Any:
    """The result of an operation whose operands may be uninitialised."""
    uninitialised = first_uninitialised(operands)
    if uninitialised is None:
        return rule(*operands)
    return _merge([rule(*[case(each, k) for each in operands]) for k in _CASES], uninitialised.source)


def across(collective: Callable[..., Sequence[Any]], columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Each thread's result of a collective whose operands may be uninitialised."""
    uninitialised = first_uninitialised([value for column in columns for value in column])
    if uninitialised is None:
        return collective(*columns)
    outcomes = [collective(*([case(value, k) for value in column] for column in columns)) for k in _CASES]
    return [_merge(cases, uninitialised.source) for cases in zip(*outcomes, strict=True)]


class InitialisationMap:
    """Which bytes of a shared or local array are unwritten, or hold an uninitialised value."""

    def __init__(self, start: int, size: int) -> None:
        self._start, self._flags = start, bytearray(b"\1" * size)
        self._stored: dict[int, Uninitialised] = {}

    def has_uninitialised(self, span: range) -> bool:
        return self._flags.find(1, span.start - self._start, span.stop - self._start) >= 0

    def mark_initialised(self, span: range) -> None:
        self._flags[span.start - self._start : span.stop - self._start] = bytes(len(span))

    def source(self, span: range) -> UninitialisedRead | None:
        """The read from which an uninitialised value that was stored in these bytes came, if there is one."""
        return next(
            (self._stored[a].source for a in span if a in self._stored and self._is_uninitialised(a)), None
        )

    def perform(
        self,
        access: Callable[..., Sequence[Any]],
        operands: Sequence[Any],
        span: range,
        source: UninitialisedRead,
    ) -> tuple[list[Any], list[bytes]]:
        """Makes an access under each fill pattern.

        Gives its results, and the bytes that each pattern left.
        """
        held, results, left = ctypes.string_at(span.start, len(span)), [], []
        for k in reversed(_CASES):  # The reverse order leaves the first pattern in memory.
            contents = bytes(self._byte(address, k, byte) for address, byte in zip(span, held, strict=True))
            ctypes.memmove(span.start, contents, len(span))
            results.append(access(*(case(operand, k) for operand in operands)))
            left.append(ctypes.string_at(span.start, len(span)))
        return [_merge(cases, source) for cases in zip(*results[::-1], strict=True)], left[::-1]

    def store(self, span: range, contents: Sequence[bytes], source: UninitialisedRead) -> None:
        for address, cases in zip(span, zip(*contents, strict=True), strict=True):
            self._flags[address - self._start] = len(set(cases)) > 1
            self._stored[address] = Uninitialised(cases, source)

    def _is_uninitialised(self, address: int) -> int:
        return self._flags[address - self._start]

    def _byte(self, address: int, number: int, held: int) -> int:
        if not self._is_uninitialised(address):
            return held
        return int(self._stored[address].cases[number]) if address in self._stored else FILL_PATTERNS[number]
