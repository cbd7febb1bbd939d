"""Data-flow helpers: which values flow into which across jumps, and what they reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from inbounds.ir import nodes as ir

Edges = dict[ir.Value, list[ir.Value]]


def sources(program: ir.Program) -> Edges:
    """For each value that a construct defines from others, the values that flow into it."""
    flows: Edges = defaultdict(list)
    for node in ir.walk(program.body.body):
        if isinstance(node, ir.Jump):
            pairs = list(zip(ir.receivers(node.target), node.args, strict=True))
        elif isinstance(node, ir.Loop | ir.For):
            pairs = list(zip(node.carried, ir.initial(node), strict=True))
            pairs += zip(node.results, node.carried, strict=False)
        else:
            continue
        for receiver, value in pairs:
            flows[receiver].append(value)
    return flows


def closure(values: Iterable[ir.Value], edges: Edges) -> set[ir.Value]:
    """The given values, and every value that the edges lead to from them."""
    found, pending = set[ir.Value](), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found


def same(a: ir.Value, b: ir.Value) -> bool:
    """Whether two values are the same SSA value, or equal constants."""
    if isinstance(a, ir.Const) and isinstance(b, ir.Const):
        return a.type is b.type and repr(a.value) == repr(b.value)  # repr tells -0.0 from 0.0
    return a is b
