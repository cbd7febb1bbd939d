"""Chooses the stores that a kernel with a producer makes by bulk copies, which go on while it computes."""

from __future__ import annotations

from inbounds.checks import access
from inbounds.codegen.cuda.instructions import Instruction, Outbox, Step
from inbounds.ir import nodes as ir
from inbounds.ir import ops, staging
from inbounds.ir.ops import Opcode


def introduce(program: ir.Program, room: int) -> list[Outbox]:
    """Replaces, in place, each deposit whose timing nothing can see. Their buffers fit in `room` bytes."""
    deposits = _unobserved(program)
    outboxes = [Outbox(op.attribute, 1) for op in deposits]
    if sum(each.nbytes for each in outboxes) > room:
        return []
    for outbox in outboxes:
        whole = outbox.matrix.nbytes
        while 2 * outbox.nbytes <= whole and outbox.nbytes + sum(each.nbytes for each in outboxes) <= room:
            outbox.buffers *= 2
    staging.drop_fills(program.body.body, {op.results[0] for op in deposits})
    for op, outbox in zip(deposits, outboxes, strict=True):
        op.code, op.attribute = Opcode.NATIVE, Instruction(Step.STORE, outbox)
        op.args, op.results = op.args[2:], []
    return outboxes


def _unobserved(program: ir.Program) -> list[ir.Op]:
    """The deposits that are a block's only access to their arrays, if it signals to no other block."""
    if program.ops(ops.ATOMICS | {Opcode.FENCE}):
        return []
    found, nodes = access.analyse(program), list(ir.walk(program.body.body))
    repeated = staging.in_loops(program, staging.Deposit)
    accesses = [
        (op, op.args[op.code is Opcode.COPY]) for op in program.ops({Opcode.LOAD, Opcode.STORE, Opcode.COPY})
    ]

    def is_unobserved(op: ir.Op) -> bool:
        array = op.attribute.source.array
        own = set(ir.walk([node for node in nodes if staging.fills(node) == op.results]))
        # A launch verifies that nothing overlaps a partition. Another array may overlap any that is written.
        is_apart = array in program.partitioned or (found.written == {array} and not _has_lists(program))
        return is_apart and all(each in own for each, pointer in accesses if array in found.origins[pointer])

    deposits = staging.stages(program.body.body, staging.Deposit)
    return [op for op in deposits if op.attribute.source and op not in repeated and is_unobserved(op)]


def _has_lists(program: ir.Program) -> bool:
    return any(parameter.role is ir.Role.DESCRIPTORS for parameter in program.parameters)
