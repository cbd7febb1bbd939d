"""Counting sorts for the CPU: by small keys, and by each digit of large ones."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint
from inbounds.kernels.prefix import scan_run
from inbounds.kernels.radix_keys import RADIX, digit_of
from inbounds.kernels.validation import require_capacity, vector
from inbounds.kernels.work_split import parts_for, share
from inbounds.kernels.workspace import Workspace


def counting_order(order: ib.Array, keys: ib.Array, buckets: int) -> None:
    """Fill `order` with the indices that sort `keys`, which are under `buckets`. Stable; made for the CPU."""
    (length,) = vector("keys", keys).shape
    require_capacity("order", vector("order", order, integers=True).dtype, "index", length - 1)
    require_disjoint({"order": order}, {"keys": keys})
    _count_and_place.forall(1)(order, keys, np.zeros(buckets, np.int64))


@ib.kernel
def _count_and_place(order: ib.Array, keys: ib.Array, places: ib.Array) -> None:
    _count(places, keys, None, False)
    scan_run(places, places, ib.i64(0), exclusive=True)
    _place(None, order, keys, None, 0, places, None, False)


def sort_by_parts(passes: Iterable[Any], given: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    """Run the passes of a radix sort. Each thread counts the digits of a part, and then places its keys."""
    parts = parts_for(given.shape[0])
    counts = workspace.empty("digit counts", (parts, RADIX), np.int64, given.device)
    for place, arrays in enumerate(passes):
        _count_part.forall(parts)(counts, arrays.keys, place, descending)
        _place_part.forall(parts)(*arrays, counts, place, descending)


@ib.kernel
def _count_part(counts: ib.Array, keys: ib.Array, place: int, descending: ib.Const) -> None:
    own, (start, end) = counts[ib.global_id()], share(len(keys), ib.global_id(), len(counts))
    for digit in range(RADIX):
        own[digit] = 0
    _count(own, keys[start:end], place, descending)


@ib.kernel
def _place_part(
    new_keys: Any,
    new_order: Any,
    keys: ib.Array,
    order: Any,
    counts: ib.Array,
    place: int,
    descending: ib.Const,
) -> None:
    places, total = ib.local(RADIX, ib.i64), 0
    for digit in range(RADIX):
        for part in range(len(counts)):
            if part == ib.global_id():
                places[digit] = total
            total += counts[part, digit]
    start, end = share(len(keys), ib.global_id(), len(counts))
    _place(new_keys, new_order, keys[start:end], order, start, places, place, descending)


@ib.function
def _bucket(key: ib.Number, place: Any, descending: ib.Const) -> ib.Number:
    """A digit, or without a place the whole key."""
    return key if place is None else digit_of(key, place, descending)


@ib.function
def _count(counts: ib.Array, keys: ib.Array, place: Any, descending: ib.Const) -> None:
    for key in keys:
        counts[_bucket(key, place, descending)] += 1


@ib.function
def _place(
    new_keys: Any,
    new_order: Any,
    run: ib.Array,
    order: Any,
    start: int,
    places: ib.Array,
    place: Any,
    descending: ib.Const,
) -> None:
    """Move the run of keys that begins at `start` to where `places` says that each bucket goes on."""
    for k in range(len(run)):
        key = run[k]
        bucket = _bucket(key, place, descending)
        target = places[bucket]
        places[bucket] = target + 1
        if new_keys is not None:
            new_keys[target] = key
        if new_order is not None:
            new_order[target] = start + k if order is None else order[start + k]
