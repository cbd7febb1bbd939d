"""A launch whose arguments have passed every test, and running it on its device, now or in a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.ir import nodes as ir
from inbounds.runtime.compile.specialisation import Specialisation
from inbounds.runtime.device import faults, scope
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import Origin, Queue
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.launch import audit
from inbounds.runtime.launch.arguments import Arguments
from inbounds.runtime.memory import arrays, torch_tensors
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.ragged import RaggedItems
from inbounds.support.errors import CaptureError, Fault
from inbounds.support.settings import settings
from inbounds.support.tracing import is_listening, timed


class Call:
    """One launch with its code and arguments, which can `run` now or `record` itself as a step of a graph.

    `domain` is the grid in blocks, or the shape given to `forall`. A call with an empty domain runs nothing.
    """

    def __init__(
        self, launch: Any, code: Specialisation, arguments: Arguments, values: tuple[Any, ...], origin: Origin
    ) -> None:
        domain: tuple[int, ...] = launch._domain
        self.code, self.arguments, self.domain, self.origin = code, arguments, domain, origin
        self.device, self.name, self.is_empty = code.device, code.analysed.name, 0 in domain
        self.launch, self.values = launch, values
        self.detects_races = settings.detect_races
        self.interprets = (settings.interpret or self.detects_races) and self.device.features.host_memory
        if not self.is_empty:
            self.site_table = code.original_site_table if self.interprets else code.loaded.site_table
            if settings.audit:
                audit.verify_launch(code, arguments, domain)

    @property
    def uses(self) -> list[tuple[Buffer, bool]]:
        """Each buffer of the arguments, and whether the kernel writes it."""
        written = self.code.analysed.written
        return [(b, each.position in written) for each in self.arguments.arrays for b in each.buffers]

    @property
    def written_tensors(self) -> list[Any]:
        written = () if self.is_empty else self.code.analysed.written
        outputs = [each.buffers for each in self.arguments.arrays if each.position in written]
        return [buffer.tensor for buffers in outputs for buffer in buffers if buffer.tensor is not None]


class HostCall(Call):
    """A call on a device whose memory is the host's. It needs no ordering or copies, and runs at once."""

    is_recorded = False

    def record(self) -> None:
        self.is_recorded = True

    def run(self) -> None:
        if self.is_empty:
            return
        words, log = list(self.arguments.words), None
        if self.site_table.prints:
            log = np.zeros(ir.LOG_WORDS, np.uint64)
            words.append(address_of(log))
        if self.interprets:
            return self._interpret(words, log)
        kernel, queue = self.code.loaded, self.device.default_queue
        try:
            if is_listening():  # Even a span that does nothing would slow a graph of small kernels.
                with timed("launch", self.name):
                    kernel.launch(queue, self.domain, words, self.origin, is_replay=self.is_recorded)
            else:
                kernel.launch(queue, self.domain, words, self.origin, is_replay=self.is_recorded)
        except Fault:
            if log is not None:
                faults.print_log(self.site_table, log)
            raise
        if log is not None:
            faults.print_log(self.site_table, log)

    def _interpret(self, words: list[Any], log: Any) -> None:
        from inbounds.codegen import interpreter  # Few processes need it.
        from inbounds.runtime.launch import race_errors

        program = self.code.original
        blocks: Any = self.domain
        if isinstance(program.geometry, ir.Forall):
            words, blocks = [*words, *self.domain], (1, 1, 1)
        after = faults.describe_replay(self.name, *self.origin) if self.is_recorded else ""
        try:
            with timed("launch", self.name):
                spans = _spans(program, self.arguments, log)
                record = interpreter.run(program, words, blocks, spans, self.detects_races)
        except (interpreter.Race, interpreter.UnwrittenUse) as hazard:
            raise race_errors.explain(program.geometry, self.domain, after, hazard) from None
        if log is not None:
            faults.print_log(self.site_table, log)
        if record:
            raise faults.explain(self.site_table, self.domain, self.device.name, after, record)


def _spans(program: ir.Program, arguments: Arguments, log: Any) -> dict[ir.Parameter, list[tuple[int, int]]]:
    """Returns the memory that each pointer parameter may reach, against which the interpreter verifies."""
    spans = {}
    for each in arguments.arrays:
        descriptors = [describe(each.contents.rows).span] if isinstance(each.contents, RaggedItems) else []
        spans[program.parameters[each.position]] = descriptors + list(map(tuple, each.spans().tolist()))
    if log is not None:
        spans[program.parameters[len(arguments.words)]] = [describe(log).span]
    return spans


class QueuedCall(Call):
    """A call on an accelerator. It is put on a queue, after the other work that uses its memory."""

    def _rows_to_upload(self) -> list[tuple[int, Any]]:
        """Returns the position and the rows of each ragged argument whose rows are only on the host."""
        return [
            (each.position, each.contents.rows)
            for each in self.arguments.arrays
            if isinstance(each.contents, RaggedItems) and not each.contents.uploaded
        ]

    def record(self) -> None:
        """Makes `command`, which can be replayed any number of times, on any queue."""
        if self.is_empty:
            return
        if self.site_table.prints:
            raise CaptureError(
                f"`{self.name}` prints, which needs a wait, so it cannot be part of a GPU's graph"
            )
        words, self.uploaded_rows = list(self.arguments.words), []
        for position, rows in self._rows_to_upload():
            self.uploaded_rows.append(allocation := self.device.upload_blocking(rows))
            words[position] = allocation.block.address
        self.command = self.code.loaded.record(self.domain, words, self.origin)

    def run(self) -> None:
        if self.is_empty:
            return
        uses = self.uses
        order = Ordering(self.device, [buffer.queue for buffer, _ in uses])
        queue, prints = order.queue, self.site_table.prints
        if order.captured:
            self.record()
            self.command.enqueue_captured(queue)
            return order.hold(self)
        queue.synchronize() if settings.sync else queue.raise_fault()
        with timed("launch", self.name) as span:
            for buffer, write in uses:
                order.use(buffer, write)
            words = list(self.arguments.words)
            for position, rows in self._rows_to_upload():
                words[position] = _upload(queue, rows, order.holds)
            if prints:
                log = arrays.new_array(queue, ir.LOG_WORDS, np.uint64, zeroed=True)
                words.append(log._address)
            self.code.loaded.launch(queue, self.domain, words, self.origin, order.holds, order.timer(span))
            order.finish()
        if prints:
            lines = np.empty(ir.LOG_WORDS, np.uint64)
            queue.copy("download", address_of(lines), log._address, log.nbytes)
            queue.wait()
            faults.print_log(self.site_table, lines)
        if prints or settings.sync:
            queue.synchronize()


def _upload(queue: Queue, rows: np.ndarray[Any, Any], holds: list[object]) -> int:
    """Queues a copy of a ragged argument's rows to the device, and returns their address there."""
    staged, copy = queue.device.allocate_pinned(rows.nbytes), arrays.new_array(queue, rows.shape, rows.dtype)
    staged[:] = rows.reshape(-1).view(np.uint8)
    address: int = copy._address
    if rows.nbytes:
        queue.copy("upload", address, address_of(staged), rows.nbytes)
    holds += (staged, copy)
    return address


def submit(call: Any) -> None:
    """Runs a call, or adds it to the graph that is being recorded."""
    if graph := scope.recording():
        graph.add(call)
    else:
        torch_tensors.mark_written(call.written_tensors)
        call.run()
