"""The cross-entropy of logits and class labels, and its gradient. A row may have any length."""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.precision import dtype_of, float_type, require_statistics
from inbounds.kernels.tiling import filling, power_above, require_shape, shape_of

_TILE, _PER_THREAD = 4096, 16
_AT_ONCE = 8  # tiles of a row whose loads are under way together
_LEAST_STEP, _MOST_STEP = 128, 1024
# The lowest finite numbers. Unlike -inf, they can be subtracted from themselves.
_LOWEST_F32, _LOWEST_F64 = (float(np.finfo(each).min) for each in (np.float32, np.float64))


def cross_entropy(
    loss: ib.Array, logsumexp: ib.Array, logits: ib.Array, labels: ib.Array, ignore: int = -100
) -> None:
    """Each row's loss, which is 0 if its label is `ignore`; and its `logsumexp`, for the gradient."""
    rows, classes = shape_of("logits", logits, 2)
    require_shape((rows,), loss=loss, logsumexp=logsumexp, labels=labels)
    _require_integers(labels)
    real = float_type(loss=loss, logsumexp=logsumexp, logits=logits)
    step = min(max(power_above(classes // (2 * _AT_ONCE)), _LEAST_STEP), _MOST_STEP)
    launch = _cross_entropy.tiled(step // 4)
    launch(ib.partition(loss, 1), ib.partition(logsumexp, 1), logits, labels, ignore, step, real)


def cross_entropy_backward(
    dlogits: ib.Array,
    dloss: ib.Array,
    logsumexp: ib.Array,
    logits: ib.Array,
    labels: ib.Array,
    ignore: int = -100,
) -> None:
    """`dloss` has a gradient for each row: 1 / rows, for the mean loss."""
    shape = shape_of("logits", logits, 2)
    require_shape(shape, dlogits=dlogits)
    require_shape(shape[:1], dloss=dloss, logsumexp=logsumexp, labels=labels)
    _require_integers(labels)
    real = float_type(dlogits=dlogits, dloss=dloss, logsumexp=logsumexp, logits=logits)
    require_statistics(logits, logsumexp=logsumexp)
    piece = ib.partition(dlogits, filling(shape, _TILE))
    _cross_entropy_backward.tiled(_TILE // _PER_THREAD)(piece, dloss, logsumexp, logits, labels, ignore, real)


def _require_integers(labels: ib.Array) -> None:
    if (dtype := dtype_of("labels", labels)).kind not in "biu":
        raise TypeError(f"`labels` must hold integers, not {dtype}")


@ib.function
def _take_in(tiles: Any, tops: Any, sums: Any) -> Any:
    """The sums are of `exp(logit - top)`, so they shrink as the tops grow."""
    new_tops = max(tops, *tiles)
    sums = sums * math.exp(tops - new_tops)
    for tile in tiles:
        sums += math.exp(tile - new_tops)
    return new_tops, sums


@ib.kernel(strict=True, fast_math=True)
def _cross_entropy(
    loss: Any, logsumexp: Any, logits: ib.Array, labels: ib.Array, ignore: int, step: ib.Const, real: ib.Const
) -> None:
    row, label = logits[loss.index[0]], labels[loss.index[0]]
    # Each place in the tile has its own greatest logit, so that the loop has no barrier.
    tops = ib.tile.full(step, _LOWEST_F64 if real.bits == 64 else _LOWEST_F32, real)
    sums = ib.tile.zeros(step, real)
    tiles = ib.tiles(row, step, -math.inf)
    for group in range(len(tiles) // _AT_ONCE):
        places = tuple(min(len(tiles) - 1, group * _AT_ONCE + k) for k in range(_AT_ONCE))
        tops, sums = _take_in(tuple(real(tiles[at]) for at in places), tops, sums)
    for k in range(len(tiles) % _AT_ONCE):
        tops, sums = _take_in((real(tiles[len(tiles) - 1 - k]),), tops, sums)
    top = tops.max()
    excess, lost = math.log((sums * math.exp(tops - top)).sum()), real(0)
    if label != ignore and 0 <= label < len(row):
        # `abs` keeps fast math from adding `excess` to `top` first, where large logits would absorb it.
        lost = abs(top - real(row[label])) + excess
    else:
        assert label == ignore, f"the label {label} is not one of {len(row)} classes"
    logsumexp.store(top + excess)
    loss.store(lost)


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
    slope, total, label = tuple(ib.tiles(each, rows)[i][:, None] for each in (dloss, logsumexp, labels))
    is_label = ib.tile.arange(step) == ib.i32(min(max(label - j * step, -1), step))
    dlogits.store(ib.tile.where(label == ignore, 0, slope * (math.exp(tile - total) - real(is_label))))
