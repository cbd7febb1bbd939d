"""The launch path's native functions, as Python builtins."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, ModuleType
from typing import Any

from inbounds.codegen.fast_path import cuda_launch, guards
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.cache import native_code

# The two modules are compiled apart, since a kernel's first launch needs no guards.
_CONVENTIONS = {
    cuda_launch: {"launch": native_code.FAST_CALL, "replay": native_code.ONE_ARGUMENT},
    guards: {"read_arrays": native_code.FAST_CALL, "bindings_hold": native_code.NO_ARGUMENTS},
}
# In the order of a plan's words, after the function that launches.
_DRIVER_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamIsCapturing")
_function_of, _flags_of = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object)((f"PyCFunction_Get{name}", ctypes.pythonapi))
    for name, result in (("Function", ctypes.c_void_p), ("Flags", ctypes.c_int))
)


@functools.cache
def _methods(module: ModuleType) -> dict[str, native_code.Method]:
    conventions = _CONVENTIONS[module]
    addresses = zip(conventions.items(), native_code.load(module.source(), *conventions), strict=True)
    return {name: native_code.Method(name, address, convention) for (name, convention), address in addresses}


def _builtin(module: ModuleType, name: str, plan: object) -> Callable[..., Any]:
    return _methods(module)[name].bind(plan)


def plan_for(gpu: Gpu, driver_function: str, handle: Any, despite_capture: bool) -> list[int]:
    """The words with which a plan starts."""
    plan = [*map(gpu.address_of, (driver_function, *_DRIVER_FUNCTIONS)), int(gpu.context), int(handle)]
    if despite_capture:
        plan[cuda_launch.IS_CAPTURING] = 0
    return plan


def launch(plan: list[int], formats: str) -> Callable[..., int]:
    return _builtin(
        cuda_launch, "launch", struct.pack(f"{cuda_launch.PLAN_WORDS}Q", *plan) + formats.encode()
    )


def replay(gpu: Gpu, graph: Any) -> Callable[[int], int]:
    """A function of the stream, which gives the driver's status."""
    plan = plan_for(gpu, "cuGraphLaunch", graph, despite_capture=True)
    return _builtin(cuda_launch, "replay", struct.pack(f"{len(plan)}Q", *plan))


def c_function(method: object) -> int:
    """The address of the C function behind a bound method, or 0 unless it has one without arguments."""
    is_plain = type(method) is BuiltinMethodType and _flags_of(method) == native_code.NO_ARGUMENTS
    return _function_of(method) if is_plain else 0


def guard(name: str, records: Iterable[Sequence[int]], named: Iterable[object]) -> Callable[..., Any]:
    """A function of `codegen/fast_path/guards.py`. It keeps alive the objects that its plan names."""
    words = [word for record in records for word in record]
    return _builtin(guards, name, (struct.pack(f"{len(words)}Q", *words), *named))
