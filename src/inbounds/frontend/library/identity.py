"""Rules for a thread's position, in terms of the few values that a back end provides."""

from __future__ import annotations

from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.rules import implements
from inbounds.frontend.values import Number, python_int
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.language import identity


def _axis(cx: Context, axis: Any) -> int:
    number, geometry = numbers.constant_integer(cx, axis, "the axis"), cx.program.geometry
    if isinstance(geometry, ir.Forall) and not 0 <= number < geometry.rank:
        cx.fail(f"there is no axis {number}: the shape given to `forall` has {geometry.rank}")
    if isinstance(geometry, ir.Grid) and not 0 <= number < 3:
        cx.fail(f"there is no axis {number}: a grid has the axes 0, 1 and 2")
    return number


def _block_size(cx: Context, axis: int) -> int:
    geometry = cx.program.geometry
    if isinstance(geometry, ir.Grid):
        return geometry.block[axis]
    return cx.forall_block if axis == geometry.rank - 1 else 1


def _position(cx: Context, code: Opcode, axis: int) -> ir.Value:
    """The thread's or the block's position on an axis. Under `forall` it is derived from the global index."""
    if isinstance(cx.program.geometry, ir.Grid):
        return cx.op(code, attribute=axis)
    if code is Opcode.THREAD_ID and _block_size(cx, axis) == 1:
        return int64(0)
    split = Opcode.MOD if code is Opcode.THREAD_ID else Opcode.FLOORDIV
    position = cx.op(split, cx.op(Opcode.GLOBAL_ID, attribute=axis), _block_size(cx, axis))
    cx.thread_ids += [position] * (code is Opcode.THREAD_ID)
    return position


@implements(identity.thread_id)
def _thread_id(cx: Context, axis: Any = 0) -> Number:
    return python_int(_position(cx, Opcode.THREAD_ID, _axis(cx, axis)))


@implements(identity.block_id)
def _block_id(cx: Context, axis: Any = 0) -> Number:
    return python_int(_position(cx, Opcode.BLOCK_ID, _axis(cx, axis)))


@implements(identity.block_size)
def _block_size_rule(cx: Context, axis: Any = 0) -> Number:
    return python_int(int64(_block_size(cx, _axis(cx, axis))))


@implements(identity.global_id)
def _global_id(cx: Context, axis: Any = 0) -> Number:
    axis = _axis(cx, axis)
    if isinstance(cx.program.geometry, ir.Forall):
        return python_int(cx.op(Opcode.GLOBAL_ID, attribute=axis))
    first = cx.op(Opcode.MUL, _position(cx, Opcode.BLOCK_ID, axis), _block_size(cx, axis))
    return python_int(cx.op(Opcode.ADD, first, _position(cx, Opcode.THREAD_ID, axis)))


@implements(identity.grid_size)
def _grid_size(cx: Context, axis: Any = 0) -> Number:
    axis = _axis(cx, axis)
    if isinstance(cx.program.geometry, ir.Grid):
        return python_int(cx.op(Opcode.GRID_SIZE, attribute=axis))
    size = _block_size(cx, axis)
    blocks = cx.op(Opcode.FLOORDIV, cx.op(Opcode.ADD, cx.domain[axis], size - 1), size)
    cx.grid_sizes += [blocks] * (size > 1)
    return python_int(blocks)


def _thread_number(cx: Context) -> ir.Value:
    """The thread's place in its block, with the fastest axis counted first."""
    geometry = cx.program.geometry
    if isinstance(geometry, ir.Forall):
        return _position(cx, Opcode.THREAD_ID, geometry.rank - 1)
    number, stride = int64(0), 1
    for axis, size in enumerate(geometry.block):
        if size > 1:
            number = cx.op(
                Opcode.ADD, number, cx.op(Opcode.MUL, _position(cx, Opcode.THREAD_ID, axis), stride)
            )
        stride *= size
    return number


@implements(identity.lane_id)
def lane_id(cx: Context) -> Number:
    """The lane's number. Under `forall` it cycles through 32 indices, even where a block is one index."""
    geometry = cx.program.geometry
    if isinstance(geometry, ir.Forall):
        number = cx.op(Opcode.GLOBAL_ID, attribute=geometry.rank - 1)
    else:
        number = _thread_number(cx)
    return python_int(cx.op(Opcode.AND, number, WARP_SIZE - 1))


@implements(identity.warp_id)
def _warp_id(cx: Context) -> Number:
    return python_int(cx.op(Opcode.FLOORDIV, _thread_number(cx), WARP_SIZE))
