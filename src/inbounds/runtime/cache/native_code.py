"""Native code that is not a kernel's, such as the worker pool's."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from inbounds.codegen.cpu import linker, native
from inbounds.runtime.cache import store

_kept: list[linker.Library] = []

# CPython's calling conventions METH_NOARGS, METH_O and METH_FASTCALL.
NO_ARGUMENTS, ONE_ARGUMENT, FAST_CALL = 0x4, 0x8, 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def load(llvm: str, *names: str) -> list[int]:
    """The addresses of some functions of a module, which stays loaded until the process ends."""
    key = store.key("object", llvm, native.target())
    entry = store.fetch(key, lambda: store.Entry(None, native.compile_object(llvm, level=1)))
    _kept.append(library := linker.load(entry.code, *names))
    return library.addresses


class Method(ctypes.Structure):
    """A `PyMethodDef`. Calling a builtin costs a tenth of a call through ctypes."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("convention", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )

    def __init__(self, name: str, address: int, convention: int) -> None:
        super().__init__(name.encode(), address, convention)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Builtins point at it until the process is gone.

    def bind(self, first: object) -> Callable[..., Any]:
        """A builtin that passes `first` before its own arguments."""
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(self), first, None)
        return made
