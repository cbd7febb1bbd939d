"""Loading the CUDA driver, and calling it on one GPU."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from inbounds.codegen.cuda.ptx import OLDEST_CAPABILITY
from inbounds.support.errors import DeviceError, DeviceUnavailableError, OutOfMemoryError
from inbounds.support.lazy import lazy

_OUT_OF_MEMORY, _NO_DEVICE, NOT_READY = 2, 100, 600
_OLDEST_DRIVER = 12000
_LEGACY_STREAM = 1
_ON_THE_CPU = 'or use device="cpu"'

_lock = threading.Lock()
_gpus: dict[int, Gpu] = {}
_is_forked = False  # from a process that had loaded the driver


def _note_fork() -> None:
    global _is_forked
    _is_forked = bool(_load.cache_info().currsize)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def _load() -> Any:
    """The driver's module, or a message that says why there is none."""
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
    return driver


def api() -> Any:
    driver = _load()
    if isinstance(driver, str):
        raise DeviceUnavailableError(f"CUDA is not available: {driver}")
    if _is_forked:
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
        self._addresses: dict[str, int] = {}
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

    @lazy
    def _context_address(self) -> int:
        return int(self.context)

    def attempt(self, name: str, *args: Any) -> Any:
        """Calls the driver in this GPU's context, leaving the thread's own choice of device as it was."""
        driver = self.api
        current = int(driver.cuCtxGetCurrent()[1] or 0)
        if current == self._context_address:
            return getattr(driver, name)(*args)
        call("cuCtxPushCurrent", self.context)
        try:
            return getattr(driver, name)(*args)
        finally:
            if current or self.ordinal:  # the first GPU is every library's default, and may stay current
                driver.cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        result = self.attempt(name, *args)
        return result[1] if len(result) == 2 and not result[0] else _result(name, *result)

    def check(self, name: str, status: int) -> None:
        """For a status that native code got. In a forked child, `api` raises the better error."""
        if status:
            _result(name, api().CUresult(status))

    def address_of(self, name: str) -> int:
        """Of a driver function, as it is in CUDA 12."""
        if name not in self._addresses:
            self._addresses[name] = int(
                call("cuGetProcAddress", name.encode(), _OLDEST_DRIVER, _LEGACY_STREAM)[0]
            )
        return self._addresses[name]

    @contextlib.contextmanager
    def despite_capture(self) -> Iterator[None]:
        """For chores on our own streams, which the driver would refuse during another's capture."""
        exchange = "cuThreadExchangeStreamCaptureMode"
        before = self.call(exchange, self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            self.call(exchange, before)

    def is_done(self, event: Any) -> bool:
        (status,) = self.attempt("cuEventQuery", event)
        if status != NOT_READY:
            _result("cuEventQuery", status)
        return not status


def gpu(ordinal: int) -> Gpu:
    if ordinal not in _gpus or _is_forked:
        api()
        with _lock:
            if ordinal not in _gpus:
                _gpus[ordinal] = Gpu(ordinal)
    return _gpus[ordinal]


@functools.cache
def _count() -> int:
    return int(call("cuDeviceGetCount"))


def current_gpu() -> Gpu:
    """The one that torch, CuPy or the CUDA runtime has made this thread's, or else the first."""
    if _count() > 1:
        status, handle = api().cuCtxGetDevice()
        if not status:
            return gpu(int(handle))
    return gpu(0)


def in_use() -> list[Gpu]:
    """The GPUs on which this process has done anything."""
    return [gpu for gpu in list(_gpus.values()) if "context" in vars(gpu) and not _is_forked]
