"""Loading the CUDA driver, and calling it on one GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

from inbounds.codegen import llvm
from inbounds.codegen.cuda.ptx import OLDEST_CAPABILITY
from inbounds.runtime.backends.cuda import entry_points
from inbounds.runtime.device.interface import Device
from inbounds.support.errors import DeviceError, DeviceUnavailableError, OutOfMemoryError
from inbounds.support.lazy import lazy

_OUT_OF_MEMORY, _NO_DEVICE, NOT_READY = 2, 100, 600
_ON_THE_CPU = 'or use device="cpu"'

gpus: dict[int, Gpu] = {}  # `device.gpu` adds them, by their ordinals.
is_forked = False  # True in a forked child of a process that had loaded the driver.


def _note_fork() -> None:
    global is_forked
    is_forked = bool(_load.cache_info().currsize)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def _load() -> Any:
    """Returns the driver's functions and types, or a message that says why there is no usable driver."""
    try:
        from cuda.bindings import driver
    except ImportError:
        fix = 'run `pip install ".[cuda]"` in the inbounds checkout'
        return f"the [cuda] extra is not installed; if there is an NVIDIA GPU, {fix}; {_ON_THE_CPU}"
    llvm.preload()  # cuInit takes a tenth of a second or more, and needs no GIL.
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        fix = "install one from https://www.nvidia.com/drivers"
        return f"no NVIDIA driver for CUDA 12.0 or later was found; {fix}, {_ON_THE_CPU}"
    if status == _NO_DEVICE:
        return f"the NVIDIA driver sees no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, {_ON_THE_CPU}"
    if status:
        return f"the NVIDIA driver did not start ({status.name}); check `nvidia-smi`, {_ON_THE_CPU}"
    if driver.cuDriverGetVersion()[1] < entry_points.OLDEST_DRIVER:
        return f"the NVIDIA driver is too old; install one for CUDA 12.0 or later, {_ON_THE_CPU}"
    return entry_points.for_oldest_driver(driver)


def is_initialised() -> bool:
    """Returns whether any library in this process has initialised CUDA. Asking does not load it."""
    if _load.cache_info().currsize or os.name != "posix":  # On Windows only loading can tell.
        return not isinstance(_load(), str)
    try:
        library = ctypes.CDLL(entry_points.LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return False
    return not library.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def api() -> Any:
    """Returns the driver's functions and types. Raises DeviceUnavailableError, with the fix, if it cannot."""
    driver = _load()
    if isinstance(driver, str):
        raise DeviceUnavailableError(f"CUDA is not available: {driver}")
    if is_forked:
        raise DeviceUnavailableError(
            f'CUDA cannot be used in a `fork` of a process that used it; use "spawn", {_ON_THE_CPU}'
        )
    return driver


def _result(name: str, status: Any, *values: Any) -> Any:
    if status:
        raise (OutOfMemoryError if status == _OUT_OF_MEMORY else DeviceError)(f"{name} failed: {status.name}")
    return values[0] if len(values) == 1 else values


def call(name: str, *args: Any) -> Any:
    """Calls a driver function that needs no context."""
    return _result(name, *getattr(api(), name)(*args))


class Gpu(Device):
    """The half of a CUDA device that calls the driver. `CudaDevice` adds the rest of the interface.

    It uses the GPU's primary context, which torch and CuPy share.
    """

    default_queue: Any  # A `CudaQueue`, which is built on this class.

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

    @lazy
    def _context_address(self) -> int:
        return int(self.context)

    def try_call(self, name: str, *args: Any) -> Any:
        """Calls the driver in this GPU's context, and returns the status followed by the results.

        The thread's own choice of device stays as it was.
        """
        driver = self.api
        current = int(driver.cuCtxGetCurrent()[1] or 0)
        if is_foreign := current != self._context_address:
            call("cuCtxPushCurrent", self.context)
        try:
            return getattr(driver, name)(*args)
        except RuntimeError as error:  # The bindings raise this when they find no entry point.
            raise entry_points.missing(name) from error
        finally:
            # The first GPU is every library's default, and may stay current.
            if is_foreign and (current or self.ordinal):
                driver.cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        """Calls the driver in this GPU's context, and returns the results. Raises DeviceError on failure."""
        result = self.try_call(name, *args)
        return result[1] if len(result) == 2 and not result[0] else _result(name, *result)

    def check(self, name: str, status: int) -> None:
        """Raises the error for a status that native code got. A forked child gets the error of `api`."""
        if status:
            _result(name, api().CUresult(status))

    def address_of(self, name: str) -> int:
        """Returns the address of a driver function, as it is in CUDA 12.0."""
        return entry_points.address_of(name)

    @contextlib.contextmanager
    def relaxed_capture(self) -> Iterator[None]:
        """Allows calls on our own streams that the driver would refuse while another stream is captured."""
        exchange = "cuThreadExchangeStreamCaptureMode"
        before = self.call(exchange, self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            yield
        finally:
            self.call(exchange, before)

    def is_done(self, event: Any) -> bool:
        (status,) = self.try_call("cuEventQuery", event)
        if status and status != NOT_READY:
            _result("cuEventQuery", status)
        return not status


def in_use() -> list[Gpu]:
    """Returns the GPUs on which this process has done any work."""
    return [gpu for gpu in list(gpus.values()) if "context" in vars(gpu) and not is_forked]
