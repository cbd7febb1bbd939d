"""Turns the files that a user passes into bytes that a kernel can read."""

import io
import itertools
import mmap
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.image.io.files import FileChangedError, open_descriptor, read_descriptor, read_error
from inbounds.image.io.source import ByteSource, PathSource, Streams
from inbounds.image.io.sparse import PAGE, SparseFile

Input: TypeAlias = bytes | bytearray | memoryview | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryIO

_MIN_SPARSE_BYTES = 1 << 18
_MIN_PATHS_TOGETHER = 8  # Fewer are quicker to read one by one than as columns.
_MAX_PINNED_BYTES = 256 << 20  # The pool keeps pinned memory, so a larger batch is staged chunk by chunk.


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
            return _heads_of_slices(contents, size)
        heads = contents if self.are_bytes else [bytes(each[:size]) for each in contents]
        # This cuts each file to the length of the type, or pads it.
        return np.fromiter(heads, f"S{size}", len(heads)).view(np.uint8).reshape(-1, size)

    def clear(self) -> None:
        self.contents = []
        self.sparse.clear()


def _heads_of_slices(files: ib.Slices, size: int) -> ib.Array:
    heads, is_long = np.zeros((len(files), size), np.uint8), files.lengths >= size
    if is_long.any():
        windows = np.ndarray((len(files.buffer) - size + 1, size), np.uint8, files.buffer, strides=(1, 1))
        heads[is_long] = windows[files.starts[is_long]]
    for index in (~is_long & (files.lengths > 0)).nonzero()[0].tolist():
        heads[index, : files.lengths[index]] = files[index]
    return heads


def read_inputs(
    inputs: Iterable[Input | ByteSource | SparseFile] | ib.Slices,
    is_sparse: bool,
    max_bytes: int | None = None,
    *,
    read_whole: tuple[bytes, ...] = (),
    device: str = "cpu",
    failures: dict[int, OSError] | None = None,
) -> InputFiles:
    """Read the files of a batch. A path or a source of more than `max_bytes` is left sparse.

    `is_sparse` says that only parts of the files are wanted, and then large ones are left sparse, unless they
    start with a signature in `read_whole`. `device` is where they will be decoded.
    With `failures`, a file that cannot be read is empty, and its error is stored there instead of raised.
    """
    if isinstance(inputs, ib.Slices):
        return InputFiles(inputs)
    items: list[Any] = list(inputs)
    files, kinds = InputFiles(items), set(map(type, items))
    if kinds <= {bytes}:
        files.are_bytes = True
        return files
    sparse_above = _MIN_SPARSE_BYTES - 1 if is_sparse else max_bytes
    pending: Iterable[int] = range(len(items))
    path_kinds = {kind for kind in kinds if issubclass(kind, str | os.PathLike)}
    if path_kinds and len(items) >= _MIN_PATHS_TOGETHER:
        is_path = np.fromiter(map(path_kinds.__contains__, map(type, items)), bool, len(items))
        paths, (places,) = ib.Files(itertools.compress(items, is_path.tolist())), is_path.nonzero()
        if failures is None and (bad := paths.errors.nonzero()[0]).size:
            raise read_error(paths.errors[bad[0]], paths.names[bad[0]])
        files.names = dict(zip(places.tolist(), paths.names, strict=True))
        is_wanted = _are_read_whole(paths, sparse_above, max_bytes, read_whole)
        contents, is_read = _read_together(paths, is_wanted, device)
        if kinds == path_kinds:
            files.contents = contents
        else:
            for place, number in zip(places[is_read].tolist(), is_read.nonzero()[0].tolist(), strict=True):
                items[place] = contents[number]
        is_path[places] = is_read
        pending = (~is_path).nonzero()[0].tolist()
    for index in pending:
        _read_alone(files, index, items[index], sparse_above, failures)
    files.are_bytes = type(files.contents) is list and set(map(type, files.contents)) == {bytes}
    return files


def _are_read_whole(
    paths: ib.Files, sparse_above: int | None, max_bytes: int | None, signatures: tuple[bytes, ...]
) -> ib.Array:
    is_whole = np.ones(len(paths), bool) if sparse_above is None else paths.sizes <= sparse_above
    if signatures and not is_whole.all():
        (large,) = (~is_whole & (max_bytes is None or paths.sizes <= max_bytes)).nonzero()
        size = max(map(len, signatures))
        heads = _heads_of_slices(paths.read(large, lengths=size)[0], size)
        for signature in signatures:
            is_whole[large] |= (heads[:, : len(signature)] == list(signature)).all(axis=1)
    return is_whole


def _read_together(paths: ib.Files, is_wanted: ib.Array, device: str) -> tuple[ib.Slices, ib.Array]:
    """Read the wanted files into one buffer. Return an item for every file, and whether it has been read.

    The others are left to `_read_alone`. That finds their errors, and still reads a file that states a
    wrong size, as some file systems do, or that has been replaced since its size was found.
    """
    lengths = paths.sizes * is_wanted
    pinned = not ib.device_info(device).features.host_memory and lengths.sum() <= _MAX_PINNED_BYTES
    if pinned:
        ib.Event(device)  # Until a GPU is in use, pinning would create a context on the first one.
    contents, _ = paths.read(lengths=lengths, pinned=pinned)
    return contents, contents.lengths > 0


def _read_alone(
    files: InputFiles, index: int, item: Any, max_bytes: int | None, failures: dict[int, OSError] | None
) -> None:
    try:
        if isinstance(item, str | os.PathLike):
            files.names[index] = path = os.fsdecode(item)
            item = _read_path(path, max_bytes)
        elif type(item) is not bytes:
            item = _read_other(item, max_bytes, files.names, index)
    except OSError as error:
        if failures is not None:
            failures[index] = error.with_traceback(None)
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


def _read_path(path: str, max_bytes: int | None) -> bytes | SparseFile:
    descriptor, version = open_descriptor(path)
    try:
        if max_bytes is None or version[0] <= max_bytes:
            return read_descriptor(descriptor, version, path)
        if len(first_page := os.read(descriptor, PAGE)) < min(PAGE, version[0]):
            raise FileChangedError(path)
        return SparseFile(PathSource(path, version), 0, version[0], first_page)
    finally:
        os.close(descriptor)


def _read_other(item: Any, max_bytes: int | None, names: dict[int, str], index: int) -> Any:
    """Return bytes, an array or a `SparseFile` for an input that is not a path, and record its name."""
    if type(item) is SparseFile:  # A container passes one for a large stream.
        return item
    if isinstance(item, mmap.mmap):
        return item[:]  # Its owner could not close it while a traceback held a view of it.
    if hasattr(item, "read") and not isinstance(item, io.TextIOBase):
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


def _read_source(source: ByteSource, max_bytes: int | None) -> bytes | SparseFile:
    if max_bytes is not None and source.size > max_bytes:
        return SparseFile(source, 0, source.size)
    with source.opened() as opened:
        return opened.read(0, opened.size)
