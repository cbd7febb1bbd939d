"""A selection of an array by integers and slices, and the cells of a regular grid that it touches."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib

Shape = tuple[int, ...]


class Parts(NamedTuple):
    """What a selection takes from some chunks. Tables have a row for each chunk and a column per axis."""

    firsts: ib.Array
    """The coordinates of the first selected item within its chunk."""
    counts: ib.Array
    steps: ib.Array
    """The step along each axis, which is the same in all the chunks."""
    targets: ib.Array
    """The index of the first item in the flattened result."""
    target_strides: ib.Array

    def take(self, members: ib.Array) -> "Parts":
        return self._replace(
            firsts=self.firsts[members], counts=self.counts[members], targets=self.targets[members]
        )

    @property
    def lasts(self) -> ib.Array:
        return self.firsts + (self.counts - 1) * self.steps

    def spans(self, chunk: Shape) -> tuple[ib.Array, ib.Array]:
        """Return where the selected items start and end in each flattened chunk."""
        strides = dense_strides(chunk)
        return self.firsts @ strides, self.lasts @ strides + 1


def dense_strides(shape: Shape) -> ib.Array:
    """Return the strides of an array in C order, counted in items."""
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


class Selection:
    """NumPy's basic indexing. Each axis is walked upwards, so a negative step reverses the result's axis."""

    def __init__(self, key: Any, shape: Shape) -> None:
        sides, ranges, kept = iter(shape), list[range](), list[int]()
        for index in _expanded(key, len(shape)):
            if index is None:
                kept.append(1)
            elif isinstance(index, slice):
                ranges.append(range(next(sides))[index])
                kept.append(len(ranges[-1]))
            else:
                ranges.append(_single(index, next(sides), len(ranges)))
        self.shape = tuple(kept)
        """The shape of the result."""
        self._is_reversed = np.array([each.step < 0 for each in ranges], bool)
        ascending = [each[::-1] if each.step < 0 else each for each in ranges]
        rows = [(each[0], each.step if len(each) > 1 else 1, len(each)) for each in ascending if each]
        self._starts, self._steps, self._counts = np.array(rows, np.int64).reshape(-1, 3).T

    def cells(
        self, corners: ib.Array, outer: Shape, cell: Shape, most: int
    ) -> Iterator[tuple[ib.Array, ...]]:
        """Yield the cells that the selection touches within some larger ones, up to `most` at a time.

        The larger cells have these corners and the shape `outer`. Each cell is given by the index of the
        larger one and by its own corner.
        """
        sides, (before, counts) = np.array(cell, np.int64), self._within(corners, outer)
        firsts = self._starts + before * self._steps
        spanned = (firsts + (counts - 1) * self._steps) // sides - firsts // sides + 1
        numbers, advance = np.minimum(counts, spanned), np.maximum(self._steps, sides)
        totals = numbers.prod(axis=1)
        ends = totals.cumsum()
        for start in range(0, total := int(totals.sum()), most):
            rest = np.arange(start, min(start + most, total))
            owners = ends.searchsorted(rest, "right")
            rest, places = rest - (ends - totals)[owners], np.empty((len(rest), len(cell)), np.int64)
            for axis in reversed(range(len(cell))):
                rest, places[:, axis] = np.divmod(rest, numbers[owners, axis])
            yield owners, (firsts[owners] + places * advance) // sides * sides

    def parts(self, corners: ib.Array, chunk: Shape, axes: Shape) -> Parts:
        """Return the parts of the chunks with these corners. The columns are in the order of `axes`."""
        (before, counts), order = self._within(corners, chunk), list(axes)
        strides = dense_strides(tuple(self._counts.tolist()))
        targets = np.where(self._is_reversed, self._counts - 1 - before, before) @ strides
        firsts = self._starts + before * self._steps - corners
        steps = np.minimum(self._steps, np.array(chunk, np.int64))
        strides[self._is_reversed] *= -1
        return Parts(firsts[:, order], counts[:, order], steps[order], targets, strides[order])

    def _within(self, corners: ib.Array, shape: Shape) -> tuple[ib.Array, ib.Array]:
        """Return how many selected coordinates lie before each cell, and how many in it, along each axis."""
        before, until = (
            np.clip(-((self._starts - edges) // self._steps), 0, self._counts)
            for edges in (corners, corners + np.array(shape, np.int64))
        )
        return before, until - before


def _expanded(key: Any, ndim: int) -> list[Any]:
    """Return an index for each axis, with any None between them."""
    indices = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, index in enumerate(indices) if index is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("a selection may have only one ellipsis")
    if (given := sum(index is not None for index in indices) - len(ellipses)) > ndim:
        raise IndexError(f"the selection has {given} indices, but the array has {ndim} dimensions")
    at = ellipses[0] if ellipses else len(indices)
    indices[at : at + 1] = [slice(None)] * (ndim - given)
    return indices


def _single(index: Any, side: int, axis: int) -> range:
    if isinstance(index, bool) or not hasattr(index, "__index__") or np.ndim(index) > 0:
        raise TypeError(
            f"a selection is made of integers, slices, ... and None, not of {type(index).__name__}"
        )
    if not -side <= (number := operator.index(index)) < side:
        raise IndexError(f"index {number} is out of bounds for axis {axis}, whose length is {side}")
    return range(number % side, number % side + 1)
