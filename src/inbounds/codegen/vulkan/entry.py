"""Gives a kernel the form of a compute shader: parameters that are words, and workgroups with one axis."""

from __future__ import annotations

import dataclasses
import functools
import math

from inbounds.checks.host_floats import HostFloats
from inbounds.codegen.vulkan import header
from inbounds.codegen.vulkan.faults import RecordedFaults
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, Pointer, Scalar, boolean, f32, i32, i64, u32, u64


class Entry(RecordedFaults):
    """Under `forall`, each thread takes `items` indices, which lie FORALL_BLOCK apart."""

    def __init__(self, original: ir.Program, items: int) -> None:
        super().__init__(original)
        self.items, self.host_floats = items, HostFloats(original)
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

    def forall(self) -> None:
        type, body = self.shape[0].type, self.original.body
        total = functools.reduce(functools.partial(self.op, Opcode.MUL), self.shape)
        start = self.op(Opcode.MUL, self.cast(header.block_id(self, 0), type), ir.FORALL_BLOCK * self.items)
        first = self.op(Opcode.ADD, start, self.cast(self.position(Opcode.THREAD_ID), type))

        def item(number: ir.Value) -> ir.Value:
            distance = self.op(Opcode.MUL, self.cast(number, type), ir.FORALL_BLOCK)
            return self.op(Opcode.ADD, first, distance, attribute=PROVED)

        def run(index: ir.Value) -> None:
            with self.when(self.op(Opcode.LT, index, total)) as self.targets[body]:
                self.index, self.coordinates = index, self.locate(index)
                self.nodes(body.body)

        if self.items == 1:
            return run(first)
        indices = [item(ir.Const(i32, number)) for number in range(self.items)]
        with self.when(self.op(Opcode.LT, indices[-1], total)):
            self.interleave(indices)
            self.jump(self.exit)
        with self.counting(self.items) as loop:
            run(item(loop.index))
            self.jump(loop)

    def interleave(self, indices: list[ir.Value]) -> None:
        """Runs each node for all of a thread's items in turn, so that their loads overlap."""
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
