"""Splits the loads off a branch, so that a thread starts those of all its items before it waits for one."""

from __future__ import annotations

import itertools

from inbounds.ir import nodes as ir
from inbounds.ir.ops import REMOVABLE, Opcode
from inbounds.ir.types import Pointer


def leading_loads(branch: ir.If) -> ir.If | None:
    """A branch on the same condition that makes only the loads with which each arm starts, if there are any.

    Its results are the loads' own values, which are zero where the other arm was taken. It shares its
    operations with the original, so it is fit only to be lowered, just before that.
    """
    arms = [list(itertools.takewhile(_can_lead, arm)) for arm in branch.regions]
    loaded = [
        [value for op in arm if isinstance(op, ir.Op) and op.code is Opcode.LOAD for value in op.results]
        for arm in arms
    ]
    ahead = ir.If(branch.args, [*loaded[0], *loaded[1]], branch.where)
    for region, arm, own in zip(ahead.regions, arms, loaded, strict=True):
        values = [value if value in own else ir.Const(value.type, 0) for value in ahead.results]
        region += [*arm, ir.Jump(values, [], branch.where, ahead)]
    return ahead if ahead.results else None


def _can_lead(node: ir.Node) -> bool:
    if not isinstance(node, ir.Op) or node.code not in REMOVABLE:
        return False
    return node.code is not Opcode.LOAD or not isinstance(node.results[0].type, Pointer)
