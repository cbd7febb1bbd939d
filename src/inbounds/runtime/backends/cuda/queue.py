"""A CUDA stream, the work in flight on it, and the faults of that work."""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from inbounds.codegen.cuda import faults
from inbounds.codegen.fault_record import FaultRecord
from inbounds.runtime.backends.cuda import driver, watchdog
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.support.errors import Error, Fault

_NON_BLOCKING, _NO_TIMING, _MAPPED = 1, 2, 2
_LEGACY, _PER_THREAD = 1, 2  # the handles that name the two kinds of default stream
# Native code skips a query for handle 0, but this variable makes the bindings take 0 for _PER_THREAD.
_DEFAULT = _LEGACY if os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") else 0

# An event costs as much as a launch, so one is recorded only when this many bytes have been held since the
# last. Every piece of work counts for at least a 256th of that.
ROOM = 64 << 20
LEAST_COST = ROOM // 256

launch_numbers = itertools.count(1)

# An entry of `Queue.in_flight` is a launch's number, its `LoadedKernel`, its domain, the caller's code object
# and instruction, and what it holds. For other work it is 0, and what that holds.
Entry = tuple[Any, ...]
# The launches in graphs, which fault under the same number in every replay. Each has an `entry`.
recorded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _FaultState:
    """A stream's fault words on the device, and the record that they lead to on the host."""

    def __init__(self, gpu: Gpu) -> None:
        host = int(gpu.call("cuMemHostAlloc", 8 * (faults.RECORD_WORDS + faults.STATE_WORDS), _MAPPED))
        self.record = (
            memoryview((ctypes.c_char * (8 * faults.RECORD_WORDS)).from_address(host)).cast("B").cast("q")
        )
        self.initial = (ctypes.c_int64 * faults.STATE_WORDS).from_address(host + 8 * faults.RECORD_WORDS)
        self.initial[:] = [0] * faults.STATE_WORDS
        self.initial[faults.RECORD_ADDRESS] = int(gpu.call("cuMemHostGetDevicePointer", host, 0))
        self.address = int(gpu.call("cuMemAlloc", 8 * faults.STATE_WORDS))

    def reset(self, queue: Queue) -> None:
        self.record[faults.LAUNCH] = 0
        source = ctypes.addressof(self.initial)
        queue.gpu.call("cuMemcpyHtoDAsync", self.address, source, 8 * faults.STATE_WORDS, queue.handle)
        if queue is queue.spares.service:  # whose state is used from other streams
            queue.gpu.call("cuStreamSynchronize", queue.handle)


class _Spares:
    """A GPU's queues, and driver objects for reuse. Finalisers only put things here."""

    def __init__(self) -> None:
        self.queues: weakref.WeakValueDictionary[int, Queue] = weakref.WeakValueDictionary()
        self.service: Queue | None = None
        self.streams: list[int] = []
        self.events: list[Any] = []
        self.fault_states: list[_FaultState] = []


_spares: dict[Gpu, _Spares] = collections.defaultdict(_Spares)
_registry_lock = threading.RLock()
# The queues with work in flight or a fault to report. Being here keeps them alive.
busy: set[Queue] = set()


def reuse(spares: list[Any], make: Callable[[], Any]) -> Any:
    try:
        return spares.pop()
    except IndexError:
        return make()


class Queue:
    """There is one per stream handle. `owner` is whatever keeps another library's stream alive."""

    def __init__(self, gpu: Gpu, handle: int, owner: object) -> None:
        self.gpu, self.handle, self.owner, self.spares = gpu, handle, owner, _spares[gpu]
        self.lasts = handle <= _PER_THREAD  # the stream can be used for as long as this object exists
        self.is_ours = handle <= _LEGACY  # and no other library captures it
        self.lock = threading.RLock()
        self.in_flight: list[Entry] = []
        self.released = 0  # entries that were before those
        self.marks: collections.deque[tuple[Any, int]] = (
            collections.deque()
        )  # events, and the entries done then
        self.room = ROOM
        self.state: _FaultState | None = None
        self.record: Any = (1,)  # not 0 if a launch has more to do first: make the state, or raise a fault
        self.address = 0
        self.fault: Error | None = None
        self.unreported_since = math.inf  # when `fault` was noted, until the watchdog prints it

    @property
    def name(self) -> str:
        return f"{self.gpu.name} stream {self.handle:#x}"

    def fault_state(self) -> int:
        """The address that a kernel on this stream reports to."""
        with self.lock:
            if self.state is None:
                state = reuse(self.spares.fault_states, functools.partial(_FaultState, self.gpu))
                state.reset(self)
                weakref.finalize(self, self.spares.fault_states.append, state)
                self.state, self.address, self.record = state, state.address, state.record
                watchdog.watch(self)
        return self.address

    def is_capturing(self) -> bool:
        return bool(self.handle and self.gpu.call("cuStreamIsCapturing", self.handle))

    def mark(self) -> Any:
        """An event at this point of the stream."""
        event = reuse(self.spares.events, lambda: self.gpu.call("cuEventCreate", _NO_TIMING))
        self.gpu.call("cuEventRecord", event, self.handle)
        return event

    def wait_for(self, other: Queue) -> None:
        if other is not self:
            event = other.mark()
            self.gpu.call("cuStreamWaitEvent", self.handle, event, 0)
            other.spares.events.append(event)

    def add(self, entry: Entry, nbytes: int = 0) -> None:
        """Keeps an entry until the work queued so far is done. A shortcut does the same, inline."""
        with self.lock:
            self.in_flight.append(entry)
            busy.add(self)
            self.room -= nbytes + LEAST_COST
            if self.room < 0:
                self.checkpoint()

    def hold(self, holds: object, nbytes: int = 0) -> None:
        self.add((0, holds), nbytes)

    def checkpoint(self) -> None:
        """Records an event by which `retire` can tell that the entries so far are done."""
        with self.lock:
            if self.in_flight and not (self.marks and self.marks[-1][1] == self.count):
                self.marks.append((self.mark(), self.count))
            self.room = ROOM
            self.retire()

    @property
    def count(self) -> int:
        with self.lock:
            return self.released + len(self.in_flight)

    def retire(self) -> None:
        """Lets go of the work that an event shows to be done."""
        with self.lock:
            while self.marks and self.gpu.is_done(self.marks[0][0]):
                self.release(self.marks[0][1])

    def release(self, count: int) -> None:
        """Lets go of the entries up to `count`, which are done."""
        with self.lock:
            self.note_fault()
            while self.marks and self.marks[0][1] <= count:
                self.spares.events.append(self.marks.popleft()[0])
            if (done := count - self.released) > 0:
                self.released = count
                del self.in_flight[:done]
            if not self.in_flight:
                self.room = ROOM
                if not self.fault:
                    busy.discard(self)

    def note_fault(self) -> None:
        """Makes the exception for a new fault, while its launch's entry is still there. Hold the lock."""
        if self.state and not self.fault and (number := self.record[faults.LAUNCH]):
            step = recorded.get(number)
            entry = step.entry if step else next((e for e in self.in_flight if e[0] == number), None)
            stop = FaultRecord.from_words(self.record[faults.RECORD :].tolist())
            # The entry is missing only if an interrupt came between the launch and noting it.
            unknown = f"a thread of launch {number} failed a check on {self.gpu.name}"
            self.fault = (
                entry[1].explain(stop, number, *entry[2:5], replayed=bool(step)) if entry else Fault(unknown)
            )
            self.unreported_since = time.monotonic()

    @property
    def may_fault(self) -> bool:
        """Whether there is a fault, or work that could have one, such as a launch in another's graph."""
        return bool(self.fault or self in busy or (self is self.spares.service and recorded))

    @property
    def fault_flag_address(self) -> int:
        """The address of a word of host memory that is 0 unless there is a fault to collect."""
        return ctypes.addressof(ctypes.c_int64.from_buffer(self.record, 8 * faults.LAUNCH))

    @property
    def has_fault(self) -> bool:
        return bool(self.state and self.record[faults.LAUNCH])

    def raise_fault(self) -> None:
        """Raises the fault that has happened on this stream, if any. Only then does it wait."""
        if not self.has_fault:
            return
        with self.lock:
            if not (self.state and self.has_fault):
                return
            if self is self.spares.service:
                self.gpu.call("cuCtxSynchronize")
            self.wait()
            fault, self.fault = self.fault, None
            self.state.reset(self)
            busy.discard(self)
        assert fault is not None
        try:
            raise fault
        finally:
            del fault  # or the traceback would keep it, and the caller's arrays, in a cycle

    def wait(self) -> None:
        count = self.count
        self.gpu.call("cuStreamSynchronize", self.handle)
        self.release(count)

    def collect(self) -> None:
        """Raises this stream's fault, or one from the replay of another library's graph."""
        self.raise_fault()
        if self.spares.service:
            self.spares.service.raise_fault()

    def synchronize(self) -> None:
        self.wait()
        self.collect()


class PerThreadQueue(Queue):
    """One thread's own default stream, which no other thread can name.

    Other threads use the legacy default stream in its place. Work there follows all that the per-thread
    streams held before, and precedes all that they are given later.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.thread: int | None = threading.get_ident()  # None once it has ended, as its number may be reused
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
        return f"{self.gpu.name} default stream of thread {self.native_thread}"

    def wait(self) -> None:
        count, event = self.count, self.mark()  # recording is work, which a mere wait for the stream is not
        self.gpu.call("cuEventSynchronize", event)
        self.spares.events.append(event)
        self.release(count)


class _ThreadQueues(dict[Gpu, PerThreadQueue]):
    """A thread's own default streams. It drops this as it ends, and then waits for them.

    Driver 580 can deadlock if a thread ends while its default stream has work.
    """

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        for gpu, queue in self.items():
            try:
                if not is_finalizing() and gpu in driver.in_use() and queue.thread == threading.get_ident():
                    with gpu.despite_capture():
                        queue.wait()
            finally:
                queue.thread = None


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.queues = _ThreadQueues()


_this_thread = _ThisThread()


def _per_thread_queue(gpu: Gpu) -> Queue:
    queues = _this_thread.queues
    if gpu not in queues:
        queues[gpu] = PerThreadQueue(gpu)
    return queues[gpu]


def queue_for(gpu: Gpu, handle: int, owner: object = None) -> Queue:
    """Handles 0 and 1 both name the legacy default stream, and 2 names this thread's own."""
    if handle in (0, 1):
        return default_queue(gpu)
    if handle == _PER_THREAD:
        return _per_thread_queue(gpu)
    with _registry_lock:
        queue = _spares[gpu].queues.get(handle)
        if queue is None:
            queue = _spares[gpu].queues[handle] = Queue(gpu, handle, owner)
        return queue


def known_queue(gpu: Gpu, handle: int) -> Queue | None:
    return queue_for(gpu, handle) if handle in (0, 1, _PER_THREAD) else _spares[gpu].queues.get(handle)


_defaults: dict[Gpu, Queue] = {}


def default_queue(gpu: Gpu) -> Queue:
    return _defaults.get(gpu) or _defaults.setdefault(gpu, Queue(gpu, _DEFAULT, None))


def new_queue(gpu: Gpu) -> Queue:
    spares = _spares[gpu]
    queue = queue_for(gpu, reuse(spares.streams, lambda: int(gpu.call("cuStreamCreate", _NON_BLOCKING))))
    queue.is_ours = queue.lasts = True
    weakref.finalize(queue, spares.streams.append, queue.handle)
    return queue


def service_queue(gpu: Gpu) -> Queue:
    """A stream for chores that wait for nobody's work. Launches in other libraries' graphs report to it."""
    with _registry_lock:
        spares = _spares[gpu]
        spares.service = spares.service or new_queue(gpu)
        return spares.service


def retire_all() -> None:
    for queue in list(busy):
        queue.checkpoint() if queue.is_ours else queue.retire()


def wait_for_all(gpu: Gpu) -> list[Queue]:
    """Gives the queues that may have a fault."""
    counts = {queue: queue.count for queue in list(busy) if queue.gpu is gpu}
    if service := _spares[gpu].service:
        counts.setdefault(service, 0)
    gpu.call("cuCtxSynchronize")
    for queue, count in counts.items():
        queue.release(count)
    return list(counts)


def synchronize(gpu: Gpu) -> None:
    for queue in wait_for_all(gpu):
        queue.raise_fault()
