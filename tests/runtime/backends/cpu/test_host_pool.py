"""Large host arrays take their memory from a pool."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import inbounds as ib

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool():
    gc.collect()
    ib.release_memory()


def kept():
    usage = ib.memory_usage("cpu")
    return usage.reserved - usage.used


def test_a_dropped_array_serves_the_next_of_about_its_size():
    before = ib.memory_usage("cpu").used
    first = ib.empty(9 * MIB, np.uint8)
    address = first.ctypes.data
    assert ib.memory_usage("cpu").used == before + 10 * MIB
    del first
    assert kept() == 10 * MIB
    smaller, alike = ib.empty(7 * MIB, np.uint8), ib.empty((9 * MIB // 4 + 5, 1), np.float32)
    assert alike.ctypes.data == address != smaller.ctypes.data and kept() == 0
    del smaller, alike
    ib.release_memory()
    assert ib.memory_usage("cpu")[:2] == (before, before)


@pytest.mark.parametrize("view", [lambda a: a[5:].view(np.int8), np.asarray, memoryview, np.from_dlpack])
def test_any_view_keeps_the_memory_out_of_the_pool(view):
    held = view(ib.empty(2 * MIB, np.uint8))
    assert kept() == 0
    del held
    assert kept() > 0


def test_zeros_are_zeros_after_a_dropped_array():
    ib.empty(2 * MIB, np.uint8)[:] = 7
    assert not ib.zeros(2 * MIB, np.uint8).any()


@pytest.mark.parametrize(
    ("settings", "most"),
    [({"cpu_threads": 1}, 128), ({"cpu_threads": 8}, 256), ({"pool_max_bytes": 40 * MIB}, 40)],
)
def test_the_pool_keeps_only_the_latest_that_fit(settings, most):
    with ib.settings.override(**settings):
        arrays = [ib.empty(7 * MIB, np.uint8) for _ in range(40)]
        latest = arrays[0].ctypes.data
        while arrays:
            arrays.pop()
        assert kept() == most * MIB
        assert ib.empty(7 * MIB, np.uint8).ctypes.data == latest


@pytest.mark.parametrize("make", [ib.empty, ib.zeros, lambda size, _: ib.Blanks([size])])
def test_the_pool_gives_way_when_memory_runs_out(make):
    ib.empty(2 * MIB, np.uint8)
    assert kept() > 0
    with pytest.raises(MemoryError):
        make(1 << 60, np.uint8)
    assert kept() == 0


def test_an_array_that_fits_only_at_its_own_size_is_made(monkeypatch):
    empty = np.empty
    monkeypatch.setattr(np, "empty", lambda size, dtype: empty(size if size < 9 * MIB else 1 << 60, dtype))
    assert ib.empty(8 * MIB, np.uint8).nbytes == 8 * MIB


def test_threads_never_share_a_block():
    def is_alone(mark):
        array = ib.empty(MIB, np.uint8)
        array[:] = mark
        return (array == mark).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_alone, range(256)))
