"""A kernel loaded on a Vulkan device: its launches, by either path, and the graphs that replay them."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from inbounds.codegen.vulkan.interface import HEADER, Shader
from inbounds.runtime.backends.gpu.fast_path import write_acquisitions, write_queue
from inbounds.runtime.backends.gpu.kernel import GpuKernel
from inbounds.runtime.backends.gpu.queue import CHECKPOINT_BYTES, MIN_ENTRY_BYTES, launch_numbers, recorded
from inbounds.runtime.backends.vulkan import api, driver, lanes
from inbounds.runtime.backends.vulkan.gpu import Gpu
from inbounds.runtime.backends.vulkan.queue import MAX_WORD_BYTES, VulkanQueue, encode_copy
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.fast_path_writer import FastPathSource, FastPathWriter
from inbounds.runtime.device.interface import NO_TIMER, Command, CopyCommand, ExecutableGraph, Origin
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support.errors import LaunchError
from inbounds.support.float_mode import in_standard

_HEADER = HEADER.format[1:].replace("Q", "q")  # Addresses are signed.


class VulkanKernel(GpuKernel):
    """A pipeline. `encode(queue, number, x, y, z, *words)` gives the message that launches it."""

    device: Gpu

    def __init__(self, gpu: Gpu, shader: Shader, summary: KernelSummary, site_table: SiteTable) -> None:
        super().__init__(gpu, summary, site_table, shader.indices_per_block, shader.host_floats)
        if 8 * len(self.word_formats) > MAX_WORD_BYTES:
            raise LaunchError(
                f"`{site_table.name}` has {8 * len(self.word_formats):,} bytes of arguments; "
                f"{gpu.name} takes {MAX_WORD_BYTES:,}"
            )
        pipeline = gpu.pipelines.load(shader.code, shader.subgroup_size, self)
        self.tables = gpu.upload_blocking(np.frombuffer(shader.tables, np.uint8)) if shader.tables else None
        encode = self._encoder(pipeline, shader.words_in_buffer)
        # Narrowing a denormal obeys the thread's floating-point mode.
        self.encode = in_standard(encode) if "f4x" in self.word_formats else encode

    def _encoder(self, pipeline: int, words_in_buffer: bool) -> Callable[..., bytes]:
        gpu, formats, word_bytes = self.device, "".join(self.word_formats), 8 * len(self.word_formats)
        vk, barrier = gpu.vk, gpu.lanes.default.barrier
        tables = self.tables.block.address if self.tables else 0
        most_blocks = gpu.physical.properties["maxComputeWorkGroupCount"][0]
        pushed_bytes = HEADER.size + (8 if words_in_buffer else word_bytes)
        constants = gpu.pipelines.layout, api.SHADER_STAGE_COMPUTE_BIT, 0, pushed_bytes
        push = lanes.call_head(vk, "vkCmdPushConstants", 4, pushed_bytes) + struct.pack("4Q", *constants)
        dispatch = lanes.call_head(vk, "vkCmdDispatch", 3, 0)
        bind = barrier + lanes.call(vk, "vkCmdBindPipeline", api.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        pushed = "q" if words_in_buffer else formats
        pack = struct.Struct(f"={len(push)}s{_HEADER}{pushed}{len(dispatch)}s3Q").pack
        start = bind if words_in_buffer else lanes.CALLS + bind

        def with_pushed_words(queue: VulkanQueue, number: int, x: int, y: int, z: int, *words: Any) -> bytes:
            state = queue.address
            if x <= most_blocks:
                return start + pack(push, 0, x, y, z, state, number, tables, *words, dispatch, x, y, z)
            return start + b"".join(
                pack(push, first, x, y, z, state, number, tables, *words, dispatch, count, y, z)
                for first in range(0, x, most_blocks)
                for count in [min(most_blocks, x - first)]
            )

        update = lanes.CALLS + barrier + lanes.call_head(vk, "vkCmdUpdateBuffer", 3, word_bytes)
        pack_update = struct.Struct(f"={len(update)}s3Q{formats}").pack

        def with_buffer(queue: VulkanQueue, number: int, x: int, y: int, z: int, *words: Any) -> bytes:
            stored = pack_update(update, *queue.words_place, word_bytes, *words)
            return stored + with_pushed_words(queue, number, x, y, z, queue.words_address)

        return with_buffer if words_in_buffer else with_pushed_words

    def launch(
        self,
        queue: VulkanQueue,
        domain: Sequence[int],
        words: list[Any],
        origin: Origin,
        holds: object = (),
        timer: AbstractContextManager[None] = NO_TIMER,
        is_replay: bool = False,
    ) -> None:
        (blocks, words), number = self.grid_and_words(domain, words), next(launch_numbers)
        queue.prepare()
        with queue.lock:
            with timer:
                queue.enqueue(self.encode(queue, number, *blocks, *words))
            queue.hold(holds, CHECKPOINT_BYTES if holds else 0, (number, self, domain, *origin))

    def record(self, domain: Sequence[int], words: list[Any], origin: Origin) -> VulkanKernelCommand:
        return VulkanKernelCommand(self, domain, words, origin)


class VulkanFastPathWriter(FastPathWriter):
    def write_launch(
        self,
        source: FastPathSource,
        kernel: VulkanKernel,
        words: list[str],
        axes: list[str],
        mark_written: list[str],
    ) -> None:
        """Adds lines that do what `Ordering`, `VulkanKernel.launch` and `VulkanQueue.hold` do."""
        parameters = ", ".join(kernel.write_grid_and_words(source, words, axes))
        source.exit_if(f"{source.bind(driver)}.is_forked")
        write_queue(source, kernel.device)
        write_acquisitions(source)
        entry = ["number", source.bind(kernel), "domain", "caller.f_code", "caller.f_lasti", *source.holds]
        source.lines += [
            f"caller = {source.bind(sys._getframe)}(2)",
            f"number = {source.bind(next)}({source.bind(launch_numbers)})",
            "try:",  # This takes half as long as `with`.
            "    queue.lock.acquire()",
            "    if queue.record[0]: return False",
            f"    message = {source.bind(kernel.encode)}(queue, number, {parameters})",
            "    in_flight = queue.in_flight",
            f"    if not in_flight: {source.bind(kernel.device.busy.add)}(queue)",
            f"    in_flight.append(({', '.join(entry)}, queue.enqueue(message)))",
            f"    queue.bytes_to_checkpoint = left = queue.bytes_to_checkpoint - {MIN_ENTRY_BYTES}",
            "    if left < 0: queue.checkpoint()",
            "finally:",
            "    queue.lock.release()",
        ]


class VulkanKernelCommand(Command):
    """A recorded launch. It has one number for all its replays, by which `recorded` finds it."""

    def __init__(self, kernel: VulkanKernel, domain: Sequence[int], words: list[Any], origin: Origin) -> None:
        self.kernel, self.number = kernel, next(launch_numbers)
        self.blocks, self.words = kernel.grid_and_words(domain, words)
        self.entry = (self.number, kernel, domain, *origin)
        recorded[self.number] = self

    def encode(self, queue: VulkanQueue) -> bytes:
        queue.prepare()
        return self.kernel.encode(queue, self.number, *self.blocks, *self.words)

    def enqueue(self, queue: VulkanQueue) -> None:
        queue.enqueue(self.encode(queue))


class VulkanGraph(ExecutableGraph):
    """The calls of all the steps as one message, which the submitter records again at each replay."""

    def __init__(self, queue: VulkanQueue, commands: Sequence[VulkanKernelCommand | CopyCommand]) -> None:
        queue.prepare()
        self.steps = [
            queue.lane.barrier
            + encode_copy(queue.device, each.kind, each.destination, each.source, each.nbytes)
            if isinstance(each, CopyCommand)
            else each.encode(queue).removeprefix(lanes.CALLS)
            for each in commands
        ]
        self.message = lanes.CALLS + b"".join(self.steps)
        self.updates: dict[int, VulkanKernelCommand] = {}

    def launch(self, queue: VulkanQueue) -> None:
        if self.updates:
            while self.updates:
                position, command = self.updates.popitem()
                self.steps[position] = command.encode(queue).removeprefix(lanes.CALLS)
            self.message = lanes.CALLS + b"".join(self.steps)
        queue.enqueue(self.message)

    def update(self, position: int, command: VulkanKernelCommand) -> None:
        self.updates[position] = command

    def can_launch_directly(self, queue: VulkanQueue) -> bool:
        return not (driver.is_forked or queue.record[0])
