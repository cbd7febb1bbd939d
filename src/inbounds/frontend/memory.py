"""Subscripts, loads and stores. Every address that a kernel can form is made, and checked, here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.specs import MAX_RANK, ArraySpec
from inbounds.frontend.values import (
    AnyTile,
    Complex,
    Deferred,
    ListValue,
    Number,
    Ragged,
    RecordReference,
    SmallArray,
    StructInstance,
    View,
    describe,
    known,
)
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, Element, Field, Pointer, Record, boolean, i32, i64, u64
from inbounds.language.struct import struct_of
from inbounds.language.table import Table


@dataclass(frozen=True, slots=True)
class FromEnd:
    """A negative number written in a subscript."""

    offset: int


def int64(value: int) -> ir.Value:
    return ir.Const(i64, value)


def extent_bounds(spec: ArraySpec) -> tuple[int, int]:
    return 0, ir.SMALL if spec.small else i64.max


def stride_bounds(spec: ArraySpec) -> tuple[int, int]:
    return (-ir.SMALL, ir.SMALL) if spec.small else (i64.min, i64.max)


def argument_view(spec: ArraySpec, pointer: ir.Value, words: Sequence[ir.Value]) -> View:
    """The view of an array whose extents and strides, in that order, are `words`."""
    strides = list(words[spec.ndim :])
    if spec.unit_stride and strides:
        strides[-1] = int64(spec.element.itemsize)
    return View(pointer, spec.element, tuple(words[: spec.ndim]), tuple(strides))


def dense_view(pointer: ir.Value, element: Element, shape: Sequence[int]) -> View:
    """The view of a C-contiguous array of constant shape."""
    strides = [element.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return View(pointer, element, tuple(map(int64, shape)), tuple(map(int64, strides)))


def as_view(cx: Context, value: Any) -> Any:
    """Converts a table to a view, and gives any other value unchanged."""
    if not isinstance(value, Table):
        return value
    pointer = cx.op(Opcode.TABLE, type=Pointer.GLOBAL, attribute=value.array)
    return dense_view(pointer, value.element, value.array.shape)


def advance(cx: Context, pointer: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
    """The address `pointer + index * stride`, without a check."""
    return cx.op(Opcode.ELEMENT, pointer, index, stride)


def position(cx: Context, index: Any, extent: ir.Value) -> tuple[ir.Value, ir.Value]:
    """An index as an i64, and as it should be reported. A u64 above i64's range turns negative."""
    if isinstance(index, FromEnd):
        written = numbers.integer(cx, index.offset, "an index")
        return cx.op(Opcode.ADD, extent, written), written
    value = numbers.integer(cx, index, "an index")
    wide = cx.cast(value, i64)
    return wide, value if value.type is u64 else wide


def checked_index(cx: Context, index: Any, shape: Sequence[ir.Value], axis: int, subject: str) -> ir.Value:
    """Emits the bounds check of an index on one axis, and gives the index as an i64."""
    value, shown = position(cx, index, shape[axis])
    cx.check_range(value, shape[axis], cx.site(ir.Failure.INDEX, subject, axis), [shown, *shape])
    return value


def refuse_advanced_index(cx: Context, item: Any) -> None:
    """Refuses an item of a subscript that NumPy would not take as one index, or as a tuple of them."""
    if isinstance(item, ListValue):
        cx.fail("NumPy gathers at a list in a subscript; take the items one by one, or index with a tuple")
    if isinstance(item, bool) or (isinstance(item, Number) and item.type is boolean):
        cx.fail("NumPy takes a `bool` in a subscript as a mask; convert it with `int()`")
    for part in item if isinstance(item, tuple) else ():
        refuse_advanced_index(cx, part)


def narrow(cx: Context, view: View, items: Sequence[Any], subject: str) -> View:
    """Applies indices and slices to a view's first axes. With no axis left, the result is one element."""
    if any(item is None or item is ... for item in items):
        return _with_placeholders(cx, view, list(items), subject)
    if len(items) > len(view.shape):
        cx.fail(f"too many indices: `{subject}` is {describe(view)}")
    pointer, shape, strides = view.pointer, [], []
    for axis, item in enumerate(items):
        stride = view.strides[axis]
        if isinstance(item, slice):
            first, length, step = checked_slice(cx, item, view.shape, axis, subject)
            shape.append(length)
            strides.append(cx.op(Opcode.MUL, stride, step))
        else:
            first = checked_index(cx, item, view.shape, axis, subject)
        pointer = advance(cx, pointer, first, stride)
    rest = slice(len(items), None)
    return View(pointer, view.element, (*shape, *view.shape[rest]), (*strides, *view.strides[rest]))


def _with_placeholders(cx: Context, view: View, items: list[Any], subject: str) -> View:
    """Applies a subscript in which `...` stands for whole axes, or `None` adds an axis of one element."""
    if items.count(...) > 1:
        cx.fail("a subscript has at most one `...`")
    if ... in items:
        at, given = items.index(...), len(items) - items.count(None) - 1
        items[at : at + 1] = [slice(None)] * (len(view.shape) - given)
    result = narrow(cx, view, [item for item in items if item is not None], subject)
    shape, strides = list(result.shape), list(result.strides)
    for axis, item in enumerate(item for item in items if item is None or isinstance(item, slice)):
        if item is None:
            shape.insert(axis, int64(1))
            strides.insert(axis, int64(0))
    if len(shape) > MAX_RANK:
        cx.fail(f"an array has at most {MAX_RANK} axes")
    return View(result.pointer, result.element, tuple(shape), tuple(strides))


def count_steps(cx: Context, distance: ir.Value, step: ir.Value) -> ir.Value:
    """How many steps of either sign start within a distance, which is not negative."""
    if (fixed := constant(step)) in (1, -1):
        return distance

    def rising(step: ir.Value) -> ir.Value:
        return cx.op(Opcode.ADD, cx.op(Opcode.FLOORDIV, cx.op(Opcode.SUB, distance, 1), step), 1)

    if fixed and fixed != i64.min:
        return rising(int64(abs(fixed)))
    falling = cx.op(Opcode.SUB, 0, cx.op(Opcode.FLOORDIV, distance, step))
    return cx.select(cx.op(Opcode.LT, 0, step), rising(step), falling)


def _checked_step(cx: Context, item: slice) -> ir.Value:
    """The step of a slice, as an i64. It is not zero, and only a slice without bounds has a negative one."""
    step, is_whole = 1 if item.step is None else known(item.step), item.start is None and item.stop is None
    fix = "to reverse a part, write `a[lo:hi][::-1]`"
    if isinstance(step, int):
        if not 0 < abs(step) <= i32.max or (step < 0 and not is_whole):
            cx.fail(f"the step of a slice must be from 1 to 2**31 - 1; {fix}")
        return int64(int(step))
    value = numbers.integer(cx, step, "the step of a slice")
    value = cx.cast(cx.op(Opcode.MIN, value, i64.max) if value.type is u64 else value, i64)
    cx.check(cx.op(Opcode.NE, value, 0), cx.site(ir.Failure.DIVISION, detail="the step of a slice is zero"))
    if not is_whole:
        problem = f"a slice with bounds has a negative step; {fix}"
        cx.check(cx.op(Opcode.LT, 0, value), cx.site(ir.Failure.ASSERTION, detail=problem))
    return value


def checked_slice(
    cx: Context, item: slice, shape: Sequence[ir.Value], axis: int, subject: str
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first index, the length and the step of a slice."""
    step = _checked_step(cx, item)
    extent = shape[axis]
    low, shown_low = (int64(0),) * 2 if item.start is None else position(cx, item.start, extent)
    high, shown_high = (extent,) * 2 if item.stop is None else position(cx, item.stop, extent)
    site, reported = cx.site(ir.Failure.SLICE, subject, axis), [shown_low, shown_high, *shape]
    if item.stop is not None:
        cx.check_range(high, extent, site, reported, inclusive=True)
    if item.start is not None:
        cx.check_range(low, high, site, reported, inclusive=True)
    length = count_steps(cx, cx.op(Opcode.SUB, high, low), step)
    if constant(is_reversed := cx.op(Opcode.LT, step, 0)) != 0:
        low = cx.select(is_reversed, cx.op(Opcode.SUB, extent, 1), low)
    return low, length, step


def ragged_item(cx: Context, ragged: Ragged, index: Any, subject: str) -> View:
    """Checks an index into a list of arrays, and loads that array's descriptor."""
    spec = ragged.item
    row = checked_index(cx, index, [ragged.count], 0, subject)
    descriptor = advance(cx, ragged.descriptors, row, int64(8 * (1 + 2 * spec.ndim)))
    words = [
        cx.op(Opcode.LOAD, advance(cx, descriptor, int64(1 + word), int64(8)), type=i64, attribute=bounds)
        for word, bounds in enumerate([extent_bounds(spec)] * spec.ndim + [stride_bounds(spec)] * spec.ndim)
    ]
    return argument_view(spec, cx.op(Opcode.LOAD, descriptor, type=Pointer.GLOBAL), words)


def _parts_per_access(type: ComplexType) -> int:
    return type.alignment // type.part.itemsize


def _part_addresses(cx: Context, place: View, count: int) -> list[ir.Value]:
    """The addresses of the accesses, of `count` parts each, that move a complex number."""
    size = int64(place.element.itemsize // 2)
    return [place.pointer] if count == 2 else [place.pointer, advance(cx, place.pointer, int64(1), size)]


def read(cx: Context, place: View) -> Any:
    """What a subscript evaluates to: a view, a reference to a record, or a loaded number."""
    if place.shape:
        return place
    if isinstance(place.element, ComplexType):
        types = [place.element.part] * (count := _parts_per_access(place.element))
        loads = [cx.emit(Opcode.LOAD, [pointer], types) for pointer in _part_addresses(cx, place, count)]
        return Complex(*(Number(part) for load in loads for part in load))
    if isinstance(place.element, Record):
        return RecordReference(place.pointer, place.element)
    return Number(cx.op(Opcode.LOAD, place.pointer, type=place.element))


def write(cx: Context, place: View, value: Any) -> None:
    """Stores a number or a record in one element, whose address has been checked."""
    if place.shape:
        cx.fail(f"cannot store {describe(value)} in {describe(place)}")
    if isinstance(value, AnyTile):
        cx.fail("a tile is stored through `ib.tiles(array, shape)[i, j]`, a piece's `store`, or `a[indices]`")
    if isinstance(value, View | Ragged | Table | Deferred):
        cx.fail(f"{describe(value)} cannot be stored in one element of an array")
    if not isinstance(place.element, Record):
        cx.emit(Opcode.STORE, [place.pointer, numbers.convert(cx, value, place.element)])
        return
    if isinstance(place.element, ComplexType):
        parts = [part.value for part in numbers.cast(cx, value, place.element).parts]
        count = _parts_per_access(place.element)
        for first, pointer in enumerate(_part_addresses(cx, place, count)):
            cx.emit(Opcode.STORE, [pointer, *parts[first : first + count]])
        return
    record = place.element
    if isinstance(value, RecordReference) and value.record == record:
        value = tuple(snapshot(cx, field_of(cx, value, field)) for field in record.fields)
    elif isinstance(value, StructInstance) and list(value.struct.fields) == [
        field.name for field in record.fields
    ]:
        value = tuple(cx.variables.get((value, field.name)) for field in record.fields)
    if not isinstance(value, tuple) or len(value) != len(record.fields):
        cx.fail(f"cannot store {describe(value)} in an array of {record}")
    for field, item in zip(record.fields, value, strict=True):
        _write_all(cx, field_of(cx, RecordReference(place.pointer, record), field), item)


def _rows(cx: Context, place: View) -> list[View]:
    """The items of a sub-array field, whose shape is constant."""
    count = numbers.constant_integer(cx, Number(place.shape[0]), "an extent")
    return [narrow(cx, place, [index], "the field") for index in range(count)]


def _write_all(cx: Context, place: View, value: Any) -> None:
    if not place.shape:
        return write(cx, place, value)
    rows = _rows(cx, place)
    if isinstance(value, SmallArray):
        value = tuple(value[index] for index in range(value.shape[0]))
    if not isinstance(value, tuple) or len(value) != len(rows):
        cx.fail(f"cannot store {describe(value)} in a field of {len(rows)} items")
    for row, item in zip(rows, value, strict=True):
        _write_all(cx, row, item)


def snapshot(cx: Context, place: View) -> Any:
    """Loads all of a field or element: a record becomes an instance of its struct, or else a tuple."""
    if place.shape:
        return tuple(snapshot(cx, row) for row in _rows(cx, place))
    value = read(cx, place)
    if isinstance(value, Number):
        return Number(value.value, pinned=True)
    if isinstance(value, Complex):
        return value
    items = {field.name: snapshot(cx, field_of(cx, value, field)) for field in value.record.fields}
    struct = struct_of(value.record.struct)
    if struct is None:
        return tuple(items.values())
    instance = StructInstance(struct)
    cx.variables.update({(instance, name): item for name, item in items.items()})
    return instance


def field_of(cx: Context, reference: RecordReference, field: Field) -> View:
    pointer = advance(cx, reference.pointer, int64(field.offset), int64(1))
    return dense_view(pointer, field.element, field.shape)
