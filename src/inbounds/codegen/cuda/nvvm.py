"""The basics of LLVM's NVPTX target: architectures, address spaces, special registers and `exit`."""

from __future__ import annotations

from inbounds.codegen.writer import FunctionBuilder, Operand

AMPERE, HOPPER = 80, 90  # compute capabilities
GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}  # for inline PTX
VECTOR_REDUCTION = "red.relaxed.gpu.global.add.v"  # The start of the instructions that need PTX 8.1.
# A multiprocessor's registers. They are in four parts, and each part allocates a multiple of 8 registers to
# each thread of its warps.
REGISTER_FILE = 1 << 16
MOST_REGISTERS = 255  # of a thread

# The most shared memory that a block may have, in KiB, where that differs from the usual.
_SHARED_KIB, _USUAL_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}, 99


def shared_limit(capability: int) -> int:
    return _SHARED_KIB.get(capability, _USUAL_SHARED_KIB) << 10


def special_register(f: FunctionBuilder, register: str, axis: int) -> Operand:
    """Reads one axis of a register such as `tid` or `ctaid`, as an i64."""
    return f.resize(f.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.{'xyz'[axis]}"), "i64")


def end_thread(f: FunctionBuilder) -> None:
    """Exits the thread. Barriers and warp operations do not wait for a thread that has exited."""
    f.do('call void asm sideeffect "exit;", "~{memory}"() noreturn nounwind')
    f.do("unreachable")
