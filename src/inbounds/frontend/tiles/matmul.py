"""Matrix products of tiles. Their operands are read from shared memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import (
    elementwise,
    exact_matmul,
    padding,
    reductions,
    registers,
    shapes,
    shared_memory,
    threads,
)
from inbounds.frontend.tiles.values import RegisterTile, SharedTile
from inbounds.frontend.values import AnyTile, FloatKind, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import MatmulOperand, MatmulSpec, Shape, SwizzledMatrix, mma_layout
from inbounds.ir.types import Pointer, Scalar, bf16, boolean, f16, f32, f64

_LEAST = 16  # The elements along each axis that the tensor cores need.


def require_stageable(cx: Context, shape: Shape, type: Scalar) -> None:
    if len(shape) != 2 or shape[0] < 8 or shape[1] * type.itemsize < 32 or type is boolean:
        cx.fail(f"a tile in shared memory has at least 8 rows of 32 bytes of numbers, not {shape} of {type}")


def keep_in_shared(tile: AnyTile, cx: Context) -> SharedTile:
    """Implements `tile.shared()`. The copy has storage of its own, valid until this line runs again."""
    tile = _typed(cx, tile)
    require_stageable(cx, tile.shape, tile.type)
    nbytes = SwizzledMatrix(tile.shape[0], tile.shape[1], tile.type).nbytes
    own = registers.to_registers(cx, tile)
    target = shared_memory.tile_at(
        cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=nbytes), tile.shape, tile.type
    )
    cx.emit(Opcode.BARRIER)
    shared_memory.store(cx, own, target)
    shared_memory.publish(cx)
    return dataclasses.replace(target, extents=tile.extents, validity=tile.validity)


def _typed(cx: Context, tile: Any, other: Any = None) -> Any:
    """Gives a weak tile a type for a product: f64 beside f64, and otherwise f32.

    Scaled 16-bit data takes the type of a 16-bit operand.
    """
    if not (isinstance(tile, AnyTile) and tile.kind):
        return tile
    followed = (f16, bf16, f64) if tile.kind is FloatKind.HALF else (f64,)
    follows = isinstance(other, AnyTile) and not other.kind and other.type in followed
    return elementwise.converted(cx, tile, other.type if follows else f32)


def multiply(cx: Context, a: Any, b: Any, accumulator: Any = None, precision: Any = "ieee") -> RegisterTile:
    """Implements `ib.matmul` and the operator `@`."""
    if not all(isinstance(each, AnyTile) and len(each.shape) == 2 for each in (a, b)):
        cx.fail(f"a matrix product takes two 2-d tiles, not {describe(a)} and {describe(b)}")
    if not isinstance(precision, str) or precision not in ("ieee", "tf32"):
        cx.fail(f'the precision must be "ieee" or "tf32", not {describe(precision)}')
    a, b = _typed(cx, a, b), _typed(cx, b, a)
    if a.type is not b.type or a.type not in (f16, bf16, f32, f64):
        cx.fail(f"the factors must both be f16, bf16, f32 or f64, not {a.type} and {b.type}; cast them")
    if a.shape[1] != b.shape[0]:
        cx.fail(f"the factors must be (m, k) and (k, n), not {a.shape} and {b.shape}")
    is_exact = a.type is f64 or (a.type is f32 and precision == "ieee")
    if not is_exact and min(*a.shape, *b.shape) < _LEAST:
        cx.fail(
            f"the tensor cores need extents that are all at least {_LEAST}, not {a.shape} and {b.shape}; "
            "a product of f32 in full precision takes any"
        )
    shape, type = threads.as_shape(cx, (a.shape[0], b.shape[1])), numbers.working(a.type)
    zeros = registers.splat(shape, ir.Const(type, 0))
    start = zeros if accumulator is None else _typed(cx, accumulator, zeros)
    if (
        not (isinstance(start, AnyTile) and start.type is type)
        or shapes.broadcast(cx, [start.shape, shape]) != shape
    ):
        cx.fail(f"the accumulator must be a tile of {type} of shape {shape}, not {describe(start)}")
    start, count = shapes.of_rank(cx, start, 2), threads.count(cx)

    stored = [_orientation(cx, side, tile, is_exact) for side, tile in enumerate((a, b))]
    factors = [
        MatmulOperand(shared_memory.matrix_for(tile.shape, tile.type, is_turned), is_turned == side)
        for side, (tile, is_turned) in enumerate(stored)
    ]
    layout = exact_matmul.result_layout(shape, count, factors) if is_exact else mma_layout(shape, count)
    spec = MatmulSpec(factors[0], factors[1], a.shape[1], layout)
    sums = registers.broadcast_values(cx, start, layout)  # This may use the scratch memory, so it is first.
    pointers = _staged(cx, stored)
    if is_exact:
        results = exact_matmul.multiply(cx, spec, pointers, sums)
    else:
        results = cx.emit(Opcode.MATMUL, [*pointers, threads.number(cx), *sums], [f32] * len(sums), spec)
    rows, columns = (
        reductions.with_padding_of(cx, AnyTile(own, type), tile)
        for own, tile in (((shape[0], 1), a), ((1, shape[1]), b))
    )
    product = padding.inherited(cx, registers.from_values(layout, results), [rows, columns])
    return padding.inherited(cx, product, [product, start])


def _orientation(cx: Context, side: int, tile: AnyTile, is_exact: bool) -> tuple[AnyTile, bool]:
    """A factor, in registers if it has yet to be stored, and whether shared memory holds its transpose.

    Any product takes its factors either way round, except that tf32 needs the inner axis along the rows.
    """
    is_tf32 = tile.type is f32 and not is_exact
    if isinstance(tile, SharedTile) and (not is_tf32 or tile.is_transposed == side):
        return tile, tile.is_transposed
    own = registers.to_registers(cx, tile)
    is_down_columns = (own.layout.owners[0] or (1,))[0] == 0
    return own, bool(side) if is_tf32 else is_down_columns


def _staged(cx: Context, factors: Sequence[tuple[AnyTile, bool]]) -> list[ir.Value]:
    """The addresses of the factors in shared memory. It stores those that are in registers."""
    sizes = [
        shared_memory.matrix_for(tile.shape, tile.type, is_turned).nbytes * isinstance(tile, RegisterTile)
        for tile, is_turned in factors
    ]
    pointers = [tile.pointer for tile, _ in factors if isinstance(tile, SharedTile)]
    if any(sizes):
        free = shared_memory.scratch(cx, sum(sizes))
        for side, (tile, is_turned) in enumerate(factors):
            if isinstance(tile, RegisterTile):
                shared_memory.store(cx, tile, shared_memory.tile_at(free, tile.shape, tile.type, is_turned))
                pointers.insert(side, free)
                free = memory.advance(cx, free, threads.int32(sizes[side]), threads.int32(1))
        shared_memory.publish(cx)
    return pointers
