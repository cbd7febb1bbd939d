"""Arithmetic that the GPU has instructions, or libdevice has functions, for."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen import narrow_floats
from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.cuda.nvvm import AMPERE, HOPPER
from inbounds.codegen.writer import FunctionBuilder, Operand, literal, word
from inbounds.ir.float_formats import E5M2
from inbounds.ir.types import Scalar, bf16, f8e4m3, f8e5m2, f16, f32

_APPROXIMATED = {"log", "log2", "log10", "sin", "cos", "tan", "pow"}
_LOG2_E = "0x3FF7154760000000"  # rounded to f32
_E5M2_OVERFLOW = "61440.0"  # half-way from the greatest f8e5m2 to 2**16
_REGISTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f"}


class CudaArithmetic(Arithmetic):
    def __init__(self, function: FunctionBuilder, fast_math: bool, capability: int) -> None:
        super().__init__(function, fast_math)
        self.capability = capability

    def math(self, name: str, args: Sequence[Operand]) -> Operand:
        single = args[0].type == "float"
        # libdevice's versions spend time on subnormals.
        if self.fast_math and single and name in ("exp", "exp2"):
            power = args[0] if name == "exp2" else self.f.let("float", f"fmul {args[0]}, {_LOG2_E}")
            return self.instruction("float", "ex2.approx.ftz.f32", power)
        fast = "fast_" if self.fast_math and single and name in _APPROXIMATED else ""
        return self.f.call(args[0].type, f"__nv_{fast}{name}{'f' * single}", *args)

    def sqrt(self, value: Operand) -> Operand:
        if self.fast_math and value.type == "float":
            return self.instruction("float", "sqrt.approx.f32", value)
        return super().sqrt(value)

    def opaque(self, integer: Operand) -> Operand:
        return self.instruction(integer.type, f"mov.b{integer.type[1:]}", integer)

    def multiply_wide(self, a: Operand, b: Operand) -> Operand:
        if not (a.name.startswith("%") and b.name.startswith("%")):
            return super().multiply_wide(a, b)
        # LLVM takes four instructions once it has learned that one factor, but not the other, is positive.
        return self.instruction("i64", "mul.wide.s32", a, b)

    def instruction(self, type: str, name: str, *args: Operand) -> Operand:
        places = ", ".join(f"${n}" for n in range(len(args) + 1))
        registers = ",".join(_REGISTERS[each] for each in (type, *(arg.type for arg in args)))
        call = f'call {type} asm "{name} {places};", "={registers}"({", ".join(map(str, args))})'
        return self.f.let(type, f"{call} nounwind willreturn memory(none)")

    def shift(self, opcode: str, value: Operand, count: Operand) -> Operand:
        if count.type != "i64" or opcode == "ashr" or not count.name.startswith("%"):
            return super().shift(opcode, value, count)
        # LLVM turns the portable form into PTX's clamping shift, and drops the upper half of the count.
        clamped = self.f.resize(self.f.intrinsic("umin", count, word(64)), "i32")
        name = "shl.b" if opcode == "shl" else "shr.u"
        return self.instruction(value.type, name + value.type[1:], value, clamped)

    def permute(self, low: Operand, high: Operand, selector: Operand) -> Operand:
        return self.f.call("i32", "llvm.nvvm.prmt", low, high, self.f.binary("and", selector, 0x7777))

    def cast(self, value: Operand, source: Scalar, to: Scalar) -> Operand:
        if to is not f32 or source.is_float or source.bits not in (8, 16) or not value.name.startswith("%"):
            return super().cast(value, source, to)
        # LLVM would convert from 16 bits, which recent GPUs do at a quarter of the rate.
        return self.instruction(
            "float", "cvt.rn.f32.s32", self.f.resize(value, "i32", signed=source.is_signed)
        )

    def saturate(self, value: Operand, to: Scalar) -> Operand:
        if value.type != "float" or to.bits != 32:  # only these conversions also turn a NaN into 0
            return super().saturate(value, to)
        return self.instruction("i32", f"cvt.rzi.{'s' if to.is_signed else 'u'}32.f32", value)

    def widen(self, bits: Operand, type: Scalar) -> Operand:
        if type is f8e4m3 and self.capability >= HOPPER:
            pair = self.instruction("i32", "cvt.rn.f16x2.e4m3x2", self.f.resize(bits, "i16"))
            bits, type = self.f.resize(pair, "i16"), f16
        if type is not f16:
            return super().widen(bits, type)
        return self.f.convert("fpext", self.f.convert("bitcast", bits, "half"), "float")

    def narrow(self, value: Operand, type: Scalar) -> Operand:
        # Ada has these conversions too, but only from PTX 8.1, which CUDA 12.0 cannot load.
        if type.bits == 8 and self.capability >= HOPPER:
            return self._narrow_to_byte(value, type)
        if type is not f16 and (type is not bf16 or value.type != "float" or self.capability < AMPERE):
            return super().narrow(value, type)
        return self.f.convert(
            "bitcast", self.f.convert("fptrunc", value, "half" if type is f16 else "bfloat"), "i16"
        )

    def _narrow_to_byte(self, value: Operand, type: Scalar) -> Operand:
        """The hardware's conversion, and what it lacks: the sign of a NaN, and the infinities of f8e5m2."""
        f, bits = self.f, narrow_floats.single_bits(self.f, value)
        single, name = f.from_bits(bits, "float"), f"cvt.rn.satfinite.{type.name.removeprefix('f8')}x2.f32"
        result = f.resize(self.instruction("i16", name, literal(f32, 0.0), single), "i32")
        if type is f8e5m2:
            overflows = f.let("i1", f"fcmp oge {f.intrinsic('fabs', single)}, {_E5M2_OVERFLOW}")
            result = f.select(overflows, word(E5M2.overflow, "i32"), result)
        return narrow_floats.with_sign(f, result, bits, type)
