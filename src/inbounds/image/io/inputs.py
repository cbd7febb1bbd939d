"""Turns what a user passes into bytes that a kernel can read."""

import io
import mmap
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from inbounds.image.io.files import FileChangedError, open_regular, read_whole, version_of
from inbounds.image.io.sparse import SparseFile, SparsePath

Input: TypeAlias = bytes | bytearray | memoryview | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryIO

JPEG_SIGNATURE = b"\xff\xd8"

_LEAST_SPARSE = 1 << 18


@dataclass(frozen=True)
class InputFiles:
    contents: list[Any]
    """`bytes`, or flat arrays of them."""
    names: dict[int, str] = field(default_factory=dict)
    sparse: dict[int, SparseFile] = field(default_factory=dict)
    """Those that are read in parts. Their contents are right only where they have been loaded."""
    changed: set[int] = field(default_factory=set)
    """Those that changed while they were being read."""

    def load(self, index: int, how: Callable[[SparseFile], object]) -> None:
        """Read more of a sparse file, or note that it has changed."""
        try:
            how(self.sparse[index])
        except FileChangedError:
            self.changed.add(index)

    def read(self, index: int, start: int, end: int) -> bytes:
        """A range of any file."""
        file = self.sparse.get(index)
        return bytes(file.read(start, end) if file else self.contents[index][start:end])

    def clear(self) -> None:
        self.contents.clear()
        self.sparse.clear()


def read_inputs(inputs: Iterable[Input], is_sparse: bool, most_bytes: int | None = None) -> InputFiles:
    """If only parts of each file are wanted, large paths are left sparse. So is any beyond `most_bytes`."""
    files = InputFiles(list(inputs))
    if set(map(type, files.contents)) <= {bytes}:
        return files
    for index, item in enumerate(files.contents):
        if isinstance(item, str | os.PathLike):
            files.names[index] = os.fsdecode(item)
            files.contents[index] = _read_path(files, index, _LEAST_SPARSE - 1 if is_sparse else most_bytes)
            continue
        if isinstance(item, SparseFile):  # A container's own, for a large stream in it.
            files.sparse[index], files.contents[index] = item, item.data
            continue
        if isinstance(item, mmap.mmap):
            item = item[:]  # Its owner could not close it while a traceback held a view.
        elif hasattr(item, "read") and not isinstance(item, io.TextIOBase):
            if isinstance(name := getattr(item, "name", None), str):
                files.names[index] = name
            item = item.read()
        files.contents[index] = item if type(item) is bytes else _as_bytes(item)
    return files


def _read_path(files: InputFiles, index: int, most_bytes: int | None) -> Any:
    with open_regular(files.names[index]) as file:
        version = version_of(file)
        try:
            if most_bytes is None or version[0] <= most_bytes:
                return read_whole(file, version)
            files.sparse[index] = SparsePath(file, version)
            return files.sparse[index].data
        except FileChangedError:
            files.changed.add(index)
            return b""


def _as_bytes(item: Any) -> Any:
    try:
        view = memoryview(item)
    except TypeError:
        expected = "bytes, a path or a file opened in binary mode"
        raise TypeError(f"an image must be {expected}, not {type(item).__name__}") from None
    return np.frombuffer(view.toreadonly(), np.uint8) if view.c_contiguous else view.tobytes()
