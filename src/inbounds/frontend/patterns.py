"""The patterns of `match`: values, alternatives, captures and sequences."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import control, numbers, operators
from inbounds.frontend.context import Context, Join
from inbounds.frontend.values import ListValue, describe, is_number, is_static
from inbounds.language.table import Table

Captures = dict[str, Any]


class Matcher:
    """Translates patterns. `evaluate` is that of `expressions`."""

    def __init__(self, cx: Context, evaluate: Callable[[Context, ast.expr], Any]) -> None:
        self.cx, self.evaluate = cx, evaluate

    def match(self, pattern: ast.pattern, subject: Any, mismatch: Join) -> Captures:
        """Jumps to `mismatch` unless the subject matches, and gives the values of the pattern's names."""
        cx = self.cx
        with cx.at(pattern):
            match pattern:
                case ast.MatchValue(value=value):
                    self.require(operators.compare(cx, ast.Eq, subject, self.evaluate(cx, value)), mismatch)
                case ast.MatchSingleton(value=constant):
                    self.require(operators.compare(cx, ast.Is, subject, constant), mismatch)
                case ast.MatchAs(pattern=inner, name=name):
                    captures = self.match(inner, subject, mismatch) if inner else {}
                    return captures | {name: subject} if name else captures
                case ast.MatchStar(name=name):
                    return {name: subject} if name else {}
                case ast.MatchOr(patterns=alternatives):
                    return self.any_of(alternatives, subject, mismatch)
                case ast.MatchSequence(patterns=parts):
                    return self.sequence(parts, subject, mismatch)
                case _:
                    cx.fail("a kernel matches values and tuples, but no class or mapping; use `isinstance`")
        return {}

    def require(self, condition: Any, mismatch: Join) -> None:
        cx = self.cx
        control.branch(cx, numbers.truth(cx, condition), lambda: None, lambda: control.jump(cx, mismatch))

    def any_of(self, alternatives: list[ast.pattern], subject: Any, mismatch: Join) -> Captures:
        cx, names = self.cx, list[str]()

        def attempt(pattern: ast.pattern, matched: Join, failed: Join) -> None:
            captures = self.match(pattern, subject, failed)
            names[:] = sorted(captures)  # Python gives all the alternatives the same names.
            control.jump(cx, matched, tuple(captures[name] for name in names))

        def attempts(matched: Join) -> None:
            for pattern in alternatives:
                control.scope(cx, functools.partial(attempt, pattern, matched))
            control.jump(cx, mismatch)

        values = control.scope(cx, attempts)
        return dict(zip(names, values, strict=True))

    def sequence(self, parts: list[ast.pattern], subject: Any, mismatch: Join) -> Captures:
        cx = self.cx
        if not isinstance(subject, tuple):
            is_plain = is_static(subject) and not isinstance(subject, range | np.ndarray | Table)
            if not (is_plain or is_number(subject)):
                cx.fail(f"this pattern takes a tuple, not {describe(subject)}; match on `tuple(...)` of it")
            control.jump(cx, mismatch)
        items = gather_starred(list(subject), [isinstance(part, ast.MatchStar) for part in parts])
        if len(items) != len(parts):
            control.jump(cx, mismatch)
        found = [self.match(part, item, mismatch) for part, item in zip(parts, items, strict=True)]
        return {name: value for captures in found for name, value in captures.items()}


def gather_starred(items: list[Any], is_starred: list[bool]) -> list[Any]:
    """Puts the items that a starred target takes into one list, if there are enough for the others."""
    if not any(is_starred) or len(items) < len(is_starred) - 1:
        return items
    first = is_starred.index(True)
    end = first + len(items) - len(is_starred) + 1
    return [*items[:first], ListValue(items[first:end]), *items[end:]]
