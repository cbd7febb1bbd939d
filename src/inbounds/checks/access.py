"""Which memory a kernel reads and writes, and how much scratch it needs."""

from __future__ import annotations

from dataclasses import dataclass

from inbounds.ir import dataflow, ops
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer
from inbounds.support.errors import CompileError

LIMITS = {Opcode.SHARED: 227 << 10, Opcode.LOCAL: 32 << 10}

# A pointer parameter, or the operation that gives the address of shared, local or constant storage.
Origin = ir.Parameter | ir.Op


@dataclass(frozen=True)
class AccessSummary:
    """What each pointer of a program may point into, and which arguments the program writes."""

    origins: dict[ir.Value, frozenset[Origin]]  # for each pointer, what it may point into
    written: frozenset[ir.Parameter]


def analyse(program: ir.Program) -> AccessSummary:
    """Summarises a program's accesses. Raises CompileError for a store to a table, or too much scratch."""
    origins = _origins(program)
    written = set()
    for op in program.ops(ops.WRITES):
        for origin in origins[op.args[0]]:
            if isinstance(origin, ir.Parameter):
                written.add(origin)
            elif origin.code is Opcode.TABLE:
                raise CompileError(
                    "a table is read-only; pass an array as an argument to write to it", op.where
                )
    for code, limit in LIMITS.items():
        total = 0
        for op in program.ops({code}):
            total += padded(op.attribute)
            if total > limit:
                kind = code.name.lower()
                raise CompileError(
                    f"{kind} arrays take {total} bytes in all, over the limit of {limit >> 10} KiB", op.where
                )
    return AccessSummary(origins, frozenset(written))


def padded(size: int) -> int:
    """Rounds a size up to a multiple of 16 bytes, the unit in which storage is allocated."""
    return -(-size // 16) * 16


def _origins(program: ir.Program) -> dict[ir.Value, frozenset[Origin]]:
    origins: dict[ir.Value, frozenset[Origin]] = {
        parameter: frozenset({parameter})
        for parameter in program.parameters
        if parameter.type is Pointer.GLOBAL
    }
    flows = dataflow.sources(program)
    derived: dict[ir.Value, list[ir.Value]] = {}
    for node in ir.walk(program.body.body):
        for value in ir.definitions(node):
            if not isinstance(value.type, Pointer):
                continue
            if isinstance(node, ir.Op) and not node.args:
                origins[value] = frozenset({node})
            else:
                origins[value] = frozenset()
                inputs = node.args if isinstance(node, ir.Op) else flows[value]
                derived[value] = [source for source in inputs if isinstance(source.type, Pointer)]
    changed = True
    while changed:
        changed = False
        for value, inputs in derived.items():
            found = origins[value].union(*(origins[source] for source in inputs))
            changed |= found != origins[value]
            origins[value] = found
    return origins
