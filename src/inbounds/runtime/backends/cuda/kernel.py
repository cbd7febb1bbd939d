"""A kernel loaded on a CUDA GPU, and its launches by the general path."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

from inbounds.checks.options import CompileOptions
from inbounds.codegen.fault_record import FaultRecord
from inbounds.codegen.gpu import coarsening
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda import host_floats, modules, native_launch
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device import faults
from inbounds.runtime.device.interface import NO_TIMER, Command, LoadedKernel, Origin
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support.errors import Fault, LaunchError

reciprocals = functools.lru_cache(maxsize=1024)(coarsening.reciprocals)


class CudaKernel(LoadedKernel):
    """A kernel's function in a loaded module.

    The function takes the program's parameters, the reciprocals of a `forall`'s extents, the floats that the
    host computes, the address of the stream's fault state, and the launch's number.
    """

    def __init__(
        self,
        gpu: Gpu,
        ptx: bytes,
        summary: KernelSummary,
        options: CompileOptions,
        site_table: SiteTable,
        entry: str,
        shared_bytes: int,
        indices_per_block: int,
        floats: Sequence[Sequence[str]],
    ) -> None:
        self.gpu, self.site_table, geometry = gpu, site_table, site_table.geometry
        self.shared_bytes, self.indices_per_block = shared_bytes, indices_per_block
        self.threads = geometry.block if isinstance(geometry, ir.Grid) else (ir.FORALL_BLOCK, 1, 1)
        if shared_bytes and shared_bytes > (limit := gpu.features.shared_bytes):
            raise LaunchError(
                f"the kernel needs {shared_bytes} bytes of shared memory; {gpu.name} has {limit}"
            )
        with gpu.relaxed_capture():
            self.module = modules.load(gpu, ptx, options, self)
            self.function = gpu.call("cuModuleGetFunction", self.module, entry.encode())
            if shared_bytes:
                attribute = gpu.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                gpu.call("cuFuncSetAttribute", self.function, attribute, shared_bytes)
        axes, divisors = (geometry.rank, geometry.rank - 1) if isinstance(geometry, ir.Forall) else (3, 0)
        self.formats = [*summary.formats, *"Q" * divisors, *(format for format, _ in floats), "Q", "Q"]
        expressions = [expression for _, expression in floats]
        self.floats = host_floats.evaluator(expressions, summary.words, axes) if floats else None
        self.layout = struct.Struct("=" + "".join(self.formats))
        self.argument_words = summary.words
        self.native_launch = self.launcher(allows_capture=True)

    def launcher(self, allows_capture: bool) -> Callable[..., int]:
        """Returns a function of the stream, the grid and the words, which returns 0 if it launched."""
        argument_block = native_launch.argument_block_for(
            self.gpu, "cuLaunchKernelEx", self.function, allows_capture
        )
        formats = "".join(format[0] for format in self.formats)
        return native_launch.launch([*argument_block, *self.threads, self.shared_bytes], formats)

    def grid_and_words(self, domain: Sequence[int], words: list[Any]) -> tuple[Sequence[int], list[Any]]:
        """Returns the grid in blocks, and all of the function's parameters but the last two."""
        geometry, blocks = self.site_table.geometry, domain
        extra: list[Any] = []
        if isinstance(geometry, ir.Forall):
            extra = [*domain, *(reciprocals(domain) if geometry.small else [0] * (len(domain) - 1))]
            blocks = (-(-math.prod(domain) // self.indices_per_block), 1, 1)
        if self.floats:
            extra += self.floats(*words[: self.argument_words], *domain)
        return blocks, words + extra

    def launch(
        self,
        queue: CudaQueue,
        domain: Sequence[int],
        words: list[Any],
        origin: Origin,
        holds: object = (),
        timer: AbstractContextManager[None] = NO_TIMER,
        is_replay: bool = False,
    ) -> None:
        (blocks, words), number = self.grid_and_words(domain, words), next(queues.launch_numbers)
        state = queue.fault_state()
        with queue.lock:
            with timer:
                self.gpu.check(
                    "cuLaunchKernelEx", self.native_launch(queue.handle, *blocks, *words, state, number)
                )
            queue.hold(holds, queues.CHECKPOINT_BYTES if holds else 0, (number, self, domain, *origin))

    def record(self, domain: Sequence[int], words: list[Any], origin: Origin) -> CudaKernelCommand:
        return CudaKernelCommand(self, domain, words, origin)

    def explain(
        self,
        record: FaultRecord,
        number: int,
        domain: Sequence[int],
        caller: CodeType,
        instruction: int,
        replayed: bool,
    ) -> Fault:
        """Returns the exception for a fault of the launch that has this number."""
        if isinstance(self.site_table.geometry, ir.Forall):
            record = record._replace(block=record.block * self.indices_per_block + record.thread)
        origin = faults.describe_origin(
            f"launch {number}", self.site_table.name, caller, instruction, replayed
        )
        return faults.explain(self.site_table, domain, self.gpu.name, origin, record)


class CudaKernelCommand(Command):
    """A recorded launch. It has one number for all its replays, by which `queues.recorded` finds it."""

    def __init__(self, kernel: CudaKernel, domain: Sequence[int], words: list[Any], origin: Origin) -> None:
        self.kernel, self.number = kernel, next(queues.launch_numbers)
        self.blocks, self.words = kernel.grid_and_words(domain, words)
        self.entry = (self.number, kernel, domain, *origin)
        queues.recorded[self.number] = self

    def enqueue(self, queue: CudaQueue) -> None:
        self._launch(queue, queue.fault_state())

    def enqueue_captured(self, queue: CudaQueue) -> None:
        """Queues the launch. The graph may be replayed on any stream, so it reports to the service queue."""
        with queue.device.relaxed_capture():
            state = queues.service_queue(queue.device).fault_state()
        self._launch(queue, state)

    def _launch(self, queue: CudaQueue, fault_state: int) -> None:
        status = self.kernel.native_launch(queue.handle, *self.blocks, *self.words, fault_state, self.number)
        queue.device.check("cuLaunchKernelEx", status)
