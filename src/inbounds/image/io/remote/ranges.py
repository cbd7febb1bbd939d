"""Turns the ranges that a reader wants into the requests that fetch them soonest."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.io.remote.retries import MAX_REQUESTS

_FREE_GAP = 512  # The headers of one more request and its reply are about this long.
_MAX_GAP, _GAP_SHARE = 1 << 20, 1 / 8
_MIN_REQUEST_BYTES, _MAX_REQUEST_BYTES = 1 << 20, 8 << 20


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

    def requests(self) -> list[tuple[int, int, int]]:
        """Return each request's offset, length and place. One connection is slow, so long runs are cut."""
        most = min(max(int(self.lengths.sum()) // MAX_REQUESTS, _MIN_REQUEST_BYTES), _MAX_REQUEST_BYTES)
        found = []
        for offset, length, place in zip(*(column.tolist() for column in self), strict=True):
            step = -(-length // -(-length // most))
            found += [(offset + at, min(step, length - at), place + at) for at in range(0, length, step)]
        return found


def merge(offsets: ib.Array, lengths: ib.Array) -> Runs:
    """Join ranges that are not empty across their smallest gaps.

    A gap that is longer than a request's headers is fetched only while there are more requests than can be
    made at once, and such gaps add at most an eighth to the bytes.
    """
    order = offsets.argsort(kind="stable")
    starts, ends = offsets[order], np.maximum.accumulate((offsets + lengths)[order])
    gaps = (starts[1:] - ends[:-1]).clip(0)
    is_break = gaps > _FREE_GAP
    if (excess := np.count_nonzero(is_break) + 1 - MAX_REQUESTS) > 0:
        breaks = is_break.nonzero()[0]
        smallest = breaks[gaps[breaks].argsort(kind="stable")[:excess]]
        allowed = (ends[-1] - starts[0] - gaps.sum()) * _GAP_SHARE
        is_break[smallest[(gaps[smallest].cumsum() <= allowed) & (gaps[smallest] <= _MAX_GAP)]] = False
    starts, ends = starts[np.append(True, is_break)], ends[np.append(is_break, True)]
    return Runs(starts, ends - starts, (ends - starts).cumsum() - (ends - starts))
