"""Checks single options of the public functions."""

import operator
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

Errors: TypeAlias = Literal["raise", "return"]


def at_least(name: str, value: Any, least: int) -> int:
    """Return the option `name` as an int, after checking its type and its lower bound."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def between(name: str, value: Any, least: int, most: int) -> int:
    if (number := at_least(name, value, least)) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return number


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in tuple(choices):
        listed = " or ".join(f'"{choice}"' if isinstance(choice, str) else str(choice) for choice in choices)
        raise ValueError(f"{name} must be {listed}, not {value!r}")


def some_of(name: str, values: Iterable[str], choices: Iterable[str]) -> list[str]:
    """Return the option `name` as a list, after checking each item. A single string is one item."""
    values = [values] if isinstance(values, str) else list(values)
    for value in values:
        one_of(f"each of {name}", value, choices)
    return values
