"""The attributes and methods of tiles, grids of tiles and partitioned arguments."""

from __future__ import annotations

import functools
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import elementwise, grids, matmul, reductions, shapes
from inbounds.frontend.tiles.values import BlockPartition, TileGrid
from inbounds.frontend.values import AnyTile, Builtin, python_int
from inbounds.ir.types import Scalar

OF_PARTITION = "index", "tile_shape", "load", "store"


def of_tile(cx: Context, tile: AnyTile, name: str) -> Any:
    if name == "T":
        return shapes.transposed(cx, tile)
    if name in ("sum", "min", "max"):
        return Builtin(functools.partial(reductions.reduce, name, tile))
    return {
        "shape": tile.shape,
        "ndim": len(tile.shape),
        "dtype": tile.type,
        "astype": Builtin(functools.partial(_astype, tile)),
        "shared": Builtin(functools.partial(matmul.keep_in_shared, tile)),
    }.get(name)


def _astype(tile: AnyTile, cx: Context, dtype: Any) -> AnyTile:
    type = numbers.element_type(cx, dtype)
    if not isinstance(type, Scalar):
        cx.fail(f"a tile holds numbers, not {type}")
    return elementwise.converted(cx, tile, type)


def of_grid(cx: Context, grid: TileGrid, name: str) -> Any:
    if name == "shape":
        return tuple(map(python_int, grids.counts(cx, grid)))
    return {"tile_shape": grid.tile_shape, "dtype": grid.view.element}.get(name)


def of_partition(partition: BlockPartition, name: str) -> Any:
    return {
        "index": tuple(map(python_int, partition.index)),
        "tile_shape": partition.tile.tile_shape,
        "load": Builtin(lambda cx, padding=0: grids.read(cx, grids.padded(cx, partition.tile, padding))),
        "store": Builtin(lambda cx, tile: grids.write(cx, partition.tile, tile)),
    }.get(name)
