"""Translating statements."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from inbounds.frontend import (
    annotation_checks,
    array_stores,
    attributes,
    control,
    expressions,
    formatting,
    generators,
    inlining,
    iteration,
    memory,
    numbers,
    operators,
    patterns,
    small_arrays,
    source,
    special_methods,
)
from inbounds.frontend.context import Context, Join, Key
from inbounds.frontend.tiles import gathers, grids
from inbounds.frontend.tiles.values import TileGrid
from inbounds.frontend.values import (
    AnyTile,
    Builtin,
    ListValue,
    LoopVariable,
    RunTimeRange,
    SmallArray,
    StructInstance,
    Unusable,
    View,
    describe,
    python_int,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import UPDATE, Opcode
from inbounds.ir.types import boolean
from inbounds.language import environment
from inbounds.language.struct import scalar_named
from inbounds.support.errors import CompileError


def run(cx: Context, body: Sequence[ast.stmt]) -> None:
    """Translates statements in order. Raises `Unreachable` if control does not reach their end."""
    for node in body:
        with cx.at(node):
            if type(node) not in _RULES:
                word = cx.where.text.split()[0].rstrip(":")
                cx.fail(f"`{word}` is not supported in a kernel{_INSTEAD.get(type(node), '')}")
            _RULES[type(node)](cx, node)


def run_body(cx: Context, definition: source.Definition) -> NoReturn:
    """Translates the body of a function, every path of which ends in a jump to the frame's exit."""
    if isinstance(definition, ast.Lambda):
        _return(cx, expressions.evaluate(cx, definition.body))
    run(cx, definition.body)
    _return(cx, None)


def assign(cx: Context, target: ast.expr, value: Any) -> None:
    """Translates an assignment of an evaluated value to a target."""
    with cx.at(target):
        match target:
            case ast.Name(id=name):
                if name in cx.frame.declared:
                    value = annotation_checks.enforce(cx, cx.frame.declared[name], value, f"`{name}`")
                if isinstance(value, SmallArray):
                    small_arrays.note_alias(cx, name, value)
                cx.variables[cx.frame, name] = value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                _unpack(cx, targets, value)
            case ast.Attribute():
                attributes.assign(cx, expressions.evaluate(cx, target.value), target.attr, value)
            case ast.Subscript():
                _write(cx, _destination(cx, target), value)


def _unpack(cx: Context, targets: list[ast.expr], value: Any) -> None:
    is_starred = [isinstance(target, ast.Starred) for target in targets]
    given = iteration.unrolled(cx, value) if any(is_starred) else iteration.unpacked(cx, value, len(targets))
    items = patterns.gather_starred(list(given), is_starred)
    if len(items) != len(targets):
        cx.fail(f"cannot unpack {len(items)} values into {len(targets)} names")
    for target, item in zip(targets, items, strict=True):
        assign(cx, target.value if isinstance(target, ast.Starred) else target, item)


class _Item(NamedTuple):
    """A subscript of a value that has `__setitem__`."""

    owner: Any
    key: Any


_Place = View | TileGrid | gathers.Elements | _Item


def _read(cx: Context, place: _Place) -> Any:
    """The old value of an augmented assignment."""
    if isinstance(place, gathers.Elements):
        old = place.gather()
        cx.emit(Opcode.BARRIER)  # Another thread may store an element that this one reads.
        return old
    if not isinstance(place, _Item):
        return grids.read(cx, place) if isinstance(place, TileGrid) else memory.read(cx, place)
    if not special_methods.find(cx, place.owner, "__getitem__"):
        cx.fail(f"{describe(place.owner)} cannot be indexed; define `__getitem__`")
    item = special_methods.call(cx, place.owner, "__getitem__", place.key)
    # A part of a small array is updated as a copy, which is then stored in the array.
    return (
        item.copy(cx.where) if isinstance(place.owner, SmallArray) and isinstance(item, SmallArray) else item
    )


def _write(cx: Context, place: _Place, value: Any) -> None:
    if isinstance(place, _Item):
        special_methods.call(cx, place.owner, "__setitem__", place.key, value)
    elif isinstance(place, TileGrid):
        grids.write(cx, place, value)
    elif isinstance(place, gathers.Elements):
        place.for_each(functools.partial(memory.write, cx), value)
    else:
        array_stores.store(cx, place, value)


def _destination(cx: Context, target: ast.Subscript) -> _Place:
    owner = expressions.evaluate(cx, target.value)
    if expressions.has_item_method(cx, owner, target, "__setitem__"):
        return _Item(owner, expressions.method_key(cx, target))
    if isinstance(owner, TileGrid):
        return grids.narrow(
            cx, owner, expressions.subscript_items(cx, target.slice), source.text_of(target.value)
        )
    if found := expressions.place(cx, owner, target):
        return found
    fix = "use `ib.local` for scratch" if isinstance(owner, tuple) else "pass an array as an argument"
    if isinstance(owner, AnyTile):
        fix = "make another, as in `t = np.where(mask, x, t)` with the mask `ib.tile.arange(n) == k`"
    if isinstance(owner, StructInstance):
        fix = "define `__setitem__`"
    cx.fail(f"`{source.text_of(target.value)}` is {describe(owner)}, which a kernel cannot change; {fix}")


def _assign(cx: Context, node: ast.Assign) -> None:
    value = expressions.evaluate(cx, node.value)
    for target in node.targets:
        assign(cx, target, value)


def _annotated(cx: Context, node: ast.AnnAssign) -> None:
    if isinstance(node.target, ast.Name):
        try:
            cx.frame.declared[node.target.id] = expressions.evaluate(cx, node.annotation)
        except CompileError:  # Python makes no closure cell for a name that only an annotation uses
            annotation = source.text_of(node.annotation)
            cx.frame.declared[node.target.id] = environment.read("annotation", cx.frame.function, annotation)
    if node.value:
        assign(cx, node.target, expressions.evaluate(cx, node.value))


def _augmented(cx: Context, node: ast.AugAssign) -> None:
    def updated(old: Any) -> Any:
        return operators.update(cx, type(node.op), old, expressions.evaluate(cx, node.value))

    match target := node.target:
        case ast.Subscript():
            with cx.at(target):
                place = _destination(cx, target)
            if isinstance(place, TileGrid):
                cx.emit(Opcode.REQUIRE_UNIFORM, [place.view.pointer], attribute=UPDATE)
            _write(cx, place, updated(operators.as_stored(_read(cx, place))))
        case ast.Attribute():
            owner = expressions.evaluate(cx, target.value)
            old = attributes.get(cx, owner, target.attr, source.text_of(target.value))
            new = updated(operators.as_stored(old))
            is_typed = isinstance(owner, StructInstance) and scalar_named(
                owner.struct.fields.get(target.attr)
            )
            if is_typed and numbers.is_float(new) and not numbers.is_float(old):
                cx.fail(
                    f"this gives a float, but the field is {describe(old)}; use `//=`, or assign `int(...)`"
                )
            attributes.assign(cx, owner, target.attr, new)
            _lose_aliases(cx, old, new)
        case ast.Name():
            if isinstance(old := expressions.evaluate(cx, target), AnyTile):
                _require_use(cx, target.id)
            assign(cx, target, new := updated(old))
            _lose_aliases(cx, old, new)


def _lose_aliases(cx: Context, old: Any, new: Any) -> None:
    """Makes the other names of a list unreadable after `+=` or `*=`, which in Python would change them."""
    if not isinstance(old, ListValue) or (isinstance(new, tuple) and len(new) == len(old)):
        return

    def holds(value: Any) -> bool:
        if isinstance(value, ListValue) and not value.identities.isdisjoint(old.identities):
            return True
        return isinstance(value, tuple) and any(map(holds, value))

    lost = Unusable(
        f"may hold the list that line {cx.where.lineno} changes in place, which a kernel cannot do; "
        "write `p = p + q` for `p += q`, or use tuples"
    )
    cx.variables.update({key: lost for key, value in cx.variables.items() if holds(value)})


def _require_use(cx: Context, name: str) -> None:
    """Refuses an augmented assignment to a tile that nothing reads afterwards.

    NumPy would update the array in place, where the caller sees it. A tile is a value, so the update is lost.
    """
    names = (node for node in ast.walk(cx.frame.definition) if isinstance(node, ast.Name))
    if not any(node.id == name and isinstance(node.ctx, ast.Load) for node in names):
        cx.fail(
            f"this update is lost, since it makes a new tile and nothing reads `{name}`; return the result"
        )


def _if(cx: Context, node: ast.If) -> None:
    holds = expressions.test(cx, node.test)
    with cx.at(node.test):
        control.branch(cx, holds, lambda: run(cx, node.body), lambda: run(cx, node.orelse))


def _match(cx: Context, node: ast.Match) -> None:
    subject, matcher = expressions.evaluate(cx, node.subject), patterns.Matcher(cx, expressions.evaluate)

    def attempt(case: ast.match_case, done: Join, mismatch: Join) -> None:
        for name, value in matcher.match(case.pattern, subject, mismatch).items():
            assign(cx, ast.copy_location(ast.Name(name, ast.Store()), case.pattern), value)
        if case.guard:
            with cx.at(case.guard):
                holds = expressions.test(cx, case.guard)
                control.branch(cx, holds, lambda: None, lambda: control.jump(cx, mismatch))
        run(cx, case.body)
        control.jump(cx, done)

    def whole(done: Join) -> None:
        for case in node.cases:
            control.scope(cx, functools.partial(attempt, case, done))

    control.scope(cx, whole)


def _delete(cx: Context, targets: Sequence[ast.expr]) -> None:
    for target in targets:
        with cx.at(target):
            match target:
                case ast.Name(id=name):
                    expressions.evaluate(cx, target)  # As in Python, it must be bound.
                    cx.variables[cx.frame, name] = Unusable(
                        f"is unbound after the `del` on line {target.lineno}"
                    )
                case ast.Tuple(elts=parts) | ast.List(elts=parts):
                    _delete(cx, parts)
                case _:
                    cx.fail("a kernel can `del` only names, since items and fields cannot be removed")


def _iteration(cx: Context, node: ast.For | ast.While, exit: Join, item: Any, next_iteration: Join) -> None:
    if isinstance(node, ast.For):
        assign(cx, node.target, item)
    cx.frame.loops.append((exit, next_iteration))
    try:
        run(cx, node.body)
    finally:
        cx.frame.loops.pop()


def _while(cx: Context, node: ast.While) -> None:
    def whole(exit: Join) -> None:
        def finish() -> None:
            run(cx, node.orelse)
            control.jump(cx, exit)

        def step(next_iteration: Join) -> None:
            holds = expressions.test(cx, node.test)
            with cx.at(node.test):
                control.branch(cx, holds, lambda: None, finish)
            _iteration(cx, node, exit, None, next_iteration)

        control.loop(cx, ir.Loop([], [], cx.where), node, step)

    control.scope(cx, whole)


def _for(cx: Context, node: ast.For) -> None:
    over = memory.as_view(cx, iteration.unwrapped(cx, expressions.evaluate(cx, node.iter)))

    def whole(exit: Join) -> None:
        visit = functools.partial(_iteration, cx, node, exit)
        if isinstance(over, tuple):
            for item in over:
                control.scope(cx, functools.partial(visit, item))
        elif isinstance(over, range) and over and _binds_for_later(cx, node):
            # The last iteration follows the loop, so that what it assigns is bound afterwards.
            with cx.at(node.iter):
                iteration.each(cx, range(over.start, over[-1], over.step), node, visit)
            control.scope(cx, functools.partial(visit, python_int(memory.int64(over[-1]))))
        else:
            with cx.at(node.iter):
                iteration.each(cx, over, node, visit, source.text_of(node.iter))
        run(cx, node.orelse)

    if not (key := _outliving_variable(cx, node, over)):
        control.scope(cx, whole)
        return
    before = cx.variables.get(key)
    unbound = LoopVariable(python_int(memory.int64(0)), False)
    cx.variables[key], was_bound = before if isinstance(before, LoopVariable) else unbound
    control.scope(cx, whole)
    has_run = operators.combine(cx, ast.BitOr, [was_bound, iteration.has_items(cx, over)])
    if has_run is not True and not isinstance(cx.variables[key], Unusable):
        cx.variables[key] = LoopVariable(cx.variables[key], has_run)


def _binds_for_later(cx: Context, node: ast.For) -> bool:
    """Whether the body of a loop assigns a variable that has no value yet, and is read after the loop."""
    values = (
        cx.variables.get((cx.frame, name), Unusable(""))
        for name in source.read_after(cx.frame.definition, node)
    )
    return any(isinstance(value, Unusable) for value in values)


def _outliving_variable(cx: Context, node: ast.For, over: Any) -> Key | None:
    """The variable of a loop over a range, if it has no value yet and may be read after the loop."""
    if not isinstance(node.target, ast.Name) or not isinstance(over, range | RunTimeRange) or node.orelse:
        return None
    key = cx.frame, node.target.id
    if key in cx.variables and not isinstance(cx.variables[key], Unusable | LoopVariable):
        return None
    return key if key[1] in source.read_outside_their_loops(cx.frame.definition) else None


def _return(cx: Context, value: Any) -> NoReturn:
    """Returns from the current function."""
    frame = cx.frame
    if frame.caller is None and value is not None:
        cx.fail("a kernel returns nothing; store the result in an array")
    if "return" in frame.declared and value is not NotImplemented:
        value = annotation_checks.enforce(
            cx, frame.declared["return"], value, f"the result of `{frame.name}`"
        )
    assert frame.exit is not None
    if not (source.has_inner_scope(frame.definition) and _lets_closure_out(cx, value)):
        cx.forget(frame)
    control.jump(cx, frame.exit, value)


def _lets_closure_out(cx: Context, result: Any) -> bool:
    """Whether a function or a generator may outlive the current call, and so still read its variables."""

    def holds_one(value: Any) -> bool:
        if isinstance(value, tuple):
            return any(map(holds_one, value))
        return isinstance(value, Builtin | iteration.Iterator)

    fields = (value for (owner, _), value in cx.variables.items() if isinstance(owner, StructInstance))
    return holds_one((result, *fields))


def _assert(cx: Context, node: ast.Assert) -> None:
    def check(condition: bool | ir.Value) -> None:
        message = expressions.evaluate(cx, node.msg) if node.msg else source.text_of(node.test)
        template, values = formatting.template(cx, [message])
        if len(values) > ir.MAX_REPORTED:
            cx.fail(f"the message of an `assert` can show at most {ir.MAX_REPORTED} run-time values")
        site = ir.Site(ir.Failure.ASSERTION, cx.where, detail=template)
        cx.check(ir.Const(boolean, condition) if isinstance(condition, bool) else condition, site, values)

    holds = expressions.test(cx, node.test)
    if node.msg is None or isinstance(node.msg, ast.Constant):
        check(holds)
    else:  # as in Python, the message is evaluated only if the assertion fails
        control.branch(cx, holds, lambda: None, lambda: check(False))


def _expression(cx: Context, node: ast.Expr) -> None:
    if isinstance(given := node.value, ast.Yield | ast.YieldFrom):
        generators.give(cx, node, given.value and expressions.evaluate(cx, given.value))
    else:
        expressions.evaluate(cx, given)


def _define(cx: Context, node: ast.FunctionDef) -> None:
    cx.variables[cx.frame, node.name] = inlining.closure(cx, node, expressions.evaluate)


_RULES: dict[type, Callable[[Context, Any], Any]] = {
    ast.AnnAssign: _annotated,
    ast.Assert: _assert,
    ast.Assign: _assign,
    ast.AugAssign: _augmented,
    ast.Break: lambda cx, node: control.jump(cx, cx.frame.loops[-1][0]),
    ast.Continue: lambda cx, node: control.jump(cx, cx.frame.loops[-1][1]),
    ast.Delete: lambda cx, node: _delete(cx, node.targets),
    ast.Expr: _expression,
    ast.For: _for,
    ast.FunctionDef: _define,
    ast.If: _if,
    ast.Match: _match,
    ast.Pass: lambda cx, node: None,
    ast.Return: lambda cx, node: _return(cx, node.value and expressions.evaluate(cx, node.value)),
    ast.While: _while,
}
_INSTEAD: dict[type, str] = {
    ast.Global: "; globals are constants here, so write to an array",
    ast.Import: "; import at the top of the file",
    ast.ImportFrom: "; import at the top of the file",
    ast.Nonlocal: "; keep the state in an `@ib.struct`",
    ast.Raise: "; use `assert`",
}
