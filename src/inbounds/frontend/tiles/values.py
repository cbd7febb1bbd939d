"""The values that tile expressions evaluate to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from inbounds.frontend.values import AnyTile, DescribedValue, View
from inbounds.ir import nodes as ir
from inbounds.ir.tiles import Shape, SwizzledMatrix, TileLayout

Coordinates = tuple[ir.Value, ...]
Memo = dict[Any, ir.Value]


@dataclass(frozen=True, eq=False)
class RegisterTile(AnyTile):
    """A tile that is distributed over the threads' registers."""

    layout: TileLayout
    values: tuple[ir.Value, ...]

    def __post_init__(self) -> None:
        assert all(value.type is self.type for value in self.values)  # Unchecked addresses rest on this.


@dataclass(frozen=True, eq=False)
class LoadedTile(RegisterTile):
    """The first tile of a grid, as it was loaded. While `Context.epoch` is the same, so is the array."""

    grid: TileGrid
    epoch: object


@dataclass(frozen=True, eq=False)
class LazyTile(AnyTile):
    """A tile that is a function of its coordinates alone.

    Each use computes it in the layout that it needs.
    """

    compute: Callable[[Coordinates, Memo], ir.Value]
    depth: int = 0
    """How deeply it nests other lazy tiles."""

    def at(self, coordinates: Coordinates, memo: Memo) -> ir.Value:
        key = self, *(each for each, extent in zip(coordinates, self.shape, strict=True) if extent > 1)
        if key not in memo:
            memo[key] = self.compute(coordinates, memo)
        return memo[key]


@dataclass(frozen=True, eq=False)
class SharedTile(AnyTile):
    """A tile in shared memory, swizzled as the tensor cores read it."""

    pointer: ir.Value
    matrix: SwizzledMatrix
    is_transposed: bool = False

    def place(self, *at: int) -> int:
        """The byte offset of an element."""
        return int(self.matrix.place(*(0, *at)[-2:][:: -1 if self.is_transposed else 1]))


@dataclass(frozen=True)
class TileGrid(DescribedValue):
    """The tiles of an array, or those that subscripts have left. `view` starts at the first one's corner."""

    view: View
    sizes: Shape
    """A tile's extent along each axis of the array."""
    rank: int
    """The rank of a tile. It may be less than the array's, whose first axes it then leaves out."""
    open_axes: tuple[int, ...]
    """The axes that have not been given an index yet."""
    padding: Any = field(default=0)
    array: View | None = None
    """The view from which the grid was made, if that is known."""

    @property
    def transposed(self) -> TileGrid:
        """The grid with its last two axes swapped. It must have none open."""
        return replace(
            self,
            view=_swapped(self.view),
            sizes=(*self.sizes[:-2], *self.sizes[:-3:-1]),
            array=self.array and _swapped(self.array),
        )

    @property
    def tile_shape(self) -> Shape:
        return self.sizes[len(self.sizes) - self.rank :]

    def describe(self) -> str:
        return f"a {len(self.open_axes)}-d grid of {self.tile_shape} tiles of {self.view.element}"


def _swapped(view: View) -> View:
    shape, strides = ((*each[:-2], *each[:-3:-1]) for each in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


@dataclass(frozen=True)
class Pipeline(DescribedValue):
    """The result of `ib.tile.pipeline`: sequences of tiles that a loop prefetches into shared memory."""

    sequences: tuple[TileGrid, ...]
    stages: int | None

    def describe(self) -> str:
        return "a pipeline"


@dataclass(frozen=True, slots=True)
class BlockPartition(View):
    """A block's own part of a partitioned argument."""

    tile: TileGrid
    index: tuple[ir.Value, ...]
