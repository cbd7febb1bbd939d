"""Inclusive scans along an axis, by any associative function. It need not be commutative.

The bits of the coordinate are taken from the lowest up. After each, the axis consists of runs twice as
long. An element has the prefix of its run, and each thread the totals of the runs in which it has elements.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import numbers, promotion
from inbounds.frontend.context import Context
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.tiles import (
    branches,
    elementwise,
    exchange,
    padding,
    registers,
    shapes,
    subscripts,
    threads,
)
from inbounds.frontend.values import AnyTile, FloatKind, describe, is_number
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import LANE_BITS, Shape, TileLayout, bits_of
from inbounds.ir.types import Scalar, boolean, f32

Element = Sequence[ir.Value]  # One value of each of the tiles that are scanned together.
Elements = dict[Shape, Element]
Combine = Callable[[Element, Element], Element]


def cumulative(code: Opcode, tile: AnyTile, cx: Context, axis: Any = None) -> AnyTile:
    """Implements `cumsum` and `cumprod`. Narrow types are widened first, as in a reduction."""
    tile, axis = shapes.along(cx, tile, axis)
    wide = _cast(cx, tile, numbers.working(tile.type))
    (made,) = _scanned(cx, lambda a, b: [cx.op(code, a[0], b[0])], [wide], axis)
    return dataclasses.replace(made, kind=tile.computed_kind)


def scan(cx: Context, function: Callable[[Any, Any], Any], given: Any, axis: Any, is_reversed: bool) -> Any:
    """Implements `ib.tile.scan`, of one tile or of a tuple of them."""
    tiles = list(given) if isinstance(given, tuple) else [given]
    if not tiles or not all(isinstance(each, AnyTile) for each in tiles):
        cx.fail(f"a scan takes a tile or a tuple of tiles, not {describe(given)}")
    shape = shapes.broadcast(cx, [each.shape for each in tiles])
    axis, tiles = (
        shapes.axis_of(cx, AnyTile(shape, tiles[0].type), axis),
        [shapes.of_rank(cx, each, len(shape)) for each in tiles],
    )

    def call(types: Sequence[ResultType], *operands: Element) -> Sequence[Any]:
        a, b = (tuple(map(ResultType.number, types, each)) for each in operands)
        before, cx.variables = cx.variables, dict(cx.variables)
        result = function(a, b) if isinstance(given, tuple) else (function(a[0], b[0]),)
        cx.variables = before
        if not (isinstance(result, tuple) and len(result) == len(a) and all(map(is_number, result))):
            cx.fail("the function of a scan must return a number for each tile, in the form of its arguments")
        return result

    types = _stable_types(cx, call, [ResultType(each.type, each.kind) for each in tiles])

    def combine(a: Element, b: Element) -> Element:
        return [
            numbers.convert(cx, each, type.type) for each, type in zip(call(types, a, b), types, strict=True)
        ]

    tiles = [_cast(cx, each, type.type) for each, type in zip(tiles, types, strict=True)]
    flip = functools.partial(subscripts.flipped, cx, axes={axis} if is_reversed else set())
    results = tuple(
        dataclasses.replace(padding.inherited(cx, flip(each), tiles), kind=type.kind)
        for each, type in zip(_scanned(cx, combine, list(map(flip, tiles)), axis), types, strict=True)
    )
    return results if isinstance(given, tuple) else results[0]


def _cast(cx: Context, tile: AnyTile, type: Scalar) -> AnyTile:
    return padding.inherited(cx, registers.zipped(cx, lambda value: cx.cast(value, type), [tile]), [tile])


def _stable_types(
    cx: Context, call: Callable[..., Sequence[Any]], types: list[ResultType]
) -> list[ResultType]:
    """Widens the elements' types until they hold the function's results, by translations that are dropped."""
    seen = []
    while types not in seen:
        seen.append(types)
        with cx.inside(trial := list[ir.Node]()):
            results = call(types, *([ir.Value(type.type) for type in types] for _ in range(2)))
        if elementwise.has_effects(list(ir.walk(trial))):
            cx.fail(
                "the function of a scan runs any number of times, so it may not write or have a collective"
            )
        types = [_holding(cx, type, result) for type, result in zip(types, results, strict=True)]
    return types


def _holding(cx: Context, type: ResultType, result: Any) -> ResultType:
    """A type for both an element and a result. As elsewhere, `math` functions of an f32 tile give f32."""
    if type == ResultType(f32) and promotion.own(result).kind is FloatKind.PYTHON:
        return type
    return promotion.merged(type, promotion.own(result)) or promotion.promote(
        cx, type.number(ir.Value(type.type)), result
    )


def _scanned(cx: Context, combine: Combine, tiles: Sequence[AnyTile], axis: int) -> list[AnyTile]:
    shape = shapes.broadcast(cx, [each.shape for each in tiles])
    layout, operands = registers.common_layout(cx, tiles, shape), list(tiles)
    if any(each.validity for each in tiles):  # Otherwise the padding comes last, where it disturbs nothing.
        whole = padding.inherited(cx, registers.splat(shape, ir.Const(boolean, True)), tiles)
        operands.append(padding.mask(cx, [whole], shape) or whole)
        combine = functools.partial(_skipping_padding, cx, combine)
    columns = [registers.broadcast_values(cx, each, layout) for each in operands]
    prefixes: Elements = dict(zip(layout.offsets, zip(*columns, strict=True), strict=True))
    threads.require_uniform(cx)
    state = _Scan(cx, combine, layout, axis, prefixes)
    for is_own, bits in itertools.groupby(bits_of(shape[axis]), lambda bit: (axis, bit) not in layout.owners):
        (state.within_thread if is_own else state.across_threads)(list(bits))
    results = list(zip(*state.prefixes.values(), strict=True))[: len(tiles)]
    return [padding.inherited(cx, registers.from_values(layout, values), tiles) for values in results]


def _skipping_padding(cx: Context, combine: Combine, a: Element, b: Element) -> Element:
    """Combines elements whose last value says whether they hold any data."""
    values = branches.either(
        cx,
        cx.op(Opcode.AND, a[-1], b[-1]),
        lambda: combine(a[:-1], b[:-1]),
        lambda: _chosen(cx, b[-1], b[:-1], a[:-1]),
    )
    return [*values, cx.op(Opcode.OR, a[-1], b[-1])]


def _chosen(cx: Context, condition: ir.Value, a: Element, b: Element) -> Element:
    return [cx.select(condition, *pair) for pair in zip(a, b, strict=True)]


class _Scan:
    """A thread's prefixes by their offsets, and its totals by the offset of each run's first element.

    Only neighbouring runs are ever combined, in order, so the function sees nothing that could make it fault
    where a serial scan of a part of the axis would not.
    """

    def __init__(
        self, cx: Context, combine: Combine, layout: TileLayout, axis: int, elements: Elements
    ) -> None:
        self.cx, self.combine, self.layout, self.axis = cx, combine, layout, axis
        self.prefixes, self.totals = elements, dict(elements)

    def run_of(self, offset: Shape, bits: int) -> Shape:
        """The start of the run of `2 ** bits` elements that has this one."""
        return tuple(at >> bits << bits if each == self.axis else at for each, at in enumerate(offset))

    def within_thread(self, bits: list[int]) -> None:
        for bit in bits:
            for offset, prefix in self.prefixes.items():
                if offset[self.axis] >> bit & 1:
                    self.prefixes[offset] = self.combine(self.totals[self.run_of(offset, bit + 1)], prefix)
            self.totals = {
                self.run_of(offset, bit + 1): self.combine(self.totals[self.run_of(offset, bit + 1)], total)
                for offset, total in self.totals.items()
                if offset[self.axis] >> bit & 1
            }

    def across_threads(self, bits: list[int]) -> None:
        """Exchanges only the totals, and adds what lies before each run to its prefixes at the end."""
        cx, before = self.cx, self.totals
        has_before: ir.Value = ir.Const(boolean, False)
        for bit in bits:
            place = self.layout.owners.index((self.axis, bit))
            is_upper = cx.op(Opcode.NE, cx.op(Opcode.AND, threads.number(cx), 1 << place), 0)
            mask = threads.int32(1 << place)
            theirs = _like(
                self.totals, exchange.from_partner(cx, _flat(self.totals), mask, place < LANE_BITS)
            )
            before = {at: _chosen(cx, has_before, before[at], theirs[at]) for at in before}
            before = self.prepended(cx.op(Opcode.AND, has_before, is_upper), theirs, before)
            has_before = cx.op(Opcode.OR, has_before, is_upper)
            self.totals = {
                at: self.combine(
                    _chosen(cx, is_upper, theirs[at], own), _chosen(cx, is_upper, own, theirs[at])
                )
                for at, own in self.totals.items()
            }
        firsts = {offset: before[self.run_of(offset, bits[0])] for offset in self.prefixes}
        self.prefixes = self.prepended(has_before, firsts, self.prefixes)

    def prepended(self, condition: ir.Value, firsts: Elements, seconds: Elements) -> Elements:
        """Combines each of `firsts` with its one of `seconds` if the condition holds, or else gives those."""

        def combined() -> list[ir.Value]:
            return _flat({at: self.combine(firsts[at], second) for at, second in seconds.items()})

        return _like(seconds, branches.either(self.cx, condition, combined, lambda: _flat(seconds)))


def _flat(elements: Elements) -> list[ir.Value]:
    return [value for element in elements.values() for value in element]


def _like(elements: Elements, values: Sequence[ir.Value]) -> Elements:
    rest = iter(values)
    return {at: [next(rest) for _ in element] for at, element in elements.items()}
