"""Pools of device memory. A block that is freed on a stream is used again only after that stream's work."""

from __future__ import annotations

import bisect
import threading
from typing import Any, NamedTuple

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.support.errors import OutOfMemoryError

_POOL_STEP = 32 << 20  # The driver grows a pool by this many bytes at a time.
_FIRST_DRIVER_WITH_LIMITS = 12020
_MIN_STEP = 512


class DriverPool:
    """The driver's stream-ordered allocator."""

    def __init__(self, gpu: Gpu, limit: int | None) -> None:
        self.gpu, api = gpu, gpu.api
        properties = api.CUmemPoolProps()
        if limit:
            properties.maxSize = limit
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = gpu.ordinal
        self.handle = gpu.call("cuMemPoolCreate", properties)
        keep = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        gpu.call("cuMemPoolSetAttribute", self.handle, keep, api.cuuint64_t(2**64 - 1))

    def allocate(self, queue: CudaQueue, nbytes: int, is_memory_short: bool) -> int:
        return int(self.gpu.call("cuMemAllocFromPoolAsync", nbytes, self.handle, queue.handle))

    def free(self, queue: CudaQueue, address: int) -> None:
        self.gpu.call("cuMemFreeAsync", address, queue.handle)

    def trim(self) -> None:
        self.gpu.call("cuMemPoolTrimTo", self.handle, 0)

    def usage(self) -> tuple[int, int]:
        names = self.gpu.api.CUmemPool_attribute
        used, reserved = (
            int(self.gpu.call("cuMemPoolGetAttribute", self.handle, name))
            for name in (names.CU_MEMPOOL_ATTR_USED_MEM_CURRENT, names.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        )
        return used, reserved


class _FreeBlock(NamedTuple):
    size: int
    address: int
    stream: int  # The stream on which the block was freed.
    event: Any  # Nothing uses the block after this event.


class CachingPool:
    """A pool of blocks from `cuMemAlloc`. They are kept for reuse, as freeing one waits for the whole GPU."""

    def __init__(self, gpu: Gpu, limit: int | None) -> None:
        self.gpu, self.limit, self.lock = gpu, limit, threading.RLock()
        self.used: dict[int, tuple[int, int]] = {}  # The bytes asked for and the block's size, by address.
        self.unused: list[_FreeBlock] = []  # The smallest block is first.
        self.reserved = 0

    def allocate(self, queue: CudaQueue, nbytes: int, is_memory_short: bool) -> int:
        """Returns a block's address. New blocks have eight sizes to each doubling, unless memory is short."""
        with self.lock, self.gpu.relaxed_capture():
            if block := self._reusable(queue, nbytes):
                self.gpu.call("cuStreamWaitEvent", queue.handle, block.event, 0)
                queue.shared.free_events.append(block.event)
                size, address = block.size, block.address
            else:
                size = nbytes + -nbytes % max(
                    _MIN_STEP, 0 if is_memory_short else 1 << nbytes.bit_length() >> 4
                )
                if self.limit and self.reserved + size > self.limit:
                    raise OutOfMemoryError("the pool is at its limit")
                address = int(self.gpu.call("cuMemAlloc", size))
                self.reserved += size
            self.used[address] = nbytes, size
            return address

    def _reusable(self, queue: CudaQueue, nbytes: int) -> _FreeBlock | None:
        """Takes the smallest free block that is at most half wasted, and that `queue` need not wait for."""
        for position in range(bisect.bisect(self.unused, (nbytes,)), len(self.unused)):
            block = self.unused[position]
            if block.size > max(2 * nbytes, _MIN_STEP):
                break
            if block.stream == queue.handle or self.gpu.is_done(block.event):
                return self.unused.pop(position)
        return None

    def free(self, queue: CudaQueue, address: int) -> None:
        with self.lock:
            event = queue.record_event()
            bisect.insort(self.unused, _FreeBlock(self.used.pop(address)[1], address, queue.handle, event))

    def trim(self) -> None:
        with self.lock:
            while self.unused:
                block = self.unused.pop()
                self.gpu.call("cuEventSynchronize", block.event)
                self.gpu.default_queue.shared.free_events.append(block.event)
                self.gpu.call("cuMemFree", block.address)
                self.reserved -= block.size

    def usage(self) -> tuple[int, int]:
        with self.lock:
            return sum(nbytes for nbytes, _ in self.used.values()), self.reserved


Pool = DriverPool | CachingPool


def new_pool(gpu: Gpu, limit: int | None) -> Pool:
    """Returns the driver's pool if this GPU has one that can keep to the limit, and else a `CachingPool`."""
    can_limit = not limit or gpu.driver_version >= _FIRST_DRIVER_WITH_LIMITS
    kind = DriverPool if can_limit and gpu.attribute("MEMORY_POOLS_SUPPORTED") else CachingPool
    return kind(gpu, limit and limit + -limit % _POOL_STEP)
