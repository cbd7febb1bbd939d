"""The annotations that kernels, helpers and structs may carry."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from inbounds.ir.types import Element, element_of


@dataclass(frozen=True)
class NamedAnnotation:
    """An annotation that is only a name. A subscript, as in `ib.Const[int]`, is a note to the reader."""

    name: str

    def __getitem__(self, _: object) -> NamedAnnotation:
        return self

    def __or__(self, _: object) -> NamedAnnotation:
        return self

    def __repr__(self) -> str:
        return f"ib.{self.name}"

    def __reduce__(self) -> str:
        return self.name  # The compiler knows each by its identity.


@dataclass(frozen=True)
class ArrayAnnotation:
    """`ib.Array` or `ib.Ragged`, with an optional dtype and rank."""

    ragged: bool
    element: Element | None = None
    ndim: int | None = None
    optional: bool = False

    def __getitem__(self, details: Any) -> ArrayAnnotation:
        dtype, ndim = details if isinstance(details, tuple) else (details, None)
        return ArrayAnnotation(self.ragged, element_of(dtype), ndim)

    def __or__(self, _: None) -> ArrayAnnotation:
        return ArrayAnnotation(self.ragged, self.element, self.ndim, optional=True)

    def __repr__(self) -> str:
        details = ", ".join(repr(detail) for detail in (self.element, self.ndim) if detail is not None)
        return f"ib.{'Ragged' if self.ragged else 'Array'}{f'[{details}]' if details else ''}"


Const = NamedAnnotation("Const")
Number = NamedAnnotation("Number")
Tile = NamedAnnotation("Tile")
Array = ArrayAnnotation(ragged=False)
Ragged = ArrayAnnotation(ragged=True)
