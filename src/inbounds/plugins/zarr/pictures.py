"""Maps the chunks of an n-dimensional zarr array to two-dimensional images."""

import math
from typing import Any, NamedTuple

import numpy as np

_MAX_CHANNELS = 4
MIN_WINDOWED_BYTES = 1 << 18
"""A smaller chunk is decoded whole, which spares a pass over its headers."""


class ChunkWindow(NamedTuple):
    """The part of a chunk that a read decodes."""

    region: tuple[int, int, int, int] | None
    """The region (y0, x0, y1, x1) of the chunk's image, or None for all of it."""
    shape: tuple[int, ...]
    """The shape of the region, in the chunk's axes."""
    selection: tuple[Any, ...]
    """The read's selection, relative to the region."""


def _image_axes(chunk: tuple[int, ...]) -> tuple[list[int], list[int], list[int]]:
    """The chunk's axes that become the image's rows, columns and channels. Axes of length 1 are left out."""
    axes = [axis for axis, side in enumerate(chunk) if side != 1]
    channels = [axes.pop()] if len(axes) > 2 and chunk[axes[-1]] <= _MAX_CHANNELS else []
    return axes[:-1], axes[-1:], channels


def image_shape(chunk: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a chunk's image. A short last axis is channels, and planes are stacked vertically."""
    rows, columns, channels = ([chunk[axis] for axis in axes] for axes in _image_axes(chunk))
    return math.prod(rows), math.prod(columns), *channels


def column_axis(chunk: tuple[int, ...]) -> int:
    """Return the axis that runs along the image's rows. The chunk must have more than one sample."""
    return _image_axes(chunk)[1][0]


def count_planes(image: tuple[int, ...], chunk: tuple[int, ...], planar: bool | None) -> int:
    """Return how an image of this (height, width, channels) fills a chunk, or 0 if it does not.

    It is 1 if the chunk has the pixels one after another, and else the channels, which it has as planes.
    `planar` is imagecodecs' option. Without it, what its encoders did shows in the image's shape.
    """
    (height, width, channels), own = image, image_shape(chunk)
    shapes = chunk, own, (own[0], math.prod(own[1:]))
    if (channels == 1 or not planar) and _squeezed(image) in map(_squeezed, shapes):
        return 1
    return channels * (planar is not False and _squeezed((channels, height, width)) == _squeezed(chunk))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def holds(array: np.dtype[Any], samples: np.dtype[Any]) -> bool:
    """Return whether an array's type holds every sample of a decoded image's type."""
    return bool(np.can_cast(samples, np.uint8 if array.kind == "b" else array))


def mismatch(
    image: tuple[int, ...], samples: np.dtype[Any], chunk: tuple[int, ...], array: np.dtype[Any]
) -> str:
    """Say what a chunk holds instead of what it should."""
    return (
        f"holds {samples} of shape {image[: 2 + (image[2] > 1)]}, not {array} of shape {image_shape(chunk)}"
    )


def is_windowed(chunk: tuple[int, ...], dtype: np.dtype[Any], planar: bool | None) -> bool:
    """Return whether a read may decode only a part of a chunk whose image has the size of `image_shape`."""
    is_large = math.prod(chunk) > max(MIN_WINDOWED_BYTES // dtype.itemsize, 1)
    return is_large and not (planar and len(image_shape(chunk)) > 2)


def window_of(chunk: tuple[int, ...], selection: tuple[Any, ...]) -> ChunkWindow:
    """The smallest region that holds a selection, which has an integer, a slice or an array for each axis."""
    rows, (column,), _ = _image_axes(chunk)
    starts, shape, shifted = [0] * len(chunk), list(chunk), list(selection)

    def narrow(axis: int) -> None:
        starts[axis], shape[axis], shifted[axis] = _span(selection[axis], chunk[axis])

    narrow(column)
    top = 0
    for number, axis in enumerate(rows):
        if all(shape[outer] == 1 for outer in rows[:number]):  # Otherwise its rows would not be adjacent.
            narrow(axis)
        top = top * chunk[axis] + starts[axis]
    bottom = top + math.prod(shape[axis] for axis in rows)
    return ChunkWindow(
        (top, starts[column], bottom, starts[column] + shape[column]), tuple(shape), tuple(shifted)
    )


def _span(index: Any, side: int) -> tuple[int, int, Any]:
    """The start and length of what an index reaches along an axis, and the index counted from that start."""
    if isinstance(index, slice):
        taken = range(side)[index]
        return taken.start, taken[-1] - taken.start + 1, slice(None, None, taken.step)
    places = np.asarray(index)
    places = np.flatnonzero(places) if places.dtype.kind == "b" else places
    start = int(places.min())
    return start, int(places.max()) - start + 1, places - start
