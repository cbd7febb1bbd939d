"""Trying what a driver claims, because some give wrong results without any error.

The lavapipe of Mesa 22.3 ends every loop after 65,535 trips, and with `LP_NATIVE_VECTOR_WIDTH=1024` a later
one reports subgroups of 32 lanes that compute as 16.
"""

from __future__ import annotations

import dataclasses
import struct
from typing import Any, NamedTuple

import numpy as np

from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.runtime.backends.vulkan import api, lanes
from inbounds.runtime.backends.vulkan.queue import VulkanQueue
from inbounds.runtime.cache import store
from inbounds.runtime.device.strides import address_of

THREADS, TRIPS = 64, 70_000


class Findings(NamedTuple):
    finishes_loops: bool
    has_subgroups: bool


def _generated(name: str, *args: Any) -> bytes:
    """Returns a shader of `codegen/vulkan/probe.py`. If it is in the cache, no generator is loaded."""

    def generate() -> store.CacheEntry:
        from inbounds.codegen.vulkan import probe

        return store.CacheEntry(None, getattr(probe, name)(*args))

    return store.fetch(store.key("probe", repr((name, args))), generate).code


def _dispatch(queue: VulkanQueue, code: bytes, subgroup_size: int, results: np.ndarray[Any, Any]) -> None:
    gpu = queue.device
    pipeline = gpu.pipelines.load(code, subgroup_size, results)
    words = struct.pack("qQ", gpu.pinned.heap.device_address(address_of(results)), TRIPS)
    place = gpu.pipelines.layout, api.SHADER_STAGE_COMPUTE_BIT, 0, len(words)
    queue.enqueue(
        lanes.CALLS
        + lanes.call(gpu.vk, "vkCmdBindPipeline", api.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        + lanes.call(gpu.vk, "vkCmdPushConstants", *place, payload=words)
        + lanes.call(gpu.vk, "vkCmdDispatch", 1, 1, 1)
    )
    queue.hold(results)
    queue.wait()


def run(queue: VulkanQueue, subgroup_size: int) -> Findings:
    """Tries loops, and subgroups if their size is not 0."""
    results = queue.device.pinned.allocate(8 * THREADS).view(np.uint32).reshape(THREADS, 2)
    results[:] = 0
    _dispatch(queue, _generated("shader", THREADS, bool(subgroup_size)), subgroup_size, results)
    counts, mirrored = results.T
    return Findings(bool((counts == pow(3, TRIPS, 1 << 32)).all()), bool((mirrored == 31).all()))


def try_floats(queue: VulkanQueue, claimed: DeviceProperties) -> DeviceProperties:
    """Adds the widths at which the driver keeps subnormals and fuses `fma`, which Vulkan need not state."""
    cells = queue.device.pinned.allocate(64).view(np.uint64)
    # The bits of the least subnormal, 3, 1 + 2**-12 or 1 + 2**-27, and -1.
    cells[:4] = 1, 0x40400000, 0x3F800800, 0xBF800000
    cells[4:] = 1, 0x4008 << 48, 0x3FF0000002000000, 0xBFF0 << 48
    _dispatch(queue, _generated("float_shader", claimed), 0, cells)
    rows, fused = {32: cells[:4].tolist(), 64: cells[4:].tolist()}, {32: 0x3A000400, 64: 0x3E50000001000000}
    keeps = tuple(width for width, row in rows.items() if row[:2] == [2, 3])
    return dataclasses.replace(
        claimed,
        preserves_denormals=tuple(width for width in claimed.preserves_denormals if width in keeps),
        # Without the control, NVIDIA's driver keeps those of f32 here and flushes them in other code.
        keeps_denormals=tuple(width for width in keeps if width == 64),
        fuses=tuple(width for width, row in rows.items() if row[2] == fused[width]),
    )
