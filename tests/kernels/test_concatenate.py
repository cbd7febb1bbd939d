import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu

import inbounds as ib
from inbounds.kernels import concatenate
from inbounds.kernels.concatenate import PIECE


def test_items_land_at_their_starts_and_gaps_stay():
    rng = np.random.default_rng(0)
    items = [rng.bytes(size) for size in (5, 0, 400_000, 1, 131_072, 77)]
    starts = np.cumsum([3] + [len(item) + 9 for item in items])
    out, expected = np.full(starts[-1], 7, np.uint8), np.full(starts[-1], 7, np.uint8)
    for start, item in zip(starts, items, strict=False):
        expected[start : start + len(item)] = np.frombuffer(item, np.uint8)
    concatenate(out, items, starts[:-1])
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(("dtype", "step"), [("u1", 1), ("u1", 2), ("f4", 1)])
def test_every_alignment_and_length(dtype, step):
    rng = np.random.default_rng(1)
    items = [
        rng.integers(8, 256, size + 3).astype(dtype)[size % 4 :][:size] for size in (*range(50), 600_000)
    ]
    starts = np.cumsum([0] + [len(item) + 1 for item in items])
    for skew in range(17):
        whole = np.full(step * starts[-1] + 40, 7, dtype)
        expected = whole.copy()
        for start, item in zip(starts, items, strict=False):
            expected[skew::step][start:][: len(item)] = item
        concatenate(whole[skew::step][: starts[-1] - 1], items, starts[:-1])
        assert np.array_equal(whole, expected)


@pytest.mark.parametrize("length", [100, 5 * PIECE, 5 * PIECE + 100])
@pytest.mark.parametrize("excess", [1, 40, 90])
def test_an_item_that_does_not_fit_is_a_fault(length, excess):
    with pytest.raises(ib.BoundsError):
        concatenate(np.zeros(length, np.uint8), [b"a", bytes(40)], np.array([0, length - 40 + excess]))


@any_gpu
def test_the_fallback_may_move_an_unaligned_destination():
    out, item = np.zeros(65, np.uint8)[1:], np.arange(64, dtype=np.uint8)
    with ib.settings.override(host_fallback=True):
        concatenate(out, [item], ib.to_device(np.array([0]), GPU_NAME))
    assert np.array_equal(out, item)


def test_an_empty_destination_takes_only_empty_items():
    concatenate(np.zeros(0, np.uint8), [b"", b""], np.zeros(2, np.int64))
    with pytest.raises(ib.BoundsError):
        concatenate(np.zeros(0, np.uint8), [b"x"], np.zeros(1, np.int64))
