"""Tiles: small arrays of constant shape that a whole block holds and works on together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from inbounds.ir.types import f32
from inbounds.language.intrinsic import intrinsic

if TYPE_CHECKING:
    from inbounds.language.interfaces import Grid, Tile

__all__ = ["arange", "argsort", "full", "load", "map", "pipeline", "scan", "sort", "store", "where", "zeros"]


@intrinsic
def tiles(array: Any, shape: Any, padding: Any = 0) -> Grid:
    """An array as a grid of tiles, to index, assign to and iterate. Past its edge they hold `padding`."""


@intrinsic
def matmul(a: Any, b: Any, accumulator: Any = None, precision: str = "ieee") -> Tile:
    """`a @ b + accumulator`, in f64 for factors of f64, in i32 for those of i8 or u8, and otherwise in f32.

    With `precision="tf32"`, factors of f32 are cut to 11 significant bits, for the tensor cores.
    `"fast"` also lets them add a product of 8-bit floats to the accumulator, of which they keep fewer digits.
    """


@intrinsic
def full(shape: Any, value: Any, dtype: Any = None) -> Tile:
    """A tile whose elements are all `value`."""


@intrinsic
def zeros(shape: Any, dtype: Any = f32) -> Tile:
    """A tile of zeros."""


@intrinsic
def arange(first: Any, stop: Any = None, /) -> Tile:
    """The tile of `i32` that holds the items of `range(first)`, or of `range(first, stop)`."""


@intrinsic
def load(array: Any, indices: Any, mask: Any = True, other: Any = 0) -> Tile:
    """`array[indices]` where `mask` is true. Elsewhere it gives `other`, and neither checks nor reads."""


@intrinsic
def store(array: Any, indices: Any, value: Any, mask: Any = True) -> None:
    """`array[indices] = value` where `mask` is true. Elsewhere it neither checks nor writes."""


@intrinsic
def where(condition: Any, if_true: Any, if_false: Any) -> Tile:
    """Chooses element by element."""


@intrinsic
def map(function: Any, *operands: Any) -> Any:
    """Applies a helper, which may branch and index arrays, to each element.

    It gives a tile, or a tuple of tiles if the helper returns a tuple, or None if it returns nothing.
    A helper that stores or has an atomic runs exactly once for each element, and never for padding.
    """


@intrinsic
def pipeline(*sequences: Any, stages: int | None = None) -> Any:
    """Like `zip` of rows or columns of tiles, for a loop: they are copied to shared memory ahead of use."""


@intrinsic
def scan(function: Any, tiles: Any, axis: int = -1, reverse: bool = False) -> Any:
    """The inclusive scan of a tile along an axis, by an associative `function(earlier, later)`.

    For a tuple of tiles, the function takes two tuples and returns one.
    """


@intrinsic
def sort(tile: Any, /, axis: int | None = -1, descending: bool = False) -> Tile:
    """A tile sorted along an axis. NaN counts as the greatest number, and padding goes last."""


@intrinsic
def argsort(tile: Any, /, axis: int | None = -1, descending: bool = False) -> Tile:
    """The indices that would sort a tile as `sort` does. Equal elements keep their order."""
