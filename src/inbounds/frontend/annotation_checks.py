"""Enforcing the annotations of parameters, variables and results."""

from __future__ import annotations

import types
import typing
from typing import Any

import numpy as np

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.values import (
    Complex,
    FloatKind,
    Number,
    Ragged,
    RecordReference,
    SmallArray,
    StructInstance,
    View,
    Weak,
    describe,
    is_complex,
    is_number,
    is_static,
    known,
)
from inbounds.ir.types import ComplexType, Scalar, element_of, f32, f64
from inbounds.language import annotations as language
from inbounds.language.struct import complex_named, scalar_named, struct_of
from inbounds.language.table import Table


def enforce(cx: Context, annotation: Any, value: Any, what: str) -> Any:
    """Converts a value to its annotation's type. It is a CompileError if the annotation refuses the value."""
    if problem := mismatch(annotation, value):
        cx.fail(f"{what} {problem}")
    if annotation == language.Const:
        return known(value)
    if annotation is float:
        return _as_float(cx, value)
    if annotation is complex:
        return Complex(*(_as_float(cx, part) for part in numbers.as_complex(cx, value).parts))
    if isinstance(annotation, Scalar | ComplexType):
        return numbers.cast(cx, value, annotation)
    if (type := scalar_named(annotation)) and not (type.bits == 1 and isinstance(value, bool)):
        return Number(numbers.convert(cx, value, type), python=annotation is int)
    return value


def _as_float(cx: Context, value: Any) -> Any:
    """Applies the annotation `float`: an integer becomes a Python float, and 16-bit data is widened."""
    if isinstance(value, int):
        return float(value)
    if not numbers.is_float(value):
        return Weak(numbers.convert(cx, value, f64), kind=FloatKind.PYTHON)
    return value if numbers.type_of(value).bits > 16 else Weak(cx.cast(value.value, f32), kind=FloatKind.HALF)


def mismatch(annotation: Any, value: Any) -> str | None:
    """Why an annotation refuses a value, if it does."""
    if _accepts(annotation, value):
        return None
    shown = getattr(annotation, "__name__", None) or repr(annotation)
    if annotation == language.Const:
        return "is annotated `ib.Const`, but its value is not known at compile time"
    fix = "; cast it if it is meant to wrap" if scalar_named(annotation) and is_number(value) else ""
    return f"is annotated `{shown}`, but is {describe(value)}{fix}"


def _accepts(annotation: Any, value: Any) -> bool:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return any(_accepts(option, value) for option in typing.get_args(annotation))
    if annotation is None or annotation is types.NoneType:
        return value is None
    if annotation == language.Const:
        return is_static(known(value))
    if annotation is float:
        return is_number(value)
    if type := scalar_named(annotation):
        return is_number(value) and _holds(type, value)
    if pair := complex_named(annotation):
        return _accepts(pair.part, value.real if is_complex(value) else value)
    if struct := struct_of(annotation):
        if isinstance(value, RecordReference):
            return [field.name for field in value.record.fields] == list(struct.fields)
        return isinstance(value, StructInstance) and value.struct is struct
    if annotation is np.ndarray or typing.get_origin(annotation) is np.ndarray:
        annotation = language.Array
    return not isinstance(annotation, language.ArrayAnnotation) or _is_array_of(annotation, value)


def _holds(type: Scalar, value: Any) -> bool:
    if numbers.is_weak(value):
        return numbers.conversion_error(value, type) is None
    own = numbers.type_of(value)
    if type.is_float:
        return not own.is_float or own is type or own.bits < type.bits
    return not own.is_float and type.holds(own.min) and type.holds(own.max)


def _is_array_of(annotation: language.ArrayAnnotation, value: Any) -> bool:
    match value:
        case Ragged() if annotation.ragged:
            element, ndim = value.item.element, value.item.ndim
        case View() if not annotation.ragged:
            element, ndim = value.element, len(value.shape)
        case SmallArray() if not annotation.ragged:
            cell = value.cells[0]
            is_held = annotation.element is None or _accepts(annotation.element, cell)
            return is_held and annotation.ndim in (None, len(value.shape))
        case Table() if not annotation.ragged:
            element, ndim = value.element, value.array.ndim
        case _:
            return value is None and annotation.optional
    return annotation.element in (None, element_of(element)) and annotation.ndim in (None, ndim)
