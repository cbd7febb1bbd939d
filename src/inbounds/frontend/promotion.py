"""The type of an operation's result, as NumPy promotes scalars, and the operands converted to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.numbers import float_kind, is_float, is_weak, type_of, widened, working
from inbounds.frontend.values import FloatKind, Number, Weak
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, boolean, f32, f64, i32, i64, u64


class ResultType(NamedTuple):
    """The type that holds a result. A float with a `kind` is weak, and `python` marks a Python `int`."""

    type: Scalar
    kind: FloatKind | None = None
    python: bool = False
    maybe_i32: bool = False

    def number(self, value: ir.Value, is_f32: ir.Value | None = None) -> Number | Weak:
        if self.kind is None:
            return Number(value, python=self.python, maybe_i32=self.maybe_i32)
        return Weak(value, kind=self.kind, is_f32=is_f32)


def weak(kind: FloatKind) -> ResultType:
    return ResultType(f32 if kind is FloatKind.HALF else f64, kind)


def own(value: Any) -> ResultType:
    """The type that a number has when nothing else decides it."""
    if is_weak(value) and is_float(value):
        return weak(float_kind(value))
    return ResultType(type_of(value), python=type_of(value) is i64 and not _is_numpy_integer(value))


def _is_numpy_integer(value: Any) -> bool:
    return isinstance(value, Number) and value.type.is_integer and not value.python


def _is_numpy_double(value: Any) -> bool:
    """Whether a number promotes an `np.float32` to f64, although it is not typed as f64 itself."""
    if isinstance(value, Weak):
        return value.kind is FloatKind.NUMPY
    return _is_numpy_integer(value) and value.type.bits >= 32


def promote(cx: Context, *operands: Any) -> ResultType:
    """The type of arithmetic on these operands."""
    for operand in operands:
        numbers.require_number(cx, operand)
    types = {type_of(operand) for operand in operands if not is_weak(operand)}
    if any(map(is_float, operands)):
        return _promote_floats(operands, {type for type in types if type.is_float})
    if u64 in types:
        if signed := sorted(type.name for type in types if type.is_signed):
            cx.fail(f"no type holds both u64 and {signed[0]}; cast one of them, with `ib.u64()` or `int()`")
        return ResultType(u64)
    types = set(map(widened, types))
    type = types.pop() if len(types) == 1 else i64
    is_python = type is i64 and not any(map(_is_numpy_integer, operands))
    return ResultType(type, None, is_python, type is i64 and _may_all_be_i32(operands))


def _may_all_be_i32(operands: Sequence[Any]) -> bool:
    """Whether arithmetic that is done in i64 would on some paths be done in i32."""
    return any(isinstance(each, Number) and each.maybe_i32 for each in operands) and all(
        not numbers.conversion_error(each, i32)
        if is_weak(each)
        else widened(type_of(each)) is i32 or each.maybe_i32
        for each in operands
    )


def _promote_floats(operands: Sequence[Any], typed: set[Scalar]) -> ResultType:
    if f64 in typed:
        return ResultType(f64)
    if any(map(_is_numpy_double, operands)):
        return weak(FloatKind.NUMPY)
    if f32 in typed or len(typed) > 1:
        return ResultType(f32)
    if typed and all(isinstance(each, Number) and each.type in typed for each in operands):
        (type,) = typed
        return ResultType(type if type.bits > 8 else f32)  # 8-bit floats are only for storage.
    if typed or any(isinstance(each, Weak) and each.kind is FloatKind.HALF for each in operands):
        return weak(FloatKind.HALF)
    return weak(FloatKind.NUMPY if any(map(_is_numpy_integer, operands)) else FloatKind.PYTHON)


def promote_to_float(cx: Context, *operands: Any) -> ResultType:
    """The type of an operation that gives a float even for integers, such as `/`."""
    return promote(cx, *operands) if any(map(is_float, operands)) else promote(cx, *operands, 0.0)


def merged(a: ResultType, b: ResultType) -> ResultType | None:
    """A type that holds a value of either type without loss, or None if there is none."""
    if a.kind is None and b.kind is None:
        return ResultType(a.type, python=a.python and b.python) if a.type is b.type else None
    if a.kind is not None and b.kind is not None:
        return weak(max(a.kind, b.kind))
    typed, kind = (a, b.kind) if a.kind is None else (b, a.kind)
    assert kind is not None
    if typed.type is f64 or (typed.type is f32 and kind <= FloatKind.HALF):
        return typed
    return weak(max(kind, FloatKind.HALF)) if typed.type.is_float else None


def choose(cx: Context, condition: ir.Value, a: Any, b: Any) -> Number | Weak:
    """Selects one of two numbers at run time, in a type that holds either."""
    type = ResultType(boolean) if type_of(a) is type_of(b) is boolean else promote(cx, a, b)
    if type.type.is_float and (kinds := [float_kind(each) for each in (a, b) if is_weak(each)]):
        type = weak(max(kinds)) if len(kinds) == 2 else merged(type, weak(max(kinds))) or type
    choices = (numbers.adapt(cx, each, type.type) for each in (a, b))
    is_mixed = type.kind and type.type is f64 and any(constant(is_f32(each)) != 0 for each in (a, b))
    flag = cx.select(condition, is_f32(a), is_f32(b)) if is_mixed else None
    return type.number(cx.select(condition, *choices), flag)


def is_f32(value: Any) -> ir.Value:
    """Whether Python would hold a float of at most 32 bits for a number, at run time."""
    if isinstance(value, Weak) and value.is_f32:
        return value.is_f32
    return ir.Const(boolean, is_float(value) and type_of(value).bits <= 32)


def compute(
    cx: Context, operation: Callable[..., ir.Value], operands: Sequence[Any], type: ResultType
) -> Any:
    """Applies an operation to the operands, converted to the type in which it works."""
    in_f32 = _computes_in_f32(cx, operands) if type.kind and type.type is f64 else None

    def rounded(value: ir.Value) -> ir.Value:
        return cx.select(in_f32, cx.cast(cx.cast(value, f32), f64), value) if in_f32 else value

    args = [rounded(cx.cast(numbers.adapt(cx, each, type.type), working(type.type))) for each in operands]
    result = operation(*args)
    if result.type is boolean:
        return Number(result)
    return type.number(rounded(cx.cast(result, type.type)), in_f32)


def converted(cx: Context, operands: Sequence[Any], type: ResultType) -> list[Any]:
    """Each operand as a float operation of this type on all of them would see it."""
    return [compute(cx, lambda *args, k=k: args[k], operands, type) for k in range(len(operands))]


def _computes_in_f32(cx: Context, operands: Sequence[Any]) -> ir.Value | None:
    """The run-time condition under which NumPy would compute in f32, or None if no path affects that."""
    if not any(isinstance(each, Weak) and each.is_f32 for each in operands):
        return None
    some = functools.reduce(functools.partial(cx.op, Opcode.OR), map(is_f32, operands))
    doubles = [is_f32(each) for each in operands if _is_numpy_double(each)]
    return functools.reduce(functools.partial(cx.op, Opcode.AND), doubles, some)
