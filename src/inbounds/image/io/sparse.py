"""Sparse files: large files of which only the pages that are needed are read into memory."""

import contextlib
import enum
import itertools
import mmap
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.io.files import FileChangedError
from inbounds.image.io.source import ByteSource

PAGE = 4096


class PageState(enum.IntEnum):
    ABSENT = 0
    WANTED = 1
    LOADED = 2


_WANTED, _LOADED = int(PageState.WANTED), int(PageState.LOADED)
_WANTED_RUN = re.compile(bytes([PageState.WANTED]) + b"+")
_MAX_CACHED_BYTES = 8 << 20  # The most that one load of headers leaves in a remote source's cache.
_FILES_AT_ONCE = 64
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which `mmap` names only from Python 3.13.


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
    page is always loaded; a caller that has it already passes it as `first_page`. One file may stand in a
    batch several times, once for each region, and threads may load its pages at once.

    A caller that reads the same file again and again passes each time the same `memo`, in which a codec
    keeps what it has found out about where the file's parts are.
    """

    def __init__(
        self,
        source: ByteSource,
        offset: int,
        size: int,
        first_page: bytes | None = None,
        memo: dict[str, Any] | None = None,
    ) -> None:
        self.size, self.source, self.memo, self._offset = size, source, memo, offset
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
        """Keep the source open for one thread's reads, which are valid if the block ends without an error."""
        if self._open_source:
            yield
            return
        try:
            with self.source.opened() as self._open_source:
                yield
        finally:
            self._open_source = None

    def holds(self, start: int, end: int) -> bool:
        """Return whether all that the file has of this range is loaded."""
        first, last = start // PAGE, min(-(-end // PAGE), len(self.states))
        return self.states.count(_LOADED, first, last) >= last - first

    def read(self, start: int, end: int) -> memoryview:
        """Load and return what the file has of this range."""
        if not self.holds(start, end):
            first, last = start // PAGE, min(-(-end // PAGE), len(self.states))
            are_headers = end - start <= _MAX_CACHED_BYTES
            self._load([(first + (self.states[first] == _LOADED), last)], are_headers)
        return self._memory[start:end]

    def peek(self, start: int, length: int) -> bytes:
        """Return a few of the file's bytes from within `opened`, without giving memory to their page."""
        assert self._open_source
        if self.holds(start, start + length):
            return bytes(self._memory[start : start + length])
        return self._open_source.read(self._offset + start, length)

    def prefetch(self, starts: ib.Array, ends: ib.Array) -> None:
        """Announce ranges for `read` and `peek`, which a remote source then fetches in one round."""
        self.source.prefetch(self._offset + starts, np.minimum(ends, self.size) - starts)

    def load_headers(self, starts: ib.Array, ends: ib.Array) -> None:
        """Load some ranges within the file, in one round."""
        firsts = starts // PAGE
        pages = np.unique(concatenated_ranges(firsts, -(-ends // PAGE) - firsts))
        pages = pages[np.frombuffer(self.states, np.uint8)[pages] != _LOADED]
        if len(pages):
            is_break = np.diff(pages) > 1
            firsts, lasts = pages[np.append(True, is_break)], pages[np.append(is_break, True)]
            self._load(list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True)), are_headers=True)

    def load_wanted(self, states: ib.Array) -> None:
        """Load the pages that a kernel has asked for in its copy of the states, and update that copy."""
        asked, runs, end = states.tobytes(), [], 0
        # The pattern's own search would take thirty times as long to pass the other pages.
        while (first := asked.find(_WANTED, end)) >= 0 and (run := _WANTED_RUN.match(asked, first)):
            runs.append((first, end := run.end()))
        if runs:
            self._load(runs, are_headers=False)
            states[:] = np.frombuffer(self.states, np.uint8)

    def _load(self, runs: list[tuple[int, int]], are_headers: bool) -> None:
        """Load some runs of pages, each given by its first page and its end."""
        if self.source.is_remote and (are_headers or len(runs) > 1):
            self._fetch(runs, are_headers)
        else:
            with self._reading() as source:
                for first, end in runs:
                    source.read_into(self._memory[first * PAGE : end * PAGE], self._offset + first * PAGE)
        for first, end in runs:
            self.states[first:end] = bytes([_LOADED]) * (end - first)

    def _fetch(self, runs: list[tuple[int, int]], are_headers: bool) -> None:
        """Load from a remote source in one round. Headers stay in its cache, where later calls find them."""
        starts, ends = np.minimum(np.array(runs) * PAGE, self.size).T
        offsets, lengths = self._offset + starts, ends - starts
        pieces: Any
        if are_headers and lengths.sum() <= _MAX_CACHED_BYTES:
            with self._reading() as source:
                if len(runs) > 1:  # For one run, the source's own reading ahead is welcome.
                    source.prefetch(offsets, lengths)
                pieces = list(map(source.read, offsets.tolist(), lengths.tolist()))
        else:
            pieces = self.source.read_ranges(offsets, lengths)
        for start, end, piece in zip(starts.tolist(), ends.tolist(), pieces, strict=True):
            self._memory[start:end] = piece

    def _reading(self) -> contextlib.AbstractContextManager[ByteSource]:
        return contextlib.nullcontext(self._open_source) if self._open_source else self.source.opened()


def indices_by_file(files: Mapping[int, SparseFile], indices: ib.Array) -> dict[SparseFile, list[int]]:
    """Return the sparse files at some of a batch's indices, each with those at which it stands."""
    found: dict[SparseFile, list[int]] = {}
    for index in files.keys() & indices.tolist():
        found.setdefault(files[index], []).append(index)
    return found


def load_each(files: Collection[SparseFile], how: Callable[[SparseFile], object]) -> set[SparseFile]:
    """Load more of some files, and return those that have changed. Remote ones wait side by side."""

    def has_changed(file: SparseFile) -> bool:
        try:
            how(file)
        except FileChangedError:
            return True
        return False

    if (remote := sum(file.source.is_remote for file in files)) < 2:
        return set(filter(has_changed, files))
    with ThreadPoolExecutor(min(remote, _FILES_AT_ONCE)) as pool:
        return set(itertools.compress(files, pool.map(has_changed, files)))


def concatenated_ranges(starts: ib.Array, counts: ib.Array) -> ib.Array:
    """Return so many consecutive integers from each start, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


def _untouched_memory(size: int) -> mmap.mmap:
    """Map anonymous memory. NumPy would ask for huge pages, and one header would then take 2 MiB."""
    try:
        if sys.platform == "linux":  # It would otherwise refuse a file that is larger than the memory.
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
        else:
            memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"there is no room for a file of {size:,} bytes: {error.strerror}") from None
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # The system may have no huge pages at all.
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
