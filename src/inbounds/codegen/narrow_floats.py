"""Conversions of narrow floats in integer instructions, which need no helper and no special hardware."""

from __future__ import annotations

from collections.abc import Callable

from inbounds.codegen.writer import FunctionBuilder, Operand, literal, scalar_type, word
from inbounds.ir.float_formats import FloatFormat
from inbounds.ir.types import Scalar, bf16, f8e5m2, f32

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23
_HALF = FloatFormat(5, 10, nan=0x7E00)


def widen_half(f: FunctionBuilder, bits: Operand, type: Scalar) -> Operand:
    """The f32 that a half equals."""
    wide = f.resize(bits, "i32")
    if type is bf16:
        return f.from_bits(f.binary("shl", wide, 16), "float")
    magnitude = f.binary("and", wide, 0x7FFF)
    placed = f.binary("shl", magnitude, 13)
    tiny = f.binary("fmul", f.convert("uitofp", magnitude, "float"), literal(f32, 2.0**-24))
    result = f.select(
        f.compare("ult", magnitude, 0x0400), f.to_bits(tiny, "i32"), f.binary("add", placed, _REBIAS)
    )
    result = f.select(f.compare("ult", magnitude, 0x7C00), result, f.binary("or", placed, _INFINITY))
    return f.from_bits(f.binary("or", result, f.binary("shl", f.binary("and", wide, 0x8000), 16)), "float")


def widen_byte(
    f: FunctionBuilder, bits: Operand, type: Scalar, from_f16: Callable[[Operand], Operand]
) -> Operand:
    """The f32 that an 8-bit float equals, by way of an f16."""
    if type is f8e5m2:
        return from_f16(f.binary("shl", f.resize(bits, "i16"), 8))
    # With a zero put before its exponent, an f8e4m3 is the f16 that is 256 times smaller, subnormal or not.
    half = f.binary("and", f.binary("shl", f.resize(bits, "i16", signed=True), 7), ~0x4000)
    half = f.select(f.compare("ne", f.binary("and", bits, 0x7F), 0x7F), half, f.binary("or", half, 0x4000))
    return f.binary("fmul", from_f16(half), literal(f32, 256.0))


def narrow(f: FunctionBuilder, value: Operand, type: Scalar) -> Operand:
    """The narrow float nearest to an f32 or f64, ties going to even."""
    bits, format = single_bits(f, value), type.format or _HALF
    magnitude, dropped = f.binary("and", bits, 0x7FFFFFFF), 23 - format.fraction_bits
    if type is bf16:
        result = _drop_bits(f, magnitude, dropped)
    else:
        rebias = 127 - format.bias << 23
        normal = f.intrinsic(
            "umin", _drop_bits(f, f.binary("sub", magnitude, rebias), dropped), word(format.overflow, "i32")
        )
        # Floats next to this one lie as far apart as the subnormals do, so adding it does the rounding.
        exponent = 1 - format.bias + dropped
        sum = f.binary("fadd", f.from_bits(magnitude, "float"), literal(f32, 2.0**exponent))
        tiny = f.binary("sub", f.to_bits(sum, "i32"), 127 + exponent << 23)
        result = f.select(f.compare("ult", magnitude, rebias + (1 << 23)), tiny, normal)
    return with_sign(f, f.select(f.compare("ule", magnitude, _INFINITY), result, format.nan), bits, type)


def with_sign(f: FunctionBuilder, result: Operand, bits: Operand, type: Scalar) -> Operand:
    """A narrow float from its bits in an i32, with the sign of an f32's `bits`."""
    sign = f.binary("and", f.binary("lshr", bits, 32 - type.bits), 1 << type.bits - 1)
    return f.resize(f.binary("or", result, sign), scalar_type(type))


def single_bits(f: FunctionBuilder, value: Operand) -> Operand:
    """The bits of an f32 that rounds to any narrow float as an f32 or f64 does."""
    return _round_to_odd(f, value) if value.type == "double" else f.to_bits(value, "i32")


def _drop_bits(f: FunctionBuilder, bits: Operand, count: int) -> Operand:
    odd = f.binary("and", f.binary("lshr", bits, count), 1)
    return f.binary("lshr", f.binary("add", f.binary("add", bits, (1 << count - 1) - 1), odd), count)


def _round_to_odd(f: FunctionBuilder, value: Operand) -> Operand:
    """An f32's bits, truncated, with the last one set if anything was lost: rounding it again is exact."""
    nearest = f.convert("fptrunc", value, "float")
    got, wanted = f.intrinsic("fabs", f.convert("fpext", nearest, "double")), f.intrinsic("fabs", value)
    overshot, inexact = (
        f.resize(f.let("i1", f"fcmp {test} {got}, {wanted.name}"), "i32") for test in ("ogt", "one")
    )
    return f.binary("or", f.binary("sub", f.to_bits(nearest, "i32"), overshot), inexact)
