"""The guards of the launch fast path, as one native module of CPython builtins.

Each builtin is bound to a tuple. Its first item is the argument block, a `bytes` of 64-bit words. Its other
items keep alive the objects whose addresses the argument block holds.
"""

from __future__ import annotations

from inbounds.codegen.fast_path import array_guard, binding_guard
from inbounds.codegen.writer import Module


def source() -> str:
    """The LLVM text of `read_arrays` and `bindings_hold`."""
    module = Module()
    array_guard.write(module)
    binding_guard.write(module)
    return str(module)
