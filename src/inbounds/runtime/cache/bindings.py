"""The globals and attributes that a compile read, as a test that is cheap enough for every launch."""

from __future__ import annotations

import builtins
import contextlib
import enum
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from inbounds.codegen.fast_path.binding_guard import ExpectedBinding, Lookup
from inbounds.language import environment
from inbounds.language.function import Function
from inbounds.language.struct import Struct, struct_of
from inbounds.language.table import Table
from inbounds.runtime.cache import native_code
from inbounds.runtime.cache.fingerprint import Fingerprints, members_of
from inbounds.support.lazy import lazy

ABSENT = object()  # The result of a read that found nothing.
_BY_EQUALITY = int, str, bytes, types.MethodType, types.BuiltinMethodType
# Objects whose truth and dtype stay as they are.
_UNCHANGING = type, Function, Table, types.ModuleType, types.FunctionType, enum.Enum, str, frozenset


class Bindings:
    """Lookups, each with the value that it gave. Compiled code is valid while they all give those values."""

    def __init__(self) -> None:
        self.lookups: dict[Hashable, tuple[Lookup, Any, Any, Any]] = {}
        # For each method of a struct: the classes that have it, its names there, and the attributes' values.
        self.methods: dict[Function, list[tuple[type, str, Any]]] = {}

    def are_unchanged(self) -> bool:
        try:
            return self.test()
        except Exception:  # A new compile will meet the same exception, and explain it.
            return False

    @lazy
    def test(self) -> Callable[[], bool]:
        """A native version of `are_unchanged`, which raises whatever a lookup raises.

        No lookup may be added after this has been built.
        """
        lookups = tuple(self.lookups.values())
        expected = [
            ExpectedBinding(how, id(owner), id(key), 0 if value is ABSENT else id(value))
            for how, owner, key, value in lookups
        ]
        return native_code.guard(
            "bindings_hold", [(id(are_alike), id(True)), *expected], [are_alike, lookups]
        )

    def _add(self, how: Lookup, owner: Any, key: Any, value: Any) -> None:
        self.lookups.setdefault((how, id(owner), key), (how, owner, key, value))

    def add_call(self, function: Callable[..., Any], args: tuple[Any, ...], value: Any) -> None:
        self.lookups.setdefault((id(function), *map(id, args)), (Lookup.CALL, function, args, value))

    def add_read(self, how: str, owner: Any, name: Any, value: Any) -> None:
        """Adds the lookups behind one of `environment.READERS`, with the result that it gave."""
        if _is_inbounds_object(owner):
            return
        if how == "name":
            self._add_name(owner, name, value)
        elif how == "attribute":
            self._add_attribute(owner, name, value)
        elif how == "item":
            self._add(Lookup.ENTRY, owner, name, value)
        elif value is ABSENT:  # Any other read that raises also ends the compile.
            return
        elif how == "definition":
            for cls, method_name, member in self.methods.get(owner, ()):
                self._add(Lookup.ATTRIBUTE, cls, method_name, member)
        elif how == "annotation" and all(map(str.isidentifier, parts := name.split("."))):
            self._add_dotted_annotation(owner, *parts)
        elif how == "contents" and type(owner) is dict:
            self._add_items(owner)
            self._add_items(owner.values())
        else:
            self.add_call(environment.READERS[how], (owner, name), value)

    def _add_name(self, function: Function, name: str, value: Any) -> None:
        python = function.python
        if name in (free := python.__code__.co_freevars):
            self._add_attribute((python.__closure__ or ())[free.index(name)], "cell_contents", value)
        elif name in python.__globals__:
            self._add(Lookup.ENTRY, python.__globals__, name, value)
        else:
            self._add(Lookup.ENTRY, python.__globals__, name, ABSENT)
            self._add(Lookup.ENTRY, vars(builtins), name, value)

    def _add_attribute(self, owner: Any, name: str, value: Any) -> None:
        if _is_inbounds_object(owner):
            return
        if value is ABSENT:
            self.add_call(hasattr, (owner, name), False)
        elif type(owner) is types.ModuleType and name in vars(owner):
            self._add(Lookup.ENTRY, vars(owner), name, value)
        elif not _is_enum_constant(owner, name):
            self._add(Lookup.ATTRIBUTE, owner, name, value)

    def _add_dotted_annotation(self, function: Function, name: str, *attributes: str) -> None:
        """Adds an annotation such as `ib.u8` as a chain of lookups, since evaluating it is slow."""
        if name in function.surroundings and name not in function.python.__code__.co_freevars:
            value = function.surroundings[name]
        else:
            self._add_name(function, name, value := function.lookup(name))
        for attribute in attributes:
            owner, value = value, getattr(value, attribute)
            self._add_attribute(owner, attribute, value)

    def _add_items(self, container: Any) -> None:
        self.add_call(tuple, (container,), tuple(container))

    def add_object(self, value: Any) -> None:
        """Adds what the front end sees of an object without a read, which its fingerprint also covers."""
        if isinstance(value, list | set):
            self._add_items(value)
        elif struct := struct_of(value):
            self._add_struct(struct)
        elif not isinstance(value, _UNCHANGING):
            has_truth = hasattr(type(value), "__bool__") or hasattr(type(value), "__len__")
            for convert in (bool, np.dtype, operator.index) if has_truth else (np.dtype, operator.index):
                with contextlib.suppress(Exception):
                    self.add_call(convert, (value,), convert(value))

    def _add_struct(self, struct: Struct) -> None:
        for name, _, method in members_of(struct):
            if method:
                self.methods.setdefault(method, []).append((struct.cls, name, getattr(struct.cls, name)))


def _is_inbounds_object(owner: Any) -> bool:
    """Returns whether `owner` is a module, class or function of inbounds, whose names never change."""
    if isinstance(owner, Function):
        module = owner.python.__module__
    elif isinstance(owner, type):
        module = owner.__module__
    else:
        module = owner.__name__ if type(owner) is types.ModuleType else ""
    return isinstance(module, str) and module.partition(".")[0] == "inbounds"


def _is_enum_constant(owner: Any, name: str) -> bool:
    """Returns whether an attribute is a member of an enum, or the name or value of such a member."""
    if isinstance(owner, enum.EnumType):
        return name in owner.__members__
    return isinstance(owner, enum.Enum) and name in ("name", "value")


def are_alike(one: Any, other: Any) -> bool:
    """Returns whether two objects compile alike. Numbers, text and dtypes are compared by type and bits."""
    if one is other or (kind := type(one)) is not type(other):
        return one is other
    if kind in _BY_EQUALITY or (kind is float and one == other != 0):
        return bool(one == other)
    if kind in (tuple, list) or (isinstance(one, tuple) and hasattr(kind, "_fields")):
        return len(one) == len(other) and all(map(are_alike, one, other))
    if kind in (float, complex, range) or isinstance(one, np.generic | np.dtype):
        fingerprints = Fingerprints()
        return fingerprints.of(one) == fingerprints.of(other) and not fingerprints.objects
    return False
