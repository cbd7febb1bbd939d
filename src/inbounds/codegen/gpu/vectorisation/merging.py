"""Joins accesses of neighbouring elements into wide ones.

A joined load takes the place of the first of its parts, and a joined write that of the last. No part moves
past a check, a branch, or an access that may touch the same memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from inbounds.codegen.gpu.vectorisation.forms import WIDEST, require
from inbounds.codegen.gpu.vectorisation.lanes import Lanes
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.builder import Builder
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, Scalar, boolean, i32, i64, u8

_SIZES = (WIDEST, 8, 4)


@dataclass(eq=False)
class _Run:
    """Accesses of one kind, at known distances from each other, that may all be made at one place."""

    is_unchanging: bool
    members: list[ir.Op] = field(default_factory=list)
    elements: dict[int, list[ir.Value]] = field(default_factory=dict)
    """By offset, the values that are loaded from an element, or the one that is written to it."""

    @property
    def is_load(self) -> bool:
        return self.members[0].code is Opcode.LOAD


class Merger:
    """Rewrites the lanes' code in place, and adds the alignment that it needs to their assumptions."""

    def __init__(self, lanes: Lanes, wide_atomics: Callable[[Scalar], bool]) -> None:
        self.lanes, self.forms, self.wide_atomics = lanes, lanes.forms, wide_atomics
        self.accesses: dict[ir.Node, set[ir.Node]] = {}
        """For each access of the original, those that now do its work."""
        self.joined = 0  # How many accesses are wider than their parts.
        self.replacements: dict[ir.Value, ir.Value] = {}

    def merge(self, region: ir.Region) -> None:
        runs, merged = self.runs(region), list[ir.Node]()
        for node in region:
            if (run := runs.get(node)) is None:
                node.args = [self.replacements.get(arg, arg) for arg in node.args]
                merged.append(node)
                for inner in node.regions:
                    self.merge(inner)
            elif node is run.members[0 if run.is_load else -1]:
                self.emit(Builder(merged, node.where), run, node)
        region[:] = merged

    def runs(self, region: ir.Region) -> dict[ir.Node, _Run]:
        found: dict[ir.Node, _Run] = {}
        open: dict[Hashable, _Run] = {}
        for node in region:
            if not isinstance(node, ir.Op):
                open = {}
            elif node.code not in ops.PURE:
                original, address = self.lanes.sources[node][0], self.forms.address(node.args[0])
                is_load, values = node.code is Opcode.LOAD, _values(node)
                key: Hashable = node.code, values[0].type, address.base, node.attribute
                if isinstance(values[0].type, Pointer) or (is_load and node.attribute):
                    continue  # It reads a list's descriptor, which nothing writes.
                is_unchanging = is_load and self.lanes.is_unchanging(original.args[0])
                offsets = [address.offset + n * values[0].type.itemsize for n in range(len(values))]
                if not is_load and key in open and not open[key].elements.keys().isdisjoint(offsets):
                    del open[key]
                if not is_unchanging:
                    open = {
                        k: r
                        for k, r in open.items()
                        if k == key or r.is_unchanging or (is_load and r.is_load)
                    }
                run = found[node] = open.setdefault(key, _Run(is_unchanging))
                run.members.append(node)
                for offset, value in zip(offsets, values, strict=True):
                    run.elements.setdefault(offset, []).append(value)
        return found

    def pieces(self, run: _Run) -> Iterator[range]:
        """Cuts a run's elements into the offsets of aligned accesses that have no gaps."""
        first, type = run.members[0], _values(run.members[0])[0].type
        address, done = self.forms.address(first.args[0]), min(run.elements)
        sizes = _SIZES if first.code is not Opcode.ATOMIC or self.wide_atomics(type) else ()
        for offset in sorted(run.elements):
            if offset < done:
                continue
            piece = range(offset, offset + type.itemsize, type.itemsize)
            for size in sizes:
                wide = range(offset, offset + size, type.itemsize)
                is_whole = len(wide) > 1 and offset % size == 0 and all(each in run.elements for each in wide)
                if is_whole and (needed := self.forms.aligned(address, size)) is not None:
                    require(self.lanes.multiples, needed)
                    piece = wide
                    break
            done = piece.stop
            yield piece

    def emit(self, builder: Builder, run: _Run, anchor: ir.Node) -> None:
        assert isinstance(anchor, ir.Op)
        pointer, type = self.replacements.get(anchor.args[0], anchor.args[0]), _values(anchor)[0].type
        held = u8 if type is boolean else type
        start, made = self.forms.address(anchor.args[0]).offset, dict[int, ir.Node]()
        for piece in self.pieces(run):
            place = builder.op(Opcode.ELEMENT, pointer, ir.Const(i64, piece.start - start), ir.Const(i64, 1))
            if run.is_load:
                loaded = builder.emit(Opcode.LOAD, [place], [held] * len(piece))
                made.update(dict.fromkeys(piece, builder.region[-1]))
                for offset, value in zip(piece, loaded, strict=True):
                    own = builder.op(Opcode.NE, builder.cast(value, i32), 0) if type is boolean else value
                    self.replacements.update(dict.fromkeys(run.elements[offset], own))
            else:
                values = (run.elements[offset][0] for offset in piece)
                stored = [builder.cast(self.replacements.get(value, value), held) for value in values]
                builder.emit(anchor.code, [place, *stored], [], anchor.attribute)
                made.update(dict.fromkeys(piece, builder.region[-1]))
            self.joined += len(piece) > len(_values(anchor))
        for member in run.members:
            original, offset = self.lanes.sources[member][0], self.forms.address(member.args[0]).offset
            parts = (made[offset + n * type.itemsize] for n in range(len(_values(member))))
            self.accesses.setdefault(original, set()).update(parts)


def _values(access: ir.Op) -> list[ir.Value]:
    return access.results if access.code is Opcode.LOAD else access.args[1:]
