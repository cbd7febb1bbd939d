"""Tiles in registers: loading or computing any tile in a given layout, and converting between layouts."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, shared_memory, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import LazyTile, Memo, RegisterTile, SharedTile
from inbounds.frontend.values import AnyTile
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import PACK_HALVES, Shape, TileLayout
from inbounds.ir.types import Scalar, f64, u16, u32


def from_values(layout: TileLayout, values: Sequence[ir.Value]) -> RegisterTile:
    return RegisterTile(layout.shape, values[0].type, layout, tuple(values))


def splat(shape: Shape, value: ir.Value) -> LazyTile:
    """A lazy tile whose elements all equal `value`."""
    return LazyTile(shape, value.type, lambda coordinates, memo: value)


def to_registers(cx: Context, tile: AnyTile) -> RegisterTile:
    """Puts a tile in registers.

    One that is already there keeps its layout, and any other gets the default.
    """
    return (
        tile
        if isinstance(tile, RegisterTile)
        else with_layout(cx, tile, threads.default_layout(cx, tile.shape))
    )


def with_layout(cx: Context, tile: AnyTile, wanted: TileLayout) -> RegisterTile:
    """Puts a tile in registers in the `wanted` layout."""
    if len(wanted.offsets) > threads.MOST_VALUES:
        cx.fail(f"a tile of shape {wanted.shape} is over {threads.MOST_VALUES} elements for each thread")
    if isinstance(tile, LazyTile):
        return from_values(wanted, _computed(cx, tile, wanted))
    if isinstance(tile, SharedTile):
        run = 1 if tile.is_transposed else threads.vector_length(wanted, tile.type)
        places = shared_memory.swizzled_places(cx, tile, wanted, run)
        return from_values(
            wanted, [value for at in places for value in cx.emit(Opcode.LOAD, [at], [tile.type] * run)]
        )
    assert isinstance(tile, RegisterTile)
    return tile if tile.layout == wanted else from_values(wanted, convert_layout(cx, tile, wanted))


def broadcast_values(cx: Context, tile: AnyTile, wanted: TileLayout) -> list[ir.Value]:
    """The thread's values of a tile in the `wanted` layout, broadcast along the axes of one element."""
    own = with_layout(cx, tile, wanted.narrowed(tile.shape))
    last = [extent - 1 for extent in tile.shape]
    return [own.values[own.layout.offsets[tuple(map(min, offset, last))]] for offset in wanted.offsets]


def in_longer_runs(cx: Context, tile: RegisterTile) -> RegisterTile:
    """Shuffles a matrix product's 16-bit values between lanes, until each lane holds 16 consecutive bytes.

    Four lanes have a pair each of every 8 columns, and end with 8 columns each of every 32. Any other tile is
    left as it is.
    """
    old, last = tile.layout, len(tile.shape) - 1
    if tile.type.itemsize != 2 or old.run != 2 or old.owners[:2] != ((last, 1), (last, 2)):
        return tile
    if tile.shape[-1] < 32 or old.mask(last) & (8 | 16):
        return tile
    halves = [cx.cast(_as_bits(cx, value, u16), u32) for value in tile.values]
    pairs = zip(list(old.offsets)[::2], halves[::2], halves[1::2], strict=True)
    words = {
        at: cx.op(Opcode.BYTE_PERMUTE, low, high, 0x5410, attribute=PACK_HALVES) for at, low, high in pairs
    }
    for lane_bit in (0, 1):
        near, far = 2 << lane_bit, 8 << lane_bit  # what the bit adds to a column, before and after
        is_upper = cx.op(Opcode.NE, cx.op(Opcode.AND, threads.number(cx), 1 << lane_bit), 0)
        for *row, column in [at for at in words if not at[-1] & far]:
            own, other = words[*row, column], words.pop((*row, column + far))
            given = cx.select(is_upper, own, other)
            traded = cx.op(Opcode.SHUFFLE, given, int32(1 << lane_bit), attribute="xor")
            words[*row, column] = cx.select(is_upper, traded, own)
            words[*row, column + near] = cx.select(is_upper, other, traded)
    new = TileLayout(tile.shape, ((last, 3), (last, 4), *old.owners[2:]))
    halves = [cx.op(Opcode.SHR, words[at], shift) for at in list(new.offsets)[::2] for shift in (0, 16)]
    return from_values(new, [_as_bits(cx, cx.cast(half, u16), tile.type) for half in halves])


def _as_bits(cx: Context, value: ir.Value, type: Scalar) -> ir.Value:
    is_plain = type.is_integer and value.type.is_integer
    return cx.cast(value, type) if is_plain else cx.op(Opcode.BIT_CAST, value, type=type)


def _computed(cx: Context, tile: LazyTile, wanted: TileLayout) -> list[ir.Value]:
    corner, memo = threads.corner(cx, wanted), Memo()
    coordinate = functools.cache(lambda axis, offset: cx.op(Opcode.ADD, corner[axis], offset))
    return [tile.at(tuple(map(coordinate, range(len(offset)), offset)), memo) for offset in wanted.offsets]


def convert_layout(cx: Context, tile: RegisterTile, wanted: TileLayout) -> list[ir.Value]:
    """Converts a tile's layout through shared memory. Rows get an extra word, to avoid bank conflicts."""
    size = tile.type.itemsize
    pitch = tile.shape[-1] + (max(4 // size, 1) if tile.shape[-1] > 1 else 0)
    strides = [math.prod((*tile.shape[axis + 1 : -1], pitch)) for axis in range(len(tile.shape) - 1)] + [1]
    buffer = shared_memory.scratch(cx, math.prod(tile.shape[:-1]) * pitch * size)

    def places(layout: TileLayout) -> Iterator[ir.Value]:
        first = buffer
        for at, stride in zip(threads.corner(cx, layout), strides, strict=True):
            first = memory.advance(cx, first, at, int32(stride * size))
        for offset in layout.offsets:
            yield memory.advance(cx, first, int32(sum(map(int.__mul__, offset, strides))), int32(size))

    with branches.when(cx, threads.is_first_copy(cx, tile.layout.copies)):
        written = list(places(tile.layout))
        for place, value in zip(written, tile.values, strict=True):
            cx.emit(Opcode.STORE, [place, value])
    cx.emit(Opcode.BARRIER)
    read = list(places(wanted))
    if tile.type is f64:
        cx.precision.passes_through(written + read)
    return [cx.op(Opcode.LOAD, place, type=tile.type) for place in read]
