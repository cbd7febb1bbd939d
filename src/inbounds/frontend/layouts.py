"""Merges variables where control flow joins, as phi nodes do.

A variable's `MergeShape` says which of its parts differ between the paths, and in what type each is passed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from inbounds.frontend import memory, numbers, promotion
from inbounds.frontend.context import Context, Variables
from inbounds.frontend.promotion import ResultType
from inbounds.frontend.tiles import holding, padding, threads
from inbounds.frontend.tiles.kinds import Held, Pipeline, TileGrid
from inbounds.frontend.values import (
    RUN_TIME,
    AnyTile,
    FloatKind,
    Instance,
    Method,
    Number,
    Ragged,
    Range,
    Reference,
    Unusable,
    View,
    Weak,
    describe,
    is_number,
    same_tuple,
)
from inbounds.ir import nodes as ir
from inbounds.ir import tidy
from inbounds.ir.tiles import Arrangement, blocked
from inbounds.ir.types import Pointer, boolean, i64, u64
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


@dataclass(frozen=True)
class Loose:
    """An integer that has been a literal from `low` to `high` on every path so far."""

    low: int
    high: int
    probing: bool


@dataclass(frozen=True)
class WeakFloat:
    """A weak float. If `is_mixed`, it is f32 data on some paths, and a bool that says so is passed with it."""

    kind: FloatKind
    is_mixed: bool = False


@dataclass(frozen=True)
class Parts:
    """A compound value, passed part by part. `like` is one such value."""

    like: Any = field(compare=False)
    parts: tuple[Layout, ...]


@dataclass(frozen=True)
class Tiled:
    """A tile. Its layout is None until some path has it in registers."""

    shape: tuple[int, ...]
    element: ResultType
    arrangement: Arrangement | None
    probing: bool = False

    def joined(self, other: Tiled, element: ResultType) -> Tiled:
        """Merges two tiles. A non-default layout wins, since it probably belongs to a matrix product."""
        found = [each.arrangement for each in (self, other) if each.arrangement]
        unusual = [each for each in found if each != blocked(each.shape, 1 << len(each.owners))]
        return Tiled(self.shape, element, (unusual or found)[0]) if found else replace(self, element=element)


Layout = Fixed | Typed | Loose | WeakFloat | Parts | Tiled | Unusable

_NOT_SET = Unusable("is not set")
_LOST_OWNER = Unusable(
    "holds a method of a value from inside a loop or branch; keep the value, and call its method here"
)


def viewed(value: Any) -> Any:
    """Replaces a table by a placeholder view. The real address is made only when a jump passes it."""
    if isinstance(value, Table):
        return memory.dense_view(ir.Value(Pointer.GLOBAL), value.element, value.array.shape)
    return value


def parts_of(value: Any, variables: Variables) -> list[Any] | None:
    match value := viewed(value):
        case tuple():
            return list(value)
        case Instance():
            return [variables.get((value, name), _NOT_SET) for name in value.struct.fields]
        case View():
            return [Number(part) for part in (value.pointer, *value.shape, *value.strides)]
        case Reference():
            return [Number(value.pointer)]
        case Ragged():
            return [Number(value.descriptors), Number(value.count)]
        case TileGrid():
            return [value.view]
        case Pipeline():
            return list(value.sequences)
        case Range():
            return [Number(value.start), Number(value.stop), Number(value.step)]
    return None


def _assemble(like: Any, parts: list[Any], variables: Variables) -> Any:
    if isinstance(like, tuple):
        return same_tuple(like, parts)
    if isinstance(like, Instance):
        made = Instance(like.struct)
        variables.update({(made, name): part for name, part in zip(like.struct.fields, parts, strict=True)})
        return made
    if isinstance(like, TileGrid):
        return replace(like, view=parts[0])
    if isinstance(like, Pipeline):
        return replace(like, sequences=tuple(parts))
    first, *rest = (part.value for part in parts)
    match like:
        case View():
            return View(first, like.element, tuple(rest[: len(like.shape)]), tuple(rest[len(like.shape) :]))
        case Reference():
            return Reference(first, like.record)
        case Ragged():
            return Ragged(first, rest[0], like.item)
    return Range(first, rest[0], rest[1], like.backwards)


def kind_of(value: Any) -> Any:
    """A key for the structure of a compound value. Two such values can merge if their keys are equal."""
    match value := viewed(value):
        case tuple():
            return len(value)
        case Instance():
            return value.struct
        case View():
            return View, value.element, len(value.shape), value.pointer.type
        case Reference():
            return Reference, value.record, value.pointer.type
        case Ragged():
            return value.item
        case TileGrid():
            return TileGrid, value.sizes, value.rank, value.open_axes, repr(value.padding)
        case Pipeline():
            return Pipeline, len(value.sequences), value.stages
        case Range():
            return Range, value.backwards
    return None


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    # Their paddings may be 0.0 and -0.0, which compare equal.
    if type(a) is not type(b) or isinstance(a, TileGrid | Pipeline):
        return False
    if isinstance(a, Number):
        return tidy.same(a.value, b.value)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return (
        repr(a) == repr(b) if isinstance(a, int | float | str | range) else isinstance(a, RUN_TIME) and a == b
    )


def _opened(value: Any, variables: Variables) -> Layout:
    """The merge shape that passes a number or a tile, or that treats each part of a compound value alone."""
    if isinstance(value, Number | bool):
        return Typed(value.type, value.pinned, value.python) if isinstance(value, Number) else Typed(boolean)
    if isinstance(value, AnyTile):
        arrangement = value.arrangement if isinstance(value, Held) else None
        return Tiled(value.shape, ResultType(value.type, value.kind), arrangement)
    if numbers.is_loose(value) and numbers.is_float(value):
        return WeakFloat(numbers.float_kind(value), isinstance(value, Weak) and bool(value.is_f32))
    if numbers.is_loose(value):
        return Loose(*numbers.literal_range(value), isinstance(value, Weak) and value.probing)
    if (parts := parts_of(value, variables)) is not None:
        return Parts(viewed(value), tuple(Fixed(part, variables) for part in parts))
    return Fixed(value, variables)


def _whole(like: Any, parts: tuple[Layout, ...]) -> Layout:
    return next((part for part in parts if isinstance(part, Unusable)), Parts(like, parts))


def leaving(layout: Layout, first_serial: int) -> Layout:
    """The merge shape for leaving a construct. Every value that was defined inside it has to be passed."""
    if isinstance(layout, Parts):
        return _whole(layout.like, tuple(leaving(part, first_serial) for part in layout.parts))
    if not isinstance(layout, Fixed) or isinstance(layout.value, Instance | Table | int | float):
        return layout
    value = layout.value
    if isinstance(value, Number | Weak):
        parts = value.value, getattr(value, "is_f32", None)
        inside = any(part and part.serial > first_serial and not isinstance(part, ir.Const) for part in parts)
        return _opened(value, layout.variables) if inside else layout
    if isinstance(value, Method):
        owner = Fixed(value.owner, layout.variables)
        return layout if leaving(owner, first_serial) is owner else _LOST_OWNER
    opened = _opened(value, layout.variables)
    if isinstance(value, AnyTile):
        return opened if value.serial > first_serial else layout
    if isinstance(opened, Parts) and (passed := leaving(opened, first_serial)) != opened:
        return passed
    return layout


def changing(value: Any, variables: Variables) -> Layout:
    """The first merge shape to try for a variable that a loop assigns: numbers change, constants do not."""
    if isinstance(value, tuple):
        return Parts(value, tuple(changing(item, variables) for item in value))
    if isinstance(value, Method):
        return Fixed(value, variables)
    if not is_number(value) and not isinstance(value, AnyTile):
        return value if isinstance(value, Unusable) else leaving(Fixed(value, variables), -1)
    return probed(_opened(value, variables))


def probed(layout: Layout) -> Layout:
    """Marks the parts whose type or layout is still open, so that a trial translation can decide it."""
    if isinstance(layout, Parts):
        return replace(layout, parts=tuple(map(probed, layout.parts)))
    is_open = isinstance(layout, Loose) or (isinstance(layout, Tiled) and not layout.arrangement)
    return replace(layout, probing=True) if is_open else layout  # type: ignore[arg-type]


def settled(cx: Context, layout: Layout) -> Layout:
    """Gives the default type or layout to each part that is still open."""
    if isinstance(layout, Parts):
        return replace(layout, parts=tuple(settled(cx, part) for part in layout.parts))
    if isinstance(layout, Tiled):
        return Tiled(layout.shape, layout.element, layout.arrangement or threads.usual(cx, layout.shape))
    return Typed(i64, python=True) if isinstance(layout, Loose) else layout


def widen(layout: Layout, value: Any, variables: Variables) -> Layout:
    """The least merge shape that also covers `value`."""
    if isinstance(layout, Unusable) or isinstance(value, Unusable):
        return layout if isinstance(layout, Unusable) else value
    if isinstance(layout, Fixed):
        if _same(layout.value, value):
            return layout
        layout = _opened(layout.value, layout.variables)
    other = _opened(value, variables)
    match layout, other:
        case Parts(), Parts() if kind_of(layout.like) == kind_of(value):
            pairs = zip(layout.parts, parts_of(value, variables) or (), strict=True)
            return _whole(layout.like, tuple(widen(part, item, variables) for part, item in pairs))
        case Typed(), Typed() if layout.type is other.type:
            return Typed(layout.type, layout.pinned or other.pinned, layout.python and other.python)
        case Tiled(), Tiled() if layout.shape == other.shape:
            if element := promotion.merged(layout.element, other.element):
                return layout.joined(other, element)
        case Loose(), Loose():
            low, high = min(layout.low, other.low), max(layout.high, other.high)
            if low >= 0 and high > i64.max:
                return Typed(u64)
            return Loose(low, high, layout.probing or other.probing)
        case (Typed(), Loose() | WeakFloat()) | (Loose() | WeakFloat(), Typed() | Loose() | WeakFloat()):
            return _with_loose(layout, other)
    is_retyped = (isinstance(layout, Typed) and is_number(value)) or (
        isinstance(layout, Tiled) and isinstance(value, AnyTile) and layout.shape == value.shape
    )
    fix = "; cast one of them so that the types agree" * is_retyped
    return Unusable(f"is {_describe(layout)} on one path and {describe(value)} on another{fix}")


def _with_loose(*sides: Any) -> Layout:
    """The merge shape of two numbers, of which at least one is weak."""
    typed = next((side for side in sides if isinstance(side, Typed)), None)
    types = [_as_float(side) for side in sides]
    type = promotion.merged(*types)
    if type is None or type.kind is None:
        assert typed
        return typed
    is_mixed = any(getattr(side, "is_mixed", False) for side in sides) or types[0].type is not types[1].type
    return WeakFloat(type.kind, is_mixed and type.kind > FloatKind.HALF)


def _as_float(layout: Typed | Loose | WeakFloat) -> ResultType:
    if isinstance(layout, Loose):
        return promotion.weak(numbers.float_kind(max(-layout.low, layout.high)))
    return promotion.weak(layout.kind) if isinstance(layout, WeakFloat) else ResultType(layout.type)


def _describe(layout: Layout) -> str:
    match layout:
        case Typed():
            return describe(Number(ir.Value(layout.type)))
        case Tiled():
            return describe(AnyTile(layout.shape, layout.element.type, kind=layout.element.kind))
        case Parts():
            return describe(layout.like)
        case Fixed():
            return describe(layout.value)
    return "a number"


def checked(layout: Layout, value: Any, variables: Variables) -> Layout:
    """Gives the merge shape unchanged, or an `Unusable` that says why `value` cannot be passed in it."""
    if (
        isinstance(layout, Typed)
        and numbers.is_loose(value)
        and (problem := numbers.misfit(value, layout.type))
    ):
        fix = "start it as a float, or divide with `//`" if numbers.is_float(value) else "cast one of them"
        return Unusable(f"takes the type {layout.type} from an assignment, but {problem}; {fix}")
    if isinstance(layout, Parts):
        if isinstance(value, Instance) and sum(found is value for found in instances(variables)) > 1:
            return Unusable("is one of two structs that also have other names; choose their fields instead")
        for part, item in zip(layout.parts, parts_of(value, variables) or (), strict=True):
            if isinstance(result := checked(part, item, variables), Unusable):
                return result
    return layout


def instances(variables: Variables) -> Iterator[Instance]:
    """Each struct that a variable leads to, once for every reference to it."""
    pending = [value for (owner, _), value in variables.items() if not isinstance(owner, Instance)]
    seen = set()
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, Instance):
            yield value
            if value not in seen:
                seen.add(value)
                pending += parts_of(value, variables) or ()


def _passed_as(layout: Typed | Loose | WeakFloat) -> Any:
    if isinstance(layout, WeakFloat):
        return promotion.weak(layout.kind).type
    return layout.type if isinstance(layout, Typed) else i64


def flatten(cx: Context, layout: Layout, value: Any, variables: Variables) -> Iterator[ir.Value]:
    """The arguments that a jump passes for a value."""
    if isinstance(layout, Parts):
        value = memory.as_view(cx, value)
        for part, item in zip(layout.parts, parts_of(value, variables) or (), strict=True):
            yield from flatten(cx, part, item, variables)
    elif isinstance(layout, Tiled):
        tile = holding.arranged(cx, value, layout.arrangement or threads.usual(cx, layout.shape))
        yield from (numbers.convert(cx, value.element(each), layout.element.type) for each in tile.values)
        yield from padding.lengths(cx, value)
    elif isinstance(layout, Typed | Loose | WeakFloat):
        yield numbers.convert(cx, value, _passed_as(layout))
        if isinstance(layout, WeakFloat) and layout.is_mixed:
            yield promotion.is_f32(value)


def receive(cx: Context, layout: Layout, receivers: list[ir.Value], variables: Variables) -> Any:
    """The value after a merge. The IR values that it is made of are added to `receivers`."""
    if isinstance(layout, Parts):
        return _assemble(
            layout.like, [receive(cx, part, receivers, variables) for part in layout.parts], variables
        )
    if isinstance(layout, Fixed | Unusable):
        return layout.value if isinstance(layout, Fixed) else layout
    if isinstance(layout, Tiled):
        type, kind, _ = layout.element
        if layout.probing:  # This translation only finds the layout, and is thrown away.
            return replace(holding.splat(layout.shape, ir.Value(type)), kind=kind)
        arrangement = layout.arrangement or threads.usual(cx, layout.shape)
        receivers += (ir.Value(type) for _ in arrangement.offsets)
        tile = holding.held(arrangement, receivers[-len(arrangement.offsets) :])
        receivers += (ir.Value(i64) for _ in layout.shape)
        return replace(tile, kind=kind, extents=tuple((length,) for length in receivers[-len(tile.shape) :]))
    receivers.append(value := ir.Value(_passed_as(layout)))
    if isinstance(layout, Typed):
        return Number(value, layout.pinned, layout.python)
    if isinstance(layout, Loose):
        return Weak(value, layout.low, layout.high, layout.probing)
    receivers += [ir.Value(boolean)] * layout.is_mixed
    return Weak(value, kind=layout.kind, is_f32=receivers[-1] if layout.is_mixed else None)
