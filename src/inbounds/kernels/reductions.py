"""Sums, minima and maxima, in an order that depends only on the shape."""

import math
from typing import Any, Literal

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.precision import dtype_of, sum_type
from inbounds.kernels.tiling import next_power_of_2, require_shape
from inbounds.kernels.workspace import Workspace

_TILE, _PER_THREAD, _COLUMNS = 4096, 16, 128
_LONG_ROW = 1 << 20  # From here on, tiles twice as large are quicker.
# The blocks to aim for along axis 0 and axis 1. They are constants, so that no device changes the order.
_ENOUGH_BLOCKS = 2048, 16384


@ib.mutates("out")
def reduce(
    out: ib.Array,
    x: ib.Array,
    how: Literal["sum", "min", "max"] = "sum",
    axis: int = -1,
    workspace: Workspace | None = None,
) -> None:
    """Reduces a matrix along an axis, or a vector to the one element of `out`. `min` and `max` skip NaNs.

    Integer sums wrap in the type of `out`. Floats are added in f32, or in f64 if `out` or `x` needs it.
    """
    found, result = ib.array_info(x), dtype_of("out", out)
    shape, rank = found.shape, len(found.shape)
    if how not in ("sum", "min", "max") or rank not in (1, 2) or not -rank <= axis < rank:
        raise ValueError(f"cannot take the {how!r} along axis {axis} of an array of shape {shape}")
    axis = 1 if rank == 1 else axis % 2
    length, lines = (shape[0], 1) if rank == 1 else (shape[axis], shape[1 - axis])
    require_shape((lines,), out=out)
    if how != "sum" and not length:
        raise ValueError(f"an axis without elements has no {how}")
    if how != "sum" and result.kind in "biu" and not np.can_cast(found.dtype, result):
        raise TypeError(f"`out` is of {result}, which cannot hold every {how} of {found.dtype}")
    wide = ib.i32 if how != "sum" and result.kind == "b" else sum_type(result, "x", found.dtype)

    tile = 2 * _TILE if axis and length >= _LONG_ROW else _TILE
    across = min(next_power_of_2(lines), _COLUMNS if axis == 0 else max(tile // next_power_of_2(length), 1))
    along, launch = tile // across, _reduce.tiled(tile // _PER_THREAD)
    parts = min(-(-length // (4 * along)), _ENOUGH_BLOCKS[axis] * across // max(lines, 1))
    if parts > 1:  # There are too few lines to keep every block busy, so each is first reduced in parts.
        require_disjoint({"out": out}, {"x": x})
        workspace = workspace or Workspace()
        partial = workspace.empty("partial results", (parts, lines), wide.dtype, found.device)
        launch(ib.partition(partial, across), x, how, axis, along, parts, wide)
        x, axis, across = partial, 0, min(across, 16)
        along = tile // across
    launch(ib.partition(out, across), x, how, axis, along, 1, wide)


@ib.function
def _identity(how: ib.Const, dtype: ib.Const) -> ib.Const:
    if how == "sum":
        return 0
    if dtype.is_float:
        return math.inf if how == "min" else -math.inf
    return dtype.max if how == "min" else dtype.min


@ib.kernel(strict=True)
def _reduce(
    out: Any, x: ib.Array, how: ib.Const, axis: ib.Const, along: ib.Const, parts: int, dtype: ib.Const
) -> None:
    """Reduces some rows or columns in each block, which takes every `parts`-th tile along them."""
    ib.require(parts > 0)
    (across,), (*part, line) = out.tile_shape, out.index
    shape, padding = (across, along) if axis else (along, across), _identity(how, x.dtype)
    if x.ndim == 1:
        tiles = ib.tiles(x, along, padding)
    else:
        tiles = ib.tiles(x, shape, padding)[line, :] if axis else ib.tiles(x, shape, padding)[:, line]
    total = ib.tile.full(shape, _identity(how, dtype), dtype)
    for index in range(part[0] if part else 0, len(tiles), parts):
        tile = dtype(tiles[index])
        total = total + tile if how == "sum" else min(total, tile) if how == "min" else max(total, tile)
    out.store(total.sum(axis) if how == "sum" else total.min(axis) if how == "min" else total.max(axis))
