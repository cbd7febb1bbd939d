"""Loading the system's Vulkan loader, and calling the functions of an instance or a device."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from typing import Any

from inbounds.runtime.backends.vulkan import api
from inbounds.runtime.backends.vulkan.api import Result
from inbounds.support.errors import DeviceError, DeviceUnavailableError, OutOfMemoryError
from inbounds.support.settings import settings

LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(sys.platform, "libvulkan.so.1")
ON_THE_CPU = 'or use device="cpu"'
_OUT_OF_MEMORY = Result.ERROR_OUT_OF_HOST_MEMORY, Result.ERROR_OUT_OF_DEVICE_MEMORY
_DEVICE_LOST = (
    "the driver reset the GPU, as a desktop's does when a kernel runs for several seconds. "
    "The device and its arrays cannot be used again in this process"
)

_lock = threading.Lock()
is_forked = False  # True in a forked child of a process that had loaded a driver.
validation_messages: list[str] = []  # What the validation layer has said since `check` last raised it.


def _note_fork() -> None:
    global _lock, is_forked
    _lock, is_forked = threading.Lock(), is_forked or _lock.locked() or bool(_load.cache_info().currsize)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_fork() -> None:
    if is_forked:
        raise DeviceUnavailableError(
            f'Vulkan cannot be used in a `fork` of a process that used it; use "spawn", {ON_THE_CPU}'
        )


def check(name: str, status: int) -> None:
    """Raises the error for a function's result, or for what the validation layer has said."""
    if validation_messages:
        messages, validation_messages[:] = "\n".join(validation_messages), []
        raise DeviceError(f"Vulkan's validation layer objects:\n{messages}")
    if status < 0:
        known = {result.value: f"VK_{result.name}" for result in Result}
        reason = f": {_DEVICE_LOST}" * (status == Result.ERROR_DEVICE_LOST)
        kind = OutOfMemoryError if status in _OUT_OF_MEMORY else DeviceError
        raise kind(f"{name} failed with {known.get(status, status)}{reason}")


@functools.cache
def _prototype(arguments: int) -> Any:
    """Every argument that we pass is an integer or a pointer, and so fits a register of 64 bits."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arguments)


class Functions:
    """The functions of an instance or a device. Structures among their arguments are passed by address."""

    def __init__(self, get_address: int, handle: int) -> None:
        self.handle, self._get_address, self._addresses = handle, _prototype(2)(get_address), dict[str, int]()

    def address_of(self, name: str) -> int:
        if name not in self._addresses:
            if not (address := self._get_address(self.handle, name.encode())):
                raise DeviceError(f"the Vulkan driver has no {name}")
            self._addresses[name] = address
        return self._addresses[name]

    def run(self, name: str, *args: Any) -> int:
        """Calls a function that cannot fail, and returns its result, if it has one, as a signed word."""
        refuse_fork()
        by_address = ctypes.Structure, ctypes.c_uint32, ctypes.c_uint64
        words = [ctypes.byref(arg) if isinstance(arg, by_address) else arg for arg in args]
        return int(_prototype(len(args))(self.address_of(name))(*words))

    def call(self, name: str, *args: Any) -> None:
        """Calls a function that returns a `VkResult`. Raises DeviceError on failure."""
        check(name, ctypes.c_int32(self.run(name, *args)).value)

    def create(self, name: str, *args: Any) -> int:
        """Calls a function that ends with an allocator and a place for a new handle, and returns that."""
        self.call(name, *args, None, handle := ctypes.c_uint64())
        return handle.value

    def listing(self, name: str, item: Any, *args: Any) -> list[Any]:
        """Calls a function that ends with a count and an array: first for the count, then for the items."""
        self.run(name, *args, count := ctypes.c_uint32(), None)
        self.run(name, *args, count, items := (item * count.value)())
        return list(items)[: count.value]


def _note_message(severity: int, kind: int, data: int, _: int) -> int:
    message = api.DebugUtilsMessengerCallbackDataEXT.from_address(data).pMessage
    validation_messages.append(message.decode(errors="replace"))
    return 0


_CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_uint32] * 3, ctypes.c_void_p, ctypes.c_void_p)(_note_message)


def _new_instance(loader: Functions) -> int:
    application = api.ApplicationInfo(pEngineName=b"inbounds", apiVersion=api.API_VERSION_1_2)
    info = api.InstanceCreateInfo(pApplicationInfo=application)
    if settings.vulkan_validation:
        info.enabledLayerCount, info.enabledExtensionCount = 1, 2
        info.ppEnabledLayerNames = api.array("str", [b"VK_LAYER_KHRONOS_validation"])
        info.ppEnabledExtensionNames = api.array(
            "str", [b"VK_EXT_debug_utils", b"VK_EXT_validation_features"]
        )
        enabled = api.array("u32", [api.VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT])
        info.pNext = api.ValidationFeaturesEXT(
            enabledValidationFeatureCount=1, pEnabledValidationFeatures=enabled
        )
    return loader.create("vkCreateInstance", info)


def _listen(instance: Functions) -> None:
    info = api.DebugUtilsMessengerCreateInfoEXT(
        messageSeverity=api.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | api.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        messageType=api.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        pfnUserCallback=ctypes.cast(_CALLBACK, ctypes.c_void_p).value,
    )
    instance.create("vkCreateDebugUtilsMessengerEXT", instance.handle, info)


@functools.cache
def _load() -> Functions | str:
    """Returns the instance's functions, or a message that says why there is none."""
    try:
        get_address = ctypes.cast(ctypes.CDLL(LOADER).vkGetInstanceProcAddr, ctypes.c_void_p).value or 0
    except OSError:
        return f"the loader, {LOADER}, was not found; install it and your GPU's Vulkan driver, {ON_THE_CPU}"
    try:
        functions = Functions(get_address, _new_instance(Functions(get_address, 0)))
    except DeviceError as error:
        if Result.ERROR_LAYER_NOT_PRESENT.name in str(error):
            return "INBOUNDS_VULKAN_VALIDATION is set, but Khronos's validation layer is not installed"
        return f"the loader found no driver ({error}); install your GPU's Vulkan driver, {ON_THE_CPU}"
    if settings.vulkan_validation:
        _listen(functions)
    return functions


def instance() -> Functions:
    """Returns the instance's functions. Raises DeviceUnavailableError, with the fix, if it cannot."""
    refuse_fork()
    with _lock:
        if isinstance(found := _load(), str):
            raise DeviceUnavailableError(f"Vulkan is not available: {found}")
    return found
