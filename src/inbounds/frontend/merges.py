"""Merges variables where control flow joins, as phi nodes do.

A variable's `MergeShape` says which of its parts differ between the paths, and in what type each is passed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from inbounds.frontend import loaded_views, memory, numbers, promotion, small_arrays
from inbounds.frontend.context import Context, Variables
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.tiles import padding, registers, threads
from inbounds.frontend.tiles.values import Pipeline, RegisterTile, TileGrid
from inbounds.frontend.values import (
    RUN_TIME,
    AnyTile,
    Builtin,
    Complex,
    Compound,
    Deferred,
    FloatKind,
    ListOrTuple,
    ListValue,
    LoopVariable,
    Number,
    Origins,
    Ragged,
    RecordReference,
    RunTimeRange,
    SmallArray,
    StructInstance,
    Unusable,
    View,
    Weak,
    describe,
    is_number,
    same_tuple,
)
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.tiles import TileLayout, blocked
from inbounds.ir.types import SCALARS, Pointer, boolean, f64, i32, i64, u64
from inbounds.language.table import Table


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that is the same on every path, so that nothing is passed."""

    value: Any
    variables: Variables


@dataclass(frozen=True)
class Typed:
    """A number that is passed in a known type."""

    type: Any
    pinned: bool = False
    python: bool = False
    maybe_i32: bool = False

    def joined(self, other: Typed | Number) -> Typed:
        """Merges this with a number of the same type."""
        if self.pinned >= other.pinned and self.python <= other.python and self.maybe_i32 >= other.maybe_i32:
            return self
        pinned, maybe_i32 = self.pinned or other.pinned, self.maybe_i32 or other.maybe_i32
        return Typed(self.type, pinned, self.python and other.python, maybe_i32)

    def mixes_with(self, other: Typed) -> bool:
        """Whether one is i64, the other is an integer that computes as i32, and no cast has fixed either."""
        are_free = all(each.type.is_integer and not each.pinned for each in (self, other))
        return are_free and {numbers.widened(self.type), numbers.widened(other.type)} == {i32, i64}


@dataclass(frozen=True)
class WeakInt:
    """An integer that has been a literal from `low` to `high` on every path so far."""

    low: int
    high: int
    probing: bool


@dataclass(frozen=True)
class WeakFloat:
    """A weak float. If `is_mixed`, it is f32 data on some paths, and a bool says which was taken."""

    kind: FloatKind
    is_mixed: bool = False


@dataclass(frozen=True)
class Parts:
    """A compound value, passed part by part. `like` is one such value."""

    like: Any = field(compare=False)
    parts: tuple[MergeShape, ...]
    cls: type = field(init=False)  # It makes a loop revise its plan when a list meets a tuple.

    def __post_init__(self) -> None:
        object.__setattr__(self, "cls", type(self.like))


@dataclass(frozen=True)
class Tiled:
    """A tile. Its layout is None until some path has it in registers."""

    shape: tuple[int, ...]
    element: ResultType
    layout: TileLayout | None
    probing: bool = False
    has_validity: bool = False

    def joined(self, other: Tiled, element: ResultType) -> Tiled:
        """Merges two tiles. A non-default layout wins, since it probably belongs to a matrix product."""
        found = [each.layout for each in (self, other) if each.layout]
        non_default = [each for each in found if each != blocked(each.shape, 1 << len(each.owners))]
        both = replace(self, element=element, has_validity=self.has_validity or other.has_validity)
        return replace(both, layout=(non_default or found)[0], probing=False) if found else both


MergeShape = Fixed | Typed | WeakInt | WeakFloat | Parts | Tiled | Unusable

_FLOATS = {scalar for scalar in SCALARS if scalar.is_float}
_NOT_SET = Unusable("is not set")
_LOST_OWNER = Unusable(
    "holds a method of a value from inside a loop or branch; keep the value, and call its method here"
)


def viewed(value: Any) -> Any:
    """Replaces a complex literal or a constant array by its parts, and a table by a placeholder view.

    The table's real address is made only when a jump passes it.
    """
    if isinstance(value, complex):
        return Complex(value.real, value.imag)
    if small_arrays.is_constant_array(value):
        return small_arrays.from_numpy(value)
    if isinstance(value, Table):
        return memory.dense_view(ir.Value(Pointer.GLOBAL), value.element, value.array.shape)
    return value


def parts_of(value: Any, variables: Variables) -> list[Any] | None:
    """The parts of a compound value, or None if it has none."""
    match value := viewed(value):
        case tuple():
            return list(value)
        case Compound():
            return list(value.parts)
        case StructInstance():
            return [variables.get((value, name), _NOT_SET) for name in value.struct.fields]
        case View():
            return [Number(part) for part in (value.pointer, *value.shape, *value.strides)]
        case RecordReference():
            return [Number(value.pointer)]
        case Ragged():
            return [Number(value.descriptors), Number(value.count)]
        case TileGrid():
            return [value.view]
        case Pipeline():
            return list(value.sequences)
        case RunTimeRange():
            return [Number(value.start), Number(value.stop), Number(value.step)]
    return None


def parts_like(like: Any, value: Any, variables: Variables) -> list[Any]:
    """The parts of a value that merges with `like`. A real number that meets a complex one gains a zero."""
    if isinstance(like, SmallArray) and is_number(value):
        return [*[value] * like.layout.size, Origins()]
    if isinstance(like, SmallArray) and isinstance(view := viewed(value), View):
        value = loaded_views.placeholder(view, like)
    return (
        [value, 0.0] if isinstance(like, Complex) and is_number(value) else parts_of(value, variables) or []
    )


def _assemble(like: Any, parts: list[Any], variables: Variables) -> Any:
    if isinstance(like, tuple):
        return same_tuple(like, parts)
    if isinstance(like, Compound):
        return like.with_parts(parts)
    if isinstance(like, StructInstance):
        made = StructInstance(like.struct)
        variables.update({(made, name): part for name, part in zip(like.struct.fields, parts, strict=True)})
        return made
    if isinstance(like, TileGrid):
        return replace(like, view=parts[0], array=None)
    if isinstance(like, Pipeline):
        return replace(like, sequences=tuple(parts))
    first, *rest = (part.value for part in parts)
    match like:
        case View():
            return View(first, like.element, tuple(rest[: len(like.shape)]), tuple(rest[len(like.shape) :]))
        case RecordReference():
            return RecordReference(first, like.record)
        case Ragged():
            return Ragged(first, rest[0], like.item)
    return RunTimeRange(first, rest[0], rest[1], like.backwards)


def kind_of(value: Any) -> Any:
    """A key for the structure of a compound value. Two such values can merge if their keys are equal."""
    match value := viewed(value):
        case LoopVariable():
            return LoopVariable
        case tuple():
            return len(value)
        case Compound():
            return value.structure()
        case StructInstance():
            return value.struct
        case View():
            return View, value.element, len(value.shape), value.pointer.type
        case RecordReference():
            return RecordReference, value.record, value.pointer.type
        case Ragged():
            return value.item
        case TileGrid():
            return TileGrid, value.sizes, value.rank, value.open_axes, repr(value.padding)
        case Pipeline():
            return Pipeline, len(value.sequences), value.stages
        case RunTimeRange():
            return RunTimeRange, value.backwards
    return None


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    # Their paddings may be 0.0 and -0.0, which compare equal.
    if type(a) is not type(b) or isinstance(a, TileGrid | Pipeline):
        return False
    if isinstance(a, Number):
        return dataflow.same(a.value, b.value)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return (
        repr(a) == repr(b) if isinstance(a, int | float | str | range) else isinstance(a, RUN_TIME) and a == b
    )


def _opened(value: Any, variables: Variables) -> MergeShape:
    """The merge shape that passes a number or a tile, or that treats each part of a compound value alone."""
    if isinstance(value, Number):
        return Typed(value.type, value.pinned, value.python, value.maybe_i32)
    if isinstance(value, bool):
        return Typed(boolean)
    if isinstance(value, AnyTile):
        layout = value.layout if isinstance(value, RegisterTile) else None
        return Tiled(value.shape, ResultType(value.type, value.kind), layout, has_validity=value.has_validity)
    if numbers.is_weak(value) and numbers.is_float(value):
        return WeakFloat(numbers.float_kind(value), isinstance(value, Weak) and bool(value.is_f32))
    if numbers.is_weak(value):
        return WeakInt(*numbers.literal_range(value), isinstance(value, Weak) and value.probing)
    if (parts := parts_of(value, variables)) is not None:
        return Parts(viewed(value), tuple(Fixed(part, variables) for part in parts))
    return Fixed(value, variables)


def _whole(like: Any, parts: tuple[MergeShape, ...]) -> MergeShape:
    return next((part for part in parts if isinstance(part, Unusable)), Parts(like, parts))


def for_exit(merge: MergeShape, first_serial: int) -> MergeShape:
    """The merge shape for leaving a construct. Every value that was defined inside it has to be passed."""
    if isinstance(merge, Parts):
        return _whole(merge.like, tuple(for_exit(part, first_serial) for part in merge.parts))
    if not isinstance(merge, Fixed) or isinstance(
        merge.value, StructInstance | Table | np.ndarray | int | float
    ):
        return merge
    value = merge.value
    if isinstance(value, Number | Weak):
        parts = value.value, getattr(value, "is_f32", None)
        inside = any(part and part.serial > first_serial and not isinstance(part, ir.Const) for part in parts)
        return _opened(value, merge.variables) if inside else merge
    if isinstance(value, Deferred) and value.serial > first_serial:
        return Unusable(f"is {describe(value)} from a loop or branch; write it where it is used")
    if isinstance(value, Builtin):
        owner = Fixed(value.owner, merge.variables)
        return merge if for_exit(owner, first_serial) is owner else _LOST_OWNER
    opened = _opened(value, merge.variables)
    if isinstance(value, AnyTile):
        return opened if value.serial > first_serial else merge
    if isinstance(opened, Parts) and (passed := for_exit(opened, first_serial)) != opened:
        return passed
    return merge


def first_guess(value: Any, variables: Variables) -> MergeShape:
    """The first merge shape to try for a variable that a loop assigns: numbers change, constants do not."""
    if isinstance(value, tuple):
        return Parts(value, tuple(first_guess(item, variables) for item in value))
    if isinstance(value, Builtin):
        return Fixed(value, variables)
    if isinstance(value, View):  # An argument's extent is kept, so that it may yet prove to be constant.
        parts = zip(
            parts_of(value, variables) or (), (None, *value.shape, *[None] * len(value.strides)), strict=True
        )
        return Parts(
            value,
            tuple(
                Fixed(part, variables)
                if isinstance(extent, ir.Parameter)
                else for_exit(Fixed(part, variables), -1)
                for part, extent in parts
            ),
        )
    if not is_number(value) and not isinstance(value, AnyTile):
        return value if isinstance(value, Unusable) else for_exit(Fixed(value, variables), -1)
    return probed(_opened(value, variables))


def probed(merge: MergeShape) -> MergeShape:
    """Marks the parts whose type or layout is still open, so that a trial translation can decide it."""
    if isinstance(merge, Parts):
        return replace(merge, parts=tuple(map(probed, merge.parts)))
    is_open = isinstance(merge, WeakInt) or (isinstance(merge, Tiled) and not merge.layout)
    return replace(merge, probing=True) if is_open else merge  # type: ignore[arg-type]


def with_defaults(cx: Context, merge: MergeShape) -> MergeShape:
    """Gives the default type or layout to each part that is still open."""
    if isinstance(merge, Parts):
        return replace(merge, parts=tuple(with_defaults(cx, part) for part in merge.parts))
    if isinstance(merge, Tiled):
        return replace(merge, layout=merge.layout or threads.default_layout(cx, merge.shape), probing=False)
    return Typed(i64, python=True) if isinstance(merge, WeakInt) else merge


def widen(merge: MergeShape, value: Any, variables: Variables) -> MergeShape:
    """The least merge shape that also covers `value`."""
    if type(merge) is Typed and type(value) is Number and value.value.type is merge.type:  # the common case
        return merge.joined(value)
    if isinstance(merge, Unusable) or isinstance(value, Unusable):
        return merge if isinstance(merge, Unusable) else value
    if isinstance(value, ListValue) and isinstance(merge, Fixed | Parts):
        first = merge.value if isinstance(merge, Fixed) else merge.like
        if isinstance(first, ListValue):
            first.identities |= value.identities
    if isinstance(merge, Fixed):
        if _same(merge.value, value):
            return merge
        if isinstance(value, Origins):
            return merge if value <= merge.value else Fixed(Origins(merge.value | value), variables)
        merge = _opened(merge.value, merge.variables)
    other = _opened(value, variables)
    match merge, other:
        case Typed() | WeakInt() | WeakFloat(), Parts(like=Complex()):
            return widen(Parts(other.like, (merge, Fixed(0.0, variables))), value, variables)
        case Parts(like=Complex()), Typed() | WeakInt() | WeakFloat():
            return widen(merge, Complex(value, 0.0), variables)
        case WeakInt() | WeakFloat(), Parts(like=SmallArray()):  # This is how a sum of vectors starts.
            filled: tuple[MergeShape, ...] = *[merge] * other.like.layout.size, Fixed(Origins(), variables)
            return widen(Parts(other.like, filled), value, variables)
        case (Tiled() as tile, WeakInt() | WeakFloat() as number) | (
            WeakInt() | WeakFloat() as number,
            Tiled() as tile,
        ):
            return replace(tile, element=promotion.merged(tile.element, _as_float(number)) or tile.element)
        case Parts(like=SmallArray()), WeakInt() | WeakFloat():
            return widen(merge, merge.like.with_parts(parts_like(merge.like, value, variables)), variables)
        case Parts(), Parts() if loaded_views.can_load(merge.like, other.like):
            return widen(
                _opened(loaded_views.placeholder(merge.like, other.like), variables), value, variables
            )
        case Parts(), Parts() if loaded_views.can_load(other.like, merge.like):
            return widen(merge, loaded_views.placeholder(other.like, merge.like), variables)
        case Parts(), Parts() if kind_of(merge.like) == kind_of(value):
            pairs = zip(merge.parts, parts_like(merge.like, value, variables), strict=True)
            differs = isinstance(merge.like, ListValue) != isinstance(value, ListValue)
            like = ListOrTuple(merge.like) if differs or type(value) is ListOrTuple else merge.like
            if like is not merge.like:
                like.identities = (merge.like if isinstance(merge.like, ListValue) else value).identities
            return _whole(like, tuple(widen(part, item, variables) for part, item in pairs))
        case Typed(), Typed() if merge.type is other.type:
            return merge.joined(other)
        case Typed(), Typed() if merge.mixes_with(other):
            return Typed(i64, maybe_i32=True)
        case Tiled(), Tiled() if merge.shape == other.shape:
            if element := promotion.merged(merge.element, other.element):
                return merge.joined(other, element)
        case WeakInt(), WeakInt():
            low, high = min(merge.low, other.low), max(merge.high, other.high)
            if low >= 0 and high > i64.max:
                return Typed(u64)
            return WeakInt(low, high, merge.probing or other.probing)
        case (Typed(), WeakInt() | WeakFloat()) | (
            WeakInt() | WeakFloat(),
            Typed() | WeakInt() | WeakFloat(),
        ):
            return _with_weak(merge, other)
    is_retyped = (isinstance(merge, Typed) and is_number(value)) or (
        isinstance(merge, Tiled) and isinstance(value, AnyTile) and merge.shape == value.shape
    )
    fix = "; cast one of them so that the types agree" * is_retyped
    if isinstance(merge, Typed) and isinstance(other, Typed) and i64 in (merge.type, other.type):
        fix += ", as in `node = int(parents[node])`" * (merge.type.is_integer and other.type.is_integer)
    sides = viewed(value), merge.like if isinstance(merge, Parts) else getattr(merge, "value", None)
    if all(isinstance(side, View | SmallArray | Deferred) for side in sides) and len({*map(type, sides)}) > 1:
        fix = "; load the array with `.copy()`"
    if {type(side) for side in sides} in ({SmallArray, tuple}, {SmallArray, ListValue}):
        fix = "; make both arrays with `np.array`"
    if value is None or (isinstance(merge, Fixed) and merge.value is None):
        fix = "; use a value such as -1 or `math.inf` for `None`, or keep a `bool` beside it"
    return Unusable(f"is {_describe(merge)} on one path and {describe(viewed(value))} on another{fix}")


def _with_weak(*sides: Any) -> MergeShape:
    """The merge shape of two numbers, of which at least one is weak."""
    typed = next((side for side in sides if isinstance(side, Typed)), None)
    types = [_as_float(side) for side in sides]
    type = promotion.merged(*types)
    if type is None or type.kind is None:
        assert typed
        return typed
    is_mixed = any(getattr(side, "is_mixed", False) for side in sides) or types[0].type is not types[1].type
    return WeakFloat(type.kind, is_mixed and type.kind > FloatKind.HALF)


def _as_float(merge: Typed | WeakInt | WeakFloat) -> ResultType:
    if isinstance(merge, WeakInt):
        return promotion.weak(numbers.float_kind(max(-merge.low, merge.high)))
    return promotion.weak(merge.kind) if isinstance(merge, WeakFloat) else ResultType(merge.type)


def _describe(merge: MergeShape) -> str:
    match merge:
        case Typed():
            return describe(Number(ir.Value(merge.type)))
        case Tiled():
            return describe(AnyTile(merge.shape, merge.element.type, kind=merge.element.kind))
        case Parts():
            return describe(merge.like)
        case Fixed():
            return describe(merge.value)
    return "a number"


def checked(merge: MergeShape, value: Any, variables: Variables) -> MergeShape:
    """Gives the merge shape unchanged, or an `Unusable` that says why `value` cannot be passed in it."""
    if type(value) is Number and type(merge) is not Parts:
        return merge
    passed = merge.element if isinstance(merge, Tiled) and not merge.element.kind else merge
    if (
        isinstance(passed, Typed | ResultType)
        and numbers.is_weak(value)
        and (problem := numbers.conversion_error(value, passed.type))
    ):
        fix = "start it as a float, or divide with `//`" if numbers.is_float(value) else "cast one of them"
        return Unusable(f"takes the type {passed.type} from an assignment, but {problem}; {fix}")
    if isinstance(merge, Parts):
        if isinstance(value, StructInstance) and sum(found is value for found in instances(variables)) > 1:
            return Unusable("is one of two structs that also have other names; choose their fields instead")
        for part, item in zip(merge.parts, parts_like(merge.like, value, variables), strict=True):
            if isinstance(result := checked(part, item, variables), Unusable):
                return result
    return merge


def instances(variables: Variables) -> Iterator[StructInstance]:
    """Each struct that a variable leads to, once for every reference to it."""
    pending = [value for (owner, _), value in variables.items() if not isinstance(owner, StructInstance)]
    seen = set()
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, StructInstance):
            yield value
            if value not in seen:
                seen.add(value)
                pending += parts_of(value, variables) or ()


def _passed_as(merge: Typed | WeakInt | WeakFloat) -> Any:
    if isinstance(merge, WeakFloat):
        return promotion.weak(merge.kind).type
    return merge.type if isinstance(merge, Typed) else i64


def flatten(cx: Context, merge: MergeShape, value: Any, variables: Variables) -> Iterator[ir.Value]:
    """The arguments that a jump passes for a value."""
    passed = merge.type if type(merge) is Typed else None
    if type(value) is Number and value.value.type is passed and passed not in _FLOATS:  # the common case
        yield value.value
    elif isinstance(merge, Parts):
        value = memory.as_view(cx, value)
        if isinstance(value, View) and isinstance(merge.like, SmallArray):
            value = loaded_views.load(cx, value, merge.like)
        for part, item in zip(merge.parts, parts_like(merge.like, value, variables), strict=True):
            yield from flatten(cx, part, item, variables)
    elif isinstance(merge, Tiled):
        if is_number(value):
            filled = registers.splat(merge.shape, numbers.convert(cx, value, merge.element.type))
            value = replace(filled, kind=merge.element.kind)
        tile = registers.with_layout(cx, value, merge.layout or threads.default_layout(cx, merge.shape))
        yield from (numbers.convert(cx, value.element(each), merge.element.type) for each in tile.values)
        if merge.has_validity:
            yield from registers.with_layout(cx, padding.validity(cx, value), tile.layout).values
        else:
            yield from padding.lengths(cx, value)
    elif isinstance(merge, Typed | WeakInt | WeakFloat):
        number = numbers.convert(cx, value, _passed_as(merge))
        if passed is f64 and isinstance(
            number, ir.Const
        ):  # Simplification may put it in its receiver's place.
            cx.precision.typed.add(number := ir.Const(f64, number.value))
        yield number
        if isinstance(merge, WeakFloat) and merge.is_mixed:
            yield promotion.is_f32(value)


def receive(cx: Context, merge: MergeShape, receivers: list[ir.Value], variables: Variables) -> Any:
    """The value after a merge. The IR values that it is made of are added to `receivers`."""
    if isinstance(merge, Parts):
        return _assemble(
            merge.like, [receive(cx, part, receivers, variables) for part in merge.parts], variables
        )
    if isinstance(merge, Fixed | Unusable):
        return merge.value if isinstance(merge, Fixed) else merge
    if isinstance(merge, Tiled):
        type, kind = merge.element.type, merge.element.kind
        if merge.probing:  # This translation only finds the layout, and is thrown away.
            return replace(registers.splat(merge.shape, ir.Value(type)), kind=kind)
        layout = merge.layout or threads.default_layout(cx, merge.shape)
        receivers += (ir.Value(type) for _ in layout.offsets)
        tile = registers.from_values(layout, receivers[-len(layout.offsets) :])
        if merge.has_validity:
            levels = registers.from_values(layout, [ir.Value(i32) for _ in layout.offsets])
            receivers += levels.values
            return replace(tile, kind=kind, validity=lambda: levels)
        receivers += (ir.Value(i64) for _ in merge.shape)
        return replace(tile, kind=kind, extents=tuple((length,) for length in receivers[-len(tile.shape) :]))
    receivers.append(value := ir.Value(_passed_as(merge)))
    if isinstance(merge, Typed):
        return Number(value, merge.pinned, merge.python, merge.maybe_i32)
    if isinstance(merge, WeakInt):
        return Weak(value, merge.low, merge.high, merge.probing)
    receivers += [ir.Value(boolean)] * merge.is_mixed
    return Weak(value, kind=merge.kind, is_f32=receivers[-1] if merge.is_mixed else None)
