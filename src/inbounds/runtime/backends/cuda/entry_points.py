"""The driver's functions as CUDA 12.0 has them, whichever release of the bindings is installed.

A function gets a new entry point when its signature or meaning changes, and the bindings call the newest that
they know, which an older driver lacks. Such functions are called here through their entry points of 12.0, on
every driver. The tests call each function that the package names on a mock of that driver.
"""

from __future__ import annotations

import ctypes
import functools
import os
import types
from typing import Any

from inbounds.support.errors import DeviceUnavailableError

LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
OLDEST_DRIVER = 12000
_LEGACY_STREAM = ctypes.c_uint64(1)


def missing(name: str) -> DeviceUnavailableError:
    return DeviceUnavailableError(f"the NVIDIA driver lacks the version of {name} that is needed; update it")


@functools.cache
def address_of(name: str) -> int:
    """Returns the address of a function's CUDA 12.0 entry point. The bindings must have loaded the driver."""
    found, look_up = ctypes.c_void_p(), ctypes.CDLL(LIBRARY).cuGetProcAddress_v2
    if look_up(name.encode(), ctypes.byref(found), OLDEST_DRIVER, _LEGACY_STREAM, None) or not found.value:
        raise missing(name)
    return found.value


def for_oldest_driver(bindings: Any) -> Any:
    """Returns the names of the bindings' module, with some functions replaced by their CUDA 12.0 versions."""

    def call(name: str, *words: int | None) -> Any:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(words))
        return bindings.CUresult(prototype(address_of(name))(*words))

    def elapsed_time(start: Any, end: Any) -> tuple[Any, float]:
        time = ctypes.c_float()
        return call("cuEventElapsedTime", ctypes.addressof(time), int(start), int(end)), time.value

    def capture_info(stream: int) -> tuple[Any, ...]:
        """Returns the capture's status, id and graph, without its dependencies."""
        found = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint64()
        status = call("cuStreamGetCaptureInfo", stream, *map(ctypes.addressof, found), None, None)
        return status, *(each.value for each in found)

    replaced = {"cuEventElapsedTime": elapsed_time, "cuStreamGetCaptureInfo": capture_info}
    return types.SimpleNamespace(**(vars(bindings) | replaced))
