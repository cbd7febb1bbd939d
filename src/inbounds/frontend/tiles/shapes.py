"""Transposing, broadcasting, and adding or dropping a tile's axes. No element changes threads."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from inbounds.frontend.context import Context
from inbounds.frontend.tiles import padding, registers, threads
from inbounds.frontend.tiles.values import LazyTile, SharedTile
from inbounds.frontend.values import AnyTile, describe
from inbounds.ir.tiles import Shape


def with_axes(cx: Context, tile: AnyTile, sources: Sequence[int | None]) -> AnyTile:
    """Reorders a tile's axes.

    Each source is an old axis, or None for a new one. Omitted axes have one element.
    """
    if list(sources) == list(range(len(tile.shape))):
        return tile
    extents = tuple(padding.along(tile, axis) for axis in sources)
    return dataclasses.replace(_rearranged(cx, tile, sources), kind=tile.kind, extents=extents)


def _rearranged(cx: Context, tile: AnyTile, sources: Sequence[int | None]) -> AnyTile:
    shape = tuple(1 if axis is None else tile.shape[axis] for axis in sources)
    places = {axis: place for place, axis in enumerate(sources) if axis is not None}

    def original(at: Sequence[Any], zero: Any) -> tuple[Any, ...]:
        return tuple(at[places[axis]] if axis in places else zero for axis in range(len(tile.shape)))

    if isinstance(tile, LazyTile):
        return LazyTile(
            shape, tile.type, lambda at, memo: tile.at(original(at, threads.int32(0)), memo), tile.depth + 1
        )
    if isinstance(tile, SharedTile) and list(sources) == [1, 0]:
        return dataclasses.replace(tile, shape=shape, is_transposed=not tile.is_transposed)
    own = registers.to_registers(cx, tile)
    layout = own.layout.renumbered(shape, places)
    positions = (own.layout.offsets[original(offset, 0)] for offset in layout.offsets)
    return registers.from_values(layout, [own.values[position] for position in positions])


def transposed(cx: Context, tile: AnyTile) -> AnyTile:
    return with_axes(cx, tile, range(len(tile.shape))[::-1])


def of_rank(cx: Context, tile: AnyTile, rank: int) -> AnyTile:
    """Adds leading axes of one element until a tile has the given rank."""
    return with_axes(cx, tile, [*[None] * (rank - len(tile.shape)), *range(len(tile.shape))])


def subscript(cx: Context, tile: AnyTile, items: Sequence[Any]) -> AnyTile:
    """Applies a subscript to a tile. `None` adds an axis, and 0 drops an axis that has a single element."""
    axes, sources = list(range(len(tile.shape))), list[int | None]()
    for item in items:
        if item is None:
            sources.append(None)
        elif axes and isinstance(item, slice) and item == slice(None):
            sources.append(axes.pop(0))
        elif axes and type(item) is int and item == 0 and tile.shape[axes[0]] == 1:
            axes.pop(0)
        else:
            cx.fail(
                f"{describe(tile)} is spread over the threads, so it takes only `:`, `None`, and 0 on an "
                "axis of one element; to pick elements, store it in a shared array"
            )
    if not sources + axes:
        cx.fail("a tile has at least one axis; `.sum()` gives the number in a tile of one element")
    return with_axes(cx, tile, [*sources, *axes])


def broadcast(cx: Context, shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to, by NumPy's rules."""
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len({*column, 1}) > 2 for column in columns):
        cx.fail(f"tiles of the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return threads.as_shape(cx, tuple(map(max, columns)))
