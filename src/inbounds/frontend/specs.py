"""Argument specs: what a kernel is specialised on.

They are all of the front end that a cached launch loads.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from inbounds.ir.types import Element, Scalar
from inbounds.language.struct import Struct

MAX_RANK = 8
MAX_FORALL_THREADS = 1 << 38
MAX_SHORT_EXTENT = 4


class ExtentsWanted(Exception):
    """Asks for a kernel to be specialised on some extents, if they are short, as those of vectors are."""

    def __init__(self, axes: frozenset[tuple[str, int, int]]) -> None:
        self.axes = axes  # Each is the name of an array argument, an axis, and the longest extent wanted.


def wanted_limit(wanted: frozenset[tuple[str, int, int]], name: str, axis: int) -> int:
    """The longest extent of an array's axis that `ExtentsWanted` has asked for, or 0."""
    return max((each[2] for each in wanted if each[:2] == (name, axis)), default=0)


@dataclass(frozen=True, slots=True)
class ArraySpec:
    """What is known of an array argument when its kernel is compiled."""

    element: Element
    ndim: int
    unit_stride: bool  # the last axis is contiguous
    small: bool  # every extent and stride is within SMALL
    aligned_axis: int | None = None  # A contiguous axis whose runs start and end at multiples of 16 bytes.
    width: int | None = None  # the last extent, if that axis is aligned and exactly one tile long
    # Each axis that the kernel has asked about, its limit, and its extent if that is within the limit.
    short_extents: tuple[tuple[int, int, int | None], ...] = ()


@dataclass(frozen=True, slots=True)
class RaggedSpec:
    """A list of arrays that all have the spec `item`."""

    item: ArraySpec


@dataclass(frozen=True, slots=True)
class PartitionSpec:
    """An array that `ib.partition` has divided into one tile for each block."""

    array: ArraySpec
    tile_shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class PythonFloatSpec:
    """A float that is passed as f64, and takes the type of what it meets."""


@dataclass(frozen=True, slots=True)
class SmallIntSpec:
    """An i64 that is within SMALL."""


@dataclass(frozen=True, slots=True)
class ConstantSpec:
    """An argument whose value is compiled into the kernel."""

    key: Hashable  # tells apart what Python counts as equal, such as 1, 1.0 and True
    value: Any = field(compare=False)


@dataclass(frozen=True, slots=True)
class GroupSpec:
    """A tuple, a named tuple, a struct or a complex number."""

    kind: type | Struct
    items: tuple[Spec, ...]


Spec = (
    Scalar
    | SmallIntSpec
    | PythonFloatSpec
    | ArraySpec
    | RaggedSpec
    | PartitionSpec
    | ConstantSpec
    | GroupSpec
)
