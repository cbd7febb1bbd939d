"""Fingerprints of Python values: text that is equal, in any process, exactly when they compile alike."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import operator
import types
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from inbounds.frontend.specs import ConstantSpec
from inbounds.ir.types import Scalar
from inbounds.language.function import Function
from inbounds.language.struct import Struct, compare_fields, struct_of
from inbounds.language.table import Table

_DESCRIBED_BY_REPR = (
    types.NoneType,
    bool,
    str,
    bytes,
    range,
    complex,
    types.EllipsisType,
    types.NotImplementedType,
    Scalar,
)
# Methods that Python may generate. A kernel runs only the first, which it knows as a struct's initialiser.
_NOT_FOR_KERNELS = {"__init__", "__repr__", "__replace__", "__annotate__", "__annotate_func__"}
_NUMPY_FUNCTIONS = np.ufunc, type(np.clip)
_HEAP_TYPE = 1 << 9
# Containers of which a kernel may read only a part, so that a change elsewhere in one does not matter.
DEFERRED = dict, np.ndarray
_COMPILER = tuple(f"inbounds.{part}." for part in ("checks", "frontend", "ir", "language", "support"))


def is_library(thing: Any) -> bool:
    """Returns whether a class or function is Python's, NumPy's or the compiler's, so a name suffices."""
    module = str(getattr(thing, "__module__", None))
    if module == "builtins":  # So is that of any class that `exec` makes without a `__name__`.
        return not getattr(thing, "__flags__", _HEAP_TYPE) & _HEAP_TYPE
    standard = module.partition(".")[0] in ("numpy", "enum", "typing", "inbounds")
    return standard and (not module.startswith("inbounds.") or module.startswith(_COMPILER))


def has_own_behaviour(cls: type) -> bool:
    """Returns whether the user's code would run if an enum or a named tuple were made, compared or shown."""
    return any(
        (name.startswith("__") or name == "_missing_")
        and isinstance(python := getattr(member, "__func__", member), types.FunctionType)
        and not _is_generated(python)
        and name not in ("__init__", "__new_member__", "__annotate_func__")
        for base in cls.__mro__
        if not is_library(base)
        for name, member in vars(base).items()
    )


def _is_generated(method: types.FunctionType) -> bool:
    """Returns whether Python itself generated a method of an enum or a named tuple."""
    module = str(method.__module__)
    return module in ("enum", "collections") or module.startswith("namedtuple_")


def members_of(struct: Struct) -> Iterator[tuple[str, Any, Function | None]]:
    """Yields the name and value of each attribute of a struct's class, and its function if it has one."""
    members = {name: member for base in struct.cls.__mro__[-2::-1] for name, member in vars(base).items()}
    for name, member in sorted(members.items()):
        if member is None or member is compare_fields or name in _NOT_FOR_KERNELS:
            continue
        python = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        is_method = isinstance(python, types.FunctionType | Function)
        if is_method or not name.startswith("__"):
            yield name, member, struct.method(python) if is_method else None


class Fingerprints:
    """Makes fingerprints, and numbers each object with an identity so that later reads can name it.

    The objects in `opaque`, and objects of the `deferred` types, are not described whole. Only what is read
    from them counts.
    """

    def __init__(self, deferred: tuple[type, ...] = ()) -> None:
        self.deferred = deferred
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.opaque: set[int] = set()

    def of(self, value: Any) -> str:
        kind = type(value)
        if kind is int:
            return hex(value)
        if kind in _DESCRIBED_BY_REPR:
            return repr(value)
        if kind is float or isinstance(value, np.generic):
            return f"{kind.__name__}({self.of(np.asarray(value).dtype)} {np.asarray(value).tobytes().hex()})"
        if kind is tuple:
            return f"({self._all(value)})"
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return f"{self.of(kind)}({self._all([bool(value), *tuple.__iter__(value)])})"
        if isinstance(value, np.dtype):
            fields = [(name, *value.fields[name][:2]) for name in value.names or ()]  # type: ignore[index]
            struct = value.metadata and value.metadata.get("struct")
            return f"dtype({self._all([value.str, value.name, value.subdtype, struct, *fields])})"
        if kind is ConstantSpec:
            return f"constant({self.of(value.value)})"
        if kind is Struct:
            return self.of(value.cls)
        if dataclasses.is_dataclass(kind) and is_library(kind):
            return f"{kind.__name__}({self._all(getattr(value, f.name) for f in dataclasses.fields(kind))})"
        if (origin := typing.get_origin(value)) is not None:
            return f"{self.of(origin)}{self.of(typing.get_args(value))}"
        if id(value) in self.numbers:
            return f"#{self.numbers[id(value)]}"
        self.numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return f"<{self._contents(value)}>"

    def _all(self, values: Any) -> str:
        return ",".join(map(self.of, values))

    def _contents(self, value: Any) -> str:
        kind = type(value)
        if kind in self.deferred:
            return f"{kind.__name__} {self._all(_implicit_meanings(value))}"
        if kind is list:
            return f"list {self._all(value)}"
        if kind is dict:
            return f"dict {self._all(value.items())}"
        if kind in (set, frozenset):
            return f"set {self._all(sorted(value, key=repr))}"
        if kind is slice:
            return f"slice {self._all([value.start, value.stop, value.step])}"
        if kind is Table or (kind is np.ndarray and not value.dtype.hasobject):
            array = value.array if kind is Table else value
            contents = hashlib.sha256(array.tobytes()).hexdigest()
            return f"{kind.__name__} {self._all([array.dtype, array.shape])} {contents}"
        if isinstance(value, enum.Enum):
            return f"member {self._all([kind, value._name_, value._value_, *_implicit_meanings(value)])}"
        if kind is types.BuiltinFunctionType:
            return f"builtin {self._all([value.__qualname__, value.__self__])}"
        if kind in _NUMPY_FUNCTIONS:
            module = "numpy" if vars(np).get(value.__name__) is value else getattr(value, "__module__", "")
            return f"{module}.{value.__name__}"
        # A struct of the library's is described as any other, since its methods must have numbers.
        if isinstance(value, type | types.FunctionType) and is_library(value) and not struct_of(value):
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, type) and issubclass(value, enum.Enum):
            return f"enum {self._all([value.__name__, value.__bases__, *value.__members__.items()])}"
        if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            defaults = getattr(value, "_field_defaults", {}).items()
            return f"named {self._all([value.__name__, value._fields, *defaults])}"
        self.opaque.add(id(value))
        if struct := struct_of(value):
            return self._struct(struct)
        if kind is Function:
            return "function"
        if isinstance(value, types.ModuleType):
            return f"module {value.__name__}"
        return f"object {kind.__qualname__!r} {self._all(_implicit_meanings(value))}"

    def _struct(self, struct: Struct) -> str:
        parts: list[Any] = [struct.cls.__name__, struct.initialiser, *struct.fields.items()]
        for field in dataclasses.fields(struct.cls):
            parts.append(
                (field.init, field.kw_only, field.compare, *[field.default][: field.name in struct.defaults])
            )
        for name, member, method in members_of(struct):
            parts.append((name, type(member).__name__, method) if method else name)
        return f"struct {self._all(parts)}"


def _implicit_meanings(value: Any) -> list[Any]:
    """Returns what the front end can make of an object without a read: a truth value, a dtype or a number."""
    meanings: list[Any] = []
    # A string's text already decides which dtype it names, and NumPy warns about some names.
    for convert in (bool,) if isinstance(value, str) else (bool, np.dtype, operator.index):
        try:
            meanings.append(convert(value))
        except Exception:
            meanings.append(None)
    for base in (int, float, str):
        if isinstance(value, base):
            meanings.append(base.__repr__(value))
    if isinstance(value, tuple | list | set | frozenset):
        meanings.append(tuple(value))
    return meanings
