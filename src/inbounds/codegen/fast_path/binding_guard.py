"""The fast path's guard on bindings: a builtin that tests that the globals a kernel read are unchanged.

`bindings_hold()` says whether each lookup still gives its value: the same object, a tuple of the same
objects, or one that the comparison function accepts.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from inbounds.codegen.fast_path.cpython import (
    NULL,
    bound_argument_block,
    field_at,
    is_null,
    object_type,
    tuple_item,
)
from inbounds.codegen.writer import FunctionBuilder, Module, Operand, word


class Lookup(enum.IntEnum):
    """How `bindings_hold` finds today's value from an owner and a key."""

    ENTRY = 0  # The owner is a dict. A missing key gives null.
    ATTRIBUTE = 1
    CALL = 2  # The owner is called, with the key as its tuple of arguments.


class ExpectedBinding(NamedTuple):
    """One binding. The argument block has the addresses of a comparison function and of True, then these."""

    lookup: int
    owner: int
    key: int
    value: int


def write(module: Module) -> None:
    """Adds `bindings_hold` to a module."""
    _same_items(FunctionBuilder(module, "same_items"))
    _bindings_hold(FunctionBuilder(module, "bindings_hold"))


def _same_items(f: FunctionBuilder) -> None:
    """Whether two objects are both plain tuples, of the very same objects."""
    one, other = f.parameter("ptr"), f.parameter("ptr")
    f.module.definitions["PyTuple_Type"] = "@PyTuple_Type = external global i8"

    def require(a: Operand, b: Operand) -> None:
        with f.unless(f.compare("eq", a, b)):
            f.do("ret i1 false")

    for each in (one, other):
        require(object_type(f, each), Operand("ptr", "@PyTuple_Type"))
    require(count := f.call("i64", "PyTuple_Size", one), f.call("i64", "PyTuple_Size", other))
    with f.when(f.compare("ne", count, 0)), f.counting(word(0), count) as n:
        require(*(f.load("ptr", tuple_item(f, each, n)) for each in (one, other)))
    f.do("ret i1 true")
    f.finish("i1")


def _bindings_hold(f: FunctionBuilder) -> None:
    words = bound_argument_block(f)
    f.parameter("ptr")
    argument_block, size = f.call("ptr", "PyBytes_AsString", words), len(ExpectedBinding._fields)
    count, pair = f.binary("udiv", f.call("i64", "PyBytes_Size", words), 8 * size), f.allocate("[2 x ptr]")
    changed = f.label()
    with f.when(f.compare("ne", count, 0)), f.counting(word(0), count) as n:
        record = f.offset(f.offset(argument_block, 2, "i64"), n, f"[{size} x i64]")
        owner, key, value = (field_at(f, "ptr", record, position) for position in range(1, size))
        entry, attribute, call, differs, holds = (f.label() for _ in range(5))
        owned = f.label("ptr")
        f.switch(field_at(f, "i64", record, 0), call, {Lookup.ENTRY: entry, Lookup.ATTRIBUTE: attribute})
        f.begin(entry)
        borrowed = f.call("ptr", "PyDict_GetItemWithError", owner, key)
        f.branch(f.compare("eq", borrowed, value), holds, differs, likely=True)
        f.begin(differs)
        with f.unless(f.compare("ne", value, NULL)):
            f.goto(changed)
        f.call("void", "Py_IncRef", borrowed)
        f.goto(owned, borrowed)
        for label, function in (attribute, "PyObject_GetAttr"), (call, "PyObject_CallObject"):
            f.begin(label)
            f.goto(owned, f.call("ptr", function, owner, key))

        (found,) = f.begin(owned)
        with f.unless(f.compare("ne", found, NULL)):
            f.goto(changed)
        with (
            f.when(f.compare("ne", found, value)),
            f.when(f.binary("xor", f.call("i1", "same_items", found, value), 1)),
        ):
            for position, each in enumerate((found, value)):
                f.store(each, f.offset(pair, position, "ptr"))
            verdict = f.call("ptr", "PyObject_Vectorcall", f.load("ptr", argument_block), pair, word(2), NULL)
            is_same = f.compare("eq", verdict, field_at(f, "ptr", argument_block, 1))
            f.call("void", "Py_DecRef", verdict)
            with f.unless(is_same):
                f.call("void", "Py_DecRef", found)
                f.goto(changed)
        f.call("void", "Py_DecRef", found)
        f.goto(holds)
        f.begin(holds)
    answered = f.label("i64")
    f.goto(answered, word(1))
    f.begin(changed)
    f.goto(answered, word(0))
    (answer,) = f.begin(answered)
    with f.unless(is_null(f, f.call("ptr", "PyErr_Occurred"))):
        f.do("ret ptr null")
    f.do(f"ret {f.call('ptr', 'PyBool_FromLong', answer)}")
    f.finish("ptr", prefix="")
