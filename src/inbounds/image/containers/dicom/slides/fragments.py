"""Finds the frames of encapsulated pixel data (PS3.5 A.4), and reads them without their items' headers."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.streams import Streams, lengths_of
from inbounds.image.containers.dicom.columns import Indices, starts_of
from inbounds.image.containers.dicom.elements import (
    ITEM,
    ITEM_TAG,
    LONG_HEADER,
    SHORT_HEADER,
    read_element,
)
from inbounds.image.containers.dicom.items import follow_chain
from inbounds.image.containers.dicom.slides.sources import DerivedSource
from inbounds.image.containers.dicom.source import new_buffer
from inbounds.image.io.source import ByteSource

_EXTENDED_OFFSETS = b"\xe0\x7f\x01\x00"
_TOTAL_LENGTH_BYTES = LONG_HEADER + 8  # Encapsulated Pixel Data Value Total Length may follow the tables.
_MAX_OFFSET = 1 << 60


class FrameTable(NamedTuple):
    """Where a file's frames are."""

    bounds: Indices
    """The offset of each frame's first item, and then the end of the last. A cut file may lack some."""
    problem: str | None = None
    """Why it is not certain which frame is which."""


class EncapsulatedFrames:
    """The frames of one file. They are found on first use, since a reader seldom needs every level.

    An offset table is believed until a frame shows that it is wrong. Then, or without one, the chain of items
    is followed.
    """

    def __init__(self, source: ByteSource, start: int, count: int, has_signatures: bool) -> None:
        """`start` is the offset of the pixel data's value, and `count` the declared number of frames."""
        self.source, self._start, self._count, self._has_signatures = source, start, count, has_signatures

    @property
    def problem(self) -> str | None:
        return self._table.problem

    def locate(self, frames: Indices) -> tuple[ByteSource, Indices, Indices]:
        """Give a source and the frames' ranges in it. Those that a cut file lacks start at its end."""
        bounds = self._table.bounds
        starts, ends = bounds.take(frames, mode="clip"), bounds.take(frames + 1, mode="clip")
        offsets = np.where(starts < ends, starts + SHORT_HEADER, self.source.size)
        return _FrameSource(self, bounds), offsets, np.maximum(ends - starts - SHORT_HEADER, 1)

    def read(self, frames: Indices, pinned: bool) -> Streams:
        """Read some frames, and join the fragments of each."""
        table = self._table
        starts, ends = table.bounds.take(frames, mode="clip"), table.bounds.take(frames + 1, mode="clip")
        items = self.source.read_ranges(starts, ends - starts, pinned)
        found, nowhere = np.zeros(len(frames), _Fragments.dtype), np.zeros(0, np.uint8)
        _join_fragments.forall(1)(found, nowhere, np.zeros(len(frames), np.int64), items, 1)
        if not found["are_whole"].all() and table is not self._followed and self._has_all(self._followed):
            self._table = self._followed
            return self.read(frames, pinned)
        if found["count"].max(initial=0) <= 1:
            return _without_headers(items)
        sizes = np.ascontiguousarray(found["size"])
        joined, places = new_buffer(int(sizes.sum())), starts_of(sizes)
        _join_fragments.forall(len(frames))(found, joined, places, items, len(frames))
        return ib.Slices(joined, places, sizes)

    def _has_all(self, table: FrameTable) -> bool:
        return len(table.bounds) > self._count and not table.problem

    @cached_property
    def _table(self) -> FrameTable:
        if (starts := self._listed_starts()) is None:
            return self._followed
        last = follow_chain(self.source, int(starts[-1]), 1)
        if len(last.starts):
            return FrameTable(np.append(starts, last.starts[-1] + last.sizes[-1]))
        # Either the file is cut short, or the table is wrong.
        if self._has_all(self._followed):
            return self._followed
        return FrameTable(np.append(starts, max(starts[-1], self.source.size)))

    def _listed_starts(self) -> Indices | None:
        """The starts of the frames by the Basic or the Extended Offset Table, if either is plausible."""
        if 2 * SHORT_HEADER * self._count > self.source.size:
            return None
        with self.source.opened() as source:
            if not (header := source.read(self._start, SHORT_HEADER)).startswith(ITEM):
                return None
            size = int.from_bytes(header[len(ITEM) :], "little")
            if size == 4 * self._count:
                listed = source.read(self._start + SHORT_HEADER, size)
                if len(listed) < size:
                    return None
                # Writers let the offsets of a file beyond 4 GiB wrap, which their differences do not show.
                steps = np.diff(np.frombuffer(listed, "<u4"), prepend=np.uint32(0))
                offsets = steps.cumsum(dtype=np.int64)
            elif extended := self._extended_table(source):
                offsets = np.minimum(np.frombuffer(extended, "<u8"), _MAX_OFFSET).astype(np.int64)
            else:
                return None
        is_plausible = not offsets[0] and (np.diff(offsets) > SHORT_HEADER).all()
        return self._start + SHORT_HEADER + size + offsets if is_plausible else None

    def _extended_table(self, source: ByteSource) -> bytes | None:
        """Read the Extended Offset Table. It and that of the lengths lie just before the pixel data."""
        size = 8 * self._count
        for between in (LONG_HEADER + size, LONG_HEADER + size + _TOTAL_LENGTH_BYTES):
            if (at := self._start - LONG_HEADER - between - size - LONG_HEADER) >= 0:
                header = source.read(at, LONG_HEADER)
                if header.startswith(_EXTENDED_OFFSETS) and int.from_bytes(header[-4:], "little") == size:
                    return source.read(at + LONG_HEADER, size)
        return None

    @cached_property
    def _followed(self) -> FrameTable:
        """The table that the items themselves give. A frame starts with its format's signature."""
        items = follow_chain(self.source, self._start, self._count)
        items = items.select(slice(int(not items.has_signature[:1].any()), None))  # This drops the table.
        if not len(items.starts):
            return FrameTable(np.array([self.source.size]), "its pixel data has no frame")
        starts, end = items.starts - SHORT_HEADER, int(items.starts[-1] + items.sizes[-1])
        is_cut = end + SHORT_HEADER > self.source.size
        signed = np.count_nonzero(items.has_signature)
        if self._has_signatures and (signed >= self._count or len(starts) != self._count):
            is_first = items.has_signature.copy()
            is_first[0] = True
            starts = starts[is_first]
        if len(starts) == self._count or (is_cut and len(starts) < self._count):
            return FrameTable(np.append(starts, end))
        problem = f"NumberOfFrames is {self._count:,}, but there are {len(starts):,}"
        return FrameTable(np.append(starts, end), problem)


class _FrameSource(DerivedSource):
    """A file in which each frame's bytes follow its first item's header, and are padded with zeros."""

    def __init__(self, frames: EncapsulatedFrames, bounds: Indices) -> None:
        super().__init__(frames.source)
        self._frames, self._bounds = frames, bounds
        self._last: tuple[int, bytes | None] = -1, None

    def read_ranges(self, offsets: ib.Array, lengths: ib.Array, pinned: bool = False) -> Streams:
        frames = self._bounds.searchsorted(offsets) - 1
        ends = self._bounds.take(frames + 1, mode="clip")
        is_whole = (offsets - SHORT_HEADER == self._bounds[frames]) & (offsets + lengths == ends)
        if np.count_nonzero(is_whole) == len(frames):
            return self._frames.read(frames, pinned)
        streams = list(self._frames.read(np.where(is_whole, frames, len(self._bounds)), pinned))
        for index in np.flatnonzero(~is_whole).tolist():
            streams[index] = self.read(int(offsets[index]), int(lengths[index]))
        self.check_unchanged()
        return streams

    def read(self, offset: int, length: int) -> bytes:
        """Read a part of a frame. Only one that has several fragments is read whole for that."""
        if (length := min(length, self.size - offset)) <= 0:
            return b""
        frame, last = int(self._bounds.searchsorted(offset)) - 1, self._last
        start, end = self._bounds.take([frame, frame + 1], mode="clip").tolist()
        if last[0] != frame:
            header = self.file.read(start, SHORT_HEADER)
            is_alone = int.from_bytes(header[len(ITEM) :], "little") == end - start - SHORT_HEADER
            joined = None if is_alone else bytes(self._frames.read(np.array([frame]), False)[0])
            last = self._last = frame, joined
        if last[1] is None:
            return self.file.read(offset, length)
        return last[1][offset - start - SHORT_HEADER :][:length].ljust(length, b"\0")


def _without_headers(items: Streams) -> Streams:
    if not isinstance(items, ib.Slices):
        return [item[SHORT_HEADER:] for item in items]
    skipped = np.minimum(lengths_of(items), SHORT_HEADER)
    return ib.Slices(items.buffer, items.starts + skipped, items.lengths - skipped)


@ib.struct
class _Fragments(Record):
    """The items of one frame."""

    count: int
    size: int
    are_whole: bool
    """Whether they end just where the frame does."""


@ib.kernel(checks="in_place", opt_level=1)
def _join_fragments(
    found: ib.Array, joined: ib.Array, places: ib.Array, frames: ib.Ragged, threads: int
) -> None:
    """Measure the fragments of each frame, and copy them to its place if `joined` has room.

    Measuring alone is quicker on one thread than waking others would be.
    """
    for index in range(ib.global_id(), len(frames), threads):
        frame, at, count, size = frames[index], 0, 0, 0
        while (item := read_element(frame, at, True, False)).tag == ITEM_TAG:
            fragment = frame[item.start : min(item.start + item.length, len(frame))]
            if places[index] + size + len(fragment) <= len(joined):
                target = joined[places[index] + size :][: len(fragment)]
                for k in range(len(fragment)):
                    target[k] = fragment[k]
            at, count, size = item.start + item.length, count + 1, size + len(fragment)
        found[index] = _Fragments(count, size, at == len(frame))
