"""Rewrites arithmetic so that each operation is an instruction with the IR's meaning, or a routine's call."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.codegen.vulkan.loops import PlainLoops
from inbounds.codegen.vulkan.rewriter import UNFUSED, Rewriter, refusal
from inbounds.codegen.vulkan.routines import (
    conversions,
    doubles,
    exponentials,
    formats,
    integers,
    rounding,
    special,
    trigonometry,
)
from inbounds.codegen.vulkan.routines.translation import translate_routine
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.folding import constant
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, Scalar, boolean, f16, f32, f64, i32, i64, u32, u64

_INTEGER_ROUTINES = {
    Opcode.FUNNEL_LEFT: integers.funnel_left,
    Opcode.FUNNEL_RIGHT: integers.funnel_right,
    Opcode.BYTE_PERMUTE: integers.byte_permute,
}
_WIDE_ROUTINES = {
    Opcode.CLZ: integers.wide_clz,
    Opcode.CTZ: integers.wide_ctz,
    Opcode.POPCOUNT: integers.wide_popcount,
    Opcode.BIT_REVERSE: integers.wide_bit_reverse,
}
_LOGICAL = {Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.EQ, Opcode.NE}
_TO_WHOLE = {"floor", "ceil", "trunc", "rint"}
# Under fast math, these are the device's own in f32.
_APPROXIMATED = {Opcode.DIV, "sqrt", "exp", "exp2", "log", "log2"}
# The routines for a device that does not fuse `fma`, and for one that does.
_ROUNDED: dict[Any, tuple[Callable[..., Any], ...]] = {
    Opcode.DIV: (rounding.divide, rounding.fused_divide),
    "sqrt": (rounding.sqrt, rounding.fused_sqrt),
}
_DOUBLES: dict[Any, Callable[..., Any]] = {
    Opcode.ADD: doubles.add,
    Opcode.SUB: doubles.subtract,
    Opcode.MUL: doubles.multiply,
    Opcode.DIV: doubles.divide,
    Opcode.FMA: rounding.fused_multiply_add,
    Opcode.EQ: doubles.equal,
    Opcode.NE: doubles.not_equal,
    Opcode.LT: doubles.less,
    Opcode.LE: doubles.less_or_equal,
    "rint": rounding.rint,
    **{name: getattr(doubles, name) for name in ("sqrt", "fmin", "fmax", "trunc", "floor", "ceil")},
}
_MATH: dict[Any, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (exponentials, trigonometry, special)
    for name in ops.MATH_FUNCTIONS
    if hasattr(module, name)
}


class Floats(enum.IntEnum):
    """How much of a program's float arithmetic must be exact. `routines` says what its own may assume."""

    NONE, QUOTIENTS, ALL = range(3)


@functools.cache
def _routine(
    function: Callable[..., Any],
    types: tuple[Scalar, ...],
    constants: tuple[Any, ...],
    result: Scalar,
    device: DeviceProperties,
) -> ir.Program:
    program = PlainLoops(translate_routine(function, types, constants, result)).program()
    exact = Floats.NONE if function.__module__ == rounding.__name__ else Floats.QUOTIENTS
    return Arithmetic(program, device, exact).program()


class Arithmetic(Rewriter):
    def __init__(self, original: ir.Program, device: DeviceProperties, exact: Floats = Floats.ALL) -> None:
        super().__init__(original)
        self.device, self.exact = device, exact

    def operation(self, op: ir.Op) -> None:
        result = None
        if op.code is Opcode.CAST:
            result = self.conversion(self.get(op.args[0]), op.results[0].type)
        elif op.code in ops.ARITHMETIC and op.code not in (Opcode.SELECT, Opcode.BIT_CAST):
            result = (self.floating if op.args[0].type.is_float else self.integer)(op, self.all(op.args))
        if result is None:
            super().operation(op)
        else:
            self.copies[op.results[0]] = result

    def apply(
        self, function: Callable[..., Any], *args: ir.Value, result: Scalar | None = None, given: Any = None
    ) -> ir.Value:
        """Calls a routine. `given` is a last argument, which is compiled into it."""
        types, constants = tuple(arg.type for arg in args), () if given is None else (given,)
        return self.call(_routine(function, types, constants, result or types[0], self.device), *args)[0]

    # Integers

    def integer(self, op: ir.Op, args: list[ir.Value]) -> ir.Value | None:
        code, type, result = op.code, args[0].type, op.results[0].type
        if code in _INTEGER_ROUTINES:
            return self.apply(_INTEGER_ROUTINES[code], *args)
        if code in _WIDE_ROUTINES and type.bits == 64:
            return self.apply(_WIDE_ROUTINES[code], *args, result=result)
        if type is boolean and code not in _LOGICAL:
            return self.cast(self.op(code, *(self.cast(arg, i32) for arg in args)), result)
        match code:
            case Opcode.CLZ:
                return self.op(Opcode.SUB, 31, self.op(code, *args, type=i32))
            case Opcode.CTZ:
                return self.cast(self.op(Opcode.MIN, self.op(code, *args, type=u32), 32), i32)
            case Opcode.MUL_WIDE:
                return self.op(Opcode.MUL, *(self.cast(arg, i64) for arg in args), attribute=PROVED)
            case Opcode.SHL | Opcode.SHR:
                return self.shift(code, args[0], args[1], is_within=op.attribute == PROVED)
            case Opcode.FLOORDIV if type.is_signed:
                return self.quotient(*args)
            case Opcode.MOD if type.is_signed:
                return self.op(Opcode.SUB, args[0], self.op(Opcode.MUL, self.quotient(*args), args[1]))
        return None

    def shift(self, code: Opcode, value: ir.Value, count: ir.Value, is_within: bool) -> ir.Value:
        width, count = value.type.bits, self.cast(count, UNSIGNED[count.type.itemsize])
        if is_within:
            return self.op(code, value, self.cast(count, u32))
        if code is Opcode.SHR and value.type.is_signed:
            return self.op(code, value, self.cast(self.op(Opcode.MIN, count, width - 1), u32))
        shifted = self.op(code, value, self.op(Opcode.AND, self.cast(count, u32), width - 1))
        return self.select(self.op(Opcode.LT, count, width), shifted, ir.Const(value.type, 0))

    def quotient(self, a: ir.Value, b: ir.Value) -> ir.Value:
        if (divisor := constant(b) or 0) > 0 and divisor.bit_count() == 1:
            return self.op(Opcode.SHR, a, ir.Const(u32, divisor.bit_length() - 1))
        return self.apply(integers.floor_divide, a, b)

    # Floats

    def is_emulated(self, type: Scalar) -> bool:
        return type is f64 and not self.device.f64

    def require(self, type: Scalar) -> None:
        """Refuses a kernel that computes in a type which the device may compute wrongly."""
        device = self.device
        is_ieee = type.bits in device.preserves_specials and type.bits in device.rounds_to_even
        if self.exact is Floats.ALL and not (is_ieee or self.original.fast_math):
            controls = (
                f"shaderRoundingModeRTEFloat{type.bits} and shaderSignedZeroInfNanPreserveFloat{type.bits}"
            )
            raise refusal(self.original, f"IEEE 754's {type} ({controls}), or `fast_math=True`", self.where)

    def may_flush(self, type: Scalar) -> bool:
        """Whether an instruction may take a subnormal for zero, where that matters."""
        keeps = type.bits in self.device.preserves_denormals + self.device.keeps_denormals
        return self.exact is Floats.ALL and not (keeps or self.original.fast_math)

    def floating(self, op: ir.Op, args: list[ir.Value]) -> ir.Value | None:
        name, type = op.attribute if op.code is Opcode.MATH else op.code, args[0].type
        if name in (Opcode.NEG, "fabs", "copysign"):
            return self.change_sign(name, *args)
        if self.is_emulated(type):
            return self.apply(_DOUBLES.get(name) or _MATH[name], *args, result=op.results[0].type)
        self.require(type)
        is_fast = self.original.fast_math
        if self.exact is Floats.NONE or op.attribute == UNFUSED:
            return None
        if is_fast and type is f32 and name in _APPROXIMATED:
            return None
        if name in _ROUNDED:
            return self.apply(_ROUNDED[name][type.bits in self.device.fuses], *args)
        if name == "rint" and type is f64:
            return self.apply(rounding.rint, *args)
        if name is Opcode.FMA:
            return self.fused(args)
        if op.code is not Opcode.MATH or name in _TO_WHOLE or name in ("fmin", "fmax"):
            return self.with_subnormals(name, args) if self.may_flush(type) else None
        return self.apply(_MATH[op.attribute], *args)

    def change_sign(self, name: Any, *args: ir.Value) -> ir.Value:
        form = formats.FORMATS[args[0].type]
        bits, *others = (self.reinterpret(arg, form.unsigned) for arg in args)
        if name is Opcode.NEG:
            return self.reinterpret(self.op(Opcode.XOR, bits, form.sign), form.float)
        bits = self.op(Opcode.AND, bits, form.sign - 1)
        for other in others:
            bits = self.op(Opcode.OR, bits, self.op(Opcode.AND, other, form.sign))
        return self.reinterpret(bits, form.float)

    def fused(self, args: list[ir.Value]) -> ir.Value | None:
        if self.exact is not Floats.ALL:
            return self.op(Opcode.FMA, *args, attribute=UNFUSED)
        if args[0].type.bits not in self.device.fuses:
            return self.apply(rounding.fused_multiply_add, *args)
        # NVIDIA's `Fma` of f32 flushes subnormals even under DenormPreserve.
        is_guarded = self.may_flush(args[0].type) or (args[0].type is f32 and not self.original.fast_math)
        return self.apply(rounding.guarded_fma, *args) if is_guarded else None

    def with_subnormals(self, name: Any, args: list[ir.Value]) -> ir.Value:
        """An operation that is one instruction on a device which keeps subnormals."""
        a, b = args[0], args[-1]
        if name in _TO_WHOLE:
            return self.op(Opcode.MATH, self.apply(formats.normal, a), attribute=name)
        if name in (Opcode.ADD, Opcode.SUB):
            return self.apply(rounding.add, a, b if name is Opcode.ADD else self.change_sign(Opcode.NEG, b))
        if name is Opcode.MUL:
            return self.apply(rounding.multiply, a, b)
        left, right = self.apply(rounding.comparable, a, b), self.apply(rounding.comparable, b, a)
        if name in ops.COMPARISONS:
            return self.op(name, left, right)
        is_first = self.op(Opcode.LT, left, right) if name == "fmin" else self.op(Opcode.LT, right, left)
        return self.select(self.op(Opcode.OR, is_first, self.op(Opcode.NE, b, b)), a, b)

    def conversion(self, value: ir.Value, to: Scalar) -> ir.Value | None:
        source = value.type
        if source is to or isinstance(value, ir.Const):
            return self.cast(value, to)
        if self.device.f16 and {source, to} == {f16, f32}:
            return None
        if source in NARROW_FLOATS:
            bits = self.reinterpret(value, UNSIGNED[source.itemsize])
            return self.apply(conversions.widen, bits, result=f32, given=source)
        if to in NARROW_FLOATS:
            return self.reinterpret(
                self.apply(conversions.narrow, value, result=UNSIGNED[to.itemsize], given=to), to
            )
        if source.is_float and to.is_float:
            if self.is_emulated(f64) or self.may_flush(f32) or self.may_flush(f64):
                return self.apply(conversions.convert, value, result=to, given=to)
            self.require(to)
        elif self.is_emulated(source):
            return self.apply(doubles.to_integer, value, result=to, given=to)
        elif self.is_emulated(to):
            return self.apply(
                doubles.from_integer, value if source is u64 else self.cast(value, i64), result=to
            )
        elif source.is_float:
            self.require(source)
            return self.saturate(value, to) if self.exact is Floats.ALL else None
        elif to.is_float:
            self.require(to)
            return self.op(Opcode.CAST, self.cast(value, i32) if source.bits < 32 else value, type=to)
        return None

    def saturate(self, value: ir.Value, to: Scalar) -> ir.Value:
        """Converts a float to an integer. SPIR-V's instruction is undefined out of range."""
        low, end = ir.Const(value.type, to.min), ir.Const(value.type, to.max + 1)
        is_inside = self.op(Opcode.AND, self.op(Opcode.LE, low, value), self.op(Opcode.LT, value, end))
        inside = self.select(is_inside, value, ir.Const(value.type, 0))
        result = self.cast(self.cast(inside, to if to.bits >= 32 else i32), to)
        result = self.select(self.op(Opcode.LT, value, low), ir.Const(to, to.min), result)
        return self.select(self.op(Opcode.LE, end, value), ir.Const(to, to.max), result)
