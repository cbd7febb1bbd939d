"""Rules for the private intrinsics with which helpers of the language check their arguments."""

from __future__ import annotations

from typing import Any

from inbounds.frontend import calls, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.tiles import elementwise, shapes
from inbounds.frontend.values import AnyTile, describe, is_number
from inbounds.ir.types import Element
from inbounds.language import operands as language
from inbounds.language import tile


@implements(language.integer_operand)
def _integer(cx: Context, value: Any, what: str) -> Any:
    if not (
        value.type.is_integer
        if isinstance(value, AnyTile)
        else is_number(value) and not numbers.is_float(value)
    ):
        cx.fail(f"{what} must be an integer or a tile of integers, not {describe(value)}")
    return value


@implements(language.tuple_operand)
def _tuple(cx: Context, value: Any, length: int, what: str) -> Any:
    if not isinstance(value, tuple) or len(value) != length:
        cx.fail(f"{what} must be a tuple of {length}, not {describe(value)}")
    return value


@implements(language.constant_operand)
def _constant(cx: Context, value: Any, what: str) -> int:
    if (number := numbers.constant_integer(cx, value, what)) < 0:
        cx.fail(f"{what} cannot be negative, but is {number}")
    return number


@implements(language.dtype_operand)
def _dtype(cx: Context, dtype: Any, allowed: tuple[Element, ...]) -> Element:
    if (type := numbers.element_type(cx, dtype)) not in allowed:
        cx.fail(f"`dtype` must be one of {', '.join(map(str, allowed))}, not {type}; cast the result instead")
    return type


@implements(language.broadcast_operand)
def _broadcast(cx: Context, value: Any, like: Any, problem: str) -> Any:
    shape = like.shape if isinstance(like, AnyTile) else ()
    if isinstance(value, AnyTile) and not (shape and shapes.broadcast(cx, [value.shape, shape]) == shape):
        cx.fail(f"{describe(value)} {problem}")
    return value


@implements(language.on_elements)
def _on_elements(cx: Context, function: Any, *operands: Any) -> Any:
    if elementwise.has_tile(operands):
        return RULES[tile.map](cx, function, *operands)
    return calls.call(cx, function, operands, {})
