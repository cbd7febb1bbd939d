"""Sorts a tile along an axis with a bitonic network, in registers.

The elements become integer keys. A stage inverts the keys of the runs that it must sort downwards, so that
every comparison is upwards. The stages are a loop, which keeps the code to the size of the last one.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, exchange, padding, registers, shapes, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.values import AnyTile
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, TileLayout, bits_of
from inbounds.ir.types import Scalar, f32, i32, i64

Values = Sequence[ir.Value]
_LAST = padding.DATA + 1  # What the level of padding is sorted as.


def sort(gives_order: bool, cx: Context, tile: AnyTile, axis: Any = -1, descending: Any = False) -> AnyTile:
    """Implements `sort`, or `argsort`, which is stable. NaN counts as the greatest, and padding goes last."""
    tile, axis = shapes.along(cx, tile, axis)
    flip = -bool(numbers.constant_integer(cx, descending, "`descending`"))
    own = registers.to_registers(cx, tile)
    layout, keys = own.layout, [cx.op(Opcode.XOR, _key(cx, value, gives_order), flip) for value in own.values]

    def spread(other: AnyTile) -> Values:
        return registers.broadcast_values(cx, other, layout)

    # Padding that is at the end already only needs the greatest key. Otherwise its level is sorted by, first.
    mask = None if tile.validity else padding.mask(cx, [tile], tile.shape)
    inside = spread(mask) if mask else []
    if inside:
        keys = [
            cx.select(each, key, ir.Const(key.type, key.type.max))
            for each, key in zip(inside, keys, strict=True)
        ]
    columns: list[Values] = [keys]
    if tile.validity:
        columns.insert(0, [_replaced(cx, level, padding.PADDING, _LAST) for level in spread(tile.validity())])
    if gives_order:
        columns.append(spread(registers.coordinates(tile.shape, axis)))
    columns = _Network(cx, layout, axis).sorted(columns)

    if gives_order:  # The mask tells the prover the indices' range.
        values = [cx.cast(cx.op(Opcode.AND, at, tile.shape[axis] - 1), i64) for at in columns[-1]]
    else:
        values = [_number(cx, cx.op(Opcode.XOR, key, flip), tile.type) for key in columns[-1]]
        values = list(map(cx.select, inside, values, own.values)) or values

    def validity() -> AnyTile:
        return registers.from_values(
            layout, [_replaced(cx, level, _LAST, padding.PADDING) for level in columns[0]]
        )

    return dataclasses.replace(
        registers.from_values(layout, values),
        kind=None if gives_order else tile.kind,
        extents=tile.extents,
        validity=tile.validity and validity,
    )


def _replaced(cx: Context, value: ir.Value, old: int, new: int) -> ir.Value:
    return cx.select(cx.op(Opcode.EQ, value, old), int32(new), value)


def _key(cx: Context, value: ir.Value, merges_zeros: bool) -> ir.Value:
    """An integer that is ordered as the number is."""
    value = cx.cast(value, numbers.working(value.type))
    if not value.type.is_float:
        return value
    type = i32 if value.type is f32 else i64
    key = _with_magnitude_inverted(cx, cx.op(Opcode.BIT_CAST, value, type=type))
    if merges_zeros:
        key = cx.select(cx.op(Opcode.EQ, key, -1), ir.Const(type, 0), key)
    return cx.select(cx.op(Opcode.NE, value, value), ir.Const(type, type.max), key)


def _number(cx: Context, key: ir.Value, type: Scalar) -> ir.Value:
    if type.is_float:
        key = cx.op(Opcode.BIT_CAST, _with_magnitude_inverted(cx, key), type=numbers.working(type))
    return cx.cast(key, type)


def _with_magnitude_inverted(cx: Context, bits: ir.Value) -> ir.Value:
    """Inverts all but the sign of a negative float's bits. Doing it again restores them."""
    signs = cx.op(Opcode.SHR, bits, bits.type.bits - 1)
    return cx.op(Opcode.XOR, bits, cx.op(Opcode.AND, signs, bits.type.max))


class _Network:
    """Sorts records of integers, compared as tuples are. A thread's values go one column after another."""

    def __init__(self, cx: Context, layout: TileLayout, axis: int) -> None:
        self.cx, self.layout, self.axis, self.count = cx, layout, axis, len(layout.offsets)

    def sorted(self, columns: Sequence[Values]) -> list[Values]:
        threads.require_uniform(self.cx)
        stages = 1, len(bits_of(self.layout.shape[self.axis])) + 1, 1
        values = branches.fold(self.cx, stages, list(itertools.chain(*columns)), self.merged)
        return [values[first : first + self.count] for first in range(0, len(values), self.count)]

    def merged(self, stage: ir.Value, values: Values) -> Values:
        """Makes sorted runs of `2 ** stage` elements, which go upwards and downwards in turn."""
        cx, stage = self.cx, self.cx.cast(stage, i32)
        places = registers.broadcast_values(
            cx, registers.coordinates(self.layout.shape, self.axis), self.layout
        )
        flips = [cx.op(Opcode.SUB, 0, cx.op(Opcode.AND, cx.op(Opcode.SHR, at, stage), 1)) for at in places]

        def flipped(values: Values) -> Values:
            return [
                cx.op(Opcode.XOR, value, cx.cast(flip, value.type))
                for value, flip in zip(values, itertools.cycle(flips))
            ]

        values = flipped(values)
        for partner, group in itertools.groupby(
            reversed(bits_of(self.layout.shape[self.axis])), self.partner
        ):
            bits = list(group)
            if partner:
                highest = cx.op(Opcode.MIN, cx.op(Opcode.SUB, stage, 1), bits[0])
                step = functools.partial(self.across_threads, *partner)
                values = branches.fold(cx, (highest, bits[-1] - 1, -1), values, step)
                continue
            for bit in bits:
                values = self.within_thread_if(cx.op(Opcode.LT, bit, stage), bit, values)
        return flipped(values)

    def partner(self, bit: int) -> tuple[int, bool] | None:
        """How far a bit is below the thread's bit that selects it, if any, and whether that is a lane's."""
        if (self.axis, bit) not in self.layout.owners:
            return None
        place = self.layout.owners.index((self.axis, bit))
        return place - bit, place < LANE_BITS

    def within_thread_if(self, condition: ir.Value, bit: int, values: Values) -> Values:
        return branches.either(self.cx, condition, lambda: self.within_thread(bit, values), lambda: values)

    def within_thread(self, bit: int, values: Values) -> Values:
        made, offsets = list(values), self.layout.offsets
        for offset, high in offsets.items():
            if offset[self.axis] >> bit & 1:
                low = offsets[tuple(at ^ (axis == self.axis) << bit for axis, at in enumerate(offset))]
                lows, highs = slice(low, None, self.count), slice(high, None, self.count)
                made[lows], made[highs] = self.ordered(values[lows], values[highs])
        return made

    def across_threads(self, shift: int, in_warp: bool, bit: ir.Value, values: Values) -> Values:
        cx, made = self.cx, list(values)
        mask = cx.op(Opcode.SHL, int32(1), cx.op(Opcode.ADD, cx.cast(bit, i32), shift))
        is_upper = cx.op(Opcode.NE, cx.op(Opcode.AND, threads.number(cx), mask), 0)
        theirs = exchange.from_partner(cx, values, mask, in_warp)
        for record in (slice(first, None, self.count) for first in range(self.count)):
            own, other = values[record], theirs[record]
            if len(own) == 1:
                (low,), (high,) = self.ordered(own, other)
                made[record] = [cx.select(is_upper, high, low)]
            else:
                trades = cx.op(Opcode.XOR, self.is_less(other, own), is_upper)
                made[record] = [cx.select(trades, *pair) for pair in zip(other, own, strict=True)]
        return made

    def ordered(self, a: Values, b: Values) -> tuple[Values, Values]:
        """The lesser and the greater of two records."""
        cx, pairs = self.cx, list(zip(a, b, strict=True))
        if len(pairs) == 1:
            return [cx.op(Opcode.MIN, *pairs[0])], [cx.op(Opcode.MAX, *pairs[0])]
        swaps = self.is_less(b, a)
        return [cx.select(swaps, y, x) for x, y in pairs], [cx.select(swaps, x, y) for x, y in pairs]

    def is_less(self, a: Values, b: Values) -> ir.Value:
        cx, first = self.cx, self.cx.op(Opcode.LT, a[0], b[0])
        return cx.select(cx.op(Opcode.EQ, a[0], b[0]), self.is_less(a[1:], b[1:]), first) if a[1:] else first
