"""The half of a Vulkan device that its queues and kernels use. `VulkanDevice` adds the rest."""

from __future__ import annotations

from typing import Any

from inbounds.runtime.backends.vulkan.heaps import Heap
from inbounds.runtime.backends.vulkan.lanes import Lanes
from inbounds.runtime.backends.vulkan.memory import DevicePool, PinnedPool, VulkanAllocation
from inbounds.runtime.backends.vulkan.physical import PhysicalDevice
from inbounds.runtime.backends.vulkan.pipelines import Pipelines
from inbounds.runtime.backends.vulkan.timestamps import Clock
from inbounds.runtime.device.interface import Device, HostBytes


class Gpu(Device):
    backend, has_own_addresses = "vulkan", True
    is_in_use = False  # Whether it has been given any work or memory, and not only been asked about.
    default_queue: Any  # A `VulkanQueue`, which is built on this class.

    def __init__(self, physical: PhysicalDevice, ordinal: int) -> None:
        self.physical, self.name, self.vk = physical, f"vulkan:{ordinal}", physical.open()
        self.lanes = Lanes(self.vk, physical)
        self.busy: set[Any] = set()  # The queues with work in flight or a fault. Being here keeps them alive.
        self.pool = DevicePool(self.name, Heap(self.vk, physical, for_host=False), self.release_memory)
        self.pinned = PinnedPool(Heap(self.vk, physical, for_host=True), self._retire, self.release_memory)
        self.pipelines, self.clock = Pipelines(self.vk, physical), Clock(self.vk, physical, self.lanes)

    def allocate(self, queue: Any, nbytes: int, zeroed: bool = False) -> VulkanAllocation:
        self.is_in_use = True
        allocation = VulkanAllocation(self.pool, queue, nbytes)
        if zeroed and nbytes:
            queue.clear(allocation.block.address, nbytes)
        return allocation

    def allocate_pinned(self, nbytes: int) -> HostBytes:
        self.is_in_use = True
        return self.pinned.allocate(nbytes)

    def is_pinned(self, address: int) -> bool:
        return self.pinned.heap.find(address) is not None

    def is_mapped(self, low: int, high: int) -> bool:
        return bool((slab := self.pool.heap.find(low)) and high <= slab.start + slab.size)

    def _retire(self) -> None:
        """Releases the finished work of every queue that no other thread is using, without waiting."""
        for queue in list(self.busy):
            if queue.lock.acquire(blocking=False):
                try:
                    queue.retire()
                finally:
                    queue.lock.release()

    def wait(self) -> list[Any]:
        """Waits for all the device's work, and returns the queues that may have a fault."""
        queues = list(self.busy)
        self.lanes.wait()
        for queue in queues:
            queue.retire()
        return queues

    def synchronize(self) -> None:
        for queue in self.wait():
            queue.raise_fault()

    def memory_usage(self) -> tuple[int, int]:
        self.pool.collect()
        return self.pool.used, self.pool.heap.reserved

    def release_memory(self) -> None:
        self.wait()
        self.pool.collect()  # Freeing may make one lane wait for another.
        self.lanes.wait()
        self.pool.trim()
        self.pinned.trim()
        self.pipelines.destroy_dropped()
