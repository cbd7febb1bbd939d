"""Rules for complex numbers: their operators and attributes, `cmath`, and NumPy's functions of them.

A complex number is a pair of floats, so NumPy's promotion and the narrowing of Python floats are those of its
parts. As in NumPy, a real operand is first given an imaginary part of zero.
"""

from __future__ import annotations

import ast
import cmath
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import (
    arrays,
    inlining,
    memory,
    numbers,
    operators,
    promotion,
    small_arrays,
    special_methods,
    squaring,
)
from inbounds.frontend.context import Context
from inbounds.frontend.library import complex_formulas as formulas
from inbounds.frontend.library import numpy_functions
from inbounds.frontend.library.arithmetic import math_function, python_float
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.operators import binary
from inbounds.frontend.rules import METHODS, RULES, implements, method_of, overloads, property_of
from inbounds.frontend.values import (
    Complex,
    DescribedValue,
    FloatKind,
    Number,
    SmallArray,
    View,
    Weak,
    is_complex,
    is_number,
    is_static,
    known,
)
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, Scalar, complex64, complex128, f64
from inbounds.language import memory as language

_COMPLEX = (Complex, complex)
_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_MAX_UNROLLED_POWER = 100  # Up to this exponent, Python and NumPy multiply too.


def _promoted(cx: Context, *operands: Any) -> list[Complex]:
    """The operands as complex numbers of the type that arithmetic on them has."""
    parts = [part for each in operands for part in numbers.as_complex(cx, each).parts]
    parts = promotion.converted(cx, parts, promotion.promote_to_float(cx, *parts))
    return [Complex(*parts[first : first + 2]) for first in range(0, len(parts), 2)]


def _like(cx: Context, parts: tuple[Any, ...], like: Complex) -> Complex:
    """A complex number with these parts, in the type of another."""
    type = promotion.own(like.real)
    return Complex(*(type.number(numbers.convert(cx, part, type.type)) for part in parts))


def _python_complex(cx: Context, value: Any) -> Complex:
    """Converts a number as `cmath` would."""
    return _promoted(cx, Complex(*(python_float(cx, part) for part in numbers.as_complex(cx, value).parts)))[
        0
    ]


def _formula(cx: Context, formula: Any, like: Complex, z: Any, *others: Any) -> Complex:
    return _like(cx, inlining.inline_own(cx, formula, [*_python_complex(cx, z).parts, *others]), like)


def _by_parts(kind: type, cx: Context, left: Any, right: Any) -> Complex:
    z, w = _promoted(cx, left, right)
    return Complex(binary(cx, kind, z.real, w.real), binary(cx, kind, z.imag, w.imag))


def _multiply(cx: Context, left: Any, right: Any) -> Complex:
    z, w = _promoted(cx, left, right)
    ac, ad, bc, bd = (binary(cx, ast.Mult, first, second) for first in z.parts for second in w.parts)
    return Complex(binary(cx, ast.Sub, ac, bd), binary(cx, ast.Add, ad, bc))


def _divide(cx: Context, left: Any, right: Any) -> Complex:
    z, w = _promoted(cx, left, right)
    is_numpy = promotion.own(z.real).kind is not FloatKind.PYTHON
    formula, divisor = (formulas.divide_by_real, [w.real]) if is_number(right) else (formulas.divide, w.parts)
    return _like(cx, inlining.inline_own(cx, formula, [*z.parts, *divisor, is_numpy]), z)


def _power(cx: Context, base: Any, exponent: Any) -> Any:
    z, w = _promoted(cx, base, exponent)
    count, one = known(exponent), _like(cx, (1, 0), z)
    if isinstance(count, int | float) and abs(count) <= _MAX_UNROLLED_POWER and count == int(count):
        result = squaring.unrolled(functools.partial(_multiply, cx), z, abs(int(count))) if count else one
        return result if count >= 0 else _divide(cx, one, result)
    if is_number(exponent) and not numbers.is_float(exponent):
        return inlining.inline_own(cx, formulas.integer_power, [z, exponent, one])
    # Literal parts stay literals, so that the formula's branches on them vanish.
    pairs = zip(numbers.as_complex(cx, exponent).parts, _python_complex(cx, w).parts, strict=True)
    return _formula(cx, formulas.power, z, z, *(given if is_static(given) else part for given, part in pairs))


def _equal(cx: Context, left: Any, right: Any) -> Any:
    pairs = zip(numbers.as_complex(cx, left).parts, numbers.as_complex(cx, right).parts, strict=True)
    return operators.combine(cx, ast.BitAnd, [operators.compare(cx, ast.Eq, *pair) for pair in pairs])


def _operator(rule: Callable[..., Any], is_reflected: bool, cx: Context, own: Any, other: Any) -> Any:
    if not (is_number(other) or is_complex(other)):
        return NotImplemented
    return rule(cx, other, own) if is_reflected else rule(cx, own, other)


def _in_place(rule: Callable[..., Any], cx: Context, old: Complex, operand: Any) -> Any:
    """As with real numbers, `z += w` keeps the type of a `z` that was made by a cast."""
    result = _operator(rule, False, cx, old, operand)
    if result is NotImplemented or not (isinstance(old.real, Number) and old.real.pinned):
        return result
    return numbers.cast(cx, result, _dtype(cx, old))


_UFUNCS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: functools.partial(_by_parts, ast.Add),
    ast.Sub: functools.partial(_by_parts, ast.Sub),
    ast.Mult: _multiply,
    ast.Div: _divide,
    ast.Pow: _power,
}
for _kind, _rule in _OPERATORS.items():
    _name = special_methods.OPERATORS[_kind]
    overloads(_COMPLEX, _UFUNCS[_kind])(functools.partial(_operator, _rule, False))
    method_of(_COMPLEX, f"__{_name}__")(functools.partial(_operator, _rule, False))
    method_of(_COMPLEX, f"__r{_name}__")(functools.partial(_operator, _rule, True))
    METHODS[Complex, f"__i{_name}__"] = functools.partial(_in_place, _rule)
method_of(_COMPLEX, "__eq__")(functools.partial(_operator, _equal, False))
METHODS[Complex, "__bool__"] = lambda cx, z: operators.compare(cx, ast.NotEq, z, 0)
METHODS[Complex, "__pos__"] = lambda cx, z: z


@method_of((Complex,), "__neg__")
def _negate(cx: Context, z: Complex) -> Complex:
    return Complex(*(operators.unary(cx, ast.USub, part) for part in z.parts))


@method_of((Complex,), "__abs__")
@overloads(_COMPLEX, np.abs)
def _abs(cx: Context, z: Any, /) -> Any:
    return operators.float_operation(cx, Opcode.MATH, *numbers.as_complex(cx, z).parts, attribute="hypot")


@method_of((Complex, Number, Weak, *ARRAYS), "conjugate", "conj")
def _conjugate_method(cx: Context, z: Any, /) -> Any:
    """Unlike NumPy's function, the method gives a real array itself, and not a copy."""
    is_real_view = isinstance(z, View) and isinstance(z.element, Scalar)
    return z if is_real_view or (isinstance(z, SmallArray) and is_number(z.cells[0])) else _conjugate(cx, z)


@implements(np.conjugate)
def _conjugate(cx: Context, z: Any, /) -> Any:
    if arrays.is_array(z):
        return arrays.combine(cx, functools.partial(_conjugate, cx), [z])
    if is_number(z):
        return z
    real, imag = numbers.as_complex(cx, z).parts
    return Complex(real, operators.unary(cx, ast.USub, imag))


def _part(position: int, cx: Context, value: Any, /) -> Any:
    """The real or the imaginary part of a number, or a view of those of an array."""
    value = arrays.fresh(cx, value)
    if isinstance(value, View) and not position and isinstance(value.element, Scalar):
        return value
    if isinstance(value, View) and isinstance(value.element, ComplexType):
        field = value.element.fields[position]
        pointer = memory.advance(cx, value.pointer, memory.int64(field.offset), memory.int64(1))
        return dataclasses.replace(value, pointer=pointer, element=field.element)
    if isinstance(value, SmallArray):
        if is_complex(value.cells[0]):  # NumPy gives a view, so a change of either makes the other unusable.
            return value.with_parts([*(each.parts[position] for each in value.elements), value.origins])
        if not position:
            return value
    if arrays.is_array(value):
        return arrays.combine(cx, functools.partial(_part, position, cx), [value])
    if is_number(value) and position:
        type = promotion.own(value)
        return type.number(numbers.convert(cx, 0, type.type))
    return numbers.as_complex(cx, value).parts[position]


for _position, _name in enumerate(("real", "imag")):
    RULES[getattr(np, _name)] = property_of((Complex, Number, Weak, *ARRAYS), _name)(
        functools.partial(_part, _position)
    )


@property_of((Complex,), "dtype")
def _dtype(cx: Context, z: Complex) -> ComplexType:
    """The type of a number. Like a Python float, a Python complex number claims the narrower one."""
    type = promotion.promote_to_float(cx, *z.parts)
    return complex128 if type.type is f64 and type.kind is not FloatKind.PYTHON else complex64


@implements(complex)
def _complex(cx: Context, real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        converted = special_methods.call(cx, real, "__complex__")
        return _python_complex(cx, real if converted is NotImplemented else converted)
    for part in (real, imag):
        numbers.require_number(cx, part)
    return _python_complex(cx, Complex(real, imag))


def _cmath_function(formula: Any, cx: Context, z: Any, /) -> Complex:
    return _formula(cx, formula, _python_complex(cx, z), z)


def _numpy_function(formula: Any, cx: Context, z: Any, /) -> Complex:
    return _formula(cx, formula, _promoted(cx, z)[0], z)


for _name in (*_INVERTIBLE, *(f"a{name}" for name in _INVERTIBLE), "exp", "sqrt", "log", "log10"):
    _own = getattr(formulas, _name)
    RULES[getattr(cmath, _name)] = functools.partial(_cmath_function, _own)
    _ufunc = getattr(np, f"arc{_name[1:]}" if _name.startswith("a") else _name)
    overloads(_COMPLEX, _ufunc)(functools.partial(_numpy_function, _own))
overloads(_COMPLEX, np.square)(lambda cx, z, /: _multiply(cx, z, z))


@overloads(_COMPLEX, np.where)
def _where(cx: Context, condition: Any, x: Any, y: Any, /) -> Any:
    if any(map(arrays.is_array, (condition, x, y))):
        return NotImplemented
    return small_arrays.select(cx, numbers.condition(cx, condition), *_promoted(cx, x, y))


@implements(cmath.log)
def _log(cx: Context, z: Any, base: Any = None, /) -> Complex:
    natural = _cmath_function(formulas.log, cx, z)
    return natural if base is None else _divide(cx, natural, _cmath_function(formulas.log, cx, base))


@implements(cmath.phase)
def _phase(cx: Context, z: Any, /) -> Any:
    return math_function(cx, "atan2", *reversed(numbers.as_complex(cx, z).parts))


@overloads(_COMPLEX, np.angle)
def _angle(cx: Context, z: Any, /) -> Any:
    return operators.float_operation(cx, Opcode.MATH, *reversed(_promoted(cx, z)[0].parts), attribute="atan2")


numpy_functions.register(np.angle, _angle)


@implements(cmath.polar)
def _polar(cx: Context, z: Any, /) -> tuple[Any, Any]:
    return _abs(cx, _python_complex(cx, z)), _phase(cx, z)


@implements(cmath.rect)
def _rect(cx: Context, r: Any, phi: Any, /) -> Complex:
    return _cmath_function(formulas.rect, cx, Complex(r, phi))


def _classify(test: Callable[..., Any], kind: type, cx: Context, z: Any, /) -> Any:
    return operators.combine(
        cx, kind, [cx.invoke(test, [part], {}) for part in numbers.as_complex(cx, z).parts]
    )


for _name, _kind in (("isnan", ast.BitOr), ("isinf", ast.BitOr), ("isfinite", ast.BitAnd)):
    RULES[getattr(cmath, _name)] = overloads(_COMPLEX, getattr(np, _name))(
        functools.partial(_classify, getattr(math, _name), _kind)
    )


class _NoOldValue(DescribedValue):
    def describe(self) -> str:
        return "the result of a complex `ib.atomic_add`, which has none since it adds each part on its own"


@overloads((View,), language.atomic_add)
def _atomic_add(cx: Context, array: Any, index: Any, value: Any) -> Any:
    if arrays.is_array(value) or not (isinstance(array, View) and isinstance(array.element, ComplexType)):
        return NotImplemented
    for position, part in enumerate(numbers.as_complex(cx, value).parts):
        RULES[language.atomic_add](cx, _part(position, cx, array), index, part)
    return _NoOldValue()
