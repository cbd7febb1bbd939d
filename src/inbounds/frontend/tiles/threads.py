"""A block's threads as tile code sees them: their number, and which elements each one holds."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.specs import MAX_RANK
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import OPERAND_ALIGNMENT, Arrangement, Shape, blocked
from inbounds.ir.types import Pointer, boolean, i32, i64

MOST_VALUES = 512  # The most elements of one tile that a thread may hold.


def count(cx: Context) -> int:
    """The number of threads in the block. It is a CompileError if tiles cannot use such a block."""
    threads, *others = cx.grid().block
    if threads < WARP_SIZE or threads.bit_count() != 1 or others != [1, 1]:
        shown = threads if others == [1, 1] else (threads, *others)
        cx.fail(f"tiles need a block of 32, 64, 128, 256, 512 or 1024 threads along one axis, not {shown}")
    return threads


def as_shape(cx: Context, given: Any) -> Shape:
    items = given if isinstance(given, tuple) else (given,)
    shape = tuple(numbers.constant_integer(cx, extent, "the shape of a tile") for extent in items)
    if not 1 <= len(shape) <= MAX_RANK or any(extent < 1 or extent.bit_count() != 1 for extent in shape):
        cx.fail(f"the extents of a tile must be powers of two, not {shape}; its edge is padded and clipped")
    if math.prod(shape) > MOST_VALUES * count(cx):
        cx.fail(f"a tile of shape {shape} is over {MOST_VALUES} elements for each of {count(cx)} threads")
    return shape


def usual(cx: Context, shape: Shape) -> Arrangement:
    return blocked(shape, count(cx))


def int32(value: int) -> ir.Value:
    return ir.Const(i32, value)


def number(cx: Context) -> ir.Value:
    return cx.cast(cx.op(Opcode.THREAD_ID, attribute=0), i32)


def share(cx: Context, steps: Sequence[int], of: ir.Value | None = None) -> ir.Value:
    """The exclusive or of the steps whose bits are set in an i32, by default the thread's number."""
    thread, total, first = of or number(cx), int32(0), 0
    while first < len(steps):
        step, end = steps[first], first + 1
        while step.bit_count() == 1 and end < len(steps) and steps[end] == step << end - first:
            end += 1
        if step:
            field = cx.op(Opcode.AND, cx.op(Opcode.SHR, thread, first), (1 << end - first) - 1)
            total = cx.op(Opcode.XOR, total, cx.op(Opcode.MUL, field, step))
        first = end
    return total


def corner(cx: Context, arrangement: Arrangement) -> list[ir.Value]:
    """The coordinates of the thread's first value."""
    axes = range(len(arrangement.shape))
    return [share(cx, arrangement.steps(lambda *at, axis=axis: at[axis])) for axis in axes]


def is_first_copy(cx: Context, copies: int) -> ir.Value:
    """Whether this is the first of the threads that hold the same elements. See `TileLayout.copies`."""
    return cx.op(Opcode.EQ, cx.op(Opcode.AND, number(cx), copies), 0) if copies else ir.Const(boolean, True)


def all_of(cx: Context, conditions: Sequence[ir.Value]) -> ir.Value:
    unsettled = [each for each in conditions if constant(each) != 1]
    return functools.reduce(functools.partial(cx.op, Opcode.AND), unsettled or [ir.Const(boolean, True)])


def together(cx: Context, *uniform: ir.Value) -> None:
    """Requires all threads of the block to reach this point together, with equal values."""
    cx.emit(Opcode.TOGETHER, uniform)


def scratch(cx: Context, nbytes: int) -> ir.Value:
    """Scratch shared memory, which may be used until the next call, whose barrier ends this use."""
    pointer = cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=nbytes)
    cx.scratch.add(pointer)
    cx.emit(Opcode.BARRIER)
    return pointer


def join_scratch(program: ir.Program, pointers: set[ir.Value]) -> None:
    """Merges all scratch allocations into one. The program's storage must all be declared at its start."""
    body = program.body.body
    if found := [
        node for node in body if isinstance(node, ir.Op) and node.results[:1] and node.results[0] in pointers
    ]:
        first, unit = found[0], OPERAND_ALIGNMENT if program.ops({Opcode.MATMUL}) else 1
        first.attribute = -(-max(op.attribute for op in found) // unit) * unit
        body[:] = [node for node in body if node is first or node not in found]
        for node in ir.walk(body):
            node.args = [first.results[0] if arg in pointers else arg for arg in node.args]


def either(
    cx: Context,
    condition: ir.Value,
    then: Callable[[], Sequence[ir.Value] | None],
    otherwise: Callable[[], Sequence[ir.Value] | None],
) -> Sequence[ir.Value]:
    """Emits a two-way branch, and gives the merged values of its arms."""
    if (holds := constant(condition)) is not None:
        return (then() if holds else otherwise()) or ()
    node = ir.If([condition], [], cx.where)
    cx.region.append(node)
    for region, body in zip(node.regions, (then, otherwise), strict=True):
        with cx.inside(region):
            values = list(body() or ())
        region.append(ir.Jump(values, [], cx.where, node))
    node.results = [ir.Value(value.type) for value in values]
    return node.results


@contextlib.contextmanager
def when(cx: Context, condition: ir.Value) -> Iterator[None]:
    """Puts the code that is emitted in the `with` block under a condition."""
    if constant(condition) == 1:
        yield
        return
    node = ir.If([condition], [], cx.where)
    cx.region.append(node)
    with cx.inside(node.then):
        yield
    for region in node.regions:
        region.append(ir.Jump([], [], cx.where, node))


@contextlib.contextmanager
def counting(cx: Context, start: ir.Value, stop: int, step: int) -> Iterator[ir.Value]:
    """Puts the code that is emitted in the `with` block in a loop, and gives the loop's index."""
    node = ir.For([cx.cast(start, i64), memory.int64(stop), memory.int64(step)], [], cx.where, ir.Value(i64))
    cx.region.append(node)
    with cx.inside(node.body):
        yield node.index
    node.body.append(ir.Jump([], [], cx.where, node))
