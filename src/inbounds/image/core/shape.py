"""The extents and the sample type of a decoded image."""

import functools
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record

PLANE_ALIGNMENT = 64
"""Each image in a pixel buffer, and each plane of a planar image, starts at a multiple of so many bytes."""

_DTYPES = {
    (dtype.itemsize, dtype.kind != "u", dtype.kind == "f"): dtype
    for dtype in map(np.dtype, ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"))
}
"""The types by (itemsize, signed, is_float)."""


@ib.function
def itemsize_for(bits: int) -> int:
    """Return the bytes of the smallest integer type that holds samples of up to 32 bits."""
    return 1 if bits <= 8 else 2 if bits <= 16 else 4


@ib.function
def wide_itemsize_for(bits: int) -> int:
    """Return the bytes of the smallest type that holds samples of up to 64 bits."""
    return itemsize_for(bits) if bits <= 32 else 8


@ib.struct
class OutputShape(Record):
    """An array of interleaved pixels, in the smallest type that holds the samples of every channel."""

    height: int
    width: int
    channels: int = 0
    itemsize: int = 1
    """The bytes of a sample. `add` and `RasterDecoder` derive it from `bits`."""
    signed: bool = False
    bits: int = 0
    """The depth of the deepest channel, with a sign bit if any channel has one."""
    is_float: bool = False
    """Floats are also `signed`."""

    def add(self, depth: int, signed: bool) -> None:
        """Add a channel of integers."""
        self.bits = max(self.bits + (signed and not self.signed), depth + (self.signed and not signed))
        self.signed |= signed
        self.itemsize = itemsize_for(self.bits)
        self.channels += 1

    @property
    def size(self) -> int:
        """The size in bytes."""
        return self.height * self.width * self.channels * self.itemsize


def samples_in(shapes: ib.Array) -> ib.Array:
    """Return the number of samples of each `OutputShape` record."""
    return shapes["height"] * shapes["width"] * shapes["channels"]


def shape_of(shape: Any) -> tuple[int, ...]:
    """Return the array shape for an `OutputShape` record: (H, W), or (H, W, C) for several channels."""
    extents: tuple[int, ...] = shape.item()[:3]
    return extents[:2] if extents[2] == 1 else extents


def dtype_of(shape: Any) -> np.dtype[Any]:
    """Return the sample type of an `OutputShape` record."""
    _, _, _, itemsize, signed, _, is_float = shape.item()
    return _DTYPES[itemsize, signed, is_float]


@functools.cache
def dtype_for(bits: int, signed: bool) -> np.dtype[Any]:
    """Return the smallest integer type that holds such samples."""
    return _DTYPES[wide_itemsize_for(bits), signed, False]
