"""Liveness analysis: which values a thread must keep in its frame while it is suspended at a collective."""

from __future__ import annotations

from inbounds.ir import nodes as ir
from inbounds.ir.ops import COLLECTIVES, IDENTITIES, Opcode

# These are as cheap to compute again as to keep.
RECOMPUTED = IDENTITIES | {Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE}


def kept_across_collectives(program: ir.Program) -> list[ir.Value]:
    """The values that may have a collective between their definition and a use."""
    with_collectives = {program.body} | {
        node
        for node in ir.walk(program.body.body)
        if any(
            isinstance(inner, ir.Op) and inner.code in COLLECTIVES
            for r in node.regions
            for inner in ir.walk(r)
        )
    }
    kept: dict[ir.Value, None] = {}
    defined_in: dict[ir.Value, int] = {}
    epoch = 0  # advances at each collective, and on entering a loop that holds one

    def use(values: list[ir.Value]) -> None:
        kept.update({value: None for value in values if defined_in.get(value, epoch) != epoch})

    def visit(region: ir.Region) -> None:
        nonlocal epoch
        for node in region:
            use(node.args)
            if isinstance(node, ir.Op) and node.code in COLLECTIVES:
                epoch += 1
                use(node.args[1:] if node.code is Opcode.SHUFFLE else [])
            elif isinstance(node, ir.Loop | ir.For) and node in with_collectives:
                epoch += 1
            defined_in.update(dict.fromkeys(ir.definitions(node) if node.regions else (), epoch))
            for inner in node.regions:
                visit(inner)
            if isinstance(node, ir.For):
                use([node.index, *node.args[1:3]])
            if not (isinstance(node, ir.Op) and node.code in RECOMPUTED):
                defined_in.update(dict.fromkeys(node.results, epoch))

    visit(program.body.body)
    return list(kept)
