"""The rule for `breakpoint`, which hands the variables in scope to the interpreter."""

from __future__ import annotations

from typing import Any

import numpy as np

from inbounds.frontend.context import CallFrame, Context
from inbounds.frontend.rules import implements
from inbounds.frontend.values import (
    Complex,
    Number,
    RecordReference,
    SmallArray,
    StructInstance,
    Unusable,
    View,
    Weak,
    describe,
    is_static,
)
from inbounds.ir import debug_info
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode


@implements(breakpoint)
def _breakpoint(cx: Context) -> None:
    operands: list[ir.Value] = []
    variables: dict[str, Any] = {}
    frame: CallFrame | None = cx.frame
    while frame:
        variables = _variables_of(cx, frame, operands, ()) | variables
        frame = frame.enclosing
    function = cx.frame.function
    scope = debug_info.Scope(function.python.__globals__, function.closure() | variables)
    cx.emit(Opcode.BREAKPOINT, operands, attribute=scope)


def _variables_of(
    cx: Context, owner: CallFrame | StructInstance, operands: list[ir.Value], path: tuple[Any, ...]
) -> dict[str, Any]:
    """Describes a frame's variables or a struct's fields. `path` has the structs that this one is in."""
    return {
        name: _variable(cx, value, operands, (*path, owner))
        for (holder, name), value in cx.variables.items()
        if holder is owner and name.isidentifier() and not isinstance(value, Unusable)
    }


def _variable(cx: Context, value: Any, operands: list[ir.Value], path: tuple[Any, ...]) -> Any:
    """Describes one value, and appends its run-time parts to `operands`."""
    first = len(operands)
    match value:
        case Number() | Weak():
            operands.append(value.value)
            return debug_info.Number(first, is_python=isinstance(value, Weak) or value.python)
        case View():
            operands += value.pointer, *value.shape, *value.strides
            return debug_info.Array(first, value.element, len(value.shape))
        case RecordReference():
            return _variable(cx, View(value.pointer, value.record, (), ()), operands, path)
        case StructInstance() if value not in path:
            return debug_info.Instance(value.struct.cls, _variables_of(cx, value, operands, path))
        case Complex():
            return debug_info.Built(complex, [_variable(cx, part, operands, path) for part in value.parts])
        case SmallArray():
            rows = [_variable(cx, value[index], operands, path) for index in range(value.shape[0])]
            return debug_info.Built(lambda *rows: np.array(rows), rows)
        case tuple():
            return debug_info.Tuple(type(value), [_variable(cx, item, operands, path) for item in value])
    return value if is_static(value) else debug_info.Opaque(describe(value))
