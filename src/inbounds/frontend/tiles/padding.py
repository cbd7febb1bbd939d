"""Which elements of a tile lie past the edge of the arrays that it comes from.

`AnyTile.extents` has, for each axis, what was left of those arrays. An element of a result is padding only if
it is padding in every operand that comes from an array, so a sum of tiles is as long as the longest.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import branches
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo, TileGrid
from inbounds.frontend.values import AnyTile, Extents
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Shape
from inbounds.ir.types import boolean, i64


def of_grid(grid: TileGrid) -> Extents:
    """The extents of a grid's first tile."""
    pairs = zip(grid.view.shape[-grid.rank :], grid.tile_shape, strict=True)
    return tuple((extent,) * (size > 1) for extent, size in pairs)


def along(tile: AnyTile, axis: int | None) -> tuple[ir.Value, ...]:
    """The extents of the arrays from which a tile comes, along one axis."""
    return tile.extents[axis] if tile.extents and axis is not None and tile.shape[axis] > 1 else ()


def combined(tiles: Sequence[AnyTile]) -> Extents:
    """The extents of an elementwise result of tiles that all have one rank."""
    axes = range(len(tiles[0].shape))
    return tuple(tuple(dict.fromkeys(each for tile in tiles for each in along(tile, axis))) for axis in axes)


def lengths(cx: Context, tile: AnyTile) -> Iterator[ir.Value]:
    """Where the padding starts along each axis, or 0 if the tile comes from no array along it."""
    for axis in range(len(tile.shape)):
        yield functools.reduce(functools.partial(cx.op, Opcode.MAX), along(tile, axis) or [int64(0)])


def mask(cx: Context, tiles: Sequence[AnyTile], shape: Shape) -> LazyTile | None:
    """A tile that is true where none of the tiles has padding, or None if they are known to have none."""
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
