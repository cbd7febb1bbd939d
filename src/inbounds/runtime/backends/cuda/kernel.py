"""A kernel loaded on a CUDA GPU, and its launches by the general path."""

from __future__ import annotations

import string
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from inbounds.checks.options import CompileOptions
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cuda import modules, native_launch
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.backends.gpu.kernel import GpuKernel
from inbounds.runtime.backends.gpu.queue import CHECKPOINT_BYTES, launch_numbers, recorded
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.interface import NO_TIMER, Command, Origin
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support.errors import LaunchError


class CudaKernel(GpuKernel):
    """A kernel's function in a loaded module.

    After its words, the function takes the address of the stream's fault state and the launch's number.
    """

    cluster = 1
    """How many blocks run together."""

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
        super().__init__(gpu, summary, site_table, indices_per_block, floats)
        self.gpu, self.shared_bytes, geometry = gpu, shared_bytes, site_table.geometry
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
        self.prepare_launches()

    def prepare_launches(self) -> None:
        self.formats = [*self.word_formats, "Q", "Q"]
        self.layout = struct.Struct("=" + "".join(self.formats))
        self.native_launch = self.launcher(allows_capture=True)

    def launcher(self, allows_capture: bool) -> Callable[..., int]:
        """Returns a function of the stream, the grid and the words, which returns 0 if it launched."""
        argument_block = native_launch.argument_block_for(
            self.gpu, "cuLaunchKernelEx", self.function, allows_capture
        )
        formats = "".join(format.lstrip(string.digits)[0] for format in self.formats)
        return native_launch.launch([*argument_block, *self.threads, self.shared_bytes], formats)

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
        (blocks, words), number = self.grid_and_words(domain, words), next(launch_numbers)
        state = queue.fault_state()
        with queue.lock:
            with timer:
                self.gpu.check(
                    "cuLaunchKernelEx", self.native_launch(queue.handle, *blocks, *words, state, number)
                )
            queue.hold(holds, CHECKPOINT_BYTES if holds else 0, (number, self, domain, *origin))

    def record(self, domain: Sequence[int], words: list[Any], origin: Origin) -> CudaKernelCommand:
        return CudaKernelCommand(self, domain, words, origin)


class CudaKernelCommand(Command):
    """A recorded launch. It has one number for all its replays, by which `recorded` finds it."""

    def __init__(self, kernel: CudaKernel, domain: Sequence[int], words: list[Any], origin: Origin) -> None:
        self.kernel, self.number = kernel, next(launch_numbers)
        self.blocks, self.words = kernel.grid_and_words(domain, words)
        self.entry = (self.number, kernel, domain, *origin)
        recorded[self.number] = self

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
