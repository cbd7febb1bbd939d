"""Uploads the streams of a file in pinned memory ahead of the host's other work, to keep the bus busy."""

from itertools import accumulate

import numpy as np

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.scheduler import side_stream
from inbounds.batching.staging import MAX_SPREAD, Uploader, staged_in_place

_MIN_BYTES = 4 << 20
"""Fewer bytes cross the bus in the time that it takes to queue them separately."""
_MAX_PART_BYTES = 96 << 20
"""These keep a fast bus busy for the 2 ms in which a large batch is planned."""
_LAST_PART_BYTES, _GROWTH = 26 << 20, 4 / 3
_MIN_PART_STREAMS = 4


class EarlyUploads:
    """Runs of streams, called parts, each of which is uploaded while the host works on the one before.

    A part is queued only after the tables of the one before, which would otherwise wait behind it.
    """

    def __init__(self, parts: ib.Slices, device: str) -> None:
        self._parts, self._device, self._next = parts, device, 0
        self._copies: list[tuple[int, int, ib.Array]] = []
        """The host's address, the length and the device's copy of the last two parts that were queued."""

    def part_numbers(self, streams: ib.Slices) -> ib.Array:
        return self._parts.starts.searchsorted(streams.starts, "right") - 1

    def queue(self, number: int) -> None:
        """Queue a part's upload, if it is the next one."""
        if number != self._next or number == len(self._parts):
            return
        self._next += 1
        del self._copies[:-1]
        if staged := staged_in_place(self._parts, self._device, slice(number, number + 1)):
            try:
                with side_stream(self._device):
                    copy = Uploader(self._device).send(staged[0], in_words=True)
            except MemoryError:
                return self.stop()
            self._copies.append((staged[0].ctypes.data, len(staged[0]), copy))

    def copy_of(self, staged: ib.Array) -> ib.Array | None:
        """Return the device's copy, in whole words, of what `stage` gave, if a recent part holds it all."""
        address = staged.ctypes.data
        for first, length, copy in reversed(self._copies):
            if 0 <= (start := address - first) <= length - len(staged):
                return copy[start : start + len(staged) + 3 & -4]
        return None

    def stop(self) -> None:
        """Free the copies, and make no more. Each chunk then uploads its own streams."""
        self._copies, self._next = [], len(self._parts)


def start_uploads(file: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> EarlyUploads | None:
    """Queue the first part of some ranges, if the file is pinned and they follow one another closely."""
    if features_of(device).host_memory or (total := int(lengths.sum())) < _MIN_BYTES:
        return None
    is_stored = lengths > 0
    starts, ends = offsets[is_stored], (offsets + lengths)[is_stored]
    first, last = int(starts[0]), int(ends[-1])
    if last > len(file) or last - first > MAX_SPREAD * total or np.count_nonzero(starts[1:] < ends[:-1]):
        return None
    if lengths.max() > _MAX_PART_BYTES // _MIN_PART_STREAMS:
        return None
    bounds = sorted({*starts.searchsorted(_part_starts(first, last)).tolist(), len(starts)})
    starts, ends = starts.take(bounds[:-1]), ends.take([bound - 1 for bound in bounds[1:]])
    if not (parts := ib.Slices(file, starts, ends - starts)).is_pinned:
        return None
    (uploads := EarlyUploads(parts, device)).queue(0)
    return uploads


def _part_starts(first: int, last: int) -> list[int]:
    """Divide a range into parts that shrink towards its end.

    Each part costs the host time, but the last should be small, since no upload hides its kernels. At this
    rate, a part arrives about when LZW's kernels have finished the one before.
    """
    rest = missing = last - first - _MAX_PART_BYTES
    sizes, size = [], _LAST_PART_BYTES
    while missing > 0:
        sizes.append(size)
        size, missing = min(int(size * _GROWTH), _MAX_PART_BYTES), missing - size
    return [first, *(last - tail * rest // (rest - missing) for tail in accumulate(sizes))]
