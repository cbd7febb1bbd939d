"""Translates a call by the kind of its callee: a helper, a struct, a cast, or a function with a rule."""

from __future__ import annotations

import cmath
import enum
import inspect
import math
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from inbounds.frontend import (
    arrays,
    attributes,
    iteration,
    mixed_integers,
    numbers,
    operators,
    special_methods,
)
from inbounds.frontend.context import Context
from inbounds.frontend.inlining import Keywords, bind, inline
from inbounds.frontend.rules import ELEMENTWISE, OVERLOADS, RULES, class_of
from inbounds.frontend.tiles import elementwise
from inbounds.frontend.values import Builtin, Complex, StructInstance, describe, is_static, known, lift
from inbounds.ir.types import ComplexType, Record, Scalar
from inbounds.language.function import Function
from inbounds.language.struct import Struct, struct_of
from inbounds.language.table import Table


def call(cx: Context, callee: Any, args: Sequence[Any], keywords: Keywords) -> Any:
    """Translates a call whose arguments have been evaluated, and gives its value."""
    if isinstance(callee, Function):
        return inline(cx, callee, args, keywords)
    if isinstance(callee, Builtin):
        return _apply(cx, callee.call, args, keywords)
    if isinstance(callee, Record) and callee.struct:
        callee = callee.struct
    if struct := struct_of(callee):
        return _construct(cx, struct, args, keywords)
    if isinstance(callee, Scalar | ComplexType) or (
        isinstance(callee, type) and issubclass(callee, np.number | np.bool_)
    ):
        return _apply(cx, _cast, [numbers.element_type(cx, callee), *args], keywords)
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return operators.at_compile_time(cx, callee, *args, **keywords)
    if method := special_methods.find(cx, callee, "__call__"):
        return call(cx, method, [callee, *args], keywords)
    mixed_integers.refuse_if_told_apart(cx, callee, args)
    rule = RULES.get(callee) if _may_have_rule(callee) else None
    if any(isinstance(arg, iteration.Iterator) for arg in args) and _is_pure(callee):
        args = [iteration.expanded(cx, arg) for arg in args]  # These functions take every item at once.
    constants = is_static(tuple(args)) and is_static(tuple(keywords.values()))
    reads_table = callee is not len and any(isinstance(arg, Table) for arg in args[:1]) and rule
    if constants and _is_pure(callee) and not reads_table:
        return operators.at_compile_time(cx, callee, *args, **keywords)
    if (result := _overloaded(cx, callee, args, keywords)) is not NotImplemented:
        return result
    if (
        rule
        and args
        and callee in _BY_METHOD
        and (method := special_methods.find(cx, args[0], _BY_METHOD[callee]))
    ):
        return call(cx, method, args, keywords)
    if rule:
        return _apply(cx, rule, args, keywords)
    if _is_pure(callee) and is_static(known(tuple(args))):
        return operators.at_compile_time(cx, callee, *known(tuple(args)), **keywords)
    if isinstance(callee, types.FunctionType) and not callee.__module__.startswith("numpy"):
        cx.fail(
            f"`{callee.__name__}` is plain Python; decorate it with `@ib.function` to call it in a kernel"
        )
    fix = next((f"; {fix}" for each, fix in _INSTEAD if callee is each), "")
    cx.fail(f"{describe(callee)} cannot be called in a kernel{fix}")


_JACOBI = "write a few sweeps of Jacobi rotations in a helper, or decompose the whole batch before the launch"
_INSTEAD = (
    (np.einsum, "write it with `@`, `.T`, `np.outer`, or `*` and `.sum(axis)`"),
    (np.bincount, "count with `ib.atomic_add(counts, index, 1)`"),
    (np.digitize, 'write `np.searchsorted(bins, x, "right")`'),
    *((each, _JACOBI) for each in (np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd)),
)


def _may_have_rule(callee: Any) -> bool:
    return callable(callee) and isinstance(callee, Hashable)


def _overloaded(cx: Context, callee: Any, args: Sequence[Any], keywords: Keywords) -> Any:
    """Translates a call by the first overload that takes its arguments, or gives `NotImplemented`."""
    for kind in dict.fromkeys(map(class_of, args)) if _may_have_rule(callee) else ():
        for rule in OVERLOADS.get((kind, callee), ()):
            if (result := _apply(cx, rule, args, keywords)) is not NotImplemented:
                return result
    return NotImplemented


# The functions that call a special method of their first argument, if it has one.
_BY_METHOD: dict[Any, str] = {
    function: f"__{function.__name__}__"
    for function in (abs, divmod, float, int, len, round, math.ceil, math.floor, math.trunc)
}
_PURE_BUILTINS = (
    abs,
    bool,
    complex,
    divmod,
    float,
    int,
    len,
    max,
    min,
    pow,
    range,
    round,
    sorted,
    str,
    sum,
    getattr,
)


def _is_pure(callee: Any) -> bool:
    """Whether a call on constants may be left to Python."""
    if isinstance(callee, types.BuiltinFunctionType):
        receiver = callee.__self__
        if isinstance(receiver, int | float | complex | str | tuple) or receiver is math or receiver is cmath:
            return True
    is_enum = isinstance(callee, type) and issubclass(callee, enum.Enum)
    return is_enum or any(callee is pure for pure in (*_PURE_BUILTINS, np.dtype, np.iinfo, np.finfo))


def _cast(cx: Context, type: Scalar | ComplexType, value: Any, /, *imag: Any) -> Any:
    if len(imag) > isinstance(type, ComplexType):
        cx.fail(f"too many arguments for a cast to {type}")
    if arrays.is_array(value) and not imag:
        return arrays.combine(cx, lambda each: numbers.cast(cx, each, type, pinned=False), [value])
    return numbers.cast(cx, Complex(value, *imag) if imag else value, type)


def _apply(cx: Context, rule: Callable[..., Any], args: Sequence[Any], keywords: Keywords) -> Any:
    if elementwise.has_tile(args) and (rule is _cast or rule in ELEMENTWISE):
        if len(args) == 1 and rule in (RULES[min], RULES[max]):
            cx.fail("this does not take a tile so; a tile has the methods `min` and `max`")
        return elementwise.apply(cx, lambda *each: _apply(cx, rule, each, keywords), args)
    try:
        return rule(cx, *args, **keywords)
    except TypeError:
        bind(cx, inspect.signature(rule), [cx, *args], keywords)
        raise


def _construct(cx: Context, struct: Struct, args: Sequence[Any], keywords: Keywords) -> StructInstance:
    instance, cls = StructInstance(struct), struct.cls
    for name, default in struct.defaults.items():
        attributes.assign(cx, instance, name, lift(default))
    if struct.initialiser:
        inline(cx, struct.initialiser, [instance, *args], keywords)
        return instance
    given = bind(cx, struct.signature, args, keywords)
    for name in struct.factories:
        if name not in given or given[name] is struct.signature.parameters[name].default:
            cx.fail(f"kernels do not run the `default_factory` of `{cls.__name__}.{name}`; give it a value")
    for name in struct.fields:
        if name in given:
            attributes.assign(cx, instance, name, lift(given.pop(name)))
    if hasattr(cls, "__post_init__"):  # Its arguments are the remaining values, which are the `InitVar`s.
        call(
            cx, attributes.get(cx, instance, "__post_init__", cls.__name__), [*map(lift, given.values())], {}
        )
    return instance
