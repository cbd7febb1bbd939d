"""Chooses pages by their channel, focal plane and time, and reads a region of many pages as one batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import own_stream
from inbounds.image.containers.assembly import WORD_BYTES
from inbounds.image.containers.bands import checked_index
from inbounds.image.containers.joint_regions import JointReader
from inbounds.image.containers.overlap import read_pixels
from inbounds.image.containers.regions import RegionReader

Index: TypeAlias = int | str | slice | Sequence[int | str] | None
"""A choice along one axis, as in NumPy. A string is the name of a channel, and None is the whole axis."""

_USUAL_AXES = frozenset({"t", "z", "channel"})


class PageChoice(NamedTuple):
    """Some pages, which are listed only once their number is known to be within the limits."""

    indices: list[Sequence[int]]
    """The chosen indices along each axis."""
    lengths: tuple[int, ...]
    """The lengths of those axes in the file."""
    shape: tuple[int, ...]
    """The lengths of the axes that the result keeps."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> int:
        return int(np.ravel_multi_index([each[0] for each in self.indices], self.lengths))

    def pages(self) -> ib.Array:
        return np.ravel_multi_index(np.ix_(*self.indices), self.lengths).reshape(-1)


def choose_pages(
    axes: Mapping[str, int], names: Sequence[str], sample_axes: Sequence[str], choices: Mapping[str, Index]
) -> PageChoice:
    """Apply choices by the names of their axes. `sample_axes` are as in `TiledImage`."""
    choices = {axis: choice for axis, choice in choices.items() if choice is not None}
    if "page" in choices:
        if len(choices) > 1:
            raise TypeError("`page` counts through all the pages, so it excludes a choice along an axis")
        axes = {"page": math.prod(axes.values())}
    for axis in choices:
        if axis not in axes:
            _check_has_length_one(axis, axes, names, sample_axes)
    lengths = {axis: 1 for axis in (*choices, "page") if axis not in axes} | dict(axes)
    indices, shape = [], []
    for axis, length in lengths.items():
        choice, whole = choices.get(axis, slice(None) if axis in axes else 0), range(length)
        is_one = isinstance(choice, str) or (not isinstance(choice, slice) and np.ndim(choice) == 0)
        if isinstance(choice, slice):
            chosen: Sequence[int] = whole[choice]
        else:
            items: Any = [choice] if is_one else choice
            chosen = [_index_of(each, axis, axes, names) for each in items]
        if not chosen:
            raise ValueError(f"{axis}={choice!r} chooses no page")
        indices.append(chosen)
        shape += [] if is_one else [len(chosen)]
    return PageChoice(indices, tuple(lengths.values()), tuple(shape))


def _check_has_length_one(
    axis: str, axes: Mapping[str, int], names: Sequence[str], sample_axes: Sequence[str]
) -> None:
    """An axis that the pages lack may be chosen along, unless the file may hold it in another way."""
    found = f"the pages lie along {dict(axes)}"
    if axis not in _USUAL_AXES:
        raise TypeError(f"there is no option or axis {axis!r}: {found}")
    if not axes.keys() <= _USUAL_AXES:
        raise ValueError(f"the file does not say which pages have which {axis}: {found}, so choose by that")
    if axis in sample_axes and not (axis == "channel" and len(names) == 1):
        raise ValueError(
            f"`{axis}` chooses among pages, but this file has it in a pixel's samples, the result's last axis"
            "; `bands` of `read_region` chooses among those"
        )


def _index_of(given: int | str, axis: str, axes: Mapping[str, int], names: Sequence[str]) -> int:
    if isinstance(given, bool):
        raise TypeError(f"{axis} is chosen by integers, not by a mask of booleans")
    named = (lambda: names) if axis == "channel" else None
    return checked_index(given, axis, axes.get(axis, 1), named, f"the pages lie along {dict(axes)}")


def read_runs(readers: list[RegionReader], page_size: int, dtype: np.dtype[Any]) -> ib.Array:
    """Decode the readers of some runs of pages, each of `page_size` samples, into one flat array."""
    if len(readers) == 1:
        return read_pixels(readers[0], raises=True)
    device, sizes = readers[0].options.device, page_size * np.array([each.mosaic.pages for each in readers])
    with own_stream(device):
        out = ib.empty(int(sizes.sum()), dtype, device)
        places = [
            out[end - size : end] for size, end in zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True)
        ]
        is_aligned = page_size * dtype.itemsize % WORD_BYTES == 0
        targets = places if is_aligned else [ib.empty(len(each), dtype, device) for each in places]
    joint = JointReader(device)
    for reader, target in zip(readers, targets, strict=True):
        joint.add(reader, target)
    joint.decode()
    for reader in readers:
        joint.raise_error(reader)
    with own_stream(device):
        for place, target in () if is_aligned else zip(places, targets, strict=True):
            ib.copy(place, target, wait=False)
    return out
