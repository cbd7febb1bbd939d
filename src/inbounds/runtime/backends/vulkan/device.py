"""A Vulkan device, and finding one by its number."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from inbounds.checks.options import CompileOptions
from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.runtime.backends.vulkan import driver, probe
from inbounds.runtime.backends.vulkan.gpu import Gpu
from inbounds.runtime.backends.vulkan.kernel import VulkanFastPathWriter, VulkanGraph, VulkanKernel
from inbounds.runtime.backends.vulkan.physical import PhysicalDevice, physical_devices
from inbounds.runtime.backends.vulkan.queue import VulkanEvent, VulkanQueue
from inbounds.runtime.backends.vulkan.target import SpirvTarget, shader_of
from inbounds.runtime.cache.summaries import KernelSummary
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.features import DeviceFeatures, DeviceInfo
from inbounds.runtime.device.site_table import SiteTable
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.device.target import Binary
from inbounds.support.errors import DeviceError, DeviceUnavailableError
from inbounds.support.lazy import lazy
from inbounds.support.settings import settings

_DLPACK_VULKAN = 7

_lock = threading.Lock()
_opened: dict[int, VulkanDevice | str] = {}  # Each device, or the reason why it cannot be used.


def _generators_shared_bytes(properties: DeviceProperties) -> int:
    """Returns the most shared memory that the generator adds to a kernel, for votes and emulated warps."""
    is_emulated = not (properties.subgroup_size and properties.maximal_reconvergence)
    return 16 + (4 * properties.max_threads + 12 * properties.max_threads // 32) * is_emulated


class VulkanDevice(Gpu):
    fast_path = VulkanFastPathWriter()
    target: SpirvTarget

    def __init__(self, physical: PhysicalDevice, ordinal: int) -> None:
        super().__init__(physical, ordinal)
        self.default_queue = VulkanQueue(self, self.lanes.default)
        self._service_queue = VulkanQueue(self, self.lanes.service)
        self._stream_lanes = itertools.cycle(self.lanes.streams)
        properties = self._try_driver()
        self.target, self.dlpack_device = SpirvTarget(properties), (_DLPACK_VULKAN, ordinal)
        self.features = DeviceFeatures(
            hardware_warps=True,
            f64=True,
            shared_bytes=properties.shared_bytes - _generators_shared_bytes(properties),
            graphs=True,
            blocks_may_wait=physical.keeps_blocks_running,
        )

    def _try_driver(self) -> DeviceProperties:
        """Returns the driver's claims, less those that it fails to keep, and what its floats really do."""
        claimed = self.physical.code_properties()
        found = probe.run(self._service_queue, claimed.subgroup_size)
        if not found.finishes_loops:
            raise DeviceError("it ends long loops early")
        tried = probe.try_floats(self._service_queue, claimed)
        if self.physical.is_nvidia and 32 not in tried.preserves_denormals and not settings.vulkan_validation:
            # NVIDIA's driver obeys this control without reporting it, and vkd3d-proton relies on that too.
            widths = (32, *claimed.preserves_denormals)
            with contextlib.suppress(DeviceError):
                tried = probe.try_floats(
                    self._service_queue, dataclasses.replace(claimed, preserves_denormals=widths)
                )
        return tried if found.has_subgroups else dataclasses.replace(tried, subgroup_size=0)

    @lazy
    def info(self) -> DeviceInfo:
        multiprocessors, threads = self.physical.multiprocessors
        return DeviceInfo(
            self.name,
            self.physical.description,
            self.pool.heap.capacity,
            multiprocessors=multiprocessors,
            threads_per_multiprocessor=threads,
            shared_memory_per_block=self.features.shared_bytes,
            shared_memory_per_multiprocessor=self.target.properties.shared_bytes,
            features=self.features,
        )

    def load(
        self, binary: Binary, summary: KernelSummary, options: CompileOptions, site_table: SiteTable
    ) -> VulkanKernel:
        return VulkanKernel(self, shader_of(binary), summary, site_table)

    def new_queue(self) -> VulkanQueue:
        return VulkanQueue(self, next(self._stream_lanes))

    def new_event(self, timing: bool) -> VulkanEvent:
        self.is_in_use = True
        return VulkanEvent(timing)

    def upload_blocking(self, data: np.ndarray[Any, Any]) -> Allocation:
        """Uses the service queue, so that it does not wait for the program's kernels."""
        allocation = self.allocate(queue := self._service_queue, data.nbytes)
        queue.copy("upload", allocation.block.address, address_of(data), data.nbytes)
        queue.wait()
        return allocation

    def build_graph(self, queue: VulkanQueue, commands: Sequence[Any]) -> VulkanGraph:
        return VulkanGraph(queue, commands)

    def prepare_dlpack_export(self, allocation: Allocation, stream: int | None) -> None:
        raise BufferError(f"no other library can use the memory of {self.name}; copy it with `.numpy()`")


def _open(ordinal: int) -> VulkanDevice | str:
    physical = physical_devices()[ordinal]
    named = f"vulkan:{ordinal}, {physical.description},"
    if physical.lacks:
        return f"{named} lacks {physical.lacks}; update its driver, {driver.ON_THE_CPU}"
    try:
        return VulkanDevice(physical, ordinal)
    except DeviceError as error:
        return f"{named} cannot be used: {error}; update its driver, {driver.ON_THE_CPU}"


def device(ordinal: int) -> VulkanDevice:
    """Returns the device that has this number. Raises DeviceUnavailableError, with the fix, if unusable."""
    driver.refuse_fork()
    if ordinal not in _opened:
        with _lock:
            if not (count := len(physical_devices())):
                raise DeviceUnavailableError(
                    "Vulkan is not available: its drivers see no device; "
                    f"install your GPU's Vulkan driver, {driver.ON_THE_CPU}"
                )
            if ordinal >= count:
                raise DeviceUnavailableError(f"there is no vulkan:{ordinal}: the last is vulkan:{count - 1}")
            if ordinal not in _opened:
                _opened[ordinal] = _open(ordinal)
    if isinstance(found := _opened[ordinal], str):
        raise DeviceUnavailableError(found)
    return found


def in_use() -> list[VulkanDevice]:
    """Returns the devices on which this process has done any work."""
    opened = [each for each in list(_opened.values()) if isinstance(each, VulkanDevice)]
    return [] if driver.is_forked else [each for each in opened if each.is_in_use]
