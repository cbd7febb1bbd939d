"""How a BREAKPOINT's operands make up the variables of the source. Any other object is a constant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inbounds.ir.types import Element


@dataclass(frozen=True, repr=False)
class Scope:
    """The attribute of a BREAKPOINT: the globals of its function, and the description of each variable."""

    globals: dict[str, Any]
    variables: dict[str, Any]

    def __repr__(self) -> str:
        return f"({', '.join(self.variables)})"


@dataclass(frozen=True)
class Number:
    operand: int
    is_python: bool  # It is an `int` or a `float`, and not a NumPy scalar.


@dataclass(frozen=True)
class Array:
    operand: int  # The position of the pointer. The extents follow it, and then the strides.
    element: Element
    ndim: int


@dataclass(frozen=True)
class Tuple:
    cls: type[tuple[Any, ...]]
    items: list[Any]


@dataclass(frozen=True)
class Built:
    """A value that a function builds from its parts, such as a complex number."""

    build: Callable[..., Any]
    parts: list[Any]


@dataclass(frozen=True)
class Instance:
    cls: type
    fields: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Opaque:
    """A value that can only be described, such as a tile, whose elements are in many threads."""

    description: str

    def __repr__(self) -> str:
        return f"<{self.description}>"
