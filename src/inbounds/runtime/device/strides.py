"""Arithmetic on shapes and on strides in bytes."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

Shape = tuple[int, ...]


def _address_reader() -> Callable[[Any], int]:
    # Item `n` is the first field of the object at address `8 * n`. No other way to read it is as quick.
    fields = memoryview((ctypes.c_char * (1 << 62)).from_address(object.__basicsize__)).cast("B").cast("Q")
    return lambda array: fields[id(array) >> 3]


# The address of a NumPy array's data is the first field of its C struct, which `.ctypes` is slow to give.
address_of = _address_reader()


def as_shape(shape: Any) -> Shape:
    """Returns an integer or a sequence of integers as a tuple. Raises TypeError for anything else."""
    if type(shape) is int:
        return (shape,)
    return tuple(map(operator.index, shape)) if hasattr(shape, "__len__") else (operator.index(shape),)


def dense(shape: Sequence[int], itemsize: int) -> Shape:
    """Returns the strides of a C-contiguous array."""
    if len(shape) == 1:
        return (itemsize,)
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(strides[::-1])


def is_dense(shape: Shape, strides: Shape, itemsize: int) -> bool:
    if strides == (itemsize,) or strides == (wanted := dense(shape, itemsize)) or 0 in shape:
        return True
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted, strict=True))


def span(address: int, shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Returns the address of an array's lowest byte, and the address after its highest byte."""
    if 0 in shape:
        return 0, 0
    low, high = address, address + itemsize
    for axis, stride in enumerate(strides):  # This takes half as long as a strict `zip`.
        if stride < 0:
            low += (shape[axis] - 1) * stride
        else:
            high += (shape[axis] - 1) * stride
    return low, high


def may_overlap_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Returns False if each axis steps over all the finer axes, as in every slice and transpose."""
    if 0 in shape or strides == (itemsize,):
        return False
    reach = itemsize
    for stride, extent in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += (extent - 1) * stride
    return False


def reshaped(size: int, wanted: Shape) -> Shape:
    """Returns `wanted` with its -1 filled in. Raises ValueError unless it then has `size` elements."""
    if math.prod(wanted) == size and min(wanted, default=0) >= 0:
        return wanted
    stated = math.prod(extent for extent in wanted if extent != -1)
    shape = tuple(size // stated if extent == -1 and stated else extent for extent in wanted)
    if wanted.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != size:
        raise ValueError(f"cannot reshape an array of {size} elements to {wanted}")
    return shape
