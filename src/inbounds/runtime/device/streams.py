"""Streams and events as users see them. On the CPU everything is already done, so they do nothing."""

from __future__ import annotations

import functools
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from inbounds.runtime.backends.cuda import driver, memory
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import PerThreadQueue, Queue
from inbounds.runtime.device import registry, scope

_spare_events: dict[tuple[Gpu, bool], list[Any]] = defaultdict(list)
# By handle. torch never destroys its streams.
torch_queues: dict[Gpu, dict[int, Queue]] = defaultdict(dict)
_last_of_cupy: dict[Gpu, Queue] = {}  # kept, as it will probably be needed again


def current_queue(gpu: Gpu) -> Queue:
    return scope.current().entered(gpu) or queues.default_queue(gpu)


@functools.cache
def torch_stream_getter() -> Callable[[int], int]:
    """A function from a device's number to the handle of torch's current stream."""
    torch = sys.modules["torch"]
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return quick or (lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream)


def _lent(library: str, gpu: Gpu) -> Any:
    return (scope.current().lent or {}).get((library, gpu.ordinal))


def torch_queue(gpu: Gpu) -> Queue:
    handle = _lent("torch", gpu)
    handle = torch_stream_getter()(gpu.ordinal) if handle is None else handle
    if (queue := torch_queues[gpu].get(handle)) is None:
        queue = queues.queue_for(gpu, handle)
        if not isinstance(queue, PerThreadQueue):
            torch_queues[gpu][handle], queue.lasts = queue, True
    return queue


def cupy_queue(gpu: Gpu) -> Queue:
    stream = _lent("cupy", gpu) or sys.modules["cupy"].cuda.get_current_stream(gpu.ordinal)
    queue = _last_of_cupy[gpu] = queues.queue_for(gpu, stream.ptr, stream)
    queue.lasts |= queue.owner is stream
    return queue


def lend() -> dict[tuple[str, int], Any]:
    """The libraries' current streams, which are this thread's own, for work that another does for it."""
    torch, cupy, found = sys.modules.get("torch"), sys.modules.get("cupy"), dict[tuple[str, int], Any]()
    ordinals = {gpu.ordinal for gpu in driver.in_use()}
    if torch and torch.cuda.is_initialized():
        for ordinal in {*ordinals, torch.cuda.current_device()}:
            found["torch", ordinal] = torch_stream_getter()(ordinal)
    if cupy and driver.is_initialised() and registry.cuda_available():
        for ordinal in {*ordinals, driver.current_gpu().ordinal}:
            found["cupy", ordinal] = cupy.cuda.get_current_stream(ordinal)
    return found


def library_queues(gpu: Gpu) -> list[Queue]:
    """The current streams of the array libraries that are in use."""
    torch, found = sys.modules.get("torch"), []
    if torch and torch.cuda.is_initialized():
        found.append(torch_queue(gpu))
    if sys.modules.get("cupy"):
        found.append(cupy_queue(gpu))
    return found


class Stream:
    """A queue of GPU work. Inside `with stream:`, launches, copies and allocations go to it."""

    def __init__(self, device: object = "cuda") -> None:
        gpu = registry.resolve(device)
        self.device = registry.name_of(gpu)
        self._queue = queues.new_queue(gpu) if gpu else None

    @property
    def handle(self) -> int:
        """The `CUstream`, for other libraries."""
        return self._queue.handle if self._queue else 0

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> None:
        """Waits for the stream's work, and raises its fault if it has one."""
        scope.refuse_in_graph("wait for a stream")
        if self._queue:
            self._queue.synchronize()

    def wait(self, other: Event | Stream) -> None:
        """Makes later work on this stream wait for an event, or for what another stream holds now."""
        scope.refuse_in_graph("make a stream wait", "a graph runs its steps in order")
        if not self._queue:
            other.synchronize()
        elif isinstance(other, Event):
            if other._queue:
                self._queue.gpu.call("cuStreamWaitEvent", self.handle, other._event, 0)
        elif other._queue:
            self._queue.wait_for(other._queue)

    def __enter__(self) -> Stream:
        around = scope.current()
        scope.variable.set(scope.Scope((*around.streams, self._queue), *around[1:]))
        return self

    def __exit__(self, *_: object) -> None:
        around = scope.current()
        outer = scope.Scope(around.streams[:-1], *around[1:])
        scope.variable.set(scope.PLAIN if outer == scope.PLAIN else outer)

    def __repr__(self) -> str:
        return f"<ib.Stream on {self.device}>"


class Event:
    """A point in a stream. One that has not been recorded counts as done."""

    def __init__(self, device: object = "cuda", timing: bool = False) -> None:
        self._gpu = gpu = registry.resolve(device)
        self.device, self.timing = registry.name_of(gpu), timing
        self._queue: Queue | None = None
        self._recorded_at: float | None = None
        if gpu:
            spares = _spare_events[gpu, timing]
            self._event = queues.reuse(spares, lambda: gpu.call("cuEventCreate", 0 if timing else 2))
            weakref.finalize(self, spares.append, self._event)

    def record(self, stream: Stream | None = None) -> Event:
        """Marks the end of the work queued so far on `stream`, or on the current one."""
        scope.refuse_in_graph("record an event")
        if stream and stream.device != self.device:
            raise ValueError(f"an event of {self.device} cannot be recorded on a stream of {stream.device}")
        if self._gpu:
            self._queue = (stream and stream._queue) or current_queue(self._gpu)
            self._count = self._queue.count  # of the entries that are done when this is
            self._gpu.call("cuEventRecord", self._event, self._queue.handle)
        self._recorded_at = time.perf_counter()
        return self

    def done(self) -> bool:
        return not self._queue or self._queue.gpu.is_done(self._event)

    def synchronize(self) -> None:
        """Waits for the marked work, and raises its stream's fault if it has one."""
        scope.refuse_in_graph("wait for an event")
        if self._queue:
            self._queue.gpu.call("cuEventSynchronize", self._event)
            self._queue.release(self._count)
            self._queue.collect()

    def seconds_since(self, earlier: Event) -> float:
        """The time between two recorded events. It waits for both."""
        if not (self.timing and earlier.timing) or self._recorded_at is None or earlier._recorded_at is None:
            raise ValueError("both events must be made with `timing=True`, and recorded")
        if earlier.device != self.device:
            raise ValueError(f"one event is on {self.device} and the other on {earlier.device}")
        if not self._gpu:
            return self._recorded_at - earlier._recorded_at
        earlier.synchronize()
        self.synchronize()
        return float(self._gpu.call("cuEventElapsedTime", earlier._event, self._event)) / 1000


def synchronize(device: object = None) -> None:
    """Waits for all work on a device, or on every device in use, and raises a fault if there was one."""
    scope.refuse_in_graph("wait for a device")
    for gpu in driver.in_use() if device is None else [registry.resolve(device)]:
        if gpu:
            queues.synchronize(gpu)
            memory.tidy()
