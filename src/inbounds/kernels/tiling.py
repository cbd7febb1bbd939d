"""What the tile kernels' launches have in common: checks of their arrays, and the choice of a tile."""

import functools
import math
from typing import Any

import inbounds as ib

LONGEST_ROW = 1 << 17

_PER_THREAD, _LEAST_TILE = 16, 1024


def _shape(array: Any) -> tuple[int, ...]:
    shape = getattr(array, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ib.array_info(array).shape


def shape_of(name: str, array: Any, rank: int) -> tuple[int, ...]:
    shape = _shape(array)
    if len(shape) != rank:
        raise ValueError(
            f"`{name}` must have {rank} {'axis' if rank == 1 else 'axes'}, but its shape is {shape}"
        )
    return shape


def require_shape(shape: tuple[int, ...], **arrays: Any) -> None:
    """Tiles are padded and clipped, so a kernel would not notice a small difference. None is left out."""
    for name, array in arrays.items():
        if array is not None and getattr(array, "shape", None) != shape and _shape(array) != shape:
            raise ValueError(f"`{name}` must have the shape {shape}, not {_shape(array)}")


def power_above(extent: int) -> int:
    return 1 << max(extent - 1, 0).bit_length()


@functools.lru_cache
def whole_rows(columns: int) -> tuple[tuple[int, int], int]:
    """A tile that holds whole rows, and the threads for it."""
    if columns > LONGEST_ROW:
        raise ValueError(f"a row may have at most {LONGEST_ROW:,} elements, not {columns:,}")
    width = power_above(columns)
    tile = max(_LEAST_TILE // width, 1), width
    return tile, min(math.prod(tile) // _PER_THREAD, 1024)


@functools.lru_cache
def filling(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """A tile of up to `size` elements that wastes few on an array of this shape."""
    tile: tuple[int, ...] = ()
    for extent in reversed(shape):
        tile = (min(power_above(extent), size // math.prod(tile)), *tile)
    return tile
