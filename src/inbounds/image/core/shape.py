"""The extents and type of a decoded image."""

from typing import Any

import numpy as np

import inbounds as ib

PLANE_ALIGNMENT = 64
"""Bytes to which each image, and each plane of a planar one, is aligned."""

_DTYPES = {
    (size, signed): np.dtype(f"{'ui'[signed]}{size}") for size in (1, 2, 4) for signed in (False, True)
}


@ib.function
def itemsize_for(bits: int) -> int:
    return 1 if bits <= 8 else 2 if bits <= 16 else 4


@ib.struct
class OutputShape:
    """An array of interleaved pixels, in the smallest type that holds the samples of every channel."""

    height: int
    width: int
    channels: int = 0
    itemsize: int = 1
    signed: bool = False
    bits: int = 0
    """Of the widest channel, with a sign bit if any has one."""

    def add(self, depth: int, signed: bool) -> None:
        self.bits = max(self.bits + (signed and not self.signed), depth + (self.signed and not signed))
        self.signed |= signed
        self.itemsize = itemsize_for(self.bits)
        self.channels += 1

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels * self.itemsize


def shape_of(shape: Any) -> tuple[int, ...]:
    """Of a `OutputShape` record, as an array has it."""
    extents: tuple[int, ...] = shape.item()[:3]
    return extents[:2] if extents[2] == 1 else extents


def dtype_of(shape: Any) -> np.dtype[Any]:
    return _DTYPES[shape.item()[3:5]]


def dtype_for(bits: int, signed: bool) -> np.dtype[Any]:
    return _DTYPES[1 if bits <= 8 else 2 if bits <= 16 else 4, signed]
