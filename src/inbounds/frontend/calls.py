"""Translates a call by the kind of its callee: a helper, a struct, a cast, or a function with a rule."""

from __future__ import annotations

import ast
import enum
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from inbounds.frontend import (
    attributes,
    control,
    declared,
    expressions,
    numbers,
    operators,
    source,
    statements,
)
from inbounds.frontend.context import Context, Frame, Join
from inbounds.frontend.library import RULES, arithmetic
from inbounds.frontend.tiles import elementwise
from inbounds.frontend.values import Instance, Method, Number, describe, is_static, known, lift
from inbounds.ir.types import Record, Scalar
from inbounds.language import environment
from inbounds.language.function import Function
from inbounds.language.struct import Struct, struct_of
from inbounds.support.errors import CompileError

Keywords = Mapping[str, Any]


def call(cx: Context, callee: Any, args: Sequence[Any], keywords: Keywords) -> Any:
    if isinstance(callee, Function):
        return inline(cx, callee, args, keywords)
    if isinstance(callee, Method):
        return _apply(cx, callee.call, args, keywords)
    if isinstance(callee, Record):
        callee = callee.struct
    if struct := struct_of(callee):
        return _construct(cx, struct, args, keywords)
    if isinstance(callee, Scalar) or (isinstance(callee, type) and issubclass(callee, np.number | np.bool_)):
        return _apply(cx, _cast, [numbers.element_type(cx, callee), *args], keywords)
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return operators.at_compile_time(cx, callee, *args, **keywords)
    rule = RULES.get(callee) if callable(callee) and callee.__hash__ else None
    constants = is_static(tuple(args)) and is_static(tuple(keywords.values()))
    if constants and _is_pure(callee):
        return operators.at_compile_time(cx, callee, *args, **keywords)
    if rule:
        return _apply(cx, rule, args, keywords)
    if _is_pure(callee) and is_static(known(tuple(args))):
        return operators.at_compile_time(cx, callee, *known(tuple(args)), **keywords)
    if isinstance(callee, types.FunctionType) and not callee.__module__.startswith("numpy"):
        cx.fail(
            f"`{callee.__name__}` is plain Python; decorate it with `@ib.function` to call it in a kernel"
        )
    cx.fail(f"{describe(callee)} cannot be called in a kernel")


_PURE_BUILTINS = (abs, bool, divmod, float, int, len, max, min, pow, range, round, sorted, str, sum, getattr)


def _is_pure(callee: Any) -> bool:
    """Whether a call on constants may be left to Python."""
    if isinstance(callee, types.BuiltinFunctionType):
        receiver = callee.__self__
        if isinstance(receiver, int | float | str | tuple) or getattr(receiver, "__name__", "") == "math":
            return True
    is_enum = isinstance(callee, type) and issubclass(callee, enum.Enum)
    return is_enum or any(callee is pure for pure in (*_PURE_BUILTINS, np.dtype, np.iinfo, np.finfo))


def _cast(cx: Context, type: Scalar, value: Any, /) -> Number:
    return Number(numbers.convert(cx, value, type), pinned=True)


def _bind(
    cx: Context, signature: inspect.Signature, args: Sequence[Any], keywords: Keywords
) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        cx.fail(f"the arguments do not fit `{cx.where.text.partition('(')[0]}`: {error}")
    bound.apply_defaults()
    return bound.arguments


def _apply(cx: Context, rule: Callable[..., Any], args: Sequence[Any], keywords: Keywords) -> Any:
    if elementwise.has_tile(args) and (rule is _cast or rule in arithmetic.ELEMENTWISE):
        if rule in (RULES[divmod], *(RULES[each] for each in (min, max) if len(args) == 1)):
            cx.fail("this does not take a tile so; a tile has the methods `min` and `max`, and `//` and `%`")
        return elementwise.apply(cx, lambda *each: _apply(cx, rule, each, keywords), args)
    try:
        return rule(cx, *args, **keywords)
    except TypeError:
        _bind(cx, inspect.signature(rule), [cx, *args], keywords)
        raise


def _construct(cx: Context, struct: Struct, args: Sequence[Any], keywords: Keywords) -> Instance:
    instance, cls = Instance(struct), struct.cls
    for name, default in struct.defaults.items():
        attributes.assign(cx, instance, name, lift(default))
    if struct.initialiser:
        inline(cx, struct.initialiser, [instance, *args], keywords)
        return instance
    given = _bind(cx, struct.signature, args, keywords)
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


def new_frame(function: Function, definition: source.Definition, cx: Context | None) -> Frame:
    names = source.local_names(definition)
    return Frame(
        function, definition, getattr(definition, "name", "<lambda>"), cx.where if cx else None, names
    )


def inline(cx: Context, function: Function, args: Sequence[Any], keywords: Keywords) -> Any:
    """Translates a call of a helper by inlining its body, and gives its result."""
    try:
        environment.read("definition", function)
        frame, hints = new_frame(function, source.definition_of(function), cx), function.annotations
    except CompileError as error:
        cx.fail(str(error))
    values = _bind(cx, function.signature, args, keywords)
    for name, value in values.items():
        values[name] = lift(value)
        if name in hints and function.signature.parameters[name].kind != inspect.Parameter.VAR_POSITIONAL:
            values[name] = declared.enforce(cx, hints[name], values[name], f"`{name}` of `{frame.name}`")
    if "return" in hints:
        frame.declared["return"] = hints["return"]
    return run(cx, frame, values)


def closure(cx: Context, definition: source.Definition) -> Method:
    """A nested function or lambda. It sees the enclosing function's variables as they are at each call."""
    spec, enclosing = definition.args, cx.frame
    decorated = isinstance(definition, ast.FunctionDef) and definition.decorator_list
    if spec.defaults or spec.kwonlyargs or spec.vararg or spec.kwarg or decorated:
        cx.fail("a function inside a kernel takes only plain parameters; move it out, as an `@ib.function`")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(arg.arg, kind) for arg in spec.posonlyargs + spec.args])

    def enter(cx: Context, /, *args: Any, **keywords: Any) -> Any:
        frame = new_frame(enclosing.function, definition, cx)
        frame.enclosing = enclosing
        return run(cx, frame, _bind(cx, signature, args, keywords))

    return Method(enter)


def run(cx: Context, frame: Frame, values: Mapping[str, Any]) -> Any:
    """Translates a function's body with its parameters bound, and gives its result."""
    definition = frame.definition
    if definition in cx.calls:
        cx.fail(f"`{frame.name}` calls itself; helpers are inlined, so write the recursion as a loop")

    def body(exit: Join) -> None:
        frame.exit = exit
        cx.variables.update({(frame, name): value for name, value in values.items()})
        if isinstance(definition, ast.Lambda):
            statements.leave(cx, expressions.evaluate(cx, definition.body))
        statements.run(cx, definition.body)
        statements.leave(cx, None)

    cx.calls.append(definition)
    try:
        with cx.entering(frame):
            return control.scope(cx, body)
    finally:
        cx.calls.pop()
