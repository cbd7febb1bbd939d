"""The bytes of a batch of DICOM files, which are read in ranges from their paths or URLs, or from memory."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.staging import padded_size, staging_buffer
from inbounds.batching.streams import take
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Indices, Mask, groups_of, starts_of
from inbounds.image.core.sniff import FileType, describe_mistake
from inbounds.image.io.files import read_error
from inbounds.image.io.inputs import read_inputs
from inbounds.image.io.source import ByteSource, MemorySource, PathSource
from inbounds.image.io.urls import Url, as_urls, has_url, redact

_CHUNK = 1 << 20
_MAX_SLICED_RANGES = 8  # So few are not worth compiling a kernel for.
_MAX_PINNED_BYTES = 1 << 28  # The pool would keep a larger buffer for good.


class HeldFile(NamedTuple):
    """An input that is not a path: its bytes or else its data set, and its name if it has one."""

    data: bytes
    name: str | None
    dataset: Any = None


def is_dataset(item: Any) -> bool:
    return "pydicom" in sys.modules and isinstance(item, sys.modules["pydicom"].Dataset)


def as_input(item: Any, budget: Budget) -> str | HeldFile:
    """Make a string of a path, and take the contents of a data set, a binary file or a holder of bytes."""
    if isinstance(item, str | os.PathLike):
        return os.fsdecode(item)
    if is_dataset(item):
        return HeldFile(b"", name if isinstance(name := getattr(item, "filename", None), str) else None, item)
    if isinstance(item, io.RawIOBase | io.BufferedIOBase):
        name = given if isinstance(given := getattr(item, "name", None), str) else None
        held = io.BytesIO()
        budget.add_file()
        while chunk := item.read(_CHUNK):
            budget.spend(len(chunk), name)
            held.write(chunk)
        return HeldFile(held.getvalue(), name)
    files = read_inputs([item], is_sparse=False)
    return HeldFile(bytes(files.contents[0]), files.names.get(0))


class Sources:
    """Some files, each of which is a row of a store: an `ib.Slices`, a list of bytes, or files to read.

    Those are an `ib.Files` or a `RemoteFiles`, and both count as being on disk.
    No file is kept open. Reading one that has changed since it was first seen is a FileChangedError.
    """

    def __init__(self, names: Sequence[str | None]) -> None:
        self.names = names
        self.paths: Sequence[Any] = names
        """For the files on disk, what opens them. It differs from the name for a URL, which has secrets."""
        self.sizes, self.errors, self._store_of, self._row_of = np.zeros((4, len(names)), np.int64)
        """`errors` has the errno of each path that is not a regular file, or whose head could not be read."""
        self.is_on_disk: Mask = np.zeros(len(names), bool)
        self.datasets: dict[int, Any] = {}
        """The inputs that are pydicom's data sets. Such a file's bytes are its pixel data's value."""
        self._stores: list[Any] = []

    @classmethod
    def of_bytes(cls, files: Any, names: Sequence[str | None] | None = None) -> "Sources":
        """`files` is an `ib.Slices`, or a list of bytes and flat arrays of bytes."""
        sources = cls([None] * len(files) if names is None else names)
        sources.hold(np.arange(len(files)), files)
        return sources

    @classmethod
    def of_inputs(cls, inputs: Sequence[Any]) -> "Sources":
        """Each input is what `as_input` gives."""
        held = {} if set(map(type, inputs)) <= {str} else _held_among(inputs)
        sources = cls([getattr(each, "name", each) for each in inputs] if held else inputs)
        sources.is_on_disk[:] = True
        if held:
            sources.hold(np.array(list(held)), [each.data for each in held.values()])
            sources.datasets = {file: each.dataset for file, each in held.items() if each.dataset is not None}
        is_local = sources.is_on_disk.copy()
        if has_url(inputs):
            is_local[sources._open_urls(as_urls(list(inputs)))] = False
        if len(files := np.flatnonzero(is_local)):
            paths = ib.Files(map(inputs.__getitem__, files.tolist()))
            sources._add_store(files, paths, paths.sizes)
            sources.errors[files] = paths.errors
        return sources

    def _open_urls(self, inputs: list[Any]) -> Indices:
        files = np.flatnonzero([isinstance(each, Url) for each in inputs])
        remote = load(".io.remote.batch:RemoteFiles")(list(map(inputs.__getitem__, files.tolist())))
        self._add_store(files, remote, remote.sizes)
        self.errors[files], self.paths = remote.errors, inputs
        self.names = [redact(each) if isinstance(each, str) else each.name for each in inputs]
        return files

    def __len__(self) -> int:
        return len(self.names)

    def hold(self, files: Indices, contents: Any) -> None:
        """From now on, read these files from an `ib.Slices` or a list of bytes."""
        sizes = contents.lengths if isinstance(contents, ib.Slices) else list(map(len, contents))
        self._add_store(files, contents, sizes)
        self.is_on_disk[files] = False

    def _add_store(self, files: Indices, store: Any, sizes: Any) -> None:
        self._store_of[files], self._row_of[files] = len(self._stores), np.arange(len(files))
        self.sizes[files] = sizes
        self._stores.append(store)

    def _only_store(self, files: Indices) -> Any:
        numbers = self._store_of[files]
        return self._stores[numbers[0]] if len(files) and (numbers == numbers[0]).all() else None

    def are_packed(self, files: Indices) -> bool:
        """Whether these files lie in one buffer, so that `read` copies nothing."""
        store = self._only_store(files)
        return isinstance(store, ib.Slices) or (isinstance(store, list) and len(store) == 1)

    def held(self, files: Indices) -> list[tuple[Indices, Any]]:
        """Some files that are in memory, in groups, each with its contents as a ragged array."""
        groups = ((self._stores[number], files[at]) for number, at in groups_of(self._store_of[files]))
        return [(members, take(store, self._row_of[members])) for store, members in groups]

    def read(self, files: Indices, offsets: Any, lengths: Indices, device: str = "cpu") -> ib.Slices:
        """Read a range of each file, which must lie in it. Any new buffer is one that `device` can upload."""
        if self.are_packed(files):
            store, rows = self._only_store(files), self._row_of[files]
            buffer, starts = (
                (store[0], rows) if isinstance(store, list) else (store.buffer, store.starts[rows])
            )
            return ib.Slices(buffer, starts + offsets, lengths)
        out, starts = new_buffer(int(lengths.sum()), device), starts_of(lengths)
        self.read_into(out, starts, files, np.broadcast_to(offsets, len(files)), lengths)
        return ib.Slices(out, starts, lengths)

    def read_heads(self, files: Indices, lengths: Indices) -> tuple[Indices, ib.Slices]:
        """Read the starts of some files on disk. Gives those that can be read; the others get `errors`."""
        out, starts = new_buffer(int(lengths.sum())), starts_of(lengths)
        errors = np.zeros(len(files), np.int64)
        for number, at in groups_of(self._store_of[files]):
            errors[at] = self._stores[number].read_into(
                out, starts[at], self._row_of[files[at]], 0, lengths[at]
            )
        for file in files[errors == errno.ESTALE].tolist():
            raise read_error(errno.ESTALE, str(self.names[file]))
        self.errors[files], is_read = errors, errors == 0
        return files[is_read], ib.Slices(out, starts[is_read], lengths[is_read])

    def read_into(
        self, out: ib.Array, starts: Indices, files: Indices, offsets: Indices, lengths: Indices
    ) -> None:
        """Read a range of each file, which must lie in it, to its start in a flat array of bytes."""
        for number, at in groups_of(self._store_of[files]):
            store, ranges = self._stores[number], (self._row_of[files[at]], offsets[at], lengths[at])
            if isinstance(store, list | ib.Slices):
                copy_ranges(out, starts[at], store, *ranges)
            elif (errors := store.read_into(out, starts[at], *ranges)).any():
                first = np.flatnonzero(errors)[0]
                raise read_error(errors[first], store.names[ranges[0][first]])

    def source(self, file: int) -> ByteSource:
        """One file, for code that reads it bit by bit."""
        store, row = self._stores[self._store_of[file]], self._row_of[file]
        if isinstance(store, list | ib.Slices):
            return _BufferSource(store[row], self.names[file])
        if isinstance(store, ib.Files):
            size, time, inode = store.versions[row].tolist()
            return PathSource(store.names[row], (size, time, inode % (1 << 64)))
        remote: ByteSource = store.source(row)
        return remote


class _BufferSource(MemorySource):
    """A file that is `bytes` or a flat array of them."""

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.data[offset : offset + length])


def not_dicom(contents: FileType, name: str | None) -> DecodeError:
    """The error for a file of another type."""
    if contents is FileType.EMPTY:
        return DecodeError("truncated", "the input is empty", 0, name)
    if contents is FileType.UNKNOWN:
        return DecodeError("unsupported", "this is not a DICOM file", 0, name)
    return DecodeError("unsupported", f"{describe_mistake(contents)}; it is not DICOM", 0, name)


def _held_among(inputs: Sequence[Any]) -> dict[int, HeldFile]:
    return {file: each for file, each in enumerate(inputs) if isinstance(each, HeldFile)}


def new_buffer(size: int, device: str = "cpu") -> ib.Array:
    """Host memory for at least so many bytes, from which a device can upload."""
    ib.Event(device)  # Pinned memory belongs to a GPU's context, which this creates.
    buffer = staging_buffer(padded_size(size), device if size <= _MAX_PINNED_BYTES else "cpu")
    buffer[size:] = 0
    return buffer


def copy_ranges(
    out: ib.Array, starts: Indices, items: Any, rows: Indices, offsets: Indices, lengths: Indices
) -> None:
    """Copy a range of each of some rows of a ragged array to its start in a flat array of bytes."""
    ranges = np.stack([starts, rows, offsets, lengths], axis=1)
    if len(ranges) > _MAX_SLICED_RANGES:
        _copy_ranges.forall(len(ranges))(out, items, ranges)
        return
    for start, row, offset, length in ranges.tolist():
        out[start : start + length] = np.frombuffer(items[row], np.uint8, length, offset)


@ib.kernel
def _copy_ranges(out: ib.Array, items: ib.Ragged, ranges: ib.Array) -> None:
    start, row, offset, length = tuple(ranges[ib.global_id(), k] for k in range(4))
    source, target = items[row][offset : offset + length], out[start : start + length]
    for at in range(length):
        target[at] = source[at]
