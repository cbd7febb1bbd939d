"""Rules for NumPy's functions of numbers. They also take tiles and arrays, element by element.

They differ from their namesakes in `math` by their types: f32 data gives f32, and a Python number gives a
NumPy scalar.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import arrays, numbers, operators, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.inlining import bind
from inbounds.frontend.library import arithmetic
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.numbers import is_float, type_of
from inbounds.frontend.operators import binary, compare, unary
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.rules import OVERLOADS, RULES, method_of
from inbounds.frontend.tiles import elementwise
from inbounds.frontend.values import AnyTile, Complex, FloatKind, Number, Weak, is_complex
from inbounds.ir import nodes as ir
from inbounds.ir.ops import MATH_FUNCTIONS, Opcode
from inbounds.ir.types import boolean, f32, f64

Rule = Callable[..., Any]


def as_numpy(value: Any) -> Any:
    """A result as the NumPy scalar that Python would hold for it."""
    if isinstance(value, int | float):
        value = promotion.own(value).number(ir.Const(type_of(value), value))
    if isinstance(value, Weak) and value.kind in (FloatKind.LITERAL, FloatKind.PYTHON):
        return dataclasses.replace(value, kind=FloatKind.NUMPY)
    return Number(value.value) if isinstance(value, Number) else value


def register(function: Any, rule: Rule) -> None:
    """Registers a rule on numbers as that of a NumPy function."""

    def apply(cx: Context, *args: Any, **keywords: Any) -> Any:
        operands = list(bind(cx, inspect.signature(rule), [cx, *args], keywords).values())[1:]
        if all(isinstance(each, int | float) for each in (*args, *keywords.values())):
            return _folded(cx, function, args, keywords)

        def on_numbers(*items: Any) -> Any:
            if any(map(is_complex, items)) and (rules := OVERLOADS.get((Complex, function))):
                return rules[0](cx, *items)
            for item in items:
                numbers.require_number(cx, 0 if item is None else item)
            return as_numpy(rule(cx, *items))

        if elementwise.has_tile(operands):
            return elementwise.apply(cx, on_numbers, operands)
        if any(arrays.is_array(each) or isinstance(each, tuple) for each in operands):
            return arrays.combine(cx, on_numbers, operands)
        return on_numbers(*operands)

    RULES[function] = apply


def _folded(cx: Context, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A function of literals. Its f64 is not named by the source, so it does not slow f32 arithmetic."""
    with np.errstate(all="ignore"):
        result = operators.at_compile_time(cx, lambda: np.asarray(function(*args, **keywords))[()])
    numbers.require_number(cx, result)
    return Weak(result.value, kind=FloatKind.NUMPY) if result.type is f64 else Number(result.value)


def _float_type(cx: Context, *operands: Any) -> ResultType:
    """The type of a float result. For small integers, NumPy takes the smallest float that holds them."""
    typed = [each.type.bits for each in operands if isinstance(each, Number)]
    if typed and max(typed) <= 16 and not any(map(is_float, operands)):
        return ResultType(f32) if max(typed) == 16 else promotion.weak(FloatKind.HALF)
    return promotion.promote_to_float(cx, *operands)


def _on_floats(cx: Context, operation: Callable[..., ir.Value], *operands: Any) -> Any:
    return promotion.compute(cx, operation, operands, _float_type(cx, *operands))


def _c(cx: Context, name: str, *args: ir.Value | int) -> ir.Value:
    return cx.op(Opcode.MATH, *args, attribute=name)


def _math(name: str) -> Rule:
    if MATH_FUNCTIONS[name] == 1:
        return lambda cx, x, /: _on_floats(cx, functools.partial(_c, cx, name), x)
    return lambda cx, x, y, /: _on_floats(cx, functools.partial(_c, cx, name), x, y)


for _name in (
    *("sqrt", "cbrt", "fabs", "rint", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "copysign"),
):
    register(getattr(np, _name), _math(_name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"):
    register(getattr(np, f"arc{_name}"), _math(f"a{_name}"))


def _rounding(name: str) -> Rule:
    return lambda cx, x, /: _math(name)(cx, x) if is_float(x) else x


for _function, _name in ((np.floor, "floor"), (np.ceil, "ceil"), (np.trunc, "trunc"), (np.fix, "trunc")):
    register(_function, _rounding(_name))


def _round(cx: Context, a: Any, decimals: Any = 0) -> Any:
    places = numbers.constant_integer(cx, decimals, "`decimals`")
    if not is_float(a) and places < 0:
        cx.fail("an integer cannot be rounded to negative `decimals` in a kernel; make it a float")
    if not is_float(a) or places == 0:
        return _rounding("rint")(cx, a)
    there, back = (Opcode.MUL, Opcode.DIV) if places > 0 else (Opcode.DIV, Opcode.MUL)
    scale = 10 ** min(abs(places), 308)
    return _on_floats(cx, lambda x: cx.op(back, _c(cx, "rint", cx.op(there, x, scale)), scale), a)


def _is_nan(cx: Context, x: ir.Value) -> ir.Value:
    return cx.op(Opcode.NE, x, x)


def extreme(code: Opcode, skips_nan: bool, cx: Context, a: Any, b: Any, /) -> Any:
    """`np.minimum` or `np.maximum`, which give a NaN if there is one, or else `np.fmin` or `np.fmax`."""
    if type_of(a) is type_of(b) is boolean:
        return binary(cx, ast.BitAnd if code is Opcode.MIN else ast.BitOr, a, b)
    if not (is_float(a) or is_float(b)):
        return arithmetic.extreme(code, cx, a, b)

    def choose(x: ir.Value, y: ir.Value) -> ir.Value:
        if skips_nan and cx.program.fast_math:  # It is one instruction, but devices differ on the two zeros.
            return _c(cx, f"f{code.name.lower()}", x, y)
        is_better = cx.op(Opcode.LT, *((x, y) if code is Opcode.MIN else (y, x)))
        return cx.select(cx.op(Opcode.OR, is_better, _is_nan(cx, y if skips_nan else x)), x, y)

    return _on_floats(cx, choose, a, b)


def _clip(cx: Context, a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    for code, bound in ((Opcode.MAX, a_min), (Opcode.MAX, min), (Opcode.MIN, a_max), (Opcode.MIN, max)):
        a = a if bound is None else extreme(code, False, cx, a, bound)
    return a


def _where(cx: Context, condition: Any, x: Any, y: Any, /) -> Any:
    holds = numbers.condition(cx, condition)
    if is_float(x) or is_float(y):
        return _on_floats(cx, functools.partial(cx.select, holds), x, y)
    return promotion.choose(cx, holds, x, y)


def _sign(cx: Context, x: Any, /) -> Any:
    def of_float(x: ir.Value) -> ir.Value:
        zero_or_nan = cx.select(_is_nan(cx, x), x, ir.Const(x.type, 0))
        return cx.select(cx.op(Opcode.LT, 0, _c(cx, "fabs", x)), _c(cx, "copysign", 1, x), zero_or_nan)

    return _on_floats(cx, of_float, x) if is_float(x) else _clip(cx, x, -type_of(x).is_signed, 1)


def _heaviside(cx: Context, x: Any, at_zero: Any, /) -> Any:
    def step(x: ir.Value, at_zero: ir.Value) -> ir.Value:
        rest = cx.select(cx.op(Opcode.EQ, x, 0), at_zero, x)
        rest = cx.select(cx.op(Opcode.LT, x, 0), ir.Const(x.type, 0), rest)
        return cx.select(cx.op(Opcode.LT, 0, x), ir.Const(x.type, 1), rest)

    return _on_floats(cx, step, x, at_zero)


def _logaddexp(cx: Context, x: Any, y: Any, /) -> Any:
    def operation(x: ir.Value, y: ir.Value) -> ir.Value:
        gap = cx.op(Opcode.NEG, _c(cx, "fabs", cx.op(Opcode.SUB, x, y)))
        gap = cx.select(cx.op(Opcode.EQ, x, y), ir.Const(x.type, 0), gap)  # Equal infinities give no NaN.
        larger = cx.select(cx.op(Opcode.LT, x, y), y, x)
        return cx.op(Opcode.ADD, larger, _c(cx, "log1p", _c(cx, "exp", gap)))

    return _on_floats(cx, operation, x, y)


def _sinc(cx: Context, x: Any) -> Any:
    def ratio(y: ir.Value) -> ir.Value:
        return cx.select(cx.op(Opcode.EQ, y, 0), ir.Const(y.type, 1), cx.op(Opcode.DIV, _c(cx, "sin", y), y))

    return _on_floats(cx, ratio, binary(cx, ast.Mult, x, math.pi))


def _scaling(half_turn: float, to: float) -> Rule:
    def scale(cx: Context, x: ir.Value) -> ir.Value:
        factor = x.type.convert(to) / x.type.convert(half_turn)
        return cx.op(Opcode.MUL, x, ir.Const(x.type, factor))

    return lambda cx, x, /: _on_floats(cx, functools.partial(scale, cx), x)


def _nan_to_num(
    cx: Context, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if copy is not True:
        cx.fail("`np.nan_to_num` does not work in place in a kernel; assign its result")
    if not is_float(x):
        return x
    type, result = type_of(x), x
    for special, given, usual in ((math.inf, posinf, type.max), (-math.inf, neginf, type.min)):
        result = _where(cx, compare(cx, ast.Eq, x, special), usual if given is None else given, result)
    return _where(cx, compare(cx, ast.NotEq, x, x), nan, result)


def _isclose(cx: Context, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    b = b if is_float(b) else binary(cx, ast.Mult, b, 1.0)
    tolerance = binary(cx, ast.Add, atol, binary(cx, ast.Mult, rtol, RULES[abs](cx, b)))
    is_near = compare(cx, ast.LtE, RULES[abs](cx, binary(cx, ast.Sub, a, b)), tolerance)
    cases = [is_near, RULES[math.isfinite](cx, b)], [equal_nan, *(RULES[math.isnan](cx, x) for x in (a, b))]
    holds = [operators.combine(cx, ast.BitAnd, case) for case in cases]
    return operators.combine(cx, ast.BitOr, [*holds, compare(cx, ast.Eq, a, b)])


def _fmod(cx: Context, x: Any, y: Any, /) -> Any:
    if is_float(x) or is_float(y):
        return _math("fmod")(cx, x, y)
    floored, signs = binary(cx, ast.Mod, x, y), [compare(cx, ast.Lt, each, 0) for each in (x, y)]
    differs = operators.combine(cx, ast.BitAnd, [floored, compare(cx, ast.NotEq, *signs)])
    return _where(cx, differs, binary(cx, ast.Sub, floored, y), floored)


def _reciprocal(cx: Context, x: Any, /) -> Any:
    if not is_float(x):
        cx.fail("`np.reciprocal` of an integer is an integer; write `1 / x` or `1 // x`")
    return _on_floats(cx, functools.partial(cx.op, Opcode.DIV, 1), x)


def _operator(translate: Rule, kind: type) -> Rule:
    return lambda cx, x, y, /: translate(cx, kind, x, y)


def _logical(cx: Context, kind: type, *operands: Any) -> Any:
    return binary(cx, kind, *(Number(numbers.condition(cx, each)) for each in operands))


_OPERATORS: dict[Rule, dict[Any, type]] = {
    binary: {
        **{np.add: ast.Add, np.subtract: ast.Sub, np.multiply: ast.Mult, np.divide: ast.Div},
        **{np.floor_divide: ast.FloorDiv, np.mod: ast.Mod, np.power: ast.Pow},
        **{np.bitwise_and: ast.BitAnd, np.bitwise_or: ast.BitOr, np.bitwise_xor: ast.BitXor},
        **{np.left_shift: ast.LShift, np.right_shift: ast.RShift},
    },
    compare: {
        **{np.equal: ast.Eq, np.not_equal: ast.NotEq, np.less: ast.Lt, np.less_equal: ast.LtE},
        **{np.greater: ast.Gt, np.greater_equal: ast.GtE},
    },
    _logical: {np.logical_and: ast.BitAnd, np.logical_or: ast.BitOr, np.logical_xor: ast.BitXor},
}
for _translate, _kinds in _OPERATORS.items():
    for _function, _kind in _kinds.items():
        register(_function, _operator(_translate, _kind))

_OTHERS: dict[Any, Rule] = {
    np.abs: lambda cx, x, /: x if type_of(x) is boolean else RULES[abs](cx, x),
    np.around: _round,
    np.clip: _clip,
    np.deg2rad: _scaling(180, math.pi),
    np.degrees: _scaling(math.pi, 180),
    np.fmax: functools.partial(extreme, Opcode.MAX, True),
    np.fmin: functools.partial(extreme, Opcode.MIN, True),
    np.fmod: _fmod,
    np.heaviside: _heaviside,
    np.invert: lambda cx, x, /: unary(cx, ast.Invert, x),
    np.isclose: _isclose,
    np.isfinite: RULES[math.isfinite],
    np.isinf: RULES[math.isinf],
    np.isnan: RULES[math.isnan],
    np.logaddexp: _logaddexp,
    np.logical_not: lambda cx, x, /: unary(cx, ast.Not, x),
    np.maximum: functools.partial(extreme, Opcode.MAX, False),
    np.minimum: functools.partial(extreme, Opcode.MIN, False),
    np.nan_to_num: _nan_to_num,
    np.negative: lambda cx, x, /: unary(cx, ast.USub, x),
    np.positive: lambda cx, x, /: unary(cx, ast.UAdd, x),
    np.rad2deg: _scaling(math.pi, 180),
    np.radians: _scaling(180, math.pi),
    np.reciprocal: _reciprocal,
    np.round: _round,
    np.sign: _sign,
    np.signbit: lambda cx, x, /: compare(cx, ast.Lt, _math("copysign")(cx, 1, x), 0),
    np.sinc: _sinc,
    np.square: lambda cx, x, /: binary(cx, ast.Mult, x, x),
    np.where: _where,
}
for _function, _rule in _OTHERS.items():
    register(_function, _rule)
for _name in ("clip", "round"):
    method_of((AnyTile, Number, Weak, *ARRAYS), _name)(RULES[getattr(np, _name)])
