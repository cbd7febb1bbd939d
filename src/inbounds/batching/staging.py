"""Staging buffers, which the host fills and a device reads, and the copies between the two."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.features import features_of
from inbounds.batching.streams import Streams, lengths_of, take
from inbounds.kernels.concatenate import VECTOR_BYTES, concatenate_disjoint

_ALIGNMENT = 256
WORD_BYTES = 4
_ALL = slice(None)
_BYTE = np.dtype(np.uint8)
MAX_SPREAD = 1.25  # Uploading more gaps than this between streams costs more than copying the streams.


class BufferLayout:
    """Places several arrays in one buffer, so that they take one allocation and one upload."""

    def __init__(self, arrays: Iterable[tuple[int, np.dtype[Any]]]) -> None:
        """`arrays` gives the length and the type of each."""
        self.places, self.size = [], 0
        for count, dtype in arrays:
            self.places.append((self.size, count, dtype))
            self.size += count * dtype.itemsize + -count * dtype.itemsize % _ALIGNMENT

    def views(self, buffer: ib.Array, part: slice = _ALL) -> list[ib.Array]:
        """Return the arrays, or a part of them, as views of a buffer of `size` bytes on any device."""
        places = self.places[part]
        if isinstance(buffer, np.ndarray):
            return [np.ndarray(count, dtype, buffer, start) for start, count, dtype in places]
        return [buffer[start : start + count * dtype.itemsize].view(dtype) for start, count, dtype in places]


def padded_size(size: int) -> int:
    """Round up the size of a buffer of streams to whole vectors, so that a decoder can read it in place."""
    return size + -size % VECTOR_BYTES


def staging_buffer(size: int, device: str) -> ib.Array:
    """Allocate host memory for an upload to this device. It is pinned unless the device reads it in place."""
    return (ib.empty if features_of(device).host_memory else ib.pinned)(size, np.uint8, device)


def staged_in_place(
    streams: Streams, device: str, members: ib.Array | slice = _ALL
) -> tuple[ib.Array, ib.Array] | None:
    """Return the part of their buffer that holds some of the streams, and their offsets in it.

    That part serves as a `staging_buffer`. It consists of aligned words, but may end within one if it is to
    be uploaded, so send it `in_words`. If there is no such part, return None.
    """
    is_uploaded = not features_of(device).host_memory
    if not isinstance(streams, ib.Slices) or (is_uploaded and not streams.is_pinned):
        return None
    starts, lengths = streams.starts[members], streams.lengths[members]
    start, end = int(starts.min()), int((starts + lengths).max())
    start -= (streams.buffer.ctypes.data + start) % WORD_BYTES
    end += (start - end) % WORD_BYTES
    overhangs = start < 0 or (end > len(streams.buffer) and not is_uploaded)
    if overhangs or end - start > MAX_SPREAD * int(lengths.sum()):
        return None
    return streams.buffer[start:end], starts - start


def stage(streams: Streams, device: str, members: ib.Array | None = None) -> tuple[ib.Array, ib.Array]:
    """Return what `staged_in_place` does, after copying the streams to a new buffer if they need one."""
    if staged := staged_in_place(streams, device, _ALL if members is None else members):
        return staged
    streams = streams if members is None else take(streams, members)
    lengths = lengths_of(streams)
    starts = lengths.cumsum() - lengths
    buffer = staging_buffer(int(starts[-1] + lengths[-1] + WORD_BYTES - 1) & -WORD_BYTES, device)
    concatenate_disjoint(buffer, streams, starts)
    return buffer, starts


@dataclass(slots=True)
class Deferred:
    """Host arrays that go with an `Uploader`'s next upload."""

    arrays: Sequence[ib.Array]
    place: tuple[BufferLayout, ib.Array, slice] | None = None
    """The layout and the device's buffer of that upload, and which of its arrays these are."""

    def copies(self) -> list[ib.Array]:
        assert self.place
        layout, buffer, part = self.place
        views = zip(layout.views(buffer, part), self.arrays, strict=True)
        return [view if array.ndim == 1 else view.reshape(array.shape) for view, array in views]


class Uploader:
    """Queues copies to and from a device. It owns their host buffers, so it must live until they are done."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.host_memory = features_of(device).host_memory
        """If true, the device works in the host's memory, and nothing is copied."""
        self._staged: list[ib.Array] = []
        self._deferred: list[Deferred] = []

    def upload(self, array: ib.Array) -> ib.Array:
        """Return a copy on the device of any host array."""
        return self.upload_all(array)[0]

    def upload_all(self, *arrays: ib.Array) -> list[ib.Array]:
        """Return copies on the device of several host arrays. One upload takes them and the deferred ones."""
        self._deferred.append(own := Deferred(arrays))
        self._upload_deferred()
        return own.copies()

    def defer(self, *arrays: ib.Array) -> Deferred:
        """Let some host arrays go with the next upload, since an upload costs far more than a small table.

        They are read only then. With `host_memory`, kernels work on them in place.
        """
        deferred = Deferred(arrays)
        if not self.host_memory:
            self._deferred.append(deferred)
        return deferred

    def resolve(self, deferred: Deferred) -> Sequence[ib.Array]:
        """Return the device's copies of deferred arrays, and upload them now if nothing has taken them."""
        if self.host_memory:
            return deferred.arrays
        if not deferred.place:
            self._upload_deferred()
        return deferred.copies()

    def _upload_deferred(self) -> None:
        groups, self._deferred = self._deferred, []
        arrays = [array for group in groups for array in group.arrays]
        layout = BufferLayout([(array.size, array.dtype) for array in arrays])
        buffer = staging_buffer(layout.size, self.device)
        as_bytes = buffer.data
        for array, (start, count, _) in zip(arrays, layout.places, strict=True):
            if count:  # Copying as bytes is quicker: NumPy copies records field by field.
                as_bytes[start : start + array.nbytes] = array.ravel().view(_BYTE).data
        copy, end = self.send(buffer), 0
        for group in groups:
            group.place = layout, copy, slice(end, end := end + len(group.arrays))

    def send(self, buffer: ib.Array, in_words: bool = False) -> ib.Array:
        """Return a copy on the device of a `staging_buffer`, or with `host_memory` the buffer itself.

        With `in_words`, the copy is padded to whole words.
        """
        if self.host_memory:
            return buffer
        self._staged.append(buffer)
        padding = -len(buffer) % WORD_BYTES if in_words else 0
        copy = ib.empty(len(buffer) + padding, np.uint8, self.device)
        ib.copy(copy[: len(buffer)] if padding else copy, buffer, wait=False)
        return copy

    def fetch(self, array: ib.Array) -> ib.Array:
        """Return a host array that has a device array's values once the stream has reached this point."""
        if self.host_memory:
            return array
        self._staged.append(copy := ib.pinned(array.shape, array.dtype, self.device))
        ib.copy(copy, array, wait=False)
        return copy
