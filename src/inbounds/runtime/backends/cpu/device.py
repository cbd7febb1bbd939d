"""The CPU as a device. Its memory is the host's, and its work is done when the call that made it returns."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import time
from collections.abc import Sequence
from typing import Any

from inbounds.checks.access import LIMITS
from inbounds.checks.options import CompileOptions
from inbounds.ir.ops import Opcode
from inbounds.runtime.backends.cpu import host_pool
from inbounds.runtime.backends.cpu.fast_path import CpuFastPathWriter
from inbounds.runtime.backends.cpu.kernel import CpuKernel
from inbounds.runtime.backends.cpu.target import CpuTarget
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.features import DeviceFeatures, DeviceInfo
from inbounds.runtime.device.interface import ALIGNMENT, CopyKind, Device, DeviceEvent, HostBytes, Queue
from inbounds.runtime.device.registry import Backend
from inbounds.runtime.device.site_table import SiteTable
from inbounds.runtime.device.target import Binary
from inbounds.support.settings import settings
from inbounds.support.tracing import timed

_DLPACK_CPU, _DLPACK_CUDA_HOST = 1, 3
_MAX_BLOCK_THREADS = 1024
_FEATURES = DeviceFeatures(
    host_memory=True, f64=True, shared_bytes=LIMITS[Opcode.SHARED], blocks_may_wait=True
)


class CpuQueue(Queue):
    """A queue that does each piece of work at once, so it has nothing to hold, wait for or report later."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def copy(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def clear(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        pass

    hold = wait_for = wait_for_event = wait = raise_fault = synchronize = _do_nothing


class CpuEvent(DeviceEvent):
    """An event that is done as soon as it is recorded."""

    recorded_at = 0.0

    def record(self, queue: Queue) -> None:
        self.recorded_at = time.perf_counter()

    def is_done(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def seconds_since(self, earlier: CpuEvent) -> float:
        return self.recorded_at - earlier.recorded_at


class CpuDevice(Device):
    backend = name = "cpu"
    features, dlpack_device = _FEATURES, (_DLPACK_CPU, 0)
    target, fast_path = CpuTarget(), CpuFastPathWriter()

    def __init__(self) -> None:
        self.default_queue = CpuQueue(self)

    @property
    def info(self) -> DeviceInfo:
        return _info(settings.cpu_threads)

    @property
    def model(self) -> str:
        return f"{self.target.cache_key()} {settings.cpu_threads}"

    def load(
        self, binary: Binary, summary: KernelSummary, options: CompileOptions, site_table: SiteTable
    ) -> CpuKernel:
        with timed("compile", "load"):
            return CpuKernel(binary.code, summary.formats, site_table, *binary.details)

    def allocate(self, queue: Queue, nbytes: int, zeroed: bool = False) -> HostBytes:
        return (host_pool.zeros if zeroed else host_pool.empty)(nbytes + ALIGNMENT)

    def new_queue(self) -> Queue:
        return self.default_queue

    def new_event(self, timing: bool) -> CpuEvent:
        return CpuEvent()

    def synchronize(self) -> None:
        pass

    def memory_usage(self) -> tuple[int, int]:
        return host_pool.usage()

    def release_memory(self) -> None:
        host_pool.release()


@functools.cache
def _info(threads: int) -> DeviceInfo:
    return DeviceInfo(
        "cpu",
        f"{platform.machine()}, {threads} threads",
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0,
        multiprocessors=threads,
        threads_per_multiprocessor=_MAX_BLOCK_THREADS,
        shared_memory_per_block=_FEATURES.shared_bytes,
        shared_memory_per_multiprocessor=_FEATURES.shared_bytes,
        features=_FEATURES,
    )


HOST: Device = CpuDevice()
"""The device of every array in host memory."""


class CpuBackend(Backend):
    name, code_generator, host_device = "cpu", "inbounds.codegen.cpu.scheduler", HOST
    dlpack_types, torch_flag = (_DLPACK_CPU, _DLPACK_CUDA_HOST), "is_cpu"

    def device(self, ordinal: int) -> Device:
        return HOST

    def count(self) -> int:
        return 1

    def devices_in_use(self) -> Sequence[Device]:
        return (HOST,)
