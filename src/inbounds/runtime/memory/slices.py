"""`ib.Slices`: a ragged array whose items are ranges of one buffer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from inbounds.ir.nodes import SMALL
from inbounds.runtime.backends import HOST
from inbounds.runtime.device import registry
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.ragged import BYTES_SPECS, Pack, RaggedItems, Words


def as_column(name: str, values: Any, count: int | None = None) -> Words:
    """Returns a copy of some integers, none of them negative. With `count`, one number stands for so many."""
    given = np.asarray(values)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"{name} must be integers, not {given.dtype}")
    if given.shape not in ([(given.size,)] if count is None else [(), (count,)]):
        expected = "one axis" if count is None else f"a number for each of {count} items"
        raise ValueError(f"{name} must have {expected}, but has the shape {given.shape}")
    column = np.empty(given.size if count is None else count, np.int64)
    column[:] = given
    if column.min(initial=0) < 0:
        raise ValueError(f"{name} must be from 0 to 2**63 - 1")
    return column


def verify_ranges(starts: Words, lengths: Words, size: int) -> None:
    """Raises ValueError unless each range lies in a buffer of this size."""
    if (is_outside := ((starts | lengths) < 0) | (starts > size - lengths)).any():
        at = is_outside.argmax()
        raise ValueError(f"range {at}, {lengths[at]:,} bytes at {starts[at]:,}, is outside {size:,} bytes")


class Slices(Pack):
    """A read-only ragged array for CPU kernels, whose item `i` is `buffer[starts[i]:][:lengths[i]]`.

    `buffer` is `bytes` or any other contiguous host buffer, and is not copied. The items may overlap.
    """

    buffer: np.ndarray[Any, np.dtype[np.uint8]]
    starts: Words
    lengths: Words

    def __init__(self, buffer: Any, starts: Any, lengths: Any) -> None:
        if not (isinstance(buffer, np.ndarray) and buffer.dtype == np.uint8 and buffer.strides == (1,)):
            buffer = np.frombuffer(memoryview(buffer), np.uint8)
        self.buffer = self._data = buffer.view(np.ndarray)
        self.buffer.flags.writeable = False
        self.starts, self._dtype = as_column("starts", starts), self.buffer.dtype
        self.lengths = as_column("lengths", lengths, len(self.starts))
        verify_ranges(self.starts, self.lengths, len(self.buffer))
        self.starts.flags.writeable = self.lengths.flags.writeable = False
        whole, count = describe(self.buffer), len(self.starts)
        rows, spans = np.empty((count, 3), np.int64), np.empty((count, 2), np.int64)
        rows[:, 0] = spans[:, 0] = addresses = self.starts + whole.address
        rows[:, 1], rows[:, 2], spans[:, 1] = self.lengths, 1, addresses + self.lengths
        spec = BYTES_SPECS[int(self.lengths.max(initial=0)) <= SMALL]
        unwritable = "items are read-only"
        self._snapshot = RaggedItems(spec, HOST, rows, spans, unwritable, [whole], dtype=self._dtype)

    @property
    def _items(self) -> RaggedItems:  # type: ignore[override]
        describe(self._data)  # This verifies that the buffer's owner still has the memory.
        return self._snapshot

    @property
    def is_pinned(self) -> bool:
        """Whether the buffer is from `ib.pinned`, or is a part of such an array."""
        gpus = (device for backend in registry.ACCELERATORS for device in backend.devices_in_use())
        return any(gpu.is_pinned(address_of(self._data)) for gpu in gpus)

    def take(self, indices: Any) -> Slices:
        """Returns the items that an array of indices, a mask or a slice selects, in the same buffer."""
        return Slices(self.buffer, self.starts[indices], self.lengths[indices])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(index)
        return self.buffer[self.starts[index] :][: self.lengths[index]]

    def __iter__(self) -> Iterator[Any]:
        ranges = map(slice, self.starts.tolist(), (self.starts + self.lengths).tolist())
        return map(self.buffer.__getitem__, ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        # The rest of the buffer may hold anything, such as the files of an earlier call.
        return Slices, (b"".join(self), self.lengths.cumsum() - self.lengths, self.lengths)

    def __repr__(self) -> str:
        return f"<ib.Slices: {len(self)} ranges of {len(self.buffer):,} bytes>"
