"""The sources through which a slide's files are read, and by which several of them look like one."""

import contextlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams, lengths_of
from inbounds.image.containers.dicom.columns import Indices, groups_of, starts_of
from inbounds.image.containers.dicom.source import Sources, copy_ranges, new_buffer
from inbounds.image.io.source import ByteSource

_REMOTE_THREADS = 16


class DerivedSource(ByteSource):
    """A view of a file's bytes, which only the reader of regions uses."""

    def __init__(self, file: ByteSource) -> None:
        self.file, self.name, self.is_remote = file, file.name, file.is_remote

    @property
    def size(self) -> int:
        return self.file.size

    def as_file(self) -> contextlib.AbstractContextManager[BinaryIO]:
        raise io.UnsupportedOperation("frames are read only in ranges")

    def check_unchanged(self) -> None:
        self.file.check_unchanged()


class JoinedSource(DerivedSource):
    """Some files end to end. A range ends with the file that it starts in."""

    def __init__(self, parts: Sequence[ByteSource]) -> None:
        super().__init__(parts[0])
        self._parts, self._sizes = parts, np.array([part.size for part in parts])
        self._starts = starts_of(self._sizes)

    @property
    def size(self) -> int:
        return int(self._sizes.sum())

    def place(self, part: int, offsets: Indices) -> Indices:
        """Convert the offsets in a part. Those beyond its end are beyond the end of the whole too."""
        start, size = int(self._starts[part]), int(self._sizes[part])
        return np.asarray(np.where(offsets < size, start + offsets, self.size + start))

    def origin(self, offset: int) -> tuple[str | None, int]:
        part = int(self._starts.searchsorted(offset % self.size, "right")) - 1
        return self._parts[part].origin(min(offset - int(self._starts[part]), int(self._sizes[part])))

    def read(self, offset: int, length: int) -> bytes:
        part = int(self._starts.searchsorted(offset, "right")) - 1
        return self._parts[part].read(offset - int(self._starts[part]), length)

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        groups = [
            (at, self._parts[part].read_ranges(offsets[at] - self._starts[part], lengths[at]))
            for part, at in groups_of(self._starts.searchsorted(offsets, "right") - 1)
        ]
        sizes = np.zeros(len(offsets), np.int64)
        for at, streams in groups:
            sizes[at] = lengths_of(streams)
        out, starts = new_buffer(int(sizes.sum())), starts_of(sizes)
        for at, streams in groups:
            copy_ranges(out, starts[at], streams, np.arange(len(at)), np.zeros_like(at), sizes[at])
        return ib.Slices(out, starts, sizes)

    def check_unchanged(self) -> None:
        for part in self._parts:
            part.check_unchanged()


class OpenSources(Sources):
    """Files that are read in ranges through their `ByteSource`s, since a level may have many gigabytes."""

    def __init__(self, files: Sequence[ByteSource]) -> None:
        super().__init__([each.name for each in files])
        self._files = files
        self.sizes[:], self.is_on_disk[:] = [each.size for each in files], True

    def source(self, file: int) -> ByteSource:
        return self._files[file] if self.is_on_disk[file] else super().source(file)

    def read_heads(self, files: Indices, lengths: Indices) -> tuple[Indices, ib.Slices]:
        out, starts = new_buffer(int(lengths.sum())), starts_of(lengths)

        def read(row: int) -> None:
            with self._files[files[row]].opened() as source:
                source.read_into(memoryview(out)[starts[row] :][: lengths[row]], 0)

        if len(files) > 1 and self._files[0].is_remote:
            with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
                list(pool.map(read, range(len(files))))
        else:
            list(map(read, range(len(files))))
        return files, ib.Slices(out, starts, lengths)

    def read_into(
        self, out: ib.Array, starts: Indices, files: Indices, offsets: Indices, lengths: Indices
    ) -> None:
        for file, at in groups_of(files):
            streams = self.source(file).read_ranges(offsets[at], lengths[at])
            copy_ranges(out, starts[at], streams, np.arange(len(at)), np.zeros_like(at), lengths[at])
