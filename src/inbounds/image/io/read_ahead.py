"""Reads ranges of byte sources in the background, while the caller decodes the earlier ones."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.image.io.source import ByteSource

MAX_AHEAD_BYTES = 64 << 20
"""So much keeps a fast link busy. If more shared a slow one, the first bytes would arrive later."""
_REMOTE_THREADS = 8


class Read(NamedTuple):
    """A source, and the arguments of its `read_ranges`."""

    source: ByteSource
    offsets: ib.Array
    lengths: ib.Array
    pinned: bool

    def result(self) -> Streams:
        return self.source.read_ranges(self.offsets, self.lengths, pinned=self.pinned)


class ReadAhead:
    """Gives the results of some reads in order. The caller must end with `close`."""

    def __init__(self, reads: list[Read]) -> None:
        self._waiting, self._bytes_ahead = deque(reads), 0
        self._started: deque[tuple[Future[Streams], int]] = deque()
        self._are_remote = all(each.source.is_remote for each in reads)
        self._threads = ThreadPoolExecutor(_REMOTE_THREADS if self._are_remote else 1, "inbounds-read")

    def take(self) -> Streams:
        """Return the next read's streams, or raise its error."""
        while self._waiting and (len(self._started) < 2 or self._bytes_ahead < MAX_AHEAD_BYTES):
            source, offsets, lengths, pinned = self._waiting.popleft()
            future, size = source.start_ranges(offsets, lengths, pinned, self._threads), int(lengths.sum())
            self._started.append((future, size))
            self._bytes_ahead += size
        with ib.span("wait for tiles"):
            self._started[0][0].exception()  # If this is interrupted, `close` must still cancel it.
        future, size = self._started.popleft()
        self._bytes_ahead -= size
        return future.result()

    def close(self) -> None:
        """Cancel the reads that have not been taken, and wait for any that uses a file's descriptor."""
        for future, _ in self._started:
            future.cancel()
        self._threads.shutdown(wait=not self._are_remote)
