"""Turns the files that a user passes into bytes that a kernel can read."""

import io
import mmap
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from inbounds.image.io.files import FileChangedError, open_descriptor, read_descriptor
from inbounds.image.io.source import ByteSource, PathSource
from inbounds.image.io.sparse import PAGE, SparseFile

Input: TypeAlias = bytes | bytearray | memoryview | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryIO

_MIN_SPARSE_BYTES = 1 << 18


@dataclass
class InputFiles:
    """The files of a batch, each under its index."""

    contents: list[Any]
    """Each is `bytes` or a flat array of `uint8`."""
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

    def clear(self) -> None:
        self.contents.clear()
        self.sparse.clear()


def read_inputs(
    inputs: Iterable[Input | ByteSource | SparseFile], is_sparse: bool, max_bytes: int | None = None
) -> InputFiles:
    """Read the files of a batch. A path or a source of more than `max_bytes` is left sparse.

    `is_sparse` says that only parts of the files are wanted, and then all large ones are left sparse.
    """
    files = InputFiles(list(inputs), are_bytes=True)
    if set(map(type, files.contents)) <= {bytes}:
        return files
    max_bytes = _MIN_SPARSE_BYTES - 1 if is_sparse else max_bytes
    for index, item in enumerate(files.contents):
        try:
            if isinstance(item, str | os.PathLike):
                files.names[index] = path = os.fsdecode(item)
                item = _read_path(path, max_bytes)
            elif type(item) is not bytes:
                item = _read_other(item, max_bytes, files.names, index)
        except FileChangedError:
            files.changed.add(index)
            item = b""
        if type(item) is SparseFile:
            files.sparse[index], item = item, item.data
        files.contents[index] = item
        files.are_bytes &= type(item) is bytes
    return files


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
