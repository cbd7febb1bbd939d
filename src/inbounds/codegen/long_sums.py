"""Finds where a long sum needs an optimisation barrier to keep LLVM's compile time down.

LLVM's scalar evolution writes each index as one flat sum, and some passes try every term of every such sum.
For an index that gains a term at each step, as in `s += a[s]`, that takes more than cubic time.
"""

from __future__ import annotations

from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64, u32, u64

_MOST_TERMS = 12
_FLATTENED = {Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.SHL, Opcode.CAST}


def long_sums(program: ir.Program) -> set[ir.Value]:
    """The values that must be opaque, so that no index has many more than `_MOST_TERMS` terms."""
    indices = {check.args[0] for check in program.checks()}
    indices.update(op.args[1] for op in program.ops({Opcode.ELEMENT}))
    steps = []
    for op in reversed(program.ops(_FLATTENED)):
        if op.results[0] in indices:
            indices.update(op.args)
            steps.append(op)
    terms: dict[ir.Value, set[ir.Value]] = {}
    found = set()
    for op in reversed(steps):
        own = set[ir.Value]().union(
            *(terms.get(arg, {arg}) for arg in op.args if not isinstance(arg, ir.Const))
        )
        if len(own) > _MOST_TERMS and op.results[0].type in (i32, u32, i64, u64):
            found.add(op.results[0])
        else:
            terms[op.results[0]] = own
    return found
