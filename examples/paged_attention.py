"""Causal attention over a paged cache of keys and values, as a language model's server keeps them."""

import math

import numpy as np

import inbounds as ib


@ib.kernel(fast_math=True)
def paged_attention(out, q, key_pages, value_pages, table, lengths, slots: ib.Const):
    """`q` is (sequences, heads, queries, width), for each sequence's last tokens.

    The caches are (pages, slots, heads × width). A page number in `table` that they lack is a `BoundsError`.
    """
    (rows, width), (sequence, head, i, _) = out.tile_shape, out.index
    ib.require(key_pages.shape[1] == slots and key_pages.shape == value_pages.shape)
    key_head, length = head // (q.shape[1] // (key_pages.shape[2] // width)), int(lengths[sequence])
    first = length - q.shape[2] + i * rows
    positions = first + ib.tile.arange(rows)[:, None]
    queries = ib.tiles(q, (rows, width))[sequence, head, i, 0].shared()
    row_max, row_sum = ib.tile.full((rows, 1), -math.inf, ib.f32), ib.tile.zeros((rows, 1))
    total = ib.tile.zeros((rows, width))
    for start in range(0, min(first + rows, length), slots):
        page, used = table[sequence, start // slots], min(length - start, slots)
        # A slot past the end may hold a stale NaN. The slices make it padding, which is 0.
        keys = ib.tiles(key_pages[page, :used], (slots, width))[0, key_head]
        values = ib.tiles(value_pages[page, :used], (slots, width))[0, key_head]
        scores = queries @ keys.T * width**-0.5
        scores = np.where(ib.tile.arange(slots) <= ib.i32(positions - start), scores, -math.inf)
        new_max = np.maximum(row_max, scores.max(axis=1, keepdims=True))
        powers, rescale = np.exp(scores - new_max), np.exp(row_max - new_max)
        row_max, row_sum = new_max, row_sum * rescale + powers.sum(axis=1, keepdims=True)
        total = ib.matmul(powers.astype(q.dtype), values, total * rescale)
    out.store(total / row_sum)


device, rng = ib.device("auto"), np.random.default_rng(0)
side, threads = (16, 32) if str(device) == "cpu" else (64, 128)  # An H100 is quickest with 128 and 256.
table, lengths = np.int32([[3, 0, -1], [1, 4, 2]]), np.int32([side + 9, 3 * side - 5])
q = rng.normal(size=(2, 2, side + 3, side)).astype(np.float16)
key_pages, value_pages = rng.normal(size=(2, 5, side, side)).astype(np.float16)
key_pages[0, 9:] = value_pages[0, 9:] = np.nan

out = ib.empty(q.shape, ib.f16, device)
inputs = (ib.to_device(each, device) for each in (q, key_pages, value_pages, table, lengths))
paged_attention.tiled(threads)(ib.partition(out, (side, side)), *inputs, side)

for found, queries, pages, length in zip(out.numpy(), q.astype(float), table, lengths, strict=True):
    keys, values = (cache[pages].reshape(-1, side)[:length] for cache in (key_pages, value_pages))
    powers = np.tril(np.exp(queries @ keys.T * side**-0.5), length - q.shape[2])
    np.testing.assert_allclose(found, powers @ values / powers.sum(axis=2, keepdims=True), atol=2e-3)
print(f"attended to {lengths.sum()} cached tokens on {device}")
