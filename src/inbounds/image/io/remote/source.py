"""The `ByteSource` of a URL."""

import contextlib
from collections.abc import Coroutine, Iterator
from concurrent.futures import Executor, Future
from typing import Any, BinaryIO, cast

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.streams import Streams
from inbounds.image.core.extras import MissingExtraError
from inbounds.image.io.remote.event_loop import gather, run, start
from inbounds.image.io.remote.file import RemoteFile
from inbounds.image.io.remote.file_systems import FsspecFile
from inbounds.image.io.remote.ranges import Row, merge, new_buffer, requests_for
from inbounds.image.io.source import ByteSource, SourceFile
from inbounds.image.io.urls import HTTP_PREFIXES, Url, file_name, folder_of, split_url

HEAD_BYTES = 16 << 10
"""What the request that opens a file fetches. It holds the headers of most files."""

_BLOCK = 4 << 10
_MIN_READ_AHEAD, _MAX_READ_AHEAD = 16 << 10, 4 << 20
_MAX_BLOCKS = (64 << 20) // _BLOCK


def file_at(url: Url) -> RemoteFile:
    if not url.lower().startswith(HTTP_PREFIXES):
        return FsspecFile(url)
    try:
        file: RemoteFile = load(".io.remote.http:HttpFile")(url)
    except ImportError as error:  # Other packages install fsspec without aiohttp.
        raise MissingExtraError(f"reading over HTTP needs the extra inbounds[remote]: {error}") from None
    return file


def open_url(url: Url) -> "RemoteSource":
    run((file := file_at(url)).open(HEAD_BYTES))
    return RemoteSource(file)


def list_folder(url: Url, is_recursive: bool = True) -> list[Url]:
    """Return the files in a folder, without those whose names start with a dot."""
    return [Url(each, url.storage) for each in run(file_at(url).list_files(is_recursive))]


def list_siblings(url: Url) -> list[Url]:
    """Return the other files in a file's own folder. A query, such as a signature, is for one file."""
    if split_url(url)[1].startswith("?"):
        return []
    found = list_folder(Url(folder_of(url), url.storage), is_recursive=False)
    return [each for each in found if file_name(each) != file_name(url)]


def is_folder(url: Url) -> bool:
    try:
        open_url(url)
    except (IsADirectoryError, FileNotFoundError) as error:
        return isinstance(error, IsADirectoryError)
    return False


class RemoteSource(ByteSource):
    """A file at a URL. It holds no connection, thread or lock, so it serves in a forked process as it is.

    `read` is for parsers that go bit by bit: it fetches ahead, and keeps what it has fetched. `read_ranges`
    and `read_into` fetch what they are asked for, and keep nothing.
    """

    is_remote = True

    def __init__(self, file: RemoteFile) -> None:
        self.file, self.name, self.path = file, file.name, file.url
        self._blocks: dict[int, bytes] = {}
        self._ahead = range(HEAD_BYTES)
        """What `read` fetched last."""

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def stamp(self) -> tuple[Any, ...]:
        return self.file.version

    def read(self, offset: int, length: int) -> bytes:
        head, end = self.file.head, min(offset + length, self.size)
        if end <= max(len(head), offset):
            return head[offset:end]
        if end - offset > _MAX_READ_AHEAD:
            self.read_into(memoryview(data := bytearray(end - offset)), offset)
            return bytes(data)
        numbers, blocks = range(offset // _BLOCK, -(-end // _BLOCK)), self._blocks
        if missing := [number for number in numbers if number not in blocks]:
            first, last = missing[0] * _BLOCK, self._ahead
            is_onward = last.start <= first <= last.stop + len(last)
            ahead = min(max(2 * len(last) * is_onward, _MIN_READ_AHEAD), _MAX_READ_AHEAD)
            self._ahead = wanted = range(first, max(end, first + ahead))
            blocks = self._load(np.array([offset]), np.array([wanted.stop - offset]))
        return b"".join(map(blocks.__getitem__, numbers))[offset % _BLOCK :][: end - offset]

    def prefetch(self, offsets: ib.Array, lengths: ib.Array) -> None:
        if lengths.sum(dtype=np.float64) + 2 * _BLOCK * len(lengths) <= _MAX_BLOCKS * _BLOCK // 2:
            self._load(offsets, lengths)

    def _load(self, offsets: ib.Array, lengths: ib.Array) -> dict[int, bytes]:
        """Fetch the missing blocks of some ranges, and return the cache, which a thread may replace."""
        if len(self._blocks) > _MAX_BLOCKS:
            self._blocks = {}
        blocks, ends = self._blocks, np.minimum(offsets + lengths, self.size)
        spans = map(range, (offsets // _BLOCK).tolist(), (-(-ends // _BLOCK)).tolist())
        if missing := [number for number in set().union(*spans) if number not in blocks]:
            fetched = run(
                self._fetch(np.array(missing) * _BLOCK, np.full(len(missing), _BLOCK), checks=False)
            )
            blocks.update(zip(missing, map(bytes, fetched), strict=True))
        return blocks

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        return run(self._fetch(offsets, lengths, pinned))

    def start_ranges(
        self, offsets: ib.Array, lengths: ib.Array, pinned: bool, threads: Executor
    ) -> Future[Streams]:
        return start(self._fetch(offsets, lengths, pinned))

    def _fetch(
        self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False, checks: bool = True
    ) -> Coroutine[Any, Any, Streams]:
        """Plan the requests and allocate on this thread, and return the work for the network's loop."""
        offsets = np.minimum(offsets, self.size).astype(np.int64)
        lengths = np.minimum(lengths, self.size - offsets).astype(np.int64)
        starts, is_stored = np.zeros_like(offsets), lengths > 0
        runs = merge(offsets[is_stored], lengths[is_stored])
        buffer, starts[is_stored] = (
            new_buffer(int(runs.lengths.sum()), pinned),
            runs.places_of(offsets[is_stored]),
        )
        streams = ib.Slices(buffer, starts, lengths)

        async def fetch() -> Streams:
            await self.fill(buffer.data, runs.rows(), checks)
            return streams

        return fetch()

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self.changed_error()
        if offset + len(buffer) <= len(self.file.head):
            buffer[:] = self.file.head[offset : offset + len(buffer)]
        else:
            run(self.fill(buffer, [(offset, len(buffer), 0)], checks=False))

    async def fill(self, buffer: memoryview, rows: list[Row], checks: bool) -> None:
        """Fetch some ranges within the file concurrently into their places, and perhaps check the version."""
        head = memoryview(self.file.head)
        for offset, length, place in rows:
            if known := head[offset : offset + length]:
                buffer[place : place + len(known)] = known
        requests = requests_for(rows, len(head))
        await gather(
            self.file.read_into(buffer[place:][:length], offset) for offset, length, place in requests
        )
        if checks:
            await self.file.check_unchanged()

    @contextlib.contextmanager
    def as_file(self) -> Iterator[BinaryIO]:
        try:
            yield cast(BinaryIO, SourceFile(self))  # A buffer would fetch past what is wanted.
        finally:  # A change to the file explains any other error.
            self.check_unchanged()

    def check_unchanged(self) -> None:
        if not self.file.is_checked:
            run(self.file.check_unchanged())
