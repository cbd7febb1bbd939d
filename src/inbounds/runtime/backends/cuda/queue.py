"""A CUDA stream, the work in flight on it, and the faults of that work."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from inbounds.codegen.cuda import faults
from inbounds.runtime.backends.cuda import capture, driver, timing
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.gpu import watchdog
from inbounds.runtime.backends.gpu.free_lists import reuse
from inbounds.runtime.backends.gpu.queue import (
    CHECKPOINT_BYTES,
    MIN_ENTRY_BYTES,
    GpuQueue,
    InFlight,
    recorded,
)
from inbounds.runtime.device.interface import CopyKind, Queue
from inbounds.support.tracing import Span

_NON_BLOCKING, _NO_TIMING, _MAPPED = 1, 2, 2
_LEGACY, _PER_THREAD = 1, 2  # These handles name the two kinds of default stream.
# Native code skips a query for handle 0, but this variable makes the bindings take 0 for _PER_THREAD.
_DEFAULT = _LEGACY if os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") else 0
_COPY_FUNCTIONS = {
    "upload": "cuMemcpyHtoDAsync",
    "download": "cuMemcpyDtoHAsync",
    "copy": "cuMemcpyDtoDAsync",
}


class _FaultState:
    """A stream's fault words on the device, and the record in mapped host memory that they point to."""

    def __init__(self, gpu: Gpu) -> None:
        host = int(gpu.call("cuMemHostAlloc", 8 * (faults.RECORD_WORDS + faults.STATE_WORDS), _MAPPED))
        self.record = (
            memoryview((ctypes.c_char * (8 * faults.RECORD_WORDS)).from_address(host)).cast("B").cast("q")
        )
        self.initial = (ctypes.c_int64 * faults.STATE_WORDS).from_address(host + 8 * faults.RECORD_WORDS)
        self.initial[:] = [0] * faults.STATE_WORDS
        self.initial[faults.RECORD_ADDRESS] = int(gpu.call("cuMemHostGetDevicePointer", host, 0))
        self.address = int(gpu.call("cuMemAlloc", 8 * faults.STATE_WORDS))

    def reset(self, queue: CudaQueue) -> None:
        self.record[faults.LAUNCH] = 0
        source = ctypes.addressof(self.initial)
        queue.device.call("cuMemcpyHtoDAsync", self.address, source, 8 * faults.STATE_WORDS, queue.handle)
        if queue is queue.shared.service:  # Other streams use the service queue's state.
            queue.device.call("cuStreamSynchronize", queue.handle)


class _GpuQueues:
    """What the queues of one GPU share: their table, the service queue, and free lists of driver objects."""

    def __init__(self) -> None:
        self.queues: weakref.WeakValueDictionary[int, CudaQueue] = weakref.WeakValueDictionary()
        self.service: CudaQueue | None = None
        self.free_streams: list[int] = []
        self.free_events: list[Any] = []
        self.free_fault_states: list[_FaultState] = []


_gpu_queues: dict[Gpu, _GpuQueues] = collections.defaultdict(_GpuQueues)
_registry_lock = threading.RLock()
# The queues with work in flight or a fault to report. Being here keeps them alive.
busy: set[CudaQueue] = set()


class CudaQueue(GpuQueue):
    """A CUDA stream. Each handle has one queue, whose `owner` keeps another library's stream alive."""

    device: Gpu
    state: _FaultState | None

    def __init__(self, gpu: Gpu, handle: int, owner: object) -> None:
        super().__init__()
        self.device, self.handle, self.owner, self.shared = gpu, handle, owner, _gpu_queues[gpu]
        self.has_stable_handle = handle <= _PER_THREAD  # The stream exists for as long as this object does.
        self.is_private = handle <= _LEGACY  # Besides that, no other library captures the stream.
        self.released = 0  # The number of entries that have been removed from `in_flight`.
        # Recorded events, each with the number of entries that are done when it is.
        self.checkpoints: collections.deque[tuple[Any, int]] = collections.deque()

    @property
    def name(self) -> str:
        return f"{self.device.name} stream {self.handle:#x}"

    def fault_state(self) -> int:
        """Returns the device address to which a kernel on this stream reports a fault."""
        with self.lock:
            if self.state is None:
                state = reuse(self.shared.free_fault_states, functools.partial(_FaultState, self.device))
                state.reset(self)
                weakref.finalize(self, self.shared.free_fault_states.append, state)
                self.state, self.address, self.record = state, state.address, state.record
                watchdog.watch(self)
        return self.address

    def is_capturing(self) -> bool:
        return bool(self.handle and self.device.call("cuStreamIsCapturing", self.handle))

    def record_event(self) -> Any:
        """Records an event at the end of the stream. The caller returns it to the free list."""
        event = reuse(self.shared.free_events, lambda: self.device.call("cuEventCreate", _NO_TIMING))
        self.device.call("cuEventRecord", event, self.handle)
        return event

    def wait_for(self, other: Any) -> None:
        if other is not self:
            event = other.record_event()
            self.device.call("cuStreamWaitEvent", self.handle, event, 0)
            other.shared.free_events.append(event)

    def wait_for_event(self, event: Any) -> None:
        self.device.call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def copy(self, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
        self.device.call(_COPY_FUNCTIONS[kind], destination, source, nbytes, self.handle)

    def clear(self, address: int, nbytes: int) -> None:
        self.device.call("cuMemsetD8Async", address, 0, nbytes, self.handle)

    def measure(self, span: Span) -> AbstractContextManager[None]:
        return timing.measure(span, self, service_queue(self.device))

    @property
    def dlpack_stream(self) -> int:
        return self.handle or _LEGACY

    def hold_for_capture(self, holds: object) -> None:
        capture.keep(self.device, self.handle, holds)

    def hold(self, holds: object, nbytes: int = 0, launch: InFlight = (0,)) -> None:
        """Adds an entry that starts with `launch` to `in_flight`. The launch fast path does this inline."""
        with self.lock:
            self.in_flight.append((*launch, holds))
            busy.add(self)
            # A stream that we know only by its handle may be gone before our next chance to record an event.
            self.bytes_to_checkpoint -= (
                nbytes if self.has_stable_handle else CHECKPOINT_BYTES
            ) + MIN_ENTRY_BYTES
            if self.bytes_to_checkpoint < 0:
                self.checkpoint()

    def checkpoint(self) -> None:
        """Records an event by which `retire` can tell that the entries so far are done."""
        with self.lock:
            if self.in_flight and not (self.checkpoints and self.checkpoints[-1][1] == self.count):
                self.checkpoints.append((self.record_event(), self.count))
            self.bytes_to_checkpoint = CHECKPOINT_BYTES
            self.retire()

    @property
    def count(self) -> int:
        """The number of entries that have ever been added to `in_flight`."""
        with self.lock:
            return self.released + len(self.in_flight)

    def retire(self) -> None:
        """Releases the entries that an event shows to be done."""
        with self.lock:
            while self.checkpoints and self.device.is_done(self.checkpoints[0][0]):
                self.release(self.checkpoints[0][1])

    def release(self, count: int) -> None:
        """Releases the first `count` entries that were ever added, which must be done."""
        with self.lock:
            self.note_fault()
            while self.checkpoints and self.checkpoints[0][1] <= count:
                self.shared.free_events.append(self.checkpoints.popleft()[0])
            if (done := count - self.released) > 0:
                self.released = count
                del self.in_flight[:done]
            if not self.in_flight:
                self.bytes_to_checkpoint = CHECKPOINT_BYTES
                if not self.fault:
                    busy.discard(self)

    @property
    def may_fault(self) -> bool:
        """True if there is a fault, or work that could fault, such as a launch in another library's graph."""
        return bool(self.fault or self in busy or (self is self.shared.service and recorded))

    def wait_at_exit(self) -> None:
        self.device.call("cuCtxSynchronize")

    def raise_fault(self) -> None:
        """Raises the fault that has happened on this stream, if any. It waits only if there is one."""
        if not self.has_fault:
            return
        with self.lock:
            if not (self.state and self.has_fault):
                return
            if self is self.shared.service:
                self.device.call("cuCtxSynchronize")
            self.wait()
            fault, self.fault = self.fault, None
            self.state.reset(self)
            busy.discard(self)
        assert fault is not None
        try:
            raise fault
        finally:
            del fault  # Otherwise the traceback would keep it, and the caller's arrays, in a cycle.

    def wait(self) -> None:
        count = self.count
        self.device.call("cuStreamSynchronize", self.handle)
        self.release(count)

    def collect_faults(self) -> None:
        """Raises this stream's fault, or a fault from the replay of another library's graph."""
        self.raise_fault()
        if self.shared.service:
            self.shared.service.raise_fault()


class PerThreadQueue(CudaQueue):
    """One thread's own default stream, which no other thread can name.

    Other threads use the legacy default stream in its place. Work on that stream follows all earlier work on
    the per-thread streams, and precedes all their later work.
    """

    def __init__(self, gpu: Gpu) -> None:
        # This is None once the thread has ended, because its number may be reused.
        self.thread: int | None = threading.get_ident()
        self.native_thread = threading.get_native_id()
        super().__init__(gpu, _PER_THREAD, None)

    @property
    def handle(self) -> int:
        return self._handle if self.thread == threading.get_ident() else _DEFAULT

    @handle.setter
    def handle(self, handle: int) -> None:
        self._handle = handle

    @property
    def name(self) -> str:
        return f"{self.device.name} default stream of thread {self.native_thread}"

    def for_other_thread(self) -> Queue:
        return queue_for(self.device, _LEGACY)

    def wait(self) -> None:
        # Recording an event is work, and so follows the per-thread streams. A wait for the stream would not.
        count, event = self.count, self.record_event()
        self.device.call("cuEventSynchronize", event)
        self.shared.free_events.append(event)
        self.release(count)


class _ThreadQueues(dict[Gpu, PerThreadQueue]):
    """A thread's own default streams. The thread drops this object as it ends, and so waits for them.

    Driver 580 can deadlock if a thread ends while its default stream has work.
    """

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        for gpu, queue in self.items():
            try:
                if not is_finalizing() and gpu in driver.in_use() and queue.thread == threading.get_ident():
                    with gpu.relaxed_capture():
                        queue.wait()
            finally:
                queue.thread = None


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.queues = _ThreadQueues()


_this_thread = _ThisThread()


def _per_thread_queue(gpu: Gpu) -> CudaQueue:
    queues = _this_thread.queues
    if gpu not in queues:
        queues[gpu] = PerThreadQueue(gpu)
    return queues[gpu]


def queue_for(gpu: Gpu, handle: int, owner: object = None) -> CudaQueue:
    """Returns a stream's queue. Handles 0 and 1 name the legacy default stream, and 2 this thread's own."""
    if handle in (0, 1):
        default: CudaQueue = gpu.default_queue
        return default
    if handle == _PER_THREAD:
        return _per_thread_queue(gpu)
    with _registry_lock:
        queue = _gpu_queues[gpu].queues.get(handle)
        if queue is None:
            queue = _gpu_queues[gpu].queues[handle] = CudaQueue(gpu, handle, owner)
        return queue


def known_queue(gpu: Gpu, handle: int) -> CudaQueue | None:
    """Returns the queue of a stream, or None if it is another library's and has no queue yet."""
    return queue_for(gpu, handle) if handle in (0, 1, _PER_THREAD) else _gpu_queues[gpu].queues.get(handle)


def legacy_queue(gpu: Gpu) -> CudaQueue:
    """Makes the queue of the legacy default stream, which a device does once for its `default_queue`."""
    return CudaQueue(gpu, _DEFAULT, None)


def new_queue(gpu: Gpu) -> CudaQueue:
    shared = _gpu_queues[gpu]
    queue = queue_for(gpu, reuse(shared.free_streams, lambda: int(gpu.call("cuStreamCreate", _NON_BLOCKING))))
    queue.is_private = queue.has_stable_handle = True
    weakref.finalize(queue, shared.free_streams.append, queue.handle)
    return queue


def service_queue(gpu: Gpu) -> CudaQueue:
    """Returns a queue for the runtime's own work, which waits for no other queue.

    Launches in other libraries' graphs report their faults to it.
    """
    with _registry_lock:
        shared = _gpu_queues[gpu]
        shared.service = shared.service or new_queue(gpu)
        return shared.service


def retire_all() -> None:
    """Releases the finished work of every queue, without waiting."""
    for queue in list(busy):
        queue.checkpoint() if queue.is_private else queue.retire()


def wait_for_all(gpu: Gpu) -> list[CudaQueue]:
    """Waits for all work on a GPU, and returns the queues that may have a fault."""
    counts = {queue: queue.count for queue in list(busy) if queue.device is gpu}
    if service := _gpu_queues[gpu].service:
        counts.setdefault(service, 0)
    gpu.call("cuCtxSynchronize")
    for queue, count in counts.items():
        queue.release(count)
    return list(counts)
