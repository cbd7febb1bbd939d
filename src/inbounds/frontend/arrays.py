"""Arithmetic on whole arrays, such as `a[i] * 2 + b[i]`.

A kernel has no room for temporary arrays, so such an expression is deferred: each element is computed where
it is used. That equals NumPy's meaning as long as no store comes in between, which `fresh` verifies.
Short rows are the exception: arithmetic on them is done at once, and gives a `SmallArray`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.frontend import memory, small_arrays
from inbounds.frontend.context import Context
from inbounds.frontend.values import (
    Deferred,
    ListValue,
    Number,
    SmallArray,
    View,
    describe,
    is_complex,
    is_number,
)
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.language.table import Table
from inbounds.support.errors import CompileError

# An extent that comes from a tuple is a plain `int`. A loop over such an axis is unrolled.
Extent = ir.Value | int


@dataclass(frozen=True, eq=False)
class ArrayExpression(Deferred):
    """A function of arrays, tuples and numbers, element by element. The operands have been broadcast."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]
    shape: tuple[Extent, ...]
    effects: int
    """The context's count of stores and collectives when the expression was evaluated."""

    def describe(self) -> str:
        return f"a {len(self.shape)}-d array expression"


def is_array(value: Any) -> bool:
    return isinstance(value, View | Table | ArrayExpression | SmallArray) or small_arrays.is_constant_array(
        value
    )


def is_index_array(key: Any) -> bool:
    """Whether NumPy would take a whole subscript as the indices of a gather, or as a mask."""
    return isinstance(key, ListValue) or is_array(key)


def is_operand(value: Any) -> bool:
    """Whether a value can take part in arithmetic on arrays."""
    if isinstance(value, tuple):
        return all(is_operand(item) and not is_array(item) for item in value)
    return is_array(value) or is_number(value) or is_complex(value)


def as_value(extent: Extent) -> ir.Value:
    return memory.int64(extent) if isinstance(extent, int) else extent


def shape_of(cx: Context, value: Any) -> tuple[Extent, ...]:
    if not isinstance(value, tuple):
        return value.shape if isinstance(value, View | ArrayExpression | SmallArray | np.ndarray) else ()
    inner = {shape_of(cx, item) for item in value} or {()}
    if len(inner) > 1:
        cx.fail("a tuple that stands for an array needs rows of one length")
    return len(value), *inner.pop()


def fresh(cx: Context, value: Any) -> Any:
    """An operand that is about to be read. An expression is refused if its arrays could have changed."""
    if isinstance(value, SmallArray):
        return small_arrays.current(cx, value)
    if isinstance(value, ArrayExpression):
        error = CompileError(
            "arithmetic on arrays is done where its result is used, so no store or collective may come in "
            "between; unpack it, as in `x, y = a - b`, or store it in an `ib.local` array",
            cx.where,
        )
        if value.effects != cx.effects:
            raise error
        for loop in cx.loops()[len(value.loops) :]:  # A store further on comes before the next iteration.
            loop.error_if_effects = error
    return (
        small_arrays.from_numpy(value) if small_arrays.is_constant_array(value) else memory.as_view(cx, value)
    )


def gathered(cx: Context, value: Any) -> Any:
    """Like `fresh`, but a diagonal or a broadcast view is loaded, so that a store may overlap it."""
    value = fresh(cx, value)
    is_read_only = isinstance(value, View) and value.pointer in cx.read_only
    if is_read_only and (shape := small_arrays.constant_shape(cx, value.shape)):
        return small_arrays.make(cx, [element(cx, value, index) for index in np.ndindex(shape)], shape)
    return value


def combine(cx: Context, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Applies `function` to each element of the broadcast operands."""
    operands = tuple(gathered(cx, each) for each in operands)
    shapes = [shape_of(cx, each) for each in operands]
    shape = max(shapes, key=len)
    for other in shapes:
        shape = broadcast(cx, shape, other)
    if not shape:
        return function(*(element(cx, each, ()) for each in operands))
    if short := small_arrays.short_shape(cx, shape):
        results = [function(*(element(cx, each, index) for each in operands)) for index in np.ndindex(short)]
        return small_arrays.make(cx, results, short)
    return ArrayExpression(cx.loops(), function, operands, shape, cx.effects)


def broadcast(
    cx: Context, shape: Sequence[Extent], other: Sequence[Extent], may_grow: bool = True
) -> tuple[Extent, ...]:
    """The common shape of two, of which `other` has no more axes. The extents are checked to agree."""
    result = list(shape)
    for axis, extent in enumerate(other, len(shape) - len(other)):
        if may_grow and is_one(shape[axis]):
            result[axis] = extent if isinstance(extent, int) or not is_one(extent) else shape[axis]
        elif not is_one(extent):
            require_equal(cx, shape[axis], extent, "the shapes differ: an extent of {} meets one of {}")
            result[axis] = extent if isinstance(extent, int) else shape[axis]
    return tuple(result)


def is_one(extent: Extent) -> bool:
    return constant(as_value(extent)) == 1


def require_equal(cx: Context, one: Extent, other: Extent, problem: str) -> None:
    """Checks that two lengths are equal. `problem` has a field for each."""
    if isinstance(one, int) and isinstance(other, int) and one != other:
        cx.fail(problem.format(one, other))
    lengths = as_value(one), as_value(other)
    if not dataflow.same(*lengths):
        detail = ir.Template(problem, tuple(length.type for length in lengths))
        cx.check(cx.op(Opcode.EQ, *lengths), ir.Site(ir.Failure.ASSERTION, cx.where, detail=detail), lengths)


def element(cx: Context, value: Any, indices: Sequence[Extent]) -> Any:
    """The element of an operand at the indices of a shape that it broadcasts to."""
    shape = shape_of(cx, value)
    pairs = zip(shape, indices[len(indices) - len(shape) :], strict=True)
    own = [0 if is_one(extent) else index for extent, index in pairs]
    if isinstance(value, ArrayExpression):
        return value.function(*(element(cx, each, own) for each in value.operands))
    if isinstance(value, View):
        return memory.read(cx, place(cx, value, own))
    for index in own:
        value = value[index]
    return value


def place(cx: Context, view: View, indices: Sequence[Extent]) -> View:
    return memory.narrow(cx, view, [Number(as_value(index)) for index in indices], "the array")


def row(cx: Context, value: Any, index: Extent, rank: int) -> Any:
    """An operand at one index of the first axis of a shape, which has `rank` axes."""
    shape = shape_of(cx, value)
    if len(shape) < rank:
        return value
    index = 0 if is_one(shape[0]) else index
    if isinstance(value, tuple | SmallArray):
        if not isinstance(index, int):
            cx.fail("an array expression that has a tuple in it takes only a constant index")
        return value[index]
    if isinstance(value, View):
        return place(cx, value, [index])
    if rank == 1:
        return element(cx, value, [index])
    operands = tuple(row(cx, each, index, rank) for each in value.operands)
    return ArrayExpression(cx.loops(), value.function, operands, shape[1:], cx.effects)


def subscript(cx: Context, value: Any, items: Sequence[Any], subject: str) -> Any:
    """Applies checked indices to an array expression."""
    shape = [as_value(extent) for extent in fresh(cx, value).shape]
    if len(items) > len(shape):
        cx.fail(f"too many indices: `{subject}` is {describe(value)}")
    if any(isinstance(item, slice) for item in items):
        cx.fail("an array expression cannot be sliced; slice its operands")
    for axis, item in enumerate(items):
        index = memory.checked_index(cx, item, shape, axis, subject)
        fixed, length = constant(index), constant(shape[axis])
        is_valid = fixed is not None and length is not None and 0 <= fixed < length
        value = row(cx, value, fixed if is_valid and fixed is not None else index, len(shape) - axis)
    return value


def views_in(value: Any) -> list[View]:
    if isinstance(value, ArrayExpression):
        return [view for each in value.operands for view in views_in(each)]
    return [value] if isinstance(value, View) else []
