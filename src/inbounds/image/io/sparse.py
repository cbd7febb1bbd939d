"""Sparse files: large files of which only the pages that are needed are read into memory."""

import contextlib
import enum
import mmap
import re
from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.image.io.source import ByteSource

PAGE = 4096


class PageState(enum.IntEnum):
    ABSENT = 0
    WANTED = 1
    LOADED = 2


_LOADED = int(PageState.LOADED)
_WANTED_RUN = re.compile(bytes([PageState.WANTED]) + b"+")


@ib.struct
class Pages:
    """A kernel's view of which pages of a file are loaded. The host reads those that the kernel asks for."""

    states: ib.Array[ib.u8]
    """A `PageState` for each page. It is empty if the whole file is in memory."""

    @property
    def are_sparse(self) -> bool:
        return len(self.states) > 0

    def hold(self, start: int, end: int) -> bool:
        """Return whether all of this range of bytes is loaded."""
        for page in range(start // PAGE, min(-(-end // PAGE), len(self.states))):
            if self.states[page] != PageState.LOADED:
                return False
        return True

    def want(self, start: int, end: int) -> None:
        """Ask the host to load this range of bytes."""
        for page in range(start // PAGE, min(-(-end // PAGE), len(self.states))):
            self.states[page] = max(self.states[page], PageState.WANTED)


class SparseFile:
    """A range of a byte source, seen as a file whose pages are loaded on demand.

    `data` has the whole length, with zeros where nothing is loaded, and those take no memory. The first
    page is always loaded; a caller that has it already passes it as `first_page`.
    """

    def __init__(self, source: ByteSource, offset: int, size: int, first_page: bytes | None = None) -> None:
        self.size, self.source, self._offset = size, source, offset
        self._open_source: ByteSource | None = None
        self._memory = memoryview(_untouched_memory(size))
        self.data = np.frombuffer(self._memory.toreadonly(), np.uint8)
        self.states = bytearray(-(-size // PAGE))
        """A `PageState` for each page."""
        if first_page is None:
            self.read(0, PAGE)
        else:
            self._memory[: len(first_page)], self.states[0] = first_page, _LOADED

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Keep the source open for a series of reads, which are valid if the block ends without an error."""
        if self._open_source:
            yield
            return
        try:
            with self.source.opened() as self._open_source:
                yield
        finally:
            self._open_source = None

    def read(self, start: int, end: int) -> memoryview:
        """Load and return what the file has of this range."""
        first, last = start // PAGE, min(-(-end // PAGE), len(self.states))
        if self.states.count(_LOADED, first, last) < last - first:
            with self.opened():
                self._load(first + (self.states[first] == _LOADED), last)
        return self._memory[start:end]

    def load_wanted(self, states: ib.Array) -> None:
        """Load the pages that a kernel has asked for in its copy of the states, and update that copy."""
        if runs := [run.span() for run in _WANTED_RUN.finditer(states.data)]:
            with self.opened():
                for first, end in runs:
                    self._load(first, end)
            states[:] = np.frombuffer(self.states, np.uint8)

    def _load(self, first: int, end: int) -> None:
        assert self._open_source
        self._open_source.read_into(self._memory[first * PAGE : end * PAGE], self._offset + first * PAGE)
        self.states[first:end] = bytes([_LOADED]) * (end - first)


def _untouched_memory(size: int) -> mmap.mmap:
    """Map anonymous memory. NumPy would ask for huge pages, and one header would then take 2 MiB."""
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"there is no room for a file of {size:,} bytes: {error.strerror}") from None
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # The system may have no huge pages at all.
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
