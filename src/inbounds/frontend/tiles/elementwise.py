"""Elementwise operations on tiles, with NumPy's broadcasting. Any operation on numbers can be one."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from inbounds.frontend import control, numbers, promotion, small_arrays
from inbounds.frontend.context import Context, Unreachable
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.tiles import branches, padding, registers, shapes, threads
from inbounds.frontend.tiles.values import Coordinates, LazyTile, Memo, RegisterTile
from inbounds.frontend.values import AnyTile, FloatKind, Number, SmallArray, same_tuple
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COLLECTIVES, NEEDS_WHOLE_BLOCK, PURE, WRITES, Opcode
from inbounds.ir.tiles import Shape, TileLayout, bits_of
from inbounds.ir.types import Pointer, Scalar, boolean, f32, i32

_DEEPEST = 24  # The deepest nesting of lazy tiles, which are evaluated by recursion.
_CONVERGENT = COLLECTIVES | NEEDS_WHOLE_BLOCK


def has_tile(operands: Sequence[Any]) -> bool:
    return any(isinstance(operand, AnyTile) for operand in operands)


def from_array(cx: Context, array: Any) -> LazyTile:
    """A small array, which every thread should hold alike, as a tile."""
    array = (
        small_arrays.current(cx, array) if isinstance(array, SmallArray) else small_arrays.from_numpy(array)
    )
    shape, cells = threads.as_shape(cx, array.shape), [numbers.typed(cx, each) for each in array.elements]

    def compute(at: Coordinates, memo: Memo) -> ir.Value:
        index, choices = shapes.flat_index(cx, shape).at(at, memo), cells
        for bit in bits_of(len(cells)):
            is_odd = cx.op(Opcode.NE, cx.op(Opcode.AND, index, 1 << bit), 0)
            choices = [
                cx.select(is_odd, odd, even) for even, odd in zip(choices[::2], choices[1::2], strict=True)
            ]
        return choices[0]

    return LazyTile(shape, cells[0].type, compute, kind=promotion.own(array.cells[0]).kind)


def sample(tile: AnyTile) -> Any:
    """An element that stands only for a tile's type."""
    return tile.element(ir.Value(tile.type))


def apply(cx: Context, function: Callable[..., Any], operands: Sequence[Any], may_defer: bool = True) -> Any:
    """Applies `function` to each element. It gets an element of each tile, and other operands unchanged.

    It gives a tile if the function gives a number, a tuple of tiles for a tuple, and None for None.
    """
    if may_defer:  # A helper that is mapped gets an array whole.
        operands = [from_array(cx, each) if small_arrays.is_in_registers(each) else each for each in operands]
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

    like, nodes = _trial_translation(cx, call, tiles)
    types = [promotion.own(each) for each in _numbers_in(like)]
    types = [_as_array(type, operands) for type in types] if may_defer else types

    def on(*elements: ir.Value) -> list[ir.Value]:
        results = zip(_numbers_in(call(*elements)), types, strict=True)
        return [numbers.convert(cx, result, type.type) for result, type in results]

    made: Sequence[AnyTile]
    if may_defer and len(types) == 1 and (lazy := _deferred(on, tiles, shape, types[0].type, nodes)):
        made = [lazy]
    else:
        layout = registers.common_layout(cx, tiles, shape)
        columns = [registers.broadcast_values(cx, tile, layout) for tile in tiles]
        if _writes(nodes):
            made = _once_for_each(cx, on, columns, tiles, layout, types, _has_collective(nodes))
        else:
            made = _by_result(layout, list(map(functools.cache(on) if may_defer else on, *columns)))
    results = [
        padding.inherited(cx, dataclasses.replace(tile, kind=type.kind), tiles)
        for tile, type in zip(made, types, strict=True)
    ]
    return same_tuple(like, results) if isinstance(like, tuple) else next(iter(results), None)


def _numbers_in(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else () if result is None else (result,)


def _by_result(layout: TileLayout, rows: Sequence[Sequence[ir.Value]]) -> list[RegisterTile]:
    """A tile for each of a function's results, from those for each of the thread's elements."""
    return [registers.from_values(layout, values) for values in zip(*rows, strict=True)]


def converted(cx: Context, tile: AnyTile, type: Scalar) -> AnyTile:
    made: AnyTile = apply(cx, lambda element: Number(numbers.convert(cx, element, type)), [tile])
    return made


def _as_array(result: ResultType, operands: Sequence[Any]) -> ResultType:
    """Adjusts a result type for arrays: NumPy's functions of f32 or narrower data give no Python float."""
    elements = [sample(each) if isinstance(each, AnyTile) else each for each in operands]
    data = [promotion.own(each) for each in elements if numbers.is_float(each)]
    if result.kind is not FloatKind.PYTHON or all(each.type.bits > 32 for each in data):
        return result
    return ResultType(f32) if ResultType(f32) in data else promotion.weak(FloatKind.HALF)


def _trial_translation(
    cx: Context, call: Callable[..., Any], tiles: Sequence[AnyTile]
) -> tuple[Any, list[ir.Node]]:
    """Translates the function on unknown elements, and gives its result and its code.

    Constant elements fold branches, so their types could differ. Addresses in shared memory are computed from
    a tile's type, so all of its elements must have that type.
    """
    before, cx.variables, result = cx.variables, dict(cx.variables), Number(ir.Value(i32))
    with cx.inside(trial := list[ir.Node]()), contextlib.suppress(Unreachable):
        for each in _numbers_in(result := call(*(ir.Value(tile.type) for tile in tiles))):
            numbers.typed(cx, each)
    cx.variables = before
    return result, list(ir.walk(trial))


def _deferred(
    on: Callable[..., list[ir.Value]],
    tiles: Sequence[AnyTile],
    shape: Shape,
    type: Scalar,
    nodes: list[ir.Node],
) -> LazyTile | None:
    """The result as a lazy tile, or None. Code that could fault is never lazy, as it must fault in place."""
    lazy_tiles = [tile for tile in tiles if isinstance(tile, LazyTile) and tile.depth < _DEEPEST]
    if len(lazy_tiles) < len(tiles) or not all(
        isinstance(node, ir.Op) and node.code in PURE for node in nodes
    ):
        return None

    def compute(at: Coordinates, memo: Memo) -> ir.Value:
        return on(*(tile.at(at, memo) for tile in lazy_tiles))[0]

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
    on: Callable[..., list[ir.Value]],
    columns: Sequence[Sequence[ir.Value]],
    tiles: Sequence[AnyTile],
    layout: TileLayout,
    types: Sequence[ResultType],
    has_collective: bool,
) -> list[RegisterTile]:
    """Calls a function that writes once for each element, and not for padding, whose result is 0.

    One of the threads that hold an element makes the call, and passes its result to the others. No thread can
    be left out of a collective, so a function that has one needs a tile with neither copies nor padding.
    """
    zeros = tuple(type.number(ir.Const(type.type, 0)) for type in types)
    mask = padding.mask(cx, tiles, layout.shape)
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
        return control.branch(
            cx, holds, lambda: tuple(map(ResultType.number, types, on(*elements))), lambda: zeros
        )

    is_first = numbers.truth(cx, Number(threads.is_first_copy(cx, layout.copies)))
    results = control.branch(
        cx, is_first, lambda: tuple(map(if_wanted, wanted, *columns)), lambda: (zeros,) * len(wanted)
    )
    made = _by_result(layout, [[each.value for each in row] for row in results])
    if not layout.copies:
        return made
    return [registers.from_values(layout, registers.convert_layout(cx, tile, layout)) for tile in made]


def arange(cx: Context, count: Any) -> LazyTile:
    return registers.coordinates(threads.as_shape(cx, (count,)), 0)
