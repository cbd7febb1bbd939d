"""Arithmetic that the GPU has instructions, or libdevice has functions, for."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.writer import Operand, word
from inbounds.ir.types import Scalar, f16

_APPROXIMATED = {"exp", "log", "log2", "log10", "sin", "cos", "tan", "pow"}


class CudaArithmetic(Arithmetic):
    def math(self, name: str, args: Sequence[Operand]) -> Operand:
        single = args[0].type == "float"
        fast = "fast_" if self.fast_math and single and name in _APPROXIMATED else ""
        return self.f.call(args[0].type, f"__nv_{fast}{name}{'f' * single}", *args)

    def shift(self, opcode: str, value: Operand, count: Operand) -> Operand:
        if count.type != "i64" or opcode == "ashr" or not count.name.startswith("%"):
            return super().shift(opcode, value, count)
        # LLVM turns the portable form into PTX's clamping shift, and drops the upper half of the count.
        clamped = self.f.resize(self.f.intrinsic("umin", count, word(64)), "i32")
        name, register = "shl.b" if opcode == "shl" else "shr.u", "l" if value.type == "i64" else "r"
        code = f'"{name}{value.type[1:]} $0, $1, $2;", "={register},{register},r"'
        return self.f.let(
            value.type, f"call {value.type} asm {code}({value}, {clamped}) nounwind memory(none)"
        )

    def permute(self, low: Operand, high: Operand, selector: Operand) -> Operand:
        return self.f.call("i32", "llvm.nvvm.prmt", low, high, self.f.binary("and", selector, 0x7777))

    def saturate(self, value: Operand, to: Scalar) -> Operand:
        if value.type != "float" or to.bits != 32:  # only these conversions also turn a NaN into 0
            return super().saturate(value, to)
        instruction = f"cvt.rzi.{'s' if to.is_signed else 'u'}32.f32 $0, $1;"
        return self.f.let("i32", f'call i32 asm "{instruction}", "=r,f"({value}) nounwind memory(none)')

    def from_half(self, bits: Operand, type: Scalar) -> Operand:
        if type is not f16:
            return super().from_half(bits, type)
        return self.f.convert("fpext", self.f.convert("bitcast", bits, "half"), "float")

    def to_half(self, value: Operand, type: Scalar) -> Operand:
        if type is not f16:
            return super().to_half(value, type)
        return self.f.convert("bitcast", self.f.convert("fptrunc", value, "half"), "i16")
