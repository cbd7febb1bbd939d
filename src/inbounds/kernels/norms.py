"""Layer norm and RMS norm along rows, and their gradients. RMS norm is the same with no mean and no bias."""

import math
from typing import Any

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.hardware import limits
from inbounds.kernels.precision import float_type, require_statistics
from inbounds.kernels.tiling import require_shape, row_tile, shape_of
from inbounds.kernels.workspace import Workspace

_RESIDENT_ELEMENTS = 8192  # In the gradients, a multiprocessor has registers for this many elements.
_FEW_PARTS = 16


@ib.mutates("out", "mean", "rstd")
def layer_norm(
    out: ib.Array, mean: Any, rstd: ib.Array, x: ib.Array, weight: ib.Array, bias: Any, eps: float = 1e-5
) -> None:
    """Normalises each row of `x`, and multiplies by `weight` and adds `bias`, which may be None.

    For the gradient, `mean` gets each row's mean, and `rstd` gets the reciprocal of its standard deviation.
    """
    shape = shape_of("x", x, 2)
    require_shape(shape, out=out)
    require_shape(shape[:1], mean=mean, rstd=rstd)
    require_shape(shape[1:], weight=weight, bias=bias)
    real = float_type(out=out, mean=mean, rstd=rstd, x=x, weight=weight, bias=bias)
    tile, threads = row_tile(shape[1])
    means, scales = (None if each is None else ib.partition(each, tile[0]) for each in (mean, rstd))
    _norm.tiled(threads)(ib.partition(out, tile), means, scales, x, weight, bias, real.dtype.type(eps))


@ib.mutates("out", "rstd")
def rms_norm(out: ib.Array, rstd: ib.Array, x: ib.Array, weight: ib.Array, eps: float = 1e-5) -> None:
    """Divides each row of `x` by its root mean square, and multiplies by `weight`.

    For the gradient, `rstd` gets the reciprocal of each row's root mean square.
    """
    layer_norm(out, None, rstd, x, weight, None, eps)


@ib.mutates("dx", "dweight", "dbias")
def layer_norm_backward(
    dx: ib.Array,
    dweight: ib.Array,
    dbias: Any,
    dy: ib.Array,
    mean: Any,
    rstd: ib.Array,
    x: ib.Array,
    weight: ib.Array,
    workspace: Workspace | None = None,
) -> None:
    """Writes the gradients, from the `mean` and `rstd` that `layer_norm` wrote. `dbias` may be None."""
    rows, columns = shape = shape_of("x", x, 2)
    require_shape(shape, dx=dx, dy=dy)
    require_shape((rows,), mean=mean, rstd=rstd)
    require_shape((columns,), weight=weight, dweight=dweight, dbias=dbias)
    outputs = {"dx": dx, "dweight": dweight, "dbias": dbias}
    inputs = {"dy": dy, "mean": mean, "rstd": rstd, "x": x, "weight": weight}
    real = float_type(**outputs, **inputs)
    require_statistics(x, mean=mean, rstd=rstd)
    require_disjoint(outputs, inputs)
    found, (tile, _) = ib.array_info(x), row_tile(columns)
    per_thread = 8 if found.dtype.itemsize >= 4 else 16
    threads, workspace = min(math.prod(tile) // per_thread, 1024), workspace or Workspace()
    blocks = limits(found.device).multiprocessors * _RESIDENT_ELEMENTS // (threads * per_thread)
    parts = min(-(-rows // tile[0]), max(blocks, 1))
    totals = {"dweight": dweight} if dbias is None else {"dweight": dweight, "dbias": dbias}
    sums = tuple([workspace.empty(name, (parts, columns), real.dtype, found.device) for name in totals])
    partitions = tuple([ib.partition(each, tile[1]) for each in sums])
    _BACKWARD[per_thread].tiled(threads)(partitions, dx, dy, mean, rstd, x, weight, tile[0], max(parts, 1))
    height, width = (_FEW_PARTS, 256) if parts <= _FEW_PARTS else (256, 16)
    _add_parts.tiled(256)(tuple([ib.partition(each, width) for each in totals.values()]), sums, height)


@ib.mutates("dx", "dweight")
def rms_norm_backward(
    dx: ib.Array,
    dweight: ib.Array,
    dy: ib.Array,
    rstd: ib.Array,
    x: ib.Array,
    weight: ib.Array,
    workspace: Workspace | None = None,
) -> None:
    """Writes the gradients, from the `rstd` that `rms_norm` wrote."""
    layer_norm_backward(dx, dweight, None, dy, None, rstd, x, weight, workspace)


@ib.function
def _row_means(tile: Any, x: ib.Array) -> Any:
    return tile.sum(axis=1, keepdims=True) * (1 / tile.dtype(x.shape[1]))


@ib.kernel(strict=True, fast_math=True)
def _norm(out: Any, mean: Any, rstd: Any, x: ib.Array, weight: ib.Array, bias: Any, eps: ib.Number) -> None:
    width = out.tile_shape[1]
    rows = eps.dtype(ib.tiles(x, out.tile_shape)[out.index])
    factors, offsets = ib.tiles(weight, width)[0], 0 if bias is None else ib.tiles(bias, width)[0]
    if mean is not None:
        centre = _row_means(rows, x)
        rows = ib.tile.where(ib.tile.arange(width) < ib.i32(x.shape[1]), rows - centre, 0)
    scale: Any = 1 / math.sqrt(_row_means(rows * rows, x) + eps)
    out.store(rows * scale * factors + offsets)
    if mean is not None:
        mean.store(centre[:, 0])
    rstd.store(scale[:, 0])


def _norm_backward(
    sums: Any,
    dx: ib.Array,
    dy: ib.Array,
    mean: Any,
    rstd: ib.Array,
    x: ib.Array,
    weight: ib.Array,
    height: ib.Const,
    parts: int,
) -> None:
    """A block takes every `parts`-th tile of rows, and adds up its own part of the parameters' gradients."""
    ib.require(parts > 0)
    shape, real = (height, sums[0].tile_shape[0]), sums[0].dtype
    factors = ib.tiles(weight, shape[1])[0]
    inputs, grads = ib.tiles(x, shape)[:, 0], ib.tiles(dy, shape)[:, 0]
    dweight = dbias = ib.tile.zeros(shape, real)
    for i in range(sums[0].index[0], len(inputs), parts):
        rows, grad, scale = real(inputs[i]), real(grads[i]), ib.tiles(rstd, height)[i][:, None]
        normal = (rows if mean is None else rows - ib.tiles(mean, height)[i][:, None]) * scale
        weighted = grad * factors
        mean_grad = 0 if mean is None else _row_means(weighted, x)
        ib.tiles(dx, shape)[i, 0] = (weighted - mean_grad - normal * _row_means(weighted * normal, x)) * scale
        dweight, dbias = dweight + grad * normal, dbias + grad
    for partition, total in zip(sums, (dweight, dbias), strict=False):
        partition.store(total.sum(axis=0))


# There is a kernel for each number of elements per thread, and each element needs 8 registers.
_BACKWARD = {n: ib.kernel(_norm_backward, strict=True, fast_math=True, max_registers=8 * n) for n in (8, 16)}


@ib.kernel(strict=True)
def _add_parts(totals: Any, sums: Any, height: ib.Const) -> None:
    shape = height, totals[0].tile_shape[0]
    for partition, parts in zip(totals, sums, strict=True):
        total = ib.tile.zeros(shape, parts.dtype)
        for tile in ib.tiles(parts, shape)[:, partition.index[0]]:
            total += tile
        partition.store(total.sum(axis=0))
