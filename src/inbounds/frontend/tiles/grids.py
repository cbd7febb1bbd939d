"""An array as a grid of tiles. A subscript has one check for each axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import threads, transfers
from inbounds.frontend.tiles.values import TileGrid
from inbounds.frontend.values import View, describe, known
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, Scalar


def of_array(cx: Context, array: Any, shape: Any, padding: Any = 0) -> TileGrid:
    """Implements `ib.tiles`."""
    view, tile = memory.as_view(cx, array), threads.as_shape(cx, shape)
    if (
        not (isinstance(view, View) and isinstance(view.element, Scalar))
        or view.pointer.type is Pointer.LOCAL
    ):
        cx.fail(f"tiles come from an argument, a table or a shared array of numbers, not {describe(view)}")
    if len(tile) > len(view.shape):
        cx.fail(f"{describe(view)} has no tiles of shape {tile}")
    sizes = (1,) * (len(view.shape) - len(tile)) + tile
    plain = View(view.pointer, view.element, view.shape, view.strides)
    return padded(cx, TileGrid(plain, sizes, len(tile), tuple(range(len(sizes))), array=plain), padding)


def padded(cx: Context, grid: TileGrid, padding: Any) -> TileGrid:
    if not isinstance(value := known(padding), int | float):
        cx.fail(f"the padding must be a number known at compile time, not {describe(padding)}")
    assert isinstance(grid.view.element, Scalar)
    numbers.adapt(cx, value, grid.view.element)
    return dataclasses.replace(grid, padding=value)


def counts(cx: Context, grid: TileGrid) -> list[ir.Value]:
    """The number of tiles along each open axis.

    It is computed in a way that cannot wrap, because a check's limit must not be negative.
    """
    extents, sizes = grid.view.shape, grid.sizes
    return [
        cx.op(Opcode.ADD, cx.op(Opcode.FLOORDIV, cx.op(Opcode.SUB, extents[axis], 1), sizes[axis]), 1)
        if sizes[axis] > 1
        else extents[axis]
        for axis in grid.open_axes
    ]


def moved(cx: Context, grid: TileGrid, axis: int, first: ir.Value, end: ir.Value | None = None) -> TileGrid:
    """The grid from tile `first` to tile `end` of an axis. Without an `end`, it is indexed at `first`."""
    view, size = grid.view, grid.sizes[axis]
    start, shape = cx.op(Opcode.MUL, first, size), list(view.shape)
    if end is not None:  # `end * size` would wrap if the extent were within a tile of 2**63.
        last = cx.op(Opcode.MUL, cx.op(Opcode.SUB, end, 1), size)
        shape[axis] = cx.op(Opcode.ADD, cx.op(Opcode.MIN, cx.op(Opcode.SUB, shape[axis], size), last), size)
    shape[axis] = cx.op(Opcode.MAX, cx.op(Opcode.SUB, shape[axis], start), 0)
    pointer = memory.advance(cx, view.pointer, start, view.strides[axis])
    open_axes = tuple(each for each in grid.open_axes if each != axis or end is not None)
    return dataclasses.replace(
        grid, view=View(pointer, view.element, tuple(shape), view.strides), open_axes=open_axes
    )


def narrow(cx: Context, grid: TileGrid, items: Sequence[Any], subject: str) -> TileGrid:
    """Applies checked indices and slices to a grid's open axes."""
    shape = counts(cx, grid)
    if len(items) > len(shape):
        cx.fail(f"too many indices: `{subject}` is {describe(grid)}")
    for place, (axis, item) in enumerate(zip(grid.open_axes, items, strict=False)):
        if not isinstance(item, slice):
            index = memory.checked_index(cx, item, shape, place, subject)
            threads.require_uniform(cx, index)
            grid = moved(cx, grid, axis, index)
        elif item.step is not None:
            cx.fail("a slice of tiles has no step")
        elif item != slice(None):
            first, length, _ = memory.checked_slice(cx, item, shape, place, subject)
            threads.require_uniform(cx, first, length)
            grid = moved(cx, grid, axis, first, cx.op(Opcode.ADD, first, length))
    return grid


def read(cx: Context, grid: TileGrid) -> Any:
    """What a subscript evaluates to: a smaller grid, or a loaded tile."""
    if grid.open_axes:
        return grid
    require_uniform_grid(cx, grid)
    return transfers.load(cx, grid)


def write(cx: Context, grid: TileGrid, value: Any) -> None:
    if grid.open_axes:
        cx.fail(f"one tile is assigned at a time, and this is {describe(grid)}; give an index for each axis")
    require_uniform_grid(cx, grid)
    transfers.store(cx, grid, value)


def require_uniform_grid(cx: Context, grid: TileGrid) -> None:
    """Requires all threads of the block to name the same grid."""
    threads.require_uniform(cx, grid.view.pointer, *grid.view.shape, *grid.view.strides)


def range_and_items(cx: Context, grid: TileGrid) -> tuple[list[ir.Value], Any]:
    """The range and the items of a loop over the first open axis.

    Every index is valid, so none is checked.
    """
    bounds = [int64(0), counts(cx, grid)[0], int64(1)]
    return bounds, lambda index: read(cx, moved(cx, grid, grid.open_axes[0], index))
