"""Making compute pipelines from SPIR-V, with the driver's compiled code kept in the cache."""

from __future__ import annotations

import collections
import ctypes
import weakref

from inbounds.runtime.backends.vulkan import api
from inbounds.runtime.backends.vulkan.driver import Functions
from inbounds.runtime.backends.vulkan.physical import PhysicalDevice
from inbounds.runtime.cache import store
from inbounds.support.tracing import timed


class Pipelines:
    """A device's pipelines. All have one layout, with push constants and no descriptor set."""

    def __init__(self, vk: Functions, physical: PhysicalDevice) -> None:
        self.vk, found = vk, physical.properties
        identity = found["vendorID"], found["deviceID"], found["driverVersion"], *found["pipelineCacheUUID"]
        self._driver = repr(identity)
        self._dropped: collections.deque[int] = collections.deque()
        pushed = api.PushConstantRange(
            stageFlags=api.SHADER_STAGE_COMPUTE_BIT, size=physical.code_properties().push_constant_bytes
        )
        info = api.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self.layout = vk.create("vkCreatePipelineLayout", vk.handle, info)

    def load(self, code: bytes, subgroup_size: int, owner: object) -> int:
        """Makes a pipeline that lasts as long as `owner`. Work in flight and graphs must hold the owner."""
        self.destroy_dropped()
        vk, key = self.vk, store.key("pipeline", code, self._driver, str(subgroup_size))
        saved = entry.code if (entry := store.load(key)) else b""
        info = api.PipelineCacheCreateInfo(initialDataSize=len(saved), pInitialData=saved or None)
        cache = vk.create("vkCreatePipelineCache", vk.handle, info)
        try:
            with timed("compile", "load" if saved else "assemble"):
                pipeline = self._create(code, subgroup_size, cache)
            weakref.finalize(owner, self._dropped.append, pipeline).atexit = False
            if not saved:
                vk.call("vkGetPipelineCacheData", vk.handle, cache, size := ctypes.c_uint64(), None)
                data = ctypes.create_string_buffer(size.value)
                vk.call("vkGetPipelineCacheData", vk.handle, cache, size, data)
                store.save(key, store.CacheEntry(None, data.raw[: size.value]))
        finally:
            vk.run("vkDestroyPipelineCache", vk.handle, cache, None)
        return pipeline

    def _create(self, code: bytes, subgroup_size: int, cache: int) -> int:
        vk, source = self.vk, api.ShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        module = vk.create("vkCreateShaderModule", vk.handle, source)
        stage = api.PipelineShaderStageCreateInfo(
            stage=api.SHADER_STAGE_COMPUTE_BIT, module=module, pName=b"main"
        )
        if subgroup_size:
            stage.flags = api.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
            stage.pNext = api.PipelineShaderStageRequiredSubgroupSizeCreateInfo(
                requiredSubgroupSize=subgroup_size
            )
        try:
            info = api.ComputePipelineCreateInfo(stage=stage, layout=self.layout)
            return vk.create("vkCreateComputePipelines", vk.handle, cache, 1, info)
        finally:
            vk.run("vkDestroyShaderModule", vk.handle, module, None)

    def destroy_dropped(self) -> None:
        while True:
            try:
                pipeline = self._dropped.popleft()
            except IndexError:
                return
            self.vk.run("vkDestroyPipeline", self.vk.handle, pipeline, None)
