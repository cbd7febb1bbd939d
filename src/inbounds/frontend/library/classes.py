"""Rules that concern the classes of values: `isinstance`, and the equality that a struct has by default."""

from __future__ import annotations

import ast
import dataclasses
import types
import typing
from typing import Any

import numpy as np

from inbounds.frontend import attributes, control, memory, numbers, operators, special_methods
from inbounds.frontend.arrays import ArrayExpression
from inbounds.frontend.context import Context
from inbounds.frontend.rules import implements, method_of
from inbounds.frontend.values import (
    AnyTile,
    Complex,
    FloatKind,
    ListOrTuple,
    ListValue,
    Number,
    Ragged,
    RecordReference,
    RunTimeRange,
    SmallArray,
    StructInstance,
    View,
    Weak,
    describe,
    is_static,
)
from inbounds.ir.types import ComplexType, Scalar, boolean
from inbounds.language.annotations import Array

_COMPLEX_OF: dict[type, type] = {np.float32: np.complex64, np.float64: np.complex128}
_CLASSES = {
    View: np.ndarray,
    SmallArray: np.ndarray,
    ArrayExpression: np.ndarray,
    Ragged: list,
    RecordReference: np.void,
    RunTimeRange: range,
}


def _python_classes(cx: Context, value: Any) -> set[type]:
    """The classes that a value may have when Python runs the same lines."""
    if struct := special_methods.struct_behind(value):
        return {struct.cls}
    if isinstance(value, Number):
        if value.type is boolean:  # Whether it comes from data is not tracked.
            return {bool, np.bool_}
        return {int if value.python else value.type.dtype.type}
    if isinstance(value, Weak):
        own = {None: int, FloatKind.HALF: np.float32, FloatKind.NUMPY: np.float64}.get(value.kind, float)
        return {own, np.float32} if value.is_f32 else {own}
    if isinstance(value, Complex):
        return {_COMPLEX_OF.get(cls, complex) for cls in _python_classes(cx, value.real)}
    if isinstance(value, ListValue):
        return {list, tuple} if isinstance(value, ListOrTuple) else {list}
    if isinstance(value, AnyTile):
        return {np.ndarray}
    if type(value) not in _CLASSES and not isinstance(value, tuple) and not is_static(value):
        cx.fail(f"`isinstance` does not take {describe(value)}")
    return {_CLASSES.get(type(value), type(value))}


def _named_classes(cx: Context, given: Any) -> tuple[type, ...]:
    if isinstance(given, tuple) or typing.get_origin(given) in (types.UnionType, typing.Union):
        options = given if isinstance(given, tuple) else typing.get_args(given)
        return tuple(cls for option in options for cls in _named_classes(cx, option))
    if given is Array:
        return (np.ndarray,)
    if isinstance(given, Scalar | ComplexType):
        return (given.dtype.type,)
    if not isinstance(given, type):
        cx.fail(f"`isinstance` needs a class or a tuple of classes, not {describe(given)}")
    return (given,)


@implements(isinstance)
def _isinstance(cx: Context, value: Any, classes: Any, /) -> bool:
    wanted = _named_classes(cx, classes)
    possible = _python_classes(cx, memory.as_view(cx, value))
    if len(answers := {issubclass(cls, wanted) for cls in possible}) > 1:
        names = sorted("np." * issubclass(cls, np.generic) + cls.__name__ for cls in possible)
        cx.fail(f"in Python this could be a `{'` or a `'.join(names)}`; test for `{' | '.join(names)}`")
    return answers.pop()


@method_of((StructInstance,), "__eq__")
def _equal_fields(cx: Context, left: Any, right: Any) -> Any:
    struct = special_methods.struct_behind(left)
    if not struct or special_methods.struct_behind(right) is not struct:
        return NotImplemented

    def equal(names: list[str]) -> Any:
        if not names:
            return True
        sides = (attributes.get(cx, side, names[0], struct.cls.__name__) for side in (left, right))
        holds = numbers.truth(cx, operators.compare(cx, ast.Eq, *sides))
        return control.branch(cx, holds, lambda: equal(names[1:]), lambda: False)

    return equal([field.name for field in dataclasses.fields(struct.cls) if field.compare])
