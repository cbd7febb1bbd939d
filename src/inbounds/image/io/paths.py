"""Reads the files at many paths into one buffer, with no Python for each."""

import functools
import itertools
import os
from typing import Any

import numpy as np

import inbounds as ib

MAX_GROUP_BYTES = 256 << 20
"""About this much of a batch of paths is in memory at once. No more is pinned, since the pool keeps that."""

# Fewer paths, with fewer bytes, are quicker to read one by one.
_MIN_PATHS, _MIN_BYTES = 24, 8 << 20


def are_worth_batching(paths: list[Any], is_sparse: bool) -> bool:
    """Return whether to read these paths together. The first stands for the sizes of a few."""
    if len(paths) >= _MIN_PATHS:
        return True
    try:
        return not is_sparse and os.stat(paths[0]).st_size * len(paths) >= _MIN_BYTES
    except OSError:
        return False


class PathBatch:
    """The paths, or the URLs, among a batch's inputs. Those that are to be read whole are read together."""

    def __init__(self, files: Any) -> None:
        """`files` is an `ib.Files`, or for URLs a `RemoteFiles`."""
        self.files = files
        self._lengths = self.files.sizes.copy()

    def leave_out_large(self, most: int, signatures: tuple[bytes, ...], most_with_signature: int) -> None:
        """Leave out the files of more than `most` bytes. Those with one of the signatures may have more."""
        sizes = self.files.sizes
        is_left_out = sizes > most
        if signatures and (large := (is_left_out & (sizes <= most_with_signature)).nonzero()[0]).size:
            size = max(map(len, signatures))
            heads = heads_of(self.files.read(large, lengths=size)[0], size)
            for signature in signatures:
                is_left_out[large] &= (heads[:, : len(signature)] != list(signature)).any(axis=1)
        self._lengths[is_left_out] = 0

    def groups(self) -> list[slice]:
        """Divide the paths into runs of about equal bytes. Only its last file takes one past the limit."""
        total = int(self._lengths.sum())
        if total <= MAX_GROUP_BYTES:
            return [slice(0, len(self.files))]
        share = -(-total // -(-total // MAX_GROUP_BYTES))
        numbers = (self._lengths.cumsum() - self._lengths) // share
        bounds = [0, *(np.diff(numbers).nonzero()[0] + 1).tolist(), len(self.files)]
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def read(self, group: slice, device: str) -> ib.Slices:
        """Return an item for each path of a group. It is empty if the file is left out, or has failed."""
        lengths = self._lengths[group]
        pinned = lengths.sum() <= MAX_GROUP_BYTES and takes_pinned(device)
        contents: ib.Slices = self.files.read(np.arange(len(self.files))[group], 0, lengths, pinned)[0]
        return contents


@functools.cache
def takes_pinned(device: str) -> bool:
    """Return whether the device is a GPU. It is put to use, or `ib.pinned` would start to use the first."""
    ib.Event(device)
    return not ib.device_info(device).features.host_memory


def heads_of(files: ib.Slices, size: int) -> ib.Array:
    """Return a row with the first bytes of each item, which is padded with zeros."""
    heads, is_long = np.zeros((len(files), size), np.uint8), files.lengths >= size
    if is_long.any():  # NumPy moves items much faster than rows.
        windows = np.ndarray(len(files.buffer) - size + 1, f"V{size}", files.buffer, strides=(1,))
        heads.view(windows.dtype)[:, 0][is_long] = windows[files.starts[is_long]]
    for index in (~is_long & (files.lengths > 0)).nonzero()[0].tolist():
        heads[index, : files.lengths[index]] = files[index]
    return heads
