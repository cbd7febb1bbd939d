"""Softmax along rows, and its gradient."""

import math
from typing import Any

import inbounds as ib
from inbounds.kernels.precision import float_type
from inbounds.kernels.tiling import require_shape, row_tile, shape_of


@ib.mutates("out")
def softmax(out: ib.Array, x: ib.Array) -> None:
    """Writes the softmax of each row of a matrix."""
    shape = shape_of("x", x, 2)
    require_shape(shape, out=out)
    tile, threads = row_tile(shape[1])
    _softmax.tiled(threads)(ib.partition(out, tile), x, float_type(out=out, x=x))


@ib.mutates("dx")
def softmax_backward(dx: ib.Array, dy: ib.Array, y: ib.Array) -> None:
    """Writes the gradient of softmax. `y` is the output of `softmax`."""
    shape = shape_of("y", y, 2)
    require_shape(shape, dx=dx, dy=dy)
    tile, threads = row_tile(shape[1])
    _softmax_backward.tiled(threads)(ib.partition(dx, tile), dy, y, float_type(dx=dx, dy=dy, y=y))


@ib.kernel(strict=True, fast_math=True)
def _softmax(out: Any, x: ib.Array, real: ib.Const) -> None:
    rows = real(ib.tiles(x, out.tile_shape, -math.inf)[out.index])
    powers: Any = math.exp(rows - rows.max(axis=1, keepdims=True))
    out.store(powers * (1 / powers.sum(axis=1, keepdims=True)))


@ib.kernel(strict=True, fast_math=True)
def _softmax_backward(dx: Any, dy: ib.Array, y: ib.Array, real: ib.Const) -> None:
    grads, probabilities = tuple(real(ib.tiles(each, dx.tile_shape)[dx.index]) for each in (dy, y))
    dx.store(probabilities * (grads - (grads * probabilities).sum(axis=1, keepdims=True)))
