"""Which elements of a tile lie past the edge of the arrays that it comes from.

`AnyTile.extents` has, for each axis, what was left of those arrays. An element of a result is padding only if
it is padding in every operand that comes from an array, so a sum of tiles is as long as the longest.

A slice, a reshape or a gather can leave padding anywhere. Such a tile has an `AnyTile.validity` instead,
which gives a level for each element. It emits its code only when something asks, so it is usually free.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import branches, registers
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo, TileGrid
from inbounds.frontend.values import AnyTile, Extents
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Shape
from inbounds.ir.types import boolean, i32, i64

# The levels of a tile's validity. The greatest wins in an elementwise result.
NO_ARRAY, PADDING, DATA = -1, 0, 1
Validity = Callable[[], AnyTile]
Tile = TypeVar("Tile", bound=AnyTile)


def of_grid(grid: TileGrid) -> Extents:
    """The extents of a grid's first tile."""
    pairs = zip(grid.view.shape[-grid.rank :], grid.tile_shape, strict=True)
    return tuple((extent,) * (size > 1) for extent, size in pairs)


def along(tile: AnyTile, axis: int | None) -> tuple[ir.Value, ...]:
    """The extents of the arrays from which a tile comes, along one axis."""
    return tile.extents[axis] if tile.extents and axis is not None and tile.shape[axis] > 1 else ()


def _combined(tiles: Sequence[AnyTile]) -> Extents:
    """The extents of an elementwise result of tiles that all have one rank."""
    axes = range(len(tiles[0].shape))
    return tuple(tuple(dict.fromkeys(each for tile in tiles for each in along(tile, axis))) for axis in axes)


def lengths(cx: Context, tile: AnyTile) -> Iterator[ir.Value]:
    """Where the padding starts along each axis, or 0 if the tile comes from no array along it."""
    for axis in range(len(tile.shape)):
        yield functools.reduce(functools.partial(cx.op, Opcode.MAX), along(tile, axis) or [int64(0)])


def inherited(cx: Context, result: Tile, operands: Sequence[AnyTile]) -> Tile:
    """Gives an elementwise result the padding that follows from its operands, which have its rank."""
    if not any(each.validity for each in operands):
        return dataclasses.replace(result, extents=_combined(operands), validity=None)
    padded = {each.validity or each: each for each in operands if may_have_padding(each)}.values()
    whole = [each for each in padded if each.shape == result.shape]
    if len(padded) == len(whole) == 1:
        return dataclasses.replace(result, extents=(), validity=whole[0].validity)

    def level(*levels: ir.Value) -> ir.Value:
        """Operands that are broadcast decide only where the others come from no array."""
        own = functools.reduce(functools.partial(cx.op, Opcode.MAX), levels[: len(whole) + 1])
        others = functools.reduce(functools.partial(both, cx), levels[len(whole) + 1 :], int32(NO_ARRAY))
        return cx.select(cx.op(Opcode.EQ, own, NO_ARRAY), others, own)

    def compute() -> AnyTile:
        parts = [validity(cx, each) for each in (*whole, *(each for each in padded if each not in whole))]
        return registers.zipped(cx, level, [registers.splat(result.shape, int32(NO_ARRAY)), *parts])

    return dataclasses.replace(result, extents=(), validity=compute)


def both(cx: Context, a: ir.Value, b: ir.Value) -> ir.Value:
    """The level of an element that is padding if either of two is."""
    is_padding = cx.op(Opcode.EQ, cx.op(Opcode.MUL, a, b), PADDING)
    return cx.select(is_padding, int32(PADDING), cx.op(Opcode.MAX, a, b))


def may_have_padding(tile: AnyTile) -> bool:
    return tile.has_validity or any(along(tile, axis) for axis in range(len(tile.shape)))


def moved(cx: Context, tile: AnyTile, move: Callable[[AnyTile], AnyTile]) -> Validity | None:
    """The validity of the result of an operation that moves a tile's elements as `move` does its levels."""
    return (lambda: move(validity(cx, tile))) if may_have_padding(tile) else None


def validity(cx: Context, tile: AnyTile) -> AnyTile:
    """The level of each element of any tile."""
    if tile.validity:
        return tile.validity()
    inside = _within_extents(cx, [tile], tile.shape) or registers.splat(tile.shape, ir.Const(boolean, True))
    is_made = branches.all_of(cx, [cx.op(Opcode.EQ, length, 0) for length in lengths(cx, tile)])
    return registers.zipped(
        cx, lambda holds: cx.select(is_made, int32(NO_ARRAY), cx.cast(holds, i32)), [inside]
    )


def mask(cx: Context, tiles: Sequence[AnyTile], shape: Shape) -> AnyTile | None:
    """A tile that is true where none of the tiles has padding, or None if they are known to have none."""
    inside = _within_extents(cx, [tile for tile in tiles if not tile.validity], shape)
    if not (levels := [tile.validity() for tile in tiles if tile.validity]):
        return inside

    def is_data(holds: ir.Value, *levels: ir.Value) -> ir.Value:
        return branches.all_of(cx, [holds, *(_is_not_padding(cx, level) for level in levels)])

    return registers.zipped(cx, is_data, [inside or registers.splat(shape, ir.Const(boolean, True)), *levels])


def _is_not_padding(cx: Context, level: ir.Value) -> ir.Value:
    """A level that was cast from a condition gives that condition, from which the prover can learn."""
    code, args = cx.arithmetic.get(level, (None, ()))
    return args[0] if code is Opcode.CAST and args[0].type is boolean else cx.op(Opcode.NE, level, PADDING)


def as_data(tile: Tile) -> Tile:
    """The same elements, none of which counts as padding."""
    return dataclasses.replace(tile, extents=(), validity=None)


def _within_extents(cx: Context, tiles: Sequence[AnyTile], shape: Shape) -> LazyTile | None:
    limits = [
        (axis, cx.select(cx.op(Opcode.EQ, length, 0), int64(shape[axis]), length))
        for tile in tiles
        for axis, length in enumerate(lengths(cx, tile))
        if (known := constant(length)) is None or 0 < known < shape[axis]
    ]

    def is_inside(at: Coordinates, memo: Memo) -> ir.Value:
        return branches.all_of(
            cx, [cx.op(Opcode.LT, cx.cast(at[axis], i64), limit) for axis, limit in limits]
        )

    return LazyTile(shape, boolean, is_inside) if limits else None
