"""Says which attributes the scanner is to find, as a tree that a kernel can follow."""

import enum
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.containers.dicom.dictionary import DICTIONARY
from inbounds.image.containers.dicom.elements import vr_code

AttributePath: TypeAlias = tuple[str, ...]
"""The keywords of the sequences that an attribute lies in, from the outermost, and then its own."""
Group: TypeAlias = str | tuple[str, ...] | None
"""The functional group of a frame's attribute, with any sequences in it that hold the attribute."""

SHARED, PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"

_NUMBER_VRS = "DS", "FD", "FL", "IS", "SL", "SS", "UL", "US"
_NO_TAG = 1 << 32


class ValueKind(enum.IntEnum):
    NUMBERS = 0
    TEXT = 1
    SEQUENCE = 2


def kind_of(keyword: str) -> ValueKind:
    vr = DICTIONARY[keyword][1]
    return ValueKind.SEQUENCE if vr == "SQ" else ValueKind.NUMBERS if vr in _NUMBER_VRS else ValueKind.TEXT


@ib.struct
class QueryNode(Record):
    """An attribute of a query. The nodes from `first_child` to `end_child` are those in its items."""

    tag: int
    vr: int
    kind: int
    first_child: int
    end_child: int


def top_level(*keywords: str) -> tuple[AttributePath, ...]:
    return tuple((keyword,) for keyword in keywords)


def frame_paths(group: Group, keyword: str) -> tuple[AttributePath, ...]:
    """The places of a frame's attribute: the data set, and a functional group that is shared or its own."""
    if group is None:
        return ((keyword,),)
    inner = (group, keyword) if isinstance(group, str) else (*group, keyword)
    return (keyword,), (SHARED, *inner), (PER_FRAME, *inner)


class Query:
    """Numbers some attributes and the sequences that hold them. Siblings are adjacent, and ascend."""

    def __init__(self, paths: Iterable[AttributePath], stop_at: str | None = None) -> None:
        """With `stop_at`, a header ends before that attribute's place, and so has no pixel data."""
        self.stop_tag = DICTIONARY[stop_at][0] if stop_at else _NO_TAG
        given = (*paths, ("SpecificCharacterSet",))  # No text can be read without it.
        wanted = {path[:depth] for path in given for depth in range(1, len(path) + 1)}
        self.paths = sorted(wanted, key=lambda path: (len(path), [DICTIONARY[each][0] for each in path]))
        self.numbers = {path: number for number, path in enumerate(self.paths)}
        self.children: dict[AttributePath, range] = {}
        """The numbers of the attributes in each sequence's items. The empty path has the data set's."""
        for number, path in enumerate(self.paths):
            self.children[path[:-1]] = range(self.children.get(path[:-1], [number])[0], number + 1)
        self.nodes = np.array(list(map(self._node, self.paths)), QueryNode.dtype)

    def _node(self, path: AttributePath) -> tuple[int, ...]:
        (tag, vr), children = DICTIONARY[path[-1]], self.children.get(path, range(0))
        return tag, vr_code(vr), kind_of(path[-1]), children.start, children.stop
