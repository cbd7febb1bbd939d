"""The launch path's native functions, as Python builtins."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, ModuleType
from typing import Any

from inbounds.codegen import guards, launcher
from inbounds.runtime.cache import objects
from inbounds.runtime.cuda.driver import Gpu

_NO_ARGUMENTS, _ONE_ARGUMENT, _FAST_CALL = 0x4, 0x8, 0x80
# The two modules are compiled apart, since a kernel's first launch needs no guards.
_CONVENTIONS = {
    launcher: {"launch": _FAST_CALL, "replay": _ONE_ARGUMENT},
    guards: {"read_arrays": _FAST_CALL, "bindings_hold": _NO_ARGUMENTS},
}
# In the order of a plan's words, after the function that launches.
_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing")
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_function_of, _flags_of = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object)((f"PyCFunction_Get{name}", ctypes.pythonapi))
    for name, result in (("Function", ctypes.c_void_p), ("Flags", ctypes.c_int))
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definitions(module: ModuleType) -> dict[str, _MethodDef]:
    conventions = _CONVENTIONS[module]
    addresses = zip(conventions.items(), objects.load(module.source(), *conventions), strict=True)
    made = {name: _MethodDef(name.encode(), address, flags) for (name, flags), address in addresses}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))  # builtins point at these until the process is gone
    return made


def _builtin(module: ModuleType, name: str, plan: object) -> Callable[..., Any]:
    made: Callable[..., Any] = _new_builtin(ctypes.addressof(_definitions(module)[name]), plan, None)
    return made


def plan_for(gpu: Gpu, driver_function: str, handle: Any, despite_capture: bool) -> list[int]:
    """The words with which a plan starts."""
    plan = [*map(gpu.address_of, (driver_function, *_DRIVER_FUNCTIONS)), int(gpu.context), int(handle)]
    if despite_capture:
        plan[launcher.IS_CAPTURING] = 0
    return plan


def launch(plan: list[int], formats: str) -> Callable[..., int]:
    return _builtin(launcher, "launch", struct.pack(f"{launcher.PLAN_WORDS}Q", *plan) + formats.encode())


def replay(gpu: Gpu, graph: Any) -> Callable[[int], int]:
    """A function of the stream, which gives the driver's status."""
    plan = plan_for(gpu, "cuGraphLaunch", graph, despite_capture=True)
    return _builtin(launcher, "replay", struct.pack(f"{len(plan)}Q", *plan))


def c_function(method: object) -> int:
    """The address of the C function behind a bound method, or 0 unless it has one without arguments."""
    is_plain = type(method) is BuiltinMethodType and _flags_of(method) == _NO_ARGUMENTS
    return _function_of(method) if is_plain else 0


def guard(name: str, records: Iterable[Sequence[int]], named: Iterable[object]) -> Callable[..., Any]:
    """A function of `codegen/guards.py`. It keeps alive the objects that its plan's records name."""
    words = [word for record in records for word in record]
    return _builtin(guards, name, (struct.pack(f"{len(words)}Q", *words), *named))
