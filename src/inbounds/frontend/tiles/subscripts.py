"""Subscripts of tiles, by NumPy's rules: slices, single elements, new axes, and tiles of indices."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import exchange, gathers, padding, registers, shapes, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo, RegisterTile
from inbounds.frontend.values import AnyTile, describe, is_static, known
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import Bit, TileLayout, bits_of
from inbounds.ir.types import i32


def subscript(cx: Context, tile: AnyTile, items: Sequence[Any], subject: str) -> Any:
    """Applies a subscript to a tile. It gives a number if no axis is left."""
    items = _for_every_axis(cx, tile, items, subject)
    axes = iter(range(len(tile.shape)))
    sources = [None if item is None else next(axes) for item in items]
    items = [
        item if axis is None else _resolved(cx, tile, axis, item)
        for item, axis in zip(items, sources, strict=True)
    ]
    ranges = [
        item
        if isinstance(item, range)
        else range(item, item + 1)
        if type(item) is int
        else range(tile.shape[axis])
        for item, axis in zip(items, sources, strict=True)
        if axis is not None
    ]
    if not is_static(tuple(items)) or not all(map(_is_aligned, ranges)):
        return gathers.from_tile(cx, tile, *_coordinates(cx, items), subject)
    part = sliced(cx, tile, ranges)
    if kept := [axis for item, axis in zip(items, sources, strict=True) if type(item) is not int]:
        return shapes.with_axes(cx, part, kept)
    return registers.as_number(cx, part)


def _for_every_axis(cx: Context, tile: AnyTile, items: Sequence[Any], subject: str) -> list[Any]:
    """Writes out the `...` of a subscript, which is at its end unless it is given."""
    places = [place for place, item in enumerate(items) if item is ...] or [len(items)]
    missing = len(tile.shape) - sum(item is not None and item is not ... for item in items)
    if missing < 0 or len(places) > 1:
        cx.fail(f"too many indices: `{subject}` is {describe(tile)}")
    return [*items[: places[0]], *[slice(None)] * missing, *items[places[0] + 1 :]]


def _resolved(cx: Context, tile: AnyTile, axis: int, item: Any) -> Any:
    """Makes a slice a `range`, and a constant index a place in the tile. A run-time index is unchanged."""
    extent = tile.shape[axis]
    if not isinstance(item, slice):
        if not is_static(index := _plain(item)):
            return item
        if type(index) is not int:
            cx.fail(f"an index must be an integer or a tile of them, not {describe(index)}")
        if not -extent <= index < extent:
            cx.fail(f"the index {index} is out of bounds for axis {axis} of {describe(tile)}")
        return index % extent
    parts = [_plain(part) for part in (item.start, item.stop, item.step)]
    if not all(part is None or isinstance(part, int) for part in parts):
        cx.fail("a tile's slice has integer constants as bounds; write `t[start + ib.tile.arange(count)]`")
    if parts[2] == 0:
        cx.fail("the step of a slice cannot be 0")
    chosen = range(extent)[slice(*parts)]
    if len(chosen).bit_count() != 1:
        cx.fail(
            f"the extents of a tile must be powers of two, and this slice has {len(chosen)} elements; "
            "mask the others with `ib.tile.where`"
        )
    return chosen if len(chosen) > 1 else range(chosen.start, chosen.start + 1)


def _plain(item: Any) -> Any:
    return item.offset if isinstance(item, memory.FromEnd) else known(item)


def _coordinates(cx: Context, items: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """For each axis, a number or a tile of the result's rank to index it; and the result's shape.

    As in NumPy, the indices' axes stand where the indices do if those are adjacent, and otherwise first.
    """
    indices = [place for place, item in enumerate(items) if item is not None and not isinstance(item, range)]
    tiles = [item for item in items if isinstance(item, AnyTile)]
    middle = shapes.broadcast(cx, [each.shape for each in tiles]) if tiles else ()
    first = indices[0] if indices and indices[-1] - indices[0] < len(indices) else 0
    others = [1 if item is None else len(item) for place, item in enumerate(items) if place not in indices]
    shape = (*others[:first], *middle, *others[first:])
    free = (axis for axis in range(len(shape)) if not first <= axis < first + len(middle))

    def ending_at(tile: AnyTile, end: int) -> AnyTile:
        rank = len(tile.shape)
        return shapes.with_axes(
            cx, tile, [*[None] * (end - rank), *range(rank), *[None] * (len(shape) - end)]
        )

    found = []
    for place, item in enumerate(items):
        if place in indices:
            found.append(ending_at(item, first + len(middle)) if isinstance(item, AnyTile) else item)
        elif item is None:
            next(free)
        else:
            found.append(ending_at(_counting(cx, item), next(free) + 1))
    return found, shape


def _counting(cx: Context, chosen: range) -> LazyTile:
    return LazyTile((len(chosen),), i32, lambda at, memo: _item(cx, chosen, at[0]))


def _item(cx: Context, chosen: range, index: ir.Value) -> ir.Value:
    return cx.op(Opcode.ADD, cx.op(Opcode.MUL, index, chosen.step), chosen.start)


def _is_aligned(chosen: range) -> bool:
    """Whether a slice counts through one field of the coordinate's bits, upwards or downwards."""
    return abs(chosen.step).bit_count() == 1 and not min(chosen) & (len(chosen) - 1) * abs(chosen.step)


def flipped(cx: Context, tile: AnyTile, axes: set[int]) -> AnyTile:
    return sliced(
        cx, tile, [range(extent)[:: -1 if axis in axes else 1] for axis, extent in enumerate(tile.shape)]
    )


def sliced(cx: Context, tile: AnyTile, ranges: Sequence[range]) -> AnyTile:
    """Takes an aligned range of each axis."""
    if list(ranges) == list(map(range, tile.shape)):
        return tile
    if isinstance(tile, LazyTile):
        source = tile

        def compute(at: Coordinates, memo: Memo) -> ir.Value:
            return source.at(tuple(_item(cx, *pair) for pair in zip(ranges, at, strict=True)), memo)

        made: AnyTile = LazyTile(tuple(map(len, ranges)), tile.type, compute, tile.depth + 1)
    else:
        made = _in_registers(cx, registers.to_registers(cx, tile), ranges)
    validity = padding.moved(cx, tile, lambda levels: sliced(cx, levels, ranges))
    return dataclasses.replace(made, kind=tile.kind, validity=validity)


def _in_registers(cx: Context, tile: RegisterTile, ranges: Sequence[range]) -> RegisterTile:
    """Takes aligned slices, in which element `k` is the old element `start ^ k * abs(step)`.

    A thread's bit that selects a bit of `k` goes on doing so. Any other then selects nothing, so the thread
    takes a copy of the values of the one that has `start`'s bit there.
    """
    old, owners, fixed, wanted = tile.layout, list[Bit | None](), 0, 0
    for place, owner in enumerate(old.owners):
        if owner:
            axis, bit = owner
            wanted |= (ranges[axis].start >> bit & 1) << place
            bit -= len(bits_of(abs(ranges[axis].step)))
            owner = (axis, bit) if bit in bits_of(len(ranges[axis])) else None
            fixed |= (owner is None) << place
        owners.append(owner)
    new = TileLayout(tuple(map(len, ranges)), tuple(owners))
    masks = [old.mask(axis) for axis in range(len(ranges))]
    values = [
        tile.values[
            old.offsets[tuple(each[k] & ~mask for each, k, mask in zip(ranges, offset, masks, strict=True))]
        ]
        for offset in new.offsets
    ]
    if fixed | wanted:
        threads.require_uniform(cx)
        mask = cx.op(Opcode.XOR, cx.op(Opcode.AND, threads.number(cx), fixed), int32(wanted))
        values = exchange.from_partner(cx, values, mask, fixed | wanted < WARP_SIZE)
    return registers.from_values(new, values)
