"""Vectors and matrices of constant shape in registers, which mean what NumPy's arrays do.

A `SmallArray` never changes. An update in place gives new contents to every variable that certainly holds the
same array. One that only may hold it, because paths have met, cannot be read any more.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from inbounds.frontend import numbers, promotion, windows
from inbounds.frontend.context import Context, Key
from inbounds.frontend.specs import ExtentsWanted
from inbounds.frontend.values import (
    Complex,
    FloatKind,
    Number,
    Origins,
    SmallArray,
    Unusable,
    Weak,
    is_complex,
    same_tuple,
)
from inbounds.ir import nodes as ir
from inbounds.ir.types import Scalar, element_of, f64
from inbounds.language import environment
from inbounds.support.location import Location

MAX_SIZE = 64
READ_ONLY = "a diagonal or a broadcast array is read-only, as in NumPy; update its source, or a `.copy()`"
_OUTSIDE = Location("<outside the kernel>", "", 0, "", 0, 0)  # The origin of every constant array.
IN_MEMORY = Location("<a view>", "", 0, "", 0, 0)  # The origin of a view that was loaded where paths met.


def is_small(shape: Sequence[int]) -> bool:
    return 1 <= len(shape) <= 2 and min(shape) > 0 and math.prod(shape) <= MAX_SIZE


def constant_shape(cx: Context, shape: Sequence[ir.Value | int]) -> tuple[int, ...] | None:
    """A shape as integers, if it is that of a small array.

    If only arguments' extents stand in the way, the kernel is translated again with the short ones fixed.
    """
    extents = [extent if isinstance(extent, int) else windows.length(cx, extent) for extent in shape]
    unknown = [extent for extent, value in zip(shape, extents, strict=True) if value is None]
    least = tuple(1 if extent is None else extent for extent in extents)
    if not is_small(least) or not all(extent in cx.open_extents for extent in unknown):
        return None
    if not unknown:
        return least
    axes = frozenset().union(*(cx.open_extents[extent] for extent in unknown))
    if any(cx.passed_limits.get(axis, 0) >= cx.short_extent for axis in axes):
        cx.has_longer_rows = True
        return None
    raise ExtentsWanted(frozenset((*axis, cx.short_extent) for axis in axes))


def short_shape(cx: Context, shape: Sequence[ir.Value | int]) -> tuple[int, ...] | None:
    """A shape as integers, if arithmetic on arrays of it is done at once, in registers."""
    # The extents of tuples and small arrays are plain integers, and are unrolled at any length.
    if any(
        isinstance(each, ir.Value) and (windows.length(cx, each) or 0) > cx.short_extent for each in shape
    ):
        cx.has_longer_rows = True
        return None
    return constant_shape(cx, shape)


def make(cx: Context, elements: Sequence[Any], shape: Sequence[int]) -> SmallArray:
    """A new array of these numbers, in the type that `np.array` would give them."""
    if not is_small(shape):
        cx.fail(
            f"an array in registers has 1 or 2 axes and 1 to {MAX_SIZE} elements, "
            f"not the shape {tuple(shape)}; use `ib.local`, or make a tile"
        )
    if any(map(is_complex, elements)):
        parts = _in_one_type(cx, [part for each in elements for part in _complex_parts(cx, each)])
        cells = [Complex(*parts[first : first + 2]) for first in range(0, len(parts), 2)]
    else:
        cells = _in_one_type(cx, elements)
    return SmallArray(tuple(cells), np.arange(len(cells)).reshape(shape), Origins([cx.where]))


def _complex_parts(cx: Context, value: Any) -> tuple[Any, ...]:
    if is_complex(value):
        return numbers.as_complex(cx, value).parts
    return value, (like(cx, 0, value) if isinstance(value, Number | Weak) else 0)


def _in_one_type(cx: Context, elements: Sequence[Any]) -> list[Any]:
    scalars = [_as_element(cx, each) for each in elements]
    if len(set(map(promotion.own, scalars))) == 1:
        return scalars
    type = promotion.promote(cx, *scalars)
    return [type.number(numbers.convert(cx, each, type.type)) for each in scalars]


def _as_element(cx: Context, value: Any) -> Number | Weak:
    """A number as a NumPy scalar. No source names the f64 of a Python float, so it may still be narrowed."""
    held = numbers.typed(cx, value)
    if not (numbers.is_weak(value) and numbers.is_float(value)):
        return Number(held, maybe_i32=getattr(value, "maybe_i32", False))
    if isinstance(value, Weak) and value.kind in (FloatKind.HALF, FloatKind.NUMPY):
        return value
    return Weak(held, kind=FloatKind.NUMPY, is_f32=getattr(value, "is_f32", None))


def is_constant_array(value: Any) -> bool:
    """Whether a value is a NumPy array from outside the kernel that is small enough to be compiled in."""
    return type(value) is np.ndarray and value.dtype.kind in "biufc" and is_small(value.shape)


def is_in_registers(value: Any) -> bool:
    return isinstance(value, SmallArray) or is_constant_array(value)


def from_numpy(array: np.ndarray[Any, Any]) -> SmallArray:
    def cell(value: Any) -> Any:
        if isinstance(value, complex):
            return Complex(cell(value.real), cell(value.imag))
        if (scalar := element_of(array.real.dtype)) is f64:
            return Weak(ir.Const(f64, value), kind=FloatKind.NUMPY)
        assert isinstance(scalar, Scalar)
        return Number(ir.Const(scalar, value))

    cells = map(cell, np.array(environment.call(np.ndarray.tolist, array), array.dtype).ravel().tolist())
    return SmallArray(tuple(cells), np.arange(array.size).reshape(array.shape), Origins([_OUTSIDE]))


def like(cx: Context, value: Any, sample: Any) -> Any:
    """A number in the type of an array's element, as a store would convert it."""
    if isinstance(sample, Complex):
        return Complex(*(like(cx, part, sample.real) for part in numbers.as_complex(cx, value).parts))
    if isinstance(sample, Number):
        return Number(numbers.convert(cx, value, sample.type))
    return promotion.compute(cx, lambda first, _: first, [value, sample], promotion.own(sample))


def select(cx: Context, condition: ir.Value, a: Any, b: Any) -> Any:
    """One of two elements of the same type."""
    if isinstance(a, Complex):
        return Complex(select(cx, condition, a.real, b.real), select(cx, condition, a.imag, b.imag))
    if isinstance(a, Number):
        return Number(cx.select(condition, a.value, b.value))
    return promotion.choose(cx, condition, a, b)


def update(cx: Context, array: SmallArray, changes: Mapping[int, Any]) -> SmallArray:
    """Changes some cells in place, and gives the array as it then is."""
    if _OUTSIDE in array.origins:
        cx.fail("this could change a NumPy array from outside the kernel; work on a `.copy()` of it")
    if not array.layout.flags.writeable:
        cx.fail(READ_ONLY)
    if IN_MEMORY in array.origins:
        cx.fail("this is a view on one path and in registers on another; load the view with `.copy()`")
    cells = tuple(changes.get(position, cell) for position, cell in enumerate(array.cells))
    renewed = functools.partial(dataclasses.replace, cells=cells, version=ir.next_serial())
    aliases = "".join(f", and {how}" for how, origins in cx.aliases.items() if origins & array.origins)
    lost = Unusable(
        f"may be the array that line {cx.where.lineno} changes in place{aliases}; "
        "make one of them a `.copy()`, or write `x = x + y` for `x += y`, and `m[i, j]` for `m[i][j]`"
    )

    def revised(value: Any) -> Any:
        if isinstance(value, tuple) and holds_array(value):
            items = [*map(revised, value)]
            return lost if any(item is lost for item in items) else same_tuple(value, items)
        if not isinstance(value, SmallArray):
            return value
        if value.version == array.version:
            return renewed(value)
        return lost if _may_share(value, array) else value

    cx.variables.update({key: revised(value) for key, value in cx.variables.items()})
    cx.variables[_tombstone(cx, array)] = None
    return renewed(array)


def note_alias(cx: Context, name: str, array: SmallArray) -> None:
    """Records an assignment that gives a second name to an array, for the message of `update`."""
    holders = [
        key
        for key, value in cx.variables.items()
        if isinstance(value, SmallArray) and value.version == array.version and key[1].isidentifier()
    ]
    if holders and (cx.frame, name) not in holders:
        how = f"line {cx.where.lineno} of `{cx.frame.name}` makes `{name}` an alias of `{holders[0][1]}`"
        cx.aliases[how] = array.origins


def _tombstone(cx: Context, array: SmallArray) -> Key:
    """A hidden variable that exists on the paths which have replaced this version of an array."""
    return cx.kernel_frame, f"<changed {array.version}>"


def current(cx: Context, array: SmallArray) -> SmallArray:
    """An operand that is about to be read. It is refused if an update since its evaluation has missed it."""
    if _tombstone(cx, array) in cx.variables:
        cx.fail("this array was changed in place after the statement named it; use a `.copy()` of it")
    note_read(cx, array)
    return array


def holds_loaded_view(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(holds_loaded_view, value))
    return isinstance(value, SmallArray) and IN_MEMORY in value.origins


def note_read(cx: Context, value: Any) -> None:
    """Records a read of what may be the copy of a view, for `loaded_views.verify`."""
    if holds_loaded_view(value):
        cx.loaded_view_reads.append((cx.where, len(cx.stores), cx.loops()))


def follow(cx: Context, array: SmallArray) -> Callable[[], Any]:
    """Keeps an array in a hidden variable, so that updates reach it. The result reads that variable."""
    key = cx.kernel_frame, f"<followed {ir.next_serial()}>"
    cx.variables[key] = array
    return lambda: cx.variables.get(key, array)


def holds_array(value: Any) -> bool:
    return isinstance(value, SmallArray) or (isinstance(value, tuple) and any(map(holds_array, value)))


def _may_share(one: SmallArray, other: SmallArray) -> bool:
    """Whether two arrays may be the same. A newly made one is no array that there was before it."""
    newer = one if one.serial > other.serial else other
    return (one.serial == other.serial or newer.is_chosen) and not one.origins.isdisjoint(other.origins)
