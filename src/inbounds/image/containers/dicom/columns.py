"""Groups the rows of columns, so that a rule is applied once to all the files or frames that are alike."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]


def groups_of(labels: NDArray[Any]) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct label, in ascending order, with the indices that have it."""
    if len(labels) == 1 or (len(labels) and (labels == labels[0]).all()):
        yield int(labels[0]), np.arange(len(labels))
    elif len(labels):
        order = np.argsort(labels, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            yield int(labels[members[0]]), members


def distinct_rows(rows: NDArray[Any]) -> tuple[Indices, list[int]]:
    """Number the distinct rows of a matrix without NaN. Gives the numbers, and the first row of each."""
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    numbers: dict[bytes, int] = {}
    firsts: list[int] = []
    labels = []
    for at in np.flatnonzero(is_new).tolist():
        labels.append(numbers.setdefault(rows[at].tobytes(), len(numbers)))
        firsts += [at] * (len(numbers) > len(firsts))
    return np.array(labels, np.int64)[is_new.cumsum() - 1], firsts


def ranks_of_rows(rows: NDArray[Any]) -> Indices:
    """Rank the rows of a matrix without NaN densely from 0, by the first column and then by the next."""
    order, ranks = np.lexsort(rows.T[::-1]), np.zeros(len(rows), np.int64)
    ascending = rows[order]
    ranks[order[1:]] = (ascending[1:] != ascending[:-1]).any(axis=1).cumsum()
    return ranks


def starts_of(counts: Indices) -> Indices:
    """Where each of some runs starts, if they are put end to end."""
    return np.asarray(counts.cumsum() - counts)


def expand_runs(counts: Indices) -> tuple[Indices, Indices]:
    """For each member of some runs, the index of its run and its own index in the run."""
    runs = np.arange(len(counts)).repeat(counts)
    return runs, np.arange(len(runs)) - starts_of(counts)[runs]


def batches_of(sizes: Indices, most: int) -> Iterator[slice]:
    """Divide some items into runs whose sizes add up to `most` at most, or that are a single item."""
    start, ends = 0, sizes.cumsum()
    while start < len(sizes):
        stop = max(int(ends.searchsorted(ends[start] - sizes[start] + most, "right")), start + 1)
        yield slice(start, stop)
        start = stop
