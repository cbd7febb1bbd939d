"""The library's launches suit each kind of GPU. They are compiled for it here, and not run."""

import dataclasses
import os

import numpy as np
import pytest
from gpus import GPUS, HOPPER, IS_VULKAN, TURING, VULKAN, shared_bytes

import inbounds as ib
from inbounds import kernels
from inbounds.kernels import hardware
from inbounds.runtime.device import registry
from inbounds.runtime.launch.kernel import Launch, TiledLaunch

pytestmark = pytest.mark.parametrize("library_device", ["cpu-tiles"], indirect=True)


@pytest.fixture
def launches(library_device, monkeypatch):
    """Collects each launch with its arguments, instead of running it."""
    found = []
    monkeypatch.setattr(Launch, "__call__", lambda self, *args: found.append((self, args)))
    monkeypatch.setattr(TiledLaunch, "__call__", lambda self, *args: self._for(args, {})(*args))
    return found


def empty(*shape, dtype="f4"):
    """An array whose pages are never touched."""
    return np.empty(shape, dtype)


def attention(width, dtype, values=None, precision="tf32"):
    q, k, out = (empty(1, 1, 200, width, dtype=dtype) for _ in range(3))
    kernels.attention(out, q, k, empty(*q.shape, dtype=values or dtype), precision=precision)


def attention_backward(width, dtype, is_packed=False):
    shape, offsets = ((200, 2, width), np.int32([0, 200])) if is_packed else ((1, 2, 200, width), None)
    dq, dk, dv, q = empty(4, *shape, dtype=dtype)
    logsumexp = empty(2, 200) if is_packed else empty(1, 2, 200)
    kernels.attention_backward(
        dq,
        dk,
        dv,
        q,
        q,
        logsumexp,
        q,
        q,
        q,
        causal=True,
        precision="tf32",
        query_offsets=offsets,
        key_offsets=offsets,
    )


def matmul(rows, dtype, is_turned=False, precision="tf32", inner=64):
    a = empty(inner, rows, dtype=dtype).T if is_turned else empty(rows, inner, dtype=dtype)
    kernels.matmul(empty(rows, 256), a, empty(inner, 256, dtype=dtype), precision)


def grouped_matmul(dtype):
    a, b = empty(1 << 15, 64, dtype=dtype), empty(2, 64, 256, dtype=dtype)
    scales = empty(len(a), 1), empty(2, 1, 256)
    kernels.grouped_matmul(
        empty(len(a), 256), a, b, np.int32([5, 999]), "tf32", a_scale=scales[0], b_scale=scales[1]
    )


def norm_backward(rows, columns):
    (dx, dy, x), (dweight, weight) = empty(3, rows, columns), empty(2, columns)
    kernels.rms_norm_backward(dx, dweight, dy, empty(rows), x, weight)


def argsort(length, dtype):
    kernels.argsort(empty(length, dtype="i8"), empty(length, dtype=dtype))


# The calls that take the most shared memory, for each tile that a function can choose.
LARGEST = {
    "attention f32": lambda: attention(128, "f4"),
    "attention f32, narrow": lambda: attention(64, "f4"),
    "attention f16": lambda: attention(128, "f2"),
    "attention f16 and f32": lambda: attention(128, "f2", "f4"),
    "matmul f32": lambda: matmul(1 << 15, "f4", is_turned=True),
    "matmul f32, exact": lambda: matmul(1 << 15, "f4", precision="ieee"),
    "attention f32, exact": lambda: attention(128, "f4", precision="ieee"),
    "matmul f16": lambda: matmul(1 << 15, "f2"),
    "attention backward f16": lambda: attention_backward(128, "f2"),
    "attention backward f32": lambda: attention_backward(128, "f4"),
    "attention backward f32, narrow": lambda: attention_backward(64, "f4"),
    "attention backward f16, packed": lambda: attention_backward(128, "f2", is_packed=True),
    "matmul f32, thin": lambda: matmul(16, "f4", inner=4096),
    "matmul i8": lambda: matmul(1 << 15, "i1", is_turned=True),
    "grouped matmul f16": lambda: grouped_matmul("f2"),
    "grouped matmul f32": lambda: grouped_matmul("f4"),
    "argsort": lambda: argsort(1 << 29, "u1"),
    "sort": lambda: kernels.sort(keys := empty(1 << 29, dtype="i8"), keys),
    "scan": lambda: kernels.scan(*empty(2, 99, dtype="f8")),
    "histogram": lambda: kernels.histogram(empty(8192, dtype="i8"), empty(99, dtype="i4")),
    "transpose": lambda: kernels.transpose(empty(1024, 1024, dtype="f8"), empty(1024, 1024, dtype="f2")),
    "transpose f64": lambda: kernels.transpose(*empty(2, 1024, 1024, dtype="f8")),
}
# Turing is given every call but these, and the other GPUs one each. With EVERY_GPU=1, all are given all.
LIKE_ANOTHER = "attention backward f32, narrow", "attention backward f16, packed", "grouped matmul f16"
OTHERS = {
    "A100": "matmul f32, thin",
    "A10": "attention f32",
    "L4": "matmul f16",
    "H100": "grouped matmul f16",
    "B200": "matmul f16",
    "RTX5090": "matmul f32",
}


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        pytest.param(gpu, name, id=f"{gpu.name}-{name}")
        for gpu in GPUS
        for name in LARGEST
        if (gpu is TURING and name not in LIKE_ANOTHER)
        or OTHERS.get(gpu.name) == name
        or os.environ.get("EVERY_GPU")
    ],
)
def test_the_largest_tiles_fit_and_assemble(gpu, name, launches, assembler, monkeypatch):
    monkeypatch.setattr(hardware, "CPU", gpu)
    LARGEST[name]()
    codes = {launch._choose(launch._kernel._snapshot(args))[0] for launch, args in launches}
    assembler.pending.clear()  # which would assemble them for Hopper too
    assert (
        16 << 10 <= max(shared_bytes(code, gpu, assembler) for code in codes) <= gpu.shared_memory_per_block
    )


@pytest.mark.vulkan
@pytest.mark.skipif(not IS_VULKAN, reason="needs INBOUNDS_TEST_GPU=vulkan")
@pytest.mark.parametrize("name", LARGEST)
def test_the_largest_tiles_fit_a_vulkan_device(name, launches, assembler, monkeypatch):
    """Its shared memory may be half of Turing's, and its generator refuses a kernel that needs more."""
    device = registry.resolve(VULKAN)
    monkeypatch.setattr(hardware, "CPU", device.info)
    LARGEST[name]()
    codes = {launch._choose(launch._kernel._snapshot(args))[0] for launch, args in launches}
    assembler.pending.clear()
    assert codes and all(code.compile(device.target).code for code in codes)


def shapes(launches):
    """Gives the blocks and the threads of the launches so far, and forgets those."""
    found = [(launch._domain[0], getattr(launch._geometry, "threads", None)) for launch, _ in launches]
    launches.clear()
    return found


def test_the_cpu_takes_the_tiles_of_the_smallest_gpu(launches, monkeypatch):
    chosen = []
    for device in hardware.CPU, TURING:
        monkeypatch.setattr(hardware, "CPU", device)
        for name in "attention f32", "attention f16", "matmul f16":
            LARGEST[name]()
        chosen.append(shapes(launches))
    assert chosen[0] == chosen[1]


@pytest.mark.parametrize(
    ("gpu", "parts", "counting", "histogram"), [(HOPPER, 264, 1024, 2048), (TURING, 80, 155, 310)]
)
def test_grids_grow_with_the_device(gpu, parts, counting, histogram, launches, monkeypatch):
    monkeypatch.setattr(hardware, "CPU", gpu)
    norm_backward(1000, 4096)
    assert shapes(launches)[0] == (parts, 512)
    argsort(1 << 26, "u1")
    assert shapes(launches)[1] == (counting, 256)
    kernels.histogram(empty(256, dtype="i4"), empty(1 << 26, dtype="u1"))
    assert shapes(launches)[1] == (histogram, 256)
    kernels.reduce(empty(1), empty(1 << 26))
    assert shapes(launches) == [(2048, 512), (1, 512)]


@pytest.mark.parametrize(("multiprocessors", "least"), [(132, 67), (114, 58)])
def test_hoppers_large_tiles_spare_a_second_wave(multiprocessors, least, launches, monkeypatch):
    monkeypatch.setattr(hardware, "CPU", dataclasses.replace(HOPPER, multiprocessors=multiprocessors))
    for tiles in least - 1, least:
        matmul(128 * tiles, "f2")
    assert shapes(launches) == [(2 * (least - 1), 256), (least, 256)]


def test_the_cpu_rounds_alike_with_any_number_of_threads(launches):
    for threads in 1, 3:
        with ib.settings.override(cpu_threads=threads):
            norm_backward(1000, 4096)
    first, _, second, _ = shapes(launches)
    assert first == second
