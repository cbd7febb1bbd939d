"""What the enclosing `with` blocks and ops have decided for the work of this thread or task."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from inbounds.runtime.device.interface import Device, Queue
from inbounds.support.errors import CaptureError


class Recording:
    """The steps that a graph has recorded so far.

    A task that was started during the recording may outlive it. The task's work then runs normally.
    """

    def __init__(self, device: Device, allows_allocation: bool = False) -> None:
        self.device, self.is_open, self.allows_allocation = device, True, allows_allocation
        self.steps: list[Any] = []
        self.shared: dict[object, Any] = {}  # The values of the shared ops that have been recorded.

    def add(self, step: Any) -> None:
        if step.device is not self.device:
            raise CaptureError(
                f"this graph is for {self.device.name}, "
                f"but the arrays of `{step.name}` are on {step.device.name}"
            )
        step.record()
        self.steps.append(step)

    def close(self) -> list[Any]:
        steps, self.steps, self.shared, self.is_open = self.steps, [], {}, False
        return steps


class WorkScope(NamedTuple):
    """The streams, the graph and the op that enclose the running code."""

    streams: tuple[Queue, ...] = ()  # The innermost is last.
    graph: Recording | None = None
    op_queues: set[Queue] | None = None  # The queues on which the running op has put work.
    # Other libraries' current streams in the thread that awaits the running op, which runs in another thread.
    caller_streams: Mapping[Hashable, Any] | None = None

    def entered(self, device: Device) -> Queue | None:
        """Returns the queue of the innermost `with ib.Stream()` block for a device."""
        for queue in self.streams[::-1]:
            if queue.device is device:
                return queue
        return None

    def fast_path_queue(self, device: Device, owner: Queue | None) -> Queue | None:
        """Returns the queue for a launch, or None if the launch needs more than being queued there.

        `owner` is the queue on which another library is using the arguments.
        """
        queue = self.entered(device) or owner or device.default_queue
        if self.graph or self.caller_streams or (owner and owner is not queue):
            return None
        if self.op_queues is not None:
            self.op_queues.add(queue)
        return queue


PLAIN = WorkScope()
variable = contextvars.ContextVar("scope", default=PLAIN)
current = variable.get


@contextlib.contextmanager
def override(**fields: Any) -> Iterator[None]:
    """Replaces some fields of the scope for the length of a `with` block."""
    token = variable.set(current()._replace(**fields))
    try:
        yield
    finally:
        variable.reset(token)


def current_queue(device: Device) -> Queue:
    """Returns the queue for work on a device that uses no other library's array."""
    for queue in current().streams[::-1]:
        if queue.device is device:
            return queue
    return device.default_queue


def enclosing_device() -> Device | None:
    """Returns the device of the graph that is being recorded, or else of the innermost stream."""
    scope = current()
    if scope.graph and scope.graph.is_open:
        return scope.graph.device
    return scope.streams[-1].device if scope.streams else None


def recording() -> Recording | None:
    graph = current().graph
    return graph if graph and graph.is_open else None


def refuse_in_graph(what: str, fix: str = "do that before or after the `with` block") -> None:
    """Raises CaptureError if a graph is being recorded. Hot paths test `current().graph` before they call."""
    if (graph := current().graph) and graph.is_open:
        raise CaptureError(f"cannot {what} while a graph is being recorded; {fix}")


def refuse_allocation() -> None:
    """Refuses to allocate in a graph, as a replay would not allocate again. A tuning trial may allocate."""
    if (graph := current().graph) and not graph.allows_allocation:
        refuse_in_graph("allocate an array", "make it before the `with` block")
