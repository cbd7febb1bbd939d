"""Traces a tile back to the argument of which it is a rectangle, so that hardware can copy it in bulk."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles.values import TileGrid
from inbounds.ir import nodes as ir
from inbounds.ir.dataflow import same
from inbounds.ir.ops import Opcode
from inbounds.ir.staging import TileSource
from inbounds.ir.tiles import SwizzledMatrix
from inbounds.ir.types import i32, i64

_MOST_AXES = 5  # of a bulk copy, which takes two more for a clipped tile


def find(cx: Context, grid: TileGrid, matrix: SwizzledMatrix) -> tuple[TileSource, Sequence[ir.Value]] | None:
    """Finds the argument of which a grid's first tile is a rectangle, and the operands of its STAGE.

    The tile's address must come from the argument's by steps along the argument's own axes.
    """
    pointer, steps = _derivation(cx, grid.view.pointer)
    whole = cx.arguments.get(pointer)
    if not (whole and whole.element is grid.view.element and grid.array):
        return None

    def axis_of(stride: ir.Value) -> int | None:
        found = [axis for axis, own in enumerate(whole.strides) if same(own, stride)]
        return found[0] if len(found) == 1 else None

    own = [axis_of(each) for each in grid.view.strides[::-1][: 1 + (matrix.rows > 1)]]
    axes = [axis for axis in own if axis is not None]
    if len(set(axes)) < len(own) or any(axis_of(stride) is None for _, stride in steps):
        return None
    # Subscripts of a grid cut between tiles, so only the array from which it was made can clip one.
    shifted = {axis_of(stride) for _, stride in _derivation(cx, grid.array.pointer)[1]}
    are_whole = [
        axis not in shifted and same(whole.shape[axis], extent)
        for axis, extent in zip(axes, grid.array.shape[::-1], strict=False)
    ]
    is_clipped = not are_whole[-1]
    if not are_whole[0] or len(whole.shape) + 2 * is_clipped > _MOST_AXES:
        return None

    axes += [axis for axis in reversed(range(len(whole.shape))) if axis not in axes]
    corner: dict[int | None, ir.Value] = dict.fromkeys(axes, int64(0))
    for index, stride in steps:
        corner[axis_of(stride)] = cx.op(Opcode.ADD, corner[axis_of(stride)], cx.cast(index, i64))
    rows = cx.op(Opcode.MIN, grid.view.shape[-2], matrix.rows) if is_clipped else int64(matrix.rows)
    extents, strides = (tuple(values[axis] for axis in axes) for values in (whole.shape, whole.strides))
    return TileSource(pointer, extents, strides, is_clipped), [
        cx.cast(each, i32) for each in (rows, *corner.values())
    ]


def name_of(cx: Context, grid: TileGrid) -> str:
    """What a remark calls a grid's array."""
    pointer = _derivation(cx, grid.view.pointer)[0]
    return f"`{pointer.name}`" if isinstance(pointer, ir.Parameter) else "an array"


def _derivation(cx: Context, pointer: ir.Value) -> tuple[ir.Value, list[Sequence[ir.Value]]]:
    """The earliest pointer from which one is computed, and the index and stride of each step from there."""
    steps = []
    while operands := cx.pointers.get(pointer):
        pointer = operands[0]
        steps.append(operands[1:])
    return pointer, steps
