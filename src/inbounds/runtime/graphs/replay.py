"""One version of a graph's steps, and replaying them."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from inbounds.runtime.device import scope
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.interface import Device, ExecutableGraph, Queue
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.memory import owners, torch_tensors
from inbounds.support.errors import LaunchError
from inbounds.support.lazy import lazy
from inbounds.support.settings import settings
from inbounds.support.tracing import is_listening, timed

Executables = MutableMapping[Queue, tuple[ExecutableGraph, "Replay"]]
"""The driver's graph for each queue, with the version of the steps that it holds."""


class GraphMemory:
    """The memory that some steps use, with each piece listed once."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.allocations: dict[Allocation, bool] = {}  # The value says whether a step writes it.
        self.queues, self.queue_finders = set[Queue](), set[Any]()
        # torch's storages by their ids. Each has its address, its size and the name of a step that uses it.
        self.storages: dict[int, tuple[Any, int, int, str]] = {}
        # Other owners that can lose their memory, by their ids and spans. Each has its verifier and a name.
        self.arrays: dict[tuple[int, ...], tuple[Any, Any, str]] = {}
        self.written_tensors = list({id(t): t for step in steps for t in step.written_tensors}.values())
        for step in steps:
            for buffer, write in step.uses:
                owner = buffer.owner
                if isinstance(owner, Allocation):
                    self.allocations[owner] = write or self.allocations.get(owner, False)
                if buffer.find_queue:
                    self.queue_finders.add(buffer.find_queue)
                elif buffer.queue:
                    self.queues.add(buffer.queue)
                if buffer.storage:
                    self.storages[id(owner)] = owner, *buffer.storage, step.name
                elif verify := owners.verify_view if isinstance(owner, np.ndarray) else buffer.verify_owner:
                    self.arrays[id(owner), *buffer.span] = owner, verify, step.name
        self.needs_one_queue = not self.queues and len(self.queue_finders) < 2
        self.find_queue = next(iter(self.queue_finders), None)

    def verify(self) -> None:
        """Raises LaunchError if some memory is no longer where it was when the steps were recorded."""
        for storage, address, nbytes, name in self.storages.values():
            if storage.data_ptr() != address or len(storage) != nbytes:
                raise _moved(f"a tensor that `{name}` uses has been resized since the graph was recorded")
        for (_, low, high), (array, verify, name) in self.arrays.items():
            try:
                verify(array, low, high)
            except LaunchError as error:
                raise _moved(f"an array that `{name}` uses has lost its recorded memory: {error}") from None


def _moved(reason: str) -> LaunchError:
    return LaunchError(
        f"{reason}; pass it again with `graph.launches[...].update(...)`, or record a new graph"
    )


class Replay:
    """An unchanging list of steps on one device. Updating a graph makes a new one.

    A replay increments the versions of the tensors that it writes, unless the caller `undoes_writes`.
    """

    def __init__(self, device: Device, steps: Sequence[Any], undoes_writes: bool = False) -> None:
        self.device, self.steps, self.undoes_writes = device, tuple(steps), undoes_writes
        self.running = [step for step in steps if not step.is_empty]

    @lazy
    def memory(self) -> GraphMemory:
        return GraphMemory(self.running)

    def _begin(self) -> None:
        self.memory.verify()
        if not self.undoes_writes:
            torch_tensors.mark_written(self.memory.written_tensors)

    def run_on_host(self) -> None:
        """Runs the steps now, on a device whose memory is the host's."""
        self._begin()
        with timed("launch", "graph"):
            for step in self.running:
                step.run()

    def enqueue(self, executables: Executables) -> None:
        """Queues the steps on an accelerator, as one submission if the device has graphs."""
        device, memory = self.device, self.memory
        if not self.running:
            return
        self._begin()
        order = Ordering(device, [*(find(device) for find in memory.queue_finders), *memory.queues])
        queue = order.queue
        queue.synchronize() if settings.sync else queue.raise_fault()
        with timed("launch", "graph") as span:
            for allocation, write in memory.allocations.items():
                allocation.acquire(queue, write)
            try:
                if device.features.graphs and settings.graph_replay:
                    executable = self._executable(executables, queue)
                    with order.timer(span):
                        executable.launch(queue)
                else:
                    self._enqueue_each(order)
            finally:
                order.hold(self)
            order.finish()
        if settings.sync:
            queue.synchronize()

    def enqueue_again(self, executables: Executables) -> Queue | None:
        """Does `enqueue` by a fast path, outside any op. Returns the queue, or None if it did nothing."""
        device, memory = self.device, self.memory
        if not (memory.needs_one_queue and settings.graph_replay) or settings.sync or is_listening():
            return None
        enclosing, owner = scope.current(), memory.find_queue and memory.find_queue(device)
        queue = enclosing.fast_path_queue(device, owner) if enclosing.op_queues is None else None
        if not queue or (owner and owner.is_capturing()):
            return None
        executable, version = executables.get(queue, (None, None))
        if not executable or version is not self or not executable.can_launch_directly(queue):
            return None
        memory.verify()
        for allocation, write in memory.allocations.items():
            allocation.acquire(queue, write)
        try:
            executable.launch(queue)
        finally:
            queue.hold(self)
        torch_tensors.mark_written(memory.written_tensors)  # This comes last, so that the GPU does not wait.
        return queue

    def _enqueue_each(self, order: Ordering) -> None:
        for step in self.running:
            with timed("launch", step.name) as span, order.timer(span):
                step.command.enqueue(order.queue)
            if settings.sync:
                order.queue.synchronize()

    def _executable(self, executables: Executables, queue: Queue) -> ExecutableGraph:
        """Returns the driver's graph for a queue, after building it or bringing it up to this version."""
        executable, version = executables.get(queue, (None, self))
        if executable and version is self:
            return executable
        pairs = enumerate(zip(version.running, self.running, strict=True))
        changed = {position: new.command for position, (old, new) in pairs if old is not new}
        if executable and all(executable.can_update(*each) for each in changed.items()):
            del executables[queue]  # A graph that is only half updated must never be used.
            for position, command in changed.items():
                executable.update(position, command)
        else:
            with timed("compile", "build graph"):
                executable = self.device.build_graph(queue, [step.command for step in self.running])
        executables[queue] = executable, self
        return executable
