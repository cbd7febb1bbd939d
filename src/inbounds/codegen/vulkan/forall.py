"""Maps the indices of a `forall` to threads, each of which may take several *items*."""

from __future__ import annotations

import functools

from inbounds.checks.host_floats import HostFloats
from inbounds.codegen.gpu.coarsening import Coarsening
from inbounds.codegen.gpu.stencils import Stencil
from inbounds.codegen.gpu.vectorisation.vectoriser import VectorKernel
from inbounds.codegen.vulkan import header
from inbounds.codegen.vulkan.entry import Entry
from inbounds.ir import nodes as ir
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import u32, u64


class ForallEntry(Entry):
    """A thread's items are consecutive if `vector` applies to the launch, and a column in a stencil.

    Otherwise they lie FORALL_BLOCK apart. A thread near the end, which lacks some, takes them one by one.
    """

    def __init__(
        self,
        original: ir.Program,
        host_floats: HostFloats,
        coarsening: Coarsening,
        vector: VectorKernel | None = None,
    ) -> None:
        super().__init__(original, host_floats)
        self.coarsening, self.vector = coarsening, vector
        self.items = vector.width if vector else coarsening.items_per_thread
        self.coordinates: list[ir.Value] = []

    @property
    def block(self) -> tuple[int, int, int]:
        return ir.FORALL_BLOCK, 1, 1

    def receive_parameters(self) -> None:
        super().receive_parameters()
        geometry = self.original.geometry
        assert isinstance(geometry, ir.Forall)
        self.type = u32 if geometry.small else u64
        self.shape = [
            self.cast(self.get(extent), self.type) for extent in self.original.parameters[-geometry.rank :]
        ]
        self.total = functools.reduce(functools.partial(self.op, Opcode.MUL), self.shape)
        self.reciprocals = [self.word(u64) for _ in self.shape[1:]]

    def identity(self, code: Opcode, axis: int) -> ir.Value:
        return self.coordinates[axis]

    def copy_check(self, check: ir.AnyCheck) -> None:
        """A check in vectorised code reports its original's site, and its own lane's index."""
        if not (self.vector and self.index and check in self.vector.sources):
            return super().copy_check(check)
        first, (original, lane) = self.index, self.vector.sources[check]
        self.sites[check], self.index = self.sites[original], self.op(Opcode.ADD, first, lane)
        super().copy_check(check)
        self.index = first

    def advance(self, start: ir.Value, count: ir.Value | int, step: ir.Value | int) -> ir.Value:
        distance = self.cast(self.op(Opcode.MUL, count, step), self.type)
        return self.op(Opcode.ADD, start, distance, attribute=PROVED)

    def body(self) -> None:
        block, thread = (
            self.cast(value, self.type)
            for value in (header.block_id(self, 0), self.position(Opcode.THREAD_ID))
        )
        number = self.advance(thread, block, ir.FORALL_BLOCK)
        if self.items == 1:
            return self.run(self.original.body, number)
        if self.vector:
            self.as_vector(self.vector, block, number)
        if self.coarsening.stencil:
            self.as_column(self.coarsening.stencil, number)
            # The threads of a band of rows all come here or none does, and share its indices in runs.
            first, step = self.op(Opcode.MUL, number, self.items), 1
        else:
            first, step = self.advance(thread, block, ir.FORALL_BLOCK * self.items), ir.FORALL_BLOCK
            self.as_spread(first)
        with self.counting(self.items) as loop:
            self.run(self.original.body, self.advance(first, loop.index, step))
            self.jump(loop)

    def as_vector(self, vector: VectorKernel, block: ir.Value, number: ir.Value) -> None:
        self.nodes(vector.prelude)
        applies = self.get(vector.applies)
        if len(self.shape) == 1:  # Rows hold whole vectors, but a single one need not.
            end = self.op(Opcode.MUL, self.op(Opcode.ADD, block, 1), ir.FORALL_BLOCK * self.items)
            applies = self.op(Opcode.AND, applies, self.op(Opcode.LE, end, self.total))
        with self.when(applies):
            self.run(vector.body, self.op(Opcode.MUL, number, self.items))
            self.jump(self.exit)

    def as_column(self, stencil: Stencil, number: ir.Value) -> None:
        (band, column), (height, width) = self.split(number), self.shape
        rows = [self.advance(self.op(Opcode.MUL, band, self.items), row, 1) for row in range(self.items)]
        applies = self.op(Opcode.LT, rows[-1], height)
        self.nodes(stencil.prelude)
        for limit in self.all(stencil.limits):
            applies = self.op(Opcode.AND, applies, self.op(Opcode.LE, self.cast(rows[-1], limit.type), limit))
        with self.when(applies):
            self.interleave([(self.advance(column, row, width), [row, column]) for row in rows], stencil)
            self.jump(self.exit)

    def as_spread(self, first: ir.Value) -> None:
        count, last = self.coarsening.items_per_thread, self.advance(first, self.items - 1, ir.FORALL_BLOCK)
        with self.when(self.op(Opcode.LT, last, self.total)):
            with self.counting(self.items // count) as rounds:
                start = self.advance(first, rounds.index, count * ir.FORALL_BLOCK)
                indices = [self.advance(start, item, ir.FORALL_BLOCK) for item in range(count)]
                self.interleave([(index, self.split(index)) for index in indices], Stencil())
                self.jump(rounds)
            self.jump(self.exit)

    def run(self, body: ir.Scope, index: ir.Value) -> None:
        with self.when(self.op(Opcode.LT, index, self.total)) as self.targets[body]:
            self.index, self.coordinates = index, self.split(index)
            self.nodes(body.body)

    def interleave(self, items: list[tuple[ir.Value, list[ir.Value]]], stencil: Stencil) -> None:
        """Runs each node for all the items in turn, so that their loads overlap."""
        states = [(dict(self.copies), *item) for item in items]
        for node in self.original.body.body[:-1]:
            for number, (self.copies, self.index, self.coordinates) in enumerate(states):
                if (node, number) in stencil.rows:
                    _, (row, _) = items[stencil.rows[node, number]]
                    self.copies[node.results[0]] = self.cast(row, node.results[0].type)
                else:
                    self.node(node)

    def split(self, flat: ir.Value) -> list[ir.Value]:
        """The coordinates of a flat index."""
        inner: list[ir.Value] = []
        for extent, reciprocal in reversed(list(zip(self.shape[1:], self.reciprocals, strict=True))):
            if flat.type is u32:
                product = self.op(
                    Opcode.MUL, self.cast(flat, u64), self.cast(self.cast(reciprocal, u32), u64)
                )
                shift = self.op(Opcode.SHR, reciprocal, 32)
                outer = self.cast(self.op(Opcode.SHR, product, shift, attribute=PROVED), u32)
            else:
                outer = self.op(Opcode.FLOORDIV, flat, extent)
            inner.insert(0, self.op(Opcode.SUB, flat, self.op(Opcode.MUL, outer, extent)))
            flat = outer
        return [flat, *inner]
