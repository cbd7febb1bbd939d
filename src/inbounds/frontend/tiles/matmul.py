"""Matrix products of tiles. Their operands are read from shared memory."""

from __future__ import annotations

import dataclasses
from typing import Any

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import elementwise, padding, registers, shapes, shared_memory, threads
from inbounds.frontend.tiles.values import RegisterTile, SharedTile
from inbounds.frontend.values import AnyTile, FloatKind, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import MatmulOperand, MatmulSpec, Shape, SwizzledMatrix, mma_layout
from inbounds.ir.types import Pointer, Scalar, bf16, boolean, f16, f32

_LEAST = 16  # elements along each axis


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
    return dataclasses.replace(target, extents=tile.extents)


def _typed(cx: Context, tile: Any, other: Any = None) -> Any:
    """Gives a weak tile a type for a product: f32, or the other operand's type for scaled 16-bit data."""
    if not (isinstance(tile, AnyTile) and tile.kind):
        return tile
    follows = tile.kind is FloatKind.HALF and isinstance(other, AnyTile) and other.type in (f16, bf16)
    return elementwise.converted(cx, tile, other.type if follows else f32)


def multiply(cx: Context, a: Any, b: Any, accumulator: Any = None) -> RegisterTile:
    """Implements `ib.matmul` and the operator `@`."""
    if not all(isinstance(each, AnyTile) and len(each.shape) == 2 for each in (a, b)):
        cx.fail(f"a matrix product takes two 2-d tiles, not {describe(a)} and {describe(b)}")
    a, b, accumulator = _typed(cx, a, b), _typed(cx, b, a), _typed(cx, accumulator)
    if a.type is not b.type or a.type not in (f16, bf16, f32):
        cx.fail(f"the factors must both be f16, bf16 or f32, not {a.type} and {b.type}; cast them")
    if a.shape[1] != b.shape[0] or min(*a.shape, *b.shape) < _LEAST:
        cx.fail(f"the factors must be (m, k) and (k, n), all at least {_LEAST}, not {a.shape} and {b.shape}")
    shape = threads.as_shape(cx, (a.shape[0], b.shape[1]))
    start = registers.splat(shape, ir.Const(f32, 0)) if accumulator is None else accumulator
    if (
        not (isinstance(start, AnyTile) and start.type is f32)
        or shapes.broadcast(cx, [start.shape, shape]) != shape
    ):
        cx.fail(f"the accumulator must be a tile of f32 of shape {shape}, not {describe(start)}")
    layout = mma_layout(shape, threads.count(cx))
    start = shapes.of_rank(cx, start, 2)
    sums = registers.broadcast_values(cx, start, layout)

    left, right = _staged(cx, a, b)
    factors = (
        MatmulOperand(left.matrix, not left.is_transposed),
        MatmulOperand(right.matrix, right.is_transposed),
    )
    arguments = [left.pointer, right.pointer, threads.number(cx), *sums]
    results = cx.emit(Opcode.MATMUL, arguments, [f32] * len(sums), MatmulSpec(*factors, a.shape[1], layout))
    product = dataclasses.replace(
        registers.from_values(layout, results), extents=(padding.along(a, 0), padding.along(b, 1))
    )
    return dataclasses.replace(product, extents=padding.combined([product, start]))


def _staged(cx: Context, a: AnyTile, b: AnyTile) -> list[SharedTile]:
    """Puts both operands in shared memory, unless they are there in a usable orientation.

    The tensor cores take 16-bit operands either way round, but f32 only with the inner axis along the rows.
    """
    factors: list[Any] = [a, b]
    pending: dict[int, tuple[RegisterTile, bool]] = {}
    for side, tile in enumerate(factors):
        if not (isinstance(tile, SharedTile) and (tile.type is not f32 or tile.is_transposed == side)):
            own = registers.to_registers(cx, tile)
            is_down_columns = (own.layout.owners[0] or (1,))[0] == 0
            pending[side] = own, bool(side) if tile.type is f32 else is_down_columns
    if pending:
        sizes = [SwizzledMatrix(own.shape[0], own.shape[1], own.type).nbytes for own, _ in pending.values()]
        pointer = shared_memory.scratch(cx, sum(sizes))
        for size, (side, (own, is_transposed)) in zip(sizes, pending.items(), strict=True):
            factors[side] = shared_memory.tile_at(pointer, own.shape, own.type, is_transposed)
            shared_memory.store(cx, own, factors[side])
            pointer = memory.advance(cx, pointer, threads.int32(size), threads.int32(1))
        shared_memory.publish(cx)
    return factors
