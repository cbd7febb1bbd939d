"""Byte sources: random access to the bytes of a file, wherever the file is."""

import contextlib
import io
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from typing import Any, BinaryIO, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.streams import Streams
from inbounds.image.io.files import (
    MAX_READ_BYTES,
    FileChangedError,
    FileVersion,
    open_descriptor,
    read_error,
    version_of,
)
from inbounds.image.io.urls import StorageOptions, as_url, redact
from inbounds.image.io.urls import is_url as is_url

Seekable: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray[Any, Any] | BinaryIO
)
"""What `open_source` takes."""

_COPY_BYTES = 1 << 22  # How much `read_into` holds in a temporary copy.
# Up to so many ranges and bytes, making a `bytes` for each range is quicker than working on columns.
_FEW_RANGES, _FEW_BYTES = 16, 1 << 20


class ByteSource(ABC):
    """The bytes of one file, which any number of threads may read in ranges.

    A source never mixes the bytes of two versions of its file: it raises FileChangedError instead.
    A new kind of source must implement `size`, `read` and `as_file`. It should also override `read_ranges`
    if it can merge requests or make them concurrently.
    """

    name: str | None = None
    """The name that messages use."""
    path: str | None = None
    """The absolute path or the `Url` by which another process could open the file, if there is one."""
    is_remote = False
    """Whether each read may cost a round trip."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """Return what the file has of one range.

        For speed, this need not notice a change. Call it within `opened`, or call `check_unchanged` later.
        """

    @abstractmethod
    def as_file(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """Lend a seekable file object, for libraries that need one. Its position is undefined at first."""

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        """Return what the file has of each range, and check that it has not changed.

        `pinned` says that the bytes will go to a GPU as they are, so pinned memory would save a copy.
        """
        size, ranges = self.size, zip(offsets.tolist(), lengths.tolist(), strict=True)
        with self.opened() as source:
            return [source.read(at, min(length, size - at)) if at < size else b"" for at, length in ranges]

    def start_ranges(
        self, offsets: ib.Array, lengths: ib.Array, pinned: bool, threads: Executor
    ) -> Future[Streams]:
        """Start `read_ranges` in the background. A source that has no better way uses `threads`."""
        with contextlib.suppress(RuntimeError):  # No thread can start once the main one has ended.
            return threads.submit(self.read_ranges, offsets, lengths, pinned)
        (done := Future[Streams]()).set_result(self.read_ranges(offsets, lengths, pinned))
        return done

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` from a range that lies within `size`. Like `read`, it need not notice a change."""
        for start in range(0, len(buffer), _COPY_BYTES):
            part = buffer[start : start + _COPY_BYTES]
            if len(data := self.read(offset + start, len(part))) < len(part):
                raise self.changed_error()
            part[:] = data

    def prefetch(self, offsets: ib.Array, lengths: ib.Array) -> None:  # noqa: B027
        """Announce ranges that `read` will be asked for, so that a remote source can fetch them at once."""

    @contextlib.contextmanager
    def opened(self) -> Iterator["ByteSource"]:
        """Lend a source for a series of reads. Their bytes are valid if the block ends without an error."""
        yield self
        self.check_unchanged()

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise FileChangedError if the file is no longer the one that was first read."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the source itself has opened."""

    @property
    def stamp(self) -> tuple[Any, ...]:
        """What tells the versions of the file at `path` apart, in any process and on any machine."""
        return (self.size,)

    def origin(self, offset: int) -> tuple[str | None, int]:
        """Return the file and the offset that an error at this offset names. A source may join several."""
        return self.name, offset

    def changed_error(self) -> FileChangedError:
        return FileChangedError(self.name or "the input")


class MemorySource(ByteSource):
    """A file that is held in memory."""

    def __init__(self, data: bytes, name: str | None = None) -> None:
        self.data, self.name = data, name

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int, length: int) -> bytes:
        return self.data[offset : offset + length]

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        if not pinned and _are_few(lengths):
            return super().read_ranges(offsets, lengths)
        offsets = np.minimum(offsets, self.size)
        return ib.Slices(self.data, offsets, np.minimum(lengths, self.size - offsets))

    def as_file(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return io.BytesIO(self.data)


class ArraySource(MemorySource):
    """A file in an array of bytes, which is not copied. If it is pinned, a GPU's uploads start from it."""

    def __init__(self, array: ib.Array) -> None:
        self.data = array

    def read(self, offset: int, length: int) -> bytes:
        return bytes(super().read(offset, length))

    def as_file(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return io.BufferedReader(SourceFile(self))


class SourceFile(io.RawIOBase):
    """A file object that reads a source."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self._position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._source.size)[whence]) < 0:
            raise ValueError(f"cannot seek to the negative position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class FileObjectSource(ByteSource):
    """A seekable binary file that the caller has opened, and that the caller closes."""

    def __init__(self, file: Any) -> None:
        self._file, self._lock = file, threading.RLock()
        self.name = name if isinstance(name := getattr(file, "name", None), str) else None
        file.seek(0, os.SEEK_END)
        self._size: int = file.tell()
        self._version = version_of(file) if isinstance(getattr(file, "raw", file), io.FileIO) else None

    @property
    def size(self) -> int:
        return self._size

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return bytes(self._file.read(length))

    @contextlib.contextmanager
    def as_file(self) -> Iterator[BinaryIO]:
        with self._lock:
            try:
                yield self._file
            finally:  # A change to the file explains any other error.
                self.check_unchanged()

    def check_unchanged(self) -> None:
        if self._version and version_of(self._file) != self._version:
            raise self.changed_error()


class FileSource(FileObjectSource):
    """A regular file that stays open until `close`, so it may be renamed or removed meanwhile."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        descriptor, self._version = open_descriptor(path)
        self.name, self.path, self._size = os.fsdecode(path), os.path.abspath(path), self._version[0]
        self._file = io.BufferedReader(io.FileIO(self.name, opener=lambda name, flags: descriptor))
        self._lock = threading.RLock()

    @property
    def stamp(self) -> tuple[Any, ...]:
        assert self._version
        return self._version[:2]

    if hasattr(os, "preadv"):  # These leave alone the file position, which a forked process shares.

        def read(self, offset: int, length: int) -> bytes:
            if length <= MAX_READ_BYTES:
                return os.pread(self._file.fileno(), length, offset)
            starts = range(offset, end := min(offset + length, self._size), MAX_READ_BYTES)
            return b"".join(self.read(start, min(MAX_READ_BYTES, end - start)) for start in starts)

        def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
            if _are_few(lengths):
                return super().read_ranges(offsets, lengths)
            file = ib.Files([self._file.fileno()], [self._version])
            streams, errors = file.read(np.zeros(len(offsets), np.int64), offsets, lengths, pinned)
            if errors[0]:
                raise read_error(errors[0], str(self.name))
            return streams

        def read_into(self, buffer: memoryview, offset: int) -> None:
            while len(buffer):
                if not (count := os.preadv(self._file.fileno(), [buffer], offset)):
                    raise self.changed_error()
                buffer, offset = buffer[count:], offset + count

    def read_ranges_into(self, out: ib.Array, starts: ib.Array, offsets: ib.Array, lengths: ib.Array) -> None:
        """Read ranges that lie within `size` to these bytes of a host array, and check for a change."""
        file = ib.Files([self._file.fileno()], [self._version])
        if error := file.read_into(out, starts, np.zeros_like(starts), offsets, lengths).max(initial=0):
            raise read_error(error, str(self.name))

    def close(self) -> None:
        self._file.close()


class PathSource(ByteSource):
    """A regular file that is opened again for each use, so that thousands of them hold no descriptors.

    Without `version`, the first use decides which version of the file the later ones expect.
    """

    path: str

    def __init__(self, path: str | os.PathLike[str], version: FileVersion | None = None) -> None:
        self.name, self.path, self._version = os.fsdecode(path), os.path.abspath(path), version

    @property
    def size(self) -> int:
        if self._version is None:
            self.check_unchanged()
        assert self._version
        return self._version[0]

    @property
    def stamp(self) -> tuple[Any, ...]:
        with contextlib.closing(self._open()) as source:
            return source.stamp

    def read(self, offset: int, length: int) -> bytes:
        with self.opened() as source:
            return source.read(offset, length)

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        with contextlib.closing(self._open()) as source:
            return source.read_ranges(offsets, lengths, pinned)

    @contextlib.contextmanager
    def opened(self) -> Iterator[ByteSource]:
        source = self._open()
        try:
            yield source
            source.check_unchanged()
        finally:
            source.close()

    @contextlib.contextmanager
    def as_file(self) -> Iterator[BinaryIO]:
        source = self._open()
        try:
            with source.as_file() as file:
                yield file
        finally:
            source.close()

    def check_unchanged(self) -> None:
        self._open().close()

    def _open(self) -> FileSource:
        try:
            source = FileSource(self.path)
        except OSError as error:
            if self._version and isinstance(
                error, FileNotFoundError | NotADirectoryError | IsADirectoryError
            ):
                raise self.changed_error() from None
            error.filename = redact(str(self.name))
            raise
        source.name, self._version = self.name, self._version or source._version
        if source._version != self._version:
            source.close()
            raise self.changed_error()
        return source


class Reopened:
    """Stands for a source in a pickle, and loads as a new source of the same version of its file."""

    def __init__(self, source: ByteSource) -> None:
        if source.path is None:
            raise TypeError("only a slide that was opened by its path can be pickled")
        self._arguments = source.path, source.stamp

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._arguments


def _reopen(path: str, stamp: tuple[Any, ...]) -> ByteSource:
    if (source := open_source(path)).stamp != stamp:
        source.close()
        raise source.changed_error()
    return source


def _are_few(lengths: ib.Array) -> bool:
    return len(lengths) <= _FEW_RANGES and sum(lengths.tolist()) <= _FEW_BYTES


def open_source(
    given: Seekable | ByteSource, subject: str = "a file", storage_options: StorageOptions = None
) -> ByteSource:
    """Return the source for what a user has passed. A TypeError calls it `subject`."""
    if isinstance(given, ByteSource):
        return given
    if isinstance(given, str) and is_url(given):
        remote: ByteSource = load(".io.remote.source:open_url")(as_url(given, storage_options))
        return remote
    if isinstance(given, str | os.PathLike):
        return FileSource(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return MemorySource(bytes(given))
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.strides == (1,):
        return ArraySource(given)
    if isinstance(given, io.TextIOBase) or not hasattr(given, "seek"):
        expected = "a path, bytes or a file opened in binary mode"
        raise TypeError(f"{subject} must be {expected}, not {type(given).__name__}")
    return FileObjectSource(given)
