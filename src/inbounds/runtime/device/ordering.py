"""Choosing the queue for some work, and ordering that work with the other users of its memory."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager

from inbounds.runtime.device import scope
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import NO_TIMER, Device, Queue
from inbounds.support import tracing
from inbounds.support.errors import CaptureError


class Ordering:
    """The queue and the dependencies of one launch, copy or graph replay on an accelerator.

    `owners` are the queues on which other libraries are using the memory. The chosen queue waits for them.
    """

    __slots__ = ("awaited", "captured", "entered", "holds", "owners", "queue")

    def __init__(self, device: Device, owners: Iterable[Queue | None]) -> None:
        enclosing = scope.current()
        if enclosing.caller_streams is not None:  # The owners belong to the thread that awaits this op.
            owners = [owner and owner.for_other_thread() for owner in owners]
        self.owners = list(filter(None, dict.fromkeys(owners)))
        self.entered = enclosing.entered(device)
        self.queue = queue = self.entered or (self.owners[0] if self.owners else device.default_queue)
        self.holds: list[object] = []
        self.awaited: set[Queue] = set()
        self.captured = bool(self.owners) and any(owner.is_capturing() for owner in self.owners)
        if self.captured and self.owners != [queue]:
            raise CaptureError(
                "another library is capturing its stream, so this work cannot go to another; "
                "leave the `with ib.Stream()` block, and pass arrays of that library or our own"
            )
        if enclosing.op_queues is not None:
            self.refuse_capture("wait for an op")
            enclosing.op_queues.add(queue)
        for owner in self.owners:
            queue.wait_for(owner)

    def refuse_capture(self, what: str) -> None:
        if self.captured:
            raise CaptureError(f"cannot {what} while another library is capturing the stream into a graph")

    def use(self, buffer: Buffer, write: bool) -> None:
        """Orders the work after conflicting uses of our own memory, or adds other memory to `holds`."""
        if isinstance(buffer.owner, Allocation) and not self.captured:
            # An allocation is freed in stream order, so it need not be held.
            buffer.owner.acquire(self.queue, write, self.awaited)
        else:
            self.holds.append(buffer.owner)

    def timer(self, span: tracing.Span | None) -> AbstractContextManager[None]:
        """Returns a context manager that times the work on the device, if anyone wants the span's time."""
        return self.queue.measure(span) if span and tracing.is_timing() and not self.captured else NO_TIMER

    def hold(self, holds: object, nbytes: int = 0) -> None:
        """Keeps an object alive for as long as the work that has just been queued can run."""
        if self.captured:
            self.queue.hold_for_capture(holds)
        else:
            self.queue.hold(holds, nbytes)

    def finish(self) -> None:
        """Makes each library's current stream wait for the result. Inside `with stream:` the user does so."""
        if not self.entered:
            for owner in self.owners:
                owner.wait_for(self.queue)
