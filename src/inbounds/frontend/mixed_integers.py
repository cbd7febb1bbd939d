"""Integers that are i64 on some paths and narrower data on others, as after `j = parents[j]`.

Such an integer is held as i64, and marked `maybe_i32`. That is exact for an index, a comparison, a conversion
and any arithmetic whose result fits an i32. Arithmetic is checked for that, since the two types would
otherwise disagree, and a function that could tell them apart is refused.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.frontend.context import Context
from inbounds.frontend.values import Number, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64
from inbounds.language import bits, block, warp

_WHAT = "an integer that is i64 on one path and i32 on another"
_FIX = "choose its type with `int()` or `ib.i32()`, as in `node = int(parents[node])`"
_BY_WIDTH = isinstance, type, np.bitwise_count
_MODULES = bits.__name__, block.__name__, warp.__name__
_MAY_WRAP = frozenset({Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.FLOORDIV, Opcode.SHL})


def is_mixed(value: Any) -> bool:
    return isinstance(value, Number) and value.maybe_i32


def checked(cx: Context, code: Opcode, result: Any) -> Any:
    """The result of an operation, which is checked to be what it would have been in i32."""
    if is_mixed(result) and code in _MAY_WRAP:
        value, problem = result.value, f"{{}} overflows i32, and comes from {_WHAT}; {_FIX}"
        site = ir.Site(ir.Failure.ASSERTION, cx.where, detail=ir.Template(problem, (i64,)))
        fits = cx.op(Opcode.AND, cx.op(Opcode.LE, i32.min, value), cx.op(Opcode.LE, value, i32.max))
        cx.check(fits, site, [value])
    return result


def refuse_if_told_apart(cx: Context, callee: Any, args: Iterable[Any]) -> None:
    """Refuses a call of a function whose result depends on the width of such an argument."""
    if any(map(is_mixed, args)) and (
        any(callee is each for each in _BY_WIDTH) or getattr(callee, "__module__", None) in _MODULES
    ):
        refuse(cx, describe(callee))


def refuse(cx: Context, use: str) -> None:
    cx.fail(f"{use} depends on the type of {_WHAT}; {_FIX}")
