"""Fused attention, which never stores the matrix of scores."""

import math
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.attention_tiles import (
    LOG2_E,
    describe_problem,
    masked,
    sequences,
    visible_tiles,
)
from inbounds.kernels.precision import Precision, float_type
from inbounds.kernels.tiling import require_shape

_LEAST_FACTOR, _EXACT_SHIFT = 1e-30, 2.0**24
_LN_2, _ONE_ULP = math.log(2), 0.75 * 2.0**-23  # This part of an f32 rounds to its last place.
_TALL = 256, 64


@ib.mutates("out", "logsumexp")
def attention(
    out: ib.Array,
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    causal: bool = False,
    scale: float | None = None,
    *,
    precision: Precision = "ieee",
    logsumexp: ib.Array | None = None,
    query_offsets: ib.Array | None = None,
    key_offsets: ib.Array | None = None,
) -> None:
    """Computes `out = softmax(q @ k.T * scale) @ v` for arrays of shape (batch, heads, length, width).

    `k` and `v` may have fewer heads, each of which serves a group of consecutive heads of `q`. `scale` is
    1 / sqrt(width) by default. With `causal`, query i sees only keys 0 to i. A query that sees no key gives
    zeros. `precision` is that of `matmul`. `logsumexp`, of shape (batch, heads, length), gets the statistic
    that `attention_backward` needs.

    With offsets, the arrays are (tokens, heads, width) and `logsumexp` is (heads, tokens). Sequence s has the
    tokens from `offsets[s]` up to `offsets[s + 1]`, and `causal` aligns its last query with its last key.
    """
    offsets = query_offsets, key_offsets
    problem = describe_problem(q, k, v, causal, scale, precision, offsets)
    require_shape(problem.shape, out=out)
    require_shape(problem.statistics_shape, logsumexp=logsumexp)
    float_type(out=out, logsumexp=logsumexp)
    if not math.prod(problem.shape):
        return
    # With narrow heads the softmax takes longer than the products, and more warps hide it better.
    is_tall = problem.width <= 64 and not causal and query_offsets is None and problem.fills(_TALL[0])
    rows, step = problem.tile(held=1, on_hopper=_TALL if is_tall else (128, 128))
    # The kernel takes maxima before it scales the scores, so its factor is positive.
    factor = max(LOG2_E * abs(problem.scale), _LEAST_FACTOR)
    inputs = q, k, v, problem.group, factor, problem.scale < 0, bool(causal), step, precision
    if query_offsets is None:
        statistics = None if logsumexp is None else ib.partition(logsumexp, (rows,))
        _attention.tiled(2 * rows)(problem.partition(out, rows), statistics, *inputs)
        return
    if logsumexp is not None:
        others = {"q": q, "k": k, "v": v, "query_offsets": query_offsets, "key_offsets": key_offsets}
        require_disjoint({"logsumexp": logsumexp}, others)
    _packed_attention.tiled(2 * rows)(problem.partition(out, rows), logsumexp, offsets, *inputs)


@ib.function
def _attend(
    queries: Any,
    k: ib.Array,
    v: ib.Array,
    diagonal: Any,
    factor: float,
    is_negated: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> tuple[Any, Any]:
    """Returns the results and the log-sum-exps of a tile of queries.

    It computes an online softmax, which rescales each row's sums whenever the row's maximum grows.
    """
    rows, first = queries.shape[0], ib.i32(0)
    total, row_sum = ib.tile.zeros(queries.shape, ib.f32), ib.tile.zeros((rows, 1), ib.f32)
    row_max = ib.tile.full((rows, 1), ib.f32.min, ib.f32)  # It is finite, so a row of no keys makes no NaN.
    coarse = ib.f32(math.exp2(np.floor(math.log2(factor))))
    for key, value in ib.tile.pipeline(*visible_tiles(k, v, queries.shape, step, diagonal)):
        scores = ib.matmul(queries, key.T, precision=precision)
        scores = masked(-scores if is_negated else scores, first, len(k), diagonal, -math.inf)
        new_max = max(row_max, scores.max(axis=1, keepdims=True))
        powers = _powers(scores, new_max, factor, coarse)
        rescale = math.exp2((row_max - new_max) * factor)
        row_sum = row_sum * rescale + powers.sum(axis=1, keepdims=True)
        total = ib.matmul(v.dtype(powers), value, total * rescale, precision)
        row_max, first = new_max, first + step
    # The greatest power is not quite 1. It counts as the product rounded it, so a lone key gives its value.
    is_empty, peak = row_sum == 0, _powers(row_max, row_max, factor, coarse)
    weight = row_sum + (ib.f32(v.dtype(peak)) - peak)
    shift, excess = ib.tile.where(is_empty, 0.0, row_max * factor), math.log2(row_sum / peak)
    logsumexp = ib.tile.where(is_empty, -math.inf, _natural_sum(shift, excess))
    return total * ib.tile.where(is_empty, 0.0, 1 / weight), logsumexp.ravel()


@ib.function
def _powers(scores: Any, row_max: Any, factor: float, coarse: ib.f32) -> Any:
    """Returns `2 ** ((scores - row_max) * factor)`, but for the rounding of each row's shift.

    That of a huge shift would overflow the powers, so its factor is `coarse`, a power of two. The change is
    less than the rounding of scores so large.
    """
    slope = ib.tile.where(abs(row_max * factor) < _EXACT_SHIFT, ib.f32(factor), coarse)
    return math.exp2(ib.fma(scores, slope, -max(row_max * slope, ib.f32.min)))


@ib.function
def _natural_sum(shift: Any, excess: Any) -> Any:
    """Returns the sum of two logarithms to base 2 as a natural one, rounded down.

    So the gradients, which cut shares to 1, find exactly 1 for a lone key however large its score is.
    """
    nearest = ib.fma(shift, _LN_2, excess * _LN_2)
    is_above = ib.fma(nearest, LOG2_E, -shift) > excess
    return ib.tile.where(is_above, nearest - abs(nearest) * _ONE_ULP, nearest)


@ib.kernel(strict=True, fast_math=True)
def _attention(
    out: Any,
    logsumexp: Any,
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    group: int,
    factor: float,
    is_negated: ib.Const,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    ib.require(group > 0)
    batch, head, i, _ = out.index
    queries = ib.tiles(q, out.tile_shape)[batch, head, i, 0].shared()
    diagonal = i * out.tile_shape[0] if causal else None
    keys, values = k[batch, head // group], v[batch, head // group]
    results, statistics = _attend(queries, keys, values, diagonal, factor, is_negated, step, precision)
    out.store(results)
    if logsumexp is not None:
        logsumexp.store(statistics)


@ib.kernel(fast_math=True)
def _packed_attention(
    out: Any,
    logsumexp: Any,
    offsets: tuple[Any, ...],
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    group: int,
    factor: float,
    is_negated: ib.Const,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    (rows, _, width), (i, head, _), (of_queries, of_keys) = out.tile_shape, out.index, sequences(offsets)
    top, bottom = i * rows, i * rows + len(out)
    if not of_queries.cover(bottom):
        out.store(0)
        if logsumexp is not None:
            ib.tiles(logsumexp, rows)[head, i] = -math.inf
        ib.barrier()
    for sequence in range(*of_queries.overlapping(top, bottom)):
        start, end = of_queries.clipped(sequence, top, bottom)
        if start < end:
            queries = ib.tiles(q[start:, head], (rows, width))[0, 0].shared()
            keys, values = (
                of_keys.rows(k[:, head // group], sequence),
                of_keys.rows(v[:, head // group], sequence),
            )
            diagonal = len(keys) - (of_queries.end(sequence) - start) if causal else None
            results, statistics = _attend(
                queries, keys, values, diagonal, factor, is_negated, step, precision
            )
            ib.tiles(out[start - top : end - top, 0], (rows, width))[0, 0] = results
            if logsumexp is not None:
                ib.tiles(logsumexp[head, start:end], rows)[0] = statistics
