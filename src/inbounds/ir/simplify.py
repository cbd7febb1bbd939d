"""IR clean-up after the front end: copy propagation and dead-code elimination."""

from __future__ import annotations

import itertools

from inbounds.ir import nodes as ir
from inbounds.ir.dataflow import closure, same, sources
from inbounds.ir.ops import IDENTITIES, MARKS, REMOVABLE, Opcode


def simplify(program: ir.Program) -> None:
    """Cleans up a program in place."""
    _hoist_declarations(program)
    while _forward_unchanging(program):
        pass
    remove_unused(program)


def remove_marks(program: ir.Program) -> None:
    """Replaces each of `ops.MARKS` by the value that it copies."""
    copied: dict[ir.Value, ir.Value] = {}
    for op in program.ops(MARKS):
        copied[op.results[0]] = copied.get(op.args[0], op.args[0])
    if copied:
        for node in ir.walk(program.body.body):
            _replace_arguments(node, copied)
        for node in (program.body, *ir.walk(program.body.body)):
            for region in node.regions:
                region[:] = [each for each in region if copied.keys().isdisjoint(each.results)]


def _replace_arguments(node: ir.Node, replacements: dict[ir.Value, ir.Value]) -> None:
    node.args = list(map(replacements.get, node.args, node.args))


def _hoist_declarations(program: ir.Program) -> None:
    """Moves thread identity and storage to the start, with one value for each identity and table."""
    first: dict[object, ir.Op] = {}
    replacements: dict[ir.Value, ir.Value] = {}

    def visit(region: ir.Region) -> None:
        kept = []
        for node in region:
            _replace_arguments(node, replacements)
            for inner in node.regions:
                visit(inner)
            if not (isinstance(node, ir.Op) and node.code in REMOVABLE and not node.args):
                kept.append(node)
                continue
            keys = {
                Opcode.TABLE: id(node.attribute),
                **dict.fromkeys(IDENTITIES, (node.code, node.attribute)),
            }
            replacements[node.results[0]] = first.setdefault(keys.get(node.code, node), node).results[0]
        region[:] = kept

    visit(program.body.body)
    program.body.body[:0] = first.values()


def _forward_unchanging(program: ir.Program) -> bool:
    """Replaces each carried value or result that always equals one value from outside its construct."""
    flows = sources(program)
    replacements: dict[ir.Value, ir.Value] = {}
    depth: dict[ir.Value, int] = {}

    def resolve(value: ir.Value) -> ir.Value:
        while value in replacements:
            value = replacements[value]
        return value

    def visit(region: ir.Region, level: int) -> None:
        for node in region:
            if node.regions:
                depth.update(dict.fromkeys(ir.definitions(node), level + 1))
                for inner in node.regions:
                    visit(inner, level + 1)
                for receiver in ir.definitions(node):
                    incoming = dict.fromkeys(flows.get(receiver, ()))  # Most jumps pass the same few values.
                    others = [v for v in map(resolve, incoming) if v is not receiver]
                    if (
                        others
                        and depth.get(others[0], 0) <= level
                        and all(same(v, others[0]) for v in others)
                    ):
                        replacements[receiver] = others[0]
            depth.update(dict.fromkeys(node.results, level))

    visit(program.body.body, 0)
    if replacements:
        resolved = {value: resolve(value) for value in replacements}
        for node in ir.walk(program.body.body):
            _replace_arguments(node, resolved)
        remove_unused(program)
    return bool(replacements)


def remove_unused(program: ir.Program) -> None:
    """Dead-code elimination: removes unused operations, results and carried values."""
    needs = sources(program)
    pending: list[ir.Value] = []
    for node in ir.walk(program.body.body):
        if isinstance(node, ir.Op) and node.code in REMOVABLE:
            needs.update(dict.fromkeys(node.results, node.args))
        elif type(node) not in (ir.Jump, ir.Loop):
            pending += node.args[:3] if isinstance(node, ir.For) else node.args
    _sweep(program.body.body, closure(pending, needs), {program.body: []})


def _sweep(region: ir.Region, used: set[ir.Value], kept: dict[ir.Node, list[bool]]) -> None:
    region[:] = [
        node
        for node in region
        if not (isinstance(node, ir.Op) and node.code in REMOVABLE and used.isdisjoint(node.results))
    ]
    for node in region:
        if isinstance(node, ir.Jump):
            node.args = list(itertools.compress(node.args, kept[node.target]))
        elif isinstance(node, ir.Construct):
            keep = kept[node] = [value in used for value in ir.receivers(node)]
            node.results = list(itertools.compress(node.results, keep))
            if isinstance(node, ir.AnyLoop):
                node.carried = list(itertools.compress(node.carried, keep))
                node.args = list(itertools.compress(node.args, [True] * (len(node.args) - len(keep)) + keep))
            for inner in node.regions:
                _sweep(inner, used, kept)
