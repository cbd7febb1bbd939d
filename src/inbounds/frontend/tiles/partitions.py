"""Partitioned arguments: each block sees only its own tile of the array."""

from __future__ import annotations

import dataclasses
import itertools

from inbounds.frontend import views
from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import branches, grids
from inbounds.frontend.tiles.values import BlockPartition
from inbounds.frontend.values import View
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Shape

_BAND, _LEAST_BANDED = 8, 64


def block_partition(cx: Context, whole: View, shape: Shape, name: str) -> BlockPartition:
    """Returns the running block's part of a partitioned argument.

    The launch verifies that there is a block for each tile, and that all partitions have the same grid.
    """
    grid = grids.of_array(cx, whole, shape)
    counts = grids.counts(cx, grid)
    if cx.partition is None:
        wanted = views.size(cx, counts), int64(1), int64(1)
        blocks = [
            cx.op(Opcode.EQ, cx.op(Opcode.GRID_SIZE, attribute=axis), each)
            for axis, each in enumerate(wanted)
        ]
        _require(cx, blocks, f"one block for each tile of {name}, as .tiled(threads) gives")
        cx.partition = name, counts, _index(cx, counts, len(shape) > 1 and shape[-2] >= _LEAST_BANDED)
    first, theirs, index = cx.partition
    pairs = itertools.zip_longest(counts, theirs, fillvalue=int64(1))
    if name != first:
        _require(
            cx,
            [cx.op(Opcode.EQ, *pair) for pair in pairs],
            f"as many tiles of {name} as of {first} along each axis",
        )

    own = (*index, *[int64(0)] * len(counts))[: len(counts)]
    # The prover tries the first operand first, and the other could use up its steps.
    own = tuple(
        cx.op(Opcode.MIN, cx.op(Opcode.SUB, count, 1), at) for at, count in zip(own, counts, strict=True)
    )
    for axis, at in enumerate(own):
        grid = grids.moved(cx, grid, axis, at)
    extents = tuple(
        cx.op(Opcode.MIN, extent, size) for extent, size in zip(grid.view.shape, grid.sizes, strict=True)
    )
    grid = dataclasses.replace(grid, view=dataclasses.replace(grid.view, shape=extents))
    rank = grid.rank
    return BlockPartition(grid.view.pointer, whole.element, extents[-rank:], whole.strides[-rank:], grid, own)


def _require(cx: Context, conditions: list[ir.Value], what: str) -> None:
    cx.check(branches.all_of(cx, conditions), cx.site(ir.Failure.REQUIREMENT, detail=what))


def _index(cx: Context, counts: list[ir.Value], in_bands: bool) -> list[ir.Value]:
    """The grid index of this block's tile.

    Blocks go row by row. With `in_bands` they go down bands of rows, so that the blocks of a matrix product
    that run together share both operands in the cache.
    """
    rest, index = cx.op(Opcode.BLOCK_ID, attribute=0), list[ir.Value]()
    counts = [cx.op(Opcode.MAX, count, 1) for count in counts]
    if in_bands:
        *counts, rows, columns = counts
        rest, within = _divide(cx, rest, cx.op(Opcode.MUL, rows, columns))
        band, within = _divide(cx, within, cx.op(Opcode.MUL, columns, _BAND))
        top = cx.op(Opcode.MUL, band, _BAND)
        column, row = _divide(cx, within, cx.op(Opcode.MIN, cx.op(Opcode.SUB, rows, top), _BAND))
        index = [cx.op(Opcode.MAX, cx.op(Opcode.ADD, top, row), 0), column]
    for count in reversed(counts[1:]):
        rest, at = _divide(cx, rest, count)
        index.insert(0, at)
    return [rest, *index] if counts else index


def _divide(cx: Context, value: ir.Value, divisor: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Divides a block's number, or less, by a count that is at least 1. The clamp keeps it to 32 bits."""
    divisor = cx.op(Opcode.MAX, cx.op(Opcode.MIN, divisor, ir.MAX_GRID[0]), 1)
    return cx.op(Opcode.FLOORDIV, value, divisor), cx.op(Opcode.MOD, value, divisor)
