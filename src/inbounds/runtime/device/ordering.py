"""Choosing the stream for some work, and ordering it with the other users of its memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from inbounds.runtime.backends.cuda import capture, timing
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.memory import Allocation
from inbounds.runtime.backends.cuda.queue import Entry, PerThreadQueue, Queue
from inbounds.runtime.device import scope
from inbounds.runtime.memory.buffers import Buffer
from inbounds.support import tracing
from inbounds.support.errors import CaptureError

_NOTHING = contextlib.nullcontext()


class Ordering:
    """`owners` are the streams on which other libraries are using the memory."""

    __slots__ = ("awaited", "captured", "entered", "holds", "owners", "queue")

    def __init__(self, gpu: Gpu, owners: Iterable[Queue | None]) -> None:
        around = scope.current()
        if around.lent is not None:
            # The data is on the awaiting thread's own default stream, which only the legacy one follows.
            owners = [queues.default_queue(gpu) if isinstance(o, PerThreadQueue) else o for o in owners]
        self.owners = [owner for owner in dict.fromkeys(owners) if owner]
        self.entered = around.entered(gpu)
        self.queue = queue = self.entered or (self.owners[0] if self.owners else queues.default_queue(gpu))
        self.holds: list[object] = []
        self.awaited: set[Queue] = set()
        self.captured = bool(self.owners) and any(owner.is_capturing() for owner in self.owners)
        if self.captured and self.owners != [queue]:
            raise CaptureError(
                "another library is capturing its stream, so this work cannot go to another; "
                "leave the `with ib.Stream()` block, and pass arrays of that library or our own"
            )
        if around.used is not None:
            self.refuse_capture("wait for an op")
            around.used.add(queue)
        for owner in self.owners:
            queue.wait_for(owner)

    def refuse_capture(self, what: str) -> None:
        if self.captured:
            raise CaptureError(f"cannot {what} while another library is capturing the stream into a graph")

    def use(self, buffer: Buffer, write: bool) -> None:
        if isinstance(buffer.owner, Allocation) and not self.captured:
            # It is freed in stream order, so need not be held.
            buffer.owner.acquire(self.queue, write, self.awaited)
        else:
            self.holds.append(buffer.owner)

    def measured(self, span: tracing.Span | None) -> contextlib.AbstractContextManager[None]:
        return (
            timing.measured(span, self.queue)
            if span and tracing.is_timing() and not self.captured
            else _NOTHING
        )

    def add(self, entry: Entry, nbytes: int = 0) -> None:
        if self.captured:
            capture.keep(self.queue, entry)
        else:
            # A stream that we know only by its handle may be gone before our next chance to record an event.
            self.queue.add(entry, nbytes if self.queue.lasts else queues.ROOM)

    def finish(self) -> None:
        """Lets each library's current stream see the result. Inside `with stream:` that is up to the user."""
        if not self.entered:
            for owner in self.owners:
                owner.wait_for(self.queue)
