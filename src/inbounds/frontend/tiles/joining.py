"""Stacks and concatenates tiles. The new bits of the coordinates select among a thread's own values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import numbers, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import elementwise, padding, registers, shapes, subscripts, threads
from inbounds.frontend.values import AnyTile, describe
from inbounds.ir.tiles import TileLayout


def stack(cx: Context, tiles: Sequence[Any], axis: Any = 0) -> AnyTile:
    """Implements `np.stack`."""
    _require_tiles(cx, tiles)
    if len({tile.shape for tile in tiles}) > 1:
        cx.fail(f"tiles to stack need one shape, not {' and '.join(str(tile.shape) for tile in tiles)}")
    raised = [shapes.expanded(cx, tile, axis) for tile in tiles]
    return concatenate(cx, raised, axis)


def concatenate(cx: Context, tiles: Sequence[Any], axis: Any = 0) -> AnyTile:
    """Implements `np.concatenate`. Longer tiles are first cut to the length of the shortest."""
    _require_tiles(cx, tiles)
    if axis is None:
        tiles, axis = [shapes.reshape(tile, cx, -1) for tile in tiles], 0
    axis = shapes.axis_of(cx, tiles[0], axis)
    if len({(len(tile.shape), tile.shape[:axis], tile.shape[axis + 1 :]) for tile in tiles}) > 1:
        given = " and ".join(str(tile.shape) for tile in tiles)
        cx.fail(f"tiles to concatenate may differ only along axis {axis}, unlike {given}")
    least = min(tile.shape[axis] for tile in tiles)
    pieces = [
        piece
        for tile in _in_one_type(cx, tiles)
        for piece in split(cx, tile, tile.shape[axis] // least, axis)
    ]
    return _joined(cx, pieces, axis)


def split(cx: Context, tile: AnyTile, sections: Any, axis: Any = 0) -> list[AnyTile]:
    """Implements `np.split`, which takes a number of equal parts, or the places at which to cut."""
    axis = shapes.axis_of(cx, tile, axis)
    extent = tile.shape[axis]
    if not isinstance(sections, tuple):
        if (count := numbers.constant_integer(cx, sections, "the number of parts")) < 1 or extent % count:
            cx.fail(f"axis {axis} of {describe(tile)} cannot be split into {count} equal parts")
        sections = tuple(range(0, extent, extent // count))[1:]
    return [
        subscripts.subscript(cx, tile, [*[slice(None)] * axis, slice(*bounds)], "the tile")
        for bounds in zip((0, *sections), (*sections, extent), strict=True)
    ]


def _require_tiles(cx: Context, tiles: Sequence[Any]) -> None:
    for tile in tiles:
        if not isinstance(tile, AnyTile):
            cx.fail(f"a tile is joined only to tiles, not to {describe(tile)}; make one with `ib.tile.full`")


def _in_one_type(cx: Context, tiles: Sequence[AnyTile]) -> Sequence[AnyTile]:
    if len({(tile.type, tile.kind) for tile in tiles}) == 1:
        return tiles
    type = promotion.promote(cx, *(elementwise.sample(tile) for tile in tiles))
    return [
        elementwise.apply(cx, lambda each: type.number(numbers.convert(cx, each, type.type)), [tile])
        for tile in tiles
    ]


def _joined(cx: Context, pieces: Sequence[AnyTile], axis: int) -> AnyTile:
    """Concatenates tiles of one shape and type."""
    own, length = pieces[0].shape, pieces[0].shape[axis]
    shape = threads.as_shape(cx, (*own[:axis], length * len(pieces), *own[axis + 1 :]))
    layout = registers.common_layout(cx, pieces, own)
    columns = [registers.with_layout(cx, piece, layout).values for piece in pieces]
    whole = TileLayout(shape, layout.owners)
    if len(whole.offsets) > threads.MOST_VALUES:
        cx.fail(f"a tile of shape {shape} would be over {threads.MOST_VALUES} elements for each thread")
    values = [
        columns[at[axis] // length][layout.offsets[(*at[:axis], at[axis] % length, *at[axis + 1 :])]]
        for at in whole.offsets
    ]

    def validity() -> AnyTile:
        return _joined(cx, [*map(functools.partial(padding.validity, cx), pieces)], axis)

    is_padded = any(map(padding.may_have_padding, pieces))
    made = registers.from_values(whole, values)
    return dataclasses.replace(made, kind=pieces[0].kind, validity=validity if is_padded else None)
