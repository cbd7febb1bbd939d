"""Device memory on a GPU without the driver's pools, and the limit on a driver whose pools have none."""

import pytest

WITHOUT_POOLS = """
    from inbounds.runtime.backends.cuda import device, driver, memory, pools

    real = driver.Gpu.attribute
    if not cuda:
        driver.Gpu.attribute = lambda gpu, name: 0 if name == "MEMORY_POOLS_SUPPORTED" else real(gpu, name)
    assert type(memory._pool(device.gpu(0))) is pools.CachingPool
"""


@pytest.fixture
def without_pools(on_either):
    return lambda source, **options: on_either(WITHOUT_POOLS, source, memory_pools_supported=0, **options)


def test_a_block_is_reused_only_after_the_streams_that_use_it(without_pools):
    script = """
        busy, out = ib.zeros(1, np.uint8, "cuda"), ib.zeros(999, np.uint8, "cuda")
        reader, other = ib.Stream(), ib.Stream()
        stall(busy)
        for next_stream in (None, other):
            source = ib.to_device(np.full(999, 7, np.uint8), "cuda")
            address = source._address
            ib.synchronize()
            with reader:
                stall(busy)
                ib.copy(out, source)
                done = ib.Event().record()
            del source
            if next_stream:  # which would have to wait for the block, and so gets another
                with other:
                    fresh = ib.zeros(999, np.uint8, "cuda")
                    assert fresh._address != address
                other.synchronize()
            else:
                fresh = ib.zeros(999, np.uint8, "cuda")
                assert fresh._address == address and not done.done()
                assert not fresh.numpy().any()
            assert (out.numpy() == 7).all()
        reserved = ib.memory_usage().reserved
        with ib.Stream():  # Any stream may have a block that is idle.
            fresh = ib.zeros(999, np.uint8, "cuda")
        assert ib.memory_usage().reserved == reserved
    """
    without_pools(script, is_lazy=True)


def test_usage_follows_the_arrays_and_release_returns_the_rest(without_pools):
    script = """
        rng, alive = np.random.default_rng(4), {}
        for step in range(300):
            size, value = int(rng.integers(1, 1 << rng.integers(1, 18))), step % 251
            alive[int(rng.integers(8))] = ib.to_device(np.full(size, value, np.uint8), "cuda"), value
        assert all((a.numpy() == value).all() and a._address % 256 == 0 for a, value in alive.values())
        used, reserved, _ = ib.memory_usage()
        assert used == sum(array.nbytes for array, _ in alive.values()) < reserved < 4 << 20
        alive.clear()
        assert ib.memory_usage()[:2] == (0, reserved)
        ib.release_memory()
        assert ib.memory_usage() == (0, 0, 0)
        assert not cuda or cuda.free_bytes() == cuda.memory
        assert "no room" in raised(ib.OutOfMemoryError, ib.empty, 1 << 44, np.uint8, "cuda")
    """
    without_pools(script)


LIMITED = """
    ib.settings.pool_max_bytes = 90 << 20
    for megabytes in (20, 50, 95, 30):  # each fits only once the last has gone back to the driver
        ib.empty(megabytes << 20, np.uint8, "cuda")
        assert ib.memory_usage().reserved <= 96 << 20
    kept = ib.empty(65 << 20, np.uint8, "cuda")
    assert "POOL_MAX_BYTES is 94,371,840" in raised(ib.OutOfMemoryError, ib.empty, 40 << 20, np.uint8, "cuda")
    assert not ib.zeros(16, np.uint8, "cuda").numpy().any()
"""


def test_the_limit_holds_without_pools(without_pools):
    without_pools(LIMITED)


@pytest.mark.parametrize(("version", "has_pool"), [(12010, False), (12020, True)])
def test_the_limit_holds_on_every_driver(on_mock, version, has_pool):
    on_mock(LIMITED, f"assert ('cuMemPoolCreate' in cuda.called()) is {has_pool}", version=version)


def test_an_array_may_fill_the_gpu(on_mock):
    script = """
        ib.empty(20 << 20, np.uint8, "auto")
        assert ib.empty(65 << 20, np.uint8, "auto").device == "cuda:0"
    """
    on_mock(script, memory=66 << 20, memory_pools_supported=0)
