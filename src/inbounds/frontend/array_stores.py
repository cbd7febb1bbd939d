"""Assignment to a whole row or slice, as in `out[i, :] = row`.

NumPy reads all of the right side before it stores anything. A loop gives the same result if it overwrites no
element that it has yet to read. Separate arguments are kept apart by the launch. Within one array, the loop
takes the direction that is safe, and checks that there is one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from inbounds.frontend import arrays, control, iteration, memory, numbers
from inbounds.frontend.arrays import Extent
from inbounds.frontend.context import Context
from inbounds.frontend.values import AnyTile, Number, View, describe
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Record, boolean, i64

_TRUE: ir.Value = ir.Const(boolean, True)
_FALSE: ir.Value = ir.Const(boolean, False)


def store(cx: Context, place: View, value: Any, write: Callable[..., Any] = memory.write) -> None:
    """Translates `place[...] = value`, where the place is one element or has axes left.

    `write` stores one element. An atomic on a long row takes its place.
    """
    is_record = type(place.element) is Record
    if place.shape and isinstance(value, AnyTile):
        cx.fail("a tile is stored through `ib.tiles`, as in `ib.tiles(a[start:], 128)[0] = t`")
    if not place.shape or not (is_record or arrays.is_operand(value)):
        write(cx, place, value)
        return
    if value is place and write is memory.write:  # It has been updated in place.
        return
    value = arrays.gathered(cx, value)
    is_item = is_record and not arrays.is_array(value)
    shape = () if is_item else arrays.shape_of(cx, value)
    if len(shape) > len(place.shape):
        cx.fail(f"cannot store {describe(value)} in {describe(place)}, which has fewer axes")
    shape = arrays.broadcast(cx, place.shape, shape, may_grow=False)

    def copy(_: None, indices: tuple[Extent, ...]) -> None:
        item = value if is_item else arrays.element(cx, value, indices)
        write(cx, arrays.place(cx, place, indices), item)

    def forwards() -> None:
        iteration.fold(cx, iteration.indices(cx, shape), None, copy)

    def backwards() -> None:
        iteration.fold(
            cx, iteration.backwards(cx, iteration.indexed(cx, iteration.indices(cx, shape))), None, copy
        )

    sources = [view for view in dict.fromkeys(arrays.views_in(value)) if _may_clash(cx, place, view)]
    control.branch(cx, bool(sources) and _goes_backwards(cx, place, sources), backwards, forwards)


def _origin(cx: Context, pointer: ir.Value) -> tuple[ir.Value, list[ir.Value]]:
    """The pointer that another is derived from, and the indices and strides that lead from there."""
    steps = []
    while cx.pointers.get(pointer):
        pointer, *step = cx.pointers[pointer]
        steps += step
    return pointer, steps


def _may_clash(cx: Context, place: View, source: View) -> bool:
    """Whether only a test in the kernel can tell if a source overlaps the place in a way that matters."""
    (ours, our_steps), (theirs, their_steps) = _origin(cx, place.pointer), _origin(cx, source.pointer)
    if ours.type is not theirs.type:
        return False
    if ours is theirs:
        one, other = (
            [*our_steps, *place.shape, *place.strides],
            [*their_steps, *source.shape, *source.strides],
        )
        is_alike = _are_alike(place, source) and len(one) == len(other)
        return not (is_alike and all(map(dataflow.same, one, other)))
    if isinstance(ours, ir.Parameter) and isinstance(theirs, ir.Parameter):
        cx.program.copies.add((ours, theirs))
        return False
    return not all(each in cx.pointers or isinstance(each, ir.Parameter) for each in (ours, theirs))


def _are_alike(place: View, source: View) -> bool:
    return place.element.itemsize == source.element.itemsize and len(place.shape) == len(source.shape)


def _all(cx: Context, conditions: Iterable[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(cx.op, Opcode.AND), conditions, _TRUE)


def _any(cx: Context, conditions: Iterable[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(cx.op, Opcode.OR), conditions)


def _equal(cx: Context, a: ir.Value, b: ir.Value) -> ir.Value:
    return _TRUE if dataflow.same(a, b) else cx.op(Opcode.EQ, a, b)


def _span(cx: Context, view: View) -> tuple[ir.Value, ir.Value]:
    """The addresses of the first byte of a view that is not empty, and of the byte after its last."""
    low = cx.op(Opcode.ADDRESS, view.pointer, type=i64)
    high = cx.op(Opcode.ADD, low, view.element.itemsize)
    for extent, stride in zip(view.shape, view.strides, strict=True):
        reach = cx.op(Opcode.MUL, cx.op(Opcode.SUB, extent, 1), stride)
        low = cx.op(Opcode.ADD, low, cx.op(Opcode.MIN, reach, 0))
        high = cx.op(Opcode.ADD, high, cx.op(Opcode.MAX, reach, 0))
    return low, high


def _placement(cx: Context, place: View, source: View) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Whether any order is safe for a source, whether it is the place shifted, and whether it lies behind."""
    (low, high), (first, end) = _span(cx, place), _span(cx, source)
    empty = (cx.op(Opcode.EQ, extent, 0) for extent in place.shape)
    is_apart = _any(cx, [*empty, cx.op(Opcode.LE, high, first), cx.op(Opcode.LE, end, low)])
    pairs = zip(place.shape, source.shape, strict=False)
    if not _are_alike(place, source) or any(arrays.is_one(b) and not arrays.is_one(a) for a, b in pairs):
        return is_apart, _FALSE, _FALSE
    is_shifted = _all(cx, map(functools.partial(_equal, cx), place.strides, source.strides))
    is_safe = _any(cx, [is_apart, _all(cx, [is_shifted, cx.op(Opcode.EQ, first, low)])])
    is_behind = cx.op(Opcode.XOR, cx.op(Opcode.LT, first, low), cx.op(Opcode.LT, place.strides[0], 0))
    return is_safe, is_shifted if len(place.shape) == 1 else _FALSE, is_behind


def _goes_backwards(cx: Context, place: View, sources: list[View]) -> bool | ir.Value:
    """Whether the loop has to run backwards. It checks that one direction is safe for all the sources."""
    placements = [_placement(cx, place, source) for source in sources]
    forwards, backwards = (
        _all(
            cx,
            (
                _any(cx, [is_safe, _all(cx, [is_shifted, cx.op(Opcode.XOR, is_behind, is_forwards)])])
                for is_safe, is_shifted, is_behind in placements
            ),
        )
        for is_forwards in (True, False)
    )
    shifts = [constant(is_shifted) for _, is_shifted, _ in placements]
    if shifts != [1]:  # One shifted source always has a safe direction.
        problem = "the right side overlaps the place where it is stored; copy it to another array first"
        cx.check(_any(cx, [forwards, backwards]), cx.site(ir.Failure.ASSERTION, detail=problem))
    return set(shifts) != {0} and numbers.truth(cx, Number(cx.negate(forwards)))
