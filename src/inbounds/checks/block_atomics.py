"""Makes an atomic on the result of a tile reduction run once for the block.

Every thread holds that result, so each would otherwise add it. An atomic whose address, operands or control
flow differ between threads is ordinary per-thread code, and is left as it is.
"""

from __future__ import annotations

from dataclasses import replace

from inbounds.checks.access import AccessSummary
from inbounds.checks.uniformity import UNIFORM, VARYING, Uniformity, UniformityAnalysis, UniformityLevel
from inbounds.ir import nodes as ir
from inbounds.ir.builder import Builder
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, i32, i64
from inbounds.support.errors import CompileError

# The uniformity analysis tracks the arguments that each value relies on. This dummy argument uses that to
# mark the values that come from a reduction.
_REDUCTION = ir.Parameter(i64, "<reduction>", ir.Role.SCALAR)
_REDUCED = Uniformity(relies_on=frozenset({_REDUCTION}))
_ATOMICS = frozenset({Opcode.ATOMIC, Opcode.COMPARE_EXCHANGE})


def run_once(program: ir.Program, access: AccessSummary) -> None:
    """Moves each block-wide atomic into the block's first thread. It changes the program in place."""
    if not (program.ops({Opcode.REDUCED}) and (atomics := program.ops(_ATOMICS))):
        return
    analysis = _RaceFreeUniformity(program, access)
    analysis.run()
    nodes = [program.body, *ir.walk(program.body.body)]
    used = {arg for node in nodes for arg in node.args}
    chosen = {op for op in atomics if analysis.is_block_wide(op)}
    for region in (region for node in nodes for region in node.regions if not chosen.isdisjoint(region)):
        old, region[:] = region[:], []
        for node in old:
            if node in chosen:
                _in_first_thread(Builder(region, node.where), node, not used.isdisjoint(node.results))
            else:
                region.append(node)


def _in_first_thread(out: Builder, atomic: ir.Node, shares_result: bool) -> None:
    (result,), where = atomic.results, atomic.where
    atomic.results = [ir.Value(result.type)]
    branch = ir.If(
        [out.op(Opcode.EQ, out.op(Opcode.THREAD_ID, attribute=0), 0)], [ir.Value(result.type)], where
    )
    branch.then += [atomic, ir.Jump(atomic.results[:], [], where, branch)]
    branch.otherwise.append(ir.Jump([ir.Const(result.type, 0)], [], where, branch))
    out.region.append(branch)
    if shares_result:
        out.region.append(ir.Op([*branch.results, ir.Const(i32, 0)], [result], where, Opcode.BLOCK_BROADCAST))


class _RaceFreeUniformity(UniformityAnalysis):
    """Uniformity as it is in a kernel without races, where threads that load one element get one value."""

    def __init__(self, program: ir.Program, access: AccessSummary) -> None:
        super().__init__(program, access)
        self.paths: dict[ir.Op, Uniformity] = {}

    def contents(self, load: ir.Op) -> Uniformity:
        return VARYING if load.args[0].type is Pointer.LOCAL else UNIFORM

    def require_together(self, op: ir.Op) -> None:
        """Does nothing: convergence is verified afterwards, on the changed program."""

    def result(self, op: ir.Op) -> Uniformity:
        if op.code is Opcode.REDUCED:
            return _REDUCED | self.of(op.args[1])
        if op.code in _ATOMICS:
            self.paths[op] = self.control()
            if (
                uniformity := self.operands(op) | self.control()
            ).level is UniformityLevel.BLOCK and uniformity.relies_on:
                return _REDUCED
        if op.code is Opcode.BLOCK_BROADCAST:
            return replace(UNIFORM, relies_on=self.of(op.args[0]).relies_on)
        return super().result(op)

    def is_block_wide(self, atomic: ir.Op) -> bool:
        """Whether an atomic applies a reduction's result, and is the same in all threads of the block."""
        operands, path = self.operands(atomic), self.paths[atomic]
        if (operands | path).level is not UniformityLevel.BLOCK:
            return False
        if path.relies_on and not operands.relies_on and atomic.attribute in ("add", "xor"):
            raise CompileError(
                "a tile's result decides that this atomic runs, but every thread of the block would run it",
                atomic.where,
                after="To run it once for the block, put it under `if ib.thread_id() == 0:`.",
            )
        return bool(operands.relies_on)
