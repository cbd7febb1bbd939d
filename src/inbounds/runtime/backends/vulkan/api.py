"""The structures and constants of Vulkan that the back end uses. A test compares them with Khronos's headers.

Names are those of the headers, without the prefixes `Vk` and `VK_`.
"""

from __future__ import annotations

import ctypes
import enum
import itertools
from typing import Any

API_VERSION_1_2 = 1 << 22 | 2 << 12
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1
PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2
PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3
DRIVER_ID_NVIDIA_PROPRIETARY, DRIVER_ID_MESA_LLVMPIPE = 4, 13
QUEUE_GRAPHICS_BIT, QUEUE_COMPUTE_BIT, QUEUE_TRANSFER_BIT, QUEUE_SPARSE_BINDING_BIT = 1, 2, 4, 8
MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 1
MEMORY_PROPERTY_HOST_VISIBLE_BIT = 2
MEMORY_PROPERTY_HOST_COHERENT_BIT = 4
MEMORY_PROPERTY_HOST_CACHED_BIT = 8
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 2
BUFFER_USAGE_TRANSFER_SRC_BIT, BUFFER_USAGE_TRANSFER_DST_BIT = 1, 2
BUFFER_USAGE_STORAGE_BUFFER_BIT, BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20, 0x20000
SHARING_MODE_CONCURRENT = 1
SEMAPHORE_TYPE_TIMELINE = 1
COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT = 2
SHADER_STAGE_COMPUTE_BIT = 0x20
SUBGROUP_FEATURE_BASIC_BIT, SUBGROUP_FEATURE_VOTE_BIT, SUBGROUP_FEATURE_ARITHMETIC_BIT = 1, 2, 4
SUBGROUP_FEATURE_BALLOT_BIT, SUBGROUP_FEATURE_SHUFFLE_BIT = 8, 0x10
SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT = 0x20
SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL, SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE = 1, 2
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 2
PIPELINE_BIND_POINT_COMPUTE = 1
PIPELINE_STAGE_COMPUTE_SHADER_BIT, PIPELINE_STAGE_TRANSFER_BIT = 0x800, 0x1000
PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, PIPELINE_STAGE_HOST_BIT = 0x2000, 0x4000
ACCESS_SHADER_READ_BIT, ACCESS_SHADER_WRITE_BIT = 0x20, 0x40
ACCESS_TRANSFER_READ_BIT, ACCESS_TRANSFER_WRITE_BIT = 0x800, 0x1000
ACCESS_HOST_READ_BIT, ACCESS_HOST_WRITE_BIT = 0x2000, 0x4000
QUERY_TYPE_TIMESTAMP = 2
QUERY_RESULT_64_BIT, QUERY_RESULT_WAIT_BIT = 1, 2
DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT, DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT = 0x100, 0x1000
DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT = 2
VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT = 4


class Result(enum.IntEnum):
    SUCCESS = 0
    TIMEOUT = 2
    INCOMPLETE = 5
    ERROR_OUT_OF_HOST_MEMORY = -1
    ERROR_OUT_OF_DEVICE_MEMORY = -2
    ERROR_INITIALIZATION_FAILED = -3
    ERROR_DEVICE_LOST = -4
    ERROR_MEMORY_MAP_FAILED = -5
    ERROR_LAYER_NOT_PRESENT = -6
    ERROR_EXTENSION_NOT_PRESENT = -7
    ERROR_FEATURE_NOT_PRESENT = -8
    ERROR_INCOMPATIBLE_DRIVER = -9
    ERROR_TOO_MANY_OBJECTS = -10
    ERROR_UNKNOWN = -13


class Structure(ctypes.Structure):
    """A structure that sets its own `sType`, and keeps alive the objects that its pointers are given."""

    structure_type: int | None = None

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        if self.structure_type is not None:
            self.sType = self.structure_type
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(type(self), name) and name in self.pointers and not isinstance(value, int | None):
            vars(self)[f"_{name}"] = value
            value = ctypes.cast(ctypes.pointer(value), ctypes.c_void_p)
        super().__setattr__(name, value)


def chain(*structures: Structure) -> Any:
    """Links structures through their `pNext`, and returns the first."""
    for structure, following in itertools.pairwise(structures):
        structure.pNext = following
    return structures[0]


def array(kind: str, items: Any) -> Any:
    """Returns a C array of one of the types that declarations name."""
    return (_TYPES[kind] * len(items))(*items)


STRUCTURES: dict[str, Any] = {}
_TYPES: dict[str, Any] = {
    "u8": ctypes.c_uint8,
    "char": ctypes.c_char,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "float": ctypes.c_float,
    "str": ctypes.c_char_p,
    "ptr": ctypes.c_void_p,
}


def _declare(name: str, structure_type: int | None, members: str) -> Any:
    """Declares a structure from groups such as `u32 a b[3]`. Members named `_` stand for those left out."""
    fields, pointers = [], set()
    for group in ("u32 sType; ptr pNext; " * (structure_type is not None) + members).split(";"):
        kind, *names = group.split()
        for each in names:
            member, _, count = each.rstrip("]").partition("[")
            fields.append((member, _TYPES[kind] * int(count) if count else _TYPES[kind]))
            if kind == "ptr":
                pointers.add(member)
    attributes = {"_fields_": fields, "structure_type": structure_type, "pointers": pointers}
    STRUCTURES[name] = _TYPES[name] = type(name, (Structure,), attributes)
    return STRUCTURES[name]


# fmt: off
ApplicationInfo = _declare("ApplicationInfo", 0,
    "str pApplicationName; u32 applicationVersion; str pEngineName; u32 engineVersion apiVersion")
InstanceCreateInfo = _declare("InstanceCreateInfo", 1,
    "u32 flags; ptr pApplicationInfo; u32 enabledLayerCount; ptr ppEnabledLayerNames;"
    "u32 enabledExtensionCount; ptr ppEnabledExtensionNames")
ValidationFeaturesEXT = _declare("ValidationFeaturesEXT", 1000247000,
    "u32 enabledValidationFeatureCount; ptr pEnabledValidationFeatures; u64 _[2]")
DebugUtilsMessengerCreateInfoEXT = _declare("DebugUtilsMessengerCreateInfoEXT", 1000128004,
    "u32 flags messageSeverity messageType; u64 pfnUserCallback pUserData")
DebugUtilsMessengerCallbackDataEXT = _declare("DebugUtilsMessengerCallbackDataEXT", 1000128003,
    "u64 _[3]; str pMessage; u64 _[6]")
ExtensionProperties = _declare("ExtensionProperties", None, "char extensionName[256]; u32 specVersion")

_declare("PhysicalDeviceLimits", None,
    "u64 _[4]; u32 maxPushConstantsSize _[45] maxComputeSharedMemorySize maxComputeWorkGroupCount[3]"
    " maxComputeWorkGroupInvocations maxComputeWorkGroupSize[3] _[44]; float timestampPeriod; u32 _[19]")
PhysicalDeviceProperties = _declare("PhysicalDeviceProperties", None,
    "u32 apiVersion driverVersion vendorID deviceID deviceType; char deviceName[256];"
    "u8 pipelineCacheUUID[16]; PhysicalDeviceLimits limits; u32 _[5]")
PhysicalDeviceProperties2 = _declare("PhysicalDeviceProperties2", 1000059001,
    "PhysicalDeviceProperties properties")
PhysicalDeviceVulkan11Properties = _declare("PhysicalDeviceVulkan11Properties", 50,
    "u32 _[12] subgroupSize subgroupSupportedStages subgroupSupportedOperations _[6];"
    "u64 maxMemoryAllocationSize")
PhysicalDeviceDriverProperties = _declare("PhysicalDeviceDriverProperties", 1000196000,
    "u32 driverID; char driverName[256] driverInfo[256]; u32 _")
PhysicalDeviceFloatControlsProperties = _declare("PhysicalDeviceFloatControlsProperties", 1000197000,
    "u32 denormBehaviorIndependence roundingModeIndependence"
    " shaderSignedZeroInfNanPreserveFloat16"
    " shaderSignedZeroInfNanPreserveFloat32 shaderSignedZeroInfNanPreserveFloat64"
    " shaderDenormPreserveFloat16 shaderDenormPreserveFloat32 shaderDenormPreserveFloat64"
    " _[3] shaderRoundingModeRTEFloat16 shaderRoundingModeRTEFloat32 shaderRoundingModeRTEFloat64 _[3]")
PhysicalDeviceSubgroupSizeControlProperties = _declare(
    "PhysicalDeviceSubgroupSizeControlProperties", 1000225000,
    "u32 minSubgroupSize maxSubgroupSize maxComputeWorkgroupSubgroups requiredSubgroupSizeStages")
PhysicalDeviceShaderSMBuiltinsPropertiesNV = _declare(
    "PhysicalDeviceShaderSMBuiltinsPropertiesNV", 1000154001, "u32 shaderSMCount shaderWarpsPerSM")
PhysicalDeviceShaderCorePropertiesAMD = _declare("PhysicalDeviceShaderCorePropertiesAMD", 1000185000,
    "u32 shaderEngineCount shaderArraysPerEngineCount computeUnitsPerShaderArray _[11]")
QueueFamilyProperties = _declare("QueueFamilyProperties", None,
    "u32 queueFlags queueCount timestampValidBits _[3]")
_declare("MemoryType", None, "u32 propertyFlags heapIndex")
_declare("MemoryHeap", None, "u64 size; u32 flags")
PhysicalDeviceMemoryProperties = _declare("PhysicalDeviceMemoryProperties", None,
    "u32 memoryTypeCount; MemoryType memoryTypes[32]; u32 memoryHeapCount; MemoryHeap memoryHeaps[16]")

_declare("PhysicalDeviceFeatures", None, "u32 _[39] shaderFloat64 shaderInt64 shaderInt16 _[13]")
PhysicalDeviceFeatures2 = _declare("PhysicalDeviceFeatures2", 1000059000, "PhysicalDeviceFeatures features")
PhysicalDeviceVulkan11Features = _declare("PhysicalDeviceVulkan11Features", 49,
    "u32 storageBuffer16BitAccess _[11]")
PhysicalDeviceVulkan12Features = _declare("PhysicalDeviceVulkan12Features", 51,
    "u32 _[2] storageBuffer8BitAccess _[2] shaderBufferInt64Atomics shaderSharedInt64Atomics"
    " shaderFloat16 shaderInt8 _[22] scalarBlockLayout _[2] shaderSubgroupExtendedTypes _[2]"
    " timelineSemaphore bufferDeviceAddress _[2] vulkanMemoryModel vulkanMemoryModelDeviceScope"
    " _[3] subgroupBroadcastDynamicId")
PhysicalDeviceSubgroupSizeControlFeatures = _declare("PhysicalDeviceSubgroupSizeControlFeatures", 1000225002,
    "u32 subgroupSizeControl computeFullSubgroups")
PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR = _declare(
    "PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR", 1000434000, "u32 shaderMaximalReconvergence")
PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR = _declare(
    "PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR", 1000336000,
    "u32 workgroupMemoryExplicitLayout workgroupMemoryExplicitLayoutScalarBlockLayout"
    " workgroupMemoryExplicitLayout8BitAccess workgroupMemoryExplicitLayout16BitAccess")
PhysicalDeviceShaderAtomicFloatFeaturesEXT = _declare(
    "PhysicalDeviceShaderAtomicFloatFeaturesEXT", 1000260000,
    "u32 shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd _[2]"
    " shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd _[6]")

DeviceQueueCreateInfo = _declare("DeviceQueueCreateInfo", 2,
    "u32 flags queueFamilyIndex queueCount; ptr pQueuePriorities")
DeviceCreateInfo = _declare("DeviceCreateInfo", 3,
    "u32 flags queueCreateInfoCount; ptr pQueueCreateInfos; u64 _[2]; u32 enabledExtensionCount;"
    "ptr ppEnabledExtensionNames pEnabledFeatures")
BufferCreateInfo = _declare("BufferCreateInfo", 12,
    "u32 flags; u64 size; u32 usage sharingMode queueFamilyIndexCount; ptr pQueueFamilyIndices")
MemoryRequirements = _declare("MemoryRequirements", None, "u64 size alignment; u32 memoryTypeBits")
MemoryAllocateInfo = _declare("MemoryAllocateInfo", 5, "u64 allocationSize; u32 memoryTypeIndex")
MemoryAllocateFlagsInfo = _declare("MemoryAllocateFlagsInfo", 1000060000, "u32 flags deviceMask")
BufferDeviceAddressInfo = _declare("BufferDeviceAddressInfo", 1000244001, "u64 buffer")
MemoryBarrier = _declare("MemoryBarrier", 46, "u32 srcAccessMask dstAccessMask")
SemaphoreCreateInfo = _declare("SemaphoreCreateInfo", 9, "u32 flags")
SemaphoreTypeCreateInfo = _declare("SemaphoreTypeCreateInfo", 1000207002,
    "u32 semaphoreType; u64 initialValue")
CommandPoolCreateInfo = _declare("CommandPoolCreateInfo", 39, "u32 flags queueFamilyIndex")
CommandBufferAllocateInfo = _declare("CommandBufferAllocateInfo", 40,
    "u64 commandPool; u32 level commandBufferCount")
QueryPoolCreateInfo = _declare("QueryPoolCreateInfo", 11, "u32 flags queryType queryCount pipelineStatistics")

ShaderModuleCreateInfo = _declare("ShaderModuleCreateInfo", 16, "u32 flags; u64 codeSize; str pCode")
PushConstantRange = _declare("PushConstantRange", None, "u32 stageFlags offset size")
PipelineLayoutCreateInfo = _declare("PipelineLayoutCreateInfo", 30,
    "u64 _[2]; u32 pushConstantRangeCount; ptr pPushConstantRanges")
PipelineCacheCreateInfo = _declare("PipelineCacheCreateInfo", 17,
    "u32 flags; u64 initialDataSize; str pInitialData")
PipelineShaderStageCreateInfo = _declare("PipelineShaderStageCreateInfo", 18,
    "u32 flags stage; u64 module; str pName; ptr pSpecializationInfo")
PipelineShaderStageRequiredSubgroupSizeCreateInfo = _declare(
    "PipelineShaderStageRequiredSubgroupSizeCreateInfo", 1000225001, "u32 requiredSubgroupSize")
ComputePipelineCreateInfo = _declare("ComputePipelineCreateInfo", 29,
    "u32 flags; PipelineShaderStageCreateInfo stage; u64 layout _[2]")
# fmt: on
