"""What a physical device offers, whether that is enough, and opening it."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from inbounds.codegen.vulkan.interface import REQUIRED_FEATURES, DeviceProperties
from inbounds.runtime.backends.vulkan import api, driver
from inbounds.runtime.backends.vulkan.driver import Functions

MAX_QUEUES = 8
WARP_SIZE = 32
CODECS_NEED = DeviceProperties(
    shared_bytes=48 << 10,
    max_threads=1024,
    buffer_int64_atomics=True,
    preserves_specials=(32,),
    rounds_to_even=(32,),
)
"""The least that runs every codec. `tests/compile_for_amd.py` shows that it does."""
_MAX_PUSH_BYTES = 256
_UNKNOWN_MULTIPROCESSORS = 32  # Only the drivers of NVIDIA and AMD tell. This is a middling GPU's.
NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086  # Their PCI numbers.
_GPU_TYPES = (
    api.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    api.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    api.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
)
_WARP_OPERATIONS = (
    api.SUBGROUP_FEATURE_BASIC_BIT
    | api.SUBGROUP_FEATURE_VOTE_BIT
    | api.SUBGROUP_FEATURE_ARITHMETIC_BIT
    | api.SUBGROUP_FEATURE_BALLOT_BIT
    | api.SUBGROUP_FEATURE_SHUFFLE_BIT
    | api.SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT
)
# A device is opened with each of these extensions that it has, and with every feature that `api` names.
_FEATURES = {
    "": (api.PhysicalDeviceFeatures2, api.PhysicalDeviceVulkan11Features, api.PhysicalDeviceVulkan12Features),
    "VK_EXT_subgroup_size_control": (api.PhysicalDeviceSubgroupSizeControlFeatures,),
    "VK_EXT_shader_atomic_float": (api.PhysicalDeviceShaderAtomicFloatFeaturesEXT,),
    "VK_KHR_shader_maximal_reconvergence": (api.PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR,),
    "VK_KHR_workgroup_memory_explicit_layout": (api.PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR,),
}
_PROPERTIES = {
    "": (
        api.PhysicalDeviceProperties2,
        api.PhysicalDeviceVulkan11Properties,
        api.PhysicalDeviceDriverProperties,
        api.PhysicalDeviceFloatControlsProperties,
    ),
    "VK_EXT_subgroup_size_control": (api.PhysicalDeviceSubgroupSizeControlProperties,),
    "VK_NV_shader_sm_builtins": (api.PhysicalDeviceShaderSMBuiltinsPropertiesNV,),
    "VK_AMD_shader_core_properties": (api.PhysicalDeviceShaderCorePropertiesAMD,),
}


def _members(*structures: api.Structure) -> dict[str, Any]:
    """Returns the named members of some structures, and of the structures inside them."""
    found = {}
    for structure in structures:
        for name, *_ in structure._fields_:
            value = getattr(structure, name)
            found.update(_members(value) if isinstance(value, api.Structure) else {name: value})
    return {name: value for name, value in found.items() if name not in ("_", "sType", "pNext")}


def _set_features(structure: api.Structure, features: frozenset[str]) -> api.Structure:
    for name in features & _members(structure).keys():
        setattr(getattr(structure, "features", structure), name, 1)
    return structure


class PhysicalDevice:
    """`properties` and `features` have the headers' names. Those of a missing extension are left out."""

    def __init__(self, instance: Functions, handle: int) -> None:
        self.instance, self.handle = instance, handle
        listed = instance.listing("vkEnumerateDeviceExtensionProperties", api.ExtensionProperties, handle, 0)
        self.extensions = {each.extensionName.decode() for each in listed}
        instance.run("vkGetPhysicalDeviceProperties", handle, basic := api.PhysicalDeviceProperties())
        self.properties, self.features = _members(basic), frozenset[str]()
        if basic.apiVersion >= api.API_VERSION_1_2:
            self.properties = self._query("vkGetPhysicalDeviceProperties2", _PROPERTIES)
            features = self._query("vkGetPhysicalDeviceFeatures2", _FEATURES)
            self.features = frozenset(name for name, is_present in features.items() if is_present)
        self.families = instance.listing(
            "vkGetPhysicalDeviceQueueFamilyProperties", api.QueueFamilyProperties, handle
        )
        self.memory = api.PhysicalDeviceMemoryProperties()
        instance.run("vkGetPhysicalDeviceMemoryProperties", handle, self.memory)

    def _structures(self, table: dict[str, tuple[Any, ...]]) -> list[api.Structure]:
        return [kind() for name, kinds in table.items() if name in {"", *self.extensions} for kind in kinds]

    def _query(self, function: str, table: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        self.instance.run(function, self.handle, api.chain(*(structures := self._structures(table))))
        return _members(*structures)

    @property
    def description(self) -> str:
        name, *driver_names = (
            self.properties.get(key, b"").decode(errors="replace")
            for key in ("deviceName", "driverName", "driverInfo")
        )
        return f"{name} with {' '.join(driver_names)}" if any(driver_names) else name

    @property
    def is_gpu(self) -> bool:
        """False for a software driver."""
        return self.properties["deviceType"] in _GPU_TYPES

    @property
    def is_discrete(self) -> bool:
        return bool(self.properties["deviceType"] == api.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)

    @property
    def is_nvidia(self) -> bool:
        return self.properties.get("driverID") == api.DRIVER_ID_NVIDIA_PROPRIETARY

    @property
    def keeps_blocks_running(self) -> bool:
        """Whether a workgroup that has started goes on while others wait. Vulkan does not promise that.

        docs/vulkan.md cites the evidence for each maker. A software driver gives each a thread.
        """
        makers = (NVIDIA, AMD, INTEL) if self.is_discrete else (NVIDIA, AMD)
        return not self.is_gpu or self.properties["vendorID"] in makers

    @property
    def lacks(self) -> str:
        """What the device would need for us to use it, or an empty string."""
        if (version := self.properties["apiVersion"]) < api.API_VERSION_1_2:
            return f"Vulkan 1.2 (it has 1.{version >> 12 & 0x3FF})"
        missing = [name for name in (*REQUIRED_FEATURES, "timelineSemaphore") if name not in self.features]
        return ", ".join(missing + ["a compute queue"] * (self.compute_family is None))

    @property
    def compute_family(self) -> int | None:
        """The family of our queues. Those that cannot draw run side by side, and beside the desktop."""
        able = [n for n, family in enumerate(self.families) if family.queueFlags & api.QUEUE_COMPUTE_BIT]
        return min(able, key=lambda n: self.families[n].queueFlags & api.QUEUE_GRAPHICS_BIT, default=None)

    @property
    def transfer_family(self) -> int | None:
        """The family of a discrete GPU's copy engines, which move bytes over the bus while kernels run."""
        if self.is_discrete:
            for number, family in enumerate(self.families):
                if family.queueFlags & ~api.QUEUE_SPARSE_BINDING_BIT == api.QUEUE_TRANSFER_BIT:
                    return number
        return None

    @property
    def queue_counts(self) -> dict[int, int]:
        """How many queues we take from each family. The compute family is first."""
        wanted = (self.compute_family, MAX_QUEUES), (self.transfer_family, 2)
        return {n: min(self.families[n].queueCount, most) for n, most in wanted if n is not None}

    @property
    def multiprocessors(self) -> tuple[int, int]:
        """The number of multiprocessors, and the most threads that each holds at once."""
        found = self.properties
        if "shaderSMCount" in found:
            return found["shaderSMCount"], found["shaderWarpsPerSM"] * WARP_SIZE
        names = "shaderEngineCount", "shaderArraysPerEngineCount", "computeUnitsPerShaderArray"
        engines, arrays, units = (found.get(name, 0) for name in names)
        return engines * arrays * units or (_UNKNOWN_MULTIPROCESSORS if self.is_gpu else 4), 1024

    def _has_warps(self, threads: int) -> bool:
        found = self.properties
        return (
            self.features >= {"subgroupSizeControl", "computeFullSubgroups", "shaderSubgroupExtendedTypes"}
            and found["minSubgroupSize"] <= WARP_SIZE <= found["maxSubgroupSize"]
            and found["maxComputeWorkgroupSubgroups"] * WARP_SIZE >= threads
            and bool(found["requiredSubgroupSizeStages"] & api.SHADER_STAGE_COMPUTE_BIT)
            and found["subgroupSupportedOperations"] & _WARP_OPERATIONS == _WARP_OPERATIONS
        )

    def _widths(self, control: str, independence: str = "") -> tuple[int, ...]:
        """Returns the widths of the floats that have a control. Some devices set it for all or for none."""
        widths = tuple(bits for bits in (32, 64) if self.properties[f"shader{control}Float{bits}"])
        is_tied = self.properties.get(independence) == api.SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        return () if is_tied and len(widths) < 2 and "shaderFloat64" in self.features else widths

    def _has_f16(self) -> bool:
        controls = "DenormPreserve", "SignedZeroInfNanPreserve", "RoundingModeRTE"
        ties = {self.properties.get(f"{name}Independence") for name in ("denormBehavior", "roundingMode")}
        return (
            "shaderFloat16" in self.features
            and all(self.properties.get(f"shader{control}Float16") for control in controls)
            and ties == {api.SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL}
        )

    def code_properties(self) -> DeviceProperties:
        """Returns what the driver claims of all that the code generator asks."""
        found, features = self.properties, self.features
        threads = min(found["maxComputeWorkGroupInvocations"], found["maxComputeWorkGroupSize"][0], 1024)
        layouts = {f"workgroupMemoryExplicitLayout{access}" for access in ("", "8BitAccess", "16BitAccess")}
        specials = self._widths("SignedZeroInfNanPreserve")
        to_even = self._widths("RoundingModeRTE", "roundingModeIndependence")
        return DeviceProperties(
            push_constant_bytes=min(found["maxPushConstantsSize"], _MAX_PUSH_BYTES),
            shared_bytes=found["maxComputeSharedMemorySize"],
            max_threads=threads,
            subgroup_size=WARP_SIZE * self._has_warps(threads),
            maximal_reconvergence="shaderMaximalReconvergence" in features,
            explicit_layout=features >= layouts,
            buffer_int64_atomics="shaderBufferInt64Atomics" in features,
            shared_int64_atomics="shaderSharedInt64Atomics" in features,
            buffer_f32_atomic_add="shaderBufferFloat32AtomicAdd" in features,
            shared_f32_atomic_add="shaderSharedFloat32AtomicAdd" in features,
            f16=self._has_f16() and not self.is_nvidia,  # Its driver skips some roundings to f16.
            f64="shaderFloat64" in features and 64 in specials and 64 in to_even,
            preserves_denormals=self._widths("DenormPreserve", "denormBehaviorIndependence"),
            preserves_specials=specials,
            rounds_to_even=to_even,
            speculates_uniform_loads=found.get("driverID") == api.DRIVER_ID_MESA_LLVMPIPE,
        )

    def open(self) -> Functions:
        """Creates a logical device, and returns its functions."""
        priorities = api.array("float", [0.5] * MAX_QUEUES)
        queues = [
            api.DeviceQueueCreateInfo(queueFamilyIndex=family, queueCount=count, pQueuePriorities=priorities)
            for family, count in self.queue_counts.items()
        ]
        extensions = [name.encode() for name in _FEATURES if name in self.extensions]
        info = api.DeviceCreateInfo(
            pNext=api.chain(*(_set_features(each, self.features) for each in self._structures(_FEATURES))),
            queueCreateInfoCount=len(queues),
            pQueueCreateInfos=api.array("DeviceQueueCreateInfo", queues),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=api.array("str", extensions),
        )
        handle = self.instance.create("vkCreateDevice", self.handle, info)
        return Functions(self.instance.address_of("vkGetDeviceProcAddr"), handle)


@functools.cache
def physical_devices() -> list[PhysicalDevice]:
    """Lists the devices in the order of their numbers: discrete GPUs, other GPUs, software, then unusable."""
    instance = driver.instance()
    handles = instance.listing("vkEnumeratePhysicalDevices", ctypes.c_uint64, instance.handle)

    def rank(device: PhysicalDevice) -> tuple[bool, int]:
        kind = device.properties["deviceType"]
        return bool(device.lacks), (*_GPU_TYPES, kind).index(kind)

    return sorted((PhysicalDevice(instance, handle) for handle in handles), key=rank)
