"""The table from a function that a kernel calls to the rule that translates the call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from inbounds.frontend.values import AnyTile

Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes the context and then the call's arguments, emits IR, and gives the call's value. Importing
# `library` fills the table.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}
# The rules that also take tiles, to which they are applied element by element.
ELEMENTWISE: set[Callable[..., Any]] = set()
# The rules for methods and attributes, by the class of the value, which they take after the context.
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}
PROPERTIES: dict[tuple[type, str], Callable[..., Any]] = {}
# The rules that come before a function's own, by the class of any argument. They may give `NotImplemented`.
OVERLOADS: dict[tuple[type, Callable[..., Any]], list[Callable[..., Any]]] = {}


def class_of(value: Any) -> type:
    """The class under which the tables list a value. It is one for all tiles, however they are held."""
    return AnyTile if isinstance(value, AnyTile) else type(value)


def implements(*functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule for these functions."""
    return _registering(RULES, functions)


def method_of(kinds: tuple[type, ...], *names: str) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule as these methods of the values of these classes."""
    return _registering(METHODS, itertools.product(kinds, names))


def property_of(kinds: tuple[type, ...], *names: str) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule as these attributes of the values of these classes."""
    return _registering(PROPERTIES, itertools.product(kinds, names))


def overloads(kinds: tuple[type, ...], *functions: Callable[..., Any]) -> Callable[[Rule], Rule]:
    """A decorator that registers a rule for calls of these functions with an argument of these classes."""

    def register(rule: Rule) -> Rule:
        for key in itertools.product(kinds, functions):
            OVERLOADS.setdefault(key, []).insert(0, rule)
        return rule

    return register


def _registering(table: dict[Any, Callable[..., Any]], keys: Iterable[Any]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(keys, rule))
        return rule

    return register
