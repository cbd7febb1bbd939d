"""Rules for the reductions of tiles that are made of others, and for variances and norms of any array.

A tile's padding is left out of all but `sum`, `min`, `max` and the norms.
"""

from __future__ import annotations

import ast
import functools
import math
from typing import Any

import numpy as np

from inbounds.frontend import arrays, numbers, operators, small_arrays
from inbounds.frontend.context import Context
from inbounds.frontend.library import vectors
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.operators import binary, compare
from inbounds.frontend.rules import RULES, implements, method_of, overloads
from inbounds.frontend.tiles import elementwise, padding, reductions, registers, shapes
from inbounds.frontend.values import AnyTile, Complex, Number, describe, is_number, known, python_int
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import boolean, f32
from inbounds.language import block, tile

_TILE = (AnyTile,)


def _each(cx: Context, function: Any, a: Any) -> Any:
    return (
        elementwise.apply(cx, function, [a]) if isinstance(a, AnyTile) else arrays.combine(cx, function, [a])
    )


def _with_padding_as(cx: Context, a: AnyTile, neutral: int) -> Any:
    def choose(holds: Number, each: Any) -> Any:
        return small_arrays.select(cx, holds.value, each, small_arrays.like(cx, neutral, each))

    inside = padding.mask(cx, [a], a.shape)
    return elementwise.apply(cx, choose, [inside, a]) if inside else a


def _sum(cx: Context, a: Any, axis: Any, keepdims: Any) -> Any:
    return RULES[np.sum](
        cx, _with_padding_as(cx, a, 0) if isinstance(a, AnyTile) else a, axis, keepdims=keepdims
    )


def _count(cx: Context, a: Any, axis: Any, keepdims: Any) -> Any:
    """How many elements go into each result, as Python integers, which keep a quotient in f32."""
    axes = shapes.axes_of(cx, a, axis)
    if not isinstance(a, AnyTile) or not a.has_validity:
        extents = [arrays.as_value(extent) for extent in a.shape]
        if isinstance(a, AnyTile):  # A length of 0 means that no array limits the axis.
            extents = [
                cx.select(cx.op(Opcode.EQ, length, 0), extent, cx.op(Opcode.MIN, length, extent))
                for length, extent in zip(padding.lengths(cx, a), extents, strict=True)
            ]
        counts = (python_int(extents[each]) for each in sorted(axes))
        return functools.reduce(functools.partial(binary, cx, ast.Mult), counts, 1)
    counts = RULES[np.sum](cx, padding.mask(cx, [a], a.shape), axis, keepdims=keepdims)
    return _each(cx, lambda count: Number(cx.cast(count.value, f32)), counts)


def _as_float(cx: Context, value: Any) -> Any:
    return (
        value if numbers.is_float(value) or isinstance(value, Complex) else binary(cx, ast.Mult, value, 1.0)
    )


@method_of(_TILE, "mean")
def _mean(cx: Context, a: AnyTile, axis: Any = None, keepdims: Any = False) -> Any:
    total = _sum(cx, _each(cx, functools.partial(_as_float, cx), a), axis, keepdims)
    return binary(cx, ast.Div, total, _count(cx, a, axis, keepdims))


def _square(cx: Context, value: Any) -> Any:
    """The square of a magnitude, as a float of at least 32 bits."""
    if isinstance(value, Complex):
        return binary(cx, ast.Add, *(_square(cx, part) for part in value.parts))
    value = binary(cx, ast.Mult, value, 1.0) if numbers.type_of(value).bits < 32 else _as_float(cx, value)
    return binary(cx, ast.Mult, value, value)


def _operand(cx: Context, a: Any) -> Any:
    return a if isinstance(a := arrays.fresh(cx, a), AnyTile) or arrays.is_array(a) else vectors.loaded(cx, a)


@implements(np.var)
@method_of((*_TILE, *ARRAYS), "var")
def _var(cx: Context, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = _operand(cx, a)
    gaps = binary(cx, ast.Sub, a, RULES[np.mean](cx, a, axis, keepdims=axis is not None))
    total = _sum(cx, _each(cx, functools.partial(_square, cx), gaps), axis, keepdims)
    freedom = binary(cx, ast.Sub, _count(cx, a, axis, keepdims), ddof)
    if known(ddof) != 0:
        freedom = cx.invoke(max if is_number(freedom) else np.maximum, [freedom, 0], {})
    return binary(cx, ast.Div, total, freedom)


@implements(np.std)
@method_of((*_TILE, *ARRAYS), "std")
def _std(cx: Context, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return RULES[np.sqrt](cx, _var(cx, a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.linalg.norm)
def _norm(cx: Context, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, order = _operand(cx, x), known(ord)
    if order is not None and (order not in (1, 2, math.inf) or len(shapes.axes_of(cx, x, axis)) != 1):
        cx.fail(f"`ord` may be 1, 2 or `math.inf` along one axis, or else None, not {describe(order)}")
    if order in (None, 2):
        squares = _each(cx, functools.partial(_square, cx), x)
        return RULES[np.sqrt](cx, RULES[np.sum](cx, squares, axis, keepdims=keepdims))
    sizes = _each(cx, lambda each: _as_float(cx, RULES[np.abs](cx, each)), x)
    return cx.invoke(np.sum if order == 1 else np.max, [sizes, axis], {"keepdims": keepdims})


@method_of(_TILE, "prod")
def _prod(cx: Context, a: AnyTile, axis: Any = None, keepdims: Any = False) -> Any:
    return reductions.reduce("prod", _with_padding_as(cx, a, 1), cx, axis, keepdims)


def _search(wanted: bool, cx: Context, a: AnyTile, axis: Any = None, keepdims: Any = False) -> Any:
    """`any`, which looks for a true element, or `all`. Of a whole tile, the result is known to be uniform."""
    hits = _with_padding_as(cx, compare(cx, ast.NotEq if wanted else ast.Eq, a, 0), 0)
    if axis is not None or numbers.constant_integer(cx, keepdims, "`keepdims`"):
        return compare(
            cx, ast.NotEq if wanted else ast.Eq, reductions.reduce("max", hits, cx, axis, keepdims), 0
        )
    own = functools.reduce(functools.partial(cx.op, Opcode.OR), registers.to_registers(cx, hits).values)
    vote = cx.invoke(block.any, [Number(own)], {}).value
    found = Number(registers.marked_as_reduced(cx, vote, ir.Const(boolean, True)))
    return found if wanted else operators.unary(cx, ast.Not, found)


method_of(_TILE, "any")(functools.partial(_search, True))
method_of(_TILE, "all")(functools.partial(_search, False))


@implements(np.count_nonzero)
def _count_nonzero(cx: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _sum(cx, compare(cx, ast.NotEq, _operand(cx, a), 0), axis, keepdims)


def _extreme(name: str, cx: Context, a: AnyTile, axis: Any = None, keepdims: Any = False) -> Any:
    """`np.min` or `np.max`, which give NaN if there is one. The tile's own methods skip it."""
    found = reductions.reduce(name, a, cx, axis, keepdims)
    if not a.type.is_float:
        return found
    has_nan = reductions.reduce("max", compare(cx, ast.NotEq, a, a), cx, axis, keepdims)
    return RULES[np.where](cx, has_nan, math.nan, found)


def _skipping_nans(name: str, cx: Context, a: AnyTile, axis: Any = None, keepdims: Any = False) -> Any:
    return reductions.reduce(name, a, cx, axis, keepdims)


for _name in ("min", "max"):
    overloads(_TILE, getattr(np, _name), getattr(np, f"a{_name}"))(functools.partial(_extreme, _name))
    overloads(_TILE, getattr(np, f"nan{_name}"))(functools.partial(_skipping_nans, _name))


def _bitwise(name: str, cx: Context, array: AnyTile, axis: Any = 0, *, keepdims: Any = False) -> Any:
    if not array.type.is_integer:
        cx.fail(f"`np.{name}.reduce` takes a tile of integers, not {describe(array)}")
    return reductions.reduce(name, _with_padding_as(cx, array, 0), cx, axis, keepdims)


def _accumulate(function: Any, cx: Context, array: AnyTile, axis: Any = 0) -> Any:
    return cx.invoke(tile.scan, [function, array, axis], {})


for _function in (np.bitwise_or, np.bitwise_xor):
    overloads(_TILE, _function.reduce)(functools.partial(_bitwise, _function.__name__))
for _choice in (np.maximum, np.minimum):
    overloads(_TILE, _choice.accumulate)(functools.partial(_accumulate, _choice))


@implements(np.ptp)
def _ptp(cx: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return binary(
        cx, ast.Sub, *(cx.invoke(each, [a, axis], {"keepdims": keepdims}) for each in (np.max, np.min))
    )


@implements(np.allclose)
def _allclose(cx: Context, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return RULES[np.all](cx, RULES[np.isclose](cx, a, b, rtol, atol, equal_nan))
