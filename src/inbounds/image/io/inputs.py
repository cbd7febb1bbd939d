"""Turns the files that a user passes into bytes that a kernel can read."""

import errno
import io
import mmap
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.streams import Streams
from inbounds.image.io.files import FileChangedError, open_descriptor, read_descriptor, read_error
from inbounds.image.io.paths import PathBatch, are_worth_batching, heads_of
from inbounds.image.io.source import ByteSource, MemorySource, PathSource
from inbounds.image.io.sparse import PAGE, SparseFile
from inbounds.image.io.urls import as_urls, has_url, is_url

Input: TypeAlias = bytes | bytearray | memoryview | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryIO

_MIN_SPARSE_BYTES = 1 << 18
_PATHS = str, os.PathLike
_ALL = slice(0, None)


@dataclass
class InputFiles:
    """The files of a batch, each under its index."""

    contents: Streams
    names: dict[int, str] = field(default_factory=dict)
    sparse: dict[int, SparseFile] = field(default_factory=dict)
    """The files that are read in parts. Their contents are valid only where they have been loaded."""
    changed: set[int] = field(default_factory=set)
    """The files that changed while they were being read."""
    are_bytes: bool = False
    """If true, no item of `contents` is an array."""

    def load(self, index: int, how: Callable[[SparseFile], object]) -> None:
        """Load more of a sparse file, or record that it has changed."""
        try:
            how(self.sparse[index])
        except FileChangedError:
            self.changed.add(index)

    def read(self, index: int, start: int, end: int) -> bytes:
        """Return a range of any file, loading it first if the file is sparse."""
        file = self.sparse.get(index)
        return bytes(file.read(start, end) if file else self.contents[index][start:end])

    def heads(self, size: int) -> ib.Array:
        """Return a row of `uint8` with the first bytes of each file, which is padded with zeros."""
        contents = self.contents
        if isinstance(contents, ib.Slices):
            return heads_of(contents, size)
        heads = contents if self.are_bytes else [bytes(each[:size]) for each in contents]
        # This cuts each file to the length of the type, or pads it.
        return np.fromiter(heads, f"S{size}", len(heads)).view(np.uint8).reshape(-1, size)

    def source(self, index: int) -> ByteSource:
        """Return a source of any whole file."""
        file = self.sparse.get(index)
        return file.source if file else MemorySource(bytes(self.contents[index]), self.names.get(index))

    def clear(self) -> None:
        self.contents = []
        self.sparse.clear()


class _RemoteInput(NamedTuple):
    files: Any
    row: int


class InputReader:
    """Reads the files of a batch, all at once or in groups. Creating it opens many paths, and all URLs."""

    def __init__(
        self,
        inputs: Iterable[Input | ByteSource | SparseFile] | ib.Slices,
        is_sparse: bool,
        max_bytes: int = MAX_FILE_BYTES,
        *,
        read_whole: tuple[bytes, ...] = (),
        failures: dict[int, OSError] | None = None,
    ) -> None:
        """A path or a source of more than `max_bytes` is left sparse.

        `is_sparse` says that only parts of the files are wanted. Large ones are then left sparse too, though
        among many paths not those that start with a signature in `read_whole`. With `failures`, a file that
        cannot be read is empty, and its error is stored there instead of raised.
        """
        self._items: Streams = inputs if isinstance(inputs, ib.Slices) else list(inputs)
        self._kinds = set() if isinstance(inputs, ib.Slices) else set(map(type, self._items))
        self._sparse_above, self._failures = _MIN_SPARSE_BYTES - 1 if is_sparse else max_bytes, failures
        self._batches: list[tuple[PathBatch, list[int] | None]] = []
        """The paths and the URLs that are read together, with their indices unless they are all inputs."""
        if not (path_kinds := {kind for kind in self._kinds if issubclass(kind, _PATHS)}):
            return
        paths, places = list(self._items), None
        if any(issubclass(kind, str) for kind in path_kinds) and has_url(paths):
            self._open_urls(is_sparse)
            path_kinds = set()
        if path_kinds != self._kinds:
            places = [
                index for index, item in enumerate(paths) if isinstance(item, _PATHS) and not is_url(item)
            ]
            paths = list(map(paths.__getitem__, places))
        if paths and are_worth_batching(paths, is_sparse):
            files = ib.Files(paths)
            if failures is None and (bad := files.errors.nonzero()[0]).size:
                raise read_error(files.errors[bad[0]], files.names[bad[0]])
            self._batches.append((PathBatch(files), places))
        for batch, _ in self._batches:
            batch.leave_out_large(self._sparse_above, read_whole, max_bytes)

    def _open_urls(self, is_sparse: bool) -> None:
        """Open all the URLs at once, and put in the place of each a `_RemoteInput`."""
        self._items = items = as_urls(self._items)
        places = [index for index, item in enumerate(items) if is_url(item)]
        urls = list(map(items.__getitem__, places))
        files = load(".io.remote.batch:RemoteFiles")(urls, not is_sparse, self._failures is not None)
        for row, index in enumerate(places):
            if self._failures is None and files.errors[row] != errno.ESTALE:
                files.source(row)  # This raises its error.
            items[index] = _RemoteInput(files, row)
        self._batches.append((PathBatch(files), None if len(places) == len(items) else places))

    def groups(self) -> list[slice]:
        """Divide a batch of paths into groups of bounded memory, each of which may be read repeatedly."""
        return next((batch.groups() for batch, places in self._batches if places is None), [_ALL])

    def read(self, device: str = "cpu", group: slice = _ALL) -> InputFiles:
        """Read all the files, or one of `groups`, to be decoded on this device."""
        items = self._items
        if self._kinds <= {bytes}:
            return InputFiles(items, are_bytes=bool(self._kinds))
        files = InputFiles(items := items[group])
        pending: Sequence[int] = range(len(items))
        for batch, places in self._batches:
            pending = _read_together(files, batch, places, pending, group, device)
        for index in pending:
            self._read_alone(files, index, items[index])
        files.are_bytes = type(files.contents) is list and set(map(type, files.contents)) == {bytes}
        return files

    def _read_alone(self, files: InputFiles, index: int, item: Any) -> None:
        try:
            if isinstance(item, _PATHS):
                files.names[index] = path = os.fsdecode(item)
                item = _read_path(path, self._sparse_above)
            elif type(item) is _RemoteInput:
                item = _read_source(item.files.source(item.row), self._sparse_above)
            elif type(item) is not bytes:
                item = _read_other(item, self._sparse_above, files.names, index)
        except OSError as error:
            if self._failures is not None:
                self._failures[index] = error.with_traceback(None)
            elif isinstance(error, FileChangedError):
                files.changed.add(index)
            else:
                raise
            item = b""
        if type(item) is SparseFile:
            files.sparse[index], item = item, item.data
        if isinstance(files.contents, ib.Slices):
            if not len(item):  # Its slice is empty already.
                return
            files.contents = list(files.contents)
        files.contents[index] = item


def read_inputs(
    inputs: Iterable[Input | ByteSource], is_sparse: bool, device: str = "cpu", **options: Any
) -> InputFiles:
    """Read all the files of a batch. The options are those of `InputReader`."""
    return InputReader(inputs, is_sparse, **options).read(device)


def _read_together(
    files: InputFiles,
    paths: PathBatch,
    places: list[int] | None,
    pending: Sequence[int],
    group: slice,
    device: str,
) -> list[int]:
    """Read some paths, and return those of the pending inputs that are left to read alone.

    Reading a path alone finds its error. It also serves for a file that states a wrong size, as on some
    file systems, or that has been replaced since its size was found.
    """
    contents, names = paths.read(group, device), paths.files.names[group]
    if places is None:
        files.contents, files.names = contents, dict(enumerate(names))
        return list(map(int, (contents.lengths == 0).nonzero()[0]))
    assert isinstance(files.contents, list)
    files.names.update(zip(places, names, strict=True))
    left = set(pending)
    for index, data in zip(places, contents, strict=True):
        if len(data):
            files.contents[index] = data
            left.remove(index)
    return sorted(left)


def _read_path(path: str, max_bytes: int) -> bytes | SparseFile:
    descriptor, version = open_descriptor(path)
    try:
        if version[0] <= max_bytes:
            return read_descriptor(descriptor, version, path)
        if len(first_page := os.read(descriptor, PAGE)) < min(PAGE, version[0]):
            raise FileChangedError(path)
        return SparseFile(PathSource(path, version), 0, version[0], first_page)
    finally:
        os.close(descriptor)


def _read_other(item: Any, max_bytes: int, names: dict[int, str], index: int) -> Any:
    """Return bytes, an array or a `SparseFile` for an input that is not a path, and record its name."""
    if type(item) is SparseFile:  # A container passes one for a large stream, and the loader for a file.
        if item.source.name and item.size == item.source.size:
            names[index] = item.source.name
        return item
    if isinstance(item, mmap.mmap):
        return item[:]  # Its owner could not close it while a traceback held a view of it.
    if hasattr(item, "read") and not isinstance(item, io.TextIOBase | ib.Files):
        if isinstance(name := getattr(item, "name", None), str):
            names[index] = name
        if isinstance(item, ByteSource):
            return _read_source(item, max_bytes)
        if type(item := item.read()) is bytes:
            return item
    try:
        view = memoryview(item)
    except TypeError:
        expected = "bytes, a path or a file opened in binary mode"
        raise TypeError(f"an image must be {expected}, not {type(item).__name__}") from None
    return np.frombuffer(view.toreadonly(), np.uint8) if view.c_contiguous else view.tobytes()


def _read_source(source: ByteSource, max_bytes: int) -> bytes | SparseFile:
    if source.size > max_bytes:
        return SparseFile(source, 0, source.size)
    with source.opened() as opened:
        return opened.read(0, opened.size)
