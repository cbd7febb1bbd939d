"""Uploads the streams of a file ahead of the host's other work, to keep the bus busy."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import numpy as np

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.rounding import ceil_div, round_up
from inbounds.batching.scheduler import side_stream
from inbounds.batching.staging import MAX_SPREAD, WORD_BYTES
from inbounds.batching.streams import Streams
from inbounds.image.io.read_ahead import Read
from inbounds.image.io.source import FileSource

MAX_HELD_BYTES = 384 << 20
"""The most that `read_and_upload` pins."""
_RUN_BYTES = 64 << 20
"""Reading such a part takes longer than the host needs to launch the one before."""

_MIN_BYTES = 4 << 20
"""Fewer bytes cross the bus in the time that it takes to queue them separately."""
_MAX_PART_BYTES = 128 << 20
"""These keep a fast bus busy for the 2.5 ms in which a large batch is planned."""
_LAST_PART_BYTES, _GROWTH = 26 << 20, 3 / 2
_MIN_PART_STREAMS = 4


class EarlyUploads:
    """Runs of streams, called parts, each of which is uploaded while the host works on the one before.

    A GPU makes one upload at a time, and keeps their order only within a stream. So a part's tables must go
    to the side stream too, before the next part is queued, or they may wait for all the later parts.
    """

    def __init__(self, buffer: ib.Array, parts: list[tuple[int, int]], device: str) -> None:
        """Each part is a start and an end in the pinned `buffer`."""
        self._buffer, self._address, self._parts = buffer, buffer.ctypes.data, parts
        self._device, self.stream, self._next = device, side_stream(device), 0
        self._copies: list[tuple[int, int, ib.Array]] = []
        """The start, the end and the device's copy of the last two parts, widened to aligned words."""

    def part_numbers(self, streams: ib.Slices) -> ib.Array:
        return np.searchsorted([start for start, _ in self._parts[1:]], streams.starts, "right")

    def queue(self, number: int) -> None:
        """Queue a part's upload if it is the next one, or stop if there is no memory for it."""
        if number != self._next or number == len(self._parts):
            return
        start, end = self._parts[number]
        first = start - (self._address + start) % WORD_BYTES
        size, self._next = round_up(end - first, WORD_BYTES), number + 1
        del self._copies[:-1]
        try:
            with self.stream:
                copy = ib.empty(size, np.uint8, self._device)
                ib.copy(copy[start - first : end - first], self._buffer[start:end], wait=False)
        except MemoryError:
            return self.stop()
        self._copies.append((first, first + size, copy))

    def wait_for_part(self, number: int) -> None:
        """Return when the host's buffer holds a part. Nothing may look at its streams before."""

    def copy_of(self, staged: ib.Array) -> ib.Array | None:
        """Return the device's copy, in whole words, of what `stage` gave, if a recent part holds it all."""
        at = staged.ctypes.data - self._address
        for start, end, copy in reversed(self._copies):
            if start <= at <= end - len(staged):
                return copy[at - start : at - start + round_up(len(staged), WORD_BYTES)]
        return None

    def stop(self) -> None:
        """Free the copies, and make no more. Each chunk then uploads its own streams."""
        self._copies, self._next = [], len(self._parts)
        self.stream.synchronize()  # Until then, it holds the host's buffers.

    def close(self) -> None:
        self.stop()


class _ReadingUploads(EarlyUploads):
    """Another thread reads the parts into the buffer, so each is decoded while the next is being read."""

    def __init__(
        self, buffer: ib.Array, parts: list[tuple[int, int]], device: str, read: Callable[[int], None]
    ) -> None:
        super().__init__(buffer, parts, device)
        self._thread = ThreadPoolExecutor(1, "inbounds-read")
        self._reads = [self._thread.submit(read, number) for number in range(len(parts))]

    def queue(self, number: int) -> None:
        if number < len(self._reads) and self._reads[number].done():
            super().queue(number)

    def wait_for_part(self, number: int) -> None:
        with ib.span("wait for tiles"):
            self._reads[number].result()
        self.queue(number)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)  # It waits, since the caller may now close the file.
        super().close()


def start_uploads(file: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> EarlyUploads | None:
    """Queue the first part of some ranges, if the file is pinned and they follow one another closely."""
    if features_of(device).host_memory or (total := int(lengths.sum())) < _MIN_BYTES:
        return None
    is_stored = lengths > 0
    starts, ends = offsets[is_stored], (offsets + lengths)[is_stored]
    first, last = int(starts[0]), int(ends[-1])
    if last > len(file) or last - first > MAX_SPREAD * total or np.count_nonzero(starts[1:] < ends[:-1]):
        return None
    if lengths.max() > _MAX_PART_BYTES // _MIN_PART_STREAMS or not ib.Slices(file, [0], [0]).is_pinned:
        return None
    parts = [
        (int(starts[run.start]), int(ends[run.stop - 1])) for run in _runs(starts, _part_starts(first, last))
    ]
    (uploads := EarlyUploads(file, parts, device)).queue(0)
    return uploads


def read_and_upload(read: Read, device: str) -> tuple[Streams, EarlyUploads | None]:
    """Do a read whose ranges lie within its source. That of a large local file only starts here."""
    source, offsets, lengths, is_uploaded = read
    if not (is_uploaded and isinstance(source, FileSource)):
        return read.result(), None
    if not _RUN_BYTES < (total := int(lengths.sum())) <= MAX_HELD_BYTES:
        return read.result(), None
    buffer, ends = ib.pinned(round_up(total, WORD_BYTES), np.uint8, device), lengths.cumsum()
    starts, count = ends - lengths, ceil_div(total, _RUN_BYTES)
    runs = _runs(starts, [total * number // count for number in range(count)])

    def read_part(number: int) -> None:
        run = runs[number]
        source.read_ranges_into(buffer, starts[run], offsets[run], lengths[run])

    parts = [(int(starts[run.start]), int(ends[run.stop - 1])) for run in runs]
    return ib.Slices(buffer, starts, lengths), _ReadingUploads(buffer, parts, device, read_part)


def _runs(starts: ib.Array, cuts: list[int]) -> list[slice]:
    """Divide some ranges, whose `starts` ascend, at the first that starts at or after each cut."""
    return [slice(*run) for run in pairwise(sorted({*starts.searchsorted(cuts).tolist(), len(starts)}))]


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
