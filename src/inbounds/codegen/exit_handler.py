"""A handler for the C library's `on_exit`, which runs after Python has finished and is told the status."""

from __future__ import annotations

from inbounds.codegen.writer import FunctionBuilder, Module, word


def source() -> str:
    """`fail_if_set(status, word)` turns a status of 0 into 1 if the 64-bit word at an address is not 0.

    When a handler calls `exit`, glibc goes on with the remaining handlers and flushes the C streams.
    """
    module = Module()
    f = FunctionBuilder(module, "fail_if_set")
    status, address = f.parameter("i32"), f.parameter("ptr")
    is_success = f.compare("eq", f.binary("and", status, 0xFF), 0)
    with f.when(f.binary("and", is_success, f.compare("ne", f.load("i64", address), 0))):
        f.call("void", "exit", word(1, "i32"))
    f.do("ret void")
    f.finish(prefix="")
    return str(module)
