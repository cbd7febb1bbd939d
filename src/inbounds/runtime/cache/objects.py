"""Native code that is not a kernel's, such as the worker pool's."""

from __future__ import annotations

from inbounds.codegen.cpu import native
from inbounds.runtime.cache import store


def load(llvm: str, *names: str) -> list[int]:
    """The addresses of some functions of a module."""
    key = store.key("object", llvm, native.target())
    entry = store.fetch(key, lambda: store.Entry(None, native.compile_object(llvm, level=1)))
    return native.load(entry.code, *names)
