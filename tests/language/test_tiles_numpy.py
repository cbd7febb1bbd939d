"""NumPy's functions that join, move and reduce tiles, and masked accesses, against NumPy."""

import numpy as np
import pytest
from harness import out_of_bounds

import inbounds as ib

SQUARES = np.arange(16, dtype=np.float32) ** 2

# Kernels with many collectives compile slowly for the CPU, and these are made of operations that it tests.
not_on_cpu = pytest.mark.parametrize(
    "backend", ["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@ib.kernel
def evaluate(out, function: ib.Const, a):
    for place, result in enumerate(function(ib.tiles(a, (4, 16), 7)[0, 0])):
        tile = (ib.f64(result) + ib.tile.zeros((1,), ib.f64)).reshape(-1)
        ib.tiles(out[place], tile.shape)[0] = tile


def moves(t):
    (low, high), (first, *_, last) = np.split(t, 2, axis=1), t
    even, odd = np.unstack(t.reshape(4, 8, 2), axis=-1)
    return (
        np.stack((high, low), axis=-1),
        np.stack([first, last / 2]),
        np.concatenate((odd, t, even), axis=1),
        np.vstack((last, first)),
        np.hstack((t.T, t.T + 1)),
        np.column_stack((first, last)),
        t.reshape(2, 4, 8).transpose(1, 2, 0),
        np.broadcast_to(np.expand_dims(first, 0), (2, 16)),
        np.repeat(low, 2, axis=1) + np.ones_like(t),
        np.tile(first, (2, 2)),
        np.roll(t, 3, axis=1),
        np.tril(t, 1) + np.triu(t, 9).clip(0, 2),
        np.diag(np.diagonal(t)),
        np.flip(t.reshape(2, 4, 8), (0, 2)),
        sum(row * k for k, row in enumerate(t)),
        divmod(t, 3)[1],
        t * SQUARES + np.arange(16),
        SQUARES[np.abs(t).astype(np.int32)],
        np.maximum.accumulate(t, 1),
    )


def products(t):
    batch = t.reshape(2, 4, 8)
    return (
        batch @ batch.mT,
        t @ t[0],
        t[:, 1] @ t,
        np.dot(t[0], t[1]),
        np.outer(t[:, 0], t[1]),
        np.trace(t),
        batch.sum((0, 2)),
        np.linalg.norm(t, axis=1),
        np.max(np.where(t == 5, np.nan, t), axis=0),
    )


def statistics(t):
    return (
        t.mean(),
        np.mean(t, axis=1),
        t.var(1, ddof=1),
        np.std(t),
        t[::-1].mean(0),
        np.prod(t, 0),
        (t == 7).any(),
        (t < 7).all(),
        np.any(t > 4, axis=0),
        np.count_nonzero(t),
        np.bitwise_xor.reduce(t.view(np.int32), 1),
    )


@not_on_cpu
@pytest.mark.parametrize(
    ("function", "shape"), [(moves, (4, 16)), (products, (4, 16)), (statistics, (3, 13))]
)
def test_functions_of_tiles_agree_with_numpy(backend, function, shape):
    a = np.random.default_rng(0).integers(-3, 6, shape).astype(np.float32)
    expected = function(a)
    out = np.zeros((len(expected), 128))
    backend.grid(evaluate, 1, 32)(out, ib.function(function), a)
    for place, (row, each) in enumerate(zip(out, expected, strict=True)):
        np.testing.assert_allclose(row[: np.size(each)], np.ravel(each), 1e-6, err_msg=f"result {place}")


@ib.kernel
def masked(out, a, counts, limit):
    i = ib.tile.arange(-2, 6)
    found = ib.tile.load(a, i, (i >= 0) & (i < limit), -1)
    ib.tile.store(out, (0, i + 2), found, i != 3)

    def count(value):
        if value > 0:
            ib.atomic_add(counts, 0, value)

    ib.tile.map(count, found)
    old, twice = ib.tile.map(lambda value: (ib.atomic_add(counts, 1, 1), 2 * value), found)
    ib.tiles(out[1], 8)[0], ib.tiles(out[2], 8)[0] = old, twice


def test_masks_skip_accesses_and_maps_give_any_number_of_results(block_backend):
    out, a, counts = np.zeros((3, 8), np.int32), np.int32([5, 6, 7, 8]), np.zeros(2, np.int32)
    block_backend.grid(masked, 1, 32)(out, a, counts, 4)
    assert out[0].tolist() == [-1, -1, 5, 6, 7, 0, -1, -1]
    assert sorted(out[1]) == [*range(8)]
    assert out[2].tolist() == [-2, -2, 10, 12, 14, 16, -2, -2]
    assert counts.tolist() == [26, 8]
    with out_of_bounds("ib.tile.load(a, i, (i >= 0) & (i < limit), -1)", 4, (4,)):
        block_backend.grid(masked, 1, 32)(out, a, counts, 5)


@ib.kernel
def padded_values(out, short, x, start):
    i, loaded = ib.tile.arange(8), ib.tiles(x, 8)[0]
    t = np.where(i < len(x), loaded, 9)
    out[0, i] = t
    ib.tile.store(out[1], i, t, i != 6)
    ib.tiles(out[3], 8)[0] = ib.atomic_add(out[2], i, t)
    short[start + i] = t
    filled = loaded.filled(9)
    out[4, :4] = filled.mean() * 8, filled.argmax(), t.argmax(), np.where(i % 2 == 0, loaded, 0).mean() * 10


def test_a_scatter_stores_and_clips_padding_and_filled_makes_it_data(block_backend):
    out, short, x = np.full((5, 8), -1, np.float32), np.zeros(6, np.float32), np.float32([1, 2, 3, 4, 5])
    block_backend.grid(padded_values, 1, 32)(out, short, x, 0)
    assert out[:3].tolist() == [[*x, 9, 9, 9], [*x, 9, -1, 9], [*(x - 1), 8, 8, 8]]
    assert out[3].tolist() == [-1] * 8
    assert out[4, :4].tolist() == [42, 5, 4, 18]
    assert short.tolist() == [*x, 9]
    with out_of_bounds("short[start + i]", 6, (6,)):
        block_backend.grid(padded_values, 1, 32)(out, short, x, 2)


def test_a_mask_proves_its_access(block_backend):
    @ib.kernel(strict=True)
    def double(y, x):
        i = ib.block_id() * 128 + ib.tile.arange(128)
        ib.tile.store(y, i, 2 * ib.tile.load(x, i, i < len(x), 7), i < len(y))

    y = np.zeros(301, np.int32)
    block_backend.grid(double, 3, 32)(y, np.arange(299, dtype=np.int32))
    assert y.tolist() == [*range(0, 598, 2), 14, 14]
