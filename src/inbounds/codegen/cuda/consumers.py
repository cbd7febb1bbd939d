"""The consumers' side of a ring: they wait for a tile before its first use, and release it after its last."""

from __future__ import annotations

from collections.abc import Collection

from inbounds.codegen.cuda.instructions import Ring, Step, native
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, i32


def readers_of(program: ir.Program, fetches: Collection[ir.Op]) -> dict[ir.Op, list[ir.Node]]:
    """The operations that read the tile of each fetch."""
    derived: dataflow.Edges = {}
    for op in program.ops({Opcode.ELEMENT}):
        derived.setdefault(op.args[0], []).append(op.results[0])
    for receiver, values in dataflow.sources(program).items():
        for value in values:
            derived.setdefault(value, []).append(receiver)
    readers = program.ops({Opcode.LOAD, Opcode.MATMUL})
    pointers = {op: dataflow.closure(op.results, derived) for op in fetches}
    return {op: [each for each in readers if not pointers[op].isdisjoint(each.args[:2])] for op in fetches}


def consume(region: ir.Region, op: ir.Op, ring: Ring, users: list[ir.Node], is_paired: ir.Value) -> None:
    """Replaces a STAGE by an ACQUIRE as late as possible, and a RELEASE on every path that follows it."""
    start, readers = region.index(op), set(users)
    del region[start]
    rest = list(enumerate(region[start:], start))
    first = next(
        at
        for at, node in rest
        if ir.may_leave(node) or any(op.results[0] in each.args for each in ir.walk([node]))
    )
    end = max([first, *(at + 1 for at, node in rest if not readers.isdisjoint(ir.walk([node])))])
    acquire = native(op.where, Step.ACQUIRE, ring, types=[Pointer.SHARED, i32])
    acquire.results[0] = op.results[0]

    def release() -> ir.Op:
        return native(op.where, Step.RELEASE, ring, [acquire.results[1], is_paired])

    for node in region[first:end]:
        inside = list(ir.walk([node]))
        for inner in (inner for each in inside for inner in each.regions):
            if isinstance(last := inner[-1], ir.Jump) and last.target not in inside:
                inner.insert(-1, release())
    if end < len(region):  # Otherwise the last reader is a construct that is left only by such jumps.
        region.insert(end, release())
    region.insert(first, acquire)
