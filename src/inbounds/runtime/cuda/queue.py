"""A CUDA stream, the work in flight on it, and the faults of that work."""

from __future__ import annotations

import atexit
import collections
import ctypes
import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from inbounds.codegen.cuda import faults
from inbounds.codegen.record import Stop
from inbounds.runtime.cuda import driver
from inbounds.runtime.cuda.driver import Gpu
from inbounds.support.errors import Error

_NON_BLOCKING, _NO_TIMING, _MAPPED = 1, 2, 2

next_launch = itertools.count(1).__next__


class _InFlight(NamedTuple):
    event: Any
    holds: object
    launch: int
    explain: Callable[[Stop], Error] | None


class _FaultState:
    """A stream's fault words on the device, and the record that they lead to on the host."""

    def __init__(self, gpu: Gpu) -> None:
        host = int(gpu.call("cuMemHostAlloc", 8 * (faults.RECORD_WORDS + faults.STATE_WORDS), _MAPPED))
        self.record = (ctypes.c_int64 * faults.RECORD_WORDS).from_address(host)
        self.initial = (ctypes.c_int64 * faults.STATE_WORDS).from_address(host + 8 * faults.RECORD_WORDS)
        self.initial[:] = [0] * faults.STATE_WORDS
        self.initial[faults.RECORD_ADDRESS] = int(gpu.call("cuMemHostGetDevicePointer", host, 0))
        self.address = int(gpu.call("cuMemAlloc", 8 * faults.STATE_WORDS))

    def reset(self, queue: Queue) -> None:
        self.record[faults.LAUNCH] = 0
        source = ctypes.addressof(self.initial)
        queue.gpu.call("cuMemcpyHtoDAsync", self.address, source, 8 * faults.STATE_WORDS, queue.handle)


class _Spares:
    """A GPU's queues, and driver objects for reuse. Finalisers only put things here."""

    def __init__(self) -> None:
        self.queues: weakref.WeakValueDictionary[int, Queue] = weakref.WeakValueDictionary()
        self.streams: list[int] = []
        self.events: list[Any] = []
        self.fault_states: list[_FaultState] = []


_spares: dict[Gpu, _Spares] = collections.defaultdict(_Spares)
_registry_lock = threading.Lock()
# The queues with work in flight or a fault to report. Being here keeps them alive.
_busy: set[Queue] = set()


def reuse(spares: list[Any], make: Callable[[], Any]) -> Any:
    try:
        return spares.pop()
    except IndexError:
        return make()


class Queue:
    """There is one per stream handle. `owner` is whatever keeps another library's stream alive."""

    def __init__(self, gpu: Gpu, handle: int, owner: object) -> None:
        self.gpu, self.handle, self.owner, self.spares = gpu, handle, owner, _spares[gpu]
        self.lock = threading.RLock()
        self.in_flight: collections.deque[_InFlight] = collections.deque()
        self.state: _FaultState | None = None
        self.fault: Error | None = None

    def fault_state(self) -> int:
        """The address that a kernel on this stream reports to. Call it with the lock held."""
        if self.state is None:
            self.state = reuse(self.spares.fault_states, functools.partial(_FaultState, self.gpu))
            self.state.reset(self)
            weakref.finalize(self, self.spares.fault_states.append, self.state)
        return self.state.address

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

    def hold(self, holds: object, launch: int = 0, explain: Callable[[Stop], Error] | None = None) -> None:
        """Keeps `holds` alive until the work queued so far is done."""
        with self.lock:
            self.in_flight.append(_InFlight(self.mark(), holds, launch, explain))
            _busy.add(self)

    def retire(self) -> None:
        """Lets go of the work that is done, and notes its fault if it has one."""
        with self.lock:
            while self.in_flight and self.gpu.is_done(self.in_flight[0].event):
                done = self.in_flight.popleft()
                self.spares.events.append(done.event)
                if done.explain and self.state and self.state.record[faults.LAUNCH] == done.launch:
                    self.fault = done.explain(Stop.from_words(self.state.record[faults.STOP :]))
            if not self.in_flight and not self.fault:
                _busy.discard(self)

    def raise_fault(self) -> None:
        """Raises the fault that has happened on this stream, if any. Only then does it wait."""
        with self.lock:
            if not (self.state and self.state.record[faults.LAUNCH]):
                return
            self.gpu.call("cuStreamSynchronize", self.handle)
            self.retire()
            fault, self.fault = self.fault, None
            self.state.reset(self)
            _busy.discard(self)
        assert fault is not None
        try:
            raise fault
        finally:
            del fault  # or the traceback would keep it, and the caller's arrays, in a cycle

    def synchronize(self) -> None:
        self.gpu.call("cuStreamSynchronize", self.handle)
        self.retire()
        self.raise_fault()


def queue_for(gpu: Gpu, handle: int, owner: object = None) -> Queue:
    """Handles 0 and 1 both name the default stream."""
    if handle in (0, 1):
        return default_queue(gpu)
    with _registry_lock:
        queue = _spares[gpu].queues.get(handle)
        if queue is None:
            queue = _spares[gpu].queues[handle] = Queue(gpu, handle, owner)
        return queue


def known_queue(gpu: Gpu, handle: int) -> Queue | None:
    return default_queue(gpu) if handle in (0, 1) else _spares[gpu].queues.get(handle)


_defaults: dict[Gpu, Queue] = {}


def default_queue(gpu: Gpu) -> Queue:
    return _defaults.get(gpu) or _defaults.setdefault(gpu, Queue(gpu, 0, None))


def new_queue(gpu: Gpu) -> Queue:
    spares = _spares[gpu]
    queue = queue_for(gpu, reuse(spares.streams, lambda: int(gpu.call("cuStreamCreate", _NON_BLOCKING))))
    weakref.finalize(queue, spares.streams.append, queue.handle)
    return queue


def retire_all() -> None:
    for queue in list(_busy):
        queue.retire()


def synchronize(gpu: Gpu) -> None:
    gpu.call("cuCtxSynchronize")
    retire_all()
    for queue in list(_busy):
        if queue.gpu is gpu:
            queue.raise_fault()


@atexit.register
def _report_uncollected() -> None:
    for queue in list(_busy):
        try:
            if queue.gpu in driver.in_use():
                queue.synchronize()
        except Error as error:
            print(
                f"A GPU fault was never collected:\ninbounds.{type(error).__name__}: {error}", file=sys.stderr
            )
