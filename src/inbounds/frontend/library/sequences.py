"""Rules for Python's functions of ranges, tuples and arrays, and for `ib.unroll`."""

from __future__ import annotations

import ast
import dataclasses
import functools
from typing import Any

from inbounds.frontend import expressions, memory, numbers, operators
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.tiles import grids
from inbounds.frontend.tiles.values import TileGrid
from inbounds.frontend.values import Ragged, RunTimeRange, View, describe, is_static, known, python_int
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i64, u64
from inbounds.language import control


@implements(len)
def _len(cx: Context, value: Any, /) -> Any:
    if isinstance(value, tuple):
        return len(value)
    if isinstance(value, Ragged):
        return python_int(value.count)
    if isinstance(value, TileGrid):
        return python_int(grids.counts(cx, value)[0])
    if not (isinstance(value, View) and value.shape):
        cx.fail(f"{describe(value)} has no length")
    return python_int(value.shape[0])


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
def _reversed(cx: Context, items: Any, /) -> Any:
    items = memory.as_view(cx, items)
    if isinstance(items, RunTimeRange):
        return dataclasses.replace(items, backwards=not items.backwards)
    if isinstance(items, View):
        return memory.narrow(cx, items, [slice(None, None, -1)], "the array")
    return items[::-1] if isinstance(items, range) else _tuple(cx, items)[::-1]


@implements(tuple, list)
def _tuple(cx: Context, items: Any = (), /) -> tuple[Any, ...]:
    return tuple(expressions.items_of(cx, items))


@implements(control.unroll)
def _unroll(cx: Context, items: Any) -> tuple[Any, ...]:
    if isinstance(items, RunTimeRange):
        cx.fail("`ib.unroll` needs a constant range; make its bounds `ib.Const`")
    return _tuple(cx, items)


@implements(zip)
def _zip(cx: Context, *sequences: Any, strict: Any = False) -> Any:
    columns = [_tuple(cx, items) for items in sequences]
    return operators.at_compile_time(cx, lambda: tuple(zip(*columns, strict=strict)))


@implements(enumerate)
def _enumerate(cx: Context, items: Any, start: Any = 0) -> Any:
    return tuple(enumerate(_tuple(cx, items), numbers.constant_integer(cx, start, "`start`")))


@implements(sum)
def _sum(cx: Context, items: Any, /, start: Any = 0) -> Any:
    return functools.reduce(functools.partial(operators.binary, cx, ast.Add), _tuple(cx, items), start)


RULES[any] = lambda cx, items, /: operators.combine(cx, ast.BitOr, list(_tuple(cx, items)))
RULES[all] = lambda cx, items, /: operators.combine(cx, ast.BitAnd, list(_tuple(cx, items)))
