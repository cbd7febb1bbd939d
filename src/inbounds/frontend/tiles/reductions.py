"""Reductions along an axis: within each thread, then each warp, then the block, always in one order."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, padding, registers, shapes, shared_memory, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo
from inbounds.frontend.values import AnyTile
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, TileLayout
from inbounds.ir.types import Scalar, boolean, f64, i32, i64

Combine = Callable[[ir.Value, ir.Value], ir.Value]
_OPERATIONS = {
    "bitwise_or": Opcode.OR,
    "bitwise_xor": Opcode.XOR,
    "max": Opcode.MAX,
    "min": Opcode.MIN,
    "prod": Opcode.MUL,
    "sum": Opcode.ADD,
}


def reduce(name: str, tile: AnyTile, cx: Context, axis: Any = None, keepdims: Any = False) -> Any:
    """Reduces a tile by `name`, which is one of `_OPERATIONS`.

    Narrow types are widened first, as in arithmetic.
    """
    own, axes, type = (
        registers.to_registers(cx, tile),
        shapes.axes_of(cx, tile, axis),
        numbers.working(tile.type),
    )
    combine = combiner(cx, name, type)

    shape = tuple(1 if each in axes else extent for each, extent in enumerate(tile.shape))
    result = own.layout.narrowed(shape)
    groups: dict[tuple[int, ...], list[ir.Value]] = {offset: [] for offset in result.offsets}
    for offset, value in zip(own.layout.offsets, own.values, strict=True):
        groups[tuple(0 if each in axes else at for each, at in enumerate(offset))].append(
            cx.cast(value, type)
        )
    values = [tree_reduce(combine, group) for group in groups.values()]

    bits = [bit for bit, owner in enumerate(own.layout.owners) if owner and owner[0] in axes]
    threads.require_uniform(cx)
    for bit in (bit for bit in bits if bit < LANE_BITS):
        values = [combine(v, cx.op(Opcode.SHUFFLE, v, int32(1 << bit), attribute="xor")) for v in values]
    if warp_bits := [bit for bit in bits if bit >= LANE_BITS]:
        values = _across_warps(cx, combine, values, result, warp_bits, bool(tile.kind) and type is f64)
    reduced = dataclasses.replace(registers.from_values(result, values), kind=tile.computed_kind)
    return _shaped(cx, with_padding_of(cx, reduced, tile), axes, keepdims)


def locate(name: str, tile: AnyTile, cx: Context, axis: Any = None, keepdims: Any = False) -> Any:
    """Implements `argmin` and `argmax`: the first NaN, or else the first of the best, and never padding.

    It finds the best value, gives each element a rank with its index in the low bits, and takes the least.
    """
    axis = axis if axis is None else shapes.axis_of(cx, tile, axis)
    axes, type = shapes.axes_of(cx, tile, axis), numbers.working(tile.type)
    own, count = registers.to_registers(cx, tile), math.prod(tile.shape[each] for each in axes)
    inside = padding.mask(cx, [tile], tile.shape) or registers.splat(tile.shape, ir.Const(boolean, True))
    inside = registers.with_layout(cx, inside, own.layout)
    least, most = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    worst = ir.Const(type, most if name == "min" else least)
    data = registers.zipped(
        cx, lambda holds, value: cx.select(holds, cx.cast(value, type), worst), [inside, own]
    )
    best = reduce(name, dataclasses.replace(data, kind=tile.kind), cx, axis, True)

    def rank(holds: ir.Value, value: ir.Value, best: ir.Value, index: ir.Value) -> ir.Value:
        is_best = cx.op(Opcode.AND, holds, cx.op(Opcode.EQ, value, best))
        found = cx.select(is_best, cx.op(Opcode.ADD, index, count), int32(2 * count))
        return cx.select(cx.op(Opcode.NE, value, value), index, found) if type.is_float else found

    indices = shapes.flat_index(cx, tile.shape) if axis is None else registers.coordinates(tile.shape, *axes)
    first = reduce("min", registers.zipped(cx, rank, [inside, data, best, indices]), cx, axis, True)
    result = registers.zipped(cx, lambda rank: cx.cast(cx.op(Opcode.AND, rank, count - 1), i64), [first])
    return _shaped(cx, with_padding_of(cx, result, tile), axes, keepdims)


def with_padding_of(cx: Context, result: AnyTile, tile: AnyTile) -> AnyTile:
    """Marks as padding the elements of a reduction of `tile` that come from nothing else."""

    def reduced(levels: AnyTile) -> AnyTile:
        for axis, extent in enumerate(result.shape):
            if extent < levels.shape[axis]:
                is_lazy = isinstance(levels, LazyTile)
                levels = _lazy_maximum(cx, levels, axis) if is_lazy else reduce("max", levels, cx, axis, True)
        return levels

    validity = tile.validity and padding.moved(cx, tile, reduced)
    return dataclasses.replace(result, extents=tile.extents, validity=validity)


def _lazy_maximum(cx: Context, levels: Any, axis: int) -> LazyTile:
    """Reduces lazy levels by a loop in each thread. Unlike a collective, that vanishes if nothing uses it."""

    def compute(at: Coordinates, memo: Memo) -> ir.Value:
        def step(index: ir.Value, most: Sequence[ir.Value]) -> list[ir.Value]:
            level = levels.at((*at[:axis], cx.cast(index, i32), *at[axis + 1 :]), Memo())
            return [cx.op(Opcode.MAX, most[0], level)]

        return branches.fold(cx, (0, levels.shape[axis], 1), [int32(padding.NO_ARRAY)], step)[0]

    return LazyTile((*levels.shape[:axis], 1, *levels.shape[axis + 1 :]), i32, compute, levels.depth + 1)


def combiner(cx: Context, name: str, type: Scalar) -> Combine:
    """The operation of the reduction `name` on two values of a working type."""
    if name in ("min", "max") and type.is_float:
        return functools.partial(cx.op, Opcode.MATH, attribute=f"f{name}")
    return functools.partial(cx.op, _OPERATIONS[name])


def tree_reduce(combine: Combine, values: Sequence[ir.Value]) -> ir.Value:
    while len(values) > 1:
        values = [*map(combine, values[0::2], values[1::2]), *values[len(values) & ~1 :]]
    return values[0]


def _across_warps(
    cx: Context,
    combine: Combine,
    values: list[ir.Value],
    result: TileLayout,
    bits: list[int],
    may_narrow: bool,
) -> list[ir.Value]:
    """Combines the warps' partial results through shared memory.

    They are stored by value, then by the threads that hold different results, then by warp.
    """
    type, parts = values[0].type, 1 << len(bits)
    others = [bit for bit, owner in enumerate(result.owners) if owner]
    buffer, size = (
        shared_memory.scratch(cx, len(values) * parts * type.itemsize << len(others)),
        int32(type.itemsize),
    )

    def packed(chosen: list[int], unit: int) -> ir.Value:
        return threads.xor_steps(
            cx, [unit << chosen.index(bit) if bit in chosen else 0 for bit in range(len(result.owners))]
        )

    first = memory.advance(cx, buffer, packed(others, parts), size)
    rows = [memory.advance(cx, first, int32(k * parts << len(others)), size) for k in range(len(values))]
    with branches.when(cx, threads.is_first_copy(cx, result.copies - sum(1 << bit for bit in bits))):
        part = packed(bits, 1)
        written = [memory.advance(cx, row, part, size) for row in rows]
        for place, value in zip(written, values, strict=True):
            cx.emit(Opcode.STORE, [place, value])
    cx.emit(Opcode.BARRIER)
    run = 1 if may_narrow else min(parts, 16 // type.itemsize)
    places = [[memory.advance(cx, row, int32(k), size) for k in range(0, parts, run)] for row in rows]
    if may_narrow:
        cx.precision.passes_through(itertools.chain(written, *places))
    return [
        tree_reduce(combine, [v for at in row for v in cx.emit(Opcode.LOAD, [at], [type] * run)])
        for row in places
    ]


def _shaped(cx: Context, tile: AnyTile, axes: set[int], keepdims: Any) -> Any:
    keeps_axes = numbers.constant_integer(cx, keepdims, "`keepdims`")
    kept = [axis for axis in range(len(tile.shape)) if keeps_axes or axis not in axes]
    return shapes.with_axes(cx, tile, kept) if kept else registers.as_number(cx, tile)
