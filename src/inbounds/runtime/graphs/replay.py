"""One version of a graph's steps, and running them."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from inbounds.runtime.backends.cuda.graphs import Executable
from inbounds.runtime.backends.cuda.memory import Allocation
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.device import scope, streams
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.device.registry import Device
from inbounds.runtime.memory import owners, torch_tensors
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
        self.storages: dict[int, tuple[Any, int, int, str]] = {}  # each with its address and size
        self.arrays: dict[tuple[int, ...], tuple[Any, str]] = {}  # NumPy's and CuPy's, by their ids and spans
        self.written_tensors = list({id(t): t for step in steps for t in step.written_tensors}.values())
        for step in steps:
            for buffer, write in step.uses:
                if isinstance(buffer.owner, Allocation):
                    self.allocations[buffer.owner] = write or self.allocations.get(buffer.owner, False)
                if buffer.library:
                    self.libraries.add(buffer.library)
                elif buffer.queue:
                    self.streams.add(buffer.queue)
                if buffer.storage:
                    self.storages[id(buffer.owner)] = buffer.owner, *buffer.storage, step.name
                elif isinstance(buffer.owner, np.ndarray) or buffer.library is streams.cupy_queue:
                    self.arrays[id(buffer.owner), *buffer.span] = buffer.owner, step.name
        self.is_plain = not self.streams and len(self.libraries) < 2  # no two streams need ordering
        self.library = next(iter(self.libraries), None)

    def verify(self) -> None:
        """Raises LaunchError if some memory is no longer where it was recorded."""
        for storage, address, nbytes, name in self.storages.values():
            if storage.data_ptr() != address or len(storage) != nbytes:
                raise _moved(f"a tensor that `{name}` uses has been resized since the graph was recorded")
        for (_, low, high), (array, name) in self.arrays.items():
            verify = owners.verify_view if isinstance(array, np.ndarray) else owners.verify_cupy
            try:
                verify(array, low, high)
            except LaunchError as error:
                raise _moved(f"an array that `{name}` uses has lost its recorded memory: {error}") from None


def _moved(problem: str) -> LaunchError:
    return LaunchError(
        f"{problem}; pass it again with `graph.launches[...].update(...)`, or record a new graph"
    )


class Replay:
    """A replay increments the versions of the tensors that it writes, unless the caller restores them."""

    def __init__(self, gpu: Device, steps: Sequence[Any], is_undone: bool = False) -> None:
        self.gpu, self.steps, self.is_undone = gpu, tuple(steps), is_undone
        self.running = [step for step in steps if not step.is_empty]

    @lazy
    def uses(self) -> Uses:
        return Uses(self.running)

    def _begin(self) -> None:
        self.uses.verify()
        if not self.is_undone:
            torch_tensors.mark_written(self.uses.written_tensors)

    def on_cpu(self) -> None:
        self._begin()
        with timed("launch", "graph"):
            for step in self.running:
                step.run()

    def on_gpu(self, executables: Executables) -> None:
        gpu, uses = self.gpu, self.uses
        assert gpu
        if not self.running:
            return
        self._begin()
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
        torch_tensors.mark_written(uses.written_tensors)  # only now, since the GPU is no longer waiting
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
