"""The types of numbers: conversion and truth."""

from __future__ import annotations

from typing import Any

from inbounds.frontend import special_methods
from inbounds.frontend.context import Context
from inbounds.frontend.values import (
    AnyTile,
    Complex,
    FloatKind,
    Number,
    Weak,
    describe,
    is_complex,
    is_number,
    is_static,
    known,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import (
    NARROW_FLOATS,
    ComplexType,
    Element,
    Scalar,
    boolean,
    element_of,
    f32,
    f64,
    i32,
    i64,
)


def is_weak(value: Any) -> bool:
    """Whether a number is weakly typed: a literal or a `Weak`, which takes its type from its context."""
    return isinstance(value, (Weak, int, float)) and not isinstance(value, bool)


def is_float(value: Any) -> bool:
    return bool(value.value.type.is_float) if isinstance(value, (Number, Weak)) else isinstance(value, float)


def literal_range(value: Weak | int) -> tuple[int, int]:
    return (value.low, value.high) if isinstance(value, Weak) else (value, value)


def float_kind(value: Weak | int | float) -> FloatKind:
    """The kind of weak float that a weak number is, or would become among floats."""
    if isinstance(value, float):
        is_exact = value != value or f32.convert(value) == value
    elif isinstance(value, Weak) and value.kind:
        return value.kind
    else:
        is_exact = max(map(abs, literal_range(value))) <= 1 << 24
    return FloatKind.LITERAL if is_exact else FloatKind.PYTHON


def conversion_error(value: Any, type: Scalar) -> str | None:
    """Why a weak number cannot take a type, or None if it can."""
    if type.is_float:
        return None
    if is_float(value):
        return f"a float cannot be {type}"
    outside = [bound for bound in literal_range(value) if not type.holds(bound)]
    return f"the literal {outside[0]} does not fit in {type}" if outside else None


def require_number(cx: Context, value: Any) -> None:
    if not is_number(value):
        if is_complex(value):
            cx.fail(f"expected a real number, not {describe(value)}; use `.real`, `.imag`, `abs` or `cmath`")
        cx.fail(f"expected a number, not {describe(value)}")


def as_complex(cx: Context, value: Any) -> Complex:
    """A real or complex number as a pair of parts, which keep their own types."""
    if is_complex(value):
        return value if isinstance(value, Complex) else Complex(value.real, value.imag)
    require_number(cx, value)
    return Complex(value, 0.0)


def cast(cx: Context, value: Any, type: Scalar | ComplexType, pinned: bool = True) -> Any:
    """Translates a cast. If it is `pinned`, its type survives `+=`."""
    if isinstance(type, ComplexType):
        return Complex(*(cast(cx, part, type.part, pinned) for part in as_complex(cx, value).parts))
    return Number(convert(cx, value, type), pinned)


def convert(cx: Context, value: Any, type: Scalar) -> ir.Value:
    """Converts a number as a cast or a store does: integers wrap."""
    require_number(cx, value)
    if isinstance(value, Number) and value.type is f64:
        cx.precision.typed.add(value.value)
    if isinstance(value, Number) and (power := cx.powers.get(value.value)) and type.is_float:
        exponent = cx.cast(power.exponent, working(type))
        return cx.cast(cx.op(Opcode.MATH, exponent, attribute="exp2"), type)
    if isinstance(value, Number | Weak):
        return cx.cast(value.value, type)
    try:
        return ir.Const(type, value)
    except OverflowError:
        cx.fail(f"the literal is too large for {type}")


def adapt(cx: Context, value: Any, type: Scalar) -> ir.Value:
    """Converts an operand to the type of its operation. A literal that does not fit is a CompileError."""
    if is_weak(value) and (problem := conversion_error(value, type)):
        cx.fail(f"{problem}; cast it, or the other operand, to the type that you want")
    return convert(cx, value, type)


def type_of(value: Any) -> Scalar:
    """The type that a number has when nothing else decides it."""
    if isinstance(value, Number | Weak):
        scalar: Scalar = value.value.type
        return scalar
    if isinstance(value, bool):
        return boolean
    return f64 if is_float(value) else i64


def typed(cx: Context, value: Any) -> ir.Value:
    """A number as an IR value of its default type."""
    require_number(cx, value)
    return adapt(cx, value, type_of(value))


def widened(type: Scalar) -> Scalar:
    """The type after integer promotion: bools and integers under 32 bits become i32."""
    return i32 if not type.is_float and type.bits < 32 else type


def working(type: Scalar) -> Scalar:
    """The type that arithmetic on `type` is done in."""
    return f32 if type in NARROW_FLOATS else widened(type)


def integer(cx: Context, value: Any, what: str) -> ir.Value:
    """An index, extent or count, in its own type but at least 32 bits wide."""
    if not is_number(value) or is_float(value):
        fix = "; convert it with `int()`, or divide with `//`" if is_number(value) else ""
        if isinstance(value, AnyTile):
            fix = "; load whole tiles with `ib.tiles`, or index element by element in `ib.tile.map`"
        cx.fail(f"{what} must be an integer, not {describe(value)}{fix}")
    return adapt(cx, value, widened(type_of(value)))


def truth(cx: Context, value: Any) -> bool | ir.Value:
    """What a value means as a condition: a Python bool if that is known now."""
    value = known(value)
    if isinstance(value, Number | Weak):
        return cx.cast(value.value, boolean)
    if isinstance(value, AnyTile):
        cx.fail(f"{describe(value)} is neither true nor false; use `&`, `|`, `~` and `ib.tile.where`")
    if not is_static(value) and not isinstance(value, tuple):
        for name in ("__bool__", "__len__"):
            if (result := special_methods.call(cx, value, name)) is not NotImplemented:
                return truth(cx, result)
        cx.fail(f"{describe(value)} is neither true nor false")
    try:
        return bool(value)
    except (TypeError, ValueError):
        cx.fail(f"{describe(value)} is neither true nor false")


def condition(cx: Context, value: Any) -> ir.Value:
    result = truth(cx, value)
    return ir.Const(boolean, result) if isinstance(result, bool) else result


def constant_integer(cx: Context, value: Any, what: str) -> int:
    value = known(value)
    if not isinstance(value, int):
        cx.fail(
            f"{what} must be an integer constant, known at compile time, not {describe(value)}; "
            "use a literal, a global or an `ib.Const` parameter"
        )
    return int(value)


def element_type(cx: Context, dtype: Any) -> Element:
    if dtype is None or not is_static(dtype):
        cx.fail(f"expected a dtype such as `ib.f32`, not {describe(dtype)}")
    try:
        return element_of(dtype)
    except (TypeError, ValueError) as error:
        cx.fail(str(error))
