"""Rules for the reductions of tuples, arrays and generators, which one thread does in order."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.frontend import (
    arrays,
    attributes,
    calls,
    control,
    iteration,
    memory,
    numbers,
    operators,
    small_arrays,
    views,
)
from inbounds.frontend.context import Context
from inbounds.frontend.iteration import Indexed
from inbounds.frontend.library import arithmetic, numpy_functions, vectors
from inbounds.frontend.library.array_operators import ARRAYS
from inbounds.frontend.operators import binary, compare
from inbounds.frontend.rules import ELEMENTWISE, RULES, method_of
from inbounds.frontend.tiles import shapes
from inbounds.frontend.values import (
    Builtin,
    Number,
    SmallArray,
    View,
    Weak,
    is_number,
    python_int,
)
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import ComplexType, Scalar

Step = Callable[[Any, Any], Any]
_NO_DEFAULT = object()


def _accumulate(kind: type, cx: Context, items: Any, start: Any) -> Any:
    step = functools.partial(binary, cx, kind)
    if iteration.is_unrolled(items):
        return functools.reduce(step, items, start)
    return iteration.fold(cx, items, start, step)


RULES[sum] = lambda cx, items, /, start=0: _accumulate(ast.Add, cx, items, start)
RULES[math.prod] = lambda cx, items, /, *, start=1: _accumulate(ast.Mult, cx, items, start)


def _search(wanted: bool, cx: Context, items: Any, /) -> Any:
    """`any`, which looks for a true item, or `all`, which looks for a false one."""
    if iteration.is_unrolled(items := iteration.unwrapped(cx, items)):
        return operators.combine(cx, ast.BitOr if wanted else ast.BitAnd, list(items))
    return iteration.search(cx, items, wanted)


RULES[any] = functools.partial(_search, True)
RULES[all] = functools.partial(_search, False)


def _reduce(
    cx: Context, items: Any, first: Callable[[Any], Any], step: Step, blank: Any, default: Any = _NO_DEFAULT
) -> Any:
    """Folds items from the state `first(item)` of the first.

    Where they cannot be counted, the state is `blank` until there has been one.
    """
    is_counted = iteration.is_counted(items)
    if is_counted:
        items = iteration.indexed(cx, items)
        exists: Any = Number(cx.op(Opcode.LT, 0, items.count))
    else:

        def advance(state: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
            has_begun = numbers.truth(cx, state[0])
            return True, control.branch(cx, has_begun, lambda: step(state[1], item), lambda: first(item))

        exists, folded = iteration.fold(cx, items, (False, blank), advance)

    def result() -> Any:
        return iteration.fold(cx, _rest(cx, items), first(items.item(0)), step) if is_counted else folded

    if default is not _NO_DEFAULT:
        return control.branch(cx, numbers.truth(cx, exists), result, lambda: default)
    problem = "there is no item to choose, since the sequence is empty"
    if is_counted and items.most == 0:
        cx.fail(problem)
    cx.check(numbers.condition(cx, exists), cx.site(ir.Failure.ASSERTION, detail=problem))
    return result()


def _rest(cx: Context, items: Indexed) -> Indexed:
    def item(index: Any) -> Any:
        return items.item(index + 1 if isinstance(index, int) else cx.op(Opcode.ADD, index, 1))

    return Indexed(cx.op(Opcode.SUB, items.count, 1), item, items.most and items.most - 1)


def _ranked(cx: Context, is_better: Step, best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
    """The better of two pairs of a key and an item. A tie goes to the first."""
    return control.branch(cx, numbers.truth(cx, is_better(other[0], best[0])), lambda: other, lambda: best)


def _extreme(code: Opcode, cx: Context, /, *values: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    items = values[0] if len(values) == 1 else values
    is_better = functools.partial(compare, cx, ast.Lt if code is Opcode.MIN else ast.Gt)

    def better(best: Any, item: Any) -> Any:
        if not is_number(item):
            return _ranked(cx, is_better, (best, best), (item, item))[1]
        return arithmetic.extreme(code, cx, best, item)

    if key is None:
        if iteration.is_unrolled(items) and items and all(map(is_number, items)):
            return arithmetic.extreme(code, cx, *items)
        return _reduce(cx, items, functools.partial(_promoted, cx), better, 0, default)

    def keyed(item: Any) -> tuple[Any, Any]:
        return calls.call(cx, key, [item], {}), item

    fallback = default if default is _NO_DEFAULT else (0, default)
    return _reduce(
        cx, items, keyed, lambda best, item: _ranked(cx, is_better, best, keyed(item)), (0, 0), fallback
    )[1]


RULES[min] = functools.partial(_extreme, Opcode.MIN)
RULES[max] = functools.partial(_extreme, Opcode.MAX)
ELEMENTWISE.update((RULES[min], RULES[max]))


def _elements(cx: Context, array: Any) -> iteration.Iterator:
    """Every element of an array or a tuple, the last axis fastest."""
    array = arrays.fresh(cx, array)
    indices = iteration.indices(cx, arrays.shape_of(cx, array))
    return iteration.mapped(cx, indices, functools.partial(arrays.element, cx, array))


def _total(kind: type, cx: Context, array: Any) -> Any:
    """NumPy's sum or product, which works in 64 bits for integers."""

    def step(total: Any, item: Any) -> Any:
        return binary(cx, kind, total, vectors.widened(cx, item))

    if isinstance(array, SmallArray) and numbers.is_float(array.cells[0]):  # This saves adding the zero.
        return functools.reduce(step, array.elements)
    return numpy_functions.as_numpy(iteration.fold(cx, _elements(cx, array), int(kind is ast.Mult), step))


def _mean(cx: Context, array: Any) -> Any:
    total = _total(ast.Add, cx, array)
    size = views.size(cx, [*map(arrays.as_value, arrays.shape_of(cx, arrays.fresh(cx, array)))])
    return binary(
        cx, ast.Div, total if numbers.is_float(total) else binary(cx, ast.Mult, total, 1.0), python_int(size)
    )


def _array_extreme(code: Opcode, cx: Context, array: Any) -> Any:
    step = functools.partial(numpy_functions.extreme, code, False, cx)
    return numpy_functions.as_numpy(
        _reduce(cx, _elements(cx, array), functools.partial(_promoted, cx), step, 0)
    )


def _promoted(cx: Context, item: Any) -> Any:
    return operators.unary(cx, ast.UAdd, item) if isinstance(item, Number) else item


def _position(kind: type, cx: Context, array: Any) -> Any:
    """NumPy's `argmin` or `argmax`, for which the first NaN is best."""

    def is_better(item: Any, best: Any) -> Any:
        is_no_better = compare(cx, ast.GtE if kind is ast.Lt else ast.LtE, item, best)
        conditions = [operators.unary(cx, ast.Not, is_no_better), compare(cx, ast.Eq, best, best)]
        return operators.combine(cx, ast.BitAnd, conditions)

    array = arrays.fresh(cx, array)
    shape = arrays.shape_of(cx, array)

    def keyed(indices: Any) -> tuple[Any, Any]:
        flat: Any = 0
        for extent, index in zip(shape, indices, strict=True):
            flat = cx.op(Opcode.ADD, cx.op(Opcode.MUL, flat, extent), index)
        return arrays.element(cx, array, indices), Number(arrays.as_value(flat))

    pairs = iteration.mapped(cx, iteration.indices(cx, shape), keyed)
    return _reduce(cx, pairs, lambda pair: pair, functools.partial(_ranked, cx, is_better), (0, 0))[1]


def dot(cx: Context, a: Any, b: Any) -> Any:
    """The product of two 1-d arrays."""
    a, b = arrays.fresh(cx, a), arrays.fresh(cx, b)
    shapes = [arrays.shape_of(cx, each) for each in (a, b)]
    arrays.require_equal(cx, shapes[0][0], shapes[1][0], "`dot` needs equal lengths, not {} and {}")
    products = arrays.combine(cx, functools.partial(binary, cx, ast.Mult), [a, b])
    if isinstance(products, SmallArray):
        return functools.reduce(functools.partial(binary, cx, ast.Add), products.elements)
    return numpy_functions.as_numpy(_accumulate(ast.Add, cx, products, 0))


@method_of((Number, Weak), "astype")
@method_of(ARRAYS, "astype")
def _astype(cx: Context, array: Any, dtype: Any) -> Any:
    if not isinstance(type := numbers.element_type(cx, dtype), Scalar | ComplexType):
        cx.fail(f"an array cannot be converted to {type}")
    return arrays.combine(cx, lambda item: numbers.cast(cx, item, type, pinned=False), [array])


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "all": lambda cx, array: _search(False, cx, _elements(cx, array)),
    "any": lambda cx, array: _search(True, cx, _elements(cx, array)),
    "argmax": functools.partial(_position, ast.Gt),
    "argmin": functools.partial(_position, ast.Lt),
    "max": functools.partial(_array_extreme, Opcode.MAX),
    "mean": _mean,
    "min": functools.partial(_array_extreme, Opcode.MIN),
    "prod": functools.partial(_total, ast.Mult),
    "sum": functools.partial(_total, ast.Add),
}


def _method(name: str, cx: Context, array: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    keeps_axes, reduce = numbers.constant_integer(cx, keepdims, "`keepdims`"), _REDUCTIONS[name]
    if axis is None and not keeps_axes:
        return reduce(cx, array)
    array = arrays.fresh(cx, array)
    if not isinstance(array, View) and (isinstance(array, tuple) or len(arrays.shape_of(cx, array)) != 1):
        array = vectors.loaded(cx, array)
    axes = shapes.axes_of(cx, array, axis)
    if len(axes) == len(array.shape) and not keeps_axes:
        return reduce(cx, array)
    shape = small_arrays.constant_shape(
        cx,
        [
            1 if each in axes else extent
            for each, extent in enumerate(array.shape)
            if keeps_axes or each not in axes
        ],
    )
    if shape is None:
        cx.fail(f"`{name}` along an axis needs a small result of constant shape; loop over the other axes")

    def line(index: tuple[int, ...]) -> Any:
        kept = (at for each, at in enumerate(index) if not (keeps_axes and each in axes))
        items = tuple(slice(None) if each in axes else next(kept) for each in range(len(array.shape)))
        if isinstance(array, View):
            return memory.narrow(cx, array, items, "the array")
        return vectors.part(cx, array, array.layout[items]) if isinstance(array, SmallArray) else array

    return small_arrays.make(cx, [reduce(cx, line(index)) for index in np.ndindex(shape)], shape)


def _function(name: str, cx: Context, array: Any, /, *args: Any, **keywords: Any) -> Any:
    """`np.sum(x)` and the like, which call the method of anything that is not an array or a tuple."""
    if arrays.is_operand(array):
        return calls.call(cx, Builtin(functools.partial(_method, name)), [array, *args], keywords)
    return calls.call(cx, attributes.get(cx, array, name, "the argument"), args, keywords)


for _name in _REDUCTIONS:
    method_of(ARRAYS, _name)(functools.partial(_method, _name))
    RULES[getattr(np, _name)] = functools.partial(_function, _name)
RULES.update({np.amin: RULES[np.min], np.amax: RULES[np.max]})


@method_of(ARRAYS, "__contains__")
def _contains(cx: Context, array: Any, item: Any) -> Any:
    return _REDUCTIONS["any"](cx, compare(cx, ast.Eq, array, item))
