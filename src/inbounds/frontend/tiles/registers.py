"""Tiles in registers: loading or computing any tile in a given layout, and converting between layouts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, shared_memory, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import LazyTile, Memo, RegisterTile, SharedTile
from inbounds.frontend.values import AnyTile, Number, Weak
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import PACK_HALVES, Shape, TileLayout
from inbounds.ir.types import Scalar, boolean, f64, i32, u16, u32


def from_values(layout: TileLayout, values: Sequence[ir.Value]) -> RegisterTile:
    return RegisterTile(layout.shape, values[0].type, layout, tuple(values))


def splat(shape: Shape, value: ir.Value) -> LazyTile:
    """A lazy tile whose elements all equal `value`."""
    return LazyTile(shape, value.type, lambda coordinates, memo: value)


def coordinates(shape: Shape, axis: int) -> LazyTile:
    """A lazy tile whose elements are their own coordinates along an axis."""
    return LazyTile(shape, i32, lambda at, memo: at[axis] if shape[axis] > 1 else int32(0))


def zipped(cx: Context, function: Callable[..., ir.Value], tiles: Sequence[AnyTile]) -> AnyTile:
    """Applies a pure function of IR values to the elements of tiles of one rank, which it broadcasts."""
    shape = tuple(map(max, zip(*(tile.shape for tile in tiles), strict=True)))
    lazy = [tile for tile in tiles if isinstance(tile, LazyTile)]
    if len(lazy) < len(tiles):
        layout = common_layout(cx, tiles, shape)
        return from_values(
            layout, list(map(function, *(broadcast_values(cx, tile, layout) for tile in tiles)))
        )
    with cx.inside([]):
        type = function(*(ir.Value(tile.type) for tile in tiles)).type
    depth = max(tile.depth for tile in lazy) + 1
    return LazyTile(shape, type, lambda at, memo: function(*(tile.at(at, memo) for tile in lazy)), depth)


def common_layout(cx: Context, tiles: Sequence[AnyTile], shape: Shape) -> TileLayout:
    """The layout to compute in. A non-default one wins, since it probably belongs to a matrix product."""
    default_layout = threads.default_layout(cx, shape)
    found = (tile.layout for tile in tiles if isinstance(tile, RegisterTile) and tile.shape == shape)
    return next((layout for layout in found if layout != default_layout), default_layout)


def as_number(cx: Context, tile: AnyTile) -> Number | Weak:
    """The only element of a tile, which every thread has."""
    (value,) = to_registers(cx, tile).values
    return tile.element(marked_as_reduced(cx, value, ir.Const(boolean, True)))


def marked_as_reduced(cx: Context, value: ir.Value, guard: ir.Value) -> ir.Value:
    """A copy of a value, which is known to be the same in all threads if `guard` is."""
    return cx.op(Opcode.REDUCED, value, guard)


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
    words = in_pairs(cx, tile)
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


def in_pairs(cx: Context, tile: RegisterTile) -> dict[Shape, ir.Value]:
    """The thread's 16-bit values packed two to a u32, by the offset of the first."""
    halves = [cx.cast(_as_bits(cx, value, u16), u32) for value in tile.values]
    pairs = zip(list(tile.layout.offsets)[::2], halves[::2], halves[1::2], strict=True)
    return {
        at: cx.op(Opcode.BYTE_PERMUTE, low, high, 0x5410, attribute=PACK_HALVES) for at, low, high in pairs
    }


def _as_bits(cx: Context, value: ir.Value, type: Scalar) -> ir.Value:
    is_plain = type.is_integer and value.type.is_integer
    return cx.cast(value, type) if is_plain else cx.op(Opcode.BIT_CAST, value, type=type)


def _computed(cx: Context, tile: LazyTile, wanted: TileLayout) -> list[ir.Value]:
    corner, memo = threads.corner(cx, wanted), Memo()
    coordinate = functools.cache(lambda axis, offset: cx.op(Opcode.ADD, corner[axis], offset))
    return [tile.at(tuple(map(coordinate, range(len(offset)), offset)), memo) for offset in wanted.offsets]


def convert_layout(cx: Context, tile: RegisterTile, wanted: TileLayout) -> list[ir.Value]:
    """Converts a tile's layout through shared memory. Rows get an extra word, to avoid bank conflicts."""
    copy = RowMajorCopy(cx, tile, max(4 // tile.type.itemsize, 1) if tile.shape[-1] > 1 else 0)
    return [copy.load_at(place) for place in list(copy.places(wanted))]


class RowMajorCopy:
    """A tile in the scratch memory, with `gap` elements after each row. It lasts until that is used again."""

    def __init__(self, cx: Context, tile: RegisterTile, gap: int = 0) -> None:
        self.cx, self.type, pitch = cx, tile.type, tile.shape[-1] + gap
        rows = range(1, len(tile.shape))
        self.strides = [math.prod((*tile.shape[axis:-1], pitch)) for axis in rows] + [1]
        self.buffer = shared_memory.scratch(cx, math.prod(tile.shape[:-1]) * pitch * tile.type.itemsize)
        with branches.when(cx, threads.is_first_copy(cx, tile.layout.copies)):
            self.written = list(self.places(tile.layout))
            for place, value in zip(self.written, tile.values, strict=True):
                cx.emit(Opcode.STORE, [place, value])
        cx.emit(Opcode.BARRIER)
        if self.type is f64:
            cx.precision.passes_through(self.written)

    def place(self, at: Sequence[ir.Value]) -> ir.Value:
        pointer = self.buffer
        for index, stride in zip(at, self.strides, strict=True):
            pointer = memory.advance(self.cx, pointer, index, int32(stride * self.type.itemsize))
        return pointer

    def places(self, layout: TileLayout) -> Iterator[ir.Value]:
        """The addresses of the thread's values in a layout."""
        first, size = self.place(threads.corner(self.cx, layout)), int32(self.type.itemsize)
        for offset in layout.offsets:
            yield memory.advance(self.cx, first, int32(sum(map(int.__mul__, offset, self.strides))), size)

    def load(self, at: Sequence[ir.Value]) -> ir.Value:
        """The element at some coordinates, which must be inside."""
        return self.load_at(self.place(at))

    def load_at(self, place: ir.Value) -> ir.Value:
        if self.type is f64:
            self.cx.precision.scratch[place] = self.cx.precision.scratch[self.written[0]]
        return self.cx.op(Opcode.LOAD, place, type=self.type)
