"""Tables with an array for each column, by which samples are moved without Python for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import inbounds as ib


def objects(items: Iterable[Any]) -> ib.Array:
    """Return a flat array of the items, whatever they are."""
    return np.fromiter(items, object)


class Table:
    """The base of a dataclass whose fields are arrays of one length."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        if len(tables) == 1:
            return tables[0]
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in tables), strict=True)))


@dataclass
class Samples(Table):
    """Samples of a stream. Each has some *fields*: its image, its targets, and any label."""

    keys: ib.Array
    """The name of each in its shard, as bytes."""
    contents: ib.Array
    """An object for each field, or None for one that is still in a local shard."""
    ranges: ib.Array
    """The offset and the size of each field in its shard. For an iterable, only the size."""
    numbers: ib.Array
    """The label, if it is a shard's integer."""
    errors: ib.Array
    versions: ib.Array
    """The `FileVersion` of the shard if the fields are still in it, and otherwise zeros."""
    indices: ib.Array
    """A number that differs between the samples of a data set."""
    places: ib.Array
    """The number of the pass over the stream, and two from which a pass can start at this sample."""

    @classmethod
    def blank(cls, count: int, fields: int) -> Self:
        keys, contents, errors = (np.empty(shape, object) for shape in (count, (count, fields), count))
        shapes = (count, fields, 2), count, (count, 3), count, (count, 3)
        ranges, numbers, versions, indices, places = (np.zeros(shape, np.int64) for shape in shapes)
        return cls(keys, contents, ranges, numbers, errors, versions, indices, places)

    @property
    def are_in_files(self) -> ib.Array:
        return self.versions[:, 0] > 0

    @property
    def held_bytes(self) -> ib.Array:
        return self.ranges[:, :, 1].sum(axis=1) * ~self.are_in_files
