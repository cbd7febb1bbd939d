"""Gathers from tiles and arrays, and scatters to arrays. Each index is checked, unless it is padding."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import control, memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, elementwise, padding, registers, shapes, threads
from inbounds.frontend.tiles.values import LazyTile, Memo
from inbounds.frontend.values import AnyTile, Number, View, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import Shape
from inbounds.ir.types import Pointer, Scalar, boolean, i32

Read = Callable[[Sequence[ir.Value]], ir.Value]


class Elements:
    """The elements of an array that a subscript names, if some of its indices are tiles."""

    def __init__(self, cx: Context, view: View, items: Sequence[Any], subject: str) -> None:
        if len(items) != len(view.shape) or any(item is None or isinstance(item, slice) for item in items):
            cx.fail(
                f"a gather or a scatter takes a number or a tile for each axis, and `{subject}` is "
                f"{describe(view)}; for whole rows, write `a[rows[:, None], ib.tile.arange(count)]`"
            )
        if not isinstance(view.element, Scalar):
            cx.fail(f"a tile holds numbers, not {view.element}")
        self.cx, self.view, self.type, self.subject = cx, view, view.element, subject
        self.shape = shapes.broadcast(cx, [item.shape for item in _index_tiles(cx, items)])
        self.items = [
            shapes.of_rank(cx, item, len(self.shape)) if isinstance(item, AnyTile) else item for item in items
        ]

    def gather(self) -> AnyTile:
        cx, view = self.cx, self.view

        def read(at: Sequence[ir.Value]) -> ir.Value:
            pointer = view.pointer
            for index, stride in zip(at, view.strides, strict=True):
                pointer = memory.advance(cx, pointer, index, stride)
            return cx.op(Opcode.LOAD, pointer, type=self.type)

        return _Indices(cx, self.items, self.shape, view.shape, self.subject).gather(read, self.type)

    def for_each(self, write: Callable[..., Any], *values: Any) -> Any:
        """Calls `write` with the place and the values of each element whose indices are not padding.

        A value that is padding is written like any other, but clipped at the edge, as in a store of a tile.
        """
        cx, rank = self.cx, len(self.items)
        if self.view.pointer.type is Pointer.LOCAL:
            cx.fail("a local array belongs to one thread, so a block cannot scatter to it")
        for value in values:
            if not isinstance(value, AnyTile):
                numbers.require_number(cx, value)
            elif shapes.broadcast(cx, [value.shape, self.shape]) != self.shape:
                cx.fail(f"{describe(value)} cannot be scattered to indices of shape {self.shape}")
        threads.require_uniform(cx)

        def on_element(*operands: Any) -> Any:
            place = memory.narrow(cx, self.view, operands[:rank], self.subject)
            return write(place, *operands[rank:]) or 0

        def clipped(is_data: Number, *operands: Any) -> Any:
            with branches.when(cx, is_data.value):
                memory.narrow(cx, self.view, operands[:rank], self.subject)  # This is for its checks.
            return control.branch(
                cx, self._is_inside(operands[:rank]), lambda: on_element(*operands), lambda: 0
            )

        tiles = [shapes.of_rank(cx, each, len(self.shape)) for each in values if isinstance(each, AnyTile)]
        if not (is_data := padding.mask(cx, tiles, self.shape)):
            return elementwise.apply(cx, on_element, [*self.items, *values], may_defer=False)
        plain = [padding.as_data(each) if isinstance(each, AnyTile) else each for each in values]
        old = elementwise.apply(cx, clipped, [is_data, *self.items, *plain], may_defer=False)
        return padding.inherited(cx, old, [*_index_tiles(cx, self.items), *tiles])

    def _is_inside(self, indices: Sequence[Any]) -> bool | ir.Value:
        cx, tests = self.cx, list[ir.Value]()
        for index, extent in zip(indices, self.view.shape, strict=True):
            at, _ = memory.position(cx, index, extent)
            tests += cx.op(Opcode.LE, 0, at), cx.op(Opcode.LT, at, extent)
        return numbers.truth(cx, Number(branches.all_of(cx, tests)))


def _index_tiles(cx: Context, items: Sequence[Any]) -> list[AnyTile]:
    tiles = [item for item in items if isinstance(item, AnyTile)]
    for tile in tiles:
        if tile.type.is_float or tile.type is boolean:
            cx.fail(f"indices must be integers, not {describe(tile)}; to mask, use `ib.tile.where`")
    return tiles


def from_tile(cx: Context, tile: AnyTile, items: Sequence[Any], shape: Shape, subject: str) -> Any:
    """Reads a tile at a number or a tile for each axis. Those have the rank of the result's `shape`."""
    extents = list(map(memory.int64, tile.shape))
    if not shape:
        at = [memory.checked_index(cx, item, extents, axis, subject) for axis, item in enumerate(items)]
        # The element counts as a reduced number if all threads name the same, so the guard names them.
        guard = cx.op(Opcode.LE, 0, functools.reduce(functools.partial(cx.op, Opcode.OR), at))
        return tile.element(registers.marked_as_reduced(cx, _staged(cx, tile)(at), guard))
    indices = _Indices(cx, items, threads.as_shape(cx, shape), extents, subject)
    made = dataclasses.replace(indices.gather(_reader(cx, tile), tile.type), kind=tile.kind)

    def with_source(levels: AnyTile) -> AnyTile:
        parts = padding.validity(cx, made), indices.gather(_reader(cx, levels), i32, is_repeated=True)
        return registers.zipped(cx, functools.partial(padding.both, cx), parts)

    return dataclasses.replace(made, validity=padding.moved(cx, tile, with_source) or made.validity)


def along_axis(cx: Context, arr: AnyTile, indices: Any, axis: Any = -1) -> Any:
    """Implements `np.take_along_axis`."""
    tile, axis = shapes.along(cx, arr, axis)
    if not isinstance(indices, AnyTile) or len(indices.shape) != len(tile.shape):
        cx.fail(f"the indices must be a tile of as many axes as {describe(tile)}, not {describe(indices)}")
    units = [
        tuple(extent if each == own else 1 for each, extent in enumerate(tile.shape))
        for own in range(len(tile.shape))
    ]
    items = [indices if own == axis else registers.coordinates(unit, own) for own, unit in enumerate(units)]
    return from_tile(cx, tile, items, shapes.broadcast(cx, [item.shape for item in items]), "the tile")


def _reader(cx: Context, tile: AnyTile) -> Read:
    if isinstance(tile, LazyTile):
        return lambda at: tile.at(tuple(cx.cast(each, i32) for each in at), Memo())
    return _staged(cx, tile)


def _staged(cx: Context, tile: AnyTile) -> Read:
    return registers.RowMajorCopy(cx, registers.to_registers(cx, tile)).load


class _Indices:
    """The indices of a gather, in the result's layout. Numbers among them are checked at once.

    Moving them there may use the scratch memory, so it is done before the source is stored in it.
    """

    def __init__(
        self, cx: Context, items: Sequence[Any], shape: Shape, extents: Sequence[ir.Value], subject: str
    ) -> None:
        self.cx, self.items, self.extents, self.subject = cx, items, extents, subject
        self.tiles = _index_tiles(cx, items)
        self.layout = layout = registers.common_layout(cx, self.tiles, shape)
        self.columns = [
            registers.broadcast_values(cx, item, layout)
            if isinstance(item, AnyTile)
            else [memory.checked_index(cx, item, extents, axis, subject)] * len(layout.offsets)
            for axis, item in enumerate(items)
        ]
        mask = padding.mask(cx, self.tiles, shape) or registers.splat(shape, ir.Const(boolean, True))
        self.wanted = registers.broadcast_values(cx, mask, layout)

    def gather(self, read: Read, type: Scalar, is_repeated: bool = False) -> AnyTile:
        """Reads each element, or gives 0 where an index is padding. A repeated gather needs no checks."""
        cx = self.cx

        def checked(axis: int, index: ir.Value) -> ir.Value:
            if is_repeated:  # Only a tile's is, and the mask keeps it inside whatever has happened.
                return cx.op(
                    Opcode.AND, cx.cast(index, i32), cx.cast(cx.op(Opcode.SUB, self.extents[axis], 1), i32)
                )
            is_tile = isinstance(self.items[axis], AnyTile)
            return (
                memory.checked_index(cx, Number(index), self.extents, axis, self.subject)
                if is_tile
                else index
            )

        def element(is_wanted: ir.Value, *at: ir.Value) -> ir.Value:
            return branches.either(
                cx,
                is_wanted,
                lambda: [read([checked(*each) for each in enumerate(at)])],
                lambda: [ir.Const(type, 0)],
            )[0]

        made = registers.from_values(self.layout, list(map(element, self.wanted, *self.columns)))
        return padding.inherited(cx, made, self.tiles)
