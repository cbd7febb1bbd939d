"""Rules for the functions that make and combine tiles."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import calls, memory, numbers, operators, promotion, small_arrays, source
from inbounds.frontend.context import Context
from inbounds.frontend.rules import METHODS, RULES, implements, overloads
from inbounds.frontend.tiles import (
    elementwise,
    gathers,
    grids,
    padding,
    pipelines,
    registers,
    scans,
    shapes,
    sorting,
    subscripts,
    threads,
)
from inbounds.frontend.values import AnyTile, Builtin, Number, View, describe
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, f32, i32
from inbounds.language import tile
from inbounds.language.bits import bit_cast

RULES[tile.tiles] = grids.of_array
RULES[tile.pipeline] = pipelines.pipeline


@implements(tile.full)
def _full(cx: Context, shape: Any, value: Any, dtype: Any = None) -> AnyTile:
    numbers.require_number(cx, value)
    type = numbers.type_of(value) if dtype is None else numbers.element_type(cx, dtype)
    if not isinstance(type, Scalar):
        cx.fail(f"a tile holds numbers, not {type}")
    made = registers.splat(threads.as_shape(cx, shape), numbers.convert(cx, value, type))
    return dataclasses.replace(made, kind=promotion.own(value).kind if dtype is None else None)


RULES[tile.zeros] = lambda cx, shape, dtype=f32: _full(cx, shape, 0, dtype)


@implements(tile.arange)
def _arange(cx: Context, first: Any, stop: Any = None, /) -> Any:
    if stop is None:
        return elementwise.arange(cx, first)
    start, end = (numbers.constant_integer(cx, each, "a bound of `arange`") for each in (first, stop))
    return operators.binary(cx, ast.Add, elementwise.arange(cx, end - start), start)


@overloads((AnyTile,), np.full_like)
def _full_like(cx: Context, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not isinstance(a, AnyTile):
        return NotImplemented
    value = small_arrays.like(cx, fill_value, elementwise.sample(a)) if dtype is None else fill_value
    return _full(cx, a.shape, value, dtype)


for _function, _value in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1)):
    overloads((AnyTile,), _function)(
        lambda cx, a, dtype=None, _value=_value: _full_like(cx, a, _value, dtype)
    )
METHODS[AnyTile, "view"] = lambda cx, a, dtype: cx.invoke(bit_cast, [a, dtype], {})
METHODS[AnyTile, "copy"] = overloads((AnyTile,), np.copy)(lambda cx, a: a)


def _filled(cx: Context, a: AnyTile, fill_value: Any) -> Any:
    """Implements `t.filled`, which is named as for NumPy's masked arrays."""
    numbers.require_number(cx, fill_value)
    fill = small_arrays.like(cx, fill_value, elementwise.sample(a))
    is_data = padding.mask(cx, [a], a.shape)
    return padding.as_data(_where(cx, is_data, a, fill) if is_data else a)


METHODS[AnyTile, "filled"] = _filled


def _masked_elements(
    cx: Context, array: Any, indices: Any, mask: Any
) -> tuple[gathers.Elements, list[AnyTile]]:
    """The elements at indices that count as padding where the mask is false, and the operands' tiles."""
    view, items = memory.as_view(cx, array), list(indices) if isinstance(indices, tuple) else [indices]
    if not isinstance(view, View) or not elementwise.has_tile(items):
        cx.fail(f"expected an array and a tile of indices, not {describe(view)} and {describe(items[0])}")
    tiles = [each for each in (*items, mask) if isinstance(each, AnyTile)]
    shape = shapes.broadcast(cx, [each.shape for each in tiles])
    tiles = [shapes.of_rank(cx, each, len(shape)) for each in tiles]
    place = next(place for place, item in enumerate(items) if isinstance(item, AnyTile))
    first = cx.invoke(np.broadcast_to, [items[place], shape], {})

    def level(holds: Any, inside: Any, _: Any) -> Number:
        return Number(
            cx.cast(cx.op(Opcode.AND, *(numbers.condition(cx, each) for each in (holds, inside))), i32)
        )

    operands = [mask, padding.mask(cx, tiles, shape) or True, registers.splat(shape, threads.int32(0))]
    levels = elementwise.apply(cx, level, operands)
    items[place] = dataclasses.replace(first, extents=(), validity=lambda: levels)
    subject = source.text_of(cx.call.args[0]) if cx.call and cx.call.args else "the array"
    return gathers.Elements(cx, view, items, subject), tiles


@implements(tile.load)
def _load(cx: Context, array: Any, indices: Any, mask: Any = True, other: Any = 0) -> Any:
    def choose(holds: Any, found: Number, instead: Any) -> Any:
        return small_arrays.select(
            cx, numbers.condition(cx, holds), found, small_arrays.like(cx, instead, found)
        )

    elements, tiles = _masked_elements(cx, array, indices, mask)
    if isinstance(other, AnyTile):
        other = cx.invoke(np.broadcast_to, [other, elements.shape], {})
    return padding.inherited(cx, elementwise.apply(cx, choose, [mask, elements.gather(), other]), tiles)


@implements(tile.store)
def _store(cx: Context, array: Any, indices: Any, value: Any, mask: Any = True) -> None:
    _masked_elements(cx, array, indices, mask)[0].for_each(functools.partial(memory.write, cx), value)


@implements(tile.where)
def _where(cx: Context, condition: Any, if_true: Any, if_false: Any) -> Any:
    def choose(holds: Any, a: Any, b: Any) -> Any:
        return promotion.choose(cx, numbers.condition(cx, holds), a, b)

    operands = condition, if_true, if_false
    return elementwise.apply(cx, choose, operands) if elementwise.has_tile(operands) else choose(*operands)


@implements(tile.map)
def _map(cx: Context, function: Any, *operands: Any) -> Any:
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


def _numpy_sort(
    gives_order: bool, cx: Context, a: AnyTile, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> AnyTile:
    """The sort is stable whatever is asked."""
    return sorting.sort(gives_order, cx, a, axis)


def _on_tile(rule: Callable[..., Any], cx: Context, operand: Any, /, *args: Any, **keywords: Any) -> Any:
    if not isinstance(operand, AnyTile):
        return NotImplemented
    return calls.call(cx, Builtin(rule), [operand, *args], keywords)


def _refuse(name: str, cx: Context, operand: Any, /, *args: Any, **keywords: Any) -> None:
    cx.fail(f"in a kernel, `{name}` takes a tile, not {describe(operand)}")


_OF_TILES: dict[Any, Callable[..., Any]] = {
    np.argsort: functools.partial(_numpy_sort, True),
    np.cumprod: lambda cx, a, axis=None: scans.cumulative(Opcode.MUL, a, cx, axis),
    np.cumsum: lambda cx, a, axis=None: scans.cumulative(Opcode.ADD, a, cx, axis),
    np.sort: functools.partial(_numpy_sort, False),
    np.take: _take,
    np.take_along_axis: gathers.along_axis,
    tile.argsort: functools.partial(sorting.sort, True),
    tile.sort: functools.partial(sorting.sort, False),
}
for _function, _rule in _OF_TILES.items():
    overloads((AnyTile,), _function)(functools.partial(_on_tile, _rule))
    RULES.setdefault(_function, functools.partial(_refuse, _function.__name__))
