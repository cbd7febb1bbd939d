"""The modules of dropped kernels are unloaded, but only once nothing can run them."""

import pytest

DEFINITIONS = """
    from inbounds.runtime.backends.cuda import unloading
    from inbounds.runtime.backends.cuda import device, driver

    unloading._BATCH, loaded, unloaded, call = 4, [], [], driver.Gpu.call

    def noting(gpu, name, *args):
        if name == "cuModuleGetFunction":
            loaded.append(int(args[0]))
        elif name == "cuModuleUnload":
            unloaded.append(int(args[0]))
        return call(gpu, name, *args)

    driver.Gpu.call = noting

    def define():
        @ib.kernel
        def count(a):
            a[0] += 1

        return count.forall(1)

    def churn(array, times=6):
        for _ in range(times):
            define()(array)
            gc.collect()
"""


def test_few_modules_stay_loaded_and_releasing_memory_unloads_them_all(on_either):
    script = """
        a = ib.zeros(1, np.int32, "cuda")
        for _ in range(20):
            churn(a, 1)
            ib.synchronize()
            assert len(loaded) - len(unloaded) <= 6
        assert cuda or a.numpy()[0] == 20  # The mock runs no kernel.
        gc.collect()
        ib.release_memory()
        assert sorted(loaded) == sorted(unloaded)
    """
    on_either(DEFINITIONS, script)


def test_a_module_stays_while_its_launch_is_in_flight(on_mock):
    script = """
        a = ib.zeros(1, np.int32, "cuda")
        with ib.Stream():
            define()(ib.zeros(1, np.int32, "cuda"))
        for _ in range(8):
            churn(a, 1)
            a.numpy()
        assert unloaded and loaded[0] not in unloaded
        ib.synchronize()
        gc.collect()
        ib.release_memory()
        assert loaded[0] in unloaded
    """
    on_mock(DEFINITIONS, script, is_lazy=True)


def test_a_module_stays_while_a_graph_can_replay_it(on_either):
    script = """
        a = ib.zeros(1, np.int32, "cuda")
        with ib.graph() as graph:
            define()(a)
        for _ in range(2):
            graph.launch().sync()
            gc.collect()
            ib.release_memory()
        assert (cuda or a.numpy()[0] == 2) and not unloaded
        del graph
        gc.collect()
        ib.release_memory()
        assert unloaded == loaded
    """
    on_either(DEFINITIONS, script)


def test_a_module_stays_while_another_librarys_graph_can_replay_it(on_mock):
    script = """
        theirs = Foreign(ib.zeros(1, np.int32, "cuda"), stream := cuda.new_stream())
        with cuda.capture(stream) as captured:
            define()(theirs)
        gc.collect()
        ib.release_memory()
        assert not unloaded
        cuda.destroy(captured)
        for _ in range(2):
            ib.release_memory()
            gc.collect()
        ib.release_memory()
        assert unloaded == loaded
    """
    on_mock(DEFINITIONS, script)


def test_nothing_is_unloaded_while_one_of_torchs_streams_is_captured(on_mock):
    script = """
        from inbounds.runtime.backends.cuda import libraries, queue

        gpu, a, stream = device.gpu(0), ib.zeros(1, np.int32, "cuda"), cuda.new_stream()
        libraries.torch_queues[gpu][stream] = queue.queue_for(gpu, stream)
        churn(a)
        ib.synchronize()
        gc.collect()
        theirs = Foreign(a, stream)
        with cuda.capture(stream):
            define()(theirs)
        assert not unloaded
        define()(a)
        assert len(unloaded) == 6
    """
    on_mock(DEFINITIONS, script)


@pytest.mark.gpu
def test_torch_captures_and_replays_a_dropped_kernel_while_others_wait_to_be_unloaded(on_gpu):
    pytest.importorskip("torch")
    script = """
        import torch

        a, b = torch.zeros(2, 1, dtype=torch.int32, device="cuda")
        unloading._BATCH = 99
        churn(b)
        ib.synchronize()
        gc.collect()
        unloading._BATCH = 4
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            define()(a)
        assert not unloaded
        gc.collect()
        ib.release_memory()
        assert len(unloaded) == 6
        graph.replay()
        assert a.item() == 1
    """
    on_gpu(DEFINITIONS, script)


def test_unloading_does_not_spoil_a_capture_that_is_unknown_to_us(on_either):
    script = """
        gpu, a = device.gpu(0), ib.zeros(1, np.int32, "cuda")
        churn(a)
        ib.synchronize()
        gc.collect()
        if cuda:
            with cuda.capture(cuda.new_stream()):
                in_thread(unloading.unload_dropped, gpu)
        else:
            stream, modes = gpu.call("cuStreamCreate", 1), gpu.api.CUstreamCaptureMode
            gpu.call("cuStreamBeginCapture", stream, modes.CU_STREAM_CAPTURE_MODE_GLOBAL)
            in_thread(unloading.unload_dropped, gpu)
            gpu.call("cuStreamEndCapture", stream)
        assert len(unloaded) == 6
    """
    on_either(DEFINITIONS, script)
