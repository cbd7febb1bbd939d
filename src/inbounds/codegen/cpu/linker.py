"""Loading object files into this process, and unloading them."""

from __future__ import annotations

import hashlib
import itertools
import weakref
from typing import Any

from inbounds.codegen import llvm

# A JIT keeps 11 kB for each library that it has ever linked, and a new one takes a millisecond and 100 kB.
# So each links only this many. LLVM frees it along with the last of them.
_LIBRARIES_PER_JIT = 32

_numbers = itertools.count()
_jit: Any = None


class Library:
    """Loaded code, which is unloaded when this object is dropped. Whoever may run it must hold the object."""

    def __init__(self, tracker: Any, names: tuple[str, ...]) -> None:
        self.addresses: list[int] = [tracker[name] for name in names]
        weakref.finalize(self, llvm.drop, tracker).atexit = False  # A daemon thread may still be running it.


_libraries: weakref.WeakValueDictionary[tuple[bytes, tuple[str, ...]], Library] = (
    weakref.WeakValueDictionary()
)


def load(code: bytes, *names: str) -> Library:
    """Loads an object file, and looks up the named symbols. Identical loads share one `Library`."""
    global _jit
    key = hashlib.sha256(code).digest(), names
    with llvm.session() as binding:
        if library := _libraries.get(key):
            return library
        number = next(_numbers)
        if _jit is None or number % _LIBRARIES_PER_JIT == 0:
            _jit = binding.create_lljit_compiler()
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        library = _libraries[key] = Library(builder.link(_jit, f"library{number}"), names)
        return library
