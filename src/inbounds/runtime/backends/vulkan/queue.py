"""A stream on a Vulkan device, with its copies, the work in flight on it, its faults and its events."""

from __future__ import annotations

import bisect
import ctypes
import itertools
import operator
import struct
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from inbounds.codegen.vulkan import interface
from inbounds.runtime.backends.gpu import watchdog
from inbounds.runtime.backends.gpu.queue import CHECKPOINT_BYTES, MIN_ENTRY_BYTES, GpuQueue, InFlight
from inbounds.runtime.backends.vulkan import driver, lanes
from inbounds.runtime.backends.vulkan.gpu import Gpu
from inbounds.runtime.backends.vulkan.heaps import Heap
from inbounds.runtime.backends.vulkan.lanes import Lane
from inbounds.runtime.backends.vulkan.timestamps import Timestamp
from inbounds.runtime.device.interface import NO_TIMER, RELEASE_SOON, CopyKind, DeviceEvent
from inbounds.runtime.device.strides import address_of
from inbounds.support.errors import DeviceError
from inbounds.support.tracing import Span

MAX_WORD_BYTES = 8192
"""The room for the words of a launch that do not fit its push constants."""
# A smaller copy is done sooner than a copy engine could be handed it.
ENGINE_COPY_BYTES = 1 << 20
_STAGING_BYTES = 16 << 20
_MAX_AHEAD = 8192  # The host waits rather than have more entries than this in flight.
_COPY = struct.Struct("9Q")  # An encoded call of `vkCmdCopyBuffer` with one region.

_numbers = itertools.count()


def _locate(heap: Heap, address: int, nbytes: int) -> tuple[int, int]:
    """Returns the buffer that holds some bytes, and their offset in it."""
    if not (slab := heap.find(address)) or address + nbytes > slab.start + slab.size:
        raise DeviceError(f"the {nbytes:,} bytes at {address:#x} are not in this Vulkan device's memory")
    return slab.buffer, address - slab.start + slab.offset


def encode_copy(gpu: Gpu, kind: CopyKind, destination: int, source: int, nbytes: int) -> bytes:
    """Encodes a copy whose host side, if it has one, is pinned."""
    device, host = gpu.pool.heap, gpu.pinned.heap
    reads, read_at = _locate(host if kind == "upload" else device, source, nbytes)
    writes, write_at = _locate(host if kind == "download" else device, destination, nbytes)
    function = gpu.vk.address_of("vkCmdCopyBuffer")
    return _COPY.pack(function, 3, 24, reads, writes, 1, read_at, write_at, nbytes)


class VulkanQueue(GpuQueue):
    """A stream's work on a lane, which other streams may share.

    Each entry of `in_flight` ends with the number of the lane's message after which it is done.
    """

    device: Gpu

    def __init__(self, gpu: Gpu, lane: Lane) -> None:
        super().__init__()
        self.device, self.lane, self.name = gpu, lane, f"{gpu.name} stream {next(_numbers)}"
        self.enqueue, self._prefix = lane.enqueue, lanes.CALLS + lane.barrier

    def prepare(self) -> None:
        """Makes the fault state if there is none yet. Room for a launch's words follows it."""
        driver.refuse_fork()
        if self.state:
            return
        gpu, state_bytes = self.device, 8 * interface.STATE_WORDS
        record = gpu.allocate_pinned(8 * interface.RECORD_WORDS)
        memory = gpu.pool.take_scratch(self.lane, state_bytes + MAX_WORD_BYTES, self)
        with self.lock:
            if not self.state:
                self.address, self.words_address = memory, memory + state_bytes
                self.words_place = _locate(gpu.pool.heap, self.words_address, MAX_WORD_BYTES)
                self._reset(record)
                self.state, self.record = [record], record.data.cast("q")
        watchdog.watch(self)

    def _reset(self, record: Any) -> None:
        record[:], words = 0, np.zeros(interface.STATE_WORDS, np.int64)
        words[interface.RECORD_ADDRESS] = self.device.pinned.heap.device_address(address_of(record))
        place = _locate(self.device.pool.heap, self.address, words.nbytes)
        update = lanes.call(
            self.device.vk, "vkCmdUpdateBuffer", *place, words.nbytes, payload=words.tobytes()
        )
        self.enqueue(self._prefix + update)

    def copy(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        driver.refuse_fork()
        gpu = self.device
        if not nbytes:
            return
        if kind != "copy" and not gpu.is_pinned(source if kind == "upload" else destination):
            return self._copy_through_staging(kind, destination, source, nbytes)
        encoded = encode_copy(gpu, kind, destination, source, nbytes)
        engine = gpu.lanes.upload if kind == "upload" else gpu.lanes.download if kind == "download" else None
        if engine and nbytes >= ENGINE_COPY_BYTES:
            self.lane.delegate(engine, encoded)
        else:
            self.enqueue(self._prefix + encoded)

    def _copy_through_staging(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        """Copies from or to pageable memory, which is not touched after this returns.

        Each piece of a download crosses the bus while the host copies the one before.
        """
        arriving: list[tuple[int, int, Any]] = []
        for start in range(0, nbytes, _STAGING_BYTES):
            staged = self.device.allocate_pinned(size := min(_STAGING_BYTES, nbytes - start))
            if kind == "upload":
                ctypes.memmove(address_of(staged), source + start, size)
                self.copy(kind, destination + start, address_of(staged), size)
            else:
                self.copy(kind, address_of(staged), source + start, size)
                arriving.append((self.enqueue(lanes.FLUSH), destination + start, staged))
            self.hold(staged, RELEASE_SOON)
            while len(arriving) > (start + size < nbytes):
                number, target, piece = arriving.pop(0)
                self.lane.wait(number)
                ctypes.memmove(target, address_of(piece), len(piece))

    def clear(self, address: int, nbytes: int) -> None:
        """Clears whole words, for which every allocation has the room."""
        place, size = _locate(self.device.pool.heap, address, nbytes), nbytes + -nbytes % 4
        self.enqueue(self._prefix + lanes.call(self.device.vk, "vkCmdFillBuffer", *place, size, 0))

    def wait_for(self, other: VulkanQueue) -> None:
        self._follow(other, other.lane.queued)

    def wait_for_event(self, event: VulkanEvent) -> None:
        assert event.pending_on
        self._follow(event.pending_on, event.number)

    def _follow(self, other: VulkanQueue, number: int) -> None:
        if other.device is self.device:
            self.lane.follow(other.lane, number)
        else:  # Two devices share no semaphore.
            other.lane.wait(number)

    def measure(self, span: Span) -> AbstractContextManager[None]:
        return self.device.clock.measure(span, self.lane, self.name) if self.device.clock.bits else NO_TIMER

    def hold(self, holds: object, nbytes: int = 0, launch: InFlight = (0,)) -> None:
        """Adds an entry that starts with `launch` to `in_flight`. The launch fast path does this inline."""
        with self.lock:
            self.in_flight.append((*launch, holds, self.lane.queued))
            self.device.busy.add(self)
            self.bytes_to_checkpoint -= nbytes + MIN_ENTRY_BYTES
            if self.bytes_to_checkpoint < 0:
                self.checkpoint()

    def checkpoint(self) -> None:
        with self.lock:
            self.bytes_to_checkpoint = CHECKPOINT_BYTES
            if len(self.in_flight) > _MAX_AHEAD:
                self.lane.wait(self.in_flight[-_MAX_AHEAD // 2][-1])
            self.retire()

    def retire(self) -> None:
        """Releases the entries that are done."""
        with self.lock:
            finished, entries = self.lane.finished, self.in_flight
            if self.has_fault:
                self.note_fault()
            del entries[: bisect.bisect(entries, finished, key=operator.itemgetter(-1))]
            if not (entries or self.fault):
                self.device.busy.discard(self)

    def note_fault(self) -> None:
        """The record is sure to be whole only once its launch has ended, so this waits for that."""
        if self.has_fault and not self.fault:
            ends = (entry[-1] for entry in self.in_flight if entry[0] == self.record[0])
            self.lane.wait(next(ends, self.lane.queued))
            super().note_fault()

    @property
    def may_fault(self) -> bool:
        return self in self.device.busy

    def wait_at_exit(self) -> None:
        self.device.lanes.wait()

    def raise_fault(self) -> None:
        """Raises the fault that has happened on this stream, if any. It waits only if there is one."""
        driver.refuse_fork()
        if not self.has_fault:
            return
        with self.lock:
            if not self.has_fault:
                return
            self.wait()
            fault, self.fault = self.fault, None
            self._reset(self.state[0])
            self.retire()
        assert fault is not None
        try:
            raise fault
        finally:
            del fault  # Otherwise the traceback would keep it, and the caller's arrays, in a cycle.

    def wait(self) -> None:
        self.lane.wait(self.lane.queued)
        self.retire()


class VulkanEvent(DeviceEvent):
    """The number of a message of a lane."""

    pending_on: VulkanQueue | None

    def __init__(self, timing: bool) -> None:
        self.timing, self.number = timing, 0

    def record(self, queue: VulkanQueue) -> None:
        driver.refuse_fork()
        if self.timing:
            self.timestamp = Timestamp(queue.device.clock, queue.lane)
        self.pending_on, self.number = queue, queue.enqueue(lanes.FLUSH)

    def is_done(self) -> bool:
        assert self.pending_on
        return self.pending_on.lane.has_reached(self.number)

    def synchronize(self) -> None:
        assert self.pending_on
        self.pending_on.lane.wait(self.number)
        self.pending_on.retire()
        self.pending_on.raise_fault()

    def seconds_since(self, earlier: VulkanEvent) -> float:
        return self.timestamp.since(earlier.timestamp)
