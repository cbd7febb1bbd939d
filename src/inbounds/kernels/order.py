"""Sorting by small keys, in linear time."""

import numpy as np

import inbounds as ib


def counting_order(order: ib.Array, keys: ib.Array, buckets: int) -> None:
    """Fill `order` with the indices that sort `keys`, which are under `buckets`. Stable; made for the CPU."""
    _count_and_place.forall(1)(order, keys, np.zeros(buckets, np.int64))


@ib.kernel
def _count_and_place(order: ib.Array, keys: ib.Array, places: ib.Array) -> None:
    for key in keys:
        places[key] += 1
    total = 0
    for bucket in range(len(places)):
        places[bucket], total = total, total + places[bucket]
    for index in range(len(keys)):
        key = keys[index]
        order[places[key]] = index
        places[key] += 1
