"""`ib.Files`: checks the ranges to read, and divides them into work for threads."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.runtime.device import scope
from inbounds.runtime.files import parallel
from inbounds.runtime.files.serial import SerialFiles
from inbounds.runtime.memory import arrays, torch_tensors
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.ragged import Words
from inbounds.runtime.memory.slices import Slices, as_column, verify_ranges
from inbounds.support.lazy import lazy

_MAX_SERIAL_ITEMS = 4  # So few are not worth loading native code for.
_VECTOR_BYTES = 16
_PIECE_BYTES = 2 << 20  # A longer range is split, so that threads share it and Ctrl-C need not wait for it.


class Files:
    """Regular files, given by paths or by open descriptors, whose ranges are read in parallel.

    Creating it finds each file's version, unless `versions` gives them, and keeps no file open. A file
    that fails raises nothing, but has an errno: `EISDIR` for a folder, `ESPIPE` for a pipe or a device,
    `ESTALE` if it no longer has that version when it is read, or else the system's own.
    """

    def __init__(self, paths: Iterable[Any], versions: Any = None) -> None:
        if isinstance(paths, str | bytes | os.PathLike):
            raise TypeError("`ib.Files` takes a list of paths, not a single one")
        names = tuple(paths)
        if (kinds := set(map(type, names))) not in ({str}, {int}):
            if not all(issubclass(kind, str | bytes | os.PathLike) for kind in kinds):
                found = " and ".join(sorted(kind.__name__ for kind in kinds))
                raise TypeError(f"`ib.Files` takes only paths, or only descriptors of type int, not {found}")
            names = tuple(map(os.fspath, names))
            if set(map(type, names)) != {str}:
                names = tuple(map(os.fsdecode, names))
        self._names, self._are_paths, self._serial = names, kinds != {int}, SerialFiles(names)
        self._versions, self._errors = np.zeros((len(names), 3), np.int64), np.zeros(len(names), np.int64)
        if versions is None:
            self._system_calls(len(names)).stat(self._versions, self._errors)
        else:
            self._versions[:] = np.reshape(versions, self._versions.shape)
        self._versions.flags.writeable = self._errors.flags.writeable = False

    def __len__(self) -> int:
        return len(self._names)

    @property
    def names(self) -> tuple[Any, ...]:
        """Each path as a string, or each descriptor."""
        return self._names

    @property
    def versions(self) -> Words:
        """A row for each file, with its size, its time of last write in nanoseconds, and its inode."""
        return self._versions

    @property
    def sizes(self) -> Words:
        """The size of each file in bytes, which is 0 if it has an error."""
        return self._versions[:, 0]

    @property
    def errors(self) -> Words:
        """The errno of each file whose version could not be found, and 0 for the others."""
        return self._errors

    def read(
        self, indices: Any = None, offsets: Any = 0, lengths: Any = None, pinned: bool = False
    ) -> tuple[Slices, Words]:
        """Reads ranges end to end into one new buffer. Returns them, and an errno or 0 for each.

        Range `k` is of the file `indices[k]`, and by default there is one of each file. `offsets` and
        `lengths` are numbers, or have one for each range. A range ends with its file at the latest, and is
        empty if it fails. The buffer is padded to a multiple of 16 bytes, and with `pinned` is from
        `ib.pinned`.
        """
        indices, offsets, lengths = self._clipped(indices, offsets, lengths)
        size = int(lengths.sum())
        buffer = (arrays.pinned if pinned else arrays.empty)(size + -size % _VECTOR_BYTES, np.uint8)
        buffer[size:] = 0
        starts = lengths.cumsum() - lengths
        errors = self._read(buffer, starts, indices, offsets, lengths)
        return Slices(buffer, starts, np.where(errors, 0, lengths)), errors

    def read_into(
        self, out: Any, starts: Any, indices: Any = None, offsets: Any = 0, lengths: Any = None
    ) -> Words:
        """Does `read` into a contiguous host array, at the byte offsets `starts`, and returns the errors.

        If a range does not fit, that is a ValueError, and nothing is read.
        """
        indices, offsets, lengths = self._clipped(indices, offsets, lengths)
        return self._read(out, as_column("starts", starts, len(indices)), indices, offsets, lengths)

    @lazy
    def _native(self) -> parallel.NativeFiles:
        return parallel.NativeFiles(self.names)

    def _system_calls(self, items: int) -> parallel.NativeFiles | SerialFiles:
        return self._native if parallel.IS_AVAILABLE and items > _MAX_SERIAL_ITEMS else self._serial

    def _clipped(self, indices: Any, offsets: Any, lengths: Any) -> tuple[Words, Words, Words]:
        indices = np.arange(len(self)) if indices is None else as_column("indices", indices)
        if indices.max(initial=-1) >= len(self):
            raise IndexError(f"there is no file {indices.max()} among {len(self)}")
        sizes = self.sizes[indices]
        offsets = np.minimum(as_column("offsets", offsets, len(indices)), sizes)
        rest = sizes - offsets
        lengths = rest if lengths is None else np.minimum(as_column("lengths", lengths, len(indices)), rest)
        return indices, offsets, lengths

    def _read(self, out: Any, starts: Words, indices: Words, offsets: Words, lengths: Words) -> Words:
        scope.refuse_in_graph("read files")
        target = describe(out)
        if not (target.device.features.host_memory and target.is_dense):
            raise ValueError("out must be a contiguous array in host memory")
        if reason := target.why_unwritable():
            raise ValueError(f"out {reason}")
        verify_ranges(starts, lengths, target.nbytes)
        torch_tensors.mark_written([] if target.tensor is None else [target.tensor])

        errors, versions = self._errors.copy(), self._versions
        ranges = np.stack([indices, offsets, lengths, starts + target.address], axis=1)
        ranges = _split(_merged(ranges[errors[indices] == 0] if errors.any() else ranges))
        self._system_calls(len(ranges)).read(versions, errors, ranges)
        if errors.any() and self._are_paths:
            # One thread needs one descriptor, which the process may still have.
            is_retried = np.isin(errors, (errno.EMFILE, errno.ENFILE))
            errors[is_retried] = 0
            self._serial.read(versions, errors, ranges[is_retried[ranges[:, 0]]])
            is_replaced = np.isin(errors, (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ESPIPE))
            errors[is_replaced & (self.errors == 0)] = errno.ESTALE
        return errors[indices]


def _merged(ranges: Words) -> Words:
    """Joins rows of (file, offset, length, address) that follow each other in the file and in memory."""
    files, offsets, lengths, addresses = ranges.T
    continues = files[1:] == files[:-1]
    if not continues.any():
        return ranges
    continues &= (np.diff(offsets) == lengths[:-1]) & (np.diff(addresses) == lengths[:-1])
    firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
    merged = ranges[firsts]
    merged[:, 2] = np.add.reduceat(lengths, firsts)
    return merged


def _split(ranges: Words) -> Words:
    """Cuts each long row of (file, offset, length, address) into several."""
    if ranges[:, 2].max(initial=0) <= _PIECE_BYTES:
        return ranges
    counts = np.maximum(-(-ranges[:, 2] // _PIECE_BYTES), 1)
    pieces = ranges.repeat(counts, axis=0)
    skipped = (np.arange(len(pieces)) - (counts.cumsum() - counts).repeat(counts)) * _PIECE_BYTES
    pieces += skipped[:, None] * (0, 1, -1, 1)
    pieces[:, 2] = np.minimum(pieces[:, 2], _PIECE_BYTES)
    return pieces
