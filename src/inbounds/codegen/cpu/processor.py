"""Instructions that differ between x86-64 and AArch64."""

from __future__ import annotations

import platform

from inbounds.codegen.writer import FunctionBuilder, Operand, word

# The SSE control word and, above it, that of the x87: round to nearest, keep denormals, and trap on nothing.
_STANDARD_X86_MODE = 0x037F << 32 | 0x1F80


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def pause(f: FunctionBuilder) -> None:
    """Tells the processor that this thread is spinning."""
    if _is_x86():
        f.call("void", "llvm.x86.sse2.pause")
    else:
        f.call("void", "llvm.aarch64.isb", word(15, "i32"))


def standard_float_mode() -> Operand:
    return word(_STANDARD_X86_MODE if _is_x86() else 0)


def float_mode(f: FunctionBuilder) -> Operand:
    """Reads this thread's floating-point mode."""
    if not _is_x86():
        return f.call("i64", "llvm.aarch64.get.fpcr")
    words = f.allocate("i64")
    _assemble(f, "stmxcsr ($0); fnstcw 4($0)", words)
    return f.let("i64", f"freeze {f.load('i64', words)}")


def set_float_mode(f: FunctionBuilder, mode: Operand) -> None:
    if not _is_x86():
        f.call("void", "llvm.aarch64.set.fpcr", mode)
        return
    words = f.allocate("i64")
    f.store(mode, words)
    _assemble(f, "ldmxcsr ($0); fldcw 4($0)", words)


def _assemble(f: FunctionBuilder, instructions: str, address: Operand) -> None:
    f.do(f'call void asm sideeffect "{instructions}", "r,~{{memory}}"({address})')
