"""Chooses among the samples of a pixel: before reading if they are stored apart, and otherwise after it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.scheduler import own_stream
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.tiled import TiledImage, TileFormat
from inbounds.image.core.options import ColorOverride
from inbounds.image.io.source import ByteSource

Bands: TypeAlias = int | str | Sequence[int | str] | None
"""Numbers from 0 or names, in the order that is wanted. None is all the bands."""
Names: TypeAlias = Callable[[], Sequence[str | None]]
"""Names may cost a round trip, so they are got only if needed."""


def checked_index(given: Any, noun: str, count: int, names: Names | None, extent: str) -> int:
    """Check a number, which may count from the end, or one of the `names`. `extent` says what exists."""
    if names and isinstance(given, str):
        if (found := names().count(given)) != 1:
            problem = f"{found} {noun}s are" if found else f"no {noun} is"
            raise ValueError(f"{problem} named {given!r}: the names are {list(names())}")
        given = names().index(given)
    if not -count <= (index := operator.index(given)) < count:
        raise IndexError(f"there is no {noun} {given}: {extent}")
    return index % count


def band_indices(bands: Any, count: int, names: Names) -> list[int]:
    """Check a choice among so many bands."""
    listed = [bands] if np.ndim(bands) == 0 else bands
    extent = f"they count from 0, and the last is {count - 1}"
    indices = [checked_index(band, "band", count, names, extent) for band in listed]
    if not 0 < len(indices) <= count:
        raise ValueError(f"bands must list from 1 to {count} bands, not {len(indices)}")
    return indices


def are_separate(tiles: TileFormat) -> bool:
    """Whether each band needs only a plane of its own."""
    return tiles.planes > 1 and not tiles.chroma_subsampling and tiles.conversion.kind is ConversionKind.NONE


class ChosenPlanes(TiledImage):
    """Some planes of an image, for reading one page."""

    def __init__(self, image: TiledImage, planes: list[int]) -> None:
        self._image, self._planes = image, np.array(planes)
        self.levels, self.name = image.levels, image.name

    @functools.cached_property
    def is_brightfield(self) -> bool:
        return self._image.is_brightfield

    def narrowed(self, whole: TileFormat) -> TileFormat:
        return whole._replace(channels=len(self._planes), planes=len(self._planes))

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        return self.narrowed(self._image.tile_format(level, page, color, partial))

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        own = self.levels[level]
        per_plane = -(-own.height // own.tile_height) * -(-own.width // own.tile_width)
        planes, places = np.divmod(tiles, per_plane)
        stored, order = np.unique(self._planes[planes] * per_plane + places, return_inverse=True)
        source, offsets, lengths = self._image.locate(level, page, stored)
        return source, offsets[order], lengths[order]

    def close(self) -> None:
        """Do nothing, since the file is the image's."""


def take_bands(pixels: ib.Array, channels: int, bands: list[int], device: str) -> ib.Array:
    """Copy some bands of a flat array of interleaved samples into another."""
    if bands == list(range(channels)):
        return pixels
    count = len(pixels) // channels
    with own_stream(device):
        source, out = pixels.reshape((count, channels)), ib.empty((count, len(bands)), pixels.dtype, device)
        for place, band in enumerate(bands):
            ib.copy(out[:, place], source[:, band], wait=False)
    return out.reshape((count * len(bands),))
