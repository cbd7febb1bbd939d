"""Taking large slabs of memory from the driver, and keeping lists of their free ranges."""

from __future__ import annotations

import bisect
import ctypes
import math
from typing import NamedTuple

from inbounds.runtime.backends.vulkan import api
from inbounds.runtime.backends.vulkan.driver import Functions
from inbounds.runtime.backends.vulkan.physical import PhysicalDevice
from inbounds.support.errors import DeviceError, OutOfMemoryError

STEP = 256  # Every range starts and ends at a multiple of this.
_SLAB_STEP, _MIN_SLAB, _MAX_SPARE_SLAB = 2 << 20, 32 << 20, 1 << 30
_USAGE = (
    api.BUFFER_USAGE_TRANSFER_SRC_BIT
    | api.BUFFER_USAGE_TRANSFER_DST_BIT
    | api.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | api.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
)
_LOCAL, _CACHED = api.MEMORY_PROPERTY_DEVICE_LOCAL_BIT, api.MEMORY_PROPERTY_HOST_CACHED_BIT
_VISIBLE = api.MEMORY_PROPERTY_HOST_VISIBLE_BIT
_MAPPED = _VISIBLE | api.MEMORY_PROPERTY_HOST_COHERENT_BIT


def memory_type(flags: list[int], allowed: int, for_host: bool) -> int:
    """Chooses among the memory types that have these property flags, and are in the mask `allowed`.

    The host reads uncached memory many times more slowly. Memory that is both the device's and visible to the
    host may be a small window, which is left alone unless all memory is like that.
    """
    needed = _MAPPED if for_host else _LOCAL
    plain = _LOCAL | _MAPPED | _CACHED  # Other flags mark protected memory, or memory for debugging.
    usable = [
        n for n, each in enumerate(flags) if allowed >> n & 1 and each & needed == needed and each <= plain
    ]
    if not usable:
        raise DeviceError(f"the Vulkan driver has no {'host' if for_host else 'device'} memory for buffers")
    if for_host:
        return min(usable, key=lambda n: (not flags[n] & _CACHED, flags[n] & _LOCAL))
    return min(usable, key=lambda n: flags[n] & _VISIBLE)


class FreeRanges:
    """Free ranges of addresses. Neighbours join, and two slabs are never neighbours."""

    def __init__(self) -> None:
        self.by_size: list[tuple[int, int]] = []  # Each range's size and start, in order.
        self.size_at: dict[int, int] = {}
        self.start_before: dict[int, int] = {}  # Each range's start, by its end.

    def add(self, start: int, size: int) -> None:
        if start + size in self.size_at:
            size += self.remove(start + size)
        if start in self.start_before:
            start = self.start_before[start]
            size += self.remove(start)
        self.size_at[start], self.start_before[start + size] = size, start
        bisect.insort(self.by_size, (size, start))

    def remove(self, start: int) -> int:
        """Removes the range that starts at an address, and returns its size."""
        size = self.size_at.pop(start)
        del self.start_before[start + size], self.by_size[bisect.bisect_left(self.by_size, (size, start))]
        return size

    def take(self, size: int, largest: float = math.inf) -> int | None:
        """Takes bytes from the smallest range that has them, unless even that exceeds `largest`."""
        position = bisect.bisect_left(self.by_size, (size,))
        if position == len(self.by_size) or self.by_size[position][0] > largest:
            return None
        whole, start = self.by_size.pop(position)
        del self.size_at[start], self.start_before[start + whole]
        if whole > size:
            self.size_at[start + size], self.start_before[start + whole] = whole - size, start + size
            bisect.insort(self.by_size, (whole - size, start + size))
        return start

    def move_to(self, other: FreeRanges) -> None:
        while self.by_size:
            start = self.by_size[-1][1]
            other.add(start, self.remove(start))


class Slab(NamedTuple):
    """One allocation of the driver, with a buffer over all of it.

    Device addresses are signed, like a kernel's words: those of AMD and Intel have their top bit set.
    """

    start: int  # The address by which the heap's users know the slab: the host's, if it is mapped.
    size: int
    device_address: int
    buffer: int
    offset: int  # The position of `start` in the buffer.
    memory: int


class Heap:
    """The slabs of device memory, or of mapped host memory, and their unused ranges.

    Only `grow` and `trim`, and the uses of `idle`, need a lock.
    """

    def __init__(self, vk: Functions, physical: PhysicalDevice, for_host: bool) -> None:
        self.vk, self.for_host, self.families = vk, for_host, list(physical.queue_counts)
        self.slabs: dict[int, Slab] = {}
        self.idle, self.reserved = FreeRanges(), 0
        self._sorted: tuple[list[int], list[Slab]] = [], []
        buffer, needs = self._new_buffer(STEP)
        vk.run("vkDestroyBuffer", vk.handle, buffer, None)
        types = physical.memory.memoryTypes[: physical.memory.memoryTypeCount]
        self.type = memory_type([each.propertyFlags for each in types], needs.memoryTypeBits, for_host)
        self.capacity: int = physical.memory.memoryHeaps[types[self.type].heapIndex].size
        self.largest: int = physical.properties["maxMemoryAllocationSize"]

    def find(self, address: int) -> Slab | None:
        starts, slabs = self._sorted
        position = bisect.bisect(starts, address) - 1
        return slab if position >= 0 and address < (slab := slabs[position]).start + slab.size else None

    def device_address(self, address: int) -> int:
        """Returns the address by which shaders reach a byte of the heap."""
        slab = self.find(address)
        assert slab
        return slab.device_address + address - slab.start

    def grow(self, size: int, limit: int | None, is_memory_short: bool) -> int:
        """Returns the address of `size` bytes of a new slab. Raises OutOfMemoryError if it cannot.

        Slabs grow with the heap, since the driver is slow to allocate, and allows few allocations.
        """
        room = min(limit or self.capacity, self.capacity) - self.reserved
        if size > room:
            raise OutOfMemoryError("the heap is full")
        spare = min(max(self.reserved // 4, _MIN_SLAB), _MAX_SPARE_SLAB, self.largest // 2)
        rounded = -(-max(size + STEP, spare) // _SLAB_STEP) * _SLAB_STEP - STEP
        slab = self._new_slab(size if is_memory_short else min(rounded, room // STEP * STEP))
        self.slabs[slab.start] = slab
        self._note_slabs()
        if slab.size > size:
            self.idle.add(slab.start + size, slab.size - size)
        return slab.start

    def trim(self) -> None:
        """Returns the slabs that are wholly idle to the driver."""
        unused = [slab for slab in self.slabs.values() if self.idle.size_at.get(slab.start) == slab.size]
        for slab in unused:
            self.idle.remove(slab.start)
            del self.slabs[slab.start]
        self._note_slabs()
        for slab in unused:
            self._free(slab.buffer, slab.memory)

    def _note_slabs(self) -> None:
        self._sorted = sorted(self.slabs), sorted(self.slabs.values())
        self.reserved = sum(slab.size for slab in self.slabs.values())

    def _new_buffer(self, size: int) -> tuple[int, api.Structure]:
        vk, info = self.vk, api.BufferCreateInfo(size=size, usage=_USAGE)
        if len(self.families) > 1:
            info.sharingMode, info.queueFamilyIndexCount = api.SHARING_MODE_CONCURRENT, len(self.families)
            info.pQueueFamilyIndices = api.array("u32", self.families)
        buffer = vk.create("vkCreateBuffer", vk.handle, info)
        vk.run("vkGetBufferMemoryRequirements", vk.handle, buffer, needs := api.MemoryRequirements())
        return buffer, needs

    def _new_slab(self, size: int) -> Slab:
        # The spare bytes let the slab start at a multiple of STEP, and keep two slabs from touching.
        vk, memory, (buffer, needs) = self.vk, 0, self._new_buffer(size + STEP)
        try:
            flags = api.MemoryAllocateFlagsInfo(flags=api.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
            info = api.MemoryAllocateInfo(pNext=flags, allocationSize=needs.size, memoryTypeIndex=self.type)
            memory = vk.create("vkAllocateMemory", vk.handle, info)
            vk.call("vkBindBufferMemory", vk.handle, buffer, memory, 0)
            address = vk.run(
                "vkGetBufferDeviceAddress", vk.handle, api.BufferDeviceAddressInfo(buffer=buffer)
            )
            start = ctypes.c_uint64(address)
            if self.for_host:
                vk.call("vkMapMemory", vk.handle, memory, 0, needs.size, 0, start)
        except BaseException:
            self._free(buffer, memory)
            raise
        skip = -start.value % STEP
        return Slab(ctypes.c_int64(start.value).value + skip, size, address + skip, buffer, skip, memory)

    def _free(self, buffer: int, memory: int) -> None:
        self.vk.run("vkDestroyBuffer", self.vk.handle, buffer, None)
        self.vk.run("vkFreeMemory", self.vk.handle, memory, None)
