"""Python's operators on kernel values."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import inlining, mixed_integers, numbers, small_arrays, special_methods, squaring
from inbounds.frontend.context import Context
from inbounds.frontend.numbers import adapt, float_kind, is_float, is_weak, type_of, widened, working
from inbounds.frontend.powers import Power
from inbounds.frontend.promotion import compute, promote, promote_to_float
from inbounds.frontend.tiles import elementwise
from inbounds.frontend.values import (
    AnyTile,
    FloatKind,
    Number,
    StructInstance,
    Weak,
    describe,
    is_complex,
    is_number,
    is_static,
    known,
    lift,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Record, Scalar, boolean, f32, i64, u64
from inbounds.language import environment

_BINARY: dict[type, tuple[Callable[[Any, Any], Any], Opcode]] = {
    ast.Add: (operator.add, Opcode.ADD),
    ast.Sub: (operator.sub, Opcode.SUB),
    ast.Mult: (operator.mul, Opcode.MUL),
    ast.Div: (operator.truediv, Opcode.DIV),
    ast.FloorDiv: (operator.floordiv, Opcode.FLOORDIV),
    ast.Mod: (operator.mod, Opcode.MOD),
    ast.Pow: (operator.pow, Opcode.MATH),
    ast.BitAnd: (operator.and_, Opcode.AND),
    ast.BitOr: (operator.or_, Opcode.OR),
    ast.BitXor: (operator.xor, Opcode.XOR),
    ast.LShift: (operator.lshift, Opcode.SHL),
    ast.RShift: (operator.rshift, Opcode.SHR),
}
# Each comparison as an operation of the IR, and whether the operands change places.
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], Opcode, bool]] = {
    ast.Eq: (operator.eq, Opcode.EQ, False),
    ast.NotEq: (operator.ne, Opcode.NE, False),
    ast.Lt: (operator.lt, Opcode.LT, False),
    ast.LtE: (operator.le, Opcode.LE, False),
    ast.Gt: (operator.gt, Opcode.LT, True),
    ast.GtE: (operator.ge, Opcode.LE, True),
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_BITWISE = {Opcode.AND, Opcode.OR, Opcode.XOR}
_SHIFTS = {Opcode.SHL, Opcode.SHR}
_DIVISIONS = {Opcode.DIV, Opcode.FLOORDIV, Opcode.MOD}
# The low bits of these results depend only on the low bits of the operands.
_MODULAR = {Opcode.ADD, Opcode.SUB, Opcode.MUL} | _BITWISE


def at_compile_time(cx: Context, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Evaluates a call on constants in Python. An exception becomes a CompileError."""
    try:
        result = environment.call(function, *args, **keywords)
    except Exception as error:
        cx.fail(f"this constant expression raises {type(error).__name__}: {error}")
    return lift(result)


def binary(cx: Context, kind: type, left: Any, right: Any) -> Any:
    """Translates a binary operator. `kind` is its class in `ast`, such as `ast.Add`."""
    if (result := special_methods.binary(cx, kind, left, right)) is not NotImplemented:
        return result
    if kind not in _BINARY:
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            return at_compile_time(cx, operator.matmul, left, right)
        cx.fail(f"the operator `@` takes arrays or tiles, not {describe(left)} and {describe(right)}")
    if elementwise.has_tile((left, right)):
        return elementwise.apply(cx, functools.partial(binary, cx, kind), (left, right))
    python, code = _BINARY[kind]
    if isinstance(left, tuple) or isinstance(right, tuple):
        operands = [side if isinstance(side, tuple) else known(side) for side in (left, right)]
        return at_compile_time(cx, python, *operands)
    if is_static(left) and is_static(right) and not _differs_from_python(code, right):
        result = at_compile_time(cx, python, left, right)
        is_new_array = small_arrays.is_constant_array(result)  # Unlike its operands, it may be updated.
        return small_arrays.from_numpy(result).copy(cx.where) if is_new_array else result
    if not (is_number(left) and is_number(right)):
        wanted = "real numbers" if is_complex(left) or is_complex(right) else "numbers"
        cx.fail(f"this operator needs {wanted}, not {describe(left)} and {describe(right)}")
    if code in _BITWISE | _SHIFTS and (is_float(left) or is_float(right)):
        cx.fail("this operator needs integers; `ib.bit_cast` gives the bits of a float")
    if code is Opcode.MATH:
        return power(cx, left, right)
    if code is Opcode.DIV and not (is_float(left) or is_float(right)):
        _check_divisor(cx, numbers.integer(cx, right, "a divisor"))
    if code is Opcode.DIV or is_float(left) or is_float(right):
        type = promote_to_float(cx, left, right)
        return compute(cx, functools.partial(_float_arithmetic, cx, code), (left, right), type)
    if is_weak(left) and is_weak(right):
        return _weak_integer_arithmetic(cx, code, left, right)
    if code in _SHIFTS:
        type = promote(cx, right if is_weak(left) else left)
        count = min(max(right, -1), 64) if isinstance(right, int) else right
        shifted = cx.op(code, adapt(cx, left, type.type), numbers.integer(cx, count, "a shift count"))
        return mixed_integers.checked(cx, code, type.number(shifted))
    if type_of(left) is type_of(right) is boolean and code in _BITWISE:
        return Number(cx.op(code, adapt(cx, left, boolean), adapt(cx, right, boolean)))
    type = promote(cx, left, right)
    value = _integer_arithmetic(cx, code, adapt(cx, left, type.type), adapt(cx, right, type.type))
    return mixed_integers.checked(cx, code, type.number(value))


def _differs_from_python(code: Opcode, right: Any) -> bool:
    """Whether Python would raise for this right operand, so that it must not fold the operation.

    In a kernel a zero divisor is a fault only if it is reached, and a negative shift is no error at all.
    """
    if not isinstance(right, int | float):
        return False
    return (code in _DIVISIONS and right == 0) or (code in _SHIFTS and right < 0)


def _weak_integer_arithmetic(cx: Context, code: Opcode, left: Any, right: Any) -> Any:
    """Integer arithmetic in which no operand has a type of its own."""
    probing = any(isinstance(side, Weak) and side.probing for side in (left, right))
    operand = numbers.convert if probing else adapt
    result = _integer_arithmetic(cx, code, operand(cx, left, i64), operand(cx, right, i64))
    return Weak(result, probing=True) if probing else Number(result, python=True)


def _check_divisor(cx: Context, divisor: ir.Value) -> None:
    site = cx.site(ir.Failure.DIVISION, detail="integer division or modulo by zero")
    cx.check(cx.op(Opcode.NE, divisor, 0), site)


def _integer_arithmetic(cx: Context, code: Opcode, left: ir.Value, right: ir.Value) -> ir.Value:
    if code in _DIVISIONS:
        _check_divisor(cx, right)
    return cx.op(code, left, right)


def _float_arithmetic(cx: Context, code: Opcode, left: ir.Value, right: ir.Value) -> ir.Value:
    if code in (Opcode.FLOORDIV, Opcode.MOD):
        return _float_divmod(cx, left, right)[code is Opcode.MOD]
    return cx.op(code, left, right)


def _float_divmod(cx: Context, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Floored division as NumPy does it, from the exact truncated remainder."""

    def math(name: str, *args: ir.Value | int) -> ir.Value:
        return cx.op(Opcode.MATH, *args, attribute=name)

    remainder, ratio = math("fmod", a, b), cx.op(Opcode.DIV, a, b)
    quotient = cx.op(Opcode.DIV, cx.op(Opcode.SUB, a, remainder), b)
    exact = cx.op(Opcode.EQ, remainder, 0)
    opposite = cx.op(Opcode.XOR, cx.op(Opcode.LT, remainder, 0), cx.op(Opcode.LT, b, 0))
    adjust = cx.op(Opcode.AND, opposite, cx.negate(exact))
    remainder = cx.select(adjust, cx.op(Opcode.ADD, remainder, b), remainder)
    quotient = cx.select(adjust, cx.op(Opcode.SUB, quotient, 1), quotient)
    floor = math("floor", quotient)
    round_up = cx.op(Opcode.LT, ir.Const(a.type, 0.5), cx.op(Opcode.SUB, quotient, floor))
    floor = cx.select(round_up, cx.op(Opcode.ADD, floor, 1), floor)
    floor = cx.select(cx.op(Opcode.EQ, quotient, 0), math("copysign", 0, ratio), floor)
    return cx.select(cx.op(Opcode.EQ, b, 0), ratio, floor), cx.select(
        exact, math("copysign", 0, b), remainder
    )


def float_operation(cx: Context, code: Opcode, *operands: Any, attribute: str | None = None) -> Any:
    """An operation whose operands are promoted as those of an operator are."""
    operation = functools.partial(cx.op, code, attribute=attribute)
    return compute(cx, operation, operands, promote_to_float(cx, *operands))


def power(cx: Context, base: Any, exponent: Any) -> Any:
    """Translates `base ** exponent`."""
    count = known(exponent)
    floats = is_float(base) or is_float(exponent)
    if isinstance(count, int) and 0 <= count <= (4 if floats else 1 << 16):
        if count:
            multiply = functools.partial(binary, cx, ast.Mult)
            return squaring.unrolled(multiply, multiply(1, base), count)
        type = promote(cx, base)
        return type.number(ir.Const(type.type, 1))
    is_two = isinstance(base, int | float) and base == 2
    if floats and is_two and not is_float(exponent):  # Unlike `pow`, this is exact on every device.
        return float_operation(cx, Opcode.MATH, exponent, attribute="exp2")
    if isinstance(count, int) and -(1 if floats else 4) <= count < 0:  # `/` is exact where it can be.
        return binary(cx, ast.Div, 1, power(cx, binary(cx, ast.Div, base, 1), -count))
    if floats or (isinstance(count, int) and count < 0):
        return float_operation(cx, Opcode.MATH, base, exponent, attribute="pow")
    count = numbers.integer(cx, exponent, "an exponent")
    problem = "an integer cannot hold a number to a negative power; make the base a float"
    site = cx.site(ir.Failure.ASSERTION, detail=problem)
    cx.check(cx.op(Opcode.LE, 0, count), site)
    if is_two:
        result = binary(cx, ast.LShift, 1, exponent)
        cx.powers[result.value] = Power(count, site)
        return result
    type = promote(cx, base, exponent)
    factor, one = (type.number(adapt(cx, each, type.type)) for each in (base, 1))
    return inlining.inline_own(cx, squaring.looped, [factor, Number(count), one])


def as_stored(value: Any) -> Any:
    """Pins a u64 that is updated in place, so that `counts[k] += i` needs no cast for u64 counts."""
    return Number(value.value, pinned=True) if isinstance(value, Number) and value.type is u64 else value


def update(cx: Context, kind: type, old: Any, operand: Any) -> Any:
    """The result of `old op= operand`. It keeps a cast's type, but never cuts a float to an integer."""
    if (result := special_methods.in_place(cx, kind, old, operand)) is not NotImplemented:
        return result
    if (
        isinstance(operand, AnyTile)
        and not isinstance(old, AnyTile)
        and not numbers.is_weak(old)
        and not special_methods.struct_behind(old)
    ):
        cx.fail(f"{describe(old)} cannot be updated with {describe(operand)}; reduce that with `.sum()`")
    if not (isinstance(old, Number) and old.pinned):
        return binary(cx, kind, old, operand)
    integers = old.type.is_integer and isinstance(operand, Number) and operand.type.is_integer
    if integers and kind in _BINARY and _BINARY[kind][1] in _MODULAR:
        operand = Number(cx.cast(operand.value, old.type))
    result = binary(cx, kind, old, operand)
    if not is_number(result) or (is_float(result) and not old.type.is_float):
        return result
    return Number(numbers.convert(cx, result, old.type), pinned=True, python=old.python)


def unary(cx: Context, kind: type, operand: Any) -> Any:
    if isinstance(operand, AnyTile) and kind is not ast.Not:
        return elementwise.apply(cx, functools.partial(unary, cx, kind), (operand,))
    if kind is ast.Not or (kind is ast.Invert and is_number(operand) and type_of(operand) is boolean):
        holds = numbers.truth(cx, operand)
        return not holds if isinstance(holds, bool) else Number(cx.negate(holds))
    if is_static(operand):
        return at_compile_time(cx, _UNARY[kind], operand)
    if method := special_methods.find(cx, operand, special_methods.UNARY[kind]):
        return cx.invoke(method, [operand], {})
    type = promote(cx, operand)
    if kind is ast.Invert:
        return binary(cx, ast.BitXor, operand, type.type.wrap(-1) if type.type.is_integer else 0)
    if kind is ast.UAdd:
        return operand if is_weak(operand) else type.number(adapt(cx, operand, type.type))
    return float_operation(cx, Opcode.NEG, operand) if is_float(operand) else binary(cx, ast.Sub, 0, operand)


def compare(cx: Context, kind: type, left: Any, right: Any) -> Any:
    if kind in (ast.IsNot, ast.NotIn):
        return unary(cx, ast.Not, compare(cx, ast.Is if kind is ast.IsNot else ast.In, left, right))
    if kind is ast.Is:
        if any(isinstance(side, Number | Weak) for side in (left, right)) and None not in (left, right):
            cx.fail("`is` cannot compare numbers; use `==`")
        return left is right
    if kind is ast.In:
        return _contains(cx, right, left)
    if (result := _compare_by_methods(cx, kind, left, right)) is not NotImplemented:
        return result
    if elementwise.has_tile((left, right)):
        return elementwise.apply(cx, functools.partial(compare, cx, kind), (left, right))
    python, code, swapped = _COMPARISONS[kind]
    if is_static(left) and is_static(right):
        if any(isinstance(side, Scalar | Record) for side in (left, right)) and None not in (left, right):
            left, right = numbers.element_type(cx, left), numbers.element_type(cx, right)
        return at_compile_time(cx, python, left, right)
    if isinstance(left, tuple) and isinstance(right, tuple) and code in (Opcode.EQ, Opcode.NE):
        items = [compare(cx, ast.Eq, a, b) for a, b in zip(left, right, strict=False)]
        equal = combine(cx, ast.BitAnd, [len(left) == len(right), *items])
        return equal if code is Opcode.EQ else unary(cx, ast.Not, equal)
    if isinstance(left, tuple) and isinstance(right, tuple):
        return _compare_tuples(cx, kind, left, right)
    if not (is_number(left) and is_number(right)):
        cx.fail(f"cannot compare {describe(left)} with {describe(right)}")
    return Number(_compare_numbers(cx, code, *((right, left) if swapped else (left, right))))


def _compare_by_methods(cx: Context, kind: type, left: Any, right: Any) -> Any:
    """Compares by special methods. As in Python, `!=` falls back on `==`, and that on a struct's identity."""
    result = special_methods.compare(cx, kind, left, right)
    if result is not NotImplemented:
        return result
    if kind is ast.NotEq and (equal := _compare_by_methods(cx, ast.Eq, left, right)) is not NotImplemented:
        return unary(cx, ast.Not, equal)
    if kind is ast.Eq and any(isinstance(side, StructInstance) for side in (left, right)):
        return left is right
    return NotImplemented


def _compare_tuples(cx: Context, kind: type, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    """Orders tuples by their first items that differ, or else by their lengths."""
    result = compare(cx, kind, len(left), len(right))
    for a, b in reversed([*zip(left, right, strict=False)]):
        cases = compare(cx, ast.Eq, a, b), result, compare(cx, kind, a, b)
        result = Number(cx.select(*(numbers.condition(cx, case) for case in cases)))
    return known(result)


def combine(cx: Context, kind: type, conditions: list[Any]) -> Any:
    """The conjunction (`ast.BitAnd`) or disjunction (`ast.BitOr`) of conditions that are all evaluated."""
    values = [Number(numbers.condition(cx, condition)) for condition in conditions]
    return known(functools.reduce(functools.partial(binary, cx, kind), values, kind is ast.BitAnd))


def _contains(cx: Context, container: Any, item: Any) -> Any:
    if isinstance(container, tuple | set | frozenset):
        return combine(cx, ast.BitOr, [compare(cx, ast.Eq, item, lift(member)) for member in container])
    if not is_static((container, item)) and (method := special_methods.find(cx, container, "__contains__")):
        return known(Number(numbers.condition(cx, cx.invoke(method, [container, item], {}))))
    if is_static(container) and is_static(known(item)) and not isinstance(container, np.ndarray):
        return at_compile_time(cx, operator.contains, container, known(item))
    cx.fail(f"`in` needs a tuple, a range or an array, not {describe(container)}")


def _compare_numbers(cx: Context, code: Opcode, left: Any, right: Any) -> ir.Value:
    sides = (left, right)
    if is_float(left) or is_float(right):
        if any(isinstance(side, Number) and not side.type.is_float for side in sides):
            return _compare_integer_with_float(cx, code, left, right)
        holds: ir.Value = float_operation(cx, code, left, right).value
        return holds
    a, b = (_exactly(cx, side, other) for side, other in (sides, sides[::-1]))
    if isinstance(a, int) or isinstance(b, int):  # a literal that is beyond every value of the other side
        python = next(python for python, own, _ in _COMPARISONS.values() if own is code)
        return ir.Const(boolean, python(*(side if isinstance(side, int) else 0 for side in (a, b))))
    if u64 not in (a.type, b.type) or not (a.type.is_signed or b.type.is_signed):
        type = promote(cx, Number(a), Number(b)).type
        return cx.op(code, cx.cast(a, type), cx.cast(b, type))
    negative = cx.op(Opcode.LT, a if a.type.is_signed else b, 0)
    if_negative = code is Opcode.NE or (code is not Opcode.EQ and a.type.is_signed)
    return cx.select(negative, ir.Const(boolean, if_negative), cx.op(code, cx.cast(a, u64), cx.cast(b, u64)))


def _exactly(cx: Context, side: Any, other: Any) -> ir.Value | int:
    """An integer operand in a type that holds it, or a plain literal if the other operand's type does not."""
    if not is_weak(side):
        return numbers.integer(cx, side, "an operand")
    type = widened(type_of(other))
    if not numbers.conversion_error(side, type):
        return adapt(cx, side, type)
    return side.value if isinstance(side, Weak) else int(side)


def _compare_integer_with_float(cx: Context, code: Opcode, left: Any, right: Any) -> ir.Value:
    """Compares exactly. Rounding keeps order, so only an integer that rounds to the float needs more work."""
    integer_first = not is_float(left)
    whole, real = (left, right) if integer_first else (right, left)
    type = f32 if is_weak(real) and float_kind(real) is FloatKind.LITERAL else working(type_of(real))
    real = adapt(cx, real, type)
    rounded = cx.cast(whole.value, type)

    def ordered(a: ir.Value, b: ir.Value) -> ir.Value:
        return cx.op(code, a, b) if integer_first else cx.op(code, b, a)

    digits = 24 if type is f32 else 53
    if whole.type.bits <= digits or (isinstance(real, ir.Const) and abs(real.value) < 2**digits):
        return ordered(rounded, real)
    beyond = cx.op(Opcode.EQ, real, ir.Const(type, whole.type.max + 1))
    below = ordered(ir.Const(i64, 0), ir.Const(i64, 1))
    tie = cx.select(beyond, below, ordered(whole.value, cx.cast(real, whole.type)))
    return cx.select(cx.op(Opcode.EQ, rounded, real), tie, ordered(rounded, real))
