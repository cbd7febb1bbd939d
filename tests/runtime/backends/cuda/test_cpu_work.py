"""Work on the CPU leaves CUDA alone, so that a forked child can still use it."""

CUPY = """
    import asyncio, types

    def get_current_stream(ordinal):
        cuda.cuInit(0)  # as CuPy's does
        asked.append(ordinal)

    asked, cupy = [], types.ModuleType("cupy")
    cupy.ndarray = type("ndarray", (), {})
    cupy.cuda = types.SimpleNamespace(get_current_stream=get_current_stream)
    sys.modules["cupy"] = cupy

    async def awaited(op):
        return await op
"""


def test_nothing_on_the_cpu_initialises_cuda(on_mock):
    script = """
        class Pinned:
            def __dlpack_device__(self):
                return 3, 0

            def __dlpack__(self, **options):
                return a.__dlpack__(**options)

        @ib.autotune(k=[0, 1])
        def tuned(a, k):
            poke.forall(1)(a, k)

        a = ib.zeros(4, np.int32)
        with ib.profile(), ib.span("work"), ib.Stream("cpu") as stream:
            start = ib.Event("cpu", timing=True).record()
            with ib.graph("cpu") as graph:
                poke.forall(1)(Pinned(), 1)
                ib.copy(ib.to_device(a, "cpu"), a)
            graph.launch().sync()
            tuned(a)
            stream.wait(start)
            ib.Event("cpu", timing=True).record().seconds_since(start)
        asyncio.run(awaited(poke.forall(1).op(a, 2)))
        raised(ib.BoundsError, poke.forall(1), a, 4)
        ib.pack([a], "cpu")
        ib.device_info("cpu")
        ib.memory_usage("cpu")
        ib.synchronize()
        ib.release_memory()
        __import__("atexit")._run_exitfuncs()
        assert a[1] == a[2] == 1
        assert not cuda.is_initialised and "cuda.bindings" not in sys.modules
        assert "inbounds-fault-watchdog" not in [thread.name for thread in threading.enumerate()]

        cuda.cuInit(0)  # Now CuPy may have a current stream, which the worker must use.
        asyncio.run(awaited(poke.forall(1).op(a, 3)))
        assert asked == [0]
    """
    on_mock(CUPY, script)
