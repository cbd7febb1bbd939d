"""Rules for scratch arrays, vector accesses and atomics."""

from __future__ import annotations

import functools
import math
from typing import Any

from inbounds.frontend import memory, numbers, source, views
from inbounds.frontend.context import Context
from inbounds.frontend.rules import RULES, implements
from inbounds.frontend.specs import MAX_RANK
from inbounds.frontend.tiles import elementwise, gathers
from inbounds.frontend.values import Number, View, describe
from inbounds.ir.ops import UNCACHED, Opcode
from inbounds.ir.types import Pointer, Scalar
from inbounds.language import memory as language

_FLOAT_ATOMICS = ("add", "min", "max", "exchange", "load", "store")


def _allocate(code: Opcode, kind: Pointer, cx: Context, shape: Any, dtype: Any) -> View:
    if kind is Pointer.SHARED:
        cx.grid()
    given = shape if isinstance(shape, tuple) else (shape,)
    extents = [numbers.constant_integer(cx, extent, f"the shape of a {kind.value} array") for extent in given]
    if not 1 <= len(extents) <= MAX_RANK or not all(0 <= extent < 2**31 for extent in extents):
        cx.fail(f"{tuple(extents)} is not a valid shape")
    element = numbers.element_type(cx, dtype)
    pointer = cx.op(code, type=kind, attribute=math.prod(extents) * element.itemsize)
    return memory.dense_view(pointer, element, extents)


RULES[language.shared] = functools.partial(_allocate, Opcode.SHARED, Pointer.SHARED)
RULES[language.local] = functools.partial(_allocate, Opcode.LOCAL, Pointer.LOCAL)


def _accessed(cx: Context, array: Any, index: Any) -> tuple[View, str, tuple[Any, ...]]:
    """The array that a call accesses, its name, and one index per axis."""
    view, indices = memory.as_view(cx, array), index if isinstance(index, tuple) else (index,)
    if not isinstance(view, View):
        cx.fail(f"expected an array, not {describe(array)}")
    if len(indices) != len(view.shape):
        cx.fail(f"{describe(view)} needs {len(view.shape)} indices here, not {len(indices)}")
    return view, source.text_of(cx.call.args[0]) if cx.call and cx.call.args else "array", indices


@implements(language.load_vector)
def _load_vector(cx: Context, array: Any, index: Any, count: Any) -> tuple[Number, ...]:
    count = numbers.constant_integer(cx, count, "the length of a vector")
    pointer, element = views.vector(cx, *_accessed(cx, array, index), count)
    return tuple(map(Number, cx.emit(Opcode.LOAD, [pointer], [element] * count)))


@implements(language.store_vector)
def _store_vector(cx: Context, array: Any, index: Any, values: Any, cached: Any = True) -> None:
    if not isinstance(cached, bool):
        cx.fail(f"`cached` must be a constant bool, not {describe(cached)}")
    if not isinstance(values, tuple):
        cx.fail(f"a vector is a tuple of numbers, not {describe(values)}")
    pointer, element = views.vector(cx, *_accessed(cx, array, index), len(values))
    stored = [numbers.convert(cx, value, element) for value in values]
    cx.emit(Opcode.STORE, [pointer, *stored], attribute=None if cached else UNCACHED)


def _atomic_access(cx: Context, name: str, array: Any, index: Any) -> tuple[View, str, tuple[Any, ...]]:
    view, subject, indices = _accessed(cx, array, index)
    element, floats = view.element, name in _FLOAT_ATOMICS
    if not isinstance(element, Scalar) or not (
        floats and element.bits >= 16 if element.is_float else element.bits >= 32
    ):
        allowed = "32- and 64-bit integers" + " and on floats of 16 bits or more" * floats
        cx.fail(f"`ib.atomic_{name}` works on {allowed}, not on {element}")
    if view.pointer.type is Pointer.LOCAL:
        cx.fail("a local array belongs to one thread; access it without atomics")
    return view, subject, indices


def _write_atomically(cx: Context, code: Opcode, name: str, array: Any, index: Any, *values: Any) -> Any:
    """An atomic on one element, or on each of those that tiles of indices name."""
    view, subject, indices = _atomic_access(cx, name, array, index)

    def write(place: View, *values: Any) -> Number | None:
        assert isinstance(place.element, Scalar)
        args = [place.pointer, *(numbers.convert(cx, value, place.element) for value in values)]
        if code is Opcode.ATOMIC_STORE:
            cx.emit(code, args)
            return None
        if cx.is_elementwise:
            args[-1] = cx.op(Opcode.PER_THREAD, args[-1])
        (old,) = cx.emit(code, args, [place.element], name if code is Opcode.ATOMIC else None)
        return Number(old)

    if elementwise.has_tile(indices):
        return gathers.Elements(cx, view, indices, subject).for_each(write, *values)
    return write(memory.narrow(cx, view, indices, subject), *values)


def _atomic(name: str, cx: Context, array: Any, index: Any, value: Any) -> Any:
    return _write_atomically(cx, Opcode.ATOMIC, name, array, index, value)


for _name in ("add", "min", "max", "and", "or", "xor", "exchange"):
    RULES[getattr(language, f"atomic_{_name}")] = functools.partial(_atomic, _name)


@implements(language.atomic_compare_exchange)
def _compare_exchange(cx: Context, array: Any, index: Any, expected: Any, value: Any) -> Any:
    return _write_atomically(cx, Opcode.COMPARE_EXCHANGE, "compare_exchange", array, index, expected, value)


@implements(language.atomic_load)
def _atomic_load(cx: Context, array: Any, index: Any) -> Number:
    view, subject, indices = _atomic_access(cx, "load", array, index)
    assert isinstance(view.element, Scalar)
    pointer = memory.narrow(cx, view, indices, subject).pointer
    return Number(cx.op(Opcode.ATOMIC_LOAD, pointer, type=view.element))


@implements(language.atomic_store)
def _atomic_store(cx: Context, array: Any, index: Any, value: Any) -> None:
    _write_atomically(cx, Opcode.ATOMIC_STORE, "store", array, index, value)


@implements(language.fence)
def _fence(cx: Context) -> None:
    cx.emit(Opcode.FENCE)
