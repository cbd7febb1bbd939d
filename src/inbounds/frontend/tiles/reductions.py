"""Reductions along an axis: within each thread, then each warp, then the block, always in one order."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, registers, shapes, shared_memory, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import RegisterTile
from inbounds.frontend.values import AnyTile, FloatKind, describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, TileLayout
from inbounds.ir.types import Scalar, f64

Combine = Callable[[ir.Value, ir.Value], ir.Value]


def reduce(name: str, tile: AnyTile, cx: Context, axis: Any = None, keepdims: Any = False) -> Any:
    """Reduces a tile by `name`, which is sum, min or max.

    Narrow types are widened first, as in arithmetic.
    """
    own, rank = registers.to_registers(cx, tile), len(tile.shape)
    axes = set(range(rank)) if axis is None else {numbers.constant_integer(cx, axis, "the axis")}
    if not all(-rank <= each < rank for each in axes):
        cx.fail(f"{describe(tile)} has no axis {min(axes)}")
    axes, type = {each % rank for each in axes}, numbers.working(tile.type)
    combine = combiner(cx, name, type)

    kind = FloatKind.PYTHON if tile.kind is FloatKind.LITERAL else tile.kind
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
    reduced = dataclasses.replace(registers.from_values(result, values), kind=kind, extents=tile.extents)
    return _shaped(cx, reduced, axes, numbers.constant_integer(cx, keepdims, "`keepdims`"))


def combiner(cx: Context, name: str, type: Scalar) -> Combine:
    """The operation of the reduction `name` on two values of a working type."""
    if name != "sum" and type.is_float:
        return functools.partial(cx.op, Opcode.MATH, attribute=f"f{name}")
    return functools.partial(cx.op, {"sum": Opcode.ADD, "min": Opcode.MIN, "max": Opcode.MAX}[name])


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


def _shaped(cx: Context, tile: RegisterTile, axes: set[int], keeps_axes: int) -> Any:
    kept = [axis for axis in range(len(tile.shape)) if keeps_axes or axis not in axes]
    if kept:
        return shapes.with_axes(cx, tile, kept)
    cx.program.reduced.add(tile.values[0])
    return tile.element(tile.values[0])
