"""Fused attention, which never stores the matrix of scores."""

import math
from typing import Any

import inbounds as ib
from inbounds.kernels.hardware import is_hopper, limits
from inbounds.kernels.precision import Precision, dtype_of, float_type, require_factors, require_precision
from inbounds.kernels.tiling import next_power_of_2, require_shape, shape_of

_MAX_WIDTH, _MAX_LENGTH = 128, 1 << 30  # Positions are counted in 32 bits.
_WIDE_F32_BYTES = 76 << 10  # The shared memory for 64 queries of f32 at the full width.


def attention(
    out: ib.Array,
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    causal: bool = False,
    scale: float | None = None,
    precision: Precision = "ieee",
) -> None:
    """Computes `out = softmax(q @ k.T * scale) @ v` for arrays of shape (batch, heads, length, width).

    `scale` is 1 / sqrt(width) by default. With `causal`, query i sees only keys 0 to i. `precision` is that
    of `matmul`.
    """
    (batch, heads, queries, width), length = shape_of("q", q, 4), shape_of("k", k, 4)[2]
    require_shape((batch, heads, queries, width), out=out)
    require_shape((batch, heads, length, width), k=k, v=v)
    if not (0 < width <= _MAX_WIDTH and length):
        raise ValueError(
            f"attention needs a key, and a width from 1 to {_MAX_WIDTH}, not {length} and {width}"
        )
    if max(queries, length) > _MAX_LENGTH:
        raise ValueError(
            f"attention takes at most {_MAX_LENGTH:,} queries and keys, not {max(queries, length):,}"
        )
    require_factors(q=q, k=k)
    require_factors(v=v)
    if float_type(q=q, v=v) is ib.f64:
        raise TypeError("`q`, `k` and `v` must hold f16, bf16 or f32, not float64")
    require_precision(precision)
    float_type(out=out)
    found = ib.array_info(q)
    rows, keys = _tile(found.device, width, found.dtype.itemsize == dtype_of("v", v).itemsize == 2)
    partition = ib.partition(out, (rows, max(next_power_of_2(width), 16)))
    factor = math.log2(math.e) * (width**-0.5 if scale is None else float(scale))
    _attention.tiled(2 * rows)(partition, q, k, v, factor, bool(causal), keys, precision)


def _tile(device: str, width: int, is_narrow: bool) -> tuple[int, int]:
    """Returns the number of queries that a block takes, and the number of keys that it takes at a time."""
    if is_narrow:
        return (128, 128) if is_hopper(device) else (64, 32)
    fits = width <= _MAX_WIDTH // 2 or limits(device).shared_memory_per_block >= _WIDE_F32_BYTES
    return 64 if fits else 32, 16


@ib.kernel(strict=True, fast_math=True)
def _attention(
    out: Any,
    q: ib.Array,
    k: ib.Array,
    v: ib.Array,
    factor: float,
    causal: ib.Const,
    step: ib.Const,
    precision: ib.Const,
) -> None:
    """Computes an online softmax, which rescales each row's sums whenever the row's maximum grows."""
    (rows, width), (batch, head, i, _) = out.tile_shape, out.index
    queries = ib.tiles(q, out.tile_shape)[batch, head, i, 0].shared()
    length = ib.i32(k.shape[2])
    seen = min(k.shape[2], (i + 1) * rows) if causal else k.shape[2]
    keys = ib.tiles(k[batch, head, :seen], (step, width))[:, 0]
    values = ib.tiles(v[batch, head], (step, width))[:, 0]
    last_seen = min(ib.i32(i * rows) + ib.tile.arange(rows)[:, None], length - 1) if causal else length - 1
    seen_by_all = min(ib.i32(i * rows) + 1, length) if causal else length

    total, row_sum = ib.tile.zeros(out.tile_shape, ib.f32), ib.tile.zeros((rows, 1), ib.f32)
    row_max, first = ib.tile.full((rows, 1), -math.inf), ib.i32(0)
    for key, value in ib.tile.pipeline(keys, values, stages=2):
        scores = ib.matmul(queries, key.T, precision=precision) * factor
        if first + step > seen_by_all:
            scores = ib.tile.where(first + ib.tile.arange(step) <= last_seen, scores, -math.inf)
        new_max = max(row_max, scores.max(axis=1, keepdims=True))
        powers: Any = math.exp2(scores - new_max)
        rescale = math.exp2(row_max - new_max)
        row_sum = row_sum * rescale + powers.sum(axis=1, keepdims=True)
        total = ib.matmul(v.dtype(powers), value, total * rescale, precision)
        row_max, first = new_max, first + step
    out.store(total / row_sum)
