"""A cache of the merge shapes that were found for a loop's variables.

Finding them takes two or more translations of the loop, each of which translates its inner loops again.
Without the cache, the time would double with each level of nesting.
"""

from __future__ import annotations

import ast
from typing import Any

from inbounds.frontend import layouts, source
from inbounds.frontend.context import Context, Key
from inbounds.frontend.layouts import Fixed, Layout, Parts
from inbounds.frontend.values import AnyTile, Instance, Method, Number, Unusable, Weak
from inbounds.ir import nodes as ir
from inbounds.language.table import Table

_TILE_TRAITS = ("arrangement", "matrix", "is_transposed", "kind")


class Recall:
    """The cache entry of one loop. Its key covers the kind of every value that the loop can reach."""

    def __init__(self, cx: Context, statement: ast.stmt) -> None:
        self.memory, self.variables, frame = cx.settled_loops, cx.variables, cx.frame
        self.keys: list[Key] = [(frame, name) for name in source.named_in(statement)]
        self.instances: dict[Instance, int] = {}
        self.objects: list[Any] = []  # kept alive, as they are known by identity
        self.is_known = frame.enclosing is None
        kinds = [self.kind(self.variables.get(key, ...)) for key in list(self.keys)]
        self.situation = statement, frame.function, *kinds, *map(self.kind, frame.declared.items())

    def kind(self, value: Any) -> Any:
        if isinstance(value, Number):
            constant = isinstance(value.value, ir.Const) and repr(value.value.value)
            return value.type, value.pinned, value.python, constant
        if isinstance(value, Weak):
            return value.value.type, value.low, value.high, value.probing, value.kind, bool(value.is_f32)
        if isinstance(value, AnyTile):
            return (
                type(value),
                value.shape,
                value.type,
                *(getattr(value, name, None) for name in _TILE_TRAITS),
            )
        if isinstance(value, Instance):
            if value in self.instances:
                return self.instances[value]
            self.instances[value] = len(self.instances)
            self.keys += [(value, name) for name in value.struct.fields]
        if isinstance(value, int | float | str | range | Unusable):
            return type(value), repr(value)
        if isinstance(value, Method):  # it may reach variables that the loop does not name
            self.is_known = False
        parts = layouts.parts_of(value, self.variables)
        if parts is None or isinstance(value, Table):
            self.objects.append(value)
            return id(value)
        return type(value), layouts.kind_of(value), *map(self.kind, parts)

    def improve(self, plan: dict[Key, Layout]) -> dict[Key, Layout]:
        if not self.is_known or self.situation not in self.memory:
            return plan
        remembered = zip(self.keys, self.memory[self.situation][0], strict=True)
        return plan | {
            key: self.fitted(like, self.variables[key]) for key, like in remembered if like and key in plan
        }

    def fitted(self, like: Layout, value: Any) -> Layout:
        """The merge shape that passes the same parts of this value as `like` did of another."""
        if isinstance(like, Parts):
            pairs = zip(like.parts, layouts.parts_of(value, self.variables) or (), strict=True)
            return Parts(layouts.viewed(value), tuple(self.fitted(*pair) for pair in pairs))
        return Fixed(value, self.variables) if isinstance(like, Fixed) else like

    def remember(self, plan: dict[Key, Layout]) -> None:
        if self.is_known:
            self.memory[self.situation] = [plan.get(key) for key in self.keys], self.objects
