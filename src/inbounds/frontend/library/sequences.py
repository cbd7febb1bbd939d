"""Rules for Python's functions of ranges, tuples and arrays, and for `ib.unroll`."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from inbounds.frontend import arrays, inlining, iteration, memory, numbers, operators
from inbounds.frontend.context import Context
from inbounds.frontend.iteration import Indexed, Iterator
from inbounds.frontend.library import recipes
from inbounds.frontend.rules import implements, method_of
from inbounds.frontend.tiles.values import TileGrid
from inbounds.frontend.values import (
    AnyTile,
    ListValue,
    Ragged,
    RunTimeRange,
    SmallArray,
    View,
    describe,
    is_static,
    known,
    python_int,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i64, u64
from inbounds.language import control


@implements(len)
def _len(cx: Context, value: Any, /) -> Any:
    if isinstance(value, tuple):
        return len(value)
    if isinstance(value, AnyTile):
        return value.shape[0]
    if not (arrays.is_array(value) or isinstance(value, Ragged | RunTimeRange | TileGrid)):
        cx.fail(f"{describe(value)} has no length")
    return python_int(iteration.indexed(cx, value).count)


@implements(range)
def _range(cx: Context, first: Any, stop: Any = None, step: Any = 1, /) -> RunTimeRange | range:
    given = (0, first, 1) if stop is None else (first, stop, step)
    bounds = [numbers.integer(cx, bound, "a bound of `range`") for bound in given]
    if any(bound.type is u64 for bound in bounds):
        cx.fail("`range` counts in `int`, which does not hold every u64; cast the bound with `int()`")
    if is_static(constants := known(given)) and constants[2]:
        return range(*constants)
    start, end, stride = (cx.cast(bound, i64) for bound in bounds)
    cx.check(cx.op(Opcode.NE, stride, 0), cx.site(ir.Failure.DIVISION, detail="the step of `range` is zero"))
    return RunTimeRange(start, end, stride)


@implements(reversed)
def _reversed(cx: Context, items: Any, /) -> Iterator:
    if isinstance(items, Iterator):
        cx.fail(f"{describe(items)} cannot be reversed; make it a `tuple`, or reverse what it runs over")
    return Iterator(cx.loops(), "a `reversed`", _backwards(cx, memory.as_view(cx, items)))


def _backwards(cx: Context, items: Any) -> Any:
    if isinstance(items, RunTimeRange):
        return dataclasses.replace(items, backwards=True)
    if isinstance(items, View):
        return memory.narrow(cx, items, [slice(None, None, -1)], "the array")
    if isinstance(items, Ragged | TileGrid | arrays.ArrayExpression | SmallArray):
        return iteration.backwards(cx, iteration.indexed(cx, items))
    return items[::-1] if isinstance(items, range) else _tuple(cx, items)[::-1]


@implements(tuple)
def _tuple(cx: Context, items: Any = (), /) -> tuple[Any, ...]:
    return tuple(iteration.unrolled(cx, items))


@implements(list)
def _list(cx: Context, items: Any = (), /) -> ListValue:
    return ListValue(iteration.unrolled(cx, items))


@implements(control.unroll)
def _unroll(cx: Context, items: Any) -> tuple[Any, ...]:
    if isinstance(items := iteration.unwrapped(cx, items), RunTimeRange):
        cx.fail("`ib.unroll` needs a constant range; make its bounds `ib.Const`")
    return _tuple(cx, items)


def _with_constant_items(items: Any) -> Any:
    return tuple(items) if iteration.is_unrolled(items) else items


@implements(zip)
def _zip(cx: Context, *sequences: Any, strict: Any = False) -> Any:
    sequences = tuple(iteration.unwrapped(cx, each) for each in sequences)
    if all(map(iteration.is_unrolled, sequences)):
        rows = operators.at_compile_time(cx, lambda: tuple(zip(*sequences, strict=strict)))
        return Iterator(cx.loops(), "a `zip`", iteration.indexed(cx, rows))
    if all(map(iteration.has_constant_length, sequences)):
        sequences = tuple(map(_with_constant_items, sequences))
    columns = [iteration.indexed(cx, items) for items in sequences]
    if numbers.constant_integer(cx, strict, "`strict`"):
        for column in columns[1:]:
            arrays.require_equal(cx, columns[0].count, column.count, "a strict `zip` has lengths {} and {}")
    count = functools.reduce(functools.partial(cx.op, Opcode.MIN), (column.count for column in columns))
    most = min((column.most for column in columns if column.most is not None), default=None)
    items = Indexed(count, lambda index: tuple(column.item(index) for column in columns), most)
    return Iterator(cx.loops(), "a `zip`", items)


@implements(enumerate)
def _enumerate(cx: Context, iterable: Any, start: Any = 0) -> Any:
    first = known(start)
    if not isinstance(first, int):
        first = python_int(cx.cast(numbers.integer(cx, start, "`start`"), i64))

    if not iteration.is_counted(iterable := iteration.unwrapped(cx, iterable)):
        return inlining.inline_own(cx, recipes.counted, [iterable, first])

    def numbered(index: arrays.Extent, item: Any) -> tuple[Any, Any]:
        return operators.binary(
            cx, ast.Add, index if isinstance(index, int) else python_int(index), first
        ), item

    items = iteration.indexed(cx, _with_constant_items(iterable))
    pairs = dataclasses.replace(items, item=lambda index: numbered(index, items.item(index)))
    return Iterator(cx.loops(), "an `enumerate`", pairs)


@implements(map)
def _map(cx: Context, function: Any, /, *sequences: Any) -> Any:
    return iteration.mapped(cx, _zip(cx, *sequences), lambda items: cx.invoke(function, items, {}))


@implements(filter)
def _filter(cx: Context, function: Any, iterable: Any, /) -> Any:
    return inlining.inline_own(cx, recipes.filtered, [function, iterable])


@implements(next)
def _next(cx: Context, iterator: Any, /, *default: Any) -> Any:
    if not isinstance(iterator, Iterator):
        cx.fail(f"`next` takes an iterator, such as a generator, not {describe(iterator)}")
    if len(default) != 1:
        cx.fail("a kernel has no `StopIteration`; give `next` a default, as in `next(items, -1)`")
    return inlining.inline_own(cx, recipes.first_item, [iterator, *default])


@implements(itertools.product)
def _product(cx: Context, *sequences: Any, repeat: Any = 1) -> Any:
    sequences = tuple(iteration.unwrapped(cx, each) for each in sequences)
    factors = sequences * numbers.constant_integer(cx, repeat, "`repeat`")
    if len(factors) not in (2, 3) or not all(
        isinstance(each, tuple | range | RunTimeRange) for each in factors
    ):
        cx.fail(
            "in a kernel, `itertools.product` takes two or three ranges or tuples; nest the loops instead"
        )
    return inlining.inline_own(cx, recipes.product, factors)


@implements(np.ndindex)
def _ndindex(cx: Context, *shape: Any) -> Any:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    extents = [cx.cast(numbers.integer(cx, extent, "an extent"), i64) for extent in given]
    for extent in extents:
        cx.check(cx.op(Opcode.LE, 0, extent), cx.site(ir.Failure.ASSERTION, detail="an extent is negative"))
    return iteration.mapped(cx, iteration.indices(cx, extents), lambda at: tuple(map(python_int, at)))


@method_of((Iterator,), "__contains__")
def _in_iterator(cx: Context, items: Iterator, item: Any) -> Any:
    equals = functools.partial(operators.compare, cx, ast.Eq, item)
    return iteration.search(cx, iteration.mapped(cx, items, equals), True)


@method_of((range, RunTimeRange), "__contains__")
def _in_range(cx: Context, over: range | RunTimeRange, item: Any) -> Any:
    if isinstance(over, RunTimeRange):
        start, stop, step = (known(python_int(bound)) for bound in (over.start, over.stop, over.step))
    else:
        start, stop, step = over.start, over.stop, over.step
    numbers.integer(cx, item, "an item of a range")
    if step not in (1, -1):
        cx.fail("`in` takes a range whose step is 1 or -1; compare with the bounds, and use `%`")
    kinds = (ast.LtE, ast.Lt) if step == 1 else (ast.GtE, ast.Gt)
    sides = operators.compare(cx, kinds[0], start, item), operators.compare(cx, kinds[1], item, stop)
    return operators.combine(cx, ast.BitAnd, list(sides))
