"""F-strings and other text with run-time values. A kernel only records the values; the host formats them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inbounds.frontend import operators
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import printing
from inbounds.frontend.values import (
    AnyTile,
    Complex,
    ListValue,
    Number,
    SmallArray,
    Weak,
    describe,
    is_static,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import f64, i64


@dataclass(frozen=True, slots=True)
class FormatField:
    """One part of an f-string: a value and its format specification."""

    value: Any
    spec: str


@dataclass(frozen=True, slots=True)
class FormattedText:
    """An f-string."""

    fields: tuple[FormatField, ...]

    def constant(self, cx: Context) -> str:
        made, values = template(cx, [self])
        if values:
            cx.fail("this text must be known at compile time")
        return made.pattern.format()


def _flatten(value: Any, spec: str = "") -> Iterator[FormatField]:
    if isinstance(value, FormattedText):
        for field in value.fields:
            yield from _flatten(field.value, field.spec)
    elif isinstance(value, tuple) and not is_static(value):
        is_list = isinstance(value, ListValue)
        for position, item in enumerate(value):
            yield FormatField(", " if position else "[" if is_list else "(", "")
            yield from _flatten(item)
        yield FormatField("]" if is_list else ",)" if len(value) == 1 else ")", "")
    elif isinstance(value, SmallArray):
        for index in range(value.shape[0]):
            yield FormatField(" " if index else "[", "")
            yield from _flatten(value[index], spec)
        yield FormatField("]", "")
    elif isinstance(value, Complex):
        yield FormatField("" if spec else "(", "")
        yield FormatField(value.real, spec)
        yield FormatField(value.imag, "+" + spec.lstrip("+- "))
        yield FormatField("j" if spec else "j)", "")
    else:
        yield FormatField(value, spec)


def template(cx: Context, parts: Sequence[Any]) -> tuple[ir.Template, list[ir.Value]]:
    """The pattern for some text, and its run-time values as 64-bit words. A float is the bits of an f64."""
    pattern, types, words = "", [], []
    for field in (field for part in parts for field in _flatten(part)):
        if isinstance(field.value, Number | Weak | AnyTile):
            if isinstance(field.value, AnyTile):
                if field.spec:
                    cx.fail("a tile is shown as NumPy shows an array, which takes no format")
                values = printing.shown_elements(cx, field.value)
                pattern += f"{{{'x'.join(map(str, field.value.shape))}}}"
            else:
                values = [field.value.value]
                operators.at_compile_time(cx, format, values[0].type.convert(0), field.spec)
                pattern += f"{{:{field.spec}}}"
            types += [value.type for value in values]
            words += [_word(cx, value) for value in values]
        elif is_static(field.value):
            shown = operators.at_compile_time(cx, format, field.value, field.spec)
            pattern += shown.replace("{", "{{").replace("}", "}}")
        else:
            cx.fail(f"only numbers, tiles, tuples and text can be shown, not {describe(field.value)}")
    return ir.Template(pattern, tuple(types)), words


def _word(cx: Context, value: ir.Value) -> ir.Value:
    return (
        cx.op(Opcode.BIT_CAST, cx.cast(value, f64), type=i64) if value.type.is_float else cx.cast(value, i64)
    )


def shows_tile(parts: Sequence[Any]) -> bool:
    return any(isinstance(field.value, AnyTile) for part in parts for field in _flatten(part))
