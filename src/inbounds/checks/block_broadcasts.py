"""Broadcasts the results of tile reductions that decide whether a collective is reached, or which tile.

All threads compute the same result, unless one has faulted and left the others a stale part. Convergence may
not rest on that, so they all take the first thread's. A result that decides nothing costs no broadcast.
"""

from __future__ import annotations

from inbounds.checks import uniformity
from inbounds.checks.access import AccessSummary
from inbounds.checks.uniformity import Uniformity, UniformityAnalysis, UniformityLevel
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, i64
from inbounds.support.errors import CompileError


def make_convergent(program: ir.Program, access: AccessSummary) -> frozenset[ir.Parameter]:
    """Does what `uniformity.verify` does, after adding the broadcasts that the program needs for that."""
    try:
        return uniformity.verify(program, access)
    except CompileError:
        if not program.ops({Opcode.REDUCED}):
            raise
    analysis = _AsIfBroadcast(program, access)
    analysis.run()
    for op, marker in analysis.markers.items():
        if marker in analysis.relied_on:
            op.code, op.args = Opcode.BLOCK_BROADCAST, [op.args[0], ir.Const(i32, 0)]
    return uniformity.verify(program, access)


class _AsIfBroadcast(UniformityAnalysis):
    """Takes each reduced number to be uniform, and tracks what relies on that by a dummy argument for it."""

    def __init__(self, program: ir.Program, access: AccessSummary) -> None:
        super().__init__(program, access)
        self.markers = {
            op: ir.Parameter(i64, "<reduction>", ir.Role.SCALAR) for op in program.ops({Opcode.REDUCED})
        }

    def result(self, op: ir.Op) -> Uniformity:
        found = super().result(op)
        if op in self.markers and found.level is not UniformityLevel.BLOCK:
            given = self.of(op.args[1]) | self.control()
            if given.level is UniformityLevel.BLOCK:
                return Uniformity(relies_on=given.relies_on | {self.markers[op]})
        return found
