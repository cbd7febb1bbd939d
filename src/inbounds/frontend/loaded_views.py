"""Loads a short view where it meets a small array, as in `v = a[i] if i < n else np.zeros(3)`.

In NumPy the variable would go on being a view. The loaded copy means the same if it is never updated, and
nothing is stored in its array before it is last read. `verify` refuses the kernel otherwise.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from inbounds.frontend import memory, small_arrays
from inbounds.frontend.context import Context
from inbounds.frontend.values import Number, Origins, SmallArray, View, describe
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.ops import ATOMICS, COLLECTIVES, Opcode
from inbounds.ir.types import Scalar
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

_IN_MEMORY = Origins([small_arrays.IN_MEMORY])


def can_load(view: object, like: object) -> bool:
    is_of_numbers = isinstance(view, View) and isinstance(view.element, Scalar)
    return is_of_numbers and isinstance(like, SmallArray) and len(view.shape) == len(like.shape)  # type: ignore[attr-defined]


def placeholder(view: View, like: SmallArray) -> SmallArray:
    """What `load` will give, with elements that stand only for their type."""
    assert isinstance(view.element, Scalar)
    return like.with_parts([*(Number(ir.Value(view.element)) for _ in like.layout.flat), _IN_MEMORY])


def load(cx: Context, view: View, like: SmallArray) -> SmallArray:
    if small_arrays.constant_shape(cx, view.shape) != like.shape:
        cx.fail(
            f"a variable is {describe(like)} on one path here, and on another {describe(view)} that may have "
            "another shape; slice that by constants, as in `a[i, :6]`"
        )
    cx.loaded_views.append(view.pointer)
    indices = ([Number(memory.int64(each)) for each in index] for index in np.ndindex(like.shape))
    cells = [memory.read(cx, memory.narrow(cx, view, index, "the array")) for index in indices]
    return like.with_parts([*cells, _IN_MEMORY])


def verify(cx: Context) -> None:
    """Requires that no store to a loaded view's array may come before a read of the copy.

    It also refuses a store through a read-only view.
    """
    if not cx.loaded_view_reads and not cx.read_only:
        return
    origins: dataflow.Edges = defaultdict(list, dataflow.sources(cx.program))
    for pointer, operands in cx.pointers.items():
        origins[pointer] += operands[:1]
    stored_through = dataflow.closure(cx.stores, origins)
    for pointer, where in cx.read_only.items():
        if pointer in stored_through:
            raise CompileError(small_arrays.READ_ONLY, where)

    def roots(pointers: list[ir.Value]) -> set[ir.Value]:
        return {each for each in dataflow.closure(pointers, origins) if not origins[each]}

    loaded = roots(cx.loaded_views)
    # Other threads' stores matter too. Atomics can put any of them first, and barriers all in a loop.
    has_atomics, has_collectives = (
        cx.program.ops(codes) for codes in (ATOMICS | {Opcode.FENCE}, COLLECTIVES)
    )
    earliest: dict[int, Location] = {}
    for where, count, loops in cx.loaded_view_reads:
        ends = [loop.stores for loop in loops if has_collectives or loop.holds_loaded_view]
        earliest.setdefault(len(cx.stores) if has_atomics else max([count, *ends]), where)
    for count, where in earliest.items():
        written = roots(cx.stores[:count])
        # An array of a list is at an address that was loaded, and so may be any other.
        is_known = all(isinstance(each, ir.Parameter) or each in cx.pointers for each in loaded)
        if not loaded.isdisjoint(written) or (written and not is_known):
            raise CompileError(
                "this may be a view on one path and in registers on another, and a store may have changed "
                "its array since those met; load the view with `.copy()`",
                where,
            )
        outputs, sources = ([p for p in each if isinstance(p, ir.Parameter)] for each in (written, loaded))
        cx.program.copies.update((output, source) for output in outputs for source in sources)
