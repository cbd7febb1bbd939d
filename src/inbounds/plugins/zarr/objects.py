"""The interface to some keys of a store, and its implementation for a local folder."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.staging import padded_size, staging_buffer
from inbounds.image.io.files import read_error
from inbounds.kernels.concatenate import concatenate_disjoint

DOCUMENTS = "zarr.json", ".zarray", ".zgroup"
UNKNOWN, MISSING = -1, -2
_MISSING_ERRNOS = errno.ENOENT, errno.ENOTDIR, errno.EISDIR


class Fetched(NamedTuple):
    """The ranges that a read gave. A range ends with its object at the latest."""

    is_found: ib.Array
    """For each range that was asked for, whether its object exists."""
    ranges: ib.Slices
    """The ranges whose objects exist, in a `staging_buffer`."""


def joined(parts: list[Any], device: str) -> tuple[ib.Array, ib.Array]:
    """Return a staging buffer with some runs of bytes, and where each starts."""
    ends = np.cumsum([0, *map(len, parts)])
    buffer = staging_buffer(padded_size(int(ends[-1])), device)
    concatenate_disjoint(
        buffer, [np.frombuffer(memoryview(part).toreadonly(), np.uint8) for part in parts], ends[:-1]
    )
    return buffer, ends[:-1]


class Objects(ABC):
    """The objects at some keys. Reads give their indices in ascending order."""

    names: Sequence[str]
    """What messages call each object. They hold no secret."""
    sizes: ib.Array
    """Each object's size in bytes, or `UNKNOWN` or `MISSING`. A read may make more of them known."""
    learns_sizes = True
    """If true, an object's size is known once a range of it has been read."""
    are_shards = False
    """If true, an object is read more than once, and a change between the reads is a FileChangedError."""

    def read_whole(self, indices: ib.Array, most: int, device: str) -> Fetched:
        """Read whole objects. Of one that has more than `most` bytes, at least one byte more is given."""
        return self.read_ranges(indices, np.zeros_like(indices), np.full_like(indices, most + 1), device)

    @abstractmethod
    def read_ranges(self, indices: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> Fetched:
        """Read ranges that are not empty. A negative offset counts from the end."""


class Store(ABC):
    """The place of an array."""

    name: str
    """What messages call the array. It holds no secret."""
    max_shards = 1 << 16
    """How many shards may be in use at once."""
    group_bytes, group_chunks = 120 << 20, 1 << 16
    """The most that is read in one go. The pool of pinned memory rounds up to a power of two."""
    cpu_rounds = 1
    """A group on the CPU has work for each thread so many times. A small one stays in the caches."""

    @abstractmethod
    def objects(self, keys: list[str]) -> Objects:
        """Return the objects at these keys, which are relative to the array."""

    def children(self) -> set[str]:
        """Return the names of the arrays and groups directly below this place, if it is quick to list."""
        return set()

    def close(self) -> None:  # noqa: B027
        """Close whatever the store has opened."""


class LocalFolder(Store):
    def __init__(self, path: str) -> None:
        self.name = path

    def objects(self, keys: list[str]) -> Objects:
        return _LocalFiles(list(map(os.path.join(self.name, "").__add__, keys)))

    def children(self) -> set[str]:
        return {each.parent.name for key in DOCUMENTS for each in Path(self.name).glob(f"*/{key}")}


class _LocalFiles(Objects):
    def __init__(self, paths: list[str]) -> None:
        self.names, self._files = paths, ib.Files(paths)
        is_missing = np.isin(self._files.errors, _MISSING_ERRNOS)
        self._raise_any(np.arange(len(paths)), self._files.errors * ~is_missing)
        self.sizes = np.where(is_missing, MISSING, self._files.sizes)

    def read_ranges(self, indices: ib.Array, offsets: ib.Array, lengths: ib.Array, device: str) -> Fetched:
        is_found = self.sizes[indices] != MISSING
        offsets = np.where(offsets < 0, np.maximum(self.sizes[indices] + offsets, 0), offsets)
        indices, pinned = indices[is_found], not features_of(device).host_memory
        ranges, errors = self._files.read(indices, offsets[is_found], lengths[is_found], pinned)
        self._raise_any(indices, errors)
        return Fetched(is_found, ranges)

    def _raise_any(self, indices: ib.Array, errors: ib.Array) -> None:
        for at in errors.nonzero()[0][:1].tolist():
            raise read_error(errors[at], self.names[indices[at]])
