"""`ib.Stream`, `ib.Event` and `ib.synchronize`: the public side of a device's queues and events."""

from __future__ import annotations

from inbounds.runtime.device import registry, scope


class Stream:
    """A queue of work on a device. Inside `with stream:`, launches, copies and allocations go to it."""

    def __init__(self, device: object = "cuda") -> None:
        self._device = registry.resolve(device)
        self.device, self._queue = self._device.name, self._device.new_queue()

    @property
    def handle(self) -> int:
        """The stream's handle for other libraries: a `CUstream` on CUDA, and 0 on the CPU."""
        return self._queue.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> None:
        """Waits for the stream's work, and raises its fault if it has one."""
        if scope.current().graph:
            scope.refuse_in_graph("wait for a stream")
        self._queue.synchronize()

    def wait(self, other: Event | Stream) -> None:
        """Makes later work on this stream wait for an event, or for the work now on another stream."""
        scope.refuse_in_graph("make a stream wait", "a graph runs its steps in order")
        if other._device.backend != self._device.backend:  # Only the host can order two back ends.
            other.synchronize()
        elif not isinstance(other, Event):
            self._queue.wait_for(other._queue)
        elif other._event.pending_on:
            self._queue.wait_for_event(other._event)

    def __enter__(self) -> Stream:
        outer = scope.current()
        scope.variable.set(scope.WorkScope((*outer.streams, self._queue), *outer[1:]))
        return self

    def __exit__(self, *_: object) -> None:
        inner = scope.current()
        outer = scope.WorkScope(inner.streams[:-1], *inner[1:])
        scope.variable.set(scope.PLAIN if outer == scope.PLAIN else outer)

    def __repr__(self) -> str:
        return f"<ib.Stream on {self.device}>"


class Event:
    """A point in a stream. An event that has not been recorded counts as done."""

    def __init__(self, device: object = "cuda", timing: bool = False) -> None:
        self._device = registry.resolve(device)
        self.device, self.timing = self._device.name, timing
        self._event, self._is_recorded = self._device.new_event(timing), False

    def record(self, stream: Stream | None = None) -> Event:
        """Marks the end of the work queued so far on `stream`, or on the current stream."""
        enclosing = scope.current()
        if enclosing.graph:
            scope.refuse_in_graph("record an event")
        if stream and stream.device != self.device:
            raise ValueError(f"an event of {self.device} cannot be recorded on a stream of {stream.device}")
        queue = stream._queue if stream else enclosing.entered(self._device) if enclosing.streams else None
        self._event.record(queue or self._device.default_queue)
        self._is_recorded = True
        return self

    def done(self) -> bool:
        """Returns whether the marked work is done, without waiting."""
        return not self._event.pending_on or self._event.is_done()

    def synchronize(self) -> None:
        """Waits for the marked work, and raises its stream's fault if it has one."""
        if scope.current().graph:
            scope.refuse_in_graph("wait for an event")
        if self._event.pending_on:
            self._event.synchronize()

    def seconds_since(self, earlier: Event) -> float:
        """Waits for two recorded events, and returns the time between them."""
        if not (self.timing and earlier.timing and self._is_recorded and earlier._is_recorded):
            raise ValueError("both events must be made with `timing=True`, and recorded")
        if earlier.device != self.device:
            raise ValueError(f"one event is on {self.device} and the other on {earlier.device}")
        if self._event.pending_on:
            earlier.synchronize()
            self.synchronize()
        return self._event.seconds_since(earlier._event)


def synchronize(device: object = None) -> None:
    """Waits for all work on a device, or on every device in use, and raises a fault if there was one."""
    if scope.current().graph:
        scope.refuse_in_graph("wait for a device")
    if device is not None:
        return registry.resolve(device).synchronize()
    for backend in registry.ACCELERATORS:
        for each in backend.devices_in_use():
            each.synchronize()
