"""Branches and loops for tile code. They assign no variable of the kernel, so they need no merge."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import boolean, i64


def all_of(cx: Context, conditions: Sequence[ir.Value]) -> ir.Value:
    unsettled = [each for each in conditions if constant(each) != 1]
    return functools.reduce(functools.partial(cx.op, Opcode.AND), unsettled or [ir.Const(boolean, True)])


def either(
    cx: Context,
    condition: ir.Value,
    then: Callable[[], Sequence[ir.Value] | None],
    otherwise: Callable[[], Sequence[ir.Value] | None],
) -> Sequence[ir.Value]:
    """Emits a two-way branch, and gives the merged values of its arms."""
    if (holds := constant(condition)) is not None:
        return (then() if holds else otherwise()) or ()
    node = ir.If([condition], [], cx.where)
    cx.region.append(node)
    for region, body in zip(node.regions, (then, otherwise), strict=True):
        with cx.inside(region):
            values = list(body() or ())
        region.append(ir.Jump(values, [], cx.where, node))
    node.results = [ir.Value(value.type) for value in values]
    return node.results


@contextlib.contextmanager
def when(cx: Context, condition: ir.Value) -> Iterator[None]:
    """Puts the code that is emitted in the `with` block under a condition."""
    if constant(condition) == 1:
        yield
        return
    node = ir.If([condition], [], cx.where)
    cx.region.append(node)
    with cx.inside(node.then):
        yield
    for region in node.regions:
        region.append(ir.Jump([], [], cx.where, node))


@contextlib.contextmanager
def filling(cx: Context, tiles: Sequence[ir.Value]) -> Iterator[None]:
    """Marks the code that is emitted in the `with` block as doing nothing but fill some staged tiles."""
    node = ir.Scope(list(tiles), [], cx.where)
    cx.region.append(node)
    with cx.inside(node.body):
        yield
    node.body.append(ir.Jump([], [], cx.where, node))


@contextlib.contextmanager
def counting(cx: Context, start: ir.Value, stop: int, step: int) -> Iterator[ir.Value]:
    """Puts the code that is emitted in the `with` block in a loop, and gives the loop's index."""
    node = ir.For([cx.cast(start, i64), memory.int64(stop), memory.int64(step)], [], cx.where, ir.Value(i64))
    cx.region.append(node)
    with cx.inside(node.body):
        yield node.index
    node.body.append(ir.Jump([], [], cx.where, node))


def fold(
    cx: Context,
    bounds: Sequence[ir.Value | int],
    values: Sequence[ir.Value],
    body: Callable[[ir.Value, Sequence[ir.Value]], Sequence[ir.Value]],
) -> Sequence[ir.Value]:
    """Emits a loop over `range(*bounds)`, whose body takes the index and the values, and gives new values."""
    limits = [cx.cast(each, i64) if isinstance(each, ir.Value) else memory.int64(each) for each in bounds]
    node = ir.For([*limits, *values], [ir.Value(value.type) for value in values], cx.where, ir.Value(i64))
    node.carried = [ir.Value(value.type) for value in values]
    cx.region.append(node)
    with cx.inside(node.body):
        following = list(body(node.index, node.carried))
    node.body.append(ir.Jump(following, [], cx.where, node))
    return node.results
