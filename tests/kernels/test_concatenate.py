import numpy as np

from inbounds.kernels import concatenate


def test_items_land_at_their_starts_and_gaps_stay():
    rng = np.random.default_rng(0)
    items = [rng.bytes(size) for size in (5, 0, 400_000, 1, 131_072, 77)]
    starts = np.cumsum([3] + [len(item) + 9 for item in items])
    out, expected = np.full(starts[-1], 7, np.uint8), np.full(starts[-1], 7, np.uint8)
    for start, item in zip(starts, items, strict=False):
        expected[start : start + len(item)] = np.frombuffer(item, np.uint8)
    concatenate(out, items, starts[:-1])
    assert np.array_equal(out, expected)
