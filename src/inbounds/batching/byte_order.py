"""Reads integers from bytes at any alignment."""

import inbounds as ib


@ib.function
def big_endian(data: ib.Array, at: int, size: ib.Const) -> int:
    """Read an unsigned integer of `size` bytes, with one bounds check for them all."""
    field = data[at : at + size]
    return sum(tuple(int(field[k]) << 8 * (size - 1 - k) for k in range(size)))


@ib.function
def little_endian(data: ib.Array, at: int, size: ib.Const) -> int:
    """Read as `big_endian` does, with the least significant byte first. Eight bytes may wrap."""
    field = data[at : at + size]
    return sum(tuple(int(field[k]) << 8 * k for k in range(size)))


@ib.function
def padded_little_endian(data: ib.Array, at: int, size: ib.Const) -> int:
    """Read as `little_endian` does. Bytes past the end of the data are zeros."""
    return sum(tuple(int(data[at + k]) << 8 * k if at + k < len(data) else 0 for k in range(size)))


@ib.function
def byte_swapped(value: ib.Number) -> ib.Number:
    """Return an unsigned integer with its bytes in the other order."""
    swapped = value.dtype(0)
    for k in ib.unroll(range(value.dtype.itemsize)):
        swapped = value.dtype(swapped << 8 | value >> 8 * k & 255)
    return swapped
