import numpy as np
import pytest

import inbounds as ib
from inbounds import kernels

# Round a warp, a block and a tile of each width, more tiles than a look-back's window, and several parts.
LENGTHS = (0, 1, 2, 31, 33, 257, 3839, 3840, 3841, 7935, 7936, 7937, 300_001)


def scanned(values, dtype, device, **options):
    out = ib.empty(len(values), dtype, device)
    kernels.scan(out, ib.to_device(values, device), **options)
    return out.numpy()


def test_integers_wrap_as_in_numpy(library_device):
    for length in LENGTHS:
        values = np.random.default_rng(length).integers(-(2**31), 2**31, length, np.int32)
        assert np.array_equal(scanned(values, np.int32, library_device), values.cumsum(dtype=np.int32))


def test_exclusive_sums_have_the_type_of_the_output(library_device):
    for length in LENGTHS:
        values = np.random.default_rng(length).integers(0, 2**32, length, np.uint32)
        expected = values.cumsum(dtype=np.int64) - values
        assert np.array_equal(scanned(values, np.int64, library_device, exclusive=True), expected)


def test_halves_are_added_in_single_precision(library_device):
    values = np.random.default_rng(0).random(100_000).astype(np.float16)
    values[-3] = np.inf
    np.testing.assert_allclose(
        scanned(values, np.float16, library_device), values.cumsum(dtype=float), rtol=1e-3
    )


def test_a_strided_array_in_place(library_device):
    values = np.random.default_rng(0).random(280_000)
    array = ib.to_device(values.copy(), library_device)
    kernels.scan(array[::-2], array[::-2])
    values[::-2] = values[::-2].cumsum()
    np.testing.assert_allclose(array.numpy(), values, rtol=1e-12)


def test_a_workspace_lets_a_graph_hold_it(device):
    values, out = (ib.zeros(200_000, np.int32, device) for _ in range(2))
    with pytest.raises(ib.CaptureError, match="Workspace"), ib.graph(device):
        kernels.scan(out, values)
    kernels.scan(out, values, workspace=(workspace := kernels.Workspace()))
    with ib.graph(device) as graph:
        kernels.scan(out, values, workspace=workspace)
    for step in (1, 2):
        ib.copy(values, np.full(len(values), step, np.int32))
        graph.launch().sync()
        assert np.array_equal(out.numpy(), step * np.arange(1, len(out) + 1))


@ib.kernel
def scan_rows(totals, rows):
    for y in range(len(rows)):
        totals[y, ib.thread_id()] = kernels.scan_in_block(rows[y, : 13 * y])


@pytest.mark.parametrize("threads", [1, 96])
def test_a_block_scans_arrays_of_any_length(device, threads):
    rows = np.random.default_rng(0).integers(0, 99, (20, 260), np.int32)
    totals, result = ib.empty((20, threads), np.int32, device), ib.to_device(rows.copy(), device)
    scan_rows[1, threads](totals, result)
    for y, row in enumerate(rows):
        assert set(totals.numpy()[y]) == {row[: 13 * y].sum()}
        row[: 13 * y] = row[: 13 * y].cumsum()
    assert np.array_equal(result.numpy(), rows)


@pytest.mark.parametrize(
    ("out", "values", "error", "message"),
    [
        (np.zeros(3), np.zeros(4), ValueError, "`out` must have the input's length, 4, not 3"),
        (np.zeros(4), np.zeros((2, 2)), ValueError, "`values` must have one axis"),
        (np.zeros(4), [1, 2, 3, 4], TypeError, "`values`: a `list` is not an array"),
        (np.zeros(4), np.zeros(4, complex), TypeError, "`values` must hold real numbers"),
        (np.zeros(4), np.zeros(4, ib.f8e5m2.dtype), TypeError, "16 bits or more., not f8e5m2"),
        (np.zeros(4, bool), np.zeros(4), TypeError, "`out` must hold integers or floats"),
    ],
)
def test_bad_arguments(out, values, error, message):
    with pytest.raises(error, match=message):
        kernels.scan(out, values)
