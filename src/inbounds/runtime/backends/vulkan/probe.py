"""Trying what a driver claims, because some give wrong results without any error.

The lavapipe of Mesa 22.3 ends every loop after 65,535 trips, and with `LP_NATIVE_VECTOR_WIDTH=1024` a later
one reports subgroups of 32 lanes that compute as 16.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from inbounds.runtime.backends.vulkan import api, lanes
from inbounds.runtime.backends.vulkan.queue import VulkanQueue
from inbounds.runtime.cache import store
from inbounds.runtime.device.strides import address_of

THREADS, TRIPS = 64, 70_000


class Findings(NamedTuple):
    finishes_loops: bool
    has_subgroups: bool


def _shader(subgroup_size: int) -> store.CacheEntry:
    from inbounds.codegen.vulkan import probe  # A process that finds it in the cache loads no generator.

    return store.CacheEntry(None, probe.shader(THREADS, bool(subgroup_size)))


def run(queue: VulkanQueue, subgroup_size: int) -> Findings:
    """Runs `codegen/vulkan/probe.py`'s shader, with subgroups if their size is not 0."""
    gpu, key = queue.device, store.key("probe", str(subgroup_size))
    results = gpu.pinned.allocate(8 * THREADS).view(np.uint32).reshape(THREADS, 2)
    results[:] = 0
    pipeline = gpu.pipelines.load(
        store.fetch(key, lambda: _shader(subgroup_size)).code, subgroup_size, results
    )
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
    counts, mirrored = results.T
    return Findings(bool((counts == pow(3, TRIPS, 1 << 32)).all()), bool((mirrored == 31).all()))
