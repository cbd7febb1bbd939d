"""The operators of whole arrays, as their special methods. `frontend.arrays` says how they are computed."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import array_stores, arrays, numbers, operators, special_methods
from inbounds.frontend.arrays import ArrayExpression
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, method_of
from inbounds.frontend.tiles.values import BlockPartition
from inbounds.frontend.values import SmallArray, View, describe
from inbounds.language.table import Table

ARRAYS = View, BlockPartition, Table, ArrayExpression, SmallArray
OPERANDS = *ARRAYS, np.ndarray


def _elementwise(translate: Callable[..., Any], kind: type, cx: Context, *operands: Any) -> Any:
    if not all(map(arrays.is_operand, operands)):
        return NotImplemented
    return arrays.combine(cx, functools.partial(translate, cx, kind), operands)


def _reflected(kind: type, cx: Context, right: Any, left: Any) -> Any:
    return _elementwise(operators.binary, kind, cx, left, right)


def _updated(cx: Context, kind: type, old: Any, operand: Any) -> Any:
    new = operators.update(cx, kind, operators.as_stored(old), operand)
    if numbers.is_float(new) and not numbers.is_float(old):
        cx.fail(f"this gives floats, but the array holds {describe(old)}; use `//=`, or assign with `=`")
    return new


def overwrite(cx: Context, array: Any, value: Any) -> Any:
    """Stores a value in every element of an array, and gives the array as it then is."""
    if isinstance(array, SmallArray):
        return special_methods.call(cx, array, "__setitem__", (), value)
    if not isinstance(array, View):
        cx.fail(f"{describe(array)} cannot be updated in place; write it as `x = x + y`")
    array_stores.store(cx, array, value)
    return array


@method_of(ARRAYS, "fill")
def _fill(cx: Context, array: Any, value: Any) -> None:
    if not isinstance(array, View | SmallArray):
        cx.fail(f"{describe(array)} is not in memory, so it cannot be filled")
    numbers.as_complex(cx, value)
    overwrite(cx, array, value)


def _in_place(kind: type, cx: Context, array: Any, operand: Any) -> Any:
    result = _elementwise(_updated, kind, cx, array, operand)
    return overwrite(
        cx, array, operators.binary(cx, kind, array, operand) if result is NotImplemented else result
    )


for _kind, _name in special_methods.OPERATORS.items():
    if _kind is not ast.MatMult:
        method_of(OPERANDS, f"__{_name}__")(functools.partial(_elementwise, operators.binary, _kind))
        method_of(OPERANDS, f"__r{_name}__")(functools.partial(_reflected, _kind))
        method_of(OPERANDS, f"__i{_name}__")(functools.partial(_in_place, _kind))
for _kind, (_name, _) in special_methods.COMPARISONS.items():
    method_of(OPERANDS, _name)(functools.partial(_elementwise, operators.compare, _kind))
for _kind, _name in special_methods.UNARY.items():
    method_of(ARRAYS, _name)(functools.partial(_elementwise, operators.unary, _kind))


@method_of(ARRAYS, "__abs__")
def _abs(cx: Context, array: Any) -> Any:
    return arrays.combine(cx, functools.partial(RULES[abs], cx), [array])
