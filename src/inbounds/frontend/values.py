"""What an expression evaluates to while a kernel is being translated.

Anything not defined here is a compile-time constant and stands for itself: a Python number (a
literal), string, dtype, module or function. A Python tuple may hold values of any kind.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from inbounds.frontend.specs import ArraySpec
from inbounds.ir import nodes as ir
from inbounds.ir.types import Element, Record, Scalar, element_of
from inbounds.language.struct import Struct
from inbounds.support.location import Location


@dataclass(frozen=True, slots=True)
class Number:
    """A typed number. `pinned` marks one made by a cast, whose type survives `+=`.

    `python` marks an i64 that Python would hold as an `int`, such as an extent, and not as a NumPy scalar.
    `maybe_i32` marks an i64 that is narrower data on some paths: see `mixed_integers`.
    """

    value: ir.Value
    pinned: bool = False
    python: bool = False
    maybe_i32: bool = False

    @property
    def type(self) -> Scalar:
        scalar: Scalar = self.value.type
        return scalar


def python_int(value: ir.Value) -> Number:
    return Number(value, python=True)


class FloatKind(enum.IntEnum):
    """The kind of a weak float. Where paths meet, a later kind can hold an earlier one."""

    LITERAL = 1
    """A choice among literals that an f32 holds exactly."""
    HALF = 2
    """The result of 16-bit data and a scalar. It is held as f32, and the other kinds as f64."""
    PYTHON = 3
    """A Python float, which takes the type of f32 data that it meets."""
    NUMPY = 4
    """The `np.float64` that NumPy makes of integer data, which stays one when it meets f32 data."""


@dataclass(frozen=True, slots=True)
class Weak:
    """A number known only at run time whose type the source does not state, so that it adapts like a literal.

    An integer is held as i64, and is a choice among literals from `low` to `high`. While the types of a loop
    are being worked out, it also stands in for a variable that starts as a literal: `probing`.

    A float has a `kind`. If it is f32 data on some paths, `is_f32` tells at run time whether one was taken.
    """

    value: ir.Value
    low: int = 0
    high: int = 0
    probing: bool = False
    kind: FloatKind | None = None
    is_f32: ir.Value | None = None


@dataclass(frozen=True, slots=True)
class View:
    """An array or a part of one. Extents are never negative; strides are in bytes."""

    pointer: ir.Value
    element: Element
    shape: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]


@dataclass(frozen=True, slots=True)
class Ragged:
    """A list of arrays: the address of their descriptors, their number, and the spec that they share."""

    descriptors: ir.Value
    count: ir.Value
    item: ArraySpec


@dataclass(frozen=True, slots=True)
class RecordReference:
    """An element of a structured array."""

    pointer: ir.Value
    record: Record


@dataclass(frozen=True, slots=True, eq=False)
class StructInstance:
    """A struct in registers. Its fields are variables, keyed by `(instance, name)`."""

    struct: Struct


@dataclass(frozen=True, slots=True)
class RunTimeRange:
    """A `range` with a run-time part."""

    start: ir.Value
    stop: ir.Value
    step: ir.Value
    backwards: bool = False


@dataclass(frozen=True, slots=True)
class Builtin:
    """A callable that the front end implements, as `call(context, *args, **keywords)`."""

    call: Callable[..., Any]
    owner: Any = field(default=None, compare=False)
    """The value that it is bound to, if it is a method."""


@dataclass(frozen=True, slots=True)
class Unusable:
    """A variable that cannot be read, and why. Only reading it is an error."""

    reason: str
    where: Location | None = None


class LoopVariable(NamedTuple):
    """The variable of a `for` after its loop. It is unbound if the range was empty, so a read is checked."""

    value: Any
    is_bound: Any


class ListValue(tuple[Any, ...]):
    """A list. A kernel cannot change one, so it is a tuple but for its class."""

    @functools.cached_property
    def identities(self) -> set[object]:
        """Two values may be the same list of Python's if they have one of these in common."""
        return {object()}

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return type(self)(found) if isinstance(key, slice) else found

    def __add__(self, other: Any) -> ListValue:
        return type(self)(tuple(self) + other)

    def __mul__(self, count: Any) -> ListValue:
        return type(self)(tuple(self) * count)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(list(self))


class ListOrTuple(ListValue):
    """A list on some paths, and a tuple on others."""


class DescribedValue:
    """The base of run-time values that other modules define, which describe themselves for error messages."""

    def describe(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Deferred(DescribedValue):
    """A value whose code is translated where it is used. It cannot leave the construct that made it."""

    loops: tuple[Any, ...]
    """The loops that were open when it was made."""
    serial: int = field(default_factory=ir.next_serial, init=False)


class Compound(DescribedValue):
    """A value in registers that passes through merges and between threads part by part."""

    @property
    def parts(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def with_parts(self, parts: Sequence[Any]) -> Compound:
        raise NotImplementedError

    def map(self, function: Callable[[Any], Any], where: Location) -> Compound:
        """A value that is newly made at `where`, with a function applied to each number of this one."""
        return self.with_parts([function(part) for part in self.parts])

    def structure(self) -> object:
        """A key that is equal for two such values if they can merge."""
        return type(self)


@dataclass(frozen=True, eq=False)
class Complex(Compound):
    """A complex number. Its parts are numbers of any kind, and decide its type."""

    real: Any
    imag: Any

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.real, self.imag

    def with_parts(self, parts: Sequence[Any]) -> Complex:
        return Complex(*parts)

    def describe(self) -> str:
        return f"complex{2 * self.real.type.bits}" if isinstance(self.real, Number) else "a complex number"


class Origins(frozenset[Location]):
    """The expressions of which one made an array. Arrays are distinct if they have none in common."""


@dataclass(frozen=True, eq=False)
class SmallArray(Compound):
    """A vector or a matrix in registers. See `small_arrays`."""

    cells: tuple[Any, ...]
    """Numbers of one type."""
    layout: np.ndarray[Any, Any]
    """The position in `cells` of each element."""
    origins: Origins
    is_chosen: bool = False
    """Whether it is one of several arrays, as where paths meet, and was not newly made."""
    serial: int = field(default_factory=ir.next_serial)
    version: int = field(default_factory=ir.next_serial)
    """Identifies the cells, which rows, slices and transposes share. An update in place renews it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.layout.shape)

    @property
    def elements(self) -> list[Any]:
        return [self.cells[position] for position in self.layout.flat]

    def __getitem__(self, index: int) -> Any:
        positions = self.layout[index]
        return replace(self, layout=positions) if positions.ndim else self.cells[positions]

    @property
    def parts(self) -> tuple[Any, ...]:
        return *self.elements, self.origins

    def with_parts(self, parts: Sequence[Any], is_chosen: bool = True) -> SmallArray:
        *cells, origins = parts
        return SmallArray(tuple(cells), np.arange(len(cells)).reshape(self.shape), origins, is_chosen)

    def map(self, function: Callable[[Any], Any], where: Location) -> SmallArray:
        return self.with_parts([*map(function, self.elements), Origins([where])], is_chosen=False)

    def copy(self, where: Location) -> SmallArray:
        return self.map(lambda element: element, where)

    def structure(self) -> object:
        return SmallArray, self.shape

    def describe(self) -> str:
        return f"a {self.shape} array in registers"


Extents = tuple[tuple[ir.Value, ...], ...]


@dataclass(frozen=True, eq=False)
class AnyTile(DescribedValue):
    """An array of constant shape that the threads of a block hold together."""

    shape: tuple[int, ...]
    type: Scalar
    serial: int = field(default_factory=ir.next_serial, init=False)
    kind: FloatKind | None = field(default=None, kw_only=True)
    """The kind of its elements, if they are weak floats."""
    extents: Extents = field(default=(), kw_only=True)
    """Where the tile's padding starts on each axis. See `tiles.padding`."""
    validity: Callable[[], AnyTile] | None = field(default=None, kw_only=True)
    """If its padding may be anywhere, this emits a tile that says where, and `extents` mean nothing."""

    @property
    def has_validity(self) -> bool:
        return self.validity is not None

    @property
    def computed_kind(self) -> FloatKind | None:
        """The kind of a sum or product of its elements."""
        return FloatKind.PYTHON if self.kind is FloatKind.LITERAL else self.kind

    def element(self, value: ir.Value) -> Number | Weak:
        return Weak(value, kind=self.kind) if self.kind else Number(value)

    def describe(self) -> str:
        return f"a {self.shape} tile of {'floats' if self.kind else self.type}"


RUN_TIME = (
    Number,
    Weak,
    View,
    Ragged,
    RecordReference,
    StructInstance,
    RunTimeRange,
    Builtin,
    DescribedValue,
)


def is_static(value: Any) -> bool:
    """Whether a value is a compile-time constant."""
    if isinstance(value, tuple):
        return all(map(is_static, value))
    return not isinstance(value, RUN_TIME)


def is_number(value: Any) -> bool:
    return isinstance(value, (Number, Weak, int, float))


def is_complex(value: Any) -> bool:
    return isinstance(value, Complex | complex)


def lift(value: Any) -> Any:
    """Converts a Python object to a front-end value: NumPy scalars become typed, and lists immutable."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        scalar = element_of(value.dtype)
        assert isinstance(scalar, Scalar)
        return Number(ir.Const(scalar, value.item()), pinned=True)
    if isinstance(value, np.complex64 | np.complex128):
        return Complex(lift(value.real), lift(value.imag))
    if isinstance(value, list):
        return ListValue(map(lift, value))
    if isinstance(value, tuple):
        return same_tuple(value, [lift(item) for item in value])
    return value


def same_tuple(like: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple of `items`, which is a list or a named tuple if `like` is."""
    is_marked = hasattr(like, "_fields") or isinstance(like, ListValue)
    made = tuple.__new__(type(like), items) if is_marked else tuple(items)
    if isinstance(like, ListValue) and isinstance(made, ListValue):
        made.identities = like.identities
    return made


def known(value: Any) -> Any:
    """A typed constant, or a tuple of them, as plain Python numbers. Anything else is left as it is."""
    if isinstance(value, Number) and isinstance(value.value, ir.Const):
        return bool(value.value.value) if value.type.bits == 1 else value.value.value
    if isinstance(value, tuple):
        return same_tuple(value, [known(item) for item in value])
    return value


def describe(value: Any) -> str:
    """A value's kind in words, for error messages."""
    match value:
        case Number():
            return f"{value.type}" if value.type.name != "i64" else "int (i64)"
        case Weak():
            return "a float" if value.value.type.is_float else "an integer literal"
        case View():
            memory = value.pointer.type.value
            return (
                f"a {len(value.shape)}-d {'' if memory == 'global' else memory + ' '}array of {value.element}"
            )
        case Ragged():
            return f"a list of {value.item.ndim}-d arrays of {value.item.element}"
        case RecordReference():
            return f"an array element of type {value.record}"
        case StructInstance():
            return f"a {value.struct.cls.__name__}"
        case RunTimeRange() | range():
            return "a range"
        case LoopVariable():
            return "the variable of a loop that may be empty"
        case tuple():
            return f"a {'list' if isinstance(value, ListValue) else 'tuple'} of {len(value)}"
        case DescribedValue():
            return value.describe()
        case Builtin():
            return "a function"
        case None | int() | float() | complex() | str() | enum.Enum():
            return f"`{value!r}`"
    return f"the Python object `{getattr(value, '__name__', type(value).__name__)}`"
