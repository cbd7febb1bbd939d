"""Rules for the functions of Python and `math` that are short formulas in other operations."""

from __future__ import annotations

import ast
import functools
import math
from typing import Any

import numpy as np

from inbounds.frontend import arrays, control, inlining, iteration, numbers, promotion
from inbounds.frontend.context import Context, Join
from inbounds.frontend.library import recipes, vectors
from inbounds.frontend.operators import binary, compare
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.tiles import elementwise
from inbounds.frontend.values import AnyTile, ListValue, Number, describe, python_int
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import f32, i64, u32, u64

_EUCLID_STEPS = 94  # More than any two 64-bit numbers take.


@implements(math.dist)
def _dist(cx: Context, p: Any, q: Any, /) -> Any:
    def step(length: Any, pair: tuple[Any, Any]) -> Any:
        gap = binary(
            cx, ast.Sub, *(RULES[float](cx, each) if not numbers.is_float(each) else each for each in pair)
        )
        return RULES[math.hypot](cx, length, gap)

    return iteration.fold(cx, RULES[zip](cx, p, q, strict=True), 0.0, step)


@implements(math.modf)
def _modf(cx: Context, x: Any, /) -> tuple[Any, Any]:
    whole = RULES[math.copysign](cx, RULES[np.trunc](cx, x), x)
    fraction = RULES[np.where](cx, RULES[math.isinf](cx, x), 0, binary(cx, ast.Sub, x, whole))
    return RULES[math.copysign](cx, fraction, x), whole


@implements(math.gcd)
def _gcd(cx: Context, *integers: Any) -> Any:
    def magnitude(value: Any) -> Number:
        return Number(cx.cast(RULES[abs](cx, Number(_wide(cx, value))).value, u64))

    def of_two(a: Number, b: Number) -> Any:
        def euclid(done: Join) -> Any:
            def step(pair: tuple[Number, Number], _: Any) -> tuple[Number, Number]:
                a, b = pair
                control.branch(cx, numbers.condition(cx, b), lambda: None, lambda: control.jump(cx, done, a))
                return b, binary(cx, ast.Mod, a, b)

            return iteration.fold(cx, range(_EUCLID_STEPS), (a, b), step)[0]

        return control.scope(cx, euclid)

    return python_int(cx.cast(functools.reduce(of_two, map(magnitude, integers)).value, i64))


@implements(math.isqrt)
def _isqrt(cx: Context, n: Any, /) -> Number:
    """One step of Newton's method from the root in f32 gives the result, or one more."""
    value = _wide(cx, n)
    site = cx.site(ir.Failure.ASSERTION, detail="the argument of `math.isqrt` is negative")
    cx.check(cx.op(Opcode.LE, 0, value), site)
    square = cx.cast(value, u64)
    guess = cx.op(Opcode.MAX, cx.cast(cx.op(Opcode.MATH, cx.cast(square, f32), attribute="sqrt"), u64), 1)
    mean = cx.op(Opcode.SHR, cx.op(Opcode.ADD, guess, cx.op(Opcode.FLOORDIV, square, guess)), 1)
    root = cx.op(Opcode.MIN, mean, u32.max)
    is_over = cx.op(Opcode.LT, square, cx.op(Opcode.MUL, root, root))
    return python_int(cx.cast(cx.cast(cx.op(Opcode.SUB, root, cx.cast(is_over, u64)), u32), i64))


def _wide(cx: Context, value: Any) -> Any:
    integer = numbers.integer(cx, value, "each argument")
    return integer if integer.type is u64 else cx.cast(integer, i64)


@implements(math.isclose)
def _isclose(cx: Context, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return inlining.inline_own(cx, recipes.isclose, [a, b, rel_tol, abs_tol], is_exact=True)


def _look_up(cx: Context, recipe: Any, keys: Any, tables: tuple[Any, ...], *options: Any) -> Any:
    """Applies a recipe to a number, or to each of a tile or an array, and to whole 1-d arrays."""
    tables = tuple(
        vectors.loaded(cx, each) if isinstance(each, tuple) else arrays.fresh(cx, each) for each in tables
    )
    for table in tables:
        if not arrays.is_array(table) or len(table.shape) != 1:
            cx.fail(f"expected a 1-d array to look in, not {describe(table)}")

    def one(key: Any) -> Any:
        return inlining.inline_own(cx, recipe, [key, *tables, *options], is_exact=True)

    if isinstance(keys, AnyTile):
        return elementwise.apply(cx, one, [keys], may_defer=False)
    return arrays.combine(cx, one, [keys])


@implements(np.searchsorted)
def _searchsorted(cx: Context, a: Any, v: Any, side: Any = "left") -> Any:
    if not isinstance(side, str) or side not in ("left", "right"):
        cx.fail(f'`side` must be "left" or "right", not {describe(side)}')
    return _look_up(cx, recipes.searchsorted, v, (a,), side)


@implements(np.interp)
def _interp(cx: Context, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    return _look_up(cx, recipes.interp, x, (xp, fp), left, right)


@implements(sorted)
def _sorted(cx: Context, iterable: Any, /, *, reverse: Any = False) -> tuple[Any, ...]:
    """An insertion sort without branches, which is stable."""
    items = list(iteration.unrolled(cx, iterable))
    kind = ast.Gt if numbers.constant_integer(cx, reverse, "`reverse`") else ast.Lt
    for end in range(1, len(items)):
        for k in range(end, 0, -1):
            a, b = items[k - 1 : k + 1]
            swaps = numbers.condition(cx, compare(cx, kind, b, a))
            items[k - 1 : k + 1] = promotion.choose(cx, swaps, b, a), promotion.choose(cx, swaps, a, b)
    return ListValue(items)
