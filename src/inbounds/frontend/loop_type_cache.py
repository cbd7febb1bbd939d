"""A cache of the merge shapes that were found for a loop's variables.

Finding them takes two or more translations of the loop, each of which translates its inner loops again.
Without the cache, the time would double with each level of nesting.
"""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from inbounds.frontend import merges, source
from inbounds.frontend.context import Context, Key
from inbounds.frontend.merges import Fixed, MergeShape, Parts
from inbounds.frontend.values import (
    AnyTile,
    Builtin,
    Number,
    Origins,
    SmallArray,
    StructInstance,
    Unusable,
    Weak,
    is_number,
)
from inbounds.ir import nodes as ir
from inbounds.language.table import Table

_TILE_TRAITS = ("layout", "matrix", "is_transposed", "kind", "has_validity")


class LoopTypeCache:
    """The cache entry of one loop. Its key covers the kind of every value that the loop can reach."""

    def __init__(self, cx: Context, statement: ast.stmt) -> None:
        self.entries, self.variables, frame = cx.loop_types, cx.variables, cx.frame
        self.keys: list[Key] = [(frame, name) for name in source.named_in(statement)]
        self.instances: dict[StructInstance, int] = {}
        self.objects: list[Any] = []  # kept alive, as they are known by identity
        self.is_cacheable = frame.enclosing is None and frame.consumer is None
        kinds = [self.kind(self.variables.get(key, ...)) for key in list(self.keys)]
        self.cache_key = statement, frame.function, *kinds, *map(self.kind, frame.declared.items())

    def kind(self, value: Any) -> Any:
        if isinstance(value, Number):
            constant = isinstance(value.value, ir.Const) and repr(value.value.value)
            return value.type, value.pinned, value.python, value.maybe_i32, constant
        if isinstance(value, Weak):
            return value.value.type, value.low, value.high, value.probing, value.kind, bool(value.is_f32)
        if isinstance(value, AnyTile):
            return (
                type(value),
                value.shape,
                value.type,
                *(getattr(value, name, None) for name in _TILE_TRAITS),
            )
        if isinstance(value, StructInstance):
            if value in self.instances:
                return self.instances[value]
            self.instances[value] = len(self.instances)
            self.keys += [(value, name) for name in value.struct.fields]
        if isinstance(value, int | float | str | range | Unusable):
            return type(value), repr(value)
        if isinstance(value, Origins):
            return value
        if isinstance(value, Builtin):  # it may reach variables that the loop does not name
            self.is_cacheable = False
        parts = merges.parts_of(value, self.variables)
        if parts is None or isinstance(value, Table | np.ndarray):
            self.objects.append(value)
            return id(value)
        return type(value), merges.kind_of(value), *map(self.kind, parts)

    def improve(self, plan: dict[Key, MergeShape]) -> dict[Key, MergeShape]:
        if not self.is_cacheable or self.cache_key not in self.entries:
            return plan
        remembered = zip(self.keys, self.entries[self.cache_key][0], strict=True)
        return plan | {
            key: self.fitted(like, self.variables[key]) for key, like in remembered if like and key in plan
        }

    def fitted(self, like: MergeShape, value: Any) -> MergeShape:
        """The merge shape that passes the same parts of this value as `like` did of another."""
        if isinstance(like, Parts):
            pairs = zip(like.parts, merges.parts_like(like.like, value, self.variables), strict=True)
            is_converted = is_number(value) or isinstance(like.like, SmallArray)
            whole = like.like if is_converted else merges.viewed(value)
            return Parts(whole, tuple(self.fitted(*pair) for pair in pairs))
        return Fixed(value, self.variables) if isinstance(like, Fixed) else like

    def remember(self, plan: dict[Key, MergeShape]) -> None:
        if self.is_cacheable:
            self.entries[self.cache_key] = [plan.get(key) for key in self.keys], self.objects
