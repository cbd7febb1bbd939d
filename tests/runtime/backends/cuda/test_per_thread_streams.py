"""Handle 2 names a different stream in each thread."""

import pytest

ARRAYS = """
    def filled(value):
        return ib.to_device(np.full(4, value, np.int32), "cuda")

    a, b, c = (Foreign(filled(value), 2) for value in (1, 2, 3))
    poke.forall(1)(c, 0)  # Loading a kernel may wait for the device.
    spin.forall(1)(c, 0)
    ib.synchronize()
"""


def test_each_thread_has_its_own_fault(on_either):
    script = """
        def fail_and_wait():
            fault(a, 5)
            has_failed.set()
            may_collect.wait()
            return raised(ib.BoundsError, ib.copy, np.zeros(4, np.int32), a)

        from concurrent.futures import ThreadPoolExecutor

        has_failed, may_collect = threading.Event(), threading.Event()
        theirs = ThreadPoolExecutor().submit(fail_and_wait)
        try:
            has_failed.wait()
            fault(b, 6)
            assert "index 6" in raised(ib.BoundsError, ib.copy, np.zeros(4, np.int32), b)
        finally:
            may_collect.set()
        assert "index 5" in theirs.result()

        in_thread(fault, a, 7)  # Its number may go to the next thread, but its stream does not.
        in_thread(ib.copy, np.zeros(4, np.int32), b)
        assert "index 7" in raised(ib.BoundsError, ib.synchronize)
    """
    on_either(ARRAYS, script)


def test_a_wait_in_one_thread_lets_go_of_nothing_that_another_uses(on_either):
    script = """
        import weakref

        stall(a)
        watched = weakref.ref(a)
        del a
        in_thread(ib.copy, np.zeros(4, np.int32), b)
        assert watched()
        ib.synchronize()
        assert not watched()
    """
    on_either(ARRAYS, script, is_lazy=True)


def test_our_array_is_ordered_between_the_threads_streams(on_either):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def write(ours):
            stall(a)
            ib.copy(ours, a)

        def read(ours):
            ib.copy(b, ours)
            ib.copy(host := np.zeros(4, np.int32), b)
            return host.tolist()

        def on_a_stream(ours):
            with ib.Stream():
                return ours.numpy().tolist()

        living = ThreadPoolExecutor(1)
        for elsewhere in (lambda *call: living.submit(*call).result(), in_thread):
            for reader in (read, on_a_stream):
                ours = filled(0)
                elsewhere(write, ours)
                assert reader(ours) == [1] * 4
            write(ours := filled(0))
            assert elsewhere(read, ours) == [1] * 4
    """
    on_either(ARRAYS, script, is_lazy=True)


def test_an_export_makes_the_consumers_own_stream_wait(on_either):
    script = """
        def consume():
            ours.__dlpack__(stream=2)
            ib.copy(host := np.zeros(4, np.int32), view)
            return host.tolist()

        ours, ones = filled(0), filled(1)
        view = Foreign(ours, 2)
        ours.__dlpack__(stream=2)
        with ib.Stream():
            stall(ours)
            ib.copy(ours, ones)
        assert in_thread(consume) == in_thread(consume) == [1] * 4
    """
    on_either(ARRAYS, script, is_lazy=True)


def test_an_awaited_op_follows_the_stream_of_the_thread_that_awaits(on_either):
    script = """
        import asyncio

        async def read():
            stall(b)
            ib.copy(b, a)
            return await ib.copy.op(np.zeros(4, np.int32), b)

        assert asyncio.run(read()).tolist() == [1] * 4
    """
    on_either(ARRAYS, script, is_lazy=True)


def test_threads_that_end_leave_nothing_behind(on_mock):
    script = """
        import weakref
        from types import SimpleNamespace as Bag

        class ndarray:
            "What a launch reads of CuPy's arrays, whose fast path records no event."
            data = Bag(ptr=a.array._address, device_id=0, mem=Bag(ptr=a.array._address, size=16))
            device = Bag(id=0)
            shape, strides, dtype = (4,), (4,), np.dtype(np.int32)

        sys.modules["cupy"] = Bag(ndarray=ndarray, cuda=Bag(get_current_stream=lambda _: Bag(ptr=2)))

        def work():
            for _ in range(4):
                poke.forall(1)(theirs := ndarray(), 0)
            return weakref.ref(theirs)

        cuda.calls.clear()
        watched = [in_thread(work) for _ in range(20)]
        assert not any(each() for each in watched[:-1])
        assert cuda.called()["cuMemHostAlloc"] <= 2 and cuda.called()["cuEventRecord"] < 60
        assert len({launch.stream for launch in cuda.launches[2:]}) == 20
    """
    on_mock(ARRAYS, script)


def test_the_bindings_own_per_thread_default_changes_nothing(on_either):
    script = """
        ours = ib.zeros(4, np.int32, "cuda")
        stall(ours)
        fault(ours)
        assert "index 12" in raised(ib.BoundsError, ours.numpy)
    """
    on_either(script, is_lazy=True, environment={"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"})


@pytest.mark.gpu
def test_cupys_per_thread_default_stream(on_gpu):
    pytest.importorskip("cupy")
    script = """
        import cupy

        def launch(index):
            a = cupy.asarray(np.zeros(4, np.int32))
            for k in (0, 0, 0, 1):  # the last by the fast path
                poke.forall(1)(a, k)
            assert a.get().tolist() == [1, 1, 0, 0]
            poke.forall(1)(a, index)
            cupy.cuda.get_current_stream().synchronize()
            return a

        assert cupy.cuda.get_current_stream().ptr == 2
        in_thread(launch, 5)
        assert "index 6" in raised(ib.BoundsError, poke.forall(1), launch(6), 0)
        assert "index 5" in raised(ib.BoundsError, ib.synchronize)
    """
    on_gpu(script, environment={"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"})
