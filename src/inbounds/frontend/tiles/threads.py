"""A block's threads as tile code sees them: their number, and which elements each one holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.specs import MAX_RANK
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import Shape, TileLayout, blocked
from inbounds.ir.types import Scalar, boolean, i32

MOST_VALUES = 512  # The most elements of one tile that a thread may hold.


def count(cx: Context) -> int:
    """The number of threads in the block. It is a CompileError if tiles cannot use such a block."""
    threads, *others = cx.grid().block
    if threads < WARP_SIZE or threads.bit_count() != 1 or others != [1, 1]:
        shown = threads if others == [1, 1] else (threads, *others)
        cx.fail(f"tiles need a block of 32, 64, 128, 256, 512 or 1024 threads along one axis, not {shown}")
    return threads


def as_shape(cx: Context, given: Any) -> Shape:
    items = given if isinstance(given, tuple) else (given,)
    shape = tuple(numbers.constant_integer(cx, extent, "the shape of a tile") for extent in items)
    if not 1 <= len(shape) <= MAX_RANK or any(extent < 1 or extent.bit_count() != 1 for extent in shape):
        cx.fail(f"the extents of a tile must be powers of two, not {shape}; its edge is padded and clipped")
    if math.prod(shape) > MOST_VALUES * count(cx):
        cx.fail(f"a tile of shape {shape} is over {MOST_VALUES} elements for each of {count(cx)} threads")
    return shape


def default_layout(cx: Context, shape: Shape) -> TileLayout:
    return blocked(shape, count(cx))


def int32(value: int) -> ir.Value:
    return ir.Const(i32, value)


def number(cx: Context) -> ir.Value:
    """The thread's number in its block, as an i32."""
    return cx.cast(cx.op(Opcode.THREAD_ID, attribute=0), i32)


def xor_steps(cx: Context, steps: Sequence[int], of: ir.Value | None = None) -> ir.Value:
    """The exclusive or of the steps whose bits are set in an i32, by default the thread's number."""
    thread, total, first = of or number(cx), int32(0), 0
    while first < len(steps):
        step, end = steps[first], first + 1
        while step.bit_count() == 1 and end < len(steps) and steps[end] == step << end - first:
            end += 1
        if step:
            field = cx.op(Opcode.AND, cx.op(Opcode.SHR, thread, first), (1 << end - first) - 1)
            total = cx.op(Opcode.XOR, total, cx.op(Opcode.MUL, field, step))
        first = end
    return total


def corner(cx: Context, layout: TileLayout, of: ir.Value | None = None) -> list[ir.Value]:
    """The coordinates of the first value of a thread, by default this one."""
    axes = range(len(layout.shape))
    return [xor_steps(cx, layout.steps(lambda *at, axis=axis: at[axis]), of) for axis in axes]


def vector_length(layout: TileLayout, type: Scalar) -> int:
    """How many of a thread's consecutive elements one vector access can move."""
    run = min(layout.run, 16 // type.itemsize)
    return run if run * type.itemsize >= 4 and type is not boolean else 1


def is_first_copy(cx: Context, copies: int) -> ir.Value:
    """Whether this is the first of the threads that hold the same elements. See `TileLayout.copies`."""
    return cx.op(Opcode.EQ, cx.op(Opcode.AND, number(cx), copies), 0) if copies else ir.Const(boolean, True)


def require_uniform(cx: Context, *uniform: ir.Value) -> None:
    """Requires all threads of the block to reach this point together, with equal values."""
    cx.emit(Opcode.REQUIRE_UNIFORM, uniform)
