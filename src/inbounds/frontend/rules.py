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
# The rules for special methods, by the class of the value, which they take after the context.
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}


def implements(*functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule for these functions."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def method_of(kinds: tuple[type, ...], *names: str) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule as these methods of the values of these classes."""

    def register(rule: Rule) -> Rule:
        METHODS.update({(kind, name): rule for kind in kinds for name in names})
        return rule

    return register
