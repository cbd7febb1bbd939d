"""Building branches, scopes and loops, and merging the variables where their paths meet."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from inbounds.frontend import layouts, source
from inbounds.frontend.context import Arrival, Context, Frame, Join, Key, Unreachable, Variables
from inbounds.frontend.layouts import Fixed, Layout
from inbounds.frontend.recall import Recall
from inbounds.frontend.values import Unusable, is_number
from inbounds.ir import nodes as ir
from inbounds.support.location import Location

_UNBOUND = Unusable("may be unbound here, as it is assigned only on some paths; give it a value before them")


def jump(cx: Context, join: Join, value: Any = None) -> NoReturn:
    """Ends this path at `join`. `value` is what the construct evaluates to."""
    cx.variables[join, "value"] = value
    join.arrivals.append(Arrival(cx.region, cx.variables, cx.where))
    raise Unreachable


@contextlib.contextmanager
def _open(cx: Context, join: Join) -> Iterator[Join]:
    cx.joins.append(join)
    try:
        yield join
    finally:
        cx.joins.pop()


def _path(cx: Context, join: Join, region: ir.Region, variables: Variables, body: Callable[[], Any]) -> None:
    cx.variables = dict(variables)
    with cx.inside(region), contextlib.suppress(Unreachable):
        jump(cx, join, body())


def branch(
    cx: Context, condition: bool | ir.Value, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """Translates a two-way branch, and gives the merged value of its arms."""
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    node, before = ir.If([condition], [], cx.where), cx.variables
    cx.region.append(node)
    with _open(cx, Join(node)) as join:
        _path(cx, join, node.then, before, then)
        _path(cx, join, node.otherwise, before, otherwise)
    if len(join.arrivals) == 1:  # the other arm jumped away, so this one can follow the `if`
        (arrival,) = join.arrivals
        cx.region += arrival.region
        arrival.region[:] = [ir.Jump([], [], cx.where, node)]
        return _resume(cx, join, arrival.variables)
    return _close(cx, join, before)


def scope(cx: Context, body: Callable[[Join], Any]) -> Any:
    """Translates code that may be left early, by a jump to the join that it is given."""
    node, before = ir.Scope([], [], cx.where), cx.variables
    cx.region.append(node)
    with _open(cx, Join(node)) as join:
        _path(cx, join, node.body, before, lambda: body(join))
    if len(join.arrivals) == 1 and join.arrivals[0].region is node.body:  # it was not left early
        cx.region[-1:] = node.body
        return _resume(cx, join, join.arrivals[0].variables)
    return _close(cx, join, before)


def _resume(cx: Context, join: Join, variables: Variables) -> Any:
    cx.variables = variables
    value = variables.pop((join, "value"))
    if isinstance(value, Unusable):
        cx.fail(f"this {value.reason}")
    return value


def _close(cx: Context, join: Join, before: Variables) -> Any:
    if not join.arrivals:
        raise Unreachable
    first, *others = (arrival.variables for arrival in join.arrivals)
    # Most variables are as they were before the construct, and need no merge shape.
    kept = before
    for path in (first, *others):
        kept = {key: value for key, value in kept.items() if path.get(key, _UNBOUND) is value}
    merged: Variables = {
        key: _UNBOUND for path in others for key in path if key not in kept and isinstance(key[0], Frame)
    }
    merged |= kept
    plan: dict[Key, Layout] = {}
    for key, value in first.items():
        if key in kept:
            continue
        if any(key not in path for path in others):
            if isinstance(key[0], Frame):
                merged[key] = _UNBOUND
            continue
        layout: Layout = Fixed(value, first)
        if any(path[key] is not value for path in others):
            layout = _cover(layout, key, [first, *others], cx.where)
        plan[key] = layouts.leaving(layout, join.first_serial)
    for key, layout in plan.items():
        merged[key] = layouts.receive(cx, layout, join.node.results, merged)
    _finish_jumps(cx, join, plan)
    return _resume(cx, join, merged)


def _cover(layout: Layout, key: Key, paths: list[Variables], where: Location) -> Layout:
    for path in paths:
        layout = layouts.widen(layout, path[key], path)
    for path in paths:
        layout = layouts.checked(layout, path[key], path)
    return replace(layout, where=where) if isinstance(layout, Unusable) and not layout.where else layout


def _arguments(cx: Context, plan: dict[Key, Layout], variables: Variables) -> list[ir.Value]:
    return [
        value
        for key, layout in plan.items()
        for value in layouts.flatten(cx, layout, variables[key], variables)
    ]


def _finish_jumps(cx: Context, join: Join, plan: dict[Key, Layout]) -> None:
    for arrival in join.arrivals:
        with cx.inside(arrival.region):
            args = _arguments(cx, plan, arrival.variables)
        arrival.region.append(ir.Jump(args, [], arrival.where, join.node))


def loop(cx: Context, node: ir.Loop | ir.For, statement: ast.stmt, body: Callable[[Join], Any]) -> None:
    """Translates a loop. Its body is translated repeatedly until the variables' types stop changing."""
    before, keys = cx.variables, [(cx.frame, name) for name in source.assigned_in(statement)]
    recall = Recall(cx, statement)
    plan = recall.improve(_first_plan(before, keys))
    outer_arrivals = [len(join.arrivals) for join in cx.joins]
    while True:
        node.carried, node.body = [], []
        with _open(cx, Join(node)) as join:
            _path(cx, join, node.body, _enter(cx, before, plan, node.carried), lambda: body(join))
        paths = [before, *(arrival.variables for arrival in join.arrivals)]
        revised = {key: layouts.probed(_cover(layout, key, paths, cx.where)) for key, layout in plan.items()}
        if revised == plan:
            revised = {key: layouts.settled(cx, layout) for key, layout in plan.items()}
        if revised == plan:
            break
        plan = revised
        for outer, count in zip(cx.joins, outer_arrivals, strict=True):
            del outer.arrivals[count:]
    recall.remember(plan)
    _finish_jumps(cx, join, plan)
    node.args += _arguments(cx, plan, before)
    cx.region.append(node)
    if isinstance(node, ir.Loop):
        raise Unreachable
    cx.variables = dict.fromkeys(keys, _UNBOUND) | _enter(cx, before, plan, node.results)


def _first_plan(variables: Variables, assigned: list[tuple[Frame, str]]) -> dict[Key, Layout]:
    plan: dict[Key, Layout] = {}
    for key in assigned:
        if key in variables:
            plan[key] = layouts.changing(variables[key], variables)
    # Any call in the loop may change any struct. Fields that turn out not to change are dropped later.
    for instance in dict.fromkeys(layouts.instances(variables)):
        for name in instance.struct.fields:
            if (instance, name) in variables:
                value = variables[instance, name]
                guess = is_number(value) and not isinstance(value, int | float)
                plan[instance, name] = (
                    layouts.changing(value, variables) if guess else Fixed(value, variables)
                )
    return plan


def _enter(cx: Context, before: Variables, plan: dict[Key, Layout], receivers: list[ir.Value]) -> Variables:
    variables = dict(before)
    for key, layout in plan.items():
        variables[key] = layouts.receive(cx, layout, receivers, variables)
    return variables
