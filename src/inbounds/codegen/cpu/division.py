"""Division by a variable, hidden from LLVM until its loops are vectorised.

LLVM 22 takes the address of a masked vector access from the first lane. If a division under the same mask
goes into that address, a first lane that is switched off has none, and the access goes anywhere. So the
optimiser sees a call that it may move out of conditions and loops, and the body is put in afterwards.
"""

from __future__ import annotations

import functools

from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word

PREFIX = "inbounds.divide"


class CpuArithmetic(Arithmetic):
    def divide(self, opcode: str, a: Operand, b: Operand) -> Operand:
        if not b.name.startswith("%"):
            return super().divide(opcode, a, b)
        name = f"{PREFIX}.{opcode}.{a.type}"
        return self.f.call(a.type, name, a, b, attributes="speculatable willreturn memory(none)")


@functools.cache
def bodies() -> str:
    """The LLVM text of the division functions. They may be speculated, so no operand makes them trap."""
    module = Module()
    for opcode in ("udiv", "urem", "sdiv"):
        for type in ("i8", "i16", "i32", "i64"):
            f = FunctionBuilder(module, f"{PREFIX}.{opcode}.{type}")
            a, b = f.parameter(type), f.let(type, f"freeze {f.parameter(type)}")
            traps = f.compare("ule", f.binary("add", b, 1), 1) if opcode == "sdiv" else f.compare("eq", b, 0)
            f.do(f"ret {f.binary(opcode, a, f.select(traps, word(1, type), b))}")
            f.finish(type, "linkonce_odr", "alwaysinline")
    return str(module)
