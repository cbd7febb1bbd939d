"""Tables with an array for each column, by which samples are moved without Python for each."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import inbounds as ib


def objects(items: Iterable[Any]) -> ib.Array:
    """Return a flat array of the items, whatever they are."""
    return np.fromiter(items, object)


def repeated(item: Any, shape: Any) -> ib.Array:
    """Return an array that has one object everywhere, even if that is an array itself."""
    return objects([item]).repeat(np.prod(shape)).reshape(shape)


def name_at(names: bytes, start: int) -> bytes:
    return names[start : names.index(0, start)]


class Table:
    """The base of a dataclass whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def take(self, rows: ib.Array) -> Self:
        """Copy the rows with these numbers, in less time than indexing takes."""
        return type(self)(*(column.take(rows, 0) for column in vars(self).values()))

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in tables), strict=True)))


@dataclass
class Samples(Table):
    """Samples of a stream. Each has some *fields*: its image, its targets, and any label."""

    names: ib.Array
    name_starts: ib.Array
    """Some bytes that many samples share, and where the key of each starts in them, or -1 if it has none."""
    contents: ib.Array
    """For each field, the buffer that has its bytes, which many samples share. For an iterable, its item."""
    ranges: ib.Array
    """The offset and the size of each field in its buffer. For an iterable, only the size."""
    numbers: ib.Array
    """The label, if it is a shard's integer."""
    errors: ib.Array
    indices: ib.Array
    """A number that differs between the samples of a data set."""
    places: ib.Array
    """The number of the pass over the stream, and two from which a pass can start at this sample."""

    @classmethod
    def blank(cls, count: int, fields: int) -> Self:
        names, contents, errors = (np.empty(shape, object) for shape in (count, (count, fields), count))
        shapes = (count, fields, 2), count, count, (count, 3)
        ranges, numbers, indices, places = (np.zeros(shape, np.int64) for shape in shapes)
        return cls(names, np.full(count, -1), contents, ranges, numbers, errors, indices, places)

    def keys(self) -> list[bytes]:
        """Return the name of each in its shard. Most loops never ask for them."""
        pairs = zip(self.names.tolist(), self.name_starts.tolist(), strict=True)
        return [name_at(names, start) if start >= 0 else b"" for names, start in pairs]

    @property
    def held_bytes(self) -> ib.Array:
        return functools.reduce(np.add, self.ranges[:, :, 1].T)  # `sum` is slow along a short axis.
