"""The launch path's native functions, as Python builtins."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from inbounds.codegen import launcher
from inbounds.runtime import dlpack
from inbounds.runtime.cache import objects
from inbounds.runtime.cuda.driver import Gpu

_ONE_ARGUMENT, _FAST_CALL = 0x8, 0x80
_CONVENTIONS = {"launch": _FAST_CALL, "replay": _ONE_ARGUMENT, "read_tensor": _ONE_ARGUMENT}
# In the order of a plan's words, after the function that launches.
_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing")
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definitions() -> dict[str, _MethodDef]:
    addresses = zip(_CONVENTIONS.items(), objects.load(launcher.source(), *_CONVENTIONS), strict=True)
    made = {name: _MethodDef(name.encode(), address, flags) for (name, flags), address in addresses}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))  # builtins point at these until the process is gone
    return made


def _builtin(name: str, plan: bytes) -> Callable[..., Any]:
    made: Callable[..., Any] = _new_builtin(ctypes.addressof(_definitions()[name]), plan, None)
    return made


def plan_for(gpu: Gpu, driver_function: str, handle: Any, despite_capture: bool) -> list[int]:
    """The words with which a plan starts."""
    plan = [*map(gpu.address_of, (driver_function, *_DRIVER_FUNCTIONS)), int(gpu.context), int(handle)]
    if despite_capture:
        plan[launcher.IS_CAPTURING] = 0
    return plan


def launch(plan: list[int], formats: str) -> Callable[..., int]:
    return _builtin("launch", struct.pack(f"{launcher.PLAN_WORDS}Q", *plan) + formats.encode())


def replay(gpu: Gpu, graph: Any) -> Callable[[int], int]:
    """A function of the stream, which gives the driver's status."""
    plan = plan_for(gpu, "cuGraphLaunch", graph, despite_capture=True)
    return _builtin("replay", struct.pack(f"{len(plan)}Q", *plan))


def tensor_reader(like: Any) -> Any:
    """For tensors of this one's kind. None if it is unusual, or its library lacks DLPack's C interface."""
    if not (address := dlpack.exchange_reader(type(like))):
        return None

    def reader(kind: int) -> Any:
        return _builtin("read_tensor", struct.pack("Qq", address, kind))

    try:
        kind = reader(0)(like)
    except (BufferError, RuntimeError):  # DLPack cannot describe every tensor
        return None
    return reader(kind) if kind > 0 else None
