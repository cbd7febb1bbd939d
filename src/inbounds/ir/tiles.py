"""Tile layouts: how a tile is distributed over a block's threads, or stored in shared memory.

All extents are powers of two, so an element's position is a sum of one term for each bit of its coordinates.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from inbounds.ir.types import Scalar, f32, i32

Shape = tuple[int, ...]
Bit = tuple[int, int]  # an axis, and a bit of the coordinate along it

LANE_BITS = 5
VECTOR_BYTES = 16  # The widest access to memory.
OPERAND_ALIGNMENT = 1024  # A matrix in shared memory is aligned to this, and its size is a multiple of it.
PACK_HALVES = "pack halves"
"""The attribute of a BYTE_PERMUTE that joins the low halves of two words."""


def bits_of(extent: int) -> range:
    """The positions of the bits of a coordinate below `extent`, which is a power of two."""
    return range(extent.bit_length() - 1)


def flat_bits(shape: Shape) -> list[Bit]:
    """The bits of the coordinates, in their order in a row-major index, from the lowest."""
    return [(axis, bit) for axis in reversed(range(len(shape))) for bit in bits_of(shape[axis])]


@dataclasses.dataclass(frozen=True)
class TileLayout:
    """Which thread holds each element of a tile in its registers.

    Each bit of a thread's number selects one bit of the coordinates, given in `owners`. The remaining bits of
    the coordinates select among the thread's values. Threads that differ only in bits that select nothing
    hold copies of the same elements.
    """

    shape: Shape
    owners: tuple[Bit | None, ...]

    @functools.cached_property
    def offsets(self) -> dict[Shape, int]:
        """The coordinates of thread 0's values, row by row, each with its position."""
        masks = [(extent, self.mask(axis)) for axis, extent in enumerate(self.shape)]
        free = [[at for at in range(extent) if not at & mask] for extent, mask in masks]
        return {offset: position for position, offset in enumerate(itertools.product(*free))}

    def mask(self, axis: int) -> int:
        return sum(1 << owner[1] for owner in self.owners if owner and owner[0] == axis)

    @property
    def run(self) -> int:
        """How many consecutive elements along the last axis a thread holds."""
        mask = self.mask(len(self.shape) - 1)
        return mask & -mask or self.shape[-1]

    @property
    def copies(self) -> int:
        """A mask of the bits of a thread's number that select no bit of the coordinates."""
        return sum(1 << bit for bit, owner in enumerate(self.owners) if owner is None)

    def steps(self, place: Callable[..., int]) -> list[int]:
        """What each bit of a thread's number adds to a function of the coordinates."""
        axes = range(len(self.shape))
        return [
            place(*((axis == owner[0]) << owner[1] for axis in axes)) if owner else 0 for owner in self.owners
        ]

    def narrowed(self, shape: Shape) -> TileLayout:
        """The same layout for a shape that has only one element along some of the axes."""
        return TileLayout(
            shape, tuple(owner if owner and shape[owner[0]] > 1 else None for owner in self.owners)
        )

    def renumbered(self, shape: Shape, axes: dict[int, int]) -> TileLayout:
        """The same layout with its axes renumbered. `axes` maps each old axis to its new number."""
        return TileLayout(shape, tuple(owner and (axes[owner[0]], owner[1]) for owner in self.owners))


def blocked(shape: Shape, threads: int) -> TileLayout:
    """The default layout: a thread holds up to four consecutive elements, and the next thread the next."""
    bits = flat_bits(shape)
    count = len(bits_of(threads))
    own = max(min(2, len(bits) - count, len(bits_of(shape[-1]))), 0)
    return TileLayout(shape, (*bits[own:], *[None] * count)[:count])


def mma_layout(shape: Shape, threads: int) -> TileLayout:
    """The layout of a tensor core's result. A warp holds 16 × 8 fragments; warps split rows, then columns."""
    lanes = (1, 1), (1, 2), (0, 0), (0, 1), (0, 2)
    rows, columns = [(0, bit) for bit in bits_of(shape[0])[4:]], [(1, bit) for bit in bits_of(shape[1])[3:]]
    count = len(bits_of(threads))
    return TileLayout(shape, (*lanes, *rows, *reversed(columns), *[None] * count)[:count])


class SwizzledMatrix(NamedTuple):
    """A matrix in shared memory as the tensor cores read it.

    It is cut into panels of up to 128 bytes a row. In each panel, the 16-byte units of a row are permuted by
    the row's number, so that reading a column of units causes no bank conflict.
    """

    rows: int
    columns: int
    type: Scalar

    @property
    def width(self) -> int:
        return min(self.columns * self.type.itemsize, 128)

    @property
    def nbytes(self) -> int:
        return -(-self.rows * self.columns * self.type.itemsize // OPERAND_ALIGNMENT) * OPERAND_ALIGNMENT

    def place(self, row: Any, column: Any) -> Any:
        """The byte offset of an element. The contributions of the coordinates' bits combine by XOR."""
        panel, within = divmod(column * self.type.itemsize, self.width)
        plain = (panel * self.rows + row) * self.width + within
        return plain ^ (plain >> 7 & self.width // 16 - 1) << 4


class MatmulOperand(NamedTuple):
    """An operand of a matrix product. Its *outer* axis is the one that the result has too."""

    matrix: SwizzledMatrix
    is_outer_major: bool
    """Whether the outer axis indexes the stored rows, so that the inner axis runs along each row."""

    def place(self, outer: Any, inner: Any) -> Any:
        return self.matrix.place(outer, inner) if self.is_outer_major else self.matrix.place(inner, outer)


class MatmulSpec(NamedTuple):
    """The attribute of a MATMUL: its operands, the length of the inner axis, and the result's layout."""

    a: MatmulOperand
    b: MatmulOperand
    inner: int
    result: TileLayout

    def __str__(self) -> str:
        return f"{self.result.shape[0]} x {self.inner} x {self.result.shape[1]} {self.a.matrix.type}"

    @property
    def sum_type(self) -> Scalar:
        """The type of the sums on tensor cores."""
        return i32 if self.a.matrix.type.is_integer else f32

    @property
    def rows(self) -> list[int]:
        """The rows in which thread 0 holds elements of the result."""
        return sorted({row for row, _ in self.result.offsets})

    @property
    def columns(self) -> list[int]:
        return sorted({column for _, column in self.result.offsets})
