"""Data-flow helpers: which values flow into which across jumps, and what they reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from inbounds.ir import nodes as ir

Edges = dict[ir.Value, list[ir.Value]]


def sources(program: ir.Program) -> Edges:
    """For each value that a construct defines from others, the values that flow into it."""
    flows: Edges = defaultdict(list)
    passed = defaultdict[ir.Construct, list[list[ir.Value]]](list)
    for node in ir.walk(program.body.body):
        if isinstance(node, ir.Jump):
            passed[node.target].append(node.args)
        elif isinstance(node, ir.AnyLoop):
            passed[node].append(ir.initial(node))
            flows.update(zip(node.results, ([value] for value in node.carried), strict=False))
    for construct, rows in passed.items():
        flows.update(zip(ir.receivers(construct), map(list, zip(*rows, strict=True)), strict=True))
    return flows


def closure(values: Iterable[ir.Value], edges: Edges) -> set[ir.Value]:
    """The given values, and every value that the edges lead to from them."""
    found = set(values)
    pending = list(found)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found


def same(a: ir.Value, b: ir.Value) -> bool:
    """Whether two values are the same SSA value, or equal constants."""
    if isinstance(a, ir.Const) and isinstance(b, ir.Const):
        return a.type is b.type and repr(a.value) == repr(b.value)  # repr tells -0.0 from 0.0
    return a is b
