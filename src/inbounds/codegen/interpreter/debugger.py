"""Stops a thread at a `breakpoint()`, in a Python frame that has the kernel's line and variables."""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inbounds.codegen.interpreter import numbers
from inbounds.codegen.interpreter.memory import TaggedPointer
from inbounds.ir import debug_info
from inbounds.ir.nodes import Op
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, Element, Scalar


def stop(op: Op, operands: Sequence[Any], identity: Mapping[Opcode, Sequence[int]]) -> None:
    """Calls Python's `breakpoint`, so that `PYTHONBREAKPOINT` chooses the debugger as it does elsewhere."""
    scope: debug_info.Scope = op.attribute
    variables = {name: _value(each, op, operands) for name, each in scope.variables.items()}
    variables["__thread__"] = {code.name.lower(): tuple(axes) for code, axes in identity.items()}
    # Before Python 3.13, pdb stops at the next line that starts. The jump back starts this one again.
    tree = ast.parse("for () in [()]: breakpoint()")
    ast.increment_lineno(tree, op.where.lineno - 1)
    code = compile(tree, op.where.filename, "exec").replace(co_name=op.where.function)
    exec(code, scope.globals, variables)


def _value(variable: Any, op: Op, operands: Sequence[Any]) -> Any:
    match variable:
        case debug_info.Number(position, is_python):
            type = op.args[position].type
            number = operands[position] if type.is_float else type.dtype.type(operands[position])
            return number.item() if is_python else number
        case debug_info.Array(position, element, ndim):
            pointer, *words = operands[position : position + 1 + 2 * ndim]
            return _copy(pointer, element, words[:ndim], words[ndim:])
        case debug_info.Tuple(cls, items):
            return tuple.__new__(cls, [_value(item, op, operands) for item in items])
        case debug_info.Built(build, parts):
            return build(*(_value(part, op, operands) for part in parts))
        case debug_info.Instance(struct, fields):
            instance: Any = object.__new__(struct)
            vars(instance).update({name: _value(field, op, operands) for name, field in fields.items()})
            return instance
    return variable


def _copy(pointer: TaggedPointer, element: Element, shape: list[int], strides: list[int]) -> Any:
    """A copy of a view. The debugger may keep it after the view's memory is freed."""
    if 0 in shape:
        return np.empty(shape, _dtype(element))
    reach = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    below = -sum(each for each in reach if each < 0)
    data = ctypes.string_at(pointer.address - below, sum(map(abs, reach)) + element.itemsize)
    array: Any = np.ndarray(shape, _dtype(element), data, below, strides)
    if isinstance(element, Scalar) and array.dtype.names:  # NumPy lacks this type of float.
        values = [numbers.decoder(element)(each.tobytes()) for each in array.flat]
        array = np.array(values, np.float32).reshape(shape)
    return (array.view(np.recarray) if array.dtype.names else array)[()]


def _dtype(element: Element) -> np.dtype[Any]:
    if isinstance(element, Scalar | ComplexType):
        return element.dtype
    layout: Any = {
        "names": [field.name for field in element.fields],
        "formats": [(_dtype(field.element), field.shape) for field in element.fields],
        "offsets": [field.offset for field in element.fields],
        "itemsize": element.itemsize,
    }
    dtype: np.dtype[Any] = np.dtype(layout)
    return dtype
