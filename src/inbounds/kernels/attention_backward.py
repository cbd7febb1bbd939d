"""The gradients of attention. Each element is summed by one block, so every run gives the same bits.

With `p` the softmax of the scores, their gradient is `p * (dout @ v.T - delta)`, where `delta` is the sum of
`dout * out` along each row. One kernel finds `delta` and `shift`, which is the log-sum-exp to base 2,
one `dk` and `dv`, and one `dq`. Their `factor` is the scale for powers of 2.
"""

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
from inbounds.kernels.precision import Precision, float_type, require_factors, require_statistics
from inbounds.kernels.tiling import require_shape
from inbounds.kernels.workspace import Workspace

_STATISTICS_ROWS, _ALIGNED = 32, 4  # Rows of 16 bytes can be copied in bulk.


@ib.mutates("dq", "dk", "dv")
def attention_backward(
    dq: ib.Array,
    dk: ib.Array,
    dv: ib.Array,
    dout: ib.Array,
    out: ib.Array,
    logsumexp: ib.Array,
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    precision: Precision = "ieee",
    query_offsets: ib.Array | None = None,
    key_offsets: ib.Array | None = None,
    workspace: Workspace | None = None,
) -> None:
    """Computes the gradients of `attention`, from that call's arguments and results.

    `dout`, `q`, `k` and `v` have one type. Tokens that are in no sequence get zeros.
    """
    offsets = query_offsets, key_offsets
    problem = describe_problem(q, k, v, causal, scale, precision, offsets)
    require_shape(problem.shape, dq=dq, dout=dout, out=out)
    require_shape(problem.key_shape, dk=dk, dv=dv)
    require_shape(problem.statistics_shape, logsumexp=logsumexp)
    require_factors(q=q, v=v, dout=dout)
    float_type(dq=dq, dk=dk, dv=dv, out=out, logsumexp=logsumexp)
    require_statistics(q, logsumexp=logsumexp)
    inputs = {"dout": dout, "out": out, "logsumexp": logsumexp, "q": q, "k": k, "v": v}
    if is_packed := query_offsets is not None:
        inputs |= {"query_offsets": query_offsets, "key_offsets": key_offsets}
    require_disjoint({"dq": dq, "dk": dk, "dv": dv}, inputs)

    *heads, length = problem.statistics_shape
    shape, workspace = (*heads, length + -length % _ALIGNED), workspace or Workspace()
    statistics = [workspace.empty(name, shape, "f4", problem.device) for name in ("shift", "delta")]
    rows, step = problem.tile(held=2, on_hopper=(128, 64))
    arrays = (q, dout, *statistics), k, v, *([offsets] if is_packed else [])
    args = *arrays, problem.group, LOG2_E * problem.scale, bool(causal), step, precision
    if math.prod(problem.shape):
        partitions = tuple(ib.partition(each, (_STATISTICS_ROWS,)) for each in statistics)
        _statistics.tiled(128)(*partitions, logsumexp, dout, out, problem.width)
        (_packed_dq if is_packed else _dq).tiled(2 * rows)(problem.partition(dq, rows), *args)
    if math.prod(problem.key_shape):
        partitions = problem.partition(dk, rows), problem.partition(dv, rows)
        (_packed_dk_dv if is_packed else _dk_dv).tiled(2 * rows)(*partitions, *args)


@ib.kernel(strict=True)
def _statistics(
    shift: Any, delta: Any, logsumexp: ib.Array, dout: ib.Array, out: ib.Array, width: ib.Const
) -> None:
    (*head, i), shape = delta.index, (*delta.tile_shape, width)
    slopes, results = (
        ib.tiles(each[*head] if each.ndim == 4 else each[:, head[0]], shape)[i, 0] for each in (dout, out)
    )
    delta.store((ib.f32(slopes) * ib.f32(results)).sum(axis=1))
    shifts = ib.f32(ib.tiles(logsumexp[*head], shift.tile_shape)[i]) * LOG2_E
    shift.store(np.clip(shifts, ib.f32.min, ib.f32.max))


@ib.function
def _shares(scores: Any, factor: float, shifts: Any) -> Any:
    """Returns the softmax. A score is rounded as its row's shift was, and no share is over 1."""
    return math.exp2(np.fmin(scores * factor, shifts) - shifts)


@ib.function
def _batched_queries(arrays: tuple[Any, ...], batch: int, head: int) -> Any:
    """Returns one head's rows of `q`, `dout`, `shift` and `delta`."""
    return tuple(each[batch, head] for each in arrays)


@ib.function
def _packed_queries(arrays: tuple[Any, ...], head: int, start: int, end: int) -> Any:
    return tuple(each[start:end, head] if each.ndim == 3 else each[head, start:end] for each in arrays)


@ib.function
def _query_gradient(
    own: tuple[Any, ...],
    i: int,
    shape: ib.Const,
    k: ib.Array,
    v: ib.Array,
    diagonal: Any,
    factor: float,
    step: ib.Const,
    precision: ib.Const,
) -> Any:
    """Returns the gradient of tile `i` of one head's queries."""
    q, dout, shift, delta = own
    queries, slopes = ib.tiles(q, shape)[i, 0].shared(), ib.tiles(dout, shape)[i, 0].shared()
    shifts, deltas = (ib.tiles(each, shape[0])[i].shared()[:, None] for each in (shift, delta))
    total, first = ib.tile.zeros(shape, ib.f32), ib.i32(0)
    for key, value in ib.tile.pipeline(*visible_tiles(k, v, shape, step, diagonal)):
        scores = ib.matmul(queries, key.T, precision=precision)
        dshares = ib.matmul(slopes, value.T, precision=precision)
        shares = masked(_shares(scores, factor, shifts), first, len(k), diagonal, 0.0)
        total = ib.matmul(k.dtype(shares * (dshares - deltas)), key, total, precision)
        first += step
    return total * (factor / LOG2_E)


@ib.function
def _add_key_gradients(
    dkeys: Any,
    dvalues: Any,
    keys: Any,
    values: Any,
    own: tuple[Any, ...],
    diagonal: Any,
    factor: float,
    step: ib.Const,
    precision: ib.Const,
) -> tuple[Any, Any]:
    """Adds what one head of queries gives to a tile's gradients, of which `dkeys` has yet to be scaled.

    `diagonal` is the first query that sees the first key, or None. The scores are transposed, with a row for
    each key. Queries past the end need no mask, because their `dout` and `delta` are zeros.
    """
    (q, dout, shift, delta), (rows, width) = own, keys.shape
    grids = (
        *(ib.tiles(each, (step, width))[:, 0] for each in (q, dout)),
        ib.tiles(shift, step),
        ib.tiles(delta, step),
    )
    end = min(len(each) for each in grids)
    n = start = 0 if diagonal is None else min(max(diagonal // step, 0), end)
    for query, slope, shifts, deltas in ib.tile.pipeline(*(each[start:end] for each in grids)):
        scores = ib.matmul(keys, query.T, precision=precision)
        dshares = ib.matmul(values, slope.T, precision=precision)
        shares = _shares(scores, factor, shifts)
        if diagonal is not None and n * step < diagonal + rows - 1:
            first_seeing = ib.i32(diagonal - n * step) + ib.tile.arange(rows)[:, None]
            shares = ib.tile.where(ib.tile.arange(step) >= first_seeing, shares, 0.0)
        dscores = q.dtype(shares * (dshares - deltas))
        dvalues = ib.matmul(q.dtype(shares), slope, dvalues, precision)
        dkeys = ib.matmul(dscores, query, dkeys, precision)
        n += 1
    return dkeys, dvalues


@ib.kernel(strict=True, fast_math=True)
def _dq(
    dq: Any,
    arrays: tuple[Any, ...],
    k: ib.Array,
    v: ib.Array,
    group: int,
    factor: float,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    ib.require(group > 0)
    batch, head, i, _ = dq.index
    own, diagonal = _batched_queries(arrays, batch, head), i * dq.tile_shape[0] if causal else None
    keys, values = k[batch, head // group], v[batch, head // group]
    dq.store(_query_gradient(own, i, dq.tile_shape, keys, values, diagonal, factor, step, precision))


@ib.kernel(strict=True, fast_math=True)
def _dk_dv(
    dk: Any,
    dv: Any,
    arrays: tuple[Any, ...],
    k: ib.Array,
    v: ib.Array,
    group: int,
    factor: float,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    (batch, key_head, j, _), shape = dk.index, dk.tile_shape
    keys, values = (ib.tiles(each, shape)[batch, key_head, j, 0].shared() for each in (k, v))
    diagonal = j * shape[0] if causal else None
    dkeys, dvalues = ib.tile.zeros(shape, ib.f32), ib.tile.zeros(shape, ib.f32)
    for head in range(key_head * group, (key_head + 1) * group):
        own = _batched_queries(arrays, batch, head)
        dkeys, dvalues = _add_key_gradients(
            dkeys, dvalues, keys, values, own, diagonal, factor, step, precision
        )
    dk.store(dkeys * (factor / LOG2_E))
    dv.store(dvalues)


@ib.kernel(fast_math=True)
def _packed_dq(
    dq: Any,
    arrays: tuple[Any, ...],
    k: ib.Array,
    v: ib.Array,
    offsets: tuple[Any, ...],
    group: int,
    factor: float,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    (rows, _, width), (i, head, _), (of_queries, of_keys) = dq.tile_shape, dq.index, sequences(offsets)
    top, bottom = i * rows, i * rows + len(dq)
    if not of_queries.cover(bottom):
        dq.store(0)
        ib.barrier()
    for sequence in range(*of_queries.overlapping(top, bottom)):
        start, end = of_queries.clipped(sequence, top, bottom)
        if start < end:
            own = _packed_queries(arrays, head, start, end)
            keys, values = (
                of_keys.rows(k[:, head // group], sequence),
                of_keys.rows(v[:, head // group], sequence),
            )
            diagonal = len(keys) - (of_queries.end(sequence) - start) if causal else None
            gradient = _query_gradient(own, 0, (rows, width), keys, values, diagonal, factor, step, precision)
            ib.tiles(dq[start - top : end - top, 0], (rows, width))[0, 0] = gradient


@ib.kernel(fast_math=True)
def _packed_dk_dv(
    dk: Any,
    dv: Any,
    arrays: tuple[Any, ...],
    k: ib.Array,
    v: ib.Array,
    offsets: tuple[Any, ...],
    group: int,
    factor: float,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    (rows, _, width), (j, key_head, _), (of_queries, of_keys) = dk.tile_shape, dk.index, sequences(offsets)
    top, bottom, shape = j * rows, j * rows + len(dk), (rows, width)
    if not of_keys.cover(bottom):
        dk.store(0)
        dv.store(0)
        ib.barrier()
    for sequence in range(*of_keys.overlapping(top, bottom)):
        start, end = of_keys.clipped(sequence, top, bottom)
        if start < end:
            keys, values = (ib.tiles(each[start:, key_head], shape)[0, 0].shared() for each in (k, v))
            first, last = of_queries.start(sequence), of_queries.end(sequence)
            diagonal = last - first - (of_keys.end(sequence) - start) if causal else None
            dkeys, dvalues = ib.tile.zeros(shape, ib.f32), ib.tile.zeros(shape, ib.f32)
            for head in range(key_head * group, (key_head + 1) * group):
                own = _packed_queries(arrays, head, first, last)
                dkeys, dvalues = _add_key_gradients(
                    dkeys, dvalues, keys, values, own, diagonal, factor, step, precision
                )
            ib.tiles(dk[start - top : end - top, 0], shape)[0, 0] = dkeys * (factor / LOG2_E)
            ib.tiles(dv[start - top : end - top, 0], shape)[0, 0] = dvalues
