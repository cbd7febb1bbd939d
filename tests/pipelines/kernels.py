"""Pipelined kernels as a user would write them, for the tests here and for compute-sanitizer."""

import numpy as np

import inbounds as ib

DEPTH = COLUMNS = 16


def integers(*shape, dtype="f2", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def exact(a, b):
    """The product of `a` and the transpose of `b`."""
    return a.astype(float) @ b.astype(float).swapaxes(-1, -2)


@ib.function
def product(a, b, rows: ib.Const, i, j):
    total = ib.tile.zeros((rows, COLUMNS), ib.f32)
    for x, y in ib.tile.pipeline(ib.tiles(a, (rows, DEPTH))[i], ib.tiles(b, (COLUMNS, DEPTH))[j], stages=2):
        total = ib.matmul(x, y.T, total)
    return total


@ib.kernel
def matmul(out, a, b):
    out.store(product(a, b, out.tile_shape[0], *out.index))


@ib.kernel
def paged(out, queries, cache, pages, rows: ib.Const):
    """Adds up the products of each sequence's queries with its pages of a cache."""
    sequence = ib.block_id(1) * ib.grid_size(0) + ib.block_id(0)
    own = ib.tiles(queries, (rows, DEPTH))[sequence, 0, 0].shared()
    total = ib.tile.zeros((rows, COLUMNS), ib.f32)
    for k in range(pages.shape[1]):
        page = ib.tiles(cache, (COLUMNS, DEPTH))[pages[sequence, k], 0, 0]
        total = ib.matmul(own, page.T, total)
    ib.tiles(out, (rows, COLUMNS))[sequence, 0, 0] = total


def paged_arguments(sequences, rows):
    pages = np.random.default_rng(0).integers(0, 11, (sequences, 8), np.int32)
    queries, cache = integers(sequences, rows - 3, DEPTH), integers(11, COLUMNS, DEPTH)
    return np.zeros((sequences, rows - 3, COLUMNS), np.float32), queries, cache, pages


@ib.kernel
def segments(out, a, b, bounds, rows: ib.Const):
    """Multiplies each segment of the rows of `a`, and adds the sum of its first tile to show the padding."""
    start, end, i = bounds[ib.block_id(1), 0], bounds[ib.block_id(1), 1], ib.block_id(0)
    first = ib.tiles(a[start:end], (rows, DEPTH))[0, 0].shared()
    if i * rows < end - start:
        total = product(a[start:end], b, rows, i, 0)
        ib.tiles(out[start:end], (rows, COLUMNS))[i, 0] = total + first.sum()


@ib.kernel
def attention(out, q, k, v):
    """It has the two products of attention, so its loop is rotated."""
    queries = ib.tiles(q, out.tile_shape)[out.index].shared()
    total = ib.tile.zeros(out.tile_shape, ib.f32)
    for keys, values in ib.tile.pipeline(ib.tiles(k, (16, 16))[:, 0], ib.tiles(v, (16, 16))[:, 0], stages=2):
        total = ib.matmul(ib.f16(queries @ keys.T), values, -total)
    out.store(total)
