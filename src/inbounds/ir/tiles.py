"""Where a tile's elements are: among a block's threads, or in shared memory for the tensor cores.

All extents are powers of two, so a place is a sum of what each bit of the coordinates adds to it.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from inbounds.ir.types import Scalar

Shape = tuple[int, ...]
Bit = tuple[int, int]  # an axis, and a bit of the coordinate along it

LANE_BITS = 5
OPERAND_ALIGNMENT = 1024  # of a matrix in shared memory, whose storage is a multiple of this too
LAGGING = "lagging"
"""On the barrier that starts a loop's trip: what the last trip read is not overwritten before the next's."""
PAIRING = "pairing"
"""On a BYTE_PERMUTE that joins the low halves of two words."""


def bits_of(extent: int) -> range:
    return range(extent.bit_length() - 1)


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """Each bit of a thread's number chooses a bit of the coordinates. The others choose among its values.

    Threads that differ only in bits that choose nothing hold copies.
    """

    shape: Shape
    owners: tuple[Bit | None, ...]

    @functools.cached_property
    def offsets(self) -> dict[Shape, int]:
        """The coordinates of thread 0's values, row by row, each with its position."""
        free = [
            [at for at in range(extent) if not at & self.mask(axis)] for axis, extent in enumerate(self.shape)
        ]
        return {offset: position for position, offset in enumerate(itertools.product(*free))}

    def mask(self, axis: int) -> int:
        return sum(1 << owner[1] for owner in self.owners if owner and owner[0] == axis)

    @property
    def run(self) -> int:
        """How many neighbours along the last axis a thread has."""
        mask = self.mask(len(self.shape) - 1)
        return mask & -mask or self.shape[-1]

    @property
    def copies(self) -> int:
        """The bits of a thread's number that choose nothing."""
        return sum(1 << bit for bit, owner in enumerate(self.owners) if owner is None)

    def steps(self, place: Callable[..., int]) -> list[int]:
        """What each bit of a thread's number adds to a function of the coordinates."""
        axes = range(len(self.shape))
        return [
            place(*((axis == owner[0]) << owner[1] for axis in axes)) if owner else 0 for owner in self.owners
        ]

    def narrowed(self, shape: Shape) -> Arrangement:
        """For a tile that has one element along some of the axes."""
        return Arrangement(
            shape, tuple(owner if owner and shape[owner[0]] > 1 else None for owner in self.owners)
        )

    def renumbered(self, shape: Shape, axes: dict[int, int]) -> Arrangement:
        return Arrangement(shape, tuple(owner and (axes[owner[0]], owner[1]) for owner in self.owners))


def blocked(shape: Shape, threads: int) -> Arrangement:
    """The usual one: up to four neighbours for a thread, and the next ones for the next thread."""
    bits = [(axis, bit) for axis in reversed(range(len(shape))) for bit in bits_of(shape[axis])]
    count = len(bits_of(threads))
    own = max(min(2, len(bits) - count, len(bits_of(shape[-1]))), 0)
    return Arrangement(shape, (*bits[own:], *[None] * count)[:count])


def for_products(shape: Shape, threads: int) -> Arrangement:
    """The tensor cores': a warp has 16 × 8 pieces. Warps divide the rows, and then the columns."""
    lanes = (1, 1), (1, 2), (0, 0), (0, 1), (0, 2)
    rows, columns = [(0, bit) for bit in bits_of(shape[0])[4:]], [(1, bit) for bit in bits_of(shape[1])[3:]]
    count = len(bits_of(threads))
    return Arrangement(shape, (*lanes, *rows, *reversed(columns), *[None] * count)[:count])


class Swizzled(NamedTuple):
    """A matrix in shared memory as the tensor cores read it.

    It is cut into panels of up to 128 bytes a row. In each, the 16-byte pieces of a row are permuted by the
    row's number, so that a column of pieces meets no bank twice.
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
        """In bytes. The parts that a coordinate's bits give add up by exclusive or."""
        panel, within = divmod(column * self.type.itemsize, self.width)
        plain = (panel * self.rows + row) * self.width + within
        return plain ^ (plain >> 7 & self.width // 16 - 1) << 4


class Factor(NamedTuple):
    """An operand of a matrix product. Its *outer* axis is the one that the result has too."""

    matrix: Swizzled
    is_outer_major: bool
    """The outer axis runs down the stored rows, and so the inner one along them."""

    def place(self, outer: Any, inner: Any) -> Any:
        return self.matrix.place(outer, inner) if self.is_outer_major else self.matrix.place(inner, outer)


class Product(NamedTuple):
    a: Factor
    b: Factor
    inner: int
    result: Arrangement

    def __str__(self) -> str:
        return f"{self.result.shape[0]} x {self.inner} x {self.result.shape[1]} {self.a.matrix.type}"

    @property
    def rows(self) -> list[int]:
        """Those of thread 0's values."""
        return sorted({row for row, _ in self.result.offsets})

    @property
    def columns(self) -> list[int]:
        return sorted({column for _, column in self.result.offsets})
