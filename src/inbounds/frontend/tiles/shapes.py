"""Transposing, reshaping, broadcasting, and adding or dropping a tile's axes. No element changes threads."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import padding, registers, threads
from inbounds.frontend.tiles.values import Coordinates, LazyTile, LoadedTile, Memo, SharedTile
from inbounds.frontend.values import AnyTile, describe, known
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Shape, TileLayout, bits_of, flat_bits
from inbounds.ir.types import i32


def with_axes(cx: Context, tile: AnyTile, sources: Sequence[int | None]) -> AnyTile:
    """Reorders a tile's axes.

    Each source is an old axis, or None for a new one. Omitted axes have one element.
    """
    if list(sources) == list(range(len(tile.shape))):
        return tile
    extents = tuple(padding.along(tile, axis) for axis in sources)
    validity = tile.validity and padding.moved(cx, tile, lambda levels: with_axes(cx, levels, sources))
    return dataclasses.replace(
        _rearranged(cx, tile, sources), kind=tile.kind, extents=extents, validity=validity
    )


def _rearranged(cx: Context, tile: AnyTile, sources: Sequence[int | None]) -> AnyTile:
    shape = tuple(1 if axis is None else tile.shape[axis] for axis in sources)
    places = {axis: place for place, axis in enumerate(sources) if axis is not None}

    def original(at: Sequence[Any], zero: Any) -> tuple[Any, ...]:
        return tuple(at[places[axis]] if axis in places else zero for axis in range(len(tile.shape)))

    if isinstance(tile, LazyTile):
        return LazyTile(
            shape, tile.type, lambda at, memo: tile.at(original(at, threads.int32(0)), memo), tile.depth + 1
        )
    if isinstance(tile, SharedTile) and len(tile.shape) == 1 and list(sources) in ([None, 0], [0, None]):
        return dataclasses.replace(tile, shape=shape, is_transposed=sources[0] == 0)
    if isinstance(tile, SharedTile) and list(sources) == [1, 0]:
        return dataclasses.replace(tile, shape=shape, is_transposed=not tile.is_transposed)
    own = registers.to_registers(cx, tile)
    layout = own.layout.renumbered(shape, places)
    values = tuple(own.values[own.layout.offsets[original(offset, 0)]] for offset in layout.offsets)
    if isinstance(tile, LoadedTile) and list(sources) == [1, 0]:
        return dataclasses.replace(tile, shape=shape, layout=layout, values=values, grid=tile.grid.transposed)
    return registers.from_values(layout, values)


def transposed(cx: Context, tile: AnyTile) -> AnyTile:
    return with_axes(cx, tile, range(len(tile.shape))[::-1])


def of_rank(cx: Context, tile: AnyTile, rank: int) -> AnyTile:
    """Adds leading axes of one element until a tile has the given rank."""
    return with_axes(cx, tile, [*[None] * (rank - len(tile.shape)), *range(len(tile.shape))])


def reshape(tile: AnyTile, cx: Context, *given: Any) -> AnyTile:
    """Implements `tile.reshape(shape)`. It only renames the bits of the coordinates."""
    wanted = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
    extents, size = (
        [numbers.constant_integer(cx, each, "the shape of a tile") for each in wanted],
        math.prod(tile.shape),
    )
    if extents.count(-1) == 1 and (stated := -math.prod(extents)) > 0:
        extents[extents.index(-1)] = size // stated
    if math.prod(extents) != size:
        cx.fail(f"{describe(tile)} cannot be reshaped to {known(tuple(wanted))}, which has another size")
    shape = threads.as_shape(cx, tuple(extents))
    if shape == tile.shape:
        return tile
    if isinstance(tile, LazyTile):
        source = tile

        def compute(at: Coordinates, memo: Memo) -> ir.Value:
            index = flat_index(cx, shape).at(at, memo)
            fields = zip(_strides(tile.shape), tile.shape, strict=True)
            return source.at(
                tuple(
                    cx.op(Opcode.AND, cx.op(Opcode.SHR, index, len(bits_of(stride))), extent - 1)
                    for stride, extent in fields
                ),
                memo,
            )

        made: AnyTile = LazyTile(shape, tile.type, compute, tile.depth + 1)
    else:
        own, names = (
            registers.to_registers(cx, tile),
            dict(zip(flat_bits(tile.shape), flat_bits(shape), strict=True)),
        )
        layout = TileLayout(shape, tuple(owner and names[owner] for owner in own.layout.owners))
        made = registers.from_values(layout, own.values)
    validity = padding.moved(cx, tile, lambda levels: reshape(levels, cx, shape))
    return dataclasses.replace(made, kind=tile.kind, validity=validity)


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flat_index(cx: Context, shape: Shape) -> LazyTile:
    """A lazy tile whose elements count from 0, row by row."""

    def compute(at: Coordinates, memo: Memo) -> ir.Value:
        terms = (
            cx.op(Opcode.MUL, own, stride)
            for own, stride, extent in zip(at, _strides(shape), shape, strict=True)
            if extent > 1
        )
        return functools.reduce(functools.partial(cx.op, Opcode.ADD), terms, threads.int32(0))

    return LazyTile(shape, i32, compute)


def _axis_among(cx: Context, rank: int, axis: Any, subject: str) -> int:
    if not -rank <= (number := numbers.constant_integer(cx, axis, "the axis")) < rank:
        cx.fail(f"{subject} has no axis {number}")
    return number % rank


def _axes_among(cx: Context, rank: int, axis: Any, subject: str) -> set[int]:
    named = [_axis_among(cx, rank, each, subject) for each in (axis if isinstance(axis, tuple) else (axis,))]
    if len(set(named)) < len(named):
        cx.fail("an axis is named twice")
    return set(named)


def axis_of(cx: Context, array: Any, axis: Any) -> int:
    """An axis of a tile or an array that a call names, which may count from the end."""
    return _axis_among(cx, len(array.shape), axis, describe(array))


def axes_of(cx: Context, array: Any, axis: Any) -> set[int]:
    """The axis or the tuple of axes that a call names, or all of them for None."""
    rank = len(array.shape)
    return set(range(rank)) if axis is None else _axes_among(cx, rank, axis, describe(array))


def new_axes(cx: Context, rank: int, axis: Any) -> list[int | None]:
    """The source of each axis of the result of `np.expand_dims`, as `with_axes` takes them."""
    total, old = rank + (len(axis) if isinstance(axis, tuple) else 1), iter(range(rank))
    added = _axes_among(cx, total, axis, "the result")
    return [None if place in added else next(old) for place in range(total)]


def expanded(cx: Context, tile: AnyTile, axis: Any) -> AnyTile:
    return with_axes(cx, tile, new_axes(cx, len(tile.shape), axis))


def along(cx: Context, tile: AnyTile, axis: Any) -> tuple[AnyTile, int]:
    """A tile and the axis to work along. As in NumPy, an axis of None flattens the tile."""
    return (reshape(tile, cx, -1), 0) if axis is None else (tile, axis_of(cx, tile, axis))


def broadcast(cx: Context, shapes: Sequence[Shape]) -> Shape:
    """The shape that these broadcast to, by NumPy's rules."""
    rank = max(map(len, shapes))
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len({*column, 1}) > 2 for column in columns):
        cx.fail(f"tiles of the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return threads.as_shape(cx, tuple(map(max, columns)))
