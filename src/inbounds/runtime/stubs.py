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

_ONE_ARGUMENT, _FAST_CALL = 0x8, 0x80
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
def _definitions() -> list[_MethodDef]:
    launch, read = objects.load(launcher.source(), "launch", "read_tensor")
    made = [_MethodDef(b"launch", launch, _FAST_CALL), _MethodDef(b"read_tensor", read, _ONE_ARGUMENT)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))  # builtins point at these until the process is gone
    return made


def launch(plan: list[int], formats: str) -> Callable[..., int]:
    bound = struct.pack(f"{launcher.PLAN_WORDS}Q", *plan) + formats.encode()
    made: Callable[..., int] = _new_builtin(ctypes.addressof(_definitions()[0]), bound, None)
    return made


def tensor_reader(like: Any) -> Any:
    """For tensors of this one's kind. None if it is unusual, or its library lacks DLPack's C interface."""
    if not (address := dlpack.exchange_reader(type(like))):
        return None

    def reader(kind: int) -> Any:
        return _new_builtin(ctypes.addressof(_definitions()[1]), struct.pack("Qq", address, kind), None)

    try:
        kind = reader(0)(like)
    except (BufferError, RuntimeError):  # DLPack cannot describe every tensor
        return None
    return reader(kind) if kind > 0 else None
