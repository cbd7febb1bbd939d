"""`ib.struct`: mutable records with methods, for kernels."""

from __future__ import annotations

import dataclasses
import inspect
import reprlib
import sys
import types
from collections import ChainMap
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from inbounds.ir.types import ComplexType, Scalar, boolean, complex128, f64, i64
from inbounds.language.function import Function, evaluate_annotation, surrounding_names
from inbounds.support.errors import CompileError
from inbounds.support.lazy import lazy

T = TypeVar("T")

_BUILTIN_TYPES = {int: i64, float: f64, bool: boolean}

# Python calls these without their being named. Any other special method is run, or its use is refused.
_NEVER_RUN = {
    "__new__": "move its work to `__init__` or `__post_init__`",
    "__setattr__": "write a method that sets the field",
    "__getattribute__": "write a property with another name than the field's",
    "__del__": "write a method, and call it",
}


def scalar_named(annotation: object) -> Scalar | None:
    """The number type that an annotation or a cast names, if it names one."""
    if isinstance(annotation, Scalar):
        return annotation
    return _BUILTIN_TYPES.get(annotation) if isinstance(annotation, type) else None


def complex_named(annotation: object) -> ComplexType | None:
    """The complex type that an annotation names, if it names one."""
    if isinstance(annotation, ComplexType):
        return annotation
    return complex128 if annotation is complex else None


class Struct:
    """What the compiler knows of a class decorated with `ib.struct`."""

    def __init__(self, cls: type, surroundings: dict[str, Any]) -> None:
        self.cls = cls
        self.surroundings = {**surroundings, cls.__name__: cls}
        self.methods: dict[Any, Function] = {}
        for name in _NEVER_RUN:
            if any(name in vars(base) for base in cls.__mro__[:-1]):
                raise CompileError(f"kernels would not run `{cls.__name__}.{name}`; {_NEVER_RUN[name]}")
        if type(cls).__call__ is not type.__call__:
            raise CompileError(f"kernels would not run the metaclass of `{cls.__name__}`; use `__init__`")
        self.initialiser = self.method(vars(cls)["__init__"]) if "__init__" in vars(cls) else None

    def __getstate__(self) -> dict[str, Any]:
        """Pickles the evaluated fields too, as another process may lack the module that annotations name."""
        kept = ("cls", "surroundings", "methods", "initialiser", "fields")
        return {name: getattr(self, name) for name in kept}

    def method(self, python: Any) -> Function:
        if isinstance(python, Function):
            return python
        if python not in self.methods:
            self.methods[python] = Function(python, self.surroundings)
        return self.methods[python]

    @lazy
    def fields(self) -> dict[str, Any]:
        """Each field's annotation, in order."""
        module = sys.modules.get(self.cls.__module__)
        names = ChainMap(self.surroundings, vars(module) if module else {})
        return {
            field.name: evaluate_annotation(field.type, names, self.cls.__name__)
            for field in dataclasses.fields(self.cls)
        }

    @lazy
    def defaults(self) -> dict[str, Any]:
        """The default of each field that has one.

        The test is by type, because `MISSING` is a copy in a class that was pickled by value.
        """
        fields, missing = dataclasses.fields(self.cls), type(dataclasses.MISSING)
        return {field.name: field.default for field in fields if type(field.default) is not missing}

    @lazy
    def factories(self) -> list[str]:
        """The fields that have a `default_factory`."""
        return [field.name for field in dataclasses.fields(self.cls) if callable(field.default_factory)]

    @lazy
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.cls)

    @lazy
    def dtype(self) -> np.dtype[Any]:
        layout = []
        for name, annotation in self.fields.items():
            stored = scalar_named(annotation) or complex_named(annotation) or struct_of(annotation)
            if stored is None:
                raise TypeError(
                    f"`{self.cls.__name__}` cannot be stored in an array: its field `{name}` is not a number"
                )
            layout.append((name, stored.dtype))
        return np.dtype(layout, align=True, metadata={"struct": self.cls})


class _Dtype:
    def __get__(self, instance: object, owner: Any) -> np.dtype[Any]:
        definition: Struct = owner.__inbounds_struct__
        return definition.dtype


def struct_of(cls: object) -> Struct | None:
    """The definition of a class that was decorated with `ib.struct`, or None for any other object."""
    return vars(cls).get("__inbounds_struct__") if isinstance(cls, type) else None


@reprlib.recursive_repr()
def _show(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def compare_fields(self: Any, other: Any) -> Any:
    """The `__eq__` of a struct that defines none."""
    if type(self) is not type(other):
        return NotImplemented
    names = [each.name for each in dataclasses.fields(self) if each.compare]
    return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]


@dataclass_transform()
def struct(cls: type[T]) -> type[T]:
    """Makes a mutable record with methods for kernels. In Python it is a dataclass with a NumPy `dtype`."""
    definition = Struct(cls, surrounding_names())
    for member in vars(cls).values():
        if isinstance(member, types.FunctionType):
            definition.method(member)
    # Generating `__repr__` and `__eq__` for each class would add about 6% to a process's first decode.
    made: Any = dataclasses.dataclass(cls, init=definition.initialiser is None, repr=False, eq=False)
    if "__repr__" not in vars(cls):
        made.__repr__ = _show
    if "__eq__" not in vars(cls):
        made.__eq__, made.__hash__ = compare_fields, vars(cls).get("__hash__")
    made.__inbounds_struct__ = definition
    if "dtype" not in made.__dataclass_fields__:
        made.dtype = _Dtype()
    return cls
