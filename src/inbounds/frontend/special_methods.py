"""Python's special methods, such as `__add__` and `__len__`, on the values that have them.

A struct has those of its class. Other kinds of value have the rules in `rules.METHODS`. As in Python, a
method gives `NotImplemented` for operands that it does not take, and so does each function here.
"""

from __future__ import annotations

import ast
import inspect
import types
from typing import Any

from inbounds.frontend.context import Context
from inbounds.frontend.rules import METHODS, class_of
from inbounds.frontend.values import (
    Builtin,
    Number,
    RecordReference,
    StructInstance,
    Weak,
    describe,
    is_static,
)
from inbounds.language.function import Function
from inbounds.language.struct import Struct, compare_fields, struct_of

# The name of each binary operator's method, without its underscores.
OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
# The method of each comparison, and the one that the right operand is asked for.
COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Eq: ("__eq__", "__eq__"),
    ast.NotEq: ("__ne__", "__ne__"),
    ast.Lt: ("__lt__", "__gt__"),
    ast.LtE: ("__le__", "__ge__"),
    ast.Gt: ("__gt__", "__lt__"),
    ast.GtE: ("__ge__", "__le__"),
}
UNARY: dict[type, str] = {ast.USub: "__neg__", ast.UAdd: "__pos__", ast.Invert: "__invert__"}
_REAL_NUMBERS = {Number, Weak, int, float, bool}


def struct_behind(value: Any) -> Struct | None:
    """The definition of a struct, whether it is in registers, in an array or a constant."""
    if isinstance(value, StructInstance):
        return value.struct
    return struct_of(value.record.struct if isinstance(value, RecordReference) else type(value))


def find(cx: Context, value: Any, name: str) -> Function | Builtin | None:
    """A value's special method, which takes the value as its first argument."""
    if type(value) in _REAL_NUMBERS:
        return None
    if not (struct := struct_behind(value)):
        rule = METHODS.get((class_of(value), name))
        return Builtin(rule) if rule else None
    member = inspect.getattr_static(struct.cls, name, None)
    if member is compare_fields:
        return Builtin(METHODS[StructInstance, name])
    if isinstance(member, types.FunctionType | Function):
        return struct.method(member)
    if member is not None and not isinstance(member, types.WrapperDescriptorType):
        cx.fail(f"kernels do not run a `{type(member).__name__}`; make `{name}` a plain method")
    return None


def call(cx: Context, value: Any, name: str, *args: Any) -> Any:
    method = find(cx, value, name)
    return cx.invoke(method, [value, *args], {}) if method else NotImplemented


def _either(cx: Context, left: Any, name: str, right: Any, reflected: str | None) -> Any:
    """Asks the left operand and then the right one. A subclass that overrides the method is asked first."""
    attempts = [(left, name, right), (right, reflected, left)] if reflected else [(left, name, right)]
    base, derived = struct_behind(left), struct_behind(right)
    if reflected and base and derived and base is not derived and issubclass(derived.cls, base.cls):
        overrides = getattr(derived.cls, reflected, None) is not getattr(base.cls, reflected, None)
        if overrides or not reflected.startswith("__r"):
            attempts.reverse()
    for attempt in attempts:
        if (result := call(cx, *attempt)) is not NotImplemented:
            return result
    return NotImplemented


def _may_apply(left: Any, right: Any) -> bool:
    """Whether operands may have methods to run. Python itself runs those of constants."""
    return not (type(left) in _REAL_NUMBERS and type(right) in _REAL_NUMBERS) and not is_static((left, right))


def binary(cx: Context, kind: type, left: Any, right: Any) -> Any:
    if not _may_apply(left, right):
        return NotImplemented
    name, structs = OPERATORS[kind], (struct_behind(left), struct_behind(right))
    is_one_class = structs[0] and structs[0] is structs[1]
    result = _either(cx, left, f"__{name}__", right, None if is_one_class else f"__r{name}__")
    if result is NotImplemented and any(structs):
        missing = f"__{name}__" if structs[0] else f"__r{name}__"
        cx.fail(
            f"this operator does not take {describe(left)} and {describe(right)}; define it in `{missing}`"
        )
    return result


def in_place(cx: Context, kind: type, old: Any, operand: Any) -> Any:
    name = f"__i{OPERATORS[kind]}__"
    if is_static(old) and find(cx, old, name):
        cx.fail("this would change an object from outside the kernel; write it as `x = x + y`")
    return call(cx, old, name, operand)


def compare(cx: Context, kind: type, left: Any, right: Any) -> Any:
    name, reflected = COMPARISONS[kind]
    return _either(cx, left, name, right, reflected) if _may_apply(left, right) else NotImplemented
