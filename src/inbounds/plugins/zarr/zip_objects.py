"""The objects of an array in a local ZIP file."""

import contextlib
import errno
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.plugins.zarr.objects import DOCUMENTS, MISSING, Fetched, Objects, Store, joined

_MAX_SIZE = 1 << 60
_ENTRY_SIGNATURE = b"PK\1\2"


class ZipFolder(Store):
    def __init__(self, archive: Path, folder: tuple[str, ...]) -> None:
        self.name, self._prefix = str(archive.joinpath(*folder)), "".join(f"{each}/" for each in folder)
        with _reporting_damage(str(archive)):
            self._file = zipfile.ZipFile(archive)
        self._members = {member.filename: member for member in self._file.infolist()}
        self._is_checked = False

    def objects(self, keys: list[str]) -> Objects:
        members = [self._members.get(self._prefix + key) for key in keys]
        if not (self._is_checked or all(members) or keys[0] in DOCUMENTS):
            self._check_listing()
        return _ZipMembers(self._file, members, [f"{self.name}/{key}" for key in keys])

    def _check_listing(self) -> None:
        """A chunk that a damaged central directory hides must not pass for one that was never written."""
        with _reporting_damage(self.name):
            for member in self._file.infolist():
                self._file.open(member).close()  # This compares its name with that in its own header.
                if _ENTRY_SIGNATURE in member.extra + member.comment:
                    raise zipfile.BadZipFile("an entry of its directory runs into the next")
        self._is_checked = True

    def children(self) -> set[str]:
        keys = (name.removeprefix(self._prefix) for name in self._members if name.startswith(self._prefix))
        return {child for child, _, key in (each.partition("/") for each in keys) if key in DOCUMENTS}

    def close(self) -> None:
        self._file.close()


class _ZipMembers(Objects):
    def __init__(
        self, file: zipfile.ZipFile, members: list[zipfile.ZipInfo | None], names: list[str]
    ) -> None:
        self.names, self._file, self._members = names, file, members
        self.sizes = np.array([min(each.file_size, _MAX_SIZE) if each else MISSING for each in members])

    def read_ranges(self, indices: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> Fetched:
        offsets, parts = np.where(offsets < 0, np.maximum(self.sizes[indices] + offsets, 0), offsets), []
        rows = np.column_stack([indices, offsets, lengths]).tolist()
        for index, ranges in itertools.groupby(rows, lambda row: row[0]):
            if member := self._members[index]:
                with _reporting_damage(self.names[index]), self._file.open(member) as file:
                    for _, offset, length in ranges:
                        file.seek(offset)
                        parts.append(file.read(length))
        buffer, starts = joined(parts, device)
        return Fetched(self.sizes[indices] != MISSING, ib.Slices(buffer, starts, list(map(len, parts))))


@contextlib.contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile and its decompressors raise errors of many classes for damage.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise DecodeError("damaged", f"the ZIP file cannot be read: {error!s:.200}", None, name) from None
