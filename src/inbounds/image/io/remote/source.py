"""The `ByteSource` of a URL."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.streams import Streams
from inbounds.image.core.extras import MissingExtraError
from inbounds.image.io.remote.event_loop import gather, run
from inbounds.image.io.remote.file import RemoteFile
from inbounds.image.io.remote.file_systems import FsspecFile
from inbounds.image.io.remote.ranges import Runs, merge
from inbounds.image.io.source import ByteSource, SourceFile
from inbounds.image.io.urls import Url

HEAD_BYTES = 16 << 10
"""What the request that opens a file fetches. It holds the headers of most files."""

_BLOCK = 4 << 10
_MIN_READ_AHEAD, _MAX_READ_AHEAD = 16 << 10, 4 << 20
_MAX_BLOCKS = (64 << 20) // _BLOCK
_MAX_PINNED_BYTES = 1 << 28  # The pool would keep a larger buffer for good.


def file_at(url: Url) -> RemoteFile:
    if not url.lower().startswith(("http://", "https://")):
        return FsspecFile(url)
    try:
        file: RemoteFile = load(".io.remote.http:HttpFile")(url)
    except ImportError as error:  # Other packages install fsspec without aiohttp.
        raise MissingExtraError(f"reading over HTTP needs the extra inbounds[remote]: {error}") from None
    return file


def open_url(url: Url) -> "RemoteSource":
    run((file := file_at(url)).open(HEAD_BYTES))
    return RemoteSource(file)


def list_folder(url: Url) -> list[Url]:
    """Return the files in a folder and its subfolders, without those whose names start with a dot."""
    return [Url(each, url.storage) for each in run(file_at(url).list_files())]


def list_siblings(url: Url) -> list[Url]:
    """Return the other files in a file's own folder. A URL with a query, such as a signed one, has none."""
    own, chain, rest = url.partition("::")
    scheme, _, path = own.partition("://")
    if "?" in own or not path:
        return []
    folder = Url(f"{scheme}://{path[: path.rfind('/') + 1]}{chain}{rest}", url.storage)
    return [Url(each, url.storage) for each in run(file_at(folder).list_files(False)) if each != url]


class RemoteSource(ByteSource):
    """A file at a URL. It holds no connection, thread or lock, so it serves in a forked process as it is.

    `read` is for parsers that go bit by bit: it fetches ahead, and keeps what it has fetched. `read_ranges`
    and `read_into` fetch what they are asked for, and keep nothing.
    """

    is_remote = True

    def __init__(self, file: RemoteFile) -> None:
        self.file, self.name, self.path = file, file.name, file.url
        self._blocks: dict[int, bytes] = {}
        self._ahead = range(0, len(file.head))
        """What `read` fetched last."""

    @property
    def size(self) -> int:
        return self.file.size

    def read(self, offset: int, length: int) -> bytes:
        head, end = self.file.head, min(offset + length, self.size)
        if end <= max(len(head), offset):
            return head[offset:end]
        if end - offset > _MAX_READ_AHEAD:
            self.read_into(memoryview(data := bytearray(end - offset)), offset)
            return bytes(data)
        numbers, blocks = range(offset // _BLOCK, -(-end // _BLOCK)), self._blocks
        if missing := [number for number in numbers if number not in blocks]:
            start, last = missing[0] * _BLOCK, self._ahead
            is_onward = last.start <= start <= last.stop + len(last)
            ahead = min(max(2 * len(last) * is_onward, _MIN_READ_AHEAD), _MAX_READ_AHEAD)
            self._ahead = wanted = range(start, max(end, start + ahead))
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
            fetched = self._fetch(np.array(missing) * _BLOCK, np.full(len(missing), _BLOCK), False, False)
            blocks.update(zip(missing, map(bytes, fetched), strict=True))
        return blocks

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        return self._fetch(offsets, lengths, pinned, True)

    def _fetch(self, offsets: ib.Array, lengths: ib.Array, pinned: bool, checks: bool) -> ib.Slices:
        offsets = np.minimum(offsets, self.size).astype(np.int64)
        lengths = np.minimum(lengths, self.size - offsets).astype(np.int64)
        starts, is_stored = np.zeros_like(offsets), lengths > 0
        if not is_stored.any():
            return ib.Slices(b"", starts, lengths)
        runs = merge(offsets[is_stored], lengths[is_stored])
        size = int(runs.lengths.sum())
        allocate = ib.pinned if pinned and size <= _MAX_PINNED_BYTES else np.empty
        buffer = allocate(size + -size % 16, np.uint8)  # A decoder reads a buffer in place in whole words.
        buffer[size:] = 0
        run(self.fill(buffer.data, runs, checks))
        starts[is_stored] = runs.places_of(offsets[is_stored])
        return ib.Slices(buffer, starts, lengths)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self.changed_error()
        if len(buffer):
            run(self.fill(buffer, merge(np.array([offset]), np.array([len(buffer)])), False))

    async def fill(self, buffer: memoryview, runs: Runs, checks: bool) -> None:
        """Fetch some runs concurrently into their places in a buffer."""
        head, reads = self.file.head, []
        for offset, length, place in runs.requests():
            if held := len(known := head[offset : offset + length]):
                buffer[place : place + held] = known
            if held < length:
                reads.append((buffer[place + held : place + length], offset + held))
        await gather(self.file.read_into(*each) for each in reads)
        if checks:
            await self.file.check_unchanged()

    @contextlib.contextmanager
    def as_file(self) -> Iterator[BinaryIO]:
        try:
            yield io.BufferedReader(SourceFile(self), _BLOCK)
        finally:  # A change to the file explains any other error.
            self.check_unchanged()

    def check_unchanged(self) -> None:
        if not self.file.is_checked:
            run(self.file.check_unchanged())
