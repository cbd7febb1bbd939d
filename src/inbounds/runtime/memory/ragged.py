"""Ragged arrays: lists of arrays that are passed to a kernel as one argument."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.frontend.specs import MAX_RANK, ArraySpec
from inbounds.ir.nodes import SMALL
from inbounds.ir.types import Scalar, element_for, i32, u8
from inbounds.runtime.backends import HOST
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import Device
from inbounds.runtime.memory.buffers import describe
from inbounds.support.errors import LaunchError

Words = np.ndarray[Any, np.dtype[np.int64]]

# CPython keeps the data of a `bytes` at a fixed distance from the object, which saves a call per item.
_PROBE = b"probe"
_BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_PROBE), ctypes.c_void_p).value or 0) - id(_PROBE)
BYTES_SPECS = {small: ArraySpec(u8, 1, True, small) for small in (False, True)}
_plain_spec = functools.cache(ArraySpec)  # Making a frozen dataclass is slow.
_MIN_VECTORISED_ITEMS = 16  # From this many items, NumPy's loops are quicker than Python's.


def spec_of(buffer: Buffer) -> ArraySpec:
    """Returns an array's type for the compiler. Raises TypeError, with the cause, if it is unusable."""
    element, shape, strides = element_for(buffer.dtype), buffer.shape, buffer.strides
    if len(shape) > MAX_RANK:
        raise TypeError(f"it has {len(shape)} axes, and the limit is {MAX_RANK}")
    bits, largest = buffer.address, 0
    for extent, stride in zip(shape, strides, strict=True):
        bits |= stride if extent > 1 else 0
        largest = max(largest, extent, abs(stride))
    if bits % element.alignment and 0 not in shape:
        raise TypeError(
            f"it is misaligned: {element} needs multiples of {element.alignment} bytes; pass a copy"
        )
    unit = not shape or shape[-1] <= 1 or strides[-1] == element.itemsize
    return (_plain_spec if type(element) is Scalar else ArraySpec)(
        element, len(shape), unit, largest <= SMALL
    )


@dataclass(slots=True)
class RaggedItems:
    """A snapshot of a list of arrays."""

    spec: ArraySpec
    device: Device
    rows: Words  # Each item has a row with its address, shape and strides.
    known_spans: Words | None  # None for `bytes`, whose spans are seldom needed.
    unwritable: str | None  # The reason why a kernel may not write to the items.
    buffers: Sequence[Buffer]  # A launch must keep these buffers' owners alive, and follow their queues.
    owner: Any = None
    uploaded: Buffer | None = None  # The rows, if they are already in an accelerator's memory.
    dtype: np.dtype[Any] | None = None  # The dtype of a pack's items, since its only buffer is bytes.

    @property
    def spans(self) -> Words:
        """For each item, the address of its lowest byte and the address after its highest byte."""
        return self.rows[:, :2].cumsum(1) if self.known_spans is None else self.known_spans

    def arrays(self) -> list[Buffer]:
        """Returns a buffer for each item of a list that is in host memory."""
        if self.known_spans is None:
            return [describe(item) for item in self.owner]
        if self.dtype is None:
            return list(self.buffers)
        ndim, dtype, readonly = self.spec.ndim, self.dtype, bool(self.unwritable)
        return [
            Buffer(row[0], tuple(row[1 : 1 + ndim]), tuple(row[1 + ndim :]), dtype, readonly, self, HOST)
            for row in self.rows.tolist()
        ]


def snapshot(items: Sequence[Any]) -> RaggedItems:
    """Describes a list. Raises TypeError unless all its items are arrays of one dtype, rank and device."""
    if len(items) > i32.max:
        raise TypeError(f"a list has at most {i32.max:,} items")
    items = tuple(items)
    if set(map(type, items)) <= {bytes}:
        rows, spec = _rows_of_bytes(items)
        return RaggedItems(spec, HOST, rows, None, "item 0 is read-only" if items else None, (), items)
    buffers = _describe_items(items)
    first, ndim = buffers[0], len(buffers[0].shape)
    words: list[int] = []
    for buffer in buffers:
        words.append(buffer.address)
        words += buffer.shape
        words += buffer.strides
    rows = np.array(words, np.int64).reshape(len(buffers), -1)
    if first.dtype == np.uint8 and all(buffer.strides == (1,) and buffer.shape[0] for buffer in buffers):
        return _of_flat_bytes(buffers, rows)
    addresses, shapes, strides = rows[:, 0], rows[:, 1 : 1 + ndim], rows[:, 1 + ndim :]
    steps, has_elements = np.where(shapes > 1, strides, 0), shapes.all(axis=1, keepdims=True)

    # The usual layouts are recognised for all items at once. Any other item is examined as a single array.
    spec, itemsize = _spec_of_item(0, first), first.dtype.itemsize
    for position in np.flatnonzero(
        (addresses | np.bitwise_or.reduce(steps, axis=1)) % spec.element.alignment
    ):
        _spec_of_item(position, buffers[position])
    is_dense = (strides[:, :-1] == strides[:, 1:] * shapes[:, 1:]).all(axis=1)
    is_unit = ((shapes[:, -1:] <= 1) | (strides[:, -1:] == itemsize)).all(axis=1)
    is_dense &= (strides[:, -1:] == itemsize).all(axis=1)
    maybe_unwritable = np.flatnonzero(~is_dense | [buffer.readonly for buffer in buffers])
    reasons = (f"item {at} {reason}" for at in maybe_unwritable if (reason := buffers[at].why_unwritable()))

    reaches = steps * (shapes - 1)
    low, high = np.minimum(reaches, 0).sum(axis=1), np.maximum(reaches, 0).sum(axis=1) + itemsize
    spans = np.stack([addresses + low, addresses + high], axis=1) * has_elements
    is_small = bool(abs(rows[:, 1:]).view(np.uint64).max(initial=0) <= SMALL)  # `abs(-2**63)` is negative.
    spec = dataclasses.replace(spec, unit_stride=bool(is_unit.all()), small=is_small)
    return RaggedItems(spec, first.device, rows, spans, next(reasons, None), buffers)


def _of_flat_bytes(buffers: list[Buffer], rows: Words) -> RaggedItems:
    """Contiguous bytes are aligned and do not overlap themselves, so most of the work is needless."""
    spec = BYTES_SPECS[max(buffer.shape[0] for buffer in buffers) <= SMALL]
    reasons = (f"item {at} {each.why_unwritable()}" for at, each in enumerate(buffers) if each.readonly)
    return RaggedItems(spec, buffers[0].device, rows, rows[:, :2].cumsum(1), next(reasons, None), buffers)


def _rows_of_bytes(items: tuple[bytes, ...]) -> tuple[Words, ArraySpec]:
    count = len(items)
    if count < _MIN_VECTORISED_ITEMS:
        rows = np.array([(id(item) + _BYTES_OFFSET, len(item), 1) for item in items], np.int64).reshape(-1, 3)
        return rows, BYTES_SPECS[max(map(len, items), default=0) <= SMALL]
    rows, lengths = np.ones((count, 3), np.int64), np.fromiter(map(len, items), np.int64, count)
    # An array of objects holds their addresses, which are far quicker to read than a call of `id` for each.
    addresses = np.frombuffer(np.fromiter(items, object, count).tobytes(), np.int64)
    rows[:, 0], rows[:, 1] = addresses + _BYTES_OFFSET, lengths
    return rows, BYTES_SPECS[int(lengths.max()) <= SMALL]


def _spec_of_item(position: Any, buffer: Buffer) -> ArraySpec:
    try:
        return spec_of(buffer)
    except TypeError as error:
        raise TypeError(f"item {position}: {error}") from None


def _describe_items(items: Sequence[Any]) -> list[Buffer]:
    buffers: list[Buffer] = []
    try:
        buffers.extend(map(describe, items))
    except (TypeError, LaunchError) as error:
        raise type(error)(f"item {len(buffers)}: {error}") from None
    first = buffers[0]
    for position, buffer in enumerate(buffers):
        is_alike = buffer.device is first.device and len(buffer.shape) == len(first.shape)
        if not is_alike or buffer.dtype is not first.dtype:
            first_spec, spec = _spec_of_item(0, first), _spec_of_item(position, buffer)
            if not is_alike or first_spec.element != spec.element:
                raise TypeError(
                    "the items of a list need one dtype, rank and device, "
                    f"but item 0 is {_type_and_device(first)} "
                    f"and item {position} is {_type_and_device(buffer)}"
                )
    return buffers


def _type_and_device(buffer: Buffer) -> str:
    return f"{len(buffer.shape)}-d {element_for(buffer.dtype)} on {buffer.device.name}"


class Pack(Sequence[Any]):
    """A ragged array that is ready to pass to kernels. `ib.pack` makes one."""

    def __init__(self, items: RaggedItems, data: Any, offsets: list[int], dtype: np.dtype[Any]) -> None:
        self._items, self._data, self._offsets, self._dtype = items, data, offsets, dtype

    @property
    def device(self) -> str:
        return self._items.device.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        start, (low, high) = self._offsets[index], self._items.spans[index].tolist()
        shape = self._items.rows[index, 1 : 1 + self._items.spec.ndim].tolist()
        return self._data[start : start + high - low].view(self._dtype).reshape(shape)

    def __repr__(self) -> str:
        return f"<ib.pack of {len(self)} arrays of {self._items.spec.element} on {self.device}>"
