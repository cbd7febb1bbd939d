"""A launch whose arguments have passed every test, and running it on its device, now or in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from inbounds.codegen.fault_record import FaultRecord
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda import memory, staging
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.graphs import KernelNode
from inbounds.runtime.backends.cuda.kernel import reciprocals
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.compile.specialisation import Specialisation
from inbounds.runtime.device import faults, scope
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.launch import audit
from inbounds.runtime.launch.arguments import Arguments
from inbounds.runtime.memory import arrays, torch_tensors
from inbounds.runtime.memory.buffers import Buffer, describe
from inbounds.runtime.memory.ragged import Items
from inbounds.support.errors import CaptureError
from inbounds.support.settings import settings
from inbounds.support.tracing import timed

Origin = tuple[CodeType, int]  # the caller, and its instruction


class Call:
    """`domain` is the grid in blocks, or the shape given to `forall`. An empty one runs nothing."""

    def __init__(
        self, launch: Any, code: Specialisation, arguments: Arguments, values: tuple[Any, ...], origin: Origin
    ) -> None:
        domain: tuple[int, ...] = launch._domain
        self.code, self.arguments, self.domain, self.origin = code, arguments, domain, origin
        self.device, self.name, self.is_empty = code.gpu, code.analysed.name, 0 in domain
        self.launch, self.values = launch, values
        self.is_recorded = False
        self.is_watched = settings.detect_races
        self.interprets = (settings.interpret or self.is_watched) and not code.gpu
        if not self.is_empty:
            self.legend = code.original_legend if self.interprets else code.loaded.legend
            if settings.audit:
                audit.verify_launch(code, arguments, domain)

    @property
    def uses(self) -> list[tuple[Buffer, bool]]:
        """Each buffer, and whether it is written."""
        written = self.code.analysed.written
        return [(b, each.position in written) for each in self.arguments.memories for b in each.buffers]

    @property
    def written_tensors(self) -> list[Any]:
        written = () if self.is_empty else self.code.analysed.written
        outputs = [each.buffers for each in self.arguments.memories if each.position in written]
        return [buffer.tensor for buffers in outputs for buffer in buffers if buffer.tensor is not None]


class CpuCall(Call):
    def record(self) -> None:
        self.is_recorded = True

    def run(self) -> None:
        if self.is_empty:
            return
        code, words, log = self.code, list(self.arguments.words), None
        if self.legend.prints:
            log = np.zeros(ir.LOG_WORDS, np.uint64)
            words.append(address_of(log))
        blocks: Any = self.domain
        if isinstance(code.geometry, ir.Forall):
            words, blocks = [*words, *self.domain], (1, 1, 1)
        with timed("launch", self.name):
            if self.interprets:
                stop = self._interpret(words, blocks, log)
            else:
                stop = code.loaded.run(math.prod(self.domain), blocks, words)
        if log is not None:
            faults.print_log(self.legend, log)
        if stop:
            raise self._explain(stop)

    def _interpret(self, words: list[Any], blocks: Any, log: Any) -> FaultRecord | None:
        from inbounds.codegen import interpreter  # Few processes need it.
        from inbounds.runtime.launch import race_errors

        program = self.code.original
        try:
            return interpreter.run(
                program, words, blocks, _spans(program, self.arguments, log), self.is_watched
            )
        except (interpreter.Race, interpreter.UnwrittenUse) as hazard:
            raise race_errors.explain(program.geometry, self.domain, self._recorded_at(), hazard) from None

    def _explain(self, stop: FaultRecord) -> Exception:
        return faults.explain(self.legend, self.domain, "cpu", self._recorded_at(), stop)

    def _recorded_at(self) -> str:
        return faults.origin("a launch", self.name, *self.origin, replayed=True) if self.is_recorded else ""


def _spans(program: ir.Program, arguments: Arguments, log: Any) -> dict[ir.Parameter, list[tuple[int, int]]]:
    spans = {}
    for each in arguments.memories:
        descriptors = [describe(each.contents.rows).span] if isinstance(each.contents, Items) else []
        spans[program.parameters[each.position]] = descriptors + list(map(tuple, each.spans().tolist()))
    if log is not None:
        spans[program.parameters[len(arguments.words)]] = [describe(log).span]
    return spans


class GpuCall(Call):
    def _complete(self, words: list[Any]) -> None:
        """Adds all but the last two words, and gives the launch its number."""
        geometry, domain, loaded = self.code.geometry, self.domain, self.code.loaded
        self.blocks: Sequence[int] = domain
        if isinstance(geometry, ir.Forall):
            words += (*domain, *(reciprocals(domain) if geometry.small else [0] * (len(domain) - 1)))
            self.blocks = (-(-math.prod(domain) // loaded.indices_per_block), 1, 1)
        if loaded.floats:
            words += loaded.floats(*self.arguments.words, *domain)
        self.words, self.number = words, next(queues.launch_numbers)
        self.entry = (self.number, loaded, domain, *self.origin)

    def _lists(self) -> list[tuple[int, Any]]:
        """The position and rows of each ragged argument that is not on the GPU yet."""
        memories = self.arguments.memories
        return [
            (m.position, m.contents.rows)
            for m in memories
            if isinstance(m.contents, Items) and not m.contents.uploaded
        ]

    def record(self) -> None:
        """Makes it ready for any number of replays, on any stream."""
        self.is_recorded = True
        if self.is_empty:
            return
        if self.legend.prints:
            raise CaptureError(
                f"`{self.name}` prints, which needs a wait, so it cannot be part of a GPU's graph"
            )
        gpu, words = self.code.loaded.gpu, list(self.arguments.words)
        self.descriptors = []
        for position, rows in self._lists():
            with gpu.despite_capture():
                service = queues.service_queue(gpu)
                self.descriptors.append(memory.Allocation(service, rows.nbytes, tidies=False))
                words[position] = self.descriptors[-1].block.address
                if rows.nbytes:
                    gpu.call(
                        "cuMemcpyHtoDAsync", words[position], address_of(rows), rows.nbytes, service.handle
                    )
                gpu.call("cuStreamSynchronize", service.handle)
        self._complete(words)
        queues.recorded[self.number] = self

    def node(self, fault_state: int) -> KernelNode:
        return KernelNode(self.code.loaded, self.blocks, [*self.words, fault_state, self.number])

    def enqueue(self, queue: Queue, fault_state: int) -> None:
        status = self.code.loaded.launch(queue.handle, *self.blocks, *self.words, fault_state, self.number)
        queue.gpu.check("cuLaunchKernelEx", status)

    def run(self) -> None:
        if self.is_empty:
            return
        gpu, uses = self.code.loaded.gpu, self.uses
        order = Ordering(gpu, [buffer.queue for buffer, _ in uses])
        queue = order.queue
        if order.captured:
            self.record()
            with gpu.despite_capture():
                state = queues.service_queue(gpu).fault_state()
            self.enqueue(queue, state)
            return order.add((0, self))
        queue.synchronize() if settings.sync else queue.raise_fault()
        with timed("launch", self.name) as span:
            for buffer, write in uses:
                order.use(buffer, write)
            words = list(self.arguments.words)
            for position, rows in self._lists():
                words[position] = _upload(queue, rows, order.holds)
            if self.legend.prints:
                log = arrays.on_queue(queue, ir.LOG_WORDS, np.uint64)
                gpu.call("cuMemsetD8Async", log._address, 0, log.nbytes, queue.handle)
                words.append(log._address)
            self._complete(words)
            state = queue.fault_state()
            with queue.lock:
                with order.measured(span):
                    self.enqueue(queue, state)
                order.add((*self.entry, order.holds), queues.ROOM if order.holds else 0)
            order.finish()
        if self.legend.prints:
            lines = np.empty(ir.LOG_WORDS, np.uint64)
            gpu.call("cuMemcpyDtoHAsync", address_of(lines), log._address, log.nbytes, queue.handle)
            queue.wait()
            faults.print_log(self.legend, lines)
        if self.legend.prints or settings.sync:
            queue.synchronize()


def _upload(queue: Queue, rows: np.ndarray[Any, Any], holds: list[object]) -> int:
    staged, copy = staging.allocate(queue.gpu, rows.nbytes), arrays.on_queue(queue, rows.shape, rows.dtype)
    staged[:] = rows.reshape(-1).view(np.uint8)
    if rows.nbytes:
        queue.gpu.call("cuMemcpyHtoDAsync", copy._address, address_of(staged), rows.nbytes, queue.handle)
    holds += (staged, copy)
    return copy._address


def submit(step: Any) -> None:
    """Runs a call or a copy, or adds it to the graph that is being recorded."""
    if graph := scope.recording():
        graph.add(step)
    else:
        torch_tensors.mark_written(step.written_tensors)
        step.run()
