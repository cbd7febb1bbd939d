"""Inlines calls of helpers, methods and nested functions."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inbounds.frontend import (
    annotation_checks,
    control,
    generators,
    source,
)
from inbounds.frontend.context import CallFrame, Context, Join
from inbounds.frontend.values import Builtin, Unusable, lift
from inbounds.ir import nodes as ir
from inbounds.language import environment
from inbounds.language.function import Function
from inbounds.support.errors import CompileError

Keywords = Mapping[str, Any]
_LOST_DEFAULT = Unusable("has a default from a loop that has ended; pass it as an argument")


def bind(
    cx: Context, signature: inspect.Signature, args: Sequence[Any], keywords: Keywords
) -> dict[str, Any]:
    """Matches a call's arguments to a signature's parameters, with the defaults filled in."""
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        cx.fail(f"the arguments do not fit `{cx.where.text.partition('(')[0]}`: {error}")
    bound.apply_defaults()
    return bound.arguments


def new_frame(function: Function, definition: source.Definition, cx: Context | None) -> CallFrame:
    names = source.local_names(definition)
    name, is_own = (
        getattr(definition, "name", "<lambda>"),
        str(function.__module__).startswith("inbounds.frontend."),
    )
    return CallFrame(function, definition, name, cx.where if cx else None, names, is_own=is_own)


def inline(cx: Context, function: Function, args: Sequence[Any], keywords: Keywords) -> Any:
    """Translates a call of a helper by inlining its body, and gives its result."""
    try:
        environment.read("definition", function)
        frame, hints = new_frame(function, source.definition_of(function), cx), function.annotations
    except CompileError as error:
        cx.fail(str(error))
    values = bind(cx, function.signature, args, keywords)
    for name, value in values.items():
        values[name] = lift(value)
        if name in hints and function.signature.parameters[name].kind != inspect.Parameter.VAR_POSITIONAL:
            values[name] = annotation_checks.enforce(
                cx, hints[name], values[name], f"`{name}` of `{frame.name}`"
            )
    if "return" in hints:
        frame.declared["return"] = hints["return"]
    return run(cx, frame, values)


def inline_own(cx: Context, function: Any, args: Sequence[Any], is_exact: bool = False) -> Any:
    """Inlines a helper that is part of the compiler, and so is no dependency of the kernel.

    Unless it `is_exact`, its comparisons only choose among formulas for one result, so they keep no Python
    float in f64.
    """
    first, watching = len(cx.region), environment.watcher.set(None)
    try:
        result = inline(cx, function, args, {})
    finally:
        environment.watcher.reset(watching)
    if not is_exact:
        cx.precision.tolerant.update(value for node in ir.walk(cx.region[first:]) for value in node.results)
    return result


def closure(
    cx: Context, definition: source.Definition, evaluate: Callable[[Context, ast.expr], Any]
) -> Builtin:
    """A nested function or lambda. It sees the enclosing function's variables as they are at each call."""
    spec, enclosing = definition.args, cx.frame
    decorated = isinstance(definition, ast.FunctionDef) and definition.decorator_list
    if spec.kwonlyargs or spec.vararg or spec.kwarg or decorated:
        cx.fail("a function inside a kernel takes only plain parameters; move it out, as an `@ib.function`")
    names, kind = [arg.arg for arg in spec.posonlyargs + spec.args], inspect.Parameter.POSITIONAL_OR_KEYWORD
    # The defaults are hidden variables, so that they pass through merges and see updates in place.
    owner = dataclasses.replace(enclosing)
    defaulted = names[len(names) - len(spec.defaults) :]
    cx.variables.update(
        {(owner, name): evaluate(cx, node) for name, node in zip(defaulted, spec.defaults, strict=True)}
    )

    def signature() -> inspect.Signature:
        defaults = {name: cx.variables.get((owner, name), _LOST_DEFAULT) for name in defaulted}
        empty = inspect.Parameter.empty
        return inspect.Signature(
            [inspect.Parameter(name, kind, default=defaults.get(name, empty)) for name in names]
        )

    def enter(cx: Context, /, *args: Any, **keywords: Any) -> Any:
        frame = new_frame(enclosing.function, definition, cx)
        frame.enclosing = enclosing
        return run(cx, frame, bind(cx, signature(), args, keywords))

    return Builtin(enter)


def run(cx: Context, frame: CallFrame, values: Mapping[str, Any]) -> Any:
    """Translates a function's body with its parameters bound, and gives its result."""
    if frame.caller and source.yields(frame.definition):
        return generators.start(cx, frame, lambda started: _run_now(cx, started, values))
    return _run_now(cx, frame, values)


def _run_now(cx: Context, frame: CallFrame, values: Mapping[str, Any]) -> Any:
    definition = frame.definition
    if definition in cx.calls:
        cx.fail(f"`{frame.name}` calls itself; helpers are inlined, so write the recursion as a loop")

    def body(exit: Join) -> None:
        frame.exit = exit
        cx.variables.update({(frame, name): value for name, value in values.items()})
        cx.run_body(definition)

    cx.calls.append(definition)
    try:
        with cx.entering(frame):
            return control.scope(cx, body)
    finally:
        cx.calls.pop()
