"""The bytes of a DICOM file, which stay on the disk until they are wanted."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.io.files import FileChangedError, open_regular, version_of
from inbounds.image.io.inputs import read_inputs

_CHUNK = 1 << 20


class Source:
    """A path, or bytes in memory. A path is opened for each use, since a series may have thousands."""

    def __init__(self, contents: bytes | str, name: str | None) -> None:
        self._contents, self.name = contents, name
        self._version: tuple[int, int, int] | None = None

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if isinstance(self._contents, bytes):
            yield io.BytesIO(self._contents)
            return
        with open_regular(self._contents) as file, io.BufferedReader(file) as buffered:
            self._version = self._version or version_of(file)
            try:
                yield buffered
            finally:  # A change explains any other error.
                if version_of(file) != self._version:
                    raise FileChangedError(self._contents)


def source_of(item: Any, budget: Budget) -> Source:
    """The source for a path, a binary file or anything that holds bytes."""
    if isinstance(item, str | os.PathLike):
        return Source(path := os.fsdecode(item), path)
    if isinstance(item, io.RawIOBase | io.BufferedIOBase):
        name = given if isinstance(given := getattr(item, "name", None), str) else None
        held = io.BytesIO()
        while chunk := item.read(_CHUNK):
            budget.spend(len(chunk), name)
            held.write(chunk)
        return Source(held.getvalue(), name)
    files = read_inputs([item], is_sparse=False)
    return Source(bytes(files.contents[0]), files.names.get(0))


def read_range(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
