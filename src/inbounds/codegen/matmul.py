"""A thread's part of a matrix product in scalar arithmetic, for targets without tensor cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from inbounds.codegen.arithmetic import Arithmetic
from inbounds.codegen.writer import FunctionBuilder, Operand, scalar_type, word
from inbounds.ir.tiles import MatmulOperand, MatmulSpec, bits_of
from inbounds.ir.types import f32

TF32_BITS = -1 << 13


def xor_steps(f: FunctionBuilder, number: Operand, steps: Sequence[int]) -> Operand:
    """The exclusive or of the steps whose bits are set in `number`."""
    total = word(0, number.type)
    for bit, step in enumerate(steps):
        if step:
            total = f.binary(
                "xor", total, f.binary("mul", f.binary("and", f.binary("lshr", number, bit), 1), step)
            )
    return total


def multiply(
    arithmetic: Arithmetic,
    table: Callable[[np.ndarray], Operand],
    product: MatmulSpec,
    args: Sequence[Operand],
) -> list[Operand]:
    """Emits a MATMUL. Each sum adds exact products in order, so it rounds as the interpreter's does."""
    f, (a, b, thread, *sums) = arithmetic.f, args
    rows, columns, result, cell_type = product.rows, product.columns, product.result, sums[0].type
    add, times = ("fadd", "fmul") if product.sum_type is f32 else ("add", "mul")
    cells = f.allocate(f"[{len(sums)} x {cell_type}]")
    for position, value in enumerate(sums):
        f.store(value, f.offset(cells, position, cell_type))

    def element(factor: MatmulOperand, matrix: Operand, place: Operand) -> Operand:
        type = factor.matrix.type
        value = f.let(scalar_type(type), f"freeze {f.load(scalar_type(type), f.offset(matrix, place))}")
        if type is f32:
            return f.from_bits(f.binary("and", f.to_bits(value, "i32"), TF32_BITS), "float")
        return f.resize(value, "i32", type.is_signed) if type.is_integer else arithmetic.widen(value, type)

    def along(factor: MatmulOperand, k: Operand) -> Operand:
        return xor_steps(f, k, [factor.place(0, 1 << bit) for bit in bits_of(product.inner)])

    own_a = xor_steps(f, thread, result.steps(lambda row, _: product.a.place(row, 0)))
    own_b = xor_steps(f, thread, result.steps(lambda _, column: product.b.place(column, 0)))
    places = table(np.array([product.b.place(column, 0) for column in columns], np.int32))
    with f.counting(word(0, "i32"), product.inner) as k:
        at_a, at_b = f.binary("xor", own_a, along(product.a, k)), f.binary("xor", own_b, along(product.b, k))
        lefts = [element(product.a, a, f.binary("xor", at_a, product.a.place(row, 0))) for row in rows]
        with f.counting(word(0, "i32"), len(columns)) as j:
            right = element(product.b, b, f.binary("xor", at_b, f.load("i32", f.offset(places, j, "i32"))))
            for i, left in enumerate(lefts):
                cell = f.offset(cells, f.binary("add", j, i * len(columns)), cell_type)
                f.store(f.binary(add, f.load(cell_type, cell), f.binary(times, left, right)), cell)
    return [f.load(cell_type, f.offset(cells, position, cell_type)) for position in range(len(sums))]
