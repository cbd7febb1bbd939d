"""Naming and listing devices. Inside the runtime a device is a `Gpu`, or None for the CPU."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from dataclasses import KW_ONLY, dataclass

from inbounds.checks.access import LIMITS
from inbounds.ir.ops import Opcode
from inbounds.runtime.backends.cuda import driver
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.device import scope
from inbounds.support.errors import DeviceUnavailableError
from inbounds.support.settings import settings

Device = Gpu | None

_LARGEST_BLOCK = 1024


def resolve(name: object) -> Device:
    """The device for a name, or for anything that prints as one, such as a `torch.device`."""
    text = str(name)
    if text == "auto":
        text = "cuda" if settings.require_cuda or cuda_available() else "cpu"
    if text == "cpu":
        return None
    if text == "cuda":
        return scope.default_device() or driver.current_gpu()
    if text.startswith("cuda:") and text[5:].isdecimal():
        return driver.gpu(int(text[5:]))
    raise ValueError(f'there is no device {name!r}; use "cpu", "cuda" or "cuda:N"')


def name_of(device: Device) -> str:
    return device.name if device else "cpu"


def device(name: object) -> str:
    """A device's full name, such as "cuda:0". Raises DeviceUnavailableError, with the fix, if unusable."""
    return name_of(resolve(name))


def cuda_available() -> bool:
    """Whether kernels can run on "cuda". `ib.device("cuda")` says why not."""
    try:
        driver.gpu(0)
    except DeviceUnavailableError:
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class DeviceFeatures:
    """What a device can do. Code chooses its kernels and grids from these, never from the device's name.

    The defaults promise nothing, so a back end states each feature that its devices have.
    """

    host_memory: bool = False
    """The device's arrays are the host's: NumPy reads them in place, and no staging or copy is needed."""

    hardware_warps: bool = False
    """Threads run side by side in warps. Without this, serial kernels that vectorise are the faster ones."""

    warp_size: int = 32
    """The number of lanes in a warp, whether the hardware has warps or the back end emulates them."""

    f64: bool = False
    """Kernels may compute in `f64`."""

    shared_bytes: int = 0
    """The most shared memory that one block may use."""

    graphs: bool = False
    """The driver replays an `ib.graph` as one submission. Without this, its steps are run one by one."""

    blocks_may_wait: bool = False
    """A block may spin until an earlier block has stored a value, because that block keeps running."""


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is, and the limits by which grids and tiles are sized. Memory is in bytes.

    A multiprocessor of the CPU is one of the `cpu_threads`, which runs one block at a time.
    """

    name: str
    description: str
    memory: int
    compute_capability: tuple[int, int] | None = None
    driver_version: tuple[int, int] | None = None  # the newest CUDA that the driver supports
    _: KW_ONLY
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_memory_per_block: int
    shared_memory_per_multiprocessor: int
    features: DeviceFeatures = DeviceFeatures()


@functools.cache
def _cpu_info(threads: int) -> DeviceInfo:
    return DeviceInfo(
        "cpu",
        f"{platform.machine()}, {threads} threads",
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0,
        multiprocessors=threads,
        threads_per_multiprocessor=_LARGEST_BLOCK,
        shared_memory_per_block=LIMITS[Opcode.SHARED],
        shared_memory_per_multiprocessor=LIMITS[Opcode.SHARED],
        features=DeviceFeatures(
            host_memory=True, f64=True, shared_bytes=LIMITS[Opcode.SHARED], blocks_may_wait=True
        ),
    )


@functools.cache
def _gpu_info(gpu: Gpu) -> DeviceInfo:
    shared_bytes = gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    return DeviceInfo(
        gpu.name,
        gpu.description,
        int(driver.call("cuDeviceTotalMem", gpu.handle)),
        divmod(gpu.capability, 10),
        divmod(gpu.driver_version // 10, 100),
        multiprocessors=gpu.attribute("MULTIPROCESSOR_COUNT"),
        threads_per_multiprocessor=gpu.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        shared_memory_per_block=shared_bytes,
        shared_memory_per_multiprocessor=gpu.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        features=DeviceFeatures(
            hardware_warps=True, f64=True, shared_bytes=shared_bytes, graphs=True, blocks_may_wait=True
        ),
    )


def device_info(device: object) -> DeviceInfo:
    """Describes one device and touches no other, so asking about "cpu" leaves CUDA alone."""
    gpu = resolve(device)
    return _gpu_info(gpu) if gpu else _cpu_info(settings.cpu_threads)


def devices() -> list[DeviceInfo]:
    """The CPU, and each GPU that can be used. Listing them initialises CUDA."""
    found = [device_info("cpu")]
    with contextlib.suppress(DeviceUnavailableError):
        for ordinal in range(driver.call("cuDeviceGetCount")):
            with contextlib.suppress(DeviceUnavailableError):
                found.append(_gpu_info(driver.gpu(ordinal)))
    return found
