"""Matrix products of f32 and f64 in full precision, as a register-blocked loop of fused multiply-adds.

Each thread sums a block of the result. It reads its rows and columns of the factors from shared memory, in
vectors, so that every loaded element serves a whole row or column of that block. Each sum runs along the
inner axis in order, so all devices and block sizes give the same bits.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, threads
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import VECTOR_BYTES, Bit, MatmulOperand, MatmulSpec, Shape, TileLayout, bits_of
from inbounds.ir.types import i32


def result_layout(shape: Shape, count: int, factors: Sequence[MatmulOperand]) -> TileLayout:
    """A layout that gives each of `count` threads a nearly square block, read without bank conflicts.

    Where a factor is contiguous along its outer axis, a thread takes a vector of it. Otherwise neighbouring
    threads take neighbouring stored rows, which the swizzle puts in different banks.
    """
    rows, columns, thread_bits = (len(bits_of(extent)) for extent in (*shape, count))
    own = max(rows + columns - thread_bits, 0)
    own_columns = min(max(own // 2, min(own, 2), own - rows), columns)
    owners: list[Bit | None] = []
    for axis, total, kept in (1, columns, own_columns), (0, rows, own - own_columns):
        first = min(kept, len(bits_of(_outer_run(factors[axis]))))
        owners += [(axis, first + bit) for bit in range(total - kept)]
    return TileLayout(shape, (*owners, *[None] * thread_bits)[:thread_bits])


def _outer_run(factor: MatmulOperand) -> int:
    """How many elements along a factor's outer axis one load can read."""
    return 1 if factor.is_outer_major else VECTOR_BYTES // factor.matrix.type.itemsize


def multiply(
    cx: Context, product: MatmulSpec, pointers: Sequence[ir.Value], sums: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """Adds the thread's elements of a product to `sums`."""
    depth = min(VECTOR_BYTES // product.a.matrix.type.itemsize, product.inner)

    def add_products(first: ir.Value, sums: Sequence[ir.Value]) -> Sequence[ir.Value]:
        left, right = (
            _elements(cx, product, axis, pointer, cx.cast(first, i32), depth)
            for axis, pointer in enumerate(pointers)
        )
        for k in range(depth):
            sums = [
                cx.op(Opcode.FMA, left[row, k], right[column, k], total)
                for (row, column), total in zip(product.result.offsets, sums, strict=True)
            ]
        return sums

    threads.require_uniform(cx)
    return branches.fold(cx, (0, product.inner, depth), sums, add_products)


def _elements(
    cx: Context, product: MatmulSpec, axis: int, pointer: ir.Value, first: ir.Value, depth: int
) -> dict[tuple[int, int], ir.Value]:
    """Loads the thread's part of a factor, for `depth` steps from `first`. The keys are (outer, step)."""
    factor, outers = ((product.a, product.rows), (product.b, product.columns))[axis]
    by_thread = product.result.steps(lambda *at: factor.place(at[axis], 0))
    by_step = [factor.place(0, 1 << bit) if 1 << bit >= depth else 0 for bit in bits_of(product.inner)]
    own = cx.op(Opcode.XOR, threads.xor_steps(cx, by_thread), threads.xor_steps(cx, by_step, first))
    # The bits of an offset that `own` never has are added, so that they become part of the instruction.
    varying, byte = functools.reduce(operator.or_, by_thread + by_step), threads.int32(1)
    base = functools.cache(lambda bits: memory.advance(cx, pointer, cx.op(Opcode.XOR, own, bits), byte))

    if factor.is_outer_major:
        keys, run = [(outer, k) for outer in outers for k in range(depth)], depth
    else:
        keys = [(outer, k) for k in range(depth) for outer in outers]
        run = min(_outer_run(factor), len(outers))
    values: list[ir.Value] = []
    for offset in (factor.place(*key) for key in keys[::run]):
        place = memory.advance(cx, base(offset & varying), threads.int32(offset & ~varying), byte)
        values += cx.emit(Opcode.LOAD, [place], [factor.matrix.type] * run)
    return dict(zip(keys, values, strict=True))
