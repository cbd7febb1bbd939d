"""Rules that make, index and rearrange small arrays. Their arithmetic is that of all arrays."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from inbounds.frontend import (
    array_stores,
    arrays,
    attributes,
    inlining,
    iteration,
    memory,
    numbers,
    operators,
    small_arrays,
    views,
)
from inbounds.frontend.context import Context
from inbounds.frontend.library import recipes
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.rules import RULES, implements, method_of, overloads, property_of
from inbounds.frontend.tiles import elementwise, subscripts
from inbounds.frontend.values import Number, SmallArray, View, describe, is_number, is_static, known
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, Scalar, boolean, i64, u64
from inbounds.language import memory as language

_SMALL = (SmallArray,)


def loaded(cx: Context, value: Any, length: int | None = None) -> SmallArray:
    """An array or a nested tuple in registers. A row of unknown length is checked to have `length`."""
    value = arrays.fresh(cx, value)
    if isinstance(value, SmallArray):
        return value
    if isinstance(value, tuple | range):
        value = tuple(iteration.unrolled(cx, value))
        rows = [loaded(cx, item) for item in value if arrays.is_array(item) or isinstance(item, tuple)]
        if rows and (len(rows) < len(value) or len({row.shape for row in rows}) > 1):
            cx.fail("the rows of an array must all have one length")
        elements = [each for row in rows for each in row.elements] or value
        return small_arrays.make(cx, elements, (len(value), *(rows[0].shape if rows else ())))
    if not arrays.is_array(value):
        cx.fail(f"expected a vector or a matrix, not {describe(value)}")
    if length and len(value.shape) == 1:
        return loaded(cx, tuple(iteration.unpacked(cx, value, length)))
    if not (shape := small_arrays.constant_shape(cx, value.shape)):
        cx.fail(
            f"{describe(value)} fits registers only if it has 1 or 2 axes and 1 to {small_arrays.MAX_SIZE} "
            "elements, and its extents are constants or those of an argument; "
            "slice it by constants, as in `a[i, :6]`, or loop over it"
        )
    return small_arrays.make(cx, [arrays.element(cx, value, index) for index in np.ndindex(shape)], shape)


def _typed(cx: Context, elements: list[Any], shape: tuple[int, ...], dtype: Any) -> SmallArray:
    if dtype is not None:
        if not isinstance(type := numbers.element_type(cx, dtype), Scalar | ComplexType):
            cx.fail(f"an array in registers holds numbers, not {type}")
        elements = [numbers.cast(cx, each, type) for each in elements]
    return small_arrays.make(cx, elements, shape)


@implements(np.array)
def _array(cx: Context, object: Any, dtype: Any = None) -> SmallArray:
    source = loaded(cx, object)
    return _typed(cx, source.elements, source.shape, dtype)


@implements(np.asarray)
def _asarray(cx: Context, a: Any, dtype: Any = None) -> Any:
    if isinstance(a, tuple):
        return _array(cx, a, dtype)
    if dtype is None or attributes.get(cx, a, "dtype", "the argument") is numbers.element_type(cx, dtype):
        return a
    return cx.invoke(attributes.get(cx, a, "astype", "the argument"), [dtype], {})


def _progression(function: Any, cx: Context, /, *args: Any, dtype: Any = None, **keywords: Any) -> SmallArray:
    if not is_static(known((*args, *keywords.values()))):
        cx.fail(f"`np.{function.__name__}` takes constants in a kernel; scale its result instead")
    if dtype is not None and isinstance(type := numbers.element_type(cx, dtype), Scalar) and type.is_integer:
        keywords["dtype"] = type.dtype.name  # `linspace` then rounds down, which a cast does not.
    made = operators.at_compile_time(cx, function, *known(args), **keywords)
    if isinstance(made, tuple):
        cx.fail("`np.linspace` takes no `retstep` in a kernel")
    return _typed(cx, made[: small_arrays.MAX_SIZE].tolist(), made.shape, dtype)


RULES.update({each: functools.partial(_progression, each) for each in (np.arange, np.linspace)})


def _running(kind: type, cx: Context, a: Any, axis: Any = None) -> SmallArray:
    """`np.cumsum` or `np.cumprod`, which work in 64 bits for integers."""
    source = _flatten(cx, a) if axis is None else _copy(cx, a)
    cells = [widened(cx, each) for each in source.cells]
    for line in np.atleast_2d(arranged(cx, np.moveaxis, source.layout, axis or 0, -1)):
        for earlier, later in itertools.pairwise(line):
            cells[later] = operators.binary(cx, kind, cells[earlier], cells[later])
    return small_arrays.make(cx, cells, source.shape)


def widened(cx: Context, item: Any) -> Any:
    """An element in the type in which NumPy adds it to others."""
    is_narrow = isinstance(item, Number) and not item.type.is_float and item.type is not u64
    return Number(cx.cast(item.value, i64)) if is_narrow else item


for _function, _kind in ((np.cumsum, ast.Add), (np.cumprod, ast.Mult)):
    RULES[_function] = method_of(ARRAYS, _function.__name__)(functools.partial(_running, _kind))


def _sort(gives_order: bool, cx: Context, a: Any, axis: Any = -1, kind: Any = None) -> SmallArray:
    """An insertion sort without branches, which is stable and puts NaNs last."""
    source = _flatten(cx, a) if axis is None else _copy(cx, a)
    cells: list[Any] = list(source.cells)
    for line in np.atleast_2d(arranged(cx, np.moveaxis, source.layout, -1 if axis is None else axis, -1)):
        pairs = [(cells[position], Number(memory.int64(k))) for k, position in enumerate(line)]
        for k in (k for end in range(1, len(pairs)) for k in range(end, 0, -1)):
            (x, _), (y, _) = earlier, later = pairs[k - 1 : k + 1]
            tests = operators.compare(cx, ast.LtE, x, y), operators.compare(cx, ast.NotEq, y, y)
            stays = numbers.condition(cx, operators.combine(cx, ast.BitOr, [*tests]))
            choose = functools.partial(small_arrays.select, cx, stays)
            pairs[k - 1 : k + 1] = [
                (choose(a[0], b[0]), choose(a[1], b[1])) for a, b in ((earlier, later), (later, earlier))
            ]
        for position, pair in zip(line, pairs, strict=True):
            cells[position] = pair[gives_order]
    return small_arrays.make(cx, cells, source.shape)


RULES[np.sort] = functools.partial(_sort, False)
RULES[np.argsort] = method_of(ARRAYS, "argsort")(functools.partial(_sort, True))


@implements(np.median)
def _median(cx: Context, a: Any) -> Any:
    return inlining.inline_own(cx, recipes.median, [loaded(cx, a)])


@overloads((SmallArray, View), np.take)
def _take(cx: Context, a: Any, indices: Any, axis: Any = None) -> Any:
    """A copy of the rows or elements at a few indices."""
    if not isinstance(a := memory.as_view(cx, a), SmallArray | View) or not arrays.is_index_array(indices):
        return NotImplemented
    if known(axis) != 0 and (axis is not None or len(a.shape) > 1):
        cx.fail("in a thread, `np.take` gathers along axis 0; transpose or flatten the array first")
    chosen = loaded(cx, indices)
    if len(chosen.shape) > 1 or not (isinstance(index := chosen.cells[0], Number) and index.type.is_integer):
        cx.fail("a gather in a thread takes one vector of integers; for a mask, use `np.where`")
    return inlining.inline_own(cx, recipes.taken, [a, chosen])


@implements(np.copy)
@method_of(ARRAYS, "copy")
def _copy(cx: Context, array: Any, /) -> SmallArray:
    return _array(cx, array)


@method_of(ARRAYS, "flatten")
def _flatten(cx: Context, array: Any, /) -> SmallArray:
    elements = loaded(cx, array).elements
    return small_arrays.make(cx, elements, [len(elements)])


def _shape(cx: Context, given: Any) -> tuple[int, ...]:
    extents = given if isinstance(given, tuple) else (given,)
    for extent in known(extents):
        if isinstance(extent, Number):  # It may be an argument's extent, and so prove to be constant.
            small_arrays.constant_shape(cx, [extent.value])
    return tuple(numbers.constant_integer(cx, extent, "the shape of a new array") for extent in extents)


@implements(np.full)
def _full(cx: Context, shape: Any, fill_value: Any, dtype: Any = None) -> SmallArray:
    extents = _shape(cx, shape)
    return _typed(cx, [fill_value] * min(math.prod(extents), small_arrays.MAX_SIZE), extents, dtype)


@implements(np.full_like)
def _full_like(cx: Context, a: Any, fill_value: Any, dtype: Any = None) -> SmallArray:
    source = loaded(cx, a)
    value = small_arrays.like(cx, fill_value, source.cells[0]) if dtype is None else fill_value
    return _full(cx, source.shape, value, dtype)


def _filled(rule: Any, value: float, cx: Context, like: Any, /, dtype: Any = None) -> Any:
    return rule(cx, like, value, dtype)


for _name, _value in (("zeros", 0.0), ("empty", 0.0), ("ones", 1.0)):
    RULES[getattr(np, _name)] = functools.partial(_filled, _full, _value)
    RULES[getattr(np, f"{_name}_like")] = functools.partial(_filled, _full_like, _value)


@implements(np.eye)
def _eye(cx: Context, rows: Any, columns: Any = None, /, *, dtype: Any = None) -> SmallArray:
    zeros = _full(cx, (rows, rows if columns is None else columns), 0.0)
    return _typed(cx, [float(row == column) for row, column in np.ndindex(zeros.shape)], zeros.shape, dtype)


RULES[np.identity] = lambda cx, n, dtype=None: _eye(cx, n, dtype=dtype)


@implements(np.diag)
def _diag(cx: Context, v: Any) -> Any:
    source = loaded(cx, v := arrays.fresh(cx, v))
    if len(source.shape) == 2 and isinstance(v, View):
        return views.read_only(cx, v, [min(source.shape)], [cx.op(Opcode.ADD, *v.strides)])
    if len(source.shape) == 2:
        return part(cx, source, source.layout.diagonal())
    shape, zero = source.shape * 2, small_arrays.like(cx, 0, source.cells[0])
    return small_arrays.make(cx, [source[i] if i == j else zero for i, j in np.ndindex(shape)], shape)


def join(function: Any, cx: Context, sequence: Any, /, *args: Any, **keywords: Any) -> SmallArray:
    """`np.stack` and its like, which are left to NumPy to work out on the positions of the elements."""
    items, positions, elements = iteration.unrolled(cx, sequence), [], list[Any]()
    for item in items:
        piece = None if is_number(item) else loaded(cx, item)
        own = piece.elements if piece else [item]
        positions.append(len(elements) + np.arange(len(own)).reshape(piece.shape if piece else ()))
        elements += own
    layout = arranged(cx, function, positions, *args, **keywords)
    return small_arrays.make(cx, [elements[position] for position in layout.flat], layout.shape)


def arranged(cx: Context, function: Any, positions: Any, *args: Any, **keywords: Any) -> Any:
    """What one of NumPy's rearranging functions makes of arrays of positions."""
    if keywords.keys() & {"out", "dtype"} or not is_static(constants := known((*args, *keywords.values()))):
        cx.fail("this takes only constant shapes, slices, counts and axes, and no `out` or `dtype`")
    try:
        return function(
            positions, *constants[: len(args)], **dict(zip(keywords, constants[len(args) :], strict=True))
        )
    except (IndexError, TypeError, ValueError) as error:
        cx.fail(str(error))


def part(cx: Context, array: SmallArray, layout: Any) -> Any:
    """The element at a position of an array's cells, or the array that shares those at several."""
    if not np.ndim(layout):
        return array.cells[layout]
    if not small_arrays.is_small(layout.shape):
        cx.fail(f"an array in registers has 1 or 2 axes and is not empty, unlike the shape {layout.shape}")
    return dataclasses.replace(array, layout=layout)


@method_of(_SMALL, "reshape")
def _reshape(cx: Context, array: SmallArray, *shape: Any) -> Any:
    reshaped = part(cx, array, arranged(cx, np.ndarray.reshape, array.layout, *shape))
    return reshaped if np.shares_memory(reshaped.layout, array.layout) else _copy(cx, reshaped)


@property_of(_SMALL, "T")
def _transposed(cx: Context, array: SmallArray) -> SmallArray:
    return dataclasses.replace(array, layout=array.layout.T)


property_of(_SMALL, "shape")(lambda cx, array: array.shape)
property_of(_SMALL, "ndim")(lambda cx, array: len(array.shape))
property_of(_SMALL, "size")(lambda cx, array: array.layout.size)
property_of(_SMALL, "dtype")(lambda cx, array: attributes.get(cx, array.cells[0], "dtype", "an element"))
method_of(_SMALL, "__len__")(lambda cx, array: array.shape[0])


@method_of(_SMALL, "__bool__")
def _refuse_truth(cx: Context, array: SmallArray) -> None:
    cx.fail(f"{describe(array)} is neither true nor false; use `.any()` or `.all()`")


def _selections(cx: Context, array: SmallArray, key: Any) -> Iterator[tuple[ir.Value, Any]]:
    """The positions that a subscript may name, each with the condition under which it does."""
    memory.refuse_advanced_index(cx, key)
    items, shape = (
        key if isinstance(key, tuple) else (key,),
        [*map(memory.int64, small_arrays.current(cx, array).shape)],
    )
    if sum(item is not None for item in items) > len(shape):
        cx.fail(f"too many indices for {describe(array)}")
    always: ir.Value = ir.Const(boolean, True)
    options: list[list[tuple[ir.Value, Any]]] = []
    for position, item in enumerate(items):
        if item is None or isinstance(item, slice):
            options.append([(always, item)])
            continue
        axis = sum(each is not None for each in items[:position])
        written = memory.FromEnd(item) if isinstance(item, int) and item < 0 else item
        index = memory.checked_index(cx, written, shape, axis, "the array")
        valid = range(array.shape[axis])
        choices = [constant(index)] if constant(index) in valid else valid
        options.append([(cx.op(Opcode.EQ, index, choice or 0), choice) for choice in choices])
    for choice in itertools.product(*options):
        holds = functools.reduce(functools.partial(cx.op, Opcode.AND), [each for each, _ in choice], always)
        yield holds, arranged(cx, operator.getitem, array.layout, tuple(item for _, item in choice))


@method_of(_SMALL, "__getitem__")
def _get(cx: Context, array: SmallArray, key: Any) -> Any:
    if elementwise.has_tile(items := key if isinstance(key, tuple) else (key,)):
        return subscripts.subscript(cx, elementwise.from_array(cx, array), items, "the array")
    if arrays.is_index_array(key):
        return _take(cx, array, key, 0)
    (_, first), *others = _selections(cx, array, key)
    found = part(cx, array, first)
    if not others:
        return found
    cells = [array.cells[position] for position in np.ravel(first)]
    for holds, positions in others:
        pairs = zip(np.ravel(positions), cells, strict=True)
        cells = [small_arrays.select(cx, holds, array.cells[position], cell) for position, cell in pairs]
    return found.with_parts([*cells, array.origins]) if isinstance(found, SmallArray) else cells[0]


@method_of(_SMALL, "__setitem__")
def _set(cx: Context, array: SmallArray, key: Any, value: Any) -> SmallArray:
    is_mask = isinstance(key, SmallArray) and getattr(key.cells[0], "type", None) is boolean
    if is_mask and key.shape == array.shape and is_number(value):
        new = small_arrays.like(cx, value, array.cells[0])
        key, value = slice(None), cx.invoke(np.where, [key, new, array], {})
    changes: dict[int, Any] = {}
    selections = list(_selections(cx, array, key))
    shape, value = np.shape(selections[0][1]), arrays.fresh(cx, value)
    if not arrays.is_operand(value) or len(given := arrays.shape_of(cx, value)) > len(shape):
        cx.fail(f"cannot store {describe(value)} in this part of {describe(array)}")
    arrays.broadcast(cx, shape, given, may_grow=False)
    for index in np.ndindex(shape):
        new = small_arrays.like(cx, arrays.element(cx, value, index), array.cells[0])
        for holds, positions in selections:
            position = int(positions[index])
            changes[position] = small_arrays.select(cx, holds, new, array.cells[position])
    return small_arrays.update(cx, array, changes)


def _atomic(function: Any, cx: Context, array: Any, index: Any, value: Any) -> Any:
    """An atomic on each element of a row or a block of an array. Long ones take a loop, and give None."""
    view, outer = memory.as_view(cx, array), index if isinstance(index, tuple) else (index,)
    if not (isinstance(view, View) and (arrays.is_array(value) or isinstance(value, tuple))):
        return NotImplemented
    value = loaded(cx, value) if isinstance(value, tuple) else arrays.fresh(cx, value)
    if len(outer) + len(value.shape) != len(view.shape):
        cx.fail(f"{len(outer)} indices into {describe(view)} leave no room for {describe(value)}")
    if not (elementwise.has_tile(outer) or small_arrays.short_shape(cx, value.shape)):
        place = memory.narrow(cx, view, outer, "the array")
        array_stores.store(cx, place, value, lambda cx, each, item: cx.invoke(function, [each, (), item], {}))
        return None
    value = loaded(cx, value)
    for room, extent in zip(view.shape[len(outer) :], value.shape, strict=True):
        arrays.require_equal(cx, room, extent, "the shapes differ: an extent of {} meets one of {}")
    old = [
        cx.invoke(function, [view, (*outer, *inner), arrays.element(cx, value, inner)], {})
        for inner in np.ndindex(value.shape)
    ]
    if isinstance(old[0], Number):
        return small_arrays.make(cx, old, value.shape)
    return None if elementwise.has_tile(old) else old[0]


for _name in ("add", "min", "max", "and", "or", "xor", "exchange"):
    _intrinsic = getattr(language, f"atomic_{_name}")
    overloads(ARRAYS, _intrinsic)(functools.partial(_atomic, _intrinsic))
