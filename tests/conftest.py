"""Fixtures for every suite: the corpus, the devices, and proof without a GPU that kernels assemble."""

import gc
import os
from pathlib import Path

import pytest
from compile_time import quick_compiles  # noqa: F401
from gpus import GPU, IS_VULKAN, VULKAN, why_not_on_vulkan
from spirv_tools import shaders_are_valid  # noqa: F401

import inbounds as ib
from inbounds.support.gc_pause import gc_paused

pytest.register_assert_rewrite("harness")


def pytest_configure():
    # The threads of BLAS and OpenMP spin at their start and after each call, on cores that other tests need.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Many tests start processes, which would each compile the packages again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with gc_paused():
        return (yield)


def _needs(device, what, required_by):
    """Skips the test if a device cannot be used, or fails it if a variable requires that device."""
    try:
        ib.device(device)
        return
    except ib.DeviceUnavailableError as error:
        reason = str(error).splitlines()[0]
    if required_by:
        pytest.fail(f"{required_by} is set, but {reason}", pytrace=False)
    pytest.skip(f"needs {what}: {reason}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        _needs("cuda", "an NVIDIA GPU", ib.settings.require_cuda and "INBOUNDS_REQUIRE_CUDA")
    if item.get_closest_marker("vulkan"):
        _needs(VULKAN, "a Vulkan device", IS_VULKAN and "INBOUNDS_TEST_GPU")
        if reason := why_not_on_vulkan(item.nodeid):
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests, and the processes that they start, never use the user's cache. A session's workers share one.

    INBOUNDS_TEST_CACHE names a folder that keeps it from one session to the next.
    """
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.get("INBOUNDS_TEST_CACHE") or str(base / "cache")
    with pytest.MonkeyPatch.context() as patch, ib.settings.override(cache_dir=folder):
        patch.setenv("INBOUNDS_CACHE_DIR", folder)
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The compiled kernels of earlier files stay alive, and each full collection would visit all their IR."""
    # A frozen cycle is never freed, and could hold a GPU's memory.
    if not (IS_VULKAN or ib.cuda_available()):
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real image files."""
    folder = os.environ.get("INBOUNDS_CORPUS")
    if not folder:
        pytest.skip("needs real image files: set INBOUNDS_CORPUS to their folder")
    if not Path(folder).is_dir():
        pytest.fail(f"INBOUNDS_CORPUS is {folder}, which is not a folder", pytrace=False)
    return Path(folder)


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(params=["interpreter", "cpu", GPU])
def backend(request):
    from harness import BACKENDS

    return BACKENDS[request.param]


@pytest.fixture(params=["interpreter", "cpu", "cpu-reversed", GPU])
def block_backend(request):
    """For kernels whose threads cooperate, where the order in which they run could matter."""
    from harness import BACKENDS

    return BACKENDS[request.param]


@pytest.fixture(autouse=True)
def no_fault_is_left_behind(request):
    """A GPU fault that a test did not collect fails that test, instead of the next one."""
    yield
    if request.node.get_closest_marker("gpu") or request.node.get_closest_marker("vulkan"):
        ib.synchronize()


@pytest.fixture(scope="session")
def assembler(tmp_path_factory):
    from assembler import Assembler

    from inbounds.runtime.compile.specialisation import observers

    assembler = Assembler(tmp_path_factory.mktemp("ptx"), ib.cuda_available())
    observers.append(assembler.observe)
    yield assembler
    observers.remove(assembler.observe)


@pytest.fixture(scope="module", autouse=True)
def queued_kernels_assemble(assembler):
    yield
    assembler.assemble_queued()


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(assembler):
    yield
    assembler.assemble_pending()
