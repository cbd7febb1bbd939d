"""Compiling, caching and loading the runtime's own native code, such as the worker pool and the guards."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from inbounds.codegen.cpu import linker, native
from inbounds.codegen.fast_path import guards
from inbounds.runtime.cache import store

_kept: list[linker.Library] = []

# CPython's calling conventions METH_NOARGS, METH_O and METH_FASTCALL.
NO_ARGUMENTS, ONE_ARGUMENT, FAST_CALL = 0x4, 0x8, 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def load(llvm: str, *names: str) -> list[int]:
    """Returns the addresses of functions of an LLVM module, which stays loaded until the process ends."""
    key = store.key("object", llvm, native.target())
    entry = store.fetch(key, lambda: store.CacheEntry(None, native.compile_object(llvm, level=1)))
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
        """Returns a builtin that passes `first` to the function before its own arguments."""
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(self), first, None)
        return made


def load_methods(llvm: str, **conventions: int) -> dict[str, Method]:
    """Loads functions of an LLVM module as CPython methods. Each keyword gives one's calling convention."""
    addresses = zip(conventions.items(), load(llvm, *conventions), strict=True)
    return {name: Method(name, address, convention) for (name, convention), address in addresses}


@functools.cache
def _guard_methods() -> dict[str, Method]:
    return load_methods(guards.source(), read_arrays=FAST_CALL, bindings_hold=NO_ARGUMENTS)


def guard(name: str, records: Iterable[Sequence[int]], named: Iterable[object]) -> Callable[..., Any]:
    """Binds a function of `codegen/fast_path/guards.py` to an argument block, which is made of `records`.

    The result keeps alive the objects in `named`, whose addresses the argument block holds.
    """
    words = [word for record in records for word in record]
    return _guard_methods()[name].bind((struct.pack(f"{len(words)}Q", *words), *named))
