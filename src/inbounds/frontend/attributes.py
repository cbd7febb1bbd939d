"""Reading and assigning attributes: of arrays, of structs and of constants."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from inbounds.frontend import (
    annotation_checks,
    array_stores,
    inlining,
    memory,
    mixed_integers,
    numbers,
    operators,
    small_arrays,
    views,
)
from inbounds.frontend.arrays import ArrayExpression, as_value
from inbounds.frontend.context import Context
from inbounds.frontend.rules import METHODS, PROPERTIES, class_of
from inbounds.frontend.tiles import members
from inbounds.frontend.tiles.values import BlockPartition, TileGrid
from inbounds.frontend.values import (
    AnyTile,
    Builtin,
    FloatKind,
    Number,
    Ragged,
    RecordReference,
    SmallArray,
    StructInstance,
    Unusable,
    View,
    Weak,
    describe,
    is_static,
    python_int,
)
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, f32, i32
from inbounds.language.function import Function
from inbounds.language.struct import Struct, scalar_named, struct_of


def get(cx: Context, owner: Any, name: str, subject: str) -> Any:
    """Translates `owner.name`. `subject` is the owner's source text, for messages."""
    owner = memory.as_view(cx, owner)
    if name in ("dtype", "view") and mixed_integers.is_mixed(owner):
        mixed_integers.refuse(cx, f"`.{name}`")
    if (SmallArray, name) in METHODS and small_arrays.is_constant_array(owner):
        owner = small_arrays.from_numpy(owner)
    found = _member(cx, owner, name, subject)
    is_bound = isinstance(found, Builtin) and not isinstance(owner, StructInstance | tuple)
    return dataclasses.replace(found, owner=owner) if is_bound else found


def _member(cx: Context, owner: Any, name: str, subject: str) -> Any:
    match owner:
        case BlockPartition() if found := members.of_partition(owner, name):
            pass
        case ArrayExpression():
            shape = tuple(python_int(as_value(extent)) for extent in owner.shape)
            found = {"shape": shape, "ndim": len(shape)}.get(name)
        case View():
            found = _of_view(cx, owner, name, subject)
        case AnyTile():
            found = members.of_tile(cx, owner, name)
        case TileGrid():
            found = members.of_grid(cx, owner, name)
        case Ragged():
            found = {"dtype": owner.item.element}.get(name)
        case Number() | Weak():
            found = _of_number(owner, name)
        case StructInstance() if name in owner.struct.fields:
            value = cx.variables.get((owner, name), Unusable("may not have been set here"))
            if isinstance(value, Unusable):
                cx.fail(f"`{subject}.{name}` {value.reason}")
            small_arrays.note_read(cx, value)
            return value
        case StructInstance():
            return _of_struct(cx, owner, owner.struct, name)
        case RecordReference():
            for field in owner.record.fields:
                if field.name == name:
                    return memory.read(cx, memory.field_of(cx, owner, field))
            return _of_struct(cx, owner, struct_of(owner.record.struct), name)
        case _ if struct := struct_of(owner):
            return _of_class(cx, struct, name)
        case _ if is_static(owner) or name in getattr(owner, "_fields", ()):
            return operators.at_compile_time(cx, getattr, owner, name)
        case _:
            found = None
    if found is None and (rule := PROPERTIES.get((class_of(owner), name))):
        return rule(cx, owner)
    if found is None and (method := METHODS.get((class_of(owner), name))):
        return Builtin(functools.partial(_call_method, method, owner))
    if found is None:
        is_of_partition = isinstance(owner, View) and name in members.OF_PARTITION
        fix = "; use it on an argument made by `ib.partition`" * is_of_partition
        cx.fail(f"{describe(owner)} has no attribute `{name}` in a kernel{fix}")
    return found


def _call_method(rule: Callable[..., Any], owner: Any, cx: Context, /, *args: Any, **keywords: Any) -> Any:
    return cx.invoke(Builtin(rule), [owner, *args], keywords)


def _of_view(cx: Context, view: View, name: str, subject: str) -> Any:
    if name == "size":
        return python_int(views.size(cx, view.shape))
    return {
        "shape": tuple(map(python_int, view.shape)),
        "ndim": len(view.shape),
        "dtype": view.element,
        "itemsize": view.element.itemsize,
        "T": View(view.pointer, view.element, view.shape[::-1], view.strides[::-1]),
        "view": Builtin(lambda cx, dtype: views.reinterpret(cx, view, subject, dtype)),
        "ravel": Builtin(lambda cx: _reshaped(cx, view, subject, -1)),
        "reshape": Builtin(lambda cx, *shape: _reshaped(cx, view, subject, *shape)),
    }.get(name)


def _reshaped(cx: Context, view: View, subject: str, *shape: Any) -> Any:
    """A view in another shape. One that was broadcast to a matrix is copied, as in NumPy."""
    if view.pointer in cx.read_only and len(view.shape) == 2 and views.is_scattered(cx, view):
        return METHODS[SmallArray, "reshape"](cx, METHODS[View, "copy"](cx, view), *shape)
    return views.reshape(cx, view, subject, *shape)


def _of_number(number: Number | Weak, name: str) -> Any:
    def magnitude(cx: Context) -> Any:
        value = numbers.integer(cx, number, "this")
        return cx.op(Opcode.MAX, value, cx.op(Opcode.SUB, 0, value)) if value.type.is_signed else value

    def bit_length(cx: Context) -> Number:
        value = magnitude(cx)
        return Number(cx.op(Opcode.SUB, value.type.bits, cx.op(Opcode.CLZ, value, type=i32)))

    # Python's floats have no dtype. A kernel asks for one to make scratch arrays, and f64 would make those
    # slow.
    is_python_float = isinstance(number, Weak) and number.kind in (FloatKind.LITERAL, FloatKind.PYTHON)
    return {
        "dtype": f32 if is_python_float else numbers.type_of(number),
        "bit_length": Builtin(bit_length),
        "bit_count": Builtin(lambda cx: Number(cx.op(Opcode.POPCOUNT, magnitude(cx), type=i32))),
    }.get(name)


def _of_class(cx: Context, struct: Struct, name: str) -> Any:
    member = inspect.getattr_static(struct.cls, name, None)
    if isinstance(member, classmethod):
        return _bound(struct.method(member.__func__), struct.cls)
    if isinstance(member, staticmethod):
        member = member.__func__
    if isinstance(member, types.FunctionType | Function):
        return struct.method(member)
    return operators.at_compile_time(cx, getattr, struct.cls, name)


def _bound(method: Function, receiver: Any) -> Builtin:
    return Builtin(lambda cx, /, *args, **keywords: inlining.inline(cx, method, [receiver, *args], keywords))


def _of_struct(cx: Context, owner: StructInstance | RecordReference, struct: Struct | None, name: str) -> Any:
    member = inspect.getattr_static(struct.cls, name, None) if struct else None
    if struct is None or member is None:
        if name != "copy":
            cx.fail(f"{describe(owner)} has no field or method `{name}`")
        return Builtin(lambda cx: copy(cx, owner))
    if isinstance(member, property):
        return inlining.inline(cx, struct.method(member.fget), [owner], {})
    if isinstance(member, types.FunctionType | Function):
        return _bound(struct.method(member), owner)
    if hasattr(member, "__get__") and not isinstance(member, classmethod | staticmethod | type):
        cx.fail(
            f"kernels do not run a `{type(member).__name__}`; make `{name}` a plain method or a `property`"
        )
    return _of_class(cx, struct, name)


def copy(cx: Context, value: Any) -> Any:
    """A deep copy of a struct or an array's record, in registers."""
    if isinstance(value, RecordReference):
        return memory.snapshot(cx, View(value.pointer, value.record, (), ()))
    if isinstance(value, SmallArray):
        return value.copy(cx.where)
    if not isinstance(value, StructInstance):
        return value
    made = StructInstance(value.struct)
    for name in value.struct.fields:
        field = get(cx, value, name, value.struct.cls.__name__)
        cx.variables[made, name] = (
            copy(cx, field) if isinstance(field, StructInstance | SmallArray) else field
        )
    return made


def assign(cx: Context, owner: Any, name: str, value: Any) -> None:
    """Translates `owner.name = value`."""
    if isinstance(owner, StructInstance) and name in owner.struct.fields:
        annotation = owner.struct.fields[name]
        if annotation is not float and (type := scalar_named(annotation)):
            converted = numbers.convert(cx, value, type)
            cx.variables[owner, name] = Number(converted, pinned=True, python=annotation is int)
        elif isinstance(annotation, ComplexType):
            cx.variables[owner, name] = numbers.cast(cx, value, annotation)
        else:
            cx.variables[owner, name] = annotation_checks.enforce(
                cx, annotation, value, f"the field `{name}`"
            )
    elif isinstance(owner, RecordReference) and (
        fields := [f for f in owner.record.fields if f.name == name]
    ):
        array_stores.store(cx, memory.field_of(cx, owner, fields[0]), value)
    elif isinstance(owner, StructInstance | RecordReference):
        cx.fail(f"{describe(owner)} has no field `{name}`; declare it in the class, with a type")
    else:
        cx.fail(f"only the fields of a struct can be assigned, and this is {describe(owner)}")
