"""Moves tiles between an array and the threads, or shared memory.

The caller has checked that the tile's first element is in the array. No other access is checked: each is made
only if its coordinates are under the extents that are left. A load that may not be made reads a table of the
padding instead, so that no branch stands between the loads.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, padding, registers, shapes, shared_memory, sources, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import LoadedTile, RegisterTile, SharedTile, TileGrid
from inbounds.frontend.values import AnyTile, describe
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.staging import Deposit
from inbounds.ir.tiles import LANE_BITS, Shape, SwizzledMatrix, TileLayout, bits_of, flat_bits, mma_layout
from inbounds.ir.types import Pointer, Scalar, boolean, i32, i64

_COPY_BYTES = 16


class _TileRegion:
    """The part of an array that the first tile of a grid covers."""

    def __init__(self, cx: Context, grid: TileGrid) -> None:
        self.cx, self.pointer, self.shape = cx, grid.view.pointer, grid.tile_shape
        assert isinstance(grid.view.element, Scalar)
        self.type: Scalar = grid.view.element
        self.strides, extents = grid.view.strides[-grid.rank :], grid.view.shape[-grid.rank :]
        self.extents = [
            cx.cast(cx.op(Opcode.MIN, extent, size), i32) if size > 1 else int32(1)
            for extent, size in zip(extents, self.shape, strict=True)
        ]
        self.padding = numbers.convert(cx, grid.padding, self.type)

    def has_vectors(self, run: int) -> ir.Value:
        """Whether each aligned run of elements is one aligned access, all inside or all outside."""
        cx, size = self.cx, self.type.itemsize
        if run == 1:
            return ir.Const(boolean, False)
        strides = (
            stride for stride, extent in zip(self.strides[:-1], self.shape, strict=False) if extent > 1
        )
        length = cx.op(Opcode.MUL, cx.cast(self.extents[-1], i64), size)
        bits = functools.reduce(
            functools.partial(cx.op, Opcode.OR),
            [cx.op(Opcode.ADDRESS, self.pointer, type=i64), length, *strides],
        )
        conditions = [cx.op(Opcode.EQ, self.strides[-1], size)]
        if cx.alignment.of(bits) < run * size:
            conditions.append(cx.op(Opcode.EQ, cx.op(Opcode.AND, bits, run * size - 1), 0))
        return branches.all_of(cx, conditions)

    def places(self, layout: TileLayout, run: int) -> Iterator[tuple[ir.Value, ir.Value]]:
        """For each of the thread's runs: its address, and whether it is inside."""
        cx, corner, first = self.cx, threads.corner(self.cx, layout), self.pointer
        for at, stride in zip(corner, self.strides, strict=True):
            first = memory.advance(cx, first, at, stride)
        left = [cx.op(Opcode.SUB, extent, at) for extent, at in zip(self.extents, corner, strict=True)]
        is_before_edge = functools.cache(lambda axis, offset: cx.op(Opcode.LT, offset, left[axis]))

        @functools.cache
        def place(offset: Shape) -> tuple[ir.Value, ir.Value]:
            if not offset:
                return first, ir.Const(boolean, True)
            (pointer, is_inside), axis = place(offset[:-1]), len(offset) - 1
            pointer = memory.advance(cx, pointer, int32(offset[-1]), self.strides[axis])
            return pointer, branches.all_of(cx, [is_inside, is_before_edge(axis, offset[-1])])

        return iter([place(offset) for offset in list(layout.offsets)[::run]])

    def read(self, pointer: ir.Value, is_inside: ir.Value, run: int) -> list[ir.Value]:
        cx, types = self.cx, [self.type] * run
        if constant(is_inside) == 1:
            return cx.emit(Opcode.LOAD, [pointer], types)
        if pointer.type is Pointer.GLOBAL:
            return cx.emit(Opcode.LOAD, [cx.select(is_inside, pointer, self._padding_table())], types)
        return list(
            branches.either(
                cx, is_inside, lambda: cx.emit(Opcode.LOAD, [pointer], types), lambda: [self.padding] * run
            )
        )

    def _padding_table(self) -> ir.Value:
        assert isinstance(self.padding, ir.Const)
        one = self.type(self.padding.value).tobytes()
        table = self.cx.paddings.setdefault(one, np.frombuffer(one * (16 // len(one)), np.uint8))
        return self.cx.op(Opcode.TABLE, type=Pointer.GLOBAL, attribute=table)


def load(cx: Context, grid: TileGrid) -> RegisterTile:
    """Loads a grid's first tile into registers, in vectors if its alignment allows."""
    window, layout = _TileRegion(cx, grid), threads.default_layout(cx, grid.tile_shape)

    def in_runs(run: int) -> list[ir.Value]:
        return [value for place in window.places(layout, run) for value in window.read(*place, run)]

    run = threads.vector_length(layout, window.type)
    values = branches.either(cx, window.has_vectors(run), lambda: in_runs(run), lambda: in_runs(1))
    extents = padding.of_grid(grid)
    return LoadedTile(layout.shape, window.type, layout, tuple(values), grid, cx.epoch(), extents=extents)


def store(cx: Context, grid: TileGrid, value: Any) -> None:
    """Stores a tile or a number in a grid's first tile, leaving out what lies past the array's edge."""
    window, shape = _TileRegion(cx, grid), grid.tile_shape
    tile = (
        value
        if isinstance(value, AnyTile)
        else registers.splat(shape, numbers.convert(cx, value, window.type))
    )
    if shapes.broadcast(cx, [tile.shape, shape]) != shape:
        cx.fail(f"{describe(tile)} cannot be stored as a tile of shape {shape}")
    layout = threads.default_layout(cx, shape)
    if isinstance(tile, RegisterTile) and tile.shape == shape and _is_along_rows(tile.layout):
        layout = tile.layout
    values = registers.broadcast_values(cx, shapes.of_rank(cx, tile, len(shape)), layout)
    own = registers.from_values(layout, [cx.cast(v, window.type) for v in values])
    with _deposit(cx, grid, own):
        _store_by_threads(cx, window, registers.in_longer_runs(cx, own))


def _deposit(cx: Context, grid: TileGrid, tile: RegisterTile) -> AbstractContextManager[None]:
    """Marks the store of a product, of which each warp holds whole rows, as one that a bulk copy can make."""
    layout, size = tile.layout, tile.type.itemsize
    if (
        len(tile.shape) == 2
        and min(tile.shape) >= 16
        and size in (2, 4)
        and layout == mma_layout(tile.shape, threads.count(cx))
    ):
        matrix = SwizzledMatrix(*tile.shape, tile.type)
        has_rows = all(owner and not owner[0] for owner in layout.owners[LANE_BITS:])
        if has_rows and (found := sources.find(cx, grid, matrix)):
            words = registers.in_pairs(cx, tile).values() if size == 2 else tile.values
            operands = [grid.view.pointer, int32(0), *found[1], *words]
            return branches.filling(
                cx, cx.emit(Opcode.STAGE, operands, [Pointer.GLOBAL], Deposit(matrix, found[0], layout))
            )
    return contextlib.nullcontext()


def _store_by_threads(cx: Context, window: _TileRegion, own: RegisterTile) -> None:
    layout, default_layout = own.layout, threads.default_layout(cx, own.shape)

    def in_runs(run: int) -> None:
        for k, (pointer, is_inside) in enumerate(window.places(layout, run)):
            with branches.when(cx, is_inside):
                cx.emit(Opcode.STORE, [pointer, *own.values[k * run :][:run]])

    # A load of the same tile, before or after, must not need a barrier of the user's.
    order = [Opcode.BARRIER] if layout != default_layout or default_layout.copies else []
    run = threads.vector_length(layout, window.type)
    for code in order:
        cx.emit(code)
    with branches.when(cx, threads.is_first_copy(cx, layout.copies)):
        branches.either(cx, window.has_vectors(run), lambda: in_runs(run), lambda: in_runs(1))
    for code in order:
        cx.emit(code)


def _is_along_rows(layout: TileLayout) -> bool:
    first = next(filter(None, layout.owners), None)
    return first is None or first[0] == len(layout.shape) - 1 or layout.shape[-1] == 1


def is_copied(grid: TileGrid) -> bool:
    """Whether a grid's tiles go to shared memory by asynchronous copies, provided that they are aligned."""
    type = grid.view.element
    assert isinstance(type, Scalar)
    return grid.view.pointer.type is Pointer.GLOBAL and not any(type(grid.padding).tobytes())


def copy_to_shared(cx: Context, grid: TileGrid, target: SharedTile) -> None:
    """Copies a grid's first tile to shared memory. The caller must wait for the copies."""
    window, count = _TileRegion(cx, grid), threads.count(cx)
    run, bits = _COPY_BYTES // window.type.itemsize, flat_bits(window.shape)

    def in_vectors() -> None:
        owners = *bits[len(bits_of(run)) :], *[None] * count
        layout = TileLayout(window.shape, owners[: len(bits_of(count))])
        with branches.when(cx, threads.is_first_copy(cx, layout.copies)):
            destinations = shared_memory.swizzled_places(cx, target, layout, run)
            for destination, place in zip(destinations, window.places(layout, run), strict=True):
                cx.emit(Opcode.COPY, [destination, *place])

    def one_by_one() -> None:
        elements = TileLayout(window.shape, tuple(bits))  # as if each had a thread of its own
        with branches.counting(cx, threads.number(cx), 1 << len(bits), count) as index:
            source, number = window.pointer, cx.cast(index, i32)
            at = threads.corner(cx, elements, number)
            for coordinate, stride in zip(at, window.strides, strict=True):
                source = memory.advance(cx, source, coordinate, stride)
            is_inside = branches.all_of(
                cx, list(map(functools.partial(cx.op, Opcode.LT), at, window.extents))
            )
            place = threads.xor_steps(cx, elements.steps(target.place), number)
            (value,) = window.read(source, is_inside, 1)
            cx.emit(Opcode.STORE, [memory.advance(cx, target.pointer, place, int32(1)), value])

    branches.either(cx, window.has_vectors(run if is_copied(grid) else 1), in_vectors, one_by_one)
