"""Stencil detection: finds the loads that a thread's items share, when they are vertical neighbours in 2-d.

LLVM merges such loads once it sees that they name the same row, which a clamp such as `min(y + 1, height -
1)` hides. A clamp has no effect on a thread's own rows if the last of them is within its limit.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode


@dataclass(frozen=True)
class _RowOffset:
    offset: int  # The distance from the thread's first row.


@dataclass
class Stencil:
    """The clamps of a 2-d `forall` kernel that can be dropped, and the limits that allow it."""

    prelude: list[ir.Node] = field(default_factory=list)
    """The operations that the limits need."""
    limits: list[ir.Value] = field(default_factory=list)
    rows: dict[tuple[ir.Node, int], int] = field(default_factory=dict)
    """For an operation and an item, the item whose row it computes if no row is beyond a limit."""
    loaded: int = 0
    """How many values the thread's items then load in all."""


def find_stencil(program: ir.Program, items_per_thread: int) -> Stencil | None:
    """Finds the stencil. Gives None if the kernel has a branch or a check, or if its items share no load."""
    body = [node for node in program.body.body if isinstance(node, ir.Op)]
    if program.geometry != ir.Forall(2) or body != program.body.body[:-1]:
        return None
    stencil, uniform, shares = Stencil(), set[ir.Value](program.parameters), False
    for op in body:
        if op.code in (Opcode.CAST, Opcode.SUB) and all(
            a in uniform or isinstance(a, ir.Const) for a in op.args
        ):
            uniform.update(op.results)
            stencil.prelude.append(op)

    # Value numbering: equal values get one name, which is a constant, a row, or the first operation and item.
    firsts: dict[Hashable, tuple[ir.Op, int]] = {}
    for item in range(items_per_thread):
        names: dict[ir.Value, Hashable] = {}
        for op in body:
            args = [names.get(a, a) if constant(a) is None else constant(a) for a in op.args]
            limit = next((a for a in op.args if a in uniform), None)
            match op.code, *args:
                case (Opcode.GLOBAL_ID,) if op.attribute == 0:
                    row = item
                case (Opcode.ADD, _RowOffset(offset), int(step)) | (
                    Opcode.ADD,
                    int(step),
                    _RowOffset(offset),
                ):
                    row = offset + step
                case Opcode.SUB, _RowOffset(offset), int(step):
                    row = offset - step
                case (Opcode.MAX, _RowOffset(row), 0) | (Opcode.MAX, 0, _RowOffset(row)) if (
                    0 <= row < items_per_thread
                ):
                    pass
                case (Opcode.MIN, _RowOffset(row), _) | (Opcode.MIN, _, _RowOffset(row)) if (
                    limit and 0 <= row < items_per_thread
                ):
                    stencil.limits.append(limit)
                case _:
                    key = op.code, str(op.attribute), *(result.type for result in op.results), *args
                    first = firsts.setdefault(key, (op, item))
                    names.update((result, (first, k)) for k, result in enumerate(op.results))
                    if op.code is Opcode.LOAD:
                        stencil.loaded += len(op.results) * (first == (op, item))
                        shares |= first[0] is not op and first[1] != item
                    continue
            names[op.results[0]] = _RowOffset(row)
            if 0 <= row < items_per_thread:
                stencil.rows[op, item] = row
    stencil.limits = list(dict.fromkeys(stencil.limits))
    return stencil if shares else None
