"""Rules for NumPy's functions that only move the elements of tiles, small arrays and views."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import arrays, attributes, iteration, memory, numbers, small_arrays, views
from inbounds.frontend.context import Context
from inbounds.frontend.library import vectors
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.operators import binary, compare
from inbounds.frontend.rules import METHODS, RULES, implements, method_of, overloads, property_of
from inbounds.frontend.tiles import elementwise, joining, registers, shapes, subscripts, threads
from inbounds.frontend.values import AnyTile, ListValue, Number, SmallArray, View, describe, is_number
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.types import boolean

_TILE, _ANY = (AnyTile,), (AnyTile, *ARRAYS)


def _operand(cx: Context, a: Any) -> Any:
    a = arrays.fresh(cx, a)
    return a if isinstance(a, AnyTile | View) else vectors.loaded(cx, a)


def _permuted(function: Any, cx: Context, a: Any, /, *args: Any, **keywords: Any) -> Any:
    """A function that reorders axes. NumPy works it out on an array whose extents tell the axes apart."""
    a = _operand(cx, a)
    marked = np.broadcast_to(0, range(2, len(a.shape) + 2))
    order = [extent - 2 for extent in vectors.arranged(cx, function, marked, *args, **keywords).shape]
    if isinstance(a, AnyTile):
        return shapes.with_axes(cx, a, order)
    if isinstance(a, SmallArray):
        return dataclasses.replace(a, layout=a.layout.transpose(order))
    return View(a.pointer, a.element, *(tuple(each[axis] for axis in order) for each in (a.shape, a.strides)))


for _function in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose):
    RULES[_function] = functools.partial(_permuted, _function)
method_of(_ANY, "transpose")(functools.partial(_permuted, np.ndarray.transpose))
method_of(_ANY, "swapaxes")(RULES[np.swapaxes])
property_of(_ANY, "mT")(RULES[np.matrix_transpose])


def _index(cx: Context, a: Any, *items: Any) -> Any:
    if isinstance(a, AnyTile):
        return subscripts.subscript(cx, a, items, "the tile")
    if isinstance(a, View):
        return memory.read(cx, memory.narrow(cx, a, items, "the array"))
    return METHODS[SmallArray, "__getitem__"](cx, a, items)


def _along(cx: Context, a: Any, axis: int, item: Any) -> Any:
    return _index(cx, a, *[slice(None)] * axis, item)


@implements(np.expand_dims)
def _expand_dims(cx: Context, a: Any, axis: Any) -> Any:
    a = _operand(cx, a)
    places = shapes.new_axes(cx, len(a.shape), axis)
    return _index(cx, a, *(None if each is None else slice(None) for each in places))


@implements(np.squeeze)
@method_of(_ANY, "squeeze")
def _squeeze(cx: Context, a: Any, axis: Any = None) -> Any:
    a = _operand(cx, a)
    # Without an axis, every extent must be constant. Only the copy's shape is used, so a view stays a view.
    shape = (vectors.loaded(cx, a) if isinstance(a, View) and axis is None else a).shape
    ones = {each for each, extent in enumerate(shape) if constant(arrays.as_value(extent)) == 1}
    if not (axes := ones if axis is None else shapes.axes_of(cx, a, axis)) <= ones:
        cx.fail(f"only an axis whose extent is the constant 1 can be squeezed out of {describe(a)}")
    return _index(cx, a, *(0 if each in axes else slice(None) for each in range(len(a.shape))))


@implements(np.flip)
def _flip(cx: Context, m: Any, axis: Any = None) -> Any:
    axes = shapes.axes_of(cx, m := _operand(cx, m), axis)
    return _index(cx, m, *(slice(None, None, -1 if each in axes else None) for each in range(len(m.shape))))


RULES[np.flipud] = lambda cx, m: _flip(cx, m, 0)
RULES[np.fliplr] = lambda cx, m: _flip(cx, m, 1)


def _by_method(name: str, cx: Context, a: Any, /, *args: Any) -> Any:
    return cx.invoke(attributes.get(cx, _operand(cx, a), name, "the argument"), args, {})


@implements(np.ravel)
@method_of((SmallArray,), "ravel")
def _ravel(cx: Context, a: Any) -> Any:
    """As in NumPy, it copies an array that is not contiguous. Where only a run can tell, that is checked."""
    if isinstance(a := _operand(cx, a), View):
        is_line = len(a.shape) == 1  # One that registers cannot hold stays a view, whatever its stride.
        is_diagonal = is_line and a.pointer in cx.read_only and constant(a.strides[0]) is None
        is_copied = (is_diagonal or views.is_scattered(cx, a)) and (
            not is_line or small_arrays.constant_shape(cx, a.shape) is not None
        )
    else:
        is_copied = isinstance(a, SmallArray) and not a.layout.flags.c_contiguous
    return _by_method("flatten", cx, a) if is_copied else _by_method("reshape", cx, a, -1)


RULES[np.reshape] = lambda cx, a, shape: _by_method("reshape", cx, a, shape)


def _attribute(name: str, cx: Context, a: Any) -> Any:
    return attributes.get(cx, arrays.fresh(cx, a), name, "the argument")


RULES.update({each: functools.partial(_attribute, each.__name__) for each in (np.ndim, np.shape, np.size)})


@implements(np.unravel_index)
def _unravel_index(cx: Context, indices: Any, shape: Any) -> tuple[Any, ...]:
    found, rest = [], indices
    for extent in reversed(iteration.unrolled(cx, shape)):
        rest, place = cx.invoke(divmod, [rest, extent], {})
        found.append(place)
    is_inside = compare(cx, ast.Eq, rest, 0)
    is_inside = is_inside if is_number(is_inside) else cx.invoke(np.all, [is_inside], {})
    site = cx.site(ir.Failure.ASSERTION, detail="the index to unravel is outside the shape")
    cx.check(numbers.condition(cx, is_inside), site)
    return tuple(reversed(found))


@implements(np.diff)
def _diff(cx: Context, a: Any, *, axis: Any = -1) -> Any:
    if isinstance(a, AnyTile):
        cx.fail("`np.diff` would leave a tile an extent that is no power of two; subtract its `np.roll`")
    axis = shapes.axis_of(cx, a := vectors.loaded(cx, a), axis)
    kind = ast.BitXor if _attribute("dtype", cx, a) is boolean else ast.Sub
    return binary(cx, kind, _along(cx, a, axis, slice(1, None)), _along(cx, a, axis, slice(-1)))


@implements(np.append)
def _append(cx: Context, arr: Any, values: Any, axis: Any = None) -> Any:
    return RULES[np.concatenate](cx, (arr, values), axis)


def _unstack(cx: Context, x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(iteration.unrolled(cx, _permuted(np.moveaxis, cx, x, axis, 0)))


if hasattr(np, "unstack"):  # It is new in NumPy 2.1.
    RULES[np.unstack] = _unstack


def _copied(function: Any, cx: Context, a: Any, /, *args: Any, **keywords: Any) -> SmallArray:
    """A function that makes a new small array, which NumPy works out on the positions of the elements."""
    source = vectors.loaded(cx, a)
    layout = vectors.arranged(cx, function, source.layout + 1, *args, **keywords)
    cells = small_arrays.like(cx, 0, source.cells[0]), *source.cells  # `tril` and `triu` make zeros.
    return small_arrays.make(cx, [cells[position] for position in layout.flat], layout.shape)


_COPYING: tuple[Any, ...] = np.repeat, np.roll, np.tile, np.tril, np.triu
RULES.update({each: functools.partial(_copied, each) for each in _COPYING})
method_of(ARRAYS, "repeat")(RULES[np.repeat])


@implements(np.broadcast_to)
def _broadcast_array(cx: Context, array: Any, shape: Any) -> Any:
    source = vectors.loaded(cx, array := arrays.fresh(cx, array))
    wide = vectors.part(cx, source, vectors.arranged(cx, np.broadcast_to, source.layout, shape))
    if not isinstance(array, View):
        return wide
    zero = memory.int64(0)
    kept = [zero if extent == 1 else step for extent, step in zip(source.shape, array.strides, strict=True)]
    return views.read_only(cx, array, wide.shape, [zero] * (len(wide.shape) - len(kept)) + kept)


@implements(np.split)
def _split(cx: Context, ary: Any, indices_or_sections: Any, axis: Any = 0) -> ListValue:
    if isinstance(ary, AnyTile):
        return ListValue(joining.split(cx, ary, indices_or_sections, axis))
    if isinstance(ary := _operand(cx, ary), View):
        cx.fail("`np.split` takes a tile or an array in registers; slice a view instead")
    parts = vectors.arranged(cx, np.split, ary.layout, indices_or_sections, axis)
    return ListValue(vectors.part(cx, ary, each) for each in parts)


def _as_rows(cx: Context, tiles: Any) -> list[Any]:
    return [shapes.of_rank(cx, each, 2) if isinstance(each, AnyTile) else each for each in tiles]


def _as_columns(cx: Context, tiles: Any) -> list[Any]:
    return [_expand_dims(cx, each, 1) if len(getattr(each, "shape", ())) == 1 else each for each in tiles]


def _join(
    rule: Callable[..., Any], of_arrays: Any, cx: Context, items: Any, /, *args: Any, **keywords: Any
) -> Any:
    items = tuple(iteration.unrolled(cx, items))
    return (rule if elementwise.has_tile(items) else of_arrays)(cx, items, *args, **keywords)


_JOINS: dict[Any, Callable[..., Any]] = {
    np.column_stack: lambda cx, tiles: joining.concatenate(cx, _as_columns(cx, tiles), 1),
    np.concatenate: joining.concatenate,
    np.hstack: lambda cx, tiles: joining.concatenate(cx, tiles, int(len(getattr(tiles[0], "shape", ())) > 1)),
    np.stack: joining.stack,
    np.vstack: lambda cx, tiles: joining.concatenate(cx, _as_rows(cx, tiles)),
}
for _joining, _rule in _JOINS.items():
    RULES[_joining] = functools.partial(_join, _rule, functools.partial(vectors.join, _joining))


@overloads(_TILE, np.broadcast_to)
def _broadcast_to(cx: Context, array: AnyTile, shape: Any) -> Any:
    wanted = threads.as_shape(cx, shape)
    if shapes.broadcast(cx, [array.shape, wanted]) != wanted:
        cx.fail(f"{describe(array)} cannot be broadcast to {wanted}")
    return elementwise.apply(cx, lambda each, _: each, [array, registers.splat(wanted, threads.int32(0))])


def _repeated(cx: Context, tile: AnyTile, count: Any, axis: int, is_adjacent: bool) -> AnyTile:
    """Lengthens an axis by repeating each element, or else the whole axis."""
    place, shape = axis + is_adjacent, tile.shape
    wide = _broadcast_to(cx, shapes.expanded(cx, tile, place), (*shape[:place], count, *shape[place:]))
    return shapes.reshape(wide, cx, *shape[:axis], -1, *shape[axis + 1 :])


@overloads(_TILE, np.repeat)
@method_of(_TILE, "repeat")
def _repeat(cx: Context, a: Any, repeats: Any, axis: Any = None) -> AnyTile:
    count = numbers.constant_integer(cx, repeats, "the number of repeats")
    a, axis = shapes.along(cx, a, axis)
    return _repeated(cx, a, count, axis, True)


@overloads(_TILE, np.tile)
def _tile(cx: Context, tile: AnyTile, /, reps: Any) -> AnyTile:
    counts = reps if isinstance(reps, tuple) else (reps,)
    tile = shapes.of_rank(cx, tile, len(counts))
    for axis, count in enumerate(counts, len(tile.shape) - len(counts)):
        tile = _repeated(cx, tile, count, axis, False)
    return tile


@overloads(_TILE, np.roll)
def _roll(cx: Context, a: AnyTile, shift: Any, axis: Any = None) -> AnyTile:
    numbers.integer(cx, shift, "the shift")
    line, axis = shapes.along(cx, a, axis)
    extent = line.shape[axis]
    places = binary(cx, ast.BitAnd, binary(cx, ast.Sub, elementwise.arange(cx, extent), shift), extent - 1)
    return shapes.reshape(_along(cx, line, axis, places), cx, a.shape)


def _kept_where(kind: type, cx: Context, m: AnyTile, k: Any = 0) -> Any:
    """Zeroes the elements of matrices but where `column - row` compares so with `k`."""
    shape = (m.shape * 2)[-2:]
    gaps = binary(cx, ast.Sub, registers.coordinates(shape, 1), registers.coordinates(shape, 0))

    def choose(holds: Number, each: Any) -> Any:
        return small_arrays.select(cx, holds.value, each, small_arrays.like(cx, 0, each))

    return elementwise.apply(cx, choose, [compare(cx, kind, gaps, k), m])


overloads((AnyTile,), np.tril)(functools.partial(_kept_where, ast.LtE))
overloads((AnyTile,), np.triu)(functools.partial(_kept_where, ast.GtE))


@implements(np.diagonal)
@method_of(_ANY, "diagonal")
def _diagonal(cx: Context, a: Any) -> Any:
    if len((a := _operand(cx, a)).shape) != 2:
        cx.fail(f"expected a matrix, not {describe(a)}")
    if not isinstance(a, AnyTile):
        return RULES[np.diag](cx, a)
    return _index(cx, a, *[elementwise.arange(cx, min(a.shape))] * 2)


@overloads(_TILE, np.diag)
def _diag(cx: Context, v: AnyTile) -> Any:
    return _kept_where(ast.Eq, cx, v) if len(v.shape) == 1 else _diagonal(cx, v)
