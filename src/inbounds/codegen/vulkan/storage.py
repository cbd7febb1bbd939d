"""Decides which SPIR-V variable each shared or local pointer points into, and which arrays are read-only.

SPIR-V's variables have types, and pointers into them cannot be merged. So a shared or local pointer is a byte
offset into a *segment*, which holds all the arrays that may meet in one pointer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from inbounds.checks.access import padded
from inbounds.codegen.vulkan.rewriter import Read, Variable, Write
from inbounds.ir import dataflow, ops
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, Type

Holder = ir.Value | Variable


def size_of(type: Type) -> int:
    return 8 if isinstance(type, Pointer) else type.itemsize


@dataclass(eq=False)
class Segment:
    """Memory that some pointers may share. Only shared and local segments have sizes."""

    space: Pointer
    address: int = 0
    """What ADDRESS adds to an offset, so that no two segments seem to overlap."""
    size: int = 0
    is_read_only: bool = True
    widths: set[int] = field(default_factory=set)
    """The sizes of the accesses."""
    atomic_widths: set[int] = field(default_factory=set)


class Storage:
    """The segments of one function. With `joins_shared`, all shared arrays are in one."""

    def __init__(self, program: ir.Program, read_only: frozenset[ir.Parameter], joins_shared: bool) -> None:
        self.parents: dict[Holder, Holder] = {}
        self.segments: dict[Holder, Segment] = {}
        self.offsets: dict[ir.Op, int] = {}
        nodes = list(ir.walk(program.body.body))
        for receiver, sources in dataflow.sources(program).items():
            self.join([receiver, *sources])
        for node in nodes:
            if isinstance(node, Read | Write):
                self.join([node.variable, *node.args, *node.results])
            elif isinstance(node, ir.Op) and node.code in (Opcode.ELEMENT, Opcode.SELECT):
                self.join([*node.args, *node.results])
        if joins_shared:
            self.join(op.results[0] for op in program.ops({Opcode.SHARED}))
        for node in nodes:
            for arg in node.args:
                if isinstance(arg, ir.Parameter) and arg.type is Pointer.GLOBAL and arg not in read_only:
                    self.of(arg).is_read_only = False
            if isinstance(node, ir.Op):
                self.record(node)
        address = 0
        for segment in self.segments.values():
            segment.address, address = address, address + segment.size

    @property
    def shared_bytes(self) -> int:
        return sum(segment.size for segment in self.segments.values() if segment.space is Pointer.SHARED)

    def root(self, holder: Holder) -> Holder:
        while (parent := self.parents.get(holder, holder)) is not holder:
            self.parents[holder] = holder = self.parents.get(parent, parent)
        return holder

    def join(self, holders: Iterable[Holder]) -> None:
        roots = [self.root(holder) for holder in holders if isinstance(holder.type, Pointer)]
        self.parents.update(dict.fromkeys(roots, roots[0]) if roots else {})

    def of(self, pointer: ir.Value) -> Segment:
        if (root := self.root(pointer)) not in self.segments:
            self.segments[root] = Segment(pointer.type, is_read_only=pointer.type is Pointer.GLOBAL)
        return self.segments[root]

    def record(self, op: ir.Op) -> None:
        if op.code in (Opcode.SHARED, Opcode.LOCAL):
            segment = self.of(op.results[0])
            self.offsets[op] = segment.size
            segment.size += padded(op.attribute)
        elif op.code in ops.ATOMICS:
            self.of(op.args[0]).atomic_widths.add(size_of((op.results or op.args[1:])[0].type))
        elif op.code in (Opcode.LOAD, Opcode.STORE):
            self.of(op.args[0]).widths.add(sum(size_of(value.type) for value in op.results or op.args[1:]))
            if op.results and op.results[0].type is Pointer.GLOBAL:
                self.of(op.results[0]).is_read_only = False
