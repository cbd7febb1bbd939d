"""Counting sorts that need no warps: by small keys, and by each digit of large keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.prefix import scan_serial
from inbounds.kernels.radix_keys import RADIX, digit_of
from inbounds.kernels.validation import describe_vector, require_capacity
from inbounds.kernels.work_split import part_range, parts_for
from inbounds.kernels.workspace import Workspace


@ib.mutates("order")
def counting_order(order: ib.Array, keys: ib.Array, buckets: int) -> None:
    """Fills `order` with the indices that sort `keys`, which must be less than `buckets`.

    The sort is stable. It runs on one thread, and is made for the CPU.
    """
    (length,) = describe_vector("keys", keys).shape
    require_capacity("order", describe_vector("order", order, integers=True).dtype, "index", length - 1)
    require_disjoint({"order": order}, {"keys": keys})
    _count_and_scatter.forall(1)(order, keys, np.zeros(buckets, np.int64))


@ib.kernel
def _count_and_scatter(order: ib.Array, keys: ib.Array, cursors: ib.Array) -> None:
    _count(cursors, keys, None, False)
    scan_serial(cursors, cursors, ib.i64(0), exclusive=True)
    _scatter(None, order, keys, None, 0, cursors, None, False)


def sort_by_parts(passes: Iterable[Any], info: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    """Runs the passes of a radix sort. Each thread counts the digits of a part, then scatters its keys."""
    parts = parts_for(info.shape[0])
    counts = workspace.empty("digit counts", (parts, RADIX), np.int64, info.device)
    for digit_index, arrays in enumerate(passes):
        _count_part.forall(parts)(counts, arrays.keys, digit_index, descending)
        _scatter_part.forall(parts)(*arrays, counts, digit_index, descending)


@ib.kernel
def _count_part(counts: ib.Array, keys: ib.Array, digit_index: int, descending: ib.Const) -> None:
    own, (start, end) = counts[ib.global_id()], part_range(len(keys), ib.global_id(), len(counts))
    for digit in range(RADIX):
        own[digit] = 0
    _count(own, keys[start:end], digit_index, descending)


@ib.kernel
def _scatter_part(
    new_keys: Any,
    new_order: Any,
    keys: ib.Array,
    order: Any,
    counts: ib.Array,
    digit_index: int,
    descending: ib.Const,
) -> None:
    cursors, total = ib.local(RADIX, ib.i64), 0
    for digit in range(RADIX):
        for part in range(len(counts)):
            if part == ib.global_id():
                cursors[digit] = total
            total += counts[part, digit]
    start, end = part_range(len(keys), ib.global_id(), len(counts))
    _scatter(new_keys, new_order, keys[start:end], order, start, cursors, digit_index, descending)


@ib.function
def _bucket(key: ib.Number, digit_index: Any, descending: ib.Const) -> ib.Number:
    """Returns one digit of a key, or the whole key if `digit_index` is None."""
    return key if digit_index is None else digit_of(key, digit_index, descending)


@ib.function
def _count(counts: ib.Array, keys: ib.Array, digit_index: Any, descending: ib.Const) -> None:
    for key in keys:
        counts[_bucket(key, digit_index, descending)] += 1


@ib.function
def _scatter(
    new_keys: Any,
    new_order: Any,
    run: ib.Array,
    order: Any,
    start: int,
    cursors: ib.Array,
    digit_index: Any,
    descending: ib.Const,
) -> None:
    """Moves each key of `run`, which begins at index `start`, to its bucket's cursor, and advances that."""
    for k in range(len(run)):
        key = run[k]
        bucket = _bucket(key, digit_index, descending)
        target = cursors[bucket]
        cursors[bucket] = target + 1
        if new_keys is not None:
            new_keys[target] = key
        if new_order is not None:
            new_order[target] = start + k if order is None else order[start + k]
