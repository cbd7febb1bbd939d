"""Streams and events as users see them. On the CPU everything is already done, so they do nothing."""

from __future__ import annotations

import contextvars
import sys
import time
import weakref
from collections import defaultdict
from typing import Any

from inbounds.runtime import devices
from inbounds.runtime.cuda import driver, memory
from inbounds.runtime.cuda import queue as queues
from inbounds.runtime.cuda.driver import Gpu
from inbounds.runtime.cuda.queue import Queue

_entered: contextvars.ContextVar[tuple[Stream, ...]] = contextvars.ContextVar("streams", default=())
_spare_events: dict[tuple[Gpu, bool], list[Any]] = defaultdict(list)


def entered_queue(gpu: Gpu) -> Queue | None:
    """The stream of the innermost `with` block for this GPU."""
    for stream in reversed(_entered.get()):
        if stream._queue and stream._queue.gpu is gpu:
            return stream._queue
    return None


def current_queue(gpu: Gpu) -> Queue:
    return entered_queue(gpu) or queues.default_queue(gpu)


def torch_queue(gpu: Gpu) -> Queue:
    return queues.queue_for(gpu, sys.modules["torch"].cuda.current_stream(gpu.ordinal).cuda_stream)


def cupy_queue(gpu: Gpu) -> Queue:
    stream = sys.modules["cupy"].cuda.get_current_stream(gpu.ordinal)
    return queues.queue_for(gpu, stream.ptr, stream)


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
        gpu = devices.resolve(device)
        self.device = devices.name_of(gpu)
        self._queue = gpu and queues.new_queue(gpu)

    @property
    def handle(self) -> int:
        """The `CUstream`, for other libraries."""
        return self._queue.handle if self._queue else 0

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> None:
        """Waits for the stream's work, and raises its fault if it has one."""
        if self._queue:
            self._queue.synchronize()

    def wait(self, other: Event | Stream) -> None:
        """Makes later work on this stream wait for an event, or for what another stream holds now."""
        if not self._queue:
            other.synchronize()
        elif isinstance(other, Event):
            if other._queue:
                self._queue.gpu.call("cuStreamWaitEvent", self.handle, other._event, 0)
        elif other._queue:
            self._queue.wait_for(other._queue)

    def __enter__(self) -> Stream:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return f"<ib.Stream on {self.device}>"


class Event:
    """A point in a stream. One that has not been recorded counts as done."""

    def __init__(self, device: object = "cuda", timing: bool = False) -> None:
        self._gpu = gpu = devices.resolve(device)
        self.device, self.timing = devices.name_of(gpu), timing
        self._queue: Queue | None = None
        self._recorded_at: float | None = None
        if gpu:
            spares = _spare_events[gpu, timing]
            self._event = queues.reuse(spares, lambda: gpu.call("cuEventCreate", 0 if timing else 2))
            weakref.finalize(self, spares.append, self._event)

    def record(self, stream: Stream | None = None) -> Event:
        """Marks the end of the work queued so far on `stream`, or on the current one."""
        if stream and stream.device != self.device:
            raise ValueError(f"an event of {self.device} cannot be recorded on a stream of {stream.device}")
        if self._gpu:
            self._queue = (stream and stream._queue) or current_queue(self._gpu)
            self._gpu.call("cuEventRecord", self._event, self._queue.handle)
        self._recorded_at = time.perf_counter()
        return self

    def done(self) -> bool:
        return not self._queue or self._queue.gpu.is_done(self._event)

    def synchronize(self) -> None:
        """Waits for the marked work, and raises its stream's fault if it has one."""
        if self._queue:
            self._queue.gpu.call("cuEventSynchronize", self._event)
            self._queue.retire()
            self._queue.raise_fault()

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
    for gpu in driver.in_use() if device is None else [devices.resolve(device)]:
        if gpu:
            queues.synchronize(gpu)
            memory.free_dropped()
