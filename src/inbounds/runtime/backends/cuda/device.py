"""A CUDA GPU as a device, and finding one by its number."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda.producer_launch import ProducerLaunch
from inbounds.runtime.backends.cuda import driver, libraries, memory, pinned, unloading
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.event import CudaEvent
from inbounds.runtime.backends.cuda.fast_path import CudaFastPathWriter
from inbounds.runtime.backends.cuda.graphs import CudaGraph
from inbounds.runtime.backends.cuda.kernel import CudaKernel
from inbounds.runtime.backends.cuda.memory import CudaAllocation
from inbounds.runtime.backends.cuda.producer_kernel import ProducerKernel
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.backends.cuda.target import PtxTarget
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.features import DeviceFeatures, DeviceInfo
from inbounds.runtime.device.site_table import SiteTable
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.device.target import Binary
from inbounds.support.errors import DeviceUnavailableError
from inbounds.support.lazy import lazy

DLPACK_CUDA, DLPACK_CUDA_MANAGED = 2, 13
_NO_ORDERING = -1  # A DLPack consumer passes this stream to say that it will order its own work.

_lock = threading.Lock()


class CudaDevice(Gpu):
    backend, fast_path = "cuda", CudaFastPathWriter()

    # These functions take the GPU first, and so serve as methods without the cost of another call.
    new_queue = queues.new_queue
    allocate_pinned = pinned.allocate
    is_pinned = pinned.contains
    library_queues = libraries.library_queues

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.features = DeviceFeatures(
            hardware_warps=True, f64=True, shared_bytes=shared_bytes, graphs=True, blocks_may_wait=True
        )
        self.target, self.dlpack_device = (
            PtxTarget(self.capability, self.driver_version),
            (DLPACK_CUDA, ordinal),
        )
        self.default_queue, self.torch_queue = queues.legacy_queue(self), libraries.torch_queue

    @lazy
    def info(self) -> DeviceInfo:
        return DeviceInfo(
            self.name,
            self.description,
            int(driver.call("cuDeviceTotalMem", self.handle)),
            divmod(self.capability, 10),
            divmod(self.driver_version // 10, 100),
            multiprocessors=self.attribute("MULTIPROCESSOR_COUNT"),
            threads_per_multiprocessor=self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            shared_memory_per_block=self.features.shared_bytes,
            shared_memory_per_multiprocessor=self.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            features=self.features,
        )

    def load(
        self, binary: Binary, summary: KernelSummary, options: CompileOptions, site_table: SiteTable
    ) -> CudaKernel:
        unloading.unload_dropped(self)
        *details, producer = binary.details
        if producer:
            return ProducerKernel(
                ProducerLaunch(*producer), self, binary.code, summary, options, site_table, *details
            )
        return CudaKernel(self, binary.code, summary, options, site_table, *details)

    def allocate(self, queue: CudaQueue, nbytes: int, zeroed: bool = False) -> Allocation:
        allocation = CudaAllocation(queue, nbytes)
        if zeroed and nbytes:
            queue.clear(allocation.block.address, nbytes)
        return allocation

    def new_event(self, timing: bool) -> CudaEvent:
        return CudaEvent(self, timing)

    def synchronize(self) -> None:
        for queue in queues.wait_for_all(self):
            queue.raise_fault()
        memory.free_unused()

    def memory_usage(self) -> tuple[int, int]:
        self.call("cuCtxSynchronize")  # The pool counts a freed block until its stream reaches the free.
        return memory.usage(self)

    def release_memory(self) -> None:
        memory.release(self)
        pinned.release(self)

    def is_mapped(self, low: int, high: int) -> bool:
        with self.relaxed_capture():
            return not any(self.try_call("cuMemGetAddressRange", end)[0] for end in (low, high - 1))

    def upload_blocking(self, data: np.ndarray[Any, Any]) -> Allocation:
        """Uses the service queue, because another library may be capturing any other stream."""
        with self.relaxed_capture():
            service = queues.service_queue(self)
            allocation = CudaAllocation(service, data.nbytes, frees_dropped=False)
            if data.nbytes:
                service.copy("upload", allocation.block.address, address_of(data), data.nbytes)
            self.call("cuStreamSynchronize", service.handle)
        return allocation

    def build_graph(self, queue: CudaQueue, commands: Sequence[Any]) -> CudaGraph:
        return CudaGraph(queue, commands)

    def dlpack_queue(self, stream: int | None) -> CudaQueue | None:
        current = (queue for queue in libraries.library_queues(self) if queue.handle == stream)
        return next(current, None) or queues.known_queue(self, stream or 0)

    def prepare_dlpack_export(self, allocation: Allocation, stream: int | None) -> None:
        if consumer := self.dlpack_queue(stream):
            allocation.acquire(consumer, write=True)
        else:  # The stream may be gone by the time that the array is, so it is not remembered.
            allocation.block.untracked = True
            if stream != _NO_ORDERING:
                CudaQueue(self, stream or 0, None).wait_for(allocation.block.writer)

    def prepare_cuda_array_export(self, allocation: Allocation) -> None:
        """Makes the data ready for any stream, because some consumers ignore the interface's stream."""
        allocation.block.writer.synchronize()
        for consumer in (*libraries.library_queues(self), self.default_queue):
            allocation.acquire(consumer, write=False)


def gpu(ordinal: int) -> Gpu:
    """Returns the device that has this number. Raises DeviceUnavailableError, with the fix, if unusable."""
    if ordinal not in driver.gpus or driver.is_forked:
        driver.api()
        with _lock:
            if ordinal not in driver.gpus:
                driver.gpus[ordinal] = CudaDevice(ordinal)
    return driver.gpus[ordinal]


@functools.cache
def gpu_count() -> int:
    return int(driver.call("cuDeviceGetCount"))


def current_gpu() -> Gpu:
    """Returns the GPU that torch, CuPy or the CUDA runtime made current in this thread, or else the first."""
    if gpu_count() > 1:
        status, handle = driver.api().cuCtxGetDevice()
        if not status:
            return gpu(int(handle))
    return gpu(0)


def cuda_available() -> bool:
    """Returns whether kernels can run on "cuda". If they cannot, `ib.device("cuda")` says why."""
    try:
        gpu(0)
    except DeviceUnavailableError:
        return False
    return True
