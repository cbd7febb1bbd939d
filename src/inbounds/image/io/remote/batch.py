"""Opens and reads many URLs concurrently, through the interface of `ib.Files`."""

import errno
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.io.remote.event_loop import gather, run
from inbounds.image.io.remote.ranges import merge, new_buffer
from inbounds.image.io.remote.retries import MAX_REQUESTS
from inbounds.image.io.remote.source import HEAD_BYTES, RemoteSource, file_at
from inbounds.image.io.urls import Url

_ALL_HEADS_BYTES, _MAX_HEAD_BYTES = 256 << 20, 2 << 20
_OPEN_FILES = 2 * MAX_REQUESTS  # Some may be pausing before another attempt.
_OWN_ERRORS = errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ESPIPE, errno.ESTALE
"""The errors that are about one file, and not about the network or the server."""


class RemoteFiles:
    """Files at URLs. Creating it opens them all, and fetches their first bytes with the same requests."""

    def __init__(self, urls: Sequence[Url], wants_whole: bool = False, is_tolerant: bool = False) -> None:
        """With `wants_whole`, a small file takes only that one request.

        A file that is missing, forbidden or changed has an errno, and raises nothing. Any other failure
        would probably befall each file in turn, so it is raised at once unless `is_tolerant`.
        """
        self._sources, self._is_tolerant = [RemoteSource(file_at(url)) for url in urls], is_tolerant
        self._failures: dict[int, OSError] = {}
        self.names = [str(source.name) for source in self._sources]
        self.errors = np.zeros(len(urls), np.int64)
        head = max(min(_ALL_HEADS_BYTES // max(len(urls), 1), _MAX_HEAD_BYTES) * wants_whole, HEAD_BYTES)
        self._for_each(range(len(urls)), lambda row: self._sources[row].file.open(head))
        self.sizes = np.array([source.size for source in self._sources], np.int64) * (self.errors == 0)

    def __len__(self) -> int:
        return len(self._sources)

    def source(self, row: int) -> RemoteSource:
        """Return one file, or raise its error."""
        if row in self._failures:
            raise self._failures[row]
        return self._sources[row]

    def read(
        self, indices: ib.Array, offsets: Any = 0, lengths: Any = None, pinned: bool = False
    ) -> tuple[ib.Slices, ib.Array]:
        rest = (self.sizes[indices] - offsets).clip(0)
        lengths = rest if lengths is None else np.minimum(lengths, rest)
        buffer, starts = new_buffer(int(lengths.sum()), pinned), lengths.cumsum() - lengths
        errors = self.read_into(buffer, starts, indices, offsets, lengths)
        return ib.Slices(buffer, starts, np.where(errors, 0, lengths)), errors

    def read_into(
        self, out: ib.Array, starts: ib.Array, indices: ib.Array, offsets: Any, lengths: ib.Array
    ) -> ib.Array:
        offsets, view = np.broadcast_to(offsets, len(indices)), out.reshape(-1).view(np.uint8).data
        lengths = np.minimum(lengths, self.sizes[indices] - offsets)
        ranges: dict[int, list[tuple[int, int, int]]] = {}
        for row, *own in np.column_stack([indices, offsets, lengths, starts])[lengths > 0].tolist():
            ranges.setdefault(row, []).append(tuple(own))

        async def read_file(row: int) -> None:
            source, own = self._sources[row], ranges[row]
            if len(own) == 1:
                return await source.fill(view, own, checks=True)
            runs = merge(*(columns := np.array(own).T)[:2])
            await source.fill(fetched := new_buffer(int(runs.lengths.sum())).data, runs.rows(), checks=True)
            for place, (_, length, start) in zip(runs.places_of(columns[0]).tolist(), own, strict=True):
                view[start : start + length] = fetched[place : place + length]

        self._for_each([row for row in ranges if row not in self._failures], read_file)
        return self.errors[indices]

    def _for_each(self, rows: Iterable[int], work: Callable[[int], Awaitable[None]]) -> None:
        waiting = iter(rows := list(rows))

        async def worker() -> None:
            for row in waiting:
                try:
                    await work(row)
                except OSError as error:
                    if not (self._is_tolerant or error.errno in _OWN_ERRORS):
                        raise
                    self._failures[row], self.errors[row] = (
                        error.with_traceback(None),
                        error.errno or errno.EIO,
                    )

        run(gather(worker() for _ in rows[:_OPEN_FILES]))
