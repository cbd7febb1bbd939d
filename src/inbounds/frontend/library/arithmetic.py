"""Rules for functions of numbers: Python's numeric built-ins, `math`, and the bit intrinsics."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import numbers, operators, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.numbers import adapt, is_float, is_weak
from inbounds.frontend.operators import binary, float_operation
from inbounds.frontend.rules import ELEMENTWISE, RULES, implements
from inbounds.frontend.values import FloatKind, Number, Weak, is_static, python_int
from inbounds.ir.ops import MATH_FUNCTIONS, Opcode
from inbounds.ir.types import Scalar, boolean, f32, f64, i32, i64, u32
from inbounds.language import bits


@implements(int)
def _int(cx: Context, value: Any, /) -> Number:
    return Number(numbers.convert(cx, value, i64), pinned=True, python=True)


@implements(float)
def _float(cx: Context, value: Any, /) -> Any:
    result = python_float(cx, value)
    if isinstance(result, Weak) and not isinstance(value, Weak):
        cx.precision.exact.add(result.value)
    return result


def python_float(cx: Context, value: Any) -> Any:
    """Converts a number as `math` would.

    An f64 stays typed, so that what follows from it keeps its precision.
    """
    if isinstance(value, Number) and value.type is f64:
        return value
    return Weak(numbers.convert(cx, value, f64), kind=FloatKind.PYTHON)


def math_function(cx: Context, name: str, *operands: Any) -> Any:
    return float_operation(cx, Opcode.MATH, *(python_float(cx, each) for each in operands), attribute=name)


@implements(bool)
def _bool(cx: Context, value: Any, /) -> Number:
    return Number(numbers.condition(cx, value))


@implements(abs)
def _abs(cx: Context, value: Any, /) -> Any:
    if is_float(value):
        return float_operation(cx, Opcode.MATH, value, attribute="fabs")
    return extreme(Opcode.MAX, cx, value, binary(cx, ast.Sub, 0, value) if _is_signed(value) else value)


def _is_signed(value: Any) -> bool:
    return numbers.type_of(value).is_signed


def extreme(code: Opcode, cx: Context, /, *values: Any) -> Any:
    """The `min` or `max` of some numbers."""
    if is_static(values):
        return operators.at_compile_time(cx, min if code is Opcode.MIN else max, values)
    if any(map(is_float, values)):
        return functools.reduce(functools.partial(_float_extreme, cx, code), values)
    type = promotion.promote(cx, *values)
    best = functools.reduce(functools.partial(cx.op, code), [adapt(cx, each, type.type) for each in values])
    is_probing = all(map(is_weak, values)) and any(getattr(each, "probing", False) for each in values)
    return Weak(best, probing=True) if is_probing else type.number(best)


def _float_extreme(cx: Context, code: Opcode, best: Any, other: Any) -> Any:
    """`min` or `max` of two floats by Python's rule, so that NaN and signed zero agree on all devices."""
    better = float_operation(cx, Opcode.LT, *((other, best) if code is Opcode.MIN else (best, other)))
    return promotion.choose(cx, better.value, other, best)


@implements(divmod)
def _divmod(cx: Context, a: Any, b: Any, /) -> tuple[Any, Any]:
    return binary(cx, ast.FloorDiv, a, b), binary(cx, ast.Mod, a, b)


@implements(pow)
def _pow(cx: Context, base: Any, exp: Any) -> Any:
    return binary(cx, ast.Pow, base, exp)


def _to_integer(name: str, cx: Context, value: Any, /) -> Any:
    if not is_float(value):
        return promotion.promote(cx, value).number(numbers.integer(cx, value, "the argument"))
    return python_int(cx.cast(float_operation(cx, Opcode.MATH, value, attribute=name).value, i64))


for _function, _name in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
    RULES[_function] = functools.partial(_to_integer, _name)


def _math_rule(name: str) -> Callable[..., Any]:
    if MATH_FUNCTIONS[name] == 1:
        return lambda cx, x, /: math_function(cx, name, x)
    return lambda cx, x, y, /: math_function(cx, name, x, y)


for _name in MATH_FUNCTIONS.keys() - {"floor", "ceil", "trunc", "rint", "log", "hypot", "fmin", "fmax"}:
    RULES[getattr(math, "gamma" if _name == "tgamma" else _name)] = _math_rule(_name)


@implements(math.hypot)
def _hypot(cx: Context, first: Any, second: Any = 0.0, /, *others: Any) -> Any:
    return functools.reduce(functools.partial(math_function, cx, "hypot"), (first, second, *others))


@implements(round)
def _round(cx: Context, number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _to_integer("rint", cx, number)
    if isinstance(number, Weak) and number.kind is FloatKind.PYTHON:
        cx.fail("Python rounds its own floats in decimal, which a kernel cannot do; use `np.round`")
    return RULES[np.round](cx, number, ndigits)


@implements(math.log)
def _log(cx: Context, x: Any, base: Any = None, /) -> Any:
    natural = math_function(cx, "log", x)
    if base is None:
        return natural
    scale = (
        operators.at_compile_time(cx, math.log, base) if is_static(base) else math_function(cx, "log", base)
    )
    return binary(cx, ast.Div, natural, scale)


RULES[math.degrees] = lambda cx, x, /: binary(cx, ast.Mult, python_float(cx, x), math.degrees(1))
RULES[math.radians] = lambda cx, x, /: binary(cx, ast.Mult, python_float(cx, x), math.radians(1))
RULES[math.isnan] = lambda cx, x, /: operators.compare(cx, ast.NotEq, x, x)
RULES[math.isinf] = lambda cx, x, /: operators.compare(cx, ast.Eq, _abs(cx, x), math.inf)
RULES[math.isfinite] = lambda cx, x, /: operators.compare(cx, ast.Lt, _abs(cx, x), math.inf)


@implements(bits.fma)
def _fma(cx: Context, a: Any, b: Any, c: Any) -> Any:
    type = promotion.promote_to_float(cx, a, b, c)
    if type.type.bits > 16:
        return float_operation(cx, Opcode.FMA, a, b, c)
    # A double holds the product of two halves exactly.
    exact = float_operation(cx, Opcode.FMA, *(Number(numbers.convert(cx, x, f64)) for x in (a, b, c)))
    return Number(numbers.convert(cx, exact, type.type))


def _count_bits(code: Opcode, cx: Context, value: Any) -> Number:
    return Number(cx.op(code, numbers.integer(cx, value, "the argument"), type=i32))


RULES[bits.clz] = functools.partial(_count_bits, Opcode.CLZ)
RULES[bits.ctz] = functools.partial(_count_bits, Opcode.CTZ)
RULES[bits.popcount] = functools.partial(_count_bits, Opcode.POPCOUNT)


@implements(bits.bit_reverse)
def _bit_reverse(cx: Context, value: Any) -> Number:
    return Number(cx.op(Opcode.BIT_REVERSE, numbers.integer(cx, value, "the argument")))


def _on_words(cx: Context, code: Opcode, *operands: Any) -> Number:
    return Number(
        cx.op(code, *(cx.cast(numbers.integer(cx, word, "each argument"), u32) for word in operands))
    )


RULES[bits.funnel_shift_left] = lambda cx, high, low, count: _on_words(
    cx, Opcode.FUNNEL_LEFT, high, low, count
)
RULES[bits.funnel_shift_right] = lambda cx, high, low, count: _on_words(
    cx, Opcode.FUNNEL_RIGHT, high, low, count
)
RULES[bits.byte_permute] = lambda cx, low, high, selector: _on_words(
    cx, Opcode.BYTE_PERMUTE, low, high, selector
)


@implements(bits.bit_cast)
def _bit_cast(cx: Context, value: Any, dtype: Any) -> Number:
    to, source = numbers.element_type(cx, dtype), numbers.typed(cx, value)
    if is_weak(value) and is_float(value) and to.itemsize == f32.itemsize:
        source = cx.cast(source, f32)
    if not isinstance(to, Scalar) or boolean in (to, source.type) or to.bits != source.type.bits:
        cx.fail(f"`ib.bit_cast` needs two number types of one size, not {source.type} and {to}")
    code = Opcode.CAST if to is source.type or (to.is_integer and source.type.is_integer) else Opcode.BIT_CAST
    return Number(cx.op(code, source, type=to), pinned=True)


# Every rule in this module also takes tiles.
ELEMENTWISE.update(rule for rule in RULES.values() if getattr(rule, "func", rule).__module__ == __name__)
