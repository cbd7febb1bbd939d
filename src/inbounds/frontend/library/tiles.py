"""Rules for the functions that make and combine tiles."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import calls, numbers, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.tiles import (
    elementwise,
    gathers,
    grids,
    matmul,
    pipelines,
    registers,
    scans,
    shapes,
    sorting,
    subscripts,
    threads,
)
from inbounds.frontend.values import AnyTile, Builtin, describe
from inbounds.ir.ops import Opcode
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


@implements(tile.scan)
def _scan(cx: Context, function: Any, tiles: Any, axis: Any = -1, reverse: Any = False) -> Any:
    is_reversed = bool(numbers.constant_integer(cx, reverse, "`reverse`"))
    return scans.scan(cx, lambda *pair: calls.call(cx, function, pair, {}), tiles, axis, is_reversed)


def _take(cx: Context, a: AnyTile, indices: Any, axis: Any = None) -> Any:
    a, axis = shapes.along(cx, a, axis)
    return subscripts.subscript(cx, a, [*[slice(None)] * axis, indices], "the tile")


def _flip(cx: Context, m: AnyTile, axis: Any = None) -> AnyTile:
    return subscripts.flipped(cx, m, shapes.axes_of(cx, m, axis))


def _numpy_sort(
    gives_order: bool, cx: Context, a: AnyTile, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> AnyTile:
    """The sort is stable whatever is asked."""
    return sorting.sort(gives_order, cx, a, axis)


def _on_tile(
    name: str, rule: Callable[..., Any], cx: Context, operand: Any, /, *args: Any, **keywords: Any
) -> Any:
    if not isinstance(operand, AnyTile):
        cx.fail(f"in a kernel, `{name}` takes a tile, not {describe(operand)}")
    return calls.call(cx, Builtin(rule), [operand, *args], keywords)


_OF_TILES: dict[Any, Callable[..., Any]] = {
    np.argsort: functools.partial(_numpy_sort, True),
    np.cumprod: lambda cx, a, axis=None: scans.cumulative(Opcode.MUL, a, cx, axis),
    np.cumsum: lambda cx, a, axis=None: scans.cumulative(Opcode.ADD, a, cx, axis),
    np.flip: _flip,
    np.ravel: lambda cx, a: shapes.reshape(a, cx, -1),
    np.reshape: lambda cx, a, shape: shapes.reshape(a, cx, shape),
    np.sort: functools.partial(_numpy_sort, False),
    np.take: _take,
    np.take_along_axis: gathers.along_axis,
    tile.argsort: functools.partial(sorting.sort, True),
    tile.sort: functools.partial(sorting.sort, False),
}
RULES.update({each: functools.partial(_on_tile, each.__name__, rule) for each, rule in _OF_TILES.items()})
