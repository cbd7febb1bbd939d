"""Rules for a warp's minimum and maximum, and a block's sum, minimum and maximum."""

from __future__ import annotations

import functools
import math
from typing import Any

from inbounds.frontend import memory, numbers, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES
from inbounds.frontend.tiles import branches, reductions, shared_memory
from inbounds.frontend.tiles.threads import int32
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import LANE_BITS
from inbounds.ir.types import f64, i32
from inbounds.language import block, warp


def _reduce(name: str, is_block: bool, cx: Context, value: Any) -> Any:
    """A sum has the type of an addition, and a minimum or maximum that of the value."""
    cx.grid()
    numbers.require_number(cx, value)
    type = promotion.promote(cx, value) if name == "sum" else promotion.own(value)
    own = cx.cast(numbers.adapt(cx, value, type.type), numbers.working(type.type))
    if is_block:
        result = cx.op(Opcode.BLOCK_BROADCAST, _in_first_thread(cx, name, own), int32(0))
    else:
        result = cx.op(Opcode.WARP_BROADCAST, _over_warp(cx, name, own), int32(0))
    return type.number(cx.cast(result, type.type))


def _over_warp(cx: Context, name: str, value: ir.Value) -> ir.Value:
    if name == "sum":
        return cx.op(Opcode.WARP_SUM, value)
    combine = reductions.combiner(cx, name, value.type)
    for bit in range(LANE_BITS):
        value = combine(value, cx.op(Opcode.SHUFFLE, value, int32(1 << bit), attribute="xor"))
    return value


def _in_first_thread(cx: Context, name: str, value: ir.Value) -> ir.Value:
    """Reduces over a block of any shape. Only its first thread gets the result."""
    shape, type, combine = cx.grid().block, value.type, reductions.combiner(cx, name, value.type)
    group = 1 if shape[0] % WARP_SIZE else WARP_SIZE  # The threads that can reduce without shared memory.
    if group > 1:
        value = _over_warp(cx, name, value)
    if (count := math.prod(shape) // group) == 1:
        return value
    thread, buffer = _thread_number(cx), shared_memory.scratch(cx, count * type.itemsize)
    places: list[ir.Value] = []

    def place(index: ir.Value) -> ir.Value:
        places.append(memory.advance(cx, buffer, index, int32(type.itemsize)))
        return places[-1]

    def load(index: ir.Value) -> ir.Value:
        return cx.op(Opcode.LOAD, place(index), type=type)

    with branches.when(cx, cx.op(Opcode.EQ, cx.op(Opcode.AND, thread, group - 1), 0)):
        cx.emit(Opcode.STORE, [place(cx.op(Opcode.FLOORDIV, thread, group)), value])
    cx.emit(Opcode.BARRIER)
    while count > WARP_SIZE:
        pairs, count = count // 2, count - count // 2
        with branches.when(cx, cx.op(Opcode.LT, thread, pairs)):
            both = combine(load(thread), load(cx.op(Opcode.ADD, thread, count)))
            cx.emit(Opcode.STORE, [place(thread), both])
        cx.emit(Opcode.BARRIER)
    (result,) = branches.either(
        cx,
        cx.op(Opcode.EQ, thread, 0),
        lambda: [reductions.tree_reduce(combine, [load(int32(k)) for k in range(count)])],
        lambda: [value],
    )
    if type is f64:
        cx.precision.passes_through(places)
    return result


def _thread_number(cx: Context) -> ir.Value:
    """The thread's number in a block of any shape, counted along axis 0 first."""
    number = int32(0)
    for axis, extent in reversed(list(enumerate(cx.grid().block))):
        if extent > 1:
            own = cx.cast(cx.op(Opcode.THREAD_ID, attribute=axis), i32)
            number = cx.op(Opcode.ADD, cx.op(Opcode.MUL, number, extent), own)
    return number


for _function in block.sum, block.min, block.max:
    RULES[_function] = functools.partial(_reduce, _function.__name__, True)
for _function in warp.min, warp.max:
    RULES[_function] = functools.partial(_reduce, _function.__name__, False)
