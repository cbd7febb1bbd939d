"""Gives a kernel the form of a compute shader: parameters that are words, and workgroups with one axis."""

from __future__ import annotations

import dataclasses
import functools
import math

from inbounds.checks.access import padded
from inbounds.checks.host_floats import HostFloats
from inbounds.codegen.gpu.vectorisation.vectoriser import VectorKernel
from inbounds.codegen.vulkan import header
from inbounds.codegen.vulkan.faults import RecordedFaults
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, Pointer, Scalar, boolean, f32, i32, i64, u32, u64

# A local array can stay in registers only if no loop indexes it, so a small one is cleared without a loop.
_MOST_UNROLLED = 32  # stores of 16 bytes


class Entry(RecordedFaults):
    """Under `forall`, a thread takes `vector`'s consecutive indices if that applies to the launch.

    Otherwise it takes indices that lie FORALL_BLOCK apart, and runs `interleaved` of them side by side.
    """

    def __init__(
        self,
        original: ir.Program,
        host_floats: HostFloats,
        interleaved: int = 1,
        vector: VectorKernel | None = None,
    ) -> None:
        super().__init__(original)
        self.host_floats, self.interleaved, self.vector = host_floats, interleaved, vector
        self.items = vector.width if vector else interleaved
        geometry = original.geometry
        self.threads = geometry.threads if isinstance(geometry, ir.Grid) else ir.FORALL_BLOCK
        self.words: list[ir.Parameter] = []
        self.coordinates: list[ir.Value] = []

    def program(self) -> ir.Program:
        original, geometry = self.original, self.original.geometry
        with self.scope() as self.exit:
            for parameter in original.parameters:
                self.receive(parameter)
            rank = geometry.rank if isinstance(geometry, ir.Forall) else 0
            self.reciprocals = [self.word(u64) for _ in range(rank - 1)]
            self.copies.update({value: self.word(value.type) for value in self.host_floats.passed})
            if isinstance(geometry, ir.Forall):
                self.shape = [
                    self.cast(extent, u32 if geometry.small else u64)
                    for extent in self.all(original.parameters[-rank:])
                ]
                self.forall()
            else:
                self.targets[original.body] = self.exit
                self.nodes(original.body.body)
        grid = ir.Grid((self.threads, 1, 1))
        return dataclasses.replace(original, geometry=grid, parameters=self.words, body=self.exit)

    def word(self, type: Scalar) -> ir.Value:
        """Adds a word, and gives the number in its low bits."""
        self.words.append(ir.Parameter(u64, f"word {len(self.words)}", ir.Role.SCALAR))
        if type is boolean:
            return self.op(Opcode.NE, self.op(Opcode.AND, self.cast(self.words[-1], u32), 1), 0)
        return self.reinterpret(self.cast(self.words[-1], UNSIGNED[type.itemsize]), type)

    def receive(self, parameter: ir.Parameter) -> None:
        type = parameter.type
        if isinstance(type, Pointer):
            self.words.append(parameter)
            return
        fits = parameter.bounds and parameter.bounds[1] < 2**31
        value = self.cast(self.word(f32 if type in NARROW_FLOATS else i32 if fits else type), type)
        self.copies[parameter] = value if parameter.fixed is None else ir.Const(type, parameter.fixed)

    def operation(self, op: ir.Op) -> None:
        if op.code in ops.IDENTITIES:
            self.copies[op.results[0]] = self.cast(self.identity(op.code, op.attribute), op.results[0].type)
        elif self.host_floats.computed.isdisjoint(op.results):
            super().operation(op)
        if op.code is Opcode.LOCAL:
            self.clear(self.get(op.results[0]), padded(op.attribute) // 16)

    def clear(self, pointer: ir.Value, count: int) -> None:
        """Zeroes a local array. Unwritten, an element could differ between a check and its access."""
        zeros = [ir.Const(u32, 0)] * 4
        if count <= _MOST_UNROLLED:
            for number in range(count):
                self.store(self.element(pointer, number, 16), *zeros)
        else:
            with self.counting(count) as loop:
                self.store(self.element(pointer, loop.index, 16), *zeros)
                self.jump(loop)

    def identity(self, code: Opcode, axis: int) -> ir.Value:
        geometry = self.original.geometry
        if isinstance(geometry, ir.Forall):
            return self.coordinates[axis]
        if code is Opcode.GRID_SIZE:
            return header.GRID[axis]
        if code is Opcode.BLOCK_ID:
            return header.block_id(self, axis)
        outer = self.op(Opcode.FLOORDIV, self.position(code), math.prod(geometry.block[:axis]))
        is_last = math.prod(geometry.block[axis + 1 :]) == 1
        return outer if is_last else self.op(Opcode.MOD, outer, geometry.block[axis])

    def copy_check(self, check: ir.AnyCheck) -> None:
        """A check in vectorised code reports its original's site, and its own lane's index."""
        if not (self.vector and self.index and check in self.vector.sources):
            return super().copy_check(check)
        first, (original, lane) = self.index, self.vector.sources[check]
        self.sites[check], self.index = self.sites[original], self.op(Opcode.ADD, first, lane)
        super().copy_check(check)
        self.index = first

    def forall(self) -> None:
        type = self.shape[0].type
        total = functools.reduce(functools.partial(self.op, Opcode.MUL), self.shape)
        start = self.op(Opcode.MUL, self.cast(header.block_id(self, 0), type), ir.FORALL_BLOCK * self.items)
        thread = self.cast(self.position(Opcode.THREAD_ID), type)
        first = self.op(Opcode.ADD, start, thread, attribute=PROVED)
        if self.items == 1:
            return self.run(self.original.body, first, total)
        if self.vector:
            self.nodes(self.vector.prelude)
            applies, end = (
                self.get(self.vector.applies),
                self.op(Opcode.ADD, start, ir.FORALL_BLOCK * self.items),
            )
            if len(self.shape) == 1:  # Rows hold whole vectors, but a single one need not.
                applies = self.op(Opcode.AND, applies, self.op(Opcode.LE, end, total))
            with self.when(applies):
                self.run(
                    self.vector.body,
                    self.op(Opcode.ADD, start, self.op(Opcode.MUL, thread, self.items)),
                    total,
                )
                self.jump(self.exit)
        with self.when(self.op(Opcode.LT, self.item(first, self.items - 1), total)):
            with self.counting(self.items // self.interleaved) as rounds:
                self.interleave(self.item(first, self.op(Opcode.MUL, rounds.index, self.interleaved)))
                self.jump(rounds)
            self.jump(self.exit)
        with self.counting(self.items) as loop:
            self.run(self.original.body, self.item(first, loop.index), total)
            self.jump(loop)

    def item(self, first: ir.Value, number: ir.Value | int) -> ir.Value:
        distance = self.cast(self.op(Opcode.MUL, number, ir.FORALL_BLOCK), first.type)
        return self.op(Opcode.ADD, first, distance, attribute=PROVED)

    def run(self, body: ir.Scope, index: ir.Value, total: ir.Value) -> None:
        with self.when(self.op(Opcode.LT, index, total)) as self.targets[body]:
            self.index, self.coordinates = index, self.locate(index)
            self.nodes(body.body)

    def interleave(self, first: ir.Value) -> None:
        """Runs each node for several items in turn, so that their loads overlap."""
        indices = [self.item(first, number) for number in range(self.interleaved)]
        states = [(dict(self.copies), index, self.locate(index)) for index in indices]
        for node in self.original.body.body[:-1]:
            for self.copies, self.index, self.coordinates in states:
                self.node(node)

    def locate(self, flat: ir.Value) -> list[ir.Value]:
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
        return [self.cast(coordinate, i64) for coordinate in (flat, *inner)]
