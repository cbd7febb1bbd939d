"""Matrix products of tiles. Their operands are read from shared memory."""

from __future__ import annotations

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
    staging,
    threads,
)
from inbounds.frontend.tiles.values import RegisterTile, SharedTile
from inbounds.frontend.values import AnyTile, FloatKind, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, MatmulOperand, MatmulSpec, Shape, TileLayout, mma_layout
from inbounds.ir.types import Scalar, bf16, f8e4m3, f8e5m2, f16, f32, f64, i8, u8

_LEAST, _LEAST_INNER_BYTES = 16, 32  # what the tensor cores need along each axis, and along the inner one
_BYTE_FLOATS, _MOST_PROMOTED = (f8e4m3, f8e5m2), 64


def require_stageable(cx: Context, shape: Shape, type: Scalar) -> None:
    if not staging.fits(shape, type):
        cx.fail(
            "a tile in shared memory has one row, or at least 8 rows of 32 bytes of numbers, "
            f"not {shape} of {type}"
        )


def keep_in_shared(tile: AnyTile, cx: Context) -> SharedTile:
    """Implements `tile.shared()`. The copy has storage of its own, valid until this line runs again."""
    tile = _typed(cx, tile)
    require_stageable(cx, tile.shape, tile.type)
    request = staging.from_array(cx, tile) or staging.Request(registers.to_registers(cx, tile))
    return staging.stage(cx, [request])[0]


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
    if not isinstance(precision, str) or precision not in ("ieee", "tf32", "fast"):
        cx.fail(f'the precision must be "ieee", "tf32" or "fast", not {describe(precision)}')
    a, b = _typed(cx, a, b), _typed(cx, b, a)
    is_exact = a.type is f64 or (a.type is f32 and precision == "ieee")
    _require_factors(cx, a, b, is_exact)
    shape, type = threads.as_shape(cx, (a.shape[0], b.shape[1])), numbers.working(a.type)
    zeros = registers.splat(shape, ir.Const(type, 0))
    start = zeros if accumulator is None else _typed(cx, accumulator, zeros)
    if (
        not (isinstance(start, AnyTile) and start.type is type)
        or shapes.broadcast(cx, [start.shape, shape]) != shape
    ):
        cx.fail(f"the accumulator must be a tile of {type} of shape {shape}, not {describe(start)}")
    start, count = shapes.of_rank(cx, start, 2), threads.count(cx)

    requests = [_request(cx, side, tile, is_exact) for side, tile in enumerate((a, b))]
    factors = [
        MatmulOperand(shared_memory.matrix_for(tile.shape, tile.type, is_turned), is_turned == side)
        for side, (tile, is_turned) in enumerate(
            zip((a, b), (each.is_transposed for each in requests), strict=True)
        )
    ]
    layout = exact_matmul.result_layout(shape, count, factors) if is_exact else mma_layout(shape, count)
    spec = MatmulSpec(factors[0], factors[1], a.shape[1], layout)
    sums = registers.broadcast_values(cx, start, layout)  # This may use the scratch memory, so it is first.
    pointers = _staged(cx, spec, requests)
    if is_exact:
        results = exact_matmul.multiply(cx, spec, pointers, sums)
    elif a.type in _BYTE_FLOATS and precision != "fast":
        results = _promoted(cx, spec, pointers, sums)
    else:
        results = _on_tensor_cores(cx, spec, pointers, sums)
    rows, columns = (
        reductions.with_padding_of(cx, AnyTile(own, type), tile)
        for own, tile in (((shape[0], 1), a), ((1, shape[1]), b))
    )
    product = padding.inherited(cx, registers.from_values(layout, results), [rows, columns])
    return padding.inherited(cx, product, [product, start])


def _require_factors(cx: Context, a: AnyTile, b: AnyTile, is_exact: bool) -> None:
    is_one_type = a.type is b.type and a.type in (i8, u8, f16, bf16, f32, f64)
    if not (is_one_type or (a.type in _BYTE_FLOATS and b.type in _BYTE_FLOATS)):
        cx.fail(
            f"the factors must both be f16, bf16, f32 or f64, or i8, u8 or 8-bit floats, "
            f"not {a.type} and {b.type}; cast them"
        )
    if a.shape[1] != b.shape[0]:
        cx.fail(f"the factors must be (m, k) and (k, n), not {a.shape} and {b.shape}")
    if not is_exact and (
        min(*a.shape, *b.shape) < _LEAST or a.shape[1] * a.type.itemsize < _LEAST_INNER_BYTES
    ):
        cx.fail(
            f"the tensor cores need extents that are all at least {_LEAST}, and an inner one of "
            f"{_LEAST_INNER_BYTES} bytes, not {a.shape} and {b.shape}; "
            "a product of f32 in full precision takes any"
        )


def _request(cx: Context, side: int, tile: AnyTile, is_exact: bool) -> SharedTile | staging.Request:
    """A factor that is in shared memory already, or how to put it there.

    Either way round will do, except that tf32 and bytes need the inner axis along the rows.
    """
    is_either = is_exact or tile.type.itemsize == 2
    ready = tile if isinstance(tile, SharedTile) else staging.from_array(cx, tile)
    if ready and (is_either or ready.is_transposed == side):
        return ready
    own = registers.to_registers(cx, tile)
    is_down_columns = (own.layout.owners[0] or (1,))[0] == 0
    return staging.Request(own, is_down_columns if is_either else bool(side))


def _staged(
    cx: Context, product: MatmulSpec, factors: Sequence[SharedTile | staging.Request]
) -> list[ir.Value]:
    """The addresses of the factors in shared memory, where it puts those that are not there yet."""
    first, second = factors
    if isinstance(first, staging.Request) and isinstance(own := first.origin, RegisterTile):
        # The result of one product is laid out as the first factor of the next, if warps split only its rows.
        splits_rows = not any(owner and owner[0] for owner in product.result.owners[LANE_BITS:])
        if own.type.itemsize == 2 and splits_rows and own.layout.owners == product.result.owners:
            first = first._replace(words=list(registers.in_pairs(cx, own).values()))
    requests = [each for each in (first, second) if isinstance(each, staging.Request)]
    made = iter(staging.stage(cx, requests, in_scratch=True) if requests else ())
    return [(each if isinstance(each, SharedTile) else next(made)).pointer for each in (first, second)]


def _on_tensor_cores(
    cx: Context, product: MatmulSpec, pointers: Sequence[ir.Value], sums: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    return cx.emit(
        Opcode.MATMUL, [*pointers, threads.number(cx), *sums], [product.sum_type] * len(sums), product
    )


def _promoted(
    cx: Context, product: MatmulSpec, pointers: Sequence[ir.Value], sums: Sequence[ir.Value]
) -> Sequence[ir.Value]:
    """Adds a product of 8-bit floats to sums of f32, of which the tensor cores would keep too few digits.

    It is made from zero, in strips of columns that are narrow enough for a thread to hold beside the sums.
    """
    whole, (a, b) = product.result, pointers
    (rows, width), totals = whole.shape, dict(zip(whole.offsets, sums, strict=True))
    while len(sums) * width > _MOST_PROMOTED * whole.shape[1] and whole.mask(1) < width // 2 >= _LEAST:
        width //= 2
    strip = product._replace(result=TileLayout((rows, width), whole.owners))
    for left in range(0, whole.shape[1], width):
        first = memory.advance(cx, b, threads.int32(product.b.place(left, 0)), threads.int32(1))
        found = _on_tensor_cores(cx, strip, [a, first], [ir.Const(f32, 0)] * len(strip.result.offsets))
        for (row, column), value in zip(strip.result.offsets, found, strict=True):
            totals[row, left + column] = cx.op(Opcode.ADD, totals[row, left + column], value)
    return list(totals.values())
