"""The attributes and methods of tiles, grids of tiles and partitioned arguments."""

from __future__ import annotations

import functools
from typing import Any

from inbounds.frontend import calls, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import grids, products, reductions, shapes
from inbounds.frontend.tiles.kinds import Piece, TileGrid
from inbounds.frontend.values import AnyTile, Method, python_int

OF_PIECE = "index", "tile_shape", "load", "store"


def of_tile(cx: Context, tile: AnyTile, name: str) -> Any:
    if name == "T":
        return shapes.transposed(cx, tile)
    if name in ("sum", "min", "max"):
        return Method(functools.partial(reductions.reduce, name, tile))
    return {
        "shape": tile.shape,
        "ndim": len(tile.shape),
        "dtype": tile.type,
        "astype": Method(lambda cx, dtype: calls.call(cx, numbers.element_type(cx, dtype), [tile], {})),
        "shared": Method(functools.partial(products.keep_in_shared, tile)),
    }.get(name)


def of_grid(cx: Context, grid: TileGrid, name: str) -> Any:
    if name == "shape":
        return tuple(map(python_int, grids.counts(cx, grid)))
    return {"tile_shape": grid.tile_shape, "dtype": grid.view.element}.get(name)


def of_piece(piece: Piece, name: str) -> Any:
    return {
        "index": tuple(map(python_int, piece.index)),
        "tile_shape": piece.tile.tile_shape,
        "load": Method(lambda cx, padding=0: grids.read(cx, grids.padded(cx, piece.tile, padding))),
        "store": Method(lambda cx, tile: grids.write(cx, piece.tile, tile)),
    }.get(name)
