"""The kernels of `tensor_cores_variants.py` in Triton, with tensor descriptors.

The widths are multiples of the tiles, and so are the lengths of attention.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# Each is the tile's extents, then the stages and the warps.
CONFIGS = {
    "linear_gelu": [(128, 256, 64, 3, 8), (128, 256, 64, 4, 8), (128, 128, 64, 4, 4), (128, 128, 64, 5, 8)],
    "sliding_window": [(128, 128, 2, 8), (128, 128, 3, 8), (128, 64, 3, 8), (64, 64, 3, 4), (64, 64, 2, 4)],
    "grouped": [(128, 256, 64, 3, 8), (128, 256, 64, 4, 8), (128, 128, 64, 3, 4), (128, 128, 64, 4, 8)],
}


def described(array: torch.Tensor, *tile: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(array.flatten(0, -2), list(tile))


@triton.jit
def banded(tile, rows, columns):
    """Returns the place of a tile in an order that goes down bands of 8 rows."""
    top = tile // (8 * columns) * 8
    height, within = tl.minimum(rows - top, 8), tile % (8 * columns)
    return top + within % height, within // height


def linear_gelu(out, x, weight, bias, rows, columns, depth, stages, warps):
    blocks = torch.cuda.get_device_properties(x.device).multi_processor_count
    arrays = described(out, rows, columns // 2), described(x, rows, depth), described(weight, columns, depth)
    _linear_gelu[blocks,](
        *arrays,
        bias,
        *out.shape,
        x.shape[1],
        rows,
        columns,
        depth,
        blocks,
        num_stages=stages,
        num_warps=warps,
    )


@triton.jit
def _store_gelu(out, total, bias, top, left):
    y = total + tl.load(bias + left + tl.arange(0, total.shape[1])).to(tl.float32)[None, :]
    gelu = tl.fdiv(y, 1 + tl.exp(-1.5957691 * (y + 0.044715 * y * y * y)))
    out.store([top, left], gelu.to(tl.bfloat16))


@triton.jit
def _linear_gelu(
    out, x, weight, bias, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BLOCKS: tl.constexpr
):
    """The blocks are persistent. A tile is stored in halves, which leaves shared memory for another stage."""
    rows, columns = tl.cdiv(m, M), tl.cdiv(n, N)
    stored = (
        tl.program_id(0) - BLOCKS
    )  # With a counter of its own, the store does not hold up the next loads.
    for tile in tl.range(tl.program_id(0), rows * columns, BLOCKS, flatten=True):
        i, j = banded(tile, rows, columns)
        total = tl.zeros((M, N), tl.float32)
        for step in range(tl.cdiv(k, K)):
            total = tl.dot(x.load([i * M, step * K]), weight.load([j * N, step * K]).T, total)
        stored += BLOCKS
        i, j = banded(stored, rows, columns)
        left, right = total.reshape(M, 2, N // 2).permute(0, 2, 1).split()
        _store_gelu(out, left, bias, i * M, j * N)
        _store_gelu(out, right, bias, i * M, j * N + N // 2)


def sliding_window(out, q, k, v, window, rows, step, stages, warps):
    heads, length, width = q.shape
    arrays = (
        *(described(each, rows, width) for each in (out, q)),
        *(described(x, step, width) for x in (k, v)),
    )
    factor = math.log2(math.e) / math.sqrt(width)
    _sliding_window[length // rows, heads](
        *arrays, length, window, factor, rows, step, width, num_stages=stages, num_warps=warps
    )


@triton.jit
def _attend(state, queries, k, v, base, top, start, end, window, factor, N: tl.constexpr, MASK: tl.constexpr):
    total, row_sum, row_max = state
    for first in tl.range(start, end, N):
        scores = tl.dot(queries, k.load([base + first, 0]).T)
        if MASK:
            distance = top - first + tl.arange(0, queries.shape[0])[:, None] - tl.arange(0, N)[None, :]
            scores = tl.where((distance >= 0) & (distance < window), scores, -float("inf"))
        new_max = tl.maximum(row_max, tl.max(scores, 1) * factor)
        powers, rescale = tl.exp2(scores * factor - new_max[:, None]), tl.exp2(row_max - new_max)
        row_sum = row_sum * rescale + tl.sum(powers, 1)
        total = tl.dot(powers.to(tl.bfloat16), v.load([base + first, 0]), total * rescale[:, None])
        row_max = new_max
    return total, row_sum, row_max


@triton.jit
def _sliding_window(out, q, k, v, length, window, factor, M: tl.constexpr, N: tl.constexpr, W: tl.constexpr):
    """Only the keys at the two ends of the window are masked."""
    top, base = tl.program_id(0) * M, tl.program_id(1) * length
    queries = q.load([base + top, 0])
    start = tl.maximum(top - window + 1, 0) // N * N
    whole = tl.minimum(tl.cdiv(tl.maximum(top + M - window, 0), N) * N, top)
    state = tl.zeros((M, W), tl.float32), tl.zeros((M,), tl.float32), tl.full((M,), -1e30, tl.float32)
    state = _attend(state, queries, k, v, base, top, start, whole, window, factor, N, True)
    state = _attend(state, queries, k, v, base, top, whole, top, window, factor, N, False)
    total, row_sum, _ = _attend(state, queries, k, v, base, top, top, top + M, window, factor, N, True)
    out.store([base + top, 0], (total / row_sum[:, None]).to(tl.bfloat16))


def grouped(out, x, weights, ends, rows, columns, depth, stages, warps):
    """The number of groups is a power of two."""
    groups, n, k = weights.shape
    most = len(x) // rows + groups  # The host does not know how many rows of tiles there are.
    arrays = out, described(x, rows, depth), described(weights, columns, depth), ends
    _grouped[most * (n // columns),](
        *arrays, most, n, k, rows, columns, depth, groups, num_stages=stages, num_warps=warps
    )


@triton.jit
def _grouped(
    out, x, weights, ends, most, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, GROUPS: tl.constexpr
):
    i, j = banded(tl.program_id(0), most, n // N)
    each = tl.arange(0, GROUPS)
    lows, highs = tl.load(ends + each - 1, each > 0, 0), tl.load(ends + each)
    counts = tl.cdiv(highs - lows, M)
    passed = tl.cumsum(counts, 0)
    group = tl.sum((passed <= i).to(tl.int32))
    if group < GROUPS:
        top = tl.sum(tl.where(each == group, lows + (i - passed + counts) * M, 0))
        total = tl.zeros((M, N), tl.float32)
        for step in range(tl.cdiv(k, K)):
            total = tl.dot(x.load([top, step * K]), weights.load([group * n + j * N, step * K]).T, total)
        rows = top + tl.arange(0, M)[:, None]
        at = rows * n + j * N + tl.arange(0, N)[None, :]
        tl.store(out + at, total.to(tl.bfloat16), rows < tl.load(ends + group))
