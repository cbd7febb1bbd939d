"""Every driver from CUDA 12.0 works, whichever release of the bindings is installed."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import inbounds as ib

EVERYTHING = """
    from inbounds.runtime.backends.cuda import device

    @ib.kernel
    def roomy(a):
        scratch = ib.shared(60000, ib.u8)
        scratch[a[0]] = 1
        ib.barrier()
        a[0] = scratch[a[1]]

    assert ib.device_info("cuda") == ib.DeviceInfo(
        "cuda:0", "Mock GPU", 1 << 30, (8, 0), (12, 0), multiprocessors=108, threads_per_multiprocessor=2048,
        shared_memory_per_block=163 << 10, shared_memory_per_multiprocessor=164 << 10,
        features=ib.DeviceFeatures(
            hardware_warps=True, f64=True, shared_bytes=163 << 10, graphs=True, blocks_may_wait=True
        ),
    )
    a, b = ib.to_device(np.arange(4), "cuda"), ib.zeros(4, np.int64, "cuda")
    start = ib.Event(timing=True).record()
    with ib.settings.override(audit=True), ib.Stream():
        roomy[1, 1](a)
    end = ib.Event(timing=True).record()
    assert end.done() and end.seconds_since(start) == 1.5e-3
    with ib.profile() as profile:
        ib.copy(b, a)
    assert "1.5" in str(profile)

    host = ib.pinned(4, np.int64)
    with ib.graph() as graph:
        poke.forall(1)(a, 0)
        ib.copy(host, b)
    for replays in (True, True, False):
        with ib.settings.override(graph_replay=replays):
            host[:] = 0
            graph.launch().sync()
            graph.launches[0].update(k=1)
            assert host.tolist() == [0, 1, 2, 3] == b.numpy().tolist()

    theirs = Foreign(a, stream := cuda.new_stream())
    with cuda.capture(stream) as captured:
        poke.forall(1)(theirs, 0)
    assert len(captured.actions) == len(captured.destructors) == 1

    with ib.settings.override(pool_max_bytes=1 << 20):
        ib.empty(4, np.uint8, "cuda")
        raised(ib.OutOfMemoryError, ib.empty, 33 << 20, np.uint8, "cuda")
    device.gpu_count = lambda: 2  # Only then is the driver asked which GPU is current.
    assert ib.device("cuda") == "cuda:0"
    in_thread(poke.forall(1), a, 0)
    del b, host, graph, roomy
    gc.collect()
    ib.release_memory()
    assert ib.memory_usage().used == 32
    print(*cuda.called())
"""
# A kernel with a producer, and a long one, which goes through the linker.
ON_HOPPER = """
    from pipelines import kernels
    from inbounds.runtime.backends.cuda import modules

    a, out = ib.zeros((128, 40), "f2", "cuda"), ib.empty((128, 16), "f4", "cuda")
    kernels.matmul.tiled(256)(ib.partition(out, (128, 16)), a, a[:16])
    modules._SHORT_PTX = 0
    with ib.settings.override(cache=False):
        poke.forall(1)(ib.zeros(4, np.int64, "cuda"), 0)
    print(*cuda.called())
"""
BASE_NAMES = {"cuGraphInstantiate": "cuGraphInstantiateWithFlags", "cuGetProcAddress_v2": "cuGetProcAddress"}


def functions_in_the_source():
    """The driver functions that the package names, in a string or as an attribute."""
    for path in Path(ib.__file__).parent.glob("runtime/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            name = getattr(node, "attr", None) or getattr(node, "value", None)
            if isinstance(name, str) and re.fullmatch(r"cu[A-Z]\w+", name):
                yield BASE_NAMES.get(name, name)


def test_every_function_that_the_package_names_works_on_cuda_12_0(on_mock):
    """A new call must be added to the script, which shows whether the bindings find it on that driver."""
    called = on_mock(EVERYTHING, version=12000).stdout.split()
    called += on_mock(ON_HOPPER, version=12000, compute_capability_major=9).stdout.split()
    named = set(functions_in_the_source())
    assert len(named) > 50
    assert named - set(called) == set()


def test_a_function_that_the_driver_lacks_is_named(on_mock):
    script = """
        from inbounds.runtime.backends.cuda import device

        print(raised(ib.DeviceUnavailableError, device.gpu(0).call, "cuFuncGetName", 1))
    """
    assert "lacks the version of cuFuncGetName" in on_mock(script, version=12000).stdout


def test_an_older_driver_is_refused_with_the_version_that_is_needed(on_mock):
    script = """
        assert ib.device("auto") == "cpu"
        print(raised(ib.DeviceUnavailableError, ib.device, "cuda"))
    """
    result = on_mock(script, version=11080, environment={"INBOUNDS_REQUIRE_CUDA": "0"})
    assert "CUDA 12.0 or later" in result.stdout


@pytest.mark.parametrize("capability", [75, 80, 86, 87, 89, 90])
def test_the_ptx_for_a_gpu_of_its_time_is_no_newer_than_cuda_12_0(capability):
    @ib.kernel
    def clear(a):
        a[0] = 0

    ptx = clear.forall(1).ptx(np.ones(1), capability=capability)
    assert float(re.search(r"^\.version (\S+)", ptx, re.MULTILINE)[1]) <= 8.0
