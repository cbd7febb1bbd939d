"""Emits reads of CPython's objects, and of the 64-bit words of a builtin's argument block."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.codegen.writer import FunctionBuilder, Operand, word

NULL = Operand("ptr", "null")


def field_at(f: FunctionBuilder, type: str, base: Operand, index: Operand | int) -> Operand:
    """Loads word number `index` at `base`, as a value of the given type."""
    return f.load(type, f.offset(base, index, "i64"))


def named_fields(f: FunctionBuilder, base: Operand, names: Sequence[str]) -> dict[str, Operand]:
    """Loads consecutive words at `base`, one for each name."""
    return {name: field_at(f, "i64", base, position) for position, name in enumerate(names)}


def as_pointer(f: FunctionBuilder, address: Operand) -> Operand:
    return f.from_bits(address, "ptr")


def is_null(f: FunctionBuilder, pointer: Operand) -> Operand:
    return f.compare("eq", pointer, NULL)


def object_body(f: FunctionBuilder, python: Operand) -> Operand:
    """What follows the header of a Python object."""
    return f.offset(python, object.__basicsize__)


def object_type(f: FunctionBuilder, python: Operand) -> Operand:
    """An object's type, which is the last word of its header in every build of CPython."""
    return field_at(f, "ptr", object_body(f, python), -1)


def tuple_item(f: FunctionBuilder, python: Operand, position: Operand) -> Operand:
    """Where a tuple keeps an item, as `PyTuple_GET_ITEM` computes it."""
    return f.offset(f.offset(python, tuple.__basicsize__), position, "ptr")


def bound_argument_block(f: FunctionBuilder) -> Operand:
    """Declares a builtin's `self` parameter, a tuple, and loads its first item: the argument block."""
    return f.load("ptr", tuple_item(f, f.parameter("ptr"), word(0)))
