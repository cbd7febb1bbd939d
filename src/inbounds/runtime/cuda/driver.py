"""Loading the CUDA driver, and calling it on one GPU."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

from inbounds.codegen.cuda.ptx import OLDEST_CAPABILITY
from inbounds.support.errors import DeviceError, DeviceUnavailableError, OutOfMemoryError
from inbounds.support.lazy import lazy

_OUT_OF_MEMORY, _NO_DEVICE, NOT_READY = 2, 100, 600
_OLDEST_DRIVER = 12000
_ON_THE_CPU = 'or use device="cpu"'

_lock = threading.Lock()
_gpus: dict[int, Gpu] = {}
_initialised_in: int | None = None


@functools.cache
def _load() -> Any:
    """The driver's module, or a message that says why there is none."""
    global _initialised_in
    try:
        from cuda.bindings import driver
    except ImportError:
        fix = 'run `pip install ".[cuda]"` in the inbounds checkout'
        return f"the [cuda] extra is not installed; if there is an NVIDIA GPU, {fix}; {_ON_THE_CPU}"
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        return f"no NVIDIA driver was found; install one from https://www.nvidia.com/drivers, {_ON_THE_CPU}"
    if status == _NO_DEVICE:
        return f"the NVIDIA driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, {_ON_THE_CPU}"
    if status:
        return f"the NVIDIA driver did not start ({status.name}); check `nvidia-smi`, {_ON_THE_CPU}"
    if driver.cuDriverGetVersion()[1] < _OLDEST_DRIVER:
        return f"the NVIDIA driver is too old; install one that supports CUDA 12 or later, {_ON_THE_CPU}"
    _initialised_in = os.getpid()
    return driver


def api() -> Any:
    driver = _load()
    if isinstance(driver, str):
        raise DeviceUnavailableError(f"CUDA is not available: {driver}")
    if _initialised_in != os.getpid():
        raise DeviceUnavailableError(
            f'CUDA cannot be used in a `fork` of a process that used it; use "spawn", {_ON_THE_CPU}'
        )
    return driver


def _result(name: str, status: Any, *values: Any) -> Any:
    if status:
        raise (OutOfMemoryError if status == _OUT_OF_MEMORY else DeviceError)(f"{name} failed: {status.name}")
    return values[0] if len(values) == 1 else values


def call(name: str, *args: Any) -> Any:
    """A driver function that needs no context."""
    return _result(name, *getattr(api(), name)(*args))


class Gpu:
    """One GPU, used through its primary context, which torch and CuPy share."""

    def __init__(self, ordinal: int) -> None:
        self.api, self.ordinal, self.name = api(), ordinal, f"cuda:{ordinal}"
        if ordinal >= (count := call("cuDeviceGetCount")):
            raise DeviceUnavailableError(f"there is no {self.name}: the last GPU is cuda:{count - 1}")
        self.handle = call("cuDeviceGet", ordinal)
        self.driver_version = int(call("cuDriverGetVersion"))
        self.description = call("cuDeviceGetName", 256, self.handle).split(b"\0")[0].decode()
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        if self.capability < OLDEST_CAPABILITY:
            raise DeviceUnavailableError(
                f"{self.description} has compute capability {self.capability / 10}; "
                f"use a GPU with 7.5 or later, {_ON_THE_CPU}"
            )

    def attribute(self, name: str) -> int:
        attribute = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self.handle))

    @lazy
    def context(self) -> Any:
        return call("cuDevicePrimaryCtxRetain", self.handle)

    def attempt(self, name: str, *args: Any) -> tuple[Any, ...]:
        """Calls the driver in this GPU's context, leaving the thread's own choice of device as it was."""
        driver, context = self.api, self.context
        current = int(driver.cuCtxGetCurrent()[1] or 0)
        if current == int(context):
            return tuple(getattr(driver, name)(*args))
        call("cuCtxPushCurrent", context)
        try:
            return tuple(getattr(driver, name)(*args))
        finally:
            if current or self.ordinal:  # the first GPU is every library's default, and may stay current
                driver.cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        return _result(name, *self.attempt(name, *args))

    def is_done(self, event: Any) -> bool:
        (status,) = self.attempt("cuEventQuery", event)
        if status != NOT_READY:
            _result("cuEventQuery", status)
        return not status


def gpu(ordinal: int) -> Gpu:
    if ordinal not in _gpus or _initialised_in != os.getpid():
        api()
        with _lock:
            if ordinal not in _gpus:
                _gpus[ordinal] = Gpu(ordinal)
    return _gpus[ordinal]


def in_use() -> list[Gpu]:
    """The GPUs on which this process has done anything."""
    return [gpu for gpu in list(_gpus.values()) if "context" in vars(gpu) and _initialised_in == os.getpid()]
