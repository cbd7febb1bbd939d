"""Rules for block and warp collectives: barriers, votes, broadcasts, shuffles, sums and scans."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from inbounds.frontend import numbers, operators, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.library.identity import lane_id
from inbounds.frontend.rules import RULES, implements, overloads
from inbounds.frontend.values import (
    Complex,
    Compound,
    Number,
    SmallArray,
    StructInstance,
    Weak,
    describe,
    is_number,
    is_static,
    same_tuple,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import i32, i64, u32
from inbounds.language import block, warp


def _each_number(cx: Context, value: Any, move: Callable[[ir.Value], ir.Value]) -> Any:
    cx.grid()
    if isinstance(value, tuple):
        return same_tuple(value, [_each_number(cx, item, move) for item in value])
    if isinstance(value, Compound | complex):
        whole = value if isinstance(value, Compound) else numbers.as_complex(cx, value)
        return whole.map(lambda part: _each_number(cx, part, move), cx.where)
    if isinstance(value, StructInstance):
        made = StructInstance(value.struct)
        for name in value.struct.fields:
            field = cx.variables.get((value, name))
            cx.variables[made, name] = field if is_static(field) else _each_number(cx, field, move)
        return made
    if not is_number(value):
        cx.fail(f"only numbers, and tuples and structs of them, pass between threads, not {describe(value)}")
    moved = move(numbers.typed(cx, value))
    if isinstance(value, Number):
        return dataclasses.replace(value, value=moved)
    is_f32 = value.is_f32 if isinstance(value, Weak) else None
    return promotion.own(value).number(moved, is_f32 and move(is_f32))


def _modulo(cx: Context, value: Any, count: int) -> ir.Value:
    return cx.cast(cx.op(Opcode.MOD, numbers.integer(cx, value, "a lane or thread"), count), i32)


def _wait(code: Opcode, cx: Context) -> None:
    cx.grid()
    cx.emit(code)


RULES[block.barrier] = functools.partial(_wait, Opcode.BARRIER)
RULES[warp.sync] = functools.partial(_wait, Opcode.WARP_SYNC)


@implements(block.any)
def _block_any(cx: Context, condition: Any) -> Number:
    cx.grid()
    return Number(cx.op(Opcode.BLOCK_ANY, numbers.condition(cx, condition)))


@implements(block.broadcast)
def _block_broadcast(cx: Context, value: Any, thread: Any = 0) -> Any:
    source = _modulo(cx, thread, cx.grid().threads)
    return _each_number(cx, value, lambda number: cx.op(Opcode.BLOCK_BROADCAST, number, source))


@implements(warp.broadcast)
def _warp_broadcast(cx: Context, value: Any, lane: Any = 0) -> Any:
    source = _modulo(cx, lane, WARP_SIZE)
    return _each_number(cx, value, lambda number: cx.op(Opcode.WARP_BROADCAST, number, source))


def _exchange(cx: Context, mode: str, value: Any, operand: Any) -> Any:
    lanes = _modulo(cx, operand, WARP_SIZE)
    return _each_number(cx, value, lambda number: cx.op(Opcode.SHUFFLE, number, lanes, attribute=mode))


def _shuffle_by(mode: str, cx: Context, value: Any, delta: Any) -> Any:
    distance = numbers.integer(cx, delta, "the distance")
    if isinstance(distance, ir.Const) and 0 <= distance.value < WARP_SIZE:
        return _exchange(cx, mode, value, delta)
    distance = cx.cast(cx.op(Opcode.MIN, distance, WARP_SIZE), i64)
    lane = lane_id(cx).value
    source = cx.op(Opcode.SUB if mode == "up" else Opcode.ADD, lane, cx.op(Opcode.MAX, distance, -WARP_SIZE))
    inside = cx.op(Opcode.EQ, cx.op(Opcode.AND, source, -WARP_SIZE), 0)
    return _exchange(cx, "index", value, Number(cx.select(inside, source, lane)))


RULES[warp.shuffle] = lambda cx, value, lane: _exchange(cx, "index", value, lane)
RULES[warp.shuffle_xor] = lambda cx, value, mask: _exchange(cx, "xor", value, mask)
RULES[warp.shuffle_up] = functools.partial(_shuffle_by, "up")
RULES[warp.shuffle_down] = functools.partial(_shuffle_by, "down")


@implements(warp.ballot)
def _ballot(cx: Context, condition: Any) -> Number:
    cx.grid()
    return Number(cx.op(Opcode.BALLOT, numbers.condition(cx, condition), type=u32))


@implements(warp.any)
def _warp_any(cx: Context, condition: Any) -> Number:
    return Number(cx.op(Opcode.NE, _ballot(cx, condition).value, 0))


def _all(any_rule: Callable[[Context, Any], Number], cx: Context, condition: Any) -> Any:
    return operators.unary(cx, ast.Not, any_rule(cx, operators.unary(cx, ast.Not, condition)))


RULES[block.all] = functools.partial(_all, _block_any)
RULES[warp.all] = functools.partial(_all, _warp_any)


def _add_up(code: Opcode, cx: Context, value: Any) -> Any:
    cx.grid()
    type = promotion.promote(cx, value)
    operand = cx.cast(numbers.adapt(cx, value, type.type), numbers.working(type.type))
    return type.number(cx.cast(cx.op(code, operand), type.type))


RULES[warp.sum] = functools.partial(_add_up, Opcode.WARP_SUM)
RULES[warp.scan] = functools.partial(_add_up, Opcode.WARP_SCAN)


def _of_each_part(collective: Any, cx: Context, value: Any) -> Any:
    whole = value if isinstance(value, Compound) else numbers.as_complex(cx, value)
    return whole.map(lambda part: cx.invoke(collective, [part], {}), cx.where)


for _collective in (warp.sum, warp.scan, block.sum, warp.min, warp.max, block.min, block.max):
    _kinds = (SmallArray,) if _collective.__name__ in ("min", "max") else (SmallArray, Complex, complex)
    overloads(_kinds, _collective)(functools.partial(_of_each_part, _collective))
