"""Loops over anything that Python can iterate, for `for` statements, generators and reductions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inbounds.frontend import arrays, control, memory, numbers, small_arrays, special_methods, windows
from inbounds.frontend.arrays import ArrayExpression, Extent, as_value
from inbounds.frontend.context import Context, Join
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import grids, pipelines, subscripts
from inbounds.frontend.tiles.values import Pipeline, TileGrid
from inbounds.frontend.values import (
    AnyTile,
    Deferred,
    Number,
    Ragged,
    RecordReference,
    RunTimeRange,
    SmallArray,
    StructInstance,
    View,
    describe,
    python_int,
)
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i64, u64

MAX_UNROLL = 4096
_UNROLLED_TILE_ROWS = 16  # A loop over a longer tile indexes it at run time.

# Translates one iteration. It gets the item, and the join that a `continue` jumps to.
Visit = Callable[[Any, Join], Any]


@dataclass(frozen=True)
class Indexed:
    """A sequence: its length, which is not negative, and a function that translates the item at an index."""

    count: ir.Value
    item: Callable[[Extent], Any]
    most: int | None = None
    """A bound on the count, if the indices must be constants because a tuple takes part."""


class RunTimeLength(Exception):
    """Raised when the expansion of an iterator meets a length or an `if` that is not constant."""


# A Python generator that translates each item when it is asked for. It may raise `RunTimeLength`.
Expansion = Generator[Any, None, None]
Plain = tuple[Any, ...] | range | RunTimeRange | View


@dataclass(frozen=True, eq=False)
class Iterator(Deferred):
    """A `zip`, a generator or the like. As in Python, each item is made when it is taken, and once.

    `items` is a sequence or, where they cannot be counted, a function of the last two arguments of `each`.
    Those may yet prove to be of constant number, if there is a way to `expand` them. A `reversed` may instead
    hold a plain tuple, range or view, which `unwrapped` gives to whatever takes the items.
    """

    name: str
    items: Indexed | Callable[[ast.stmt, Visit], None] | Plain
    expand: Callable[[], Expansion] | None = None

    def describe(self) -> str:
        return self.name


def _consume(cx: Context, iterator: Iterator) -> Any:
    if iterator in cx.consumed or iterator.loops != cx.loops():
        cx.fail(f"{iterator.name} gives its items only once; write it where it is used, or make it a `tuple`")
    cx.consumed[iterator] = None
    return iterator.items


def unwrapped(cx: Context, value: Any) -> Any:
    """Uses up an iterator over a plain sequence, and gives that sequence. Anything else is unchanged."""
    is_plain = isinstance(value, Iterator) and not (isinstance(value.items, Indexed) or callable(value.items))
    return _consume(cx, value) if is_plain else value


def is_counted(value: Any) -> bool:
    return not isinstance(value, Pipeline | StructInstance | RecordReference) and not (
        isinstance(value, Iterator) and callable(value.items)
    )


def is_unrolled(value: Any) -> bool:
    """Whether something is iterated at compile time, when it is given to a generator, `zip` or the like."""
    return isinstance(value, tuple) or (isinstance(value, range | str | bytes) and not value[MAX_UNROLL:])


def has_constant_length(value: Any) -> bool:
    """Whether something is unrolled, or is an iterator that takes all of its items from such things."""
    if isinstance(value, Iterator) and isinstance(items := value.items, Indexed):
        return items.most is not None and constant(items.count) == items.most
    return is_unrolled(value)


def may_expand(value: Any) -> bool:
    return has_constant_length(value) or (isinstance(value, Iterator) and value.expand is not None)


def one_by_one(cx: Context, value: Any) -> Expansion:
    if not may_expand(value):
        raise RunTimeLength
    if not isinstance(value, Iterator):
        yield from value
        return
    items = _consume(cx, value)
    yield from value.expand() if value.expand else map(items.item, range(items.most))


def expanded(cx: Context, value: Any) -> Any:
    """A tuple of all the items of an iterator, if their number is constant. Anything else is unchanged."""
    value = unwrapped(cx, value)
    if not (isinstance(value, Iterator) and may_expand(value)):
        return value
    undo = cx.checkpoint()
    try:
        return tuple(one_by_one(cx, value))
    except RunTimeLength:
        undo()
        return value


def indexed(cx: Context, over: Any, subject: str = "the array") -> Indexed:
    """Anything iterable whose items can be counted beforehand, as a sequence."""
    over = arrays.fresh(cx, unwrapped(cx, over))
    if not is_counted(over) and isinstance(over, Iterator | Pipeline):
        cx.fail(f"the items of {describe(over)} cannot be counted beforehand; use a `tuple` or a counter")
    match over:
        case Iterator():
            items: Indexed = _consume(cx, over)
            return items
        case tuple():
            return Indexed(int64(len(over)), functools.partial(operator.getitem, over), len(over))
        case range():
            return _of_range(cx, RunTimeRange(*_bounds(cx, over)))
        case RunTimeRange():
            return _of_range(cx, over)
        case TileGrid():
            bounds, tile_at = grids.range_and_items(cx, over)
            return Indexed(bounds[1], lambda i: tile_at(as_value(i)))
        case AnyTile(shape=[rows, *_]):

            def part(index: Extent) -> Any:
                return subscripts.subscript(
                    cx, over, [index if isinstance(index, int) else Number(index)], subject
                )

            return Indexed(int64(rows), part, rows if rows <= _UNROLLED_TILE_ROWS else None)
        case Ragged():
            return Indexed(over.count, lambda i: memory.ragged_item(cx, over, Number(as_value(i)), subject))
        case View(shape=[count, *_]):
            return Indexed(
                count, lambda i: memory.read(cx, memory.narrow(cx, over, [Number(as_value(i))], subject))
            )
        case SmallArray():
            row = functools.partial(_row_in_registers, cx, small_arrays.follow(cx, over))
            return Indexed(int64(over.shape[0]), row, over.shape[0])
        case ArrayExpression(shape=[count, *_]):
            most = count if isinstance(count, int) else None
            return Indexed(as_value(count), functools.partial(_row_of_expression, cx, over), most)
    cx.fail(f"expected a range, an array or a tuple to run over, not {describe(over)}")


def _row_in_registers(cx: Context, latest: Callable[[], Any], index: Extent) -> Any:
    small_arrays.note_read(cx, array := control.usable(cx, latest(), "this"))
    return array[constant(as_value(index))]


def _row_of_expression(cx: Context, expression: ArrayExpression, index: Extent) -> Any:
    return arrays.row(cx, arrays.fresh(cx, expression), index, len(expression.shape))


def _bounds(cx: Context, over: range) -> tuple[ir.Value, ir.Value, ir.Value]:
    if not all(map(i64.holds, (over.start, over.stop, over.step))):
        cx.fail("the bounds of a range must fit in 64 bits")
    return int64(over.start), int64(over.stop), int64(over.step)


def _ends(cx: Context, over: RunTimeRange) -> tuple[ir.Value, ir.Value]:
    """The bounds of a range, in the order that they have if it is not empty."""
    upwards = cx.op(Opcode.LT, 0, over.step)
    return cx.select(upwards, over.start, over.stop), cx.select(upwards, over.stop, over.start)


def _range_item(cx: Context, over: RunTimeRange, index: Extent) -> Number:
    return python_int(cx.op(Opcode.ADD, over.start, cx.op(Opcode.MUL, index, over.step)))


def _of_range(cx: Context, over: RunTimeRange) -> Indexed:
    low, high = _ends(cx, over)
    distance = cx.op(Opcode.SUB, cx.op(Opcode.MAX, high, low), low)
    site = cx.site(ir.Failure.ASSERTION, detail="the range spans over 2**63 - 1 numbers")
    cx.check(cx.op(Opcode.LE, 0, distance), site)
    items = Indexed(memory.count_steps(cx, distance, over.step), functools.partial(_range_item, cx, over))
    return backwards(cx, items) if over.backwards else items


def has_items(cx: Context, over: range | RunTimeRange) -> bool | Number:
    if isinstance(over, range):
        return bool(over)
    return Number(cx.op(Opcode.LT, *_ends(cx, over)))


def backwards(cx: Context, items: Indexed) -> Indexed:
    def item(index: Extent) -> Any:
        if isinstance(index, int) and (count := constant(items.count)) is not None:
            return items.item(count - 1 - index)
        return items.item(cx.op(Opcode.SUB, cx.op(Opcode.SUB, items.count, 1), index))

    return replace(items, item=item)


def unrolled(cx: Context, value: Any) -> Sequence[Any]:
    """The items of something whose length is known at compile time."""
    if is_unrolled(value := expanded(cx, value)):
        given: Sequence[Any] = value
        return given
    if isinstance(value, SmallArray):
        return [small_arrays.current(cx, value)[index] for index in range(value.shape[0])]
    if not isinstance(value, range | str | bytes):
        items = (
            indexed(cx, value) if arrays.is_array(value) or isinstance(value, Iterator | AnyTile) else None
        )
        if items is None or (count := windows.length(cx, items.count)) is None:
            if items:  # It may yet prove to be constant.
                small_arrays.constant_shape(cx, [items.count])
            fix = "; unpack it, as in `x, y, z = row`" * bool(items)
            cx.fail(f"expected a tuple, or something else of constant length, not {describe(value)}{fix}")
        if count <= MAX_UNROLL:
            return [items.item(index) for index in range(count)]
    cx.fail(f"more than {MAX_UNROLL} items cannot be unrolled; use a plain `for`")


def unpacked(cx: Context, value: Any, count: int) -> Sequence[Any]:
    """The items of something that should have `count` of them. A run-time length is checked."""
    value = expanded(cx, value)
    is_sequence = arrays.is_array(value) or isinstance(value, Iterator | Ragged | RunTimeRange)
    if not is_sequence or isinstance(value, SmallArray):
        return unrolled(cx, value)
    items = indexed(cx, value)
    length = constant(items.count)
    if length not in (None, count) or (items.most is not None and items.most < count):
        cx.fail(f"cannot unpack {items.most if length is None else length} values into {count} names")
    arrays.require_equal(cx, items.count, count, "cannot unpack {} values into {} names")
    return [items.item(index) for index in range(count)]


def each(cx: Context, over: Any, statement: ast.stmt, visit: Visit, subject: str = "the array") -> None:
    """Translates a loop, which may assign the variables of the current frame that `statement` does."""
    if special_methods.find(cx, over, "__iter__"):
        over = special_methods.call(cx, over, "__iter__")
    over = memory.as_view(cx, over)
    if isinstance(over, Iterator):
        over = _consume(cx, over)
        if callable(over):
            return over(statement, visit)  # type: ignore[no-any-return]
    if isinstance(over, range):
        over = RunTimeRange(*_bounds(cx, over))
    item_at: Callable[[ir.Value], Any]
    if isinstance(over, RunTimeRange):
        forwards = [over.start, over.stop, over.step], python_int
        bounds, item_at = _reversed(cx, over) if over.backwards else forwards
    elif isinstance(over, Pipeline):
        count, item_at = pipelines.count_and_items(cx, over)
        bounds = [int64(0), count, int64(1)]
    else:
        items = over if isinstance(over, Indexed) else indexed(cx, over, subject)
        if items.most is not None:
            return _unroll(cx, items, items.most, visit)
        bounds, item_at = [int64(0), items.count, int64(1)], items.item
    loop = ir.For(bounds, [], cx.where, ir.Value(i64))
    return control.loop(cx, loop, statement, lambda join: visit(item_at(loop.index), join))


def _unroll(cx: Context, items: Indexed, most: int, visit: Visit) -> None:
    def iteration(index: int) -> None:
        control.scope(cx, lambda join: visit(items.item(index), join))

    for index in range(most):
        exists = cx.op(Opcode.LT, index, items.count)
        holds = bool(constant(exists)) if isinstance(exists, ir.Const) else exists
        control.branch(cx, holds, functools.partial(iteration, index), lambda: None)


def _reversed(cx: Context, over: RunTimeRange) -> tuple[list[ir.Value], Callable[[ir.Value], Any]]:
    """The bounds and items of a loop over a reversed range. It counts in u64, so the range may span any."""
    if constant(over.step) == 1:
        return [over.stop, over.start, int64(-1)], lambda i: python_int(cx.op(Opcode.SUB, i, 1))
    low, high = _ends(cx, over)
    distance = cx.cast(cx.op(Opcode.SUB, cx.op(Opcode.SUB, high, low), 1), u64)
    stride = cx.cast(
        cx.select(cx.op(Opcode.LT, 0, over.step), over.step, cx.op(Opcode.SUB, 0, over.step)), u64
    )
    last = cx.cast(cx.op(Opcode.MIN, cx.op(Opcode.FLOORDIV, distance, stride), i64.max), i64)
    bounds = [cx.select(cx.op(Opcode.LT, low, high), last, int64(-1)), int64(-1), int64(-1)]
    return bounds, functools.partial(_range_item, cx, over)


def mapped(cx: Context, over: Any, function: Callable[[Any], Any], subject: str = "the array") -> Iterator:
    """A generator of `function(item)` for each item."""
    if is_counted(over := unwrapped(cx, over)):
        items = indexed(cx, tuple(over) if is_unrolled(over) else over, subject)
        return Iterator(cx.loops(), "a generator", replace(items, item=lambda i: function(items.item(i))))

    def loop(statement: ast.stmt, visit: Visit) -> None:
        each(cx, over, statement, lambda item, join: visit(function(item), join))

    return Iterator(cx.loops(), "a generator", loop)


def indices(cx: Context, shape: Sequence[Extent]) -> Iterator:
    """Every tuple of indices into a shape, the last fastest."""

    def along(outer: tuple[Extent, ...]) -> Indexed:
        if not shape:
            return Indexed(int64(1), lambda index: (), 1)
        extent = shape[len(outer)]
        return Indexed(as_value(extent), lambda i: (*outer, i), extent if isinstance(extent, int) else None)

    def nest(statement: ast.stmt, visit: Visit, outer: tuple[Extent, ...] = ()) -> None:
        is_last = len(outer) + 1 == len(shape)
        each(cx, along(outer), statement, visit if is_last else lambda here, _: nest(statement, visit, here))

    return Iterator(cx.loops(), "the indices of an array", nest if len(shape) > 1 else along(()))


_FOLD = ast.parse("state = step(state, item)").body[0]


def fold(cx: Context, over: Any, initial: Any, step: Callable[[Any, Any], Any]) -> Any:
    """Translates a loop that replaces a state by `step(state, item)`, and gives the last state."""
    frame = replace(cx.frame, local_names=frozenset({"state"}), enclosing=cx.frame, declared={})

    def visit(item: Any, join: Join) -> None:
        state = step(cx.variables[frame, "state"], item)
        cx.variables[frame, "state"] = state

    cx.variables[frame, "state"] = initial
    with cx.entering(frame):
        each(cx, over, _FOLD, visit)
    return control.usable(cx, cx.variables.pop((frame, "state")), "the running result")


def search(cx: Context, items: Any, wanted: bool) -> Any:
    """Translates `any`, which stops at a true item, or `all`, which stops at a false one.

    The items may also come from a Python generator, which translates each when it is asked for.
    """

    def body(found: Join) -> bool:
        def step(_: None, item: Any) -> None:
            arms = (lambda: control.jump(cx, found, wanted), lambda: None)
            control.branch(cx, numbers.truth(cx, item), *(arms if wanted else arms[::-1]))

        if isinstance(items, Generator):
            functools.reduce(step, items, None)
        else:
            fold(cx, items, None, step)
        return not wanted

    return control.scope(cx, body)
