"""Arithmetic that the GPU has instructions, or libdevice has functions, for."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen import narrow_floats
from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.cuda.nvvm import AMPERE, CONSTRAINTS, HOPPER
from inbounds.codegen.writer import FunctionBuilder, Operand, literal, suffix, word
from inbounds.ir import nodes as ir
from inbounds.ir.float_formats import E5M2
from inbounds.ir.ops import Opcode
from inbounds.ir.types import NARROW_FLOATS, Scalar, bf16, f8e4m3, f8e5m2, f16, f32, u32

_APPROXIMATED = {"log", "log2", "log10", "sin", "cos", "tan", "pow"}
_LOG2_E = "0x3FF7154760000000"  # rounded to f32
_E5M2_OVERFLOW = "61440.0"  # half-way from the greatest f8e5m2 to 2**16


class CudaArithmetic(Arithmetic):
    def __init__(self, function: FunctionBuilder, fast_math: bool, capability: int) -> None:
        super().__init__(function, fast_math)
        self.capability = capability
        # What some results were made from, so that their users can take that instead.
        self.radicands: dict[Operand, Operand] = {}
        self.unrounded: dict[Operand, Operand] = {}  # For whole numbers, and for narrow floats.

    def floating(self, op: ir.Op, args: Sequence[Operand]) -> Operand:
        is_approximate = self.fast_math and args[0].type == "float"
        if op.code is Opcode.DIV and is_approximate and not isinstance(op.args[1], ir.Const):
            return self._fast_quotient(args)
        result = super().floating(op, args)
        if op.attribute in ("floor", "ceil", "trunc", "rint"):
            self.unrounded[result] = args[0]
        return result

    def _fast_quotient(self, args: Sequence[Operand]) -> Operand:
        if args[1] in self.radicands:
            reciprocal = self.instruction("float", "rsqrt.approx.ftz.f32", self.radicands[args[1]])
        else:
            reciprocal = self.instruction("float", "rcp.approx.ftz.f32", args[1])
        return self.f.binary(f"fmul {self.flags}", args[0], reciprocal)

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
            root = self.instruction("float", "sqrt.approx.f32", value)
            self.radicands[root] = value
            return root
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
        registers = ",".join(CONSTRAINTS[each] for each in (type, *(arg.type for arg in args)))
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
        if source is f32 and to in NARROW_FLOATS:
            result = self.narrow(value, to)
            self.unrounded[result] = value
            return result
        if (
            to is not f32
            or source.is_float
            or source.bits not in (8, 16, 32)
            or not value.name.startswith("%")
        ):
            return super().cast(value, source, to)
        # LLVM may convert from 16 or 64 bits instead, which recent GPUs do at a quarter of the rate.
        name = f"cvt.rn.f32.{'u' if source is u32 else 's'}32"
        return self.instruction("float", name, self.f.resize(value, "i32", signed=source.is_signed))

    def saturate(self, value: Operand, to: Scalar) -> Operand:
        if to.bits < 32:
            return super().saturate(value, to)
        name = f"cvt.rzi.{'s' if to.is_signed else 'u'}{to.bits}.{suffix(value.type)}"
        clamped = self.instruction(f"i{to.bits}", name, value)
        if value.type == "float" and to.bits == 32:  # Only these conversions also turn a NaN into 0.
            return clamped
        return self.f.select(
            self.f.let("i1", f"fcmp ord {self.unrounded.get(value, value)}, 0.0"), clamped, 0
        )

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

    def packed(self, values: Sequence[Operand], type: Scalar) -> list[Operand] | None:
        """Narrow floats in 32-bit words, rounded two at a time, if all of them come from an f32."""
        count, oldest = 32 // type.bits, HOPPER if type.bits == 8 else AMPERE
        if self.capability < oldest or len(values) % count or not all(v in self.unrounded for v in values):
            return None
        singles = [self.unrounded[value] for value in values]
        groups = [singles[start : start + count] for start in range(0, len(singles), count)]
        if type.bits == 8:
            return [self._four_bytes(group, type) for group in groups]
        return [self.instruction("i32", f"cvt.rn.{type.name}x2.f32", high, low) for low, high in groups]

    def _four_bytes(self, singles: Sequence[Operand], type: Scalar) -> Operand:
        """What `_narrow_to_byte` gives for each of four numbers."""
        f, pairs = self.f, (singles[:2], singles[2:])
        halves = [f.resize(self._two_bytes(low, high, type), "i32") for low, high in pairs]
        tops = [self.permute(f.to_bits(a, "i32"), f.to_bits(b, "i32"), word(0x73, "i32")) for a, b in pairs]
        result, signs = (self.permute(low, high, word(0x5410, "i32")) for low, high in (halves, tops))
        for place, single in enumerate(singles if type is f8e5m2 else ()):
            # Infinity follows the greatest number.
            result = f.binary(
                "add", result, f.select(self._overflows(single), word(1 << 8 * place, "i32"), 0)
            )
        return f.binary("or", result, f.binary("and", signs, 0x80808080))

    def _two_bytes(self, low: Operand, high: Operand, type: Scalar) -> Operand:
        return self.instruction("i16", f"cvt.rn.satfinite.{type.name.removeprefix('f8')}x2.f32", high, low)

    def _overflows(self, single: Operand) -> Operand:
        return self.f.let("i1", f"fcmp oge {self.f.intrinsic('fabs', single)}, {_E5M2_OVERFLOW}")

    def _narrow_to_byte(self, value: Operand, type: Scalar) -> Operand:
        """The hardware's conversion, and what it lacks: the sign of a NaN, and the infinities of f8e5m2."""
        f, bits = self.f, narrow_floats.single_bits(self.f, value)
        single = f.from_bits(bits, "float")
        result = f.resize(self._two_bytes(single, literal(f32, 0.0), type), "i32")
        if type is f8e5m2:
            result = f.select(self._overflows(single), word(E5M2.overflow, "i32"), result)
        return narrow_floats.with_sign(f, result, bits, type)
