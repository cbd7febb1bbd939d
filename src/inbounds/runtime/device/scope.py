"""What the enclosing `with` blocks and ops have decided for the work of this thread or task."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import Queue, default_queue
from inbounds.support.errors import CaptureError


class Recording:
    """The steps of a graph so far. A task started in its scope may outlive that, and then runs normally."""

    def __init__(self, device: Gpu | None, allocates: bool = False) -> None:
        self.device, self.is_open, self.allocates = device, True, allocates
        self.steps: list[Any] = []
        self.shared: dict[object, Any] = {}  # the values of the shared ops that it has recorded

    def add(self, step: Any) -> None:
        if step.device is not self.device:
            ours, theirs = (device.name if device else "cpu" for device in (self.device, step.device))
            raise CaptureError(f"this graph is for {ours}, but the arrays of `{step.name}` are on {theirs}")
        step.record()
        self.steps.append(step)

    def close(self) -> list[Any]:
        steps, self.steps, self.shared, self.is_open = self.steps, [], {}, False
        return steps


class Scope(NamedTuple):
    streams: tuple[Queue | None, ...] = ()  # the innermost last; None is a CPU's
    graph: Recording | None = None
    used: set[Queue] | None = None  # where the op that is running has put work
    lent: Mapping[tuple[str, int], Any] | None = None  # the libraries' streams in the thread that awaits it

    def entered(self, gpu: Gpu) -> Queue | None:
        for queue in self.streams[::-1]:
            if queue and queue.gpu is gpu:
                return queue
        return None

    def only_queue(self, gpu: Gpu, owner: Queue | None) -> Queue | None:
        """The stream for a launch, unless that needs more than queueing it there."""
        queue = self.entered(gpu) or owner or default_queue(gpu)
        if self.graph or self.lent or (owner and owner is not queue):
            return None
        if self.used is not None:
            self.used.add(queue)
        return queue


PLAIN = Scope()
variable = contextvars.ContextVar("scope", default=PLAIN)
current = variable.get


@contextlib.contextmanager
def changed(**fields: Any) -> Iterator[None]:
    token = variable.set(current()._replace(**fields))
    try:
        yield
    finally:
        variable.reset(token)


def recording() -> Recording | None:
    graph = current().graph
    return graph if graph and graph.is_open else None


def refuse_in_graph(what: str, fix: str = "do that before or after the `with` block") -> None:
    if (graph := current().graph) and graph.is_open:
        raise CaptureError(f"cannot {what} while a graph is being recorded; {fix}")


def refuse_allocation() -> None:
    """A replay would not allocate again, which does not matter to one that is only timed."""
    if (graph := current().graph) and not graph.allocates:
        refuse_in_graph("allocate an array", "make it before the `with` block")


def default_device() -> Gpu | None:
    """Where a kernel without arrays runs."""
    scope, graph = current(), recording()
    if graph:
        return graph.device
    return queue.gpu if scope.streams and (queue := scope.streams[-1]) else None
