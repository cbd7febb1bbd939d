"""The table from a function that a kernel calls to the rule that translates the call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes the context and then the call's arguments, emits IR, and gives the call's value. Importing
# `library` fills the table.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}
# The rules that also take tiles, to which they are applied element by element.
ELEMENTWISE: set[Callable[..., Any]] = set()


def implements(*functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule for these functions."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register
