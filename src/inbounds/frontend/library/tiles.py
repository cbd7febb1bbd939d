"""Rules for the functions that make and combine tiles."""

from __future__ import annotations

import dataclasses
from typing import Any

from inbounds.frontend import calls, numbers, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.tiles import elementwise, grids, matmul, pipelines, registers, threads
from inbounds.frontend.values import AnyTile
from inbounds.ir.types import Scalar
from inbounds.language import tile

RULES[tile.tiles] = grids.of_array
RULES[tile.matmul] = matmul.multiply
RULES[tile.arange] = elementwise.arange
RULES[tile.pipeline] = pipelines.pipeline


@implements(tile.full)
def _full(cx: Context, shape: Any, value: Any, dtype: Any = None) -> AnyTile:
    numbers.require_number(cx, value)
    type = numbers.type_of(value) if dtype is None else numbers.element_type(cx, dtype)
    if not isinstance(type, Scalar):
        cx.fail(f"a tile holds numbers, not {type}")
    made = registers.splat(threads.as_shape(cx, shape), numbers.convert(cx, value, type))
    return dataclasses.replace(made, kind=promotion.own(value).kind if dtype is None else None)


RULES[tile.zeros] = lambda cx, shape, dtype: _full(cx, shape, 0, dtype)


@implements(tile.where)
def _where(cx: Context, condition: Any, if_true: Any, if_false: Any) -> Any:
    def choose(holds: Any, a: Any, b: Any) -> Any:
        return promotion.choose(cx, numbers.condition(cx, holds), a, b)

    operands = condition, if_true, if_false
    return elementwise.apply(cx, choose, operands) if elementwise.has_tile(operands) else choose(*operands)


@implements(tile.map)
def _map(cx: Context, function: Any, *operands: Any) -> AnyTile:
    if not elementwise.has_tile(operands):
        cx.fail("`ib.tile.map` needs at least one tile")
    return elementwise.apply(cx, lambda *each: calls.call(cx, function, each, {}), operands, may_defer=False)
