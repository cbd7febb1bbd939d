"""Gives a kernel the form of a compute shader: parameters that are words, and workgroups with one axis."""

from __future__ import annotations

import dataclasses
import math

from inbounds.checks.access import padded
from inbounds.checks.host_floats import HostFloats
from inbounds.codegen.vulkan import header
from inbounds.codegen.vulkan.faults import RecordedFaults
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import NARROW_FLOATS, UNSIGNED, Pointer, Scalar, boolean, f32, i32, u32, u64

# A local array can stay in registers only if no loop indexes it, so a small one is cleared without a loop.
_MOST_UNROLLED = 32  # stores of 16 bytes


class Entry(RecordedFaults):
    """The pass for a grid, and the base of that for `forall`."""

    def __init__(self, original: ir.Program, host_floats: HostFloats) -> None:
        super().__init__(original)
        self.host_floats = host_floats
        self.words: list[ir.Parameter] = []
        self.items = 1
        """How many indices of a `forall` each thread takes."""

    @property
    def block(self) -> tuple[int, int, int]:
        assert isinstance(self.original.geometry, ir.Grid)
        return self.original.geometry.block

    def program(self) -> ir.Program:
        with self.scope() as self.exit:
            self.receive_parameters()
            self.copies.update({value: self.word(value.type) for value in self.host_floats.passed})
            self.body()
        grid = ir.Grid((math.prod(self.block), 1, 1))
        return dataclasses.replace(self.original, geometry=grid, parameters=self.words, body=self.exit)

    def receive_parameters(self) -> None:
        for parameter in self.original.parameters:
            self.receive(parameter)

    def body(self) -> None:
        self.targets[self.original.body] = self.exit
        self.nodes(self.original.body.body)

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
        if code is Opcode.GRID_SIZE:
            return header.GRID[axis]
        if code is Opcode.BLOCK_ID:
            return header.block_id(self, axis)
        outer = self.op(Opcode.FLOORDIV, self.position(code), math.prod(self.block[:axis]))
        is_last = math.prod(self.block[axis + 1 :]) == 1
        return outer if is_last else self.op(Opcode.MOD, outer, self.block[axis])
