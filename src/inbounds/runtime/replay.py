"""One version of a graph's steps, and running them."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any

from inbounds.runtime import scope
from inbounds.runtime.cuda.graphs import Executable
from inbounds.runtime.cuda.memory import Allocation
from inbounds.runtime.cuda.queue import Queue
from inbounds.runtime.devices import Device
from inbounds.runtime.ordering import Ordering
from inbounds.support.errors import LaunchError
from inbounds.support.lazy import lazy
from inbounds.support.settings import settings
from inbounds.support.tracing import is_listening, timed

Executables = MutableMapping[Queue, tuple[Executable, "Replay"]]


class Uses:
    """The memory of some steps, each piece once."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.allocations: dict[Allocation, bool] = {}  # whether each is written
        self.streams, self.libraries = set[Queue](), set[Any]()
        self.storages: dict[tuple[int, int], tuple[Any, str]] = {}
        for step in steps:
            for buffer, write in step.uses:
                if isinstance(buffer.owner, Allocation):
                    self.allocations[buffer.owner] = write or self.allocations.get(buffer.owner, False)
                if buffer.library:
                    self.libraries.add(buffer.library)
                elif buffer.queue:
                    self.streams.add(buffer.queue)
                if buffer.storage:
                    self.storages[buffer.storage] = buffer.owner, step.name
        self.is_plain = not self.streams and len(self.libraries) < 2  # no two streams need ordering
        self.library = next(iter(self.libraries), None)

    def verify(self) -> None:
        for place, (storage, name) in self.storages.items():
            if (storage.data_ptr(), storage.nbytes()) != place:
                raise LaunchError(
                    f"a tensor that `{name}` uses has been resized since the graph was recorded; "
                    "pass it again with `graph.launches[...].update(...)`, or record a new graph"
                )


class Replay:
    def __init__(self, gpu: Device, steps: Sequence[Any]) -> None:
        self.gpu, self.steps = gpu, tuple(steps)
        self.running = [step for step in steps if not step.is_empty]

    @lazy
    def uses(self) -> Uses:
        return Uses(self.running)

    def on_cpu(self) -> None:
        self.uses.verify()
        with timed("launch", "graph"):
            for step in self.running:
                step.run()

    def on_gpu(self, executables: Executables) -> None:
        gpu, uses = self.gpu, self.uses
        assert gpu
        if not self.running:
            return
        uses.verify()
        order = Ordering(gpu, [*(library(gpu) for library in uses.libraries), *uses.streams])
        queue = order.queue
        queue.synchronize() if settings.sync else queue.raise_fault()
        with timed("launch", "graph") as span:
            for allocation, write in uses.allocations.items():
                allocation.acquire(queue, write)
            state = queue.fault_state()
            try:
                if settings.graph_replay:
                    executable = self._executable(executables, queue, state)
                    with order.measured(span):
                        gpu.check("cuGraphLaunch", executable.launch(queue.handle))
                else:
                    self._one_by_one(order, state)
            finally:
                order.add((0, self))
            order.finish()
        if settings.sync:
            queue.synchronize()

    def again(self, executables: Executables) -> Queue | None:
        """A shortcut for `on_gpu`, outside any op. Gives the stream, or None, having done nothing."""
        gpu, uses = self.gpu, self.uses
        if not (gpu and uses.is_plain and settings.graph_replay) or settings.sync or is_listening():
            return None
        around, owner = scope.current(), uses.library and uses.library(gpu)
        queue = around.only_queue(gpu, owner) if around.used is None else None
        if not queue or not queue.lasts or queue.record[0] or (owner and owner.is_capturing()):
            return None
        executable, version = executables.get(queue, (None, None))
        if not executable or version is not self:
            return None
        uses.verify()
        for allocation, write in uses.allocations.items():
            allocation.acquire(queue, write)
        try:
            gpu.check("cuGraphLaunch", executable.launch(queue.handle))
        finally:
            queue.hold(self)
        return queue

    def _one_by_one(self, order: Ordering, state: int) -> None:
        for step in self.running:
            with timed("launch", step.name) as span, order.measured(span):
                step.enqueue(order.queue, state)
            if settings.sync:
                order.queue.synchronize()

    def _executable(self, executables: Executables, queue: Queue, state: int) -> Executable:
        executable, version = executables.get(queue, (None, self))
        if executable and version is self:
            return executable
        if executable is None:
            with timed("compile", "build graph"):
                executable = Executable(queue.gpu, [step.node(state) for step in self.running])
        else:
            del executables[queue]  # so that one which is half updated is never used
            for position, (old, new) in enumerate(zip(version.running, self.running, strict=True)):
                if old is not new:
                    executable.update(position, new.node(state))
        executables[queue] = executable, self
        return executable
