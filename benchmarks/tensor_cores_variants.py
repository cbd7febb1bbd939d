"""Three kernels that the library lacks in this form, as a user would write them for a Hopper GPU."""

import math

import inbounds as ib


def linear_gelu(out, x, weight, bias, tile=(128, 256), depth=64, stages=4, threads=256):
    """Computes `gelu(x @ weight.T + bias)`, with the approximation by tanh."""
    _linear_gelu.tiled(threads)(ib.partition(out, tile), x, weight, bias, depth, stages)


@ib.kernel(strict=True, fast_math=True)
def _linear_gelu(out, x, weight, bias, depth: ib.Const, stages: ib.Const):
    (rows, columns), (i, j) = out.tile_shape, out.index
    inputs, weights = ib.tiles(x, (rows, depth))[i, :], ib.tiles(weight, (columns, depth))[j, :]
    total = ib.tile.zeros(out.tile_shape, ib.f32)
    for a, b in ib.tile.pipeline(inputs, weights, stages=stages):
        total = ib.matmul(a, b.T, total)
    y = total + ib.tiles(bias, columns)[j]
    out.store(y / (1 + math.exp(-1.5957691 * (y + 0.044715 * y * y * y))))


def sliding_window(out, q, k, v, window, rows=128, step=128, stages=2, threads=256):
    """Computes attention on (heads, length, width), in which query i sees keys i - window + 1 to i."""
    width = q.shape[-1]
    factor = math.log2(math.e) / math.sqrt(width)
    _sliding_window.tiled(threads)(ib.partition(out, (rows, width)), q, k, v, window, factor, step, stages)


@ib.kernel(strict=True, fast_math=True)
def _sliding_window(out, q, k, v, window: int, factor: float, step: ib.Const, stages: ib.Const):
    ib.require(v.shape[1] == k.shape[1])
    (rows, width), (head, i, _) = out.tile_shape, out.index
    queries, top = ib.tiles(q, out.tile_shape)[head, i, 0].shared(), i * rows
    keys, values = ib.tiles(k, (step, width))[head, :, 0], ib.tiles(v, (step, width))[head, :, 0]
    end = min((top + rows - 1) // step + 1, len(keys), len(values))
    start = min(max(top - window + 1, 0) // step, end)

    total, row_sum = ib.tile.zeros(out.tile_shape, ib.f32), ib.tile.zeros((rows, 1), ib.f32)
    row_max, behind = ib.tile.full((rows, 1), ib.f32.min, ib.f32), ib.i32(top - start * step)
    for key, value in ib.tile.pipeline(keys[start:end], values[start:end], stages=stages):
        scores = queries @ key.T
        if behind < step - 1 or behind + rows > window:
            distance = behind + ib.tile.arange(rows)[:, None] - ib.tile.arange(step)
            scores = ib.tile.where((distance >= 0) & (distance < ib.i32(window)), scores, -math.inf)
        new_max = max(row_max, scores.max(axis=1, keepdims=True) * factor)
        powers, rescale = math.exp2(scores * factor - new_max), math.exp2(row_max - new_max)
        row_sum = row_sum * rescale + powers.sum(axis=1, keepdims=True)
        total = ib.matmul(v.dtype(powers), value, total * rescale)
        row_max, behind = new_max, behind - step
    out.store(total / row_sum)


def grouped(out, x, weights, ends, tile=(128, 256), depth=64, stages=4, threads=256):
    """Multiplies the rows of `x` from `ends[g - 1]` to `ends[g]` by `weights[g].T`."""
    most = len(x) // tile[0] + len(ends)  # The host does not know how many rows of tiles there are.
    _grouped[(-(-out.shape[1] // tile[1]), most), threads](out, x, weights, ends, tile, depth, stages)


@ib.kernel
def _grouped(out, x, weights, ends, tile: ib.Const, depth: ib.Const, stages: ib.Const):
    (rows, columns), i, j, group, start = tile, ib.block_id(1), ib.block_id(0), 0, 0
    while i >= (count := (ends[group] - start + rows - 1) // rows):
        i, start, group = i - count, int(ends[group]), group + 1
        if group == len(ends):
            return
    inputs = ib.tiles(x[start:], (rows, depth))[i, :]
    matrix = ib.tiles(weights, (columns, depth))[group, j, :]
    total = ib.tile.zeros(tile, ib.f32)
    for a, b in ib.tile.pipeline(inputs, matrix, stages=stages):
        total = ib.matmul(a, b.T, total)
    ib.tiles(out[start : ends[group]], tile)[i, j] = total
