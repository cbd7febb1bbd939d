"""The attributes and methods of tiles, grids of tiles and partitioned arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import elementwise, grids, matmul, reductions, scans, shapes, sorting
from inbounds.frontend.tiles.values import BlockPartition, TileGrid
from inbounds.frontend.values import AnyTile, Builtin, python_int
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar

OF_PARTITION = "index", "tile_shape", "load", "store"


def of_tile(cx: Context, tile: AnyTile, name: str) -> Any:
    if name == "T":
        return shapes.transposed(cx, tile)
    if name == "sort":
        cx.fail("a tile is a value, so it cannot be sorted in place; write `t = np.sort(t)`")
    if name in _METHODS:
        return Builtin(functools.partial(_METHODS[name], tile))
    return {
        "size": math.prod(tile.shape),
        "shape": tile.shape,
        "ndim": len(tile.shape),
        "dtype": tile.type,
    }.get(name)


def _astype(tile: AnyTile, cx: Context, dtype: Any) -> AnyTile:
    type = numbers.element_type(cx, dtype)
    if not isinstance(type, Scalar):
        cx.fail(f"a tile holds numbers, not {type}")
    return elementwise.converted(cx, tile, type)


_METHODS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(reductions.reduce, name) for name in ("sum", "min", "max")},
    **{f"arg{name}": functools.partial(reductions.locate, name) for name in ("min", "max")},
    **dict.fromkeys(("ravel", "flatten"), lambda tile, cx: shapes.reshape(tile, cx, -1)),
    "argsort": lambda tile, cx, axis=-1: sorting.sort(True, cx, tile, axis),
    "astype": _astype,
    "cumprod": functools.partial(scans.cumulative, Opcode.MUL),
    "cumsum": functools.partial(scans.cumulative, Opcode.ADD),
    "reshape": shapes.reshape,
    "shared": matmul.keep_in_shared,
}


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
