"""A device's pools: device memory, which is reused in stream order, and pinned host memory."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.runtime.backends.vulkan import driver
from inbounds.runtime.backends.vulkan.heaps import STEP, FreeRanges, Heap
from inbounds.runtime.backends.vulkan.lanes import Lane
from inbounds.runtime.device.allocation import Allocation, MemoryBlock, usage_lock
from inbounds.runtime.device.interface import HostBytes
from inbounds.support.errors import OutOfMemoryError
from inbounds.support.settings import settings


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % STEP or STEP


class VulkanAllocation(Allocation):
    """A block of the pool. Dropping it only puts the block on a list, as finalisers never take a lock."""

    __slots__ = ("nbytes",)

    def __init__(self, pool: DevicePool, queue: Any, nbytes: int) -> None:
        self.device, self.nbytes = queue.device, nbytes
        self.block = MemoryBlock(pool, pool.take(queue.lane, nbytes), queue)

    def __del__(self) -> None:
        if hasattr(self, "block"):
            self.block.pool.dropped.append((self.block, self.nbytes))


class DevicePool:
    """A freed range serves its own lane at once, and other lanes once that lane has finished with it.

    `release` waits for the device, and makes its pools give back what they can.
    """

    def __init__(self, name: str, heap: Heap, release: Callable[[], None]) -> None:
        self.name, self.heap, self.release, self.used = name, heap, release, 0
        self.dropped: collections.deque[tuple[MemoryBlock, int]] = collections.deque()
        self._dropped_scratch: collections.deque[tuple[Lane, int, int]] = collections.deque()
        self._freed: dict[Lane, FreeRanges] = collections.defaultdict(FreeRanges)
        self._last_use: dict[Lane, int] = {}  # Each lane is done with its freed ranges after this message.

    def take_scratch(self, lane: Lane, nbytes: int, owner: object) -> int:
        """Returns the address of memory that lasts as long as `owner`, and that `used` does not count.

        Only this lane may use it.
        """
        address = self.take(lane, nbytes)
        weakref.finalize(owner, self._dropped_scratch.append, (lane, address, nbytes)).atexit = False
        with usage_lock:
            self.used -= nbytes
        return address

    def take(self, lane: Lane, nbytes: int) -> int:
        driver.refuse_fork()
        try:
            return self._take(lane, nbytes, is_memory_short=False)
        except OutOfMemoryError:
            self.release()
        try:
            return self._take(lane, nbytes, is_memory_short=True)
        except OutOfMemoryError:
            heap, limit = self.heap, settings.pool_max_bytes
            bounds = f", and INBOUNDS_POOL_MAX_BYTES is {limit:,}" if limit else ""
            if heap.largest < nbytes <= heap.capacity:
                bounds += f", and its driver promises no array of more than {heap.largest:,}"
            raise OutOfMemoryError(
                f"{self.name} has no room for {nbytes:,} bytes: this process has {heap.reserved:,} of its "
                f"{heap.capacity:,}{bounds}; "
                "drop arrays that are no longer needed, or work in smaller batches"
            ) from None

    def _take(self, lane: Lane, nbytes: int, is_memory_short: bool) -> int:
        size, idle = _padded(nbytes), self.heap.idle
        with usage_lock:
            if self.dropped:
                self._free_dropped()
            # A large freed range is split last, since an array of its size is likely to be wanted again.
            freed = self._freed[lane]
            address = freed.take(size, 2 * size) or idle.take(size) or freed.take(size)
            if not address:
                self.collect()
                address = idle.take(size) or self.heap.grow(size, settings.pool_max_bytes, is_memory_short)
            self.used += nbytes
            return address

    def _free_dropped(self) -> None:
        while self.dropped:
            block, nbytes = self.dropped.popleft()
            queue: Any = block.writer
            for reader in block.readers:
                queue.wait_for(reader)
            self._free(queue.lane, block.address, nbytes)
            self.used -= nbytes
        while self._dropped_scratch:
            self._free(*self._dropped_scratch.popleft())

    def _free(self, lane: Lane, address: int, nbytes: int) -> None:
        self._freed[lane].add(address, _padded(nbytes))
        self._last_use[lane] = lane.queued

    def collect(self) -> None:
        """Frees the dropped blocks, and makes idle those that no work uses any more."""
        with usage_lock:
            self._free_dropped()
            for lane, ranges in self._freed.items():
                if ranges.by_size and lane.has_reached(self._last_use[lane]):
                    ranges.move_to(self.heap.idle)

    def trim(self) -> None:
        with usage_lock:
            self.collect()
            self.heap.trim()


class _PinnedBlock:
    __slots__ = ("__array_interface__", "dropped", "range")

    def __init__(self, address: int, nbytes: int, dropped: collections.deque[tuple[int, int]]) -> None:
        self.range, self.dropped = (address, _padded(nbytes)), dropped
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self.dropped.append(self.range)


class PinnedPool:
    """Mapped host memory. Queued copies hold their blocks, and `retire` lets go of those that are done."""

    def __init__(self, heap: Heap, retire: Callable[[], None], release: Callable[[], None]) -> None:
        self.heap, self.retire, self.release = heap, retire, release
        self._dropped: collections.deque[tuple[int, int]] = collections.deque()

    def allocate(self, nbytes: int) -> HostBytes:
        """Returns bytes whose block goes back to the pool when the last view of them is dropped."""
        driver.refuse_fork()
        size = _padded(nbytes)
        if not (address := self._take(size)):
            self.retire()
            address = self._take(size) or self._grow(size)
        return np.asarray(_PinnedBlock(address, nbytes, self._dropped))

    def _take(self, size: int) -> int | None:
        with usage_lock:
            self._free_dropped()
            return self.heap.idle.take(size)

    def _grow(self, size: int) -> int:
        try:
            with usage_lock:
                return self.heap.grow(size, None, is_memory_short=False)
        except OutOfMemoryError:
            self.release()
        try:
            with usage_lock:
                return self._take(size) or self.heap.grow(size, None, is_memory_short=True)
        except OutOfMemoryError:
            raise OutOfMemoryError(f"cannot page-lock {size:,} more bytes of host memory") from None

    def _free_dropped(self) -> None:
        while self._dropped:
            self.heap.idle.add(*self._dropped.popleft())

    def trim(self) -> None:
        with usage_lock:
            self._free_dropped()
            self.heap.trim()
