"""Building branches, scopes and loops, and merging the variables where their paths meet."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

from inbounds.frontend import merges, small_arrays
from inbounds.frontend.context import CallFrame, Context, Join, Key, PendingJump, Unreachable, Variables
from inbounds.frontend.loop_type_cache import LoopTypeCache
from inbounds.frontend.merges import Fixed, MergeShape
from inbounds.frontend.values import Unusable, is_number
from inbounds.ir import nodes as ir
from inbounds.support.location import Location

_UNBOUND = Unusable("may be unbound here, as it is assigned only on some paths; give it a value before them")


def jump(cx: Context, join: Join, value: Any = None) -> NoReturn:
    """Ends this path at `join`. `value` is what the construct evaluates to."""
    cx.variables[join, "value"] = value
    join.jumps.append(PendingJump(cx.region, cx.variables, cx.where))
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
    if len(join.jumps) == 1:  # the other arm jumped away, so this one can follow the `if`
        (pending,) = join.jumps
        cx.region += pending.region
        pending.region[:] = [ir.Jump([], [], cx.where, node)]
        return _resume(cx, join, pending.variables)
    return _close(cx, join, before)


def scope(cx: Context, body: Callable[[Join], Any]) -> Any:
    """Translates code that may be left early, by a jump to the join that it is given."""
    node, before = ir.Scope([], [], cx.where), cx.variables
    cx.region.append(node)
    with _open(cx, Join(node)) as join:
        _path(cx, join, node.body, before, lambda: body(join))
    if len(join.jumps) == 1 and join.jumps[0].region is node.body:  # it was not left early
        cx.region[-1:] = node.body
        return _resume(cx, join, join.jumps[0].variables)
    return _close(cx, join, before)


def _resume(cx: Context, join: Join, variables: Variables) -> Any:
    cx.variables = variables
    return usable(cx, variables.pop((join, "value")), "this")


def usable(cx: Context, value: Any, subject: str) -> Any:
    if isinstance(value, Unusable):
        cx.fail(f"{subject} {value.reason}")
    return value


def _close(cx: Context, join: Join, before: Variables) -> Any:
    if not join.jumps:
        raise Unreachable
    first, *others = (pending.variables for pending in join.jumps)
    # Most variables are as they were before the construct, and need no merge shape.
    kept = before
    for path in (first, *others):
        kept = {key: value for key, value in kept.items() if path.get(key, _UNBOUND) is value}
    merged: Variables = {
        key: _UNBOUND for path in others for key in path if key not in kept and isinstance(key[0], CallFrame)
    }
    merged |= kept
    plan: dict[Key, MergeShape] = {}
    for key, value in first.items():
        if key in kept:
            continue
        if any(key not in path for path in others):
            if isinstance(key[0], CallFrame):
                merged[key] = _UNBOUND
            continue
        merge: MergeShape = Fixed(value, first)
        if any(path[key] is not value for path in others):
            merge = _cover(merge, key, [first, *others], cx.where)
        plan[key] = merges.for_exit(merge, join.first_serial)
    for key, merge in plan.items():
        merged[key] = merges.receive(cx, merge, join.node.results, merged)
    _finish_jumps(cx, join, plan)
    _pass_open_extents(cx, join)
    return _resume(cx, join, merged)


def _pass_open_extents(cx: Context, join: Join) -> None:
    """Notes each result that is a choice between arguments' extents, as it may yet prove to be constant."""
    for result, *choices in zip(
        join.node.results, *(each.region[-1].args for each in join.jumps), strict=True
    ):
        if not cx.open_extents.keys().isdisjoint(choices):
            unknown = [each for each in choices if not isinstance(each, ir.Const)]
            if all(each in cx.open_extents for each in unknown):
                cx.open_extents[result] = frozenset().union(*(cx.open_extents[each] for each in unknown))


def _cover(merge: MergeShape, key: Key, paths: list[Variables], where: Location) -> MergeShape:
    for path in paths:
        merge = merges.widen(merge, path[key], path)
    for path in paths:
        merge = merges.checked(merge, path[key], path)
    return replace(merge, where=where) if isinstance(merge, Unusable) and not merge.where else merge


def _arguments(cx: Context, plan: dict[Key, MergeShape], variables: Variables) -> list[ir.Value]:
    return [
        arg for key, merge in plan.items() for arg in merges.flatten(cx, merge, variables[key], variables)
    ]


def _finish_jumps(cx: Context, join: Join, plan: dict[Key, MergeShape]) -> None:
    for pending in join.jumps:
        with cx.inside(pending.region):
            args = _arguments(cx, plan, pending.variables)
        pending.region.append(ir.Jump(args, [], pending.where, join.node))


def loop(cx: Context, node: ir.Loop | ir.For, statement: ast.stmt, body: Callable[[Join], Any]) -> None:
    """Translates a loop. Its body is translated repeatedly until the variables' types stop changing."""
    before, keys = cx.variables, cx.frame.assigned_by(statement)
    cached = LoopTypeCache(cx, statement)
    plan = cached.improve(_first_plan(before, keys))
    outer_jumps = [len(join.jumps) for join in cx.joins]
    effects, stores, reads = cx.effects, len(cx.stores), len(cx.loaded_view_reads)
    while True:
        node.carried, node.body = [], []
        del cx.stores[stores:], cx.loaded_view_reads[reads:]
        with _open(cx, Join(node)) as join:
            entry = _enter(cx, before, plan, node.carried)
            join.holds_loaded_view = any(map(small_arrays.holds_loaded_view, entry.values()))
            _path(cx, join, node.body, entry, lambda: body(join))
        join.stores = len(cx.stores)
        if join.error_if_effects and cx.effects != effects:
            raise join.error_if_effects
        paths = [before, *(pending.variables for pending in join.jumps)]
        revised = {key: merges.probed(_cover(merge, key, paths, cx.where)) for key, merge in plan.items()}
        if revised == plan:
            revised = {key: merges.with_defaults(cx, merge) for key, merge in plan.items()}
        if revised == plan:
            break
        plan = revised
        for outer, count in zip(cx.joins, outer_jumps, strict=True):
            del outer.jumps[count:]
    cached.remember(plan)
    _finish_jumps(cx, join, plan)
    node.args += _arguments(cx, plan, before)
    cx.region.append(node)
    if isinstance(node, ir.Loop):
        raise Unreachable
    cx.variables = dict.fromkeys(keys, _UNBOUND) | _enter(cx, before, plan, node.results)


def _first_plan(variables: Variables, assigned: list[tuple[CallFrame, str]]) -> dict[Key, MergeShape]:
    plan: dict[Key, MergeShape] = {}
    for key in assigned:
        if key in variables:
            plan[key] = merges.first_guess(variables[key], variables)
    for other, value in variables.items():  # An array may be changed in place under another name.
        if other not in plan and isinstance(other[0], CallFrame) and small_arrays.holds_array(value):
            plan[other] = Fixed(value, variables)
    # Any call in the loop may change any struct. Fields that turn out not to change are dropped later.
    for instance in dict.fromkeys(merges.instances(variables)):
        for name in instance.struct.fields:
            if (instance, name) in variables:
                value = variables[instance, name]
                guess = is_number(value) and not isinstance(value, int | float)
                plan[instance, name] = (
                    merges.first_guess(value, variables) if guess else Fixed(value, variables)
                )
    return plan


def _enter(
    cx: Context, before: Variables, plan: dict[Key, MergeShape], receivers: list[ir.Value]
) -> Variables:
    variables = dict(before)
    for key, merge in plan.items():
        variables[key] = merges.receive(cx, merge, receivers, variables)
    return variables
