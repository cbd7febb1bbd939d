"""Turns the ranges that a reader wants into the requests that fetch them soonest."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.batching.staging import padded_size
from inbounds.image.io.remote.retries import MAX_REQUESTS

Row: TypeAlias = tuple[int, int, int]
"""A range's offset in the file, its length, and its place in a buffer."""

_FREE_GAP = 512  # The headers of one more request and its reply are about this long.
_MAX_GAP = 64 << 10  # A gigabit link carries this in the processor time that one request takes.
_GAP_SHARE, _FEW_REQUESTS = 1 / 5, 32
_MIN_REQUEST_BYTES, _MAX_REQUEST_BYTES = 1 << 20, 8 << 20
_MAX_PINNED_BYTES = 1 << 28  # The pool would keep a larger buffer for good.


class Runs(NamedTuple):
    """Disjoint ranges of a file, in order, that lie end to end in one buffer."""

    offsets: ib.Array
    lengths: ib.Array
    places: ib.Array
    """Where each run starts in the buffer."""

    def places_of(self, offsets: ib.Array) -> ib.Array:
        """Return where the bytes at some offsets within the runs lie in the buffer."""
        runs = self.offsets.searchsorted(offsets, "right") - 1
        return self.places[runs] + offsets - self.offsets[runs]

    def rows(self) -> list[Row]:
        return list(zip(self.offsets.tolist(), self.lengths.tolist(), self.places.tolist(), strict=True))


def requests_for(rows: list[Row], held: int) -> Iterator[Row]:
    """Leave out the file's first `held` bytes, and cut long runs, since one connection alone is slow."""
    share = sum(length for _, length, _ in rows) // MAX_REQUESTS
    most = min(max(share, _MIN_REQUEST_BYTES), _MAX_REQUEST_BYTES)
    for offset, length, place in rows:
        if (skipped := max(held - offset, 0)) < length:
            step = ceil_div(length - skipped, ceil_div(length - skipped, most))
            for at in range(skipped, length, step):
                yield offset + at, min(step, length - at), place + at


def new_buffer(size: int, pinned: bool = False) -> ib.Array:
    """Allocate room for so many bytes, padded with zeros to the units in which a decoder reads in place."""
    allocate = ib.pinned if pinned and size <= _MAX_PINNED_BYTES else ib.empty
    buffer = allocate(padded_size(size), np.uint8)
    buffer[size:] = 0
    return buffer


def merge(offsets: ib.Array, lengths: ib.Array) -> Runs:
    """Join ranges that are not empty across their smallest gaps.

    A gap that is longer than a request's headers is fetched only while there are many requests, and such
    gaps add at most a fifth to the bytes.
    """
    if not len(offsets):
        return Runs(offsets, lengths, offsets)
    order = offsets.argsort(kind="stable")
    starts, ends = offsets[order], np.maximum.accumulate((offsets + lengths)[order])
    gaps = (starts[1:] - ends[:-1]).clip(0)
    is_break = gaps > _FREE_GAP
    if (excess := np.count_nonzero(is_break) + 1 - _FEW_REQUESTS) > 0:
        breaks = is_break.nonzero()[0]
        smallest = breaks[gaps[breaks].argsort(kind="stable")[:excess]]
        allowed = (ends[-1] - starts[0] - gaps.sum()) * _GAP_SHARE
        is_break[smallest[(gaps[smallest].cumsum() <= allowed) & (gaps[smallest] <= _MAX_GAP)]] = False
    starts, ends = starts[np.append(True, is_break)], ends[np.append(is_break, True)]
    return Runs(starts, ends - starts, (ends - starts).cumsum() - (ends - starts))
