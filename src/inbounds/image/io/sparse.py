"""A large file of which only some pages are read, into memory that takes no room until it is written."""

import contextlib
import enum
import io
import mmap
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.image.io.files import FileChangedError, open_regular, version_of

PAGE = 4096


class PageState(enum.IntEnum):
    ABSENT = 0
    WANTED = 1
    LOADED = 2


_LOADED = int(PageState.LOADED)
_WANTED_RUN = re.compile(bytes([PageState.WANTED]) + b"+")


@ib.struct
class Pages:
    """A kernel's view of which pages a file has. The host reads those that it asks for."""

    states: ib.Array[ib.u8]
    """Empty if the whole file is in memory."""

    @property
    def are_sparse(self) -> bool:
        return len(self.states) > 0

    def hold(self, start: int, end: int) -> bool:
        for page in range(start // PAGE, min(-(-end // PAGE), len(self.states))):
            if self.states[page] != PageState.LOADED:
                return False
        return True

    def want(self, start: int, end: int) -> None:
        for page in range(start // PAGE, min(-(-end // PAGE), len(self.states))):
            self.states[page] = max(self.states[page], PageState.WANTED)


class SparseFile(ABC):
    """`data` has the file's length, and zeros where nothing has been read. It starts with the first page."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = memoryview(_untouched_memory(size))
        self.data = np.frombuffer(self._memory.toreadonly(), np.uint8)
        self.states = bytearray(-(-size // PAGE))
        """A `PageState` for each page."""
        self._load(0, 1)

    @abstractmethod
    def opened(self) -> contextlib.AbstractContextManager[None]:
        """For a series of reads, whose bytes may be trusted once it has ended without an error."""

    @abstractmethod
    def _fill(self, room: memoryview, start: int) -> None:
        """Read the bytes from `start` on."""

    def read(self, start: int, end: int) -> memoryview:
        """What the file has of this range."""
        first, last = start // PAGE, min(-(-end // PAGE), len(self.states))
        if self.states.count(_LOADED, first, last) < last - first:
            with self.opened():
                self._load(first + (self.states[first] == _LOADED), last)
        return self._memory[start:end]

    def load_wanted(self, states: ib.Array) -> None:
        """Read the pages that a kernel has asked for in its copy of the states, and update that."""
        if runs := [run.span() for run in _WANTED_RUN.finditer(states.data)]:
            with self.opened():
                for first, end in runs:
                    self._load(first, end)
            states[:] = np.frombuffer(self.states, np.uint8)

    def _load(self, first: int, end: int) -> None:
        self._fill(self._memory[first * PAGE : end * PAGE], first * PAGE)
        self.states[first:end] = bytes([_LOADED]) * (end - first)


class SparsePath(SparseFile):
    """The file is opened again for each series of reads, so a batch holds no descriptors.

    If it is then no longer the same, that is a FileChangedError.
    """

    def __init__(self, file: io.FileIO, version: tuple[int, int, int]) -> None:
        self._path, self._version = os.path.abspath(file.name), version
        self._file: io.FileIO | None = file
        super().__init__(version[0])
        self._file = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        if self._file:
            yield
            return
        try:
            self._file = open_regular(self._path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise FileChangedError(self._path) from None
        try:
            yield
            if version_of(self._file) != self._version:
                raise FileChangedError(self._path)
        finally:
            self._file.close()
            self._file = None

    def _fill(self, room: memoryview, start: int) -> None:
        assert self._file
        self._file.seek(start)
        while len(room):
            if not (count := self._file.readinto(room)):
                raise FileChangedError(self._path)
            room = room[count:]


def _untouched_memory(size: int) -> mmap.mmap:
    """It is backed by no file. NumPy would ask for huge pages, and a header would then take 2 MiB."""
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"there is no room for a file of {size:,} bytes: {error.strerror}") from None
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # The system may have no huge pages at all.
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
