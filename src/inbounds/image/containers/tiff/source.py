"""Reads ranges of an open file, from any number of threads, and notices if the file changes."""

import contextlib
import io
import os
import threading
from typing import Any, BinaryIO, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.image.errors import DecodeError, Kind
from inbounds.image.io.files import FileChangedError, open_regular, version_of
from inbounds.image.io.sparse import SparseFile

TiffInput: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

_LONGEST_READ = 1 << 30  # One system call gives less than 2 GiB.
_COPIED_AT_ONCE = 1 << 22


class TileSource:
    def __init__(self, given: TiffInput) -> None:
        self.path = os.path.abspath(given) if isinstance(given, str | os.PathLike) else None
        self.file: Any = given
        if isinstance(given, str | os.PathLike):
            self.file = io.BufferedReader(open_regular(os.fspath(given)))
        elif isinstance(given, bytes | bytearray | memoryview):
            self.file = io.BytesIO(given)
        elif isinstance(given, io.TextIOBase) or not hasattr(given, "seek"):
            expected = "a path, bytes or a file opened in binary mode"
            raise TypeError(f"a TIFF file must be {expected}, not {type(given).__name__}")
        name = getattr(self.file, "name", None)
        self.name = name if isinstance(name, str) else None
        self._is_ours, self._is_closed, self._lock = self.file is not given, False, threading.Lock()
        self._is_on_disk = isinstance(getattr(self.file, "raw", self.file), io.FileIO)
        self.file.seek(0, os.SEEK_END)
        self.size: int = self.file.tell()
        self._version = self._current_version()

    def error(self, kind: Kind, cause: str, offset: int = 0) -> DecodeError:
        return DecodeError(kind, cause, offset, self.name)

    def read(self, offsets: ib.Array, lengths: ib.Array) -> list[bytes]:
        """What the file has of each range."""
        if self._is_closed:
            raise ValueError("the slide is closed")
        offsets = offsets.clip(0, self.size)
        lengths = lengths.clip(0, self.size - offsets)
        ranges = zip(offsets.tolist(), lengths.tolist(), strict=True)
        # `pread` leaves alone the position, which a forked process shares.
        if self.path and hasattr(os, "pread"):
            descriptor = self.file.fileno()
            read = os.pread if lengths.max(initial=0) <= _LONGEST_READ else _read_in_parts
            found = [read(descriptor, length, offset) for offset, length in ranges]
        else:
            found = [self.seek_and_read(offset, length) for offset, length in ranges]
        self.check_unchanged()
        return found

    def seek_and_read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self.file.seek(offset)
            return bytes(self.file.read(length))

    def _current_version(self) -> tuple[int, ...] | None:
        return version_of(self.file) if self._is_on_disk else None

    def check_unchanged(self) -> None:
        """The directories of a file that was written over would lead to another picture's bytes."""
        if self._current_version() != self._version:
            raise FileChangedError(self.name or "the slide")

    def close(self) -> None:
        self._is_closed = True
        if self._is_ours:
            self.file.close()


class SparseTile(SparseFile):
    """A large tile, of which the decoder reads only what its window needs."""

    def __init__(self, source: TileSource, offset: int, size: int) -> None:
        self._source, self._offset = source, offset
        super().__init__(size)

    def opened(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _fill(self, room: memoryview, start: int) -> None:
        for at in range(0, len(room), _COPIED_AT_ONCE):
            part = room[at : at + _COPIED_AT_ONCE]
            (data,) = self._source.read(np.array([self._offset + start + at]), np.array([len(part)]))
            if len(data) < len(part):
                raise FileChangedError(self._source.name or "the slide")
            part[:] = data


def _read_in_parts(descriptor: int, length: int, offset: int) -> bytes:
    end = offset + length
    return b"".join(
        os.pread(descriptor, min(_LONGEST_READ, end - at), at) for at in range(offset, end, _LONGEST_READ)
    )
