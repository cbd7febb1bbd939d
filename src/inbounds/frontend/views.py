"""Views of an array in another shape or type, and vector accesses.

Every view has extents that are not negative, a size in bytes that fits an i64, and aligned elements that lie
in the view that it was made from. The prover relies on that, so each operation here has to keep it true.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.specs import MAX_RANK
from inbounds.frontend.values import Number, View, describe, known
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, boolean, i32, i64


def size(cx: Context, shape: Sequence[ir.Value]) -> ir.Value:
    """The product of a view's extents. It is exact: a partial product wraps only if a later extent is 0."""
    return functools.reduce(functools.partial(cx.op, Opcode.MUL), shape, int64(1))


def _joined(cx: Context, code: Opcode, conditions: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(functools.partial(cx.op, code), conditions)


def _require(cx: Context, view: View, subject: str, problem: str, *alternatives: ir.Value) -> None:
    cx.check(
        _joined(cx, Opcode.OR, alternatives), cx.site(ir.Failure.LAYOUT, subject, detail=problem), view.shape
    )


def _is_multiple(cx: Context, value: ir.Value, power_of_two: int) -> ir.Value:
    return cx.op(Opcode.EQ, cx.op(Opcode.AND, value, power_of_two - 1), 0)


def _is_aligned(cx: Context, pointer: ir.Value, alignment: int) -> ir.Value:
    return _is_multiple(cx, cx.op(Opcode.ADDRESS, pointer, type=i64), alignment)


def _require_unit_stride(cx: Context, view: View, subject: str, action: str) -> None:
    dense = cx.op(Opcode.EQ, view.strides[-1], view.element.itemsize)
    if known(Number(dense)) is not True:
        problem = f"{action}, as its last axis is not contiguous"
        _require(cx, view, subject, problem, dense, cx.op(Opcode.LE, view.shape[-1], 1))


def reinterpret(cx: Context, view: View, subject: str, dtype: Any) -> View:
    """Implements `array.view(dtype)`."""
    element = numbers.element_type(cx, dtype)
    if element.itemsize == 0 or (not view.shape and element.itemsize != view.element.itemsize):
        cx.fail(f"{describe(view)} cannot be viewed as {element}")
    action = f"cannot be viewed as {element}"
    shape, strides = list(view.shape), list(view.strides)
    if element.itemsize != view.element.itemsize:
        _require_unit_stride(cx, view, subject, action)
        if view.element.itemsize > 1:  # The rows of an empty view can have any length.
            fits = cx.op(Opcode.LE, shape[-1], i64.max // view.element.itemsize)
            _require(cx, view, subject, f"{action}, as its rows are longer than 2**63 - 1 bytes", fits)
        length = cx.op(Opcode.MUL, shape[-1], view.element.itemsize)
        if view.element.itemsize % element.itemsize:
            whole = cx.op(Opcode.EQ, cx.op(Opcode.MOD, length, element.itemsize), 0)
            _require(cx, view, subject, f"{action}, as its rows are not a whole number of them", whole)
        shape[-1], strides[-1] = cx.op(Opcode.FLOORDIV, length, element.itemsize), int64(element.itemsize)
    if element.alignment > view.element.alignment:
        problem = f"{action}, as it is not aligned to {element.alignment} bytes"
        _require(cx, view, subject, problem, _is_aligned(cx, view.pointer, element.alignment))
        for extent, stride in zip(shape, strides, strict=True):
            if known(Number(aligned := _is_multiple(cx, stride, element.alignment))) is not True:
                _require(cx, view, subject, problem, aligned, cx.op(Opcode.LE, extent, 1))
    return View(view.pointer, element, tuple(shape), tuple(strides))


def reshape(cx: Context, view: View, subject: str, *given: Any) -> View:
    """Implements `array.reshape(shape)`."""
    wanted = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
    inferred = [axis for axis, extent in enumerate(wanted) if isinstance(extent, int) and extent == -1]
    if len(inferred) > 1 or not 1 <= len(wanted) <= MAX_RANK:
        cx.fail(f"a shape has 1 to {MAX_RANK} extents, of which at most one is -1")
    shape = [cx.cast(numbers.integer(cx, extent, "an extent"), i64) for extent in wanted]
    total, mismatch = size(cx, view.shape), "cannot be reshaped, as the new shape has another size"
    stated = [extent for axis, extent in enumerate(shape) if axis not in inferred]
    for extent in stated:
        _require(cx, view, subject, "cannot be reshaped to a negative extent", cx.op(Opcode.LE, 0, extent))
    if len(stated) > 1:
        _require(cx, view, subject, mismatch, _product_fits(cx, stated))
    if inferred:
        # This check keeps the inferred extent from resting on how the launch bounds a product.
        if len(view.shape) > 1:
            _require(cx, view, subject, "cannot be reshaped, as it is too large", cx.op(Opcode.LE, 0, total))
        _require(cx, view, subject, mismatch, cx.op(Opcode.LT, 0, size(cx, stated)))
        shape[inferred[0]] = cx.op(Opcode.FLOORDIV, total, size(cx, stated))
    if stated:
        _require(cx, view, subject, mismatch, cx.op(Opcode.EQ, size(cx, shape), total))

    step = view.strides[0] if len(view.shape) == 1 else int64(view.element.itemsize)
    dense = _dense_strides(cx, view.shape, step)
    for extent, stride, expected in zip(view.shape, view.strides, dense, strict=True):
        if stride is not expected and known(Number(agrees := cx.op(Opcode.EQ, stride, expected))) is not True:
            trivial = cx.op(Opcode.LE, extent, 1), cx.op(Opcode.EQ, total, 0)
            _require(cx, view, subject, "cannot be reshaped, as it is not contiguous", agrees, *trivial)
    return View(view.pointer, view.element, tuple(shape), _dense_strides(cx, shape, step))


def is_scattered(cx: Context, view: View) -> bool:
    """Whether a view is known not to be contiguous."""
    dense = _dense_strides(cx, view.shape, int64(view.element.itemsize))
    return any(
        (constant(extent) or 0) > 1 and constant(cx.op(Opcode.EQ, stride, expected)) == 0
        for extent, stride, expected in zip(view.shape, view.strides, dense, strict=True)
    )


def read_only(cx: Context, view: View, shape: Sequence[int], strides: Sequence[ir.Value]) -> View:
    """Some elements of a view, under a pointer of their own, by which `loaded_views.verify` finds a store."""
    (pointer,) = cx.emit(Opcode.ELEMENT, [view.pointer, int64(0), int64(0)], [view.pointer.type])
    cx.read_only[pointer] = cx.where
    return View(pointer, view.element, tuple(map(int64, shape)), tuple(strides))


def _product_fits(cx: Context, extents: Sequence[ir.Value]) -> ir.Value:
    """True if a product of extents is under 2**63, and false if it could wrap to a wrong size."""
    if all(isinstance(extent, ir.Const) for extent in extents):
        product = functools.reduce(lambda a, b: a * b, known(tuple(map(Number, extents))))
        return ir.Const(boolean, product < 2**64)
    product, steps = extents[0], []
    for extent in extents[2:]:  # If it ends as 0, it may wrap on the way.
        product = cx.select(cx.op(Opcode.EQ, extent, 0), int64(0), product)
    for extent in extents[1:]:  # Factors that have over 64 bits between them give at least 2**63.
        zeros = (cx.op(Opcode.CLZ, factor, type=i32) for factor in (product, extent))
        steps.append(cx.op(Opcode.LE, 64, cx.op(Opcode.ADD, *zeros)))
        product = cx.op(Opcode.MUL, product, extent)
    modest = [
        cx.op(Opcode.LT, extent, 2 ** (62 // len(extents))) for extent in extents
    ]  # The prover can decide these conditions.
    return cx.op(Opcode.OR, _joined(cx, Opcode.AND, modest), _joined(cx, Opcode.AND, steps))


def _dense_strides(cx: Context, shape: Sequence[ir.Value], step: ir.Value) -> tuple[ir.Value, ...]:
    return tuple(cx.op(Opcode.MUL, step, size(cx, shape[axis + 1 :])) for axis in range(len(shape)))


def vector(
    cx: Context, view: View, subject: str, index: Sequence[Any], count: int
) -> tuple[ir.Value, Scalar]:
    """The checked address of `count` consecutive elements, and their type."""
    element, axis = view.element, len(view.shape) - 1
    if not isinstance(element, Scalar) or element is boolean or count * element.itemsize not in (4, 8, 16):
        cx.fail(f"a vector holds 4, 8 or 16 bytes of numbers, not {count} of {element}")
    pointer = view.pointer
    for outer, item in enumerate(index[:-1]):
        row = memory.checked_index(cx, item, view.shape, outer, subject)
        pointer = memory.advance(cx, pointer, row, view.strides[outer])
    first, shown = memory.position(cx, index[-1], view.shape[axis])
    site = cx.site(ir.Failure.VECTOR, subject, axis, str(count))
    for end in (first, cx.op(Opcode.ADD, first, count - 1)):
        cx.check_range(end, view.shape[axis], site, [shown, *view.shape])
    _require_unit_stride(cx, view, subject, "cannot be accessed as a vector")
    pointer = memory.advance(cx, pointer, first, int64(element.itemsize))
    if count > 1:
        nbytes = count * element.itemsize
        problem = f"cannot be accessed as a vector here, as the address is not aligned to {nbytes} bytes"
        _require(cx, view, subject, problem, _is_aligned(cx, pointer, nbytes))
    return pointer, element
