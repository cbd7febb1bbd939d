"""Finds where the chunks that a selection touches are stored, through the indices of any shards."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.image.io.files import FileChangedError
from inbounds.plugins.zarr.layout import Layout, Sharding
from inbounds.plugins.zarr.metadata import Metadata
from inbounds.plugins.zarr.objects import MISSING, UNKNOWN, Objects, Store
from inbounds.plugins.zarr.selection import Selection, Shape
from inbounds.plugins.zarr.stages import CHECKSUM_BYTES, refuse_any

_MAX_CHUNKS, _MAX_INDEX_BYTES = 1 << 16, 64 << 20
"""So many chunks are located at a time, and so many bytes of indices are held."""
_MAX_OFFSET = 1 << 60
_ABSENT = -1  # Both numbers of an index entry have all bits set.


class Locations(NamedTuple):
    """Where some chunks or shards are stored."""

    objects: Objects
    indices: ib.Array
    """The object that holds each."""
    offsets: ib.Array
    lengths: ib.Array
    """The length of each, or `MISSING`. That of a whole object may be `UNKNOWN`."""
    corners: ib.Array
    """The coordinates in the array at which each starts."""
    are_whole: bool
    """If true, each is all of its object."""

    def take(self, members: ib.Array | slice) -> "Locations":
        indices, offsets, lengths, corners = (column[members] for column in self[1:5])
        return Locations(self.objects, indices, offsets, lengths, corners, self.are_whole)

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Replace the `index` of a DecodeError in the block by its object's name and its chunk's place."""
        try:
            yield
        except DecodeError as error:
            if error.index is None:
                raise
            name, cause, offset = self.objects.names[self.indices[error.index]], error.cause, error.offset
            if not self.are_whole:
                cause = f"the chunk at {tuple(self.corners[error.index].tolist())}: {cause}"
                offset = None if offset is None else offset + int(self.offsets[error.index])
            raise DecodeError(error.kind, cause, offset, name) from None

    def changed(self, is_changed: ib.Array) -> FileChangedError:
        return FileChangedError(self.objects.names[self.indices[is_changed.argmax()]])


def locate(store: Store, metadata: Metadata, layout: Layout, selection: Selection) -> Iterator[Locations]:
    """Yield the locations of the touched chunks, a bounded number at a time and in their stored order."""
    origin, most = np.zeros((1, len(metadata.shape)), np.int64), _most_for(layout.shardings)
    most = min(most, store.max_shards) if layout.shardings else most
    for _, corners in selection.cells(origin, metadata.shape, metadata.chunks, most):
        columns = (corners // np.array(metadata.chunks, np.int64)).T.tolist()
        objects = store.objects(
            list(map(metadata.key_format.format, *columns)) if columns else [metadata.key_format]
        )
        indices, objects.are_shards = np.arange(len(corners)), bool(layout.shardings)
        found = Locations(objects, indices, np.zeros_like(indices), objects.sizes.copy(), corners, True)
        yield from _within(found, layout.shardings, selection, metadata.chunks)


def _most_for(shardings: list[Sharding]) -> int:
    return (
        min(max(_MAX_INDEX_BYTES // shardings[0].index_bytes, 1), _MAX_CHUNKS) if shardings else _MAX_CHUNKS
    )


def _within(
    shards: Locations, shardings: list[Sharding], selection: Selection, shape: Shape
) -> Iterator[Locations]:
    if not shardings:
        yield shards
        return
    sharding, *inner = shardings
    with shards.named_in_errors():
        rows, entries = _read_indices(shards, sharding)
    for owners, corners in selection.cells(shards.corners, shape, sharding.inner, _most_for(inner)):
        own, is_stored = shards.take(owners), rows[owners] >= 0
        numbers = (corners - own.corners) // np.array(sharding.inner, np.int64) @ sharding.entry_strides
        pairs = np.full((len(owners), 2), _ABSENT)
        pairs[is_stored] = entries[rows[owners[is_stored]], numbers[is_stored]]
        (offsets, lengths), is_stored = pairs.T, (pairs != _ABSENT).any(axis=1)
        room = own.objects.sizes[own.indices] if own.are_whole else own.lengths
        room = np.where(room == UNKNOWN, _MAX_OFFSET, room)
        is_bad = is_stored & ((offsets < 0) | (lengths <= 0) | (lengths > room) | (offsets > room - lengths))
        offsets, lengths = own.offsets + offsets * is_stored, np.where(is_stored, lengths, MISSING)
        chunks = Locations(own.objects, own.indices, offsets, lengths, corners, False)
        with chunks.named_in_errors():
            refuse_any(
                is_bad, "damaged", lambda _: "its entry in the index is empty, or lies outside the shard"
            )
        yield from _within(chunks.take(np.lexsort((offsets, own.indices))), inner, selection, sharding.inner)


def _read_indices(shards: Locations, sharding: Sharding) -> tuple[ib.Array, ib.Array]:
    """Return each shard's row in a table of (offset, length) pairs, or -1 if it is missing, and the table."""
    size, is_stored = sharding.index_bytes, shards.lengths != MISSING
    is_short = (shards.lengths >= 0) & (shards.lengths < size)
    short = f"the shard is shorter than its index of {size:,} bytes"
    refuse_any(is_short, "truncated", lambda _: short)
    rows, shape = np.full(len(is_stored), -1), (-1, math.prod(sharding.shard) // math.prod(sharding.inner), 2)
    if not is_stored.any():
        return rows, np.empty((0, 1, 2), np.int64)
    own = shards.take(is_stored)
    ends = np.zeros_like(own.offsets) if own.are_whole else own.offsets + own.lengths
    offsets = own.offsets if sharding.is_index_at_start else ends - size
    is_found, indices = own.objects.read_ranges(own.indices, offsets, np.full_like(offsets, size), "cpu")
    if not (own.are_whole or is_found.all()):
        raise own.changed(~is_found)
    members = is_stored.nonzero()[0][is_found]
    rows[members], is_short[members] = np.arange(len(members)), indices.lengths < size
    refuse_any(is_short, "truncated", lambda _: short)
    table = np.frombuffer(b"".join(indices), np.uint8).reshape(-1, size)
    if sharding.has_checksum:
        table, stated = table[:, :-CHECKSUM_BYTES], table[:, -CHECKSUM_BYTES:].view("<u4")[:, 0]
        is_wrong = np.zeros_like(is_short)
        is_wrong[members] = stated != list(map(google_crc32c.value, map(np.ndarray.tobytes, table)))
        refuse_any(is_wrong, "damaged", lambda _: "the CRC-32C of the shard's index is wrong")
    return rows, table.view(sharding.entry_type).reshape(shape)
