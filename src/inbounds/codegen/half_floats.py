"""Conversions of f16 and bf16 in integer instructions, which need no helper and no special hardware."""

from __future__ import annotations

from inbounds.codegen.writer import FunctionBuilder, Operand, literal, word
from inbounds.ir.types import Scalar, bf16, f32

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def widen(f: FunctionBuilder, bits: Operand, type: Scalar) -> Operand:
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


def narrow(f: FunctionBuilder, value: Operand, type: Scalar) -> Operand:
    """The half nearest to an f32 or f64, ties going to even."""
    bits = _round_to_odd(f, value) if value.type == "double" else f.to_bits(value, "i32")
    magnitude = f.binary("and", bits, 0x7FFFFFFF)
    if type is bf16:
        result, quiet_nan = _drop_bits(f, magnitude, 16), 0x7FC0
    else:
        normal = f.intrinsic(
            "umin", _drop_bits(f, f.binary("sub", magnitude, _REBIAS), 13), word(0x7C00, "i32")
        )
        # Floats next to 0.5 lie 2**-24 apart, as subnormal halves do, so adding it does the rounding.
        sum = f.binary("fadd", f.from_bits(magnitude, "float"), literal(f32, 0.5))
        tiny = f.binary("sub", f.to_bits(sum, "i32"), 0x3F000000)
        result, quiet_nan = f.select(f.compare("ult", magnitude, _REBIAS + (1 << 23)), tiny, normal), 0x7E00
    result = f.select(f.compare("ule", magnitude, _INFINITY), result, quiet_nan)
    return f.resize(f.binary("or", result, f.binary("and", f.binary("lshr", bits, 16), 0x8000)), "i16")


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
