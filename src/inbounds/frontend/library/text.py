"""`print` and the messages of assertions. A kernel only records values; the host formats them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inbounds.frontend import control, memory, operators
from inbounds.frontend.context import Context
from inbounds.frontend.library.rules import implements
from inbounds.frontend.values import Number, Weak, describe, is_static, known
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, f64, i64, u64


@dataclass(frozen=True, slots=True)
class Field:
    value: Any
    spec: str


@dataclass(frozen=True, slots=True)
class Text:
    """An f-string."""

    fields: tuple[Field, ...]

    def constant(self, cx: Context) -> str:
        made, values = template(cx, [self])
        if values:
            cx.fail("this text must be known at compile time")
        return made.pattern.format()


def _flatten(value: Any, spec: str = "") -> Iterator[Field]:
    if isinstance(value, Text):
        for field in value.fields:
            yield from _flatten(field.value, field.spec)
    elif isinstance(value, tuple) and not is_static(value):
        for position, item in enumerate(value):
            yield Field(", " if position else "(", "")
            yield from _flatten(item)
        yield Field(",)" if len(value) == 1 else ")", "")
    else:
        yield Field(value, spec)


def template(cx: Context, parts: Sequence[Any]) -> tuple[ir.Template, list[ir.Value]]:
    """The pattern for some text, and its run-time values as 64-bit words. A float is the bits of an f64."""
    pattern, types, words = "", [], []
    for field in (field for part in parts for field in _flatten(part)):
        if isinstance(field.value, Number | Weak):
            value = field.value.value
            operators.at_compile_time(cx, format, value.type.convert(0), field.spec)
            pattern += f"{{:{field.spec}}}"
            types.append(value.type)
            if value.type.is_float:
                value = cx.op(Opcode.BIT_CAST, cx.cast(value, f64), type=i64)
            words.append(cx.cast(value, i64))
        elif is_static(field.value):
            shown = operators.at_compile_time(cx, format, field.value, field.spec)
            pattern += shown.replace("{", "{{").replace("}", "}}")
        else:
            cx.fail(f"only numbers, tuples and text can be shown, not {describe(field.value)}")
    return ir.Template(pattern, tuple(types)), words


@implements(print)
def _print(cx: Context, *values: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    parts = [part for value in values for part in (known(sep), value)][1:]
    line, words = template(cx, [*parts, end])
    if line not in cx.program.prints:
        cx.program.prints.append(line)
    words.insert(0, memory.int64(1 + cx.program.prints.index(line)))
    log = cx.log = cx.log or ir.Parameter(Pointer.GLOBAL, "<log>", ir.Role.DATA)
    used = cx.op(Opcode.ATOMIC, log, ir.Const(u64, len(words)), type=u64, attribute="add")

    def append() -> None:
        for offset, word in enumerate(words, 1):
            slot = cx.cast(cx.op(Opcode.ADD, used, offset), i64)
            cx.emit(Opcode.STORE, [memory.advance(cx, log, slot, memory.int64(8)), word])

    control.branch(cx, cx.op(Opcode.LT, used, ir.LOG_WORDS - len(words)), append, lambda: None)
