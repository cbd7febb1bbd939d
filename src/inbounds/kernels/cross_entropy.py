"""The cross-entropy of logits and class labels, and its gradient. A row may have any length."""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.precision import dtype_of, float_type, require_statistics
from inbounds.kernels.tiling import next_power_of_2, require_shape, shape_of, tile_for

_TILE, _PER_THREAD = 4096, 16
_TILES_IN_FLIGHT = 8  # The loads of this many tiles of a row overlap.
_MIN_STEP, _MAX_STEP = 128, 1024
# The lowest finite numbers. Unlike -inf, they can be subtracted from themselves.
_LOWEST_F32, _LOWEST_F64 = (float(np.finfo(each).min) for each in (np.float32, np.float64))


@ib.mutates("loss", "logsumexp")
def cross_entropy(
    loss: ib.Array, logsumexp: ib.Array, logits: ib.Array, labels: ib.Array, ignore: int = -100
) -> None:
    """Writes each row's loss, which is 0 if its label is `ignore`, and its `logsumexp` for the gradient."""
    rows, classes = shape_of("logits", logits, 2)
    require_shape((rows,), loss=loss, logsumexp=logsumexp, labels=labels)
    _require_integers(labels)
    real = float_type(loss=loss, logsumexp=logsumexp, logits=logits)
    step = min(max(next_power_of_2(classes // (2 * _TILES_IN_FLIGHT)), _MIN_STEP), _MAX_STEP)
    launch = _cross_entropy.tiled(step // 4)
    launch(ib.partition(loss, 1), ib.partition(logsumexp, 1), logits, labels, ignore, step, real)


@ib.mutates("dlogits")
def cross_entropy_backward(
    dlogits: ib.Array,
    dloss: ib.Array,
    logsumexp: ib.Array,
    logits: ib.Array,
    labels: ib.Array,
    ignore: int = -100,
) -> None:
    """Writes the gradient of the logits. `dloss` has one for each row, which is 1 / rows for a mean loss."""
    shape = shape_of("logits", logits, 2)
    require_shape(shape, dlogits=dlogits)
    require_shape(shape[:1], dloss=dloss, logsumexp=logsumexp, labels=labels)
    _require_integers(labels)
    real = float_type(dlogits=dlogits, dloss=dloss, logsumexp=logsumexp, logits=logits)
    require_statistics(logits, logsumexp=logsumexp)
    partition = ib.partition(dlogits, tile_for(shape, _TILE))
    _cross_entropy_backward.tiled(_TILE // _PER_THREAD)(
        partition, dloss, logsumexp, logits, labels, ignore, real
    )


def _require_integers(labels: ib.Array) -> None:
    if (dtype := dtype_of("labels", labels)).kind not in "biu":
        raise TypeError(f"`labels` must hold integers, not {dtype}")


@ib.function
def _online_logsumexp(tiles: Any, maxima: Any, sums: Any) -> Any:
    """Adds tiles to running maxima and sums of `exp(logit - maximum)`, which shrink as the maxima grow."""
    new_maxima = max(maxima, *tiles)
    sums = sums * math.exp(maxima - new_maxima)
    for tile in tiles:
        sums += math.exp(tile - new_maxima)
    return new_maxima, sums


@ib.kernel(strict=True, fast_math=True)
def _cross_entropy(
    loss: Any, logsumexp: Any, logits: ib.Array, labels: ib.Array, ignore: int, step: ib.Const, real: ib.Const
) -> None:
    row, label = logits[loss.index[0]], labels[loss.index[0]]
    # Each element of the tile keeps its own maximum, so that the loop needs no barrier.
    maxima = ib.tile.full(step, _LOWEST_F64 if real.bits == 64 else _LOWEST_F32, real)
    sums = ib.tile.zeros(step, real)
    tiles = ib.tiles(row, step, -math.inf)
    for group in range(len(tiles) // _TILES_IN_FLIGHT):
        places = tuple(min(len(tiles) - 1, group * _TILES_IN_FLIGHT + k) for k in range(_TILES_IN_FLIGHT))
        maxima, sums = _online_logsumexp(tuple(real(tiles[at]) for at in places), maxima, sums)
    for k in range(len(tiles) % _TILES_IN_FLIGHT):
        maxima, sums = _online_logsumexp((real(tiles[len(tiles) - 1 - k]),), maxima, sums)
    maximum = maxima.max()
    excess, row_loss = math.log((sums * math.exp(maxima - maximum)).sum()), real(0)
    if label != ignore and 0 <= label < len(row):
        # `abs` keeps fast math from adding `excess` to `maximum` first, where large logits would absorb it.
        row_loss = abs(maximum - real(row[label])) + excess
    else:
        assert label == ignore, f"the label {label} is not one of {len(row)} classes"
    logsumexp.store(maximum + excess)
    loss.store(row_loss)


@ib.kernel(strict=True, fast_math=True)
def _cross_entropy_backward(
    dlogits: Any,
    dloss: ib.Array,
    logsumexp: ib.Array,
    logits: ib.Array,
    labels: ib.Array,
    ignore: int,
    real: ib.Const,
) -> None:
    (rows, step), (i, j) = dlogits.tile_shape, dlogits.index
    tile = real(ib.tiles(logits, dlogits.tile_shape)[i, j])
    grad, total, label = tuple(ib.tiles(each, rows)[i][:, None] for each in (dloss, logsumexp, labels))
    is_label = ib.tile.arange(step) == ib.i32(min(max(label - j * step, -1), step))
    dlogits.store(ib.tile.where(label == ignore, 0, grad * (math.exp(tile - total) - real(is_label))))
