"""Running a specialised kernel on its device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from inbounds.codegen import interpreter
from inbounds.codegen.cuda.forall import reciprocals
from inbounds.codegen.record import Stop
from inbounds.ir import nodes as ir
from inbounds.runtime import arrays, faults
from inbounds.runtime.arguments import Arguments
from inbounds.runtime.buffers import Ordering, describe
from inbounds.runtime.cuda import queue as queues
from inbounds.runtime.cuda import staging
from inbounds.runtime.cuda.queue import Queue
from inbounds.runtime.ragged import Items
from inbounds.runtime.specialisation import Specialisation
from inbounds.support.errors import Fault
from inbounds.support.settings import settings


def on_cpu(code: Specialisation, arguments: Arguments, domain: tuple[int, ...]) -> None:
    """`domain` is the grid in blocks, or the shape given to `forall`."""
    legend, words = code.original_legend if settings.interpret else code.loaded.legend, list(arguments.words)
    log = np.zeros(ir.LOG_WORDS, np.uint64) if legend.prints else None
    if log is not None:
        words.append(log.ctypes.data)
    blocks: Any = domain
    if isinstance(code.geometry, ir.Forall):
        words, blocks = [*words, *domain], (1, 1, 1)
    if settings.interpret:
        stop = interpreter.run(code.original, words, blocks, _spans(code.original, arguments, log))
    else:
        stop = code.loaded.run(math.prod(domain), blocks, words)
    if log is not None:
        faults.print_log(legend, log)
    if stop:
        raise faults.explain(legend, domain, "cpu", "", stop)


def _spans(program: ir.Program, arguments: Arguments, log: Any) -> dict[ir.Parameter, list[tuple[int, int]]]:
    spans = {}
    for memory in arguments.memories:
        descriptors = [describe(memory.contents.rows).span] if isinstance(memory.contents, Items) else []
        spans[program.parameters[memory.position]] = descriptors + list(map(tuple, memory.spans().tolist()))
    if log is not None:
        spans[program.parameters[len(arguments.words)]] = [describe(log).span]
    return spans


def on_gpu(
    code: Specialisation, arguments: Arguments, written: set[int], domain: tuple[int, ...], caller: FrameType
) -> None:
    assert code.gpu
    program, loaded, words = code.loaded.legend, code.loaded, list(arguments.words)
    order = Ordering(code.gpu, (buffer for memory in arguments.memories for buffer in memory.buffers))
    queue = order.queue
    queue.retire()
    queue.raise_fault()
    for memory in arguments.memories:
        for buffer in memory.buffers:
            order.use(buffer, memory.position in written)
        if isinstance(memory.contents, Items) and not memory.contents.uploaded:
            words[memory.position] = _upload(queue, memory.contents.rows, order.holds)
    if program.prints:
        log = arrays.on_queue(queue, ir.LOG_WORDS, np.uint64)
        code.gpu.call("cuMemsetD8Async", log._address, 0, log.nbytes, queue.handle)
        words.append(log._address)
    if isinstance(program.geometry, ir.Forall):
        words += (*domain, *(reciprocals(domain) if program.geometry.small else [0] * (len(domain) - 1)))
        blocks, threads = (-(-math.prod(domain) // loaded.indices_per_block), 1, 1), (ir.FORALL_BLOCK, 1, 1)
    else:
        blocks, threads = domain, program.geometry.block  # type: ignore[assignment]
    number = queues.next_launch()
    explain = functools.partial(_explain, code, domain, number, caller.f_code.co_filename, caller.f_lineno)
    loaded.launch(queue, blocks, threads, words, number, order.holds, explain)
    order.finish()
    if program.prints:
        lines = np.empty(ir.LOG_WORDS, np.uint64)
        code.gpu.call("cuMemcpyDtoHAsync", lines.ctypes.data, log._address, log.nbytes, queue.handle)
        code.gpu.call("cuStreamSynchronize", queue.handle)
        faults.print_log(program, lines)


def _upload(queue: Queue, rows: np.ndarray[Any, Any], holds: list[object]) -> int:
    staged, copy = staging.allocate(queue.gpu, rows.nbytes), arrays.on_queue(queue, rows.shape, rows.dtype)
    staged[:] = rows.reshape(-1).view(np.uint8)
    if rows.nbytes:
        queue.gpu.call("cuMemcpyHtoDAsync", copy._address, staged.ctypes.data, rows.nbytes, queue.handle)
    holds += (staged, copy)
    return copy._address


def _explain(
    code: Specialisation, domain: Sequence[int], number: int, filename: str, lineno: int, stop: Stop
) -> Fault:
    if isinstance(code.geometry, ir.Forall):
        stop = stop._replace(block=stop.block * code.loaded.indices_per_block + stop.thread)
    origin = (
        f'It happened in launch {number}, of `{code.analysed.name}`, made at "{filename}", line {lineno}.'
    )
    return faults.explain(code.loaded.legend, domain, code.device, origin, stop)
