"""Lowers arithmetic to LLVM.

No result is poison or undefined unless a proof rules that case out, since LLVM could then delete a check.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen import narrow_floats
from inbounds.codegen.writer import FunctionBuilder, Operand, scalar_type, suffix, word
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import COMPARISONS, PROVED, Opcode
from inbounds.ir.types import NARROW_FLOATS, Scalar, f16

_INTEGER = {
    Opcode.ADD: "add",
    Opcode.SUB: "sub",
    Opcode.MUL: "mul",
    Opcode.AND: "and",
    Opcode.OR: "or",
    Opcode.XOR: "xor",
}
_FLOAT = {Opcode.ADD: "fadd", Opcode.SUB: "fsub", Opcode.MUL: "fmul", Opcode.DIV: "fdiv"}
_FLOAT_PREDICATES = {Opcode.EQ: "oeq", Opcode.NE: "une", Opcode.LT: "olt", Opcode.LE: "ole"}
_COUNTS = {Opcode.CLZ: "ctlz", Opcode.CTZ: "cttz", Opcode.POPCOUNT: "ctpop"}
_INTRINSICS = {
    Opcode.BIT_REVERSE: "bitreverse",
    Opcode.FUNNEL_LEFT: "fshl",
    Opcode.FUNNEL_RIGHT: "fshr",
    Opcode.FMA: "fma",
}
# These functions are exact, and every target has instructions for them.
_EXACT_MATH = {"fabs", "floor", "ceil", "trunc", "rint", "copysign"}
# The fast-math flags. `nnan` and `ninf` are left out, because they make poison.
_FAST = "reassoc contract arcp afn nsz"


class Arithmetic:
    """Portable lowerings. A target overrides those that it has instructions or a library for."""

    def __init__(self, function: FunctionBuilder, fast_math: bool) -> None:
        self.f, self.fast_math = function, fast_math
        self.flags = _FAST if fast_math else ""

    def opaque(self, integer: Operand) -> Operand:
        """The same integer behind an optimisation barrier, so that LLVM knows nothing of it.

        It costs no code.
        """
        call = f'call {integer.type} asm "", "=r,0"({integer}) nounwind willreturn memory(none)'
        return self.f.let(integer.type, call)

    def lower(self, op: ir.Op, args: Sequence[Operand]) -> Operand:
        f, code, type = self.f, op.code, op.args[0].type
        match code:
            case Opcode.SELECT:
                return f.select(*args)
            case Opcode.CAST:
                return self.cast(args[0], type, op.results[0].type)
            case Opcode.BIT_CAST:
                return f.convert("bitcast", args[0], scalar_type(op.results[0].type))
            case _ if code in _INTRINSICS:
                return f.intrinsic(_INTRINSICS[code], *args)
            case _ if type.is_float:
                return self.floating(op, args)
        return self.integer(op, args, "s" if type.is_signed else "u")

    def integer(self, op: ir.Op, args: Sequence[Operand], sign: str) -> Operand:
        f, code, a, b = self.f, op.code, args[0], args[-1]
        if code in _INTEGER:
            return f.binary(_INTEGER[code] + f" n{sign}w" * (op.attribute == PROVED), a, b)
        if code is Opcode.MUL_WIDE:
            return self.multiply_wide(a, b)
        if code in COMPARISONS:
            return f.compare((sign if code in (Opcode.LT, Opcode.LE) else "") + code.name.lower(), a, b)
        if code in (Opcode.MIN, Opcode.MAX):
            return f.intrinsic(sign + code.name.lower(), a, b)
        if code in _COUNTS:
            zero_is_defined = () if code is Opcode.POPCOUNT else (word(0, "i1"),)
            return f.resize(f.intrinsic(_COUNTS[code], a, *zero_is_defined), "i32")
        if code in (Opcode.SHL, Opcode.SHR):
            opcode = "shl" if code is Opcode.SHL else "ashr" if sign == "s" else "lshr"
            if op.attribute == PROVED:
                return f.binary(opcode, a, f.resize(b, a.type))
            return self.shift(opcode, a, b)
        if code is Opcode.BYTE_PERMUTE:
            return self.permute(*args)
        if sign == "u":
            return self.divide("udiv" if code is Opcode.FLOORDIV else "urem", a, b)
        return self.floored(a, b, constant(op.args[1]))[code is Opcode.MOD]

    def divide(self, opcode: str, a: Operand, b: Operand) -> Operand:
        return self.f.binary(opcode, a, b)

    def multiply_wide(self, a: Operand, b: Operand) -> Operand:
        return self.f.binary("mul nsw", self.f.resize(a, "i64", True), self.f.resize(b, "i64", True))

    def shift(self, opcode: str, value: Operand, count: Operand) -> Operand:
        f, bits = self.f, int(value.type[1:])
        if opcode == "ashr":
            clamped = f.intrinsic("umin", count, word(bits - 1, count.type))
            return f.binary(opcode, value, f.resize(clamped, value.type))
        return f.select(
            f.compare("ult", count, bits), f.binary(opcode, value, f.resize(count, value.type)), 0
        )

    def floored(self, a: Operand, b: Operand, divisor: int | None) -> tuple[Operand, Operand]:
        """Python's signed quotient and remainder."""
        f = self.f
        if divisor is not None and divisor > 0:
            if divisor.bit_count() == 1:
                return f.binary("ashr", a, divisor.bit_length() - 1), f.binary("and", a, divisor - 1)
            sign = f.binary("ashr", a, int(a.type[1:]) - 1)  # floor(a / d) is ~(~a / d) for a negative a
            quotient = f.binary("xor", f.binary("udiv", f.binary("xor", a, sign), b), sign)
        else:
            overflows = f.compare("eq", b, -1)
            truncated = self.divide("sdiv", a, f.select(overflows, word(1, b.type), b))
            truncated = f.select(overflows, f.binary("sub", word(0, a.type), a), truncated)
            rest = f.binary("sub", a, f.binary("mul", truncated, b))
            too_high = f.binary(
                "and", f.compare("ne", rest, 0), f.compare("slt", f.binary("xor", rest, b), 0)
            )
            quotient = f.binary("sub", truncated, f.resize(too_high, a.type))
        return quotient, f.binary("sub", a, f.binary("mul", quotient, b))

    def permute(self, low: Operand, high: Operand, selector: Operand) -> Operand:
        f, result = self.f, word(0, "i32")
        both = f.binary("or", f.binary("shl", f.resize(high, "i64"), 32), f.resize(low, "i64"))
        for byte in range(4):
            source = f.binary("shl", f.binary("and", f.binary("lshr", selector, 4 * byte), 7), 3)
            picked = f.binary("and", f.resize(f.binary("lshr", both, f.resize(source, "i64")), "i32"), 0xFF)
            result = f.binary("or", result, f.binary("shl", picked, 8 * byte))
        return result

    def floating(self, op: ir.Op, args: Sequence[Operand]) -> Operand:
        f, code = self.f, op.code
        if code in _FLOAT:
            return f.binary(f"{_FLOAT[code]} {self.flags}", *args)
        if code in COMPARISONS:
            return self.frozen(f.let("i1", f"fcmp {_FLOAT_PREDICATES[code]} {args[0]}, {args[1].name}"))
        if code is Opcode.NEG:
            return f.let(args[0].type, f"fneg {args[0]}")
        if op.attribute in ("fmin", "fmax"):
            return f.intrinsic(f"{op.attribute[1:]}num", *args)
        if op.attribute == "sqrt":
            return self.sqrt(args[0])
        return (
            f.intrinsic(op.attribute, *args) if op.attribute in _EXACT_MATH else self.math(op.attribute, args)
        )

    def sqrt(self, value: Operand) -> Operand:
        return self.f.intrinsic("sqrt", value)

    def frozen(self, value: Operand) -> Operand:
        """Freezes a value under fast math, which lets two copies of a computation differ.

        A check and its access must see the same result.
        """
        return self.f.let(value.type, f"freeze {value}") if self.fast_math else value

    def math(self, name: str, args: Sequence[Operand]) -> Operand:
        return self.f.call(
            args[0].type, name + "f" * (args[0].type == "float"), *args, attributes="memory(none)"
        )

    def cast(self, value: Operand, source: Scalar, to: Scalar) -> Operand:
        f, type = self.f, scalar_type(to)
        if source in NARROW_FLOATS:
            return self.widen(value, source)
        if to in NARROW_FLOATS:
            return self.narrow(value, to)
        if not source.is_float:
            if to.is_float:
                return f.convert("sitofp" if source.is_signed else "uitofp", value, type)
            return f.resize(value, type, source.is_signed)
        if to.is_float:
            return f.convert("fpext" if to.bits > source.bits else "fptrunc", value, type)
        return self.frozen(self.saturate(value, to))

    def saturate(self, value: Operand, to: Scalar) -> Operand:
        type = scalar_type(to)
        return self.f.call(
            type, f"llvm.fpto{'s' if to.is_signed else 'u'}i.sat.{type}.{suffix(value.type)}", value
        )

    def widen(self, bits: Operand, type: Scalar) -> Operand:
        """The f32 that a narrow float equals."""
        if type.bits == 8:
            return narrow_floats.widen_byte(self.f, bits, type, lambda half: self.widen(half, f16))
        return narrow_floats.widen_half(self.f, bits, type)

    def narrow(self, value: Operand, type: Scalar) -> Operand:
        """The narrow float nearest to an f32 or f64."""
        return narrow_floats.narrow(self.f, value, type)
