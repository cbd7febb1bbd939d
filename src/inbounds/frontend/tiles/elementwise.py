"""Elementwise operations on tiles, with NumPy's broadcasting. Any operation on numbers can be one."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import control, numbers, promotion
from inbounds.frontend.context import Context, Unreachable
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.tiles import branches, padding, registers, shapes, threads
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo, RegisterTile
from inbounds.frontend.values import AnyTile, FloatKind, Number
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COLLECTIVES, NEEDS_WHOLE_BLOCK, PURE, WRITES
from inbounds.ir.tiles import Shape, TileLayout
from inbounds.ir.types import Pointer, Scalar, boolean, f32, i32

_DEEPEST = 24  # The deepest nesting of lazy tiles, which are evaluated by recursion.
_CONVERGENT = COLLECTIVES | NEEDS_WHOLE_BLOCK


def has_tile(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, AnyTile) for operand in operands)


def apply(
    cx: Context, function: Callable[..., Any], operands: Sequence[Any], may_defer: bool = True
) -> AnyTile:
    """Applies `function` to each element. It gets an element of each tile, and other operands unchanged."""
    shape = shapes.broadcast(cx, [each.shape for each in operands if isinstance(each, AnyTile)])
    operands = [
        shapes.of_rank(cx, each, len(shape)) if isinstance(each, AnyTile) else each for each in operands
    ]
    tiles = [each for each in operands if isinstance(each, AnyTile)]

    def call(*elements: ir.Value) -> Any:
        own, outer, cx.is_elementwise = iter(elements), cx.is_elementwise, True
        try:
            return function(
                *(each.element(next(own)) if isinstance(each, AnyTile) else each for each in operands)
            )
        finally:
            cx.is_elementwise = outer

    result, nodes = _trial_translation(cx, call, tiles)
    result = _as_array(result, operands) if may_defer else result

    def on(*elements: ir.Value) -> ir.Value:
        return numbers.convert(cx, call(*elements), result.type)

    made: AnyTile | None = _deferred(on, tiles, shape, result.type, nodes) if may_defer else None
    if made is None:
        layout = registers.common_layout(cx, tiles, shape)
        columns = [registers.broadcast_values(cx, tile, layout) for tile in tiles]
        if _writes(nodes):
            made = _once_for_each(cx, on, columns, tiles, layout, result, _has_collective(nodes))
        else:
            made = registers.from_values(
                layout, list(map(functools.cache(on) if may_defer else on, *columns))
            )
    return padding.inherited(cx, dataclasses.replace(made, kind=result.kind), tiles)


def converted(cx: Context, tile: AnyTile, type: Scalar) -> AnyTile:
    return apply(cx, lambda element: Number(numbers.convert(cx, element, type)), [tile])


def _as_array(result: ResultType, operands: Sequence[Any]) -> ResultType:
    """Adjusts a result type for arrays: NumPy's functions of f32 or narrower data give no Python float."""
    elements = [each.element(ir.Value(each.type)) if isinstance(each, AnyTile) else each for each in operands]
    data = [promotion.own(each) for each in elements if numbers.is_float(each)]
    if result.kind is not FloatKind.PYTHON or all(each.type.bits > 32 for each in data):
        return result
    return ResultType(f32) if ResultType(f32) in data else promotion.weak(FloatKind.HALF)


def _trial_translation(
    cx: Context, call: Callable[..., Any], tiles: Sequence[AnyTile]
) -> tuple[ResultType, list[ir.Node]]:
    """Translates the function on unknown elements, and gives its result type and its code.

    Constant elements fold branches, so their types could differ. Addresses in shared memory are computed from
    a tile's type, so all of its elements must have that type.
    """
    before, cx.variables, type = cx.variables, dict(cx.variables), ResultType(i32)
    with cx.inside(trial := list[ir.Node]()), contextlib.suppress(Unreachable):
        numbers.typed(cx, result := call(*(ir.Value(tile.type) for tile in tiles)))
        type = promotion.own(result)
    cx.variables = before
    return type, list(ir.walk(trial))


def _deferred(
    on: Callable[..., ir.Value], tiles: Sequence[AnyTile], shape: Shape, type: Scalar, nodes: list[ir.Node]
) -> LazyTile | None:
    """The result as a lazy tile, or None. Code that could fault is never lazy, as it must fault in place."""
    lazy_tiles = [tile for tile in tiles if isinstance(tile, LazyTile) and tile.depth < _DEEPEST]
    if len(lazy_tiles) < len(tiles) or not all(
        isinstance(node, ir.Op) and node.code in PURE for node in nodes
    ):
        return None

    def compute(at: Coordinates, memo: Memo) -> ir.Value:
        return on(*(tile.at(at, memo) for tile in lazy_tiles))

    return LazyTile(shape, type, compute, max(tile.depth for tile in lazy_tiles) + 1)


def has_effects(nodes: list[ir.Node]) -> bool:
    return _writes(nodes) or _has_collective(nodes)


def _has_collective(nodes: list[ir.Node]) -> bool:
    return any(isinstance(node, ir.Op) and node.code in _CONVERGENT for node in nodes)


def _writes(nodes: list[ir.Node]) -> bool:
    """Whether some code writes what other threads see."""
    found = (node for node in nodes if isinstance(node, ir.Op) and node.code in WRITES)
    return any(op.args[0].type is not Pointer.LOCAL for op in found)


def _once_for_each(
    cx: Context,
    on: Callable[..., ir.Value],
    columns: Sequence[Sequence[ir.Value]],
    tiles: Sequence[AnyTile],
    layout: TileLayout,
    type: ResultType,
    has_collective: bool,
) -> RegisterTile:
    """Calls a function that writes once for each element, and not for padding, whose result is 0.

    One of the threads that hold an element makes the call, and passes its result to the others. No thread can
    be left out of a collective, so a function that has one needs a tile with neither copies nor padding.
    """
    zero, mask = type.number(ir.Const(type.type, 0)), padding.mask(cx, tiles, layout.shape)
    always = [ir.Const(boolean, True)] * len(layout.offsets)
    wanted = registers.broadcast_values(cx, mask, layout) if mask else always
    if has_collective:
        problem = "a helper that writes and also has a collective needs a tile"
        if layout.copies:
            cx.fail(f"{problem} with an element for every thread")
        cx.check(
            branches.all_of(cx, wanted), cx.site(ir.Failure.ASSERTION, detail=f"{problem} without padding")
        )
        wanted = always

    def if_wanted(is_wanted: ir.Value, *elements: ir.Value) -> Any:
        holds = numbers.truth(cx, Number(is_wanted))
        return control.branch(cx, holds, lambda: type.number(on(*elements)), lambda: zero)

    is_first = numbers.truth(cx, Number(threads.is_first_copy(cx, layout.copies)))
    results = control.branch(
        cx, is_first, lambda: tuple(map(if_wanted, wanted, *columns)), lambda: (zero,) * len(wanted)
    )
    made = registers.from_values(layout, [each.value for each in results])
    return (
        registers.from_values(layout, registers.convert_layout(cx, made, layout)) if layout.copies else made
    )


def arange(cx: Context, count: Any) -> LazyTile:
    return registers.coordinates(threads.as_shape(cx, (count,)), 0)
