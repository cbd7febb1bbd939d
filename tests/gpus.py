"""The GPU that the tests run on, and the kinds of GPU that we support, for compiling without one.

The limits are from the table of compute capabilities in the CUDA C++ Programming Guide.
"""

import contextlib
import os
import re
from unittest import mock

import pytest

import inbounds as ib
from inbounds.runtime.backends.cuda import driver
from inbounds.runtime.backends.cuda.target import PtxTarget
from inbounds.runtime.device import registry

GPU_NAME = os.environ.get("INBOUNDS_TEST_GPU") or "cuda"
"""The device of every test that is parametrised over devices, besides the CPU."""
IS_VULKAN = GPU_NAME.startswith("vulkan")
VULKAN = GPU_NAME if IS_VULKAN else "vulkan"
any_gpu = pytest.mark.vulkan if IS_VULKAN else pytest.mark.gpu
"""Marks a test that runs on GPU_NAME, whichever back end has it."""
GPU = pytest.param(GPU_NAME, marks=any_gpu)

_SHARE_DEVICE_MEMORY = (
    "kernels/test_attention.py",
    "kernels/test_matmul.py",
    "kernels/test_sort.py::test_tensors_with_strides",
    "image/pixels/test_tensor.py::test_it_goes_to_torch",
    "language/test_complex.py::test_arrays_of_our_own_and_of_torch",
    "language/test_fp8.py::test_arrays_pass_to_and_from_torch",
    "plugins/test_jax.py",
    "plugins/test_loader",
    "plugins/test_torch",
    "runtime/graphs/test_graphs.py::test_a_resized_tensor",
    "runtime/launch/test_arguments.py::test_anything_with_dlpack",
    "runtime/memory/test_other_libraries.py",
    "runtime/memory/test_owners.py",
    "runtime/memory/test_tensor_versions.py",
    "runtime/tuning/test_tuning.py::test_memory_that_a_resized_tensor",
    "runtime/tuning/test_tuning.py::test_what_another_library_does",
)
_SLOW_TO_COMPILE = (
    "language/test_random.py::test_tiles_and_threads_give_the_first_draws",
    "language/test_scratch.py::test_the_largest_local_array",
)
_SHARED_KIB = {
    "language/test_scratch.py::test_shared_memory_beyond_48_kib": 61,
    "kernels/test_hardware.py::test_the_largest_tiles_fit_a_vulkan_device[attention f32-": 34,
    "kernels/test_hardware.py::test_the_largest_tiles_fit_a_vulkan_device[attention backward f32-": 43,
}
_RUN_STREAMS_SIDE_BY_SIDE = (
    "runtime/device/test_streams.py::test_two_readers_do_not_wait",
    "runtime/device/test_streams.py::test_stream_blocks_nest",
)


def why_not_on_vulkan(test):
    """Gives the reason why a test, named by its node's id, cannot run on the Vulkan device, or None."""
    name = test.removeprefix("tests/")
    if name.startswith(_SHARE_DEVICE_MEMORY):
        return "no other library has arrays on a Vulkan device"
    if name.startswith(_RUN_STREAMS_SIDE_BY_SIDE):
        physical = registry.resolve(VULKAN).physical
        return "needs several queues" if physical.queue_counts[physical.compute_family] < 3 else None
    if kib := next((kib for start, kib in _SHARED_KIB.items() if name.startswith(start)), 0):
        return (
            None if registry.resolve(VULKAN).features.shared_bytes > kib << 10 else "needs more shared memory"
        )
    if name.startswith(_SLOW_TO_COMPILE):
        return None if registry.resolve(VULKAN).physical.is_gpu else "lavapipe takes minutes to compile it"
    return None


def _gpu(name, capability, multiprocessors, threads, block_kib, multiprocessor_kib):
    return ib.DeviceInfo(
        name,
        name,
        0,
        capability,
        multiprocessors=multiprocessors,
        threads_per_multiprocessor=threads,
        shared_memory_per_block=block_kib << 10,
        shared_memory_per_multiprocessor=multiprocessor_kib << 10,
        features=ib.DeviceFeatures(
            hardware_warps=True, f64=True, shared_bytes=block_kib << 10, graphs=True, blocks_may_wait=True
        ),
    )


TURING = _gpu("T4", (7, 5), 40, 1024, 64, 64)
HOPPER = _gpu("H100", (9, 0), 132, 2048, 227, 228)
GPUS = [
    TURING,
    _gpu("A100", (8, 0), 108, 2048, 163, 164),
    _gpu("A10", (8, 6), 72, 1536, 99, 100),
    _gpu("L4", (8, 9), 58, 1536, 99, 100),
    HOPPER,
    _gpu("B200", (10, 0), 148, 2048, 227, 228),
    _gpu("RTX5090", (12, 0), 170, 1536, 99, 100),
]


@contextlib.contextmanager
def cuda_left_alone():
    """Fails if the block asks for the driver. With a GPU it cannot tell, as other threads may ask too."""
    if ib.cuda_available():
        yield
        return
    with mock.patch.object(driver, "_load", wraps=driver._load) as load:
        yield
    assert not load.called, "work on the CPU initialised CUDA"


@pytest.fixture(autouse=True)
def cpu_work_leaves_cuda_alone(request):
    """Holds every test of a folder whose `conftest.py` imports it, but those marked `asks_for_cuda`."""
    with contextlib.nullcontext() if request.node.get_closest_marker("asks_for_cuda") else cuda_left_alone():
        yield


def shared_bytes(code, gpu, assembler):
    """Compiles a specialisation for a GPU, queues it for ptxas, and gives all the shared memory it takes."""
    major, minor = gpu.compute_capability
    (_, _, dynamic, *_), ptx = code.compile(PtxTarget(10 * major + minor))
    assembler.queue(ptx.decode(), 10 * major + minor)
    return dynamic + sum(map(int, re.findall(rb"\.shared .*\[(\d+)\];", ptx)))
