"""`ib.partition`: arguments whose tiles are divided among the blocks, and the grid that they imply."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inbounds.frontend.alignment import VECTOR_BYTES
from inbounds.frontend.specs import ArraySpec
from inbounds.language.struct import struct_of
from inbounds.runtime.device.strides import Shape, as_shape
from inbounds.runtime.memory.buffers import describe
from inbounds.support.errors import LaunchError
from inbounds.support.torch_inline import traced_as


@dataclass(frozen=True, eq=False)
class Partition:
    """An array and the shape of its tiles, as `ib.partition` returns them."""

    array: Any
    tile_shape: Shape

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis of the array."""
        return _grid(_shape_of(self.array), self.tile_shape)


@functools.lru_cache(maxsize=1024)
def _grid(shape: Shape, tile: Shape) -> Shape:
    rank = len(shape)
    if not 1 <= len(tile) <= rank or any(extent < 1 or extent.bit_count() != 1 for extent in tile):
        raise LaunchError(f"a tile of this array has 1 to {rank} extents, all powers of two, not {tile}")
    sizes = (1,) * (rank - len(tile)) + tile
    return tuple(-(-extent // size) for extent, size in zip(shape, sizes, strict=True))


def _shape_of(array: Any) -> Shape:
    """Returns an array's shape quickly, without verifying it. The launch verifies that the grid fits."""
    shape = getattr(array, "shape", None)
    return shape if isinstance(shape, tuple) else describe(array).shape


def _traced_partition(array: Any, tile_shape: Any) -> Partition:
    """`partition` for `torch.compile`. The launch refuses a tile that does not suit the array."""
    return Partition(array, tuple(tile_shape) if isinstance(tile_shape, (tuple, list)) else (tile_shape,))


@traced_as(_traced_partition)
def partition(array: Any, tile_shape: Any) -> Partition:
    """Returns an argument of which each block gets one tile, so that no two blocks write the same element.

    A tile with fewer axes than the array has one element along the array's first axes.
    """
    try:
        tile = as_shape(tile_shape)
        _grid(_shape_of(array), tile)  # This refuses a tile that does not suit the array.
    except TypeError as error:
        raise LaunchError(f"`ib.partition` takes an array and the shape of a tile: {error}") from None
    return Partition(array, tile)


def tile_width(arguments: Any) -> int:
    """Returns the widest last extent of any partition's tiles, or 0 if there is no partition."""
    return max((each.tile_shape[-1] for each in partitions_in(arguments)), default=0)


def fit_to_tiles(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int, width: int
) -> tuple[int | None, int | None]:
    """Returns the `aligned_axis` and `width` of an `ArraySpec`.

    Only a launch with a partition is compiled again for them, since only tiles gain from them.
    """
    for axis in reversed(range(len(shape))):
        if strides[axis] == itemsize:
            sizes = address, shape[axis] * itemsize, *strides[:axis], *strides[axis + 1 :]
            if math.gcd(*sizes) % VECTOR_BYTES:
                break
            return axis, width if axis == len(shape) - 1 and shape[axis] == width else None
    return None, None


def tile_mismatch_conditions(
    address: str, shape: Sequence[str], strides: Sequence[str], spec: ArraySpec, width: int
) -> list[str]:
    """Returns Python conditions, of which one holds if `fit_to_tiles` would not match `spec`.

    `address`, `shape` and `strides` name the variables of a launch fast path.
    """
    size, axis = spec.element.itemsize, spec.aligned_axis

    def unaligned(axis: int) -> str:
        sizes = address, f"{shape[axis]} * {size}", *strides[:axis], *strides[axis + 1 :]
        return f"({' | '.join(sizes)}) & {VECTOR_BYTES - 1}"

    if axis is None:
        return [f"({stride} == {size} and not {unaligned(at)})" for at, stride in enumerate(strides)]
    found = [f"{strides[axis]} != {size}", unaligned(axis)]
    return found + [f"{shape[axis]} {'!=' if spec.width else '=='} {width}"] * (axis == len(shape) - 1)


def blocks_for(kernel: str, arguments: Any) -> int:
    """Returns the number of tiles of the first partition among the arguments."""
    if arguments and type(arguments[0]) is Partition:  # This usual case needs no search.
        return math.prod(arguments[0].grid)
    for each in partitions_in(arguments):
        return math.prod(each.grid)
    raise LaunchError(
        f"`{kernel}.tiled` takes its grid from an `ib.partition` among the arguments, and has none"
    )


def partitions_in(arguments: Any) -> Iterator[Partition]:
    for each in arguments:
        if isinstance(each, Partition):
            yield each
        elif isinstance(each, tuple):
            yield from partitions_in(each)
        elif struct := struct_of(type(each)):
            yield from partitions_in(getattr(each, name) for name in struct.fields)
