import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels

LENGTHS = (0, 1, 255, 4095, 4096, 4097, 200_001)


def counted(values, bins, device, range=None):
    counts = ib.to_device(np.full(bins, 7), device)
    kernels.histogram(counts, ib.to_device(values, device), range)
    return counts.numpy()


@pytest.mark.parametrize("bins", [3, 8193])
def test_integers(library_device, bins):
    for length in LENGTHS:
        values = np.random.default_rng(length).integers(0, bins, length, np.int16)
        assert np.array_equal(counted(values, bins, library_device), np.bincount(values, minlength=bins))


@pytest.mark.parametrize("stray", [-1, 3])
def test_an_integer_without_a_bin_is_a_fault(library_device, stray):
    with pytest.raises(ib.BoundsError) as caught:
        counted(np.array([0, stray, 2], np.int16), 3, library_device)
    assert (caught.value.index, caught.value.shape) == (stray, (3,))


def test_values_on_and_beside_every_edge_fall_as_in_numpy(library_device):
    for bins, limits in (1, (0, 1)), (49, (0, 49)), (200, (-0.3, 1e5 / 7)):
        edges = np.linspace(*limits, bins + 1)
        others = np.random.default_rng(0).uniform(limits[0] - 1, limits[1] + 1, 140_000)
        beside = [np.nextafter(edges, way) for way in (-np.inf, np.inf)]
        values = np.concatenate([edges, *beside, others, [np.nan, np.inf, -np.inf]])
        assert np.array_equal(
            counted(values, bins, library_device, limits), np.histogram(values, bins, limits)[0]
        )


@pytest.mark.parametrize(
    ("counts", "range", "error", "message"),
    [
        (np.zeros(4, int), None, TypeError, "`values` must hold integers, not float64"),
        (np.zeros(4), (0, 1), TypeError, "`counts` must hold integers"),
        (np.zeros(4, np.uint8), (0, 1), TypeError, "32- or 64-bit"),
        (np.zeros(4, int), (1, 1), ValueError, "from 1.0 to 1.0 into 4 bins"),
        (np.zeros(4, int), (0, np.inf), ValueError, "cannot divide"),
        (np.zeros(0, int), (0, 1), ValueError, "into 0 bins"),
    ],
)
def test_bad_arguments(counts, range, error, message):
    with pytest.raises(error, match=message):
        kernels.histogram(counts, np.zeros(5), range)
