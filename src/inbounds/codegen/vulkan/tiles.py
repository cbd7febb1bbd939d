"""Rewrites the operations of tiles as plain loads, stores and arithmetic, without tensor cores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from inbounds.codegen.vulkan.rewriter import UNFUSED, Rewriter
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import MatmulOperand, MatmulSpec, bits_of
from inbounds.ir.types import Scalar, f32, i32, u32

OPERATIONS = ops.COPIES | {Opcode.MATMUL}
_TF32_BITS = -1 << 13


class PlainTiles(Rewriter):
    def operation(self, op: ir.Op) -> None:
        if op.code is Opcode.MATMUL:
            self.received(op.results, self.multiply(op.attribute, *self.all(op.args)))
        elif op.code is Opcode.COPY:
            self.copy(*self.all(op.args))
        elif op.code not in ops.COPIES:  # Copies are synchronous, so there is nothing to wait for.
            super().operation(op)

    def copy(self, target: ir.Value, source: ir.Value, is_wanted: ir.Value) -> None:
        with self.scope(*[u32] * 4) as piece:
            with self.when(is_wanted):
                self.jump(piece, *self.emit(Opcode.LOAD, [source], [u32] * 4))
            self.jump(piece, *[ir.Const(u32, 0)] * 4)
        self.store(target, *piece.results)

    def multiply(
        self, product: MatmulSpec, a: ir.Value, b: ir.Value, thread: ir.Value, *sums: ir.Value
    ) -> list[ir.Value]:
        """A thread's part of a product. Each step adds an outer product to sums that stay in registers."""
        own_a = self.xor_steps(thread, product.result.steps(lambda row, _: product.a.place(row, 0)))
        own_b = self.xor_steps(thread, product.result.steps(lambda _, column: product.b.place(column, 0)))
        with self.counting(product.inner, *sums) as loop:

            def factors(
                matrix: ir.Value, operand: MatmulOperand, own: ir.Value, outer: list[int]
            ) -> list[ir.Value]:
                steps = [operand.place(0, 1 << bit) for bit in bits_of(product.inner)]
                first = self.op(Opcode.XOR, own, self.xor_steps(loop.index, steps))
                places = (self.op(Opcode.XOR, first, operand.place(at, 0)) for at in outer)
                return [self.factor(self.element(matrix, at), operand, sums[0].type) for at in places]

            pairs = itertools.product(
                factors(a, product.a, own_a, product.rows), factors(b, product.b, own_b, product.columns)
            )
            self.jump(loop, *(self.add(*pair, sum) for pair, sum in zip(pairs, loop.carried, strict=True)))
        return loop.results

    def factor(self, pointer: ir.Value, operand: MatmulOperand, type: Scalar) -> ir.Value:
        if operand.matrix.type is f32:
            return self.reinterpret(self.op(Opcode.AND, self.load(pointer, i32), _TF32_BITS), f32)
        return self.cast(self.load(pointer, operand.matrix.type), type)

    def add(self, left: ir.Value, right: ir.Value, sum: ir.Value) -> ir.Value:
        if sum.type.is_float:  # The product is exact, so fusing changes nothing.
            return self.op(Opcode.FMA, left, right, sum, attribute=UNFUSED)
        return self.op(Opcode.ADD, self.op(Opcode.MUL, left, right), sum)

    def xor_steps(self, number: ir.Value, steps: Sequence[int]) -> ir.Value:
        """The exclusive or of the steps whose bits are set in `number`."""
        total: ir.Value = ir.Const(number.type, 0)
        for bit, step in enumerate(steps):
            if step:
                is_set = self.op(Opcode.AND, self.op(Opcode.SHR, number, bit), 1)
                total = self.op(Opcode.XOR, total, self.op(Opcode.MUL, is_set, step))
        return total
