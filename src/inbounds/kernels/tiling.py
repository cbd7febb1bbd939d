"""Helpers for launching the tile kernels: checks of their arrays' shapes, and the choice of a tile."""

import functools
import math
from typing import Any

import inbounds as ib
from inbounds.kernels.validation import describe

MAX_ROW_LENGTH = 1 << 17

_PER_THREAD, _MIN_TILE = 16, 1024


def shape_of(name: str, array: Any, rank: int | None = None) -> tuple[int, ...]:
    shape = getattr(array, "shape", None)
    shape = tuple(shape) if isinstance(shape, tuple) else describe(name, array).shape
    if rank is not None and len(shape) != rank:
        raise ValueError(
            f"`{name}` must have {rank} {'axis' if rank == 1 else 'axes'}, but its shape is {shape}"
        )
    return shape


def describe_matrices(name: str, array: Any) -> ib.ArrayInfo:
    """Describes a matrix, or a batch of them."""
    found = describe(name, array)
    if len(found.shape) < 2:
        raise ValueError(f"`{name}` must have 2 axes or more, but its shape is {found.shape}")
    return found


def require_shape(shape: tuple[int, ...], **arrays: Any) -> None:
    """Requires each array that is not None to have a shape.

    Tiles are padded and clipped, so a kernel would not notice a small difference.
    """
    for name, array in arrays.items():
        if array is not None and getattr(array, "shape", None) != shape and shape_of(name, array) != shape:
            raise ValueError(f"`{name}` must have the shape {shape}, not {shape_of(name, array)}")


def next_power_of_2(extent: int) -> int:
    """Returns the least power of two that is at least `extent`."""
    return 1 << max(extent - 1, 0).bit_length()


@functools.lru_cache
def row_tile(columns: int) -> tuple[tuple[int, int], int]:
    """Returns the shape of a tile that holds whole rows, and the number of threads for it."""
    if columns > MAX_ROW_LENGTH:
        raise ValueError(f"a row may have at most {MAX_ROW_LENGTH:,} elements, not {columns:,}")
    width = next_power_of_2(columns)
    tile = max(_MIN_TILE // width, 1), width
    return tile, min(math.prod(tile) // _PER_THREAD, 1024)


@functools.lru_cache
def tile_for(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """Returns the shape of a tile of up to `size` elements that wastes few on an array of this shape."""
    tile: tuple[int, ...] = ()
    for extent in reversed(shape):
        tile = (min(next_power_of_2(extent), size // math.prod(tile)), *tile)
    return tile
