"""The interface between a container of tiled images and the code that reads their regions.

`Slide` and `RegionReader` use nothing else of a container, so a new one only implements `TiledImage`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError, Kind
from inbounds.image.containers.color_conversion import NO_CONVERSION, ColorConversion
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource
from inbounds.image.io.sparse import SparseFile

Pixel: TypeAlias = float | tuple[float, ...]
"""One value for all the channels, or one for each."""
BACKGROUND: Final = "background"
"""The `fill` that is white on a brightfield slide, and otherwise what a tile that is left out has anyway."""
WHITE = 255

_ASSOCIATED = {"label": "label", "macro": "macro", "overview": "macro", "thumbnail": "thumbnail"}


def associated_name(series: str) -> str | None:
    """OpenSlide's name for a series that accompanies a slide, or None. Bio-Formats says "label image"."""
    return _ASSOCIATED.get(series.lower().removesuffix(" image"))


def series_number(names: Sequence[str], chosen: int | str, file: str | None) -> int:
    """Find a series by its number, its name or its key among the associated images."""
    for known in (range(len(names)), names, [associated_name(each) for each in names]):
        if chosen in known:
            return list(known).index(chosen)
    raise DecodeError("request", f"there is no series {chosen!r}, only {list(names)}", 0, file)


@dataclass(frozen=True)
class SlideLevel:
    """One resolution of a slide. A strip counts as a tile that is as wide as the image."""

    height: int
    width: int
    channels: int
    dtype: np.dtype[Any]
    tile_height: int
    tile_width: int
    downsample: float
    """How many pixels of level 0 lie along the side of one pixel of this level."""
    compression: int
    """The value of TIFF's Compression tag."""
    pages: int
    """The number of images of this size, such as focal planes, or stains that are stored apart."""
    photometric: str
    """What the first channels are when they are read: "grey", "RGB", "CMYK", "CIELab" or "bands"."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)[: 2 if self.channels == 1 else 3]


class SharedStream(NamedTuple):
    """The one stream of which all the tiles of a level are regions. Each pair is (down, across)."""

    open: Callable[[], SparseFile]
    reduce: int
    """The reduction of the stream that gives the level."""
    origin: tuple[int, int]
    size: tuple[int, int]
    """Where the image starts on the grid that reductions halve, and its full size."""

    def reduced_size(self, reduce: int) -> tuple[int, ...]:
        """The size of the level after a further reduction."""
        shift, axes = self.reduce + reduce, zip(self.origin, self.size, strict=True)
        return tuple((-start >> shift) - (-(start + size) >> shift) for start, size in axes)


class TileFormat(NamedTuple):
    """How the tiles of one page are stored, and how their samples become pixels."""

    spec: StreamSpec
    """The codec and the type of the stored samples. The reader adds the shapes."""
    channels: int
    """The stored samples of a pixel, in all planes together."""
    planes: int = 1
    """The number of planes: 1 if a tile holds every channel, and otherwise `channels`."""
    pads_edge_tiles: bool = True
    """Whether a tile at the edge has the full size. It matters only for streams without headers."""
    chroma_subsampling: tuple[int, int] | None = None
    """The rows and columns of pixels that share a sample, if planes 1 and 2 are said to be smaller."""
    background: float = 0
    """The stored value of a tile that is left out."""
    conversion: ColorConversion = NO_CONVERSION
    row_bytes: int = 0
    """The size of a tile's row, if the rows are uncompressed and so can be read singly."""
    spare_rows: int = 0
    """How many rows a stream without a header may have beyond those of a tile."""
    has_indices: bool = False
    """Whether the samples are a palette's indices, which a reduction must choose among and never blend."""
    tile_depth: int = 1
    first_slice: int = 0
    """A tile of a volume holds `tile_depth` pages, one below the other. This page is one of those slices."""
    stream: SharedStream | None = None
    """If this is given, a tile's length from `locate` is only the cost of a window, in pixels."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored samples."""
        assert self.spec.dtype is not None
        return self.spec.dtype

    @property
    def is_cosited(self) -> bool:
        """Whether a reduced pixel is centred on the first pixel of its block, and not on the block."""
        return self.has_indices or self.spec.codec == "jpeg2000"

    @property
    def output(self) -> tuple[int, np.dtype[Any]]:
        """The channels and the type of the pixels."""
        return self.conversion.output(self.channels, self.dtype)


class Band(NamedTuple):
    """What one of a pixel's samples measures. The quantity is the sample times `scale`, plus `offset`."""

    name: str | None = None
    scale: float = 1.0
    offset: float = 0.0


class Georeferenced(Protocol):
    """Where an image lies on the Earth. `Slide` documents the members."""

    @property
    def crs(self) -> str | None: ...

    @property
    def transform(self) -> tuple[float, ...] | None: ...

    def nodata(self, dtype: np.dtype[Any]) -> float | None: ...

    def bands(self, count: int) -> list[Band]: ...

    def without_values(self) -> "Georeferenced":
        """The same place, with no no-data value and nothing about bands."""


class TiledImage(ABC):
    """An open image with levels, each with pages, each cut into a regular grid of tiles.

    Threads may share one. `Slide` checks the numbers of levels and pages, documents the attributes, and can
    be pickled if its image can.
    """

    levels: tuple[SlideLevel, ...]
    name: str | None = None
    """The name that messages use."""
    series: tuple[str, ...] = ("",)
    description: str = ""
    mpp: float | None = None
    icc_profile: bytes | None = None
    orientation: int = 1
    has_alpha: bool = False
    """Whether the channel after the colours is opacity."""

    # `Slide` asks for these only when its user does, so a container may make them cached properties.
    channel_names: tuple[str, ...] = ()
    page_axes: Mapping[str, int] = MappingProxyType({})
    """The lengths of the axes, such as "z" and "channel", along which the pages lie, the slowest first."""
    mask: "TiledImage | None" = None

    @functools.cached_property
    def georeference(self) -> Georeferenced | None:
        return None

    def sample_axes(self) -> tuple[str, ...]:
        """Which of "t", "z" and "channel" a user may take the samples of a pixel for."""
        return ("channel",) if self.levels[0].channels > 1 else ()

    @functools.cached_property
    def is_brightfield(self) -> bool:
        """Whether it is in 8-bit RGB and is no map. What a scanner leaves out of such an image is glass."""
        base = self.levels[0]
        if base.photometric != "RGB" or base.dtype != np.uint8:
            return False
        found = self.georeference
        return not found or (self.nodata() is None and found.transform is None)

    def nodata(self) -> Pixel | None:
        """The no-data value, converted as the samples are by the `color` that the image was opened with."""
        return None

    def vendor_properties(self) -> dict[str, str]:
        """Read the file's metadata, under OpenSlide's names. `Slide` adds what follows from the levels."""
        return {}

    def associated(self) -> "Mapping[str, Callable[[], TiledImage]]":
        """Give a function that opens each of "label", "macro" and "thumbnail" that the slide has.

        Such an image borrows this one's files, and is not closed.
        """
        return {}

    @abstractmethod
    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        """Describe a page's tiles, or raise a DecodeError that says why the page cannot be read."""

    @abstractmethod
    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        """Give the source, the offsets and the lengths of some tiles. One that is left out has length 0.

        Tiles are numbered by plane, then row, then column, and the numbers ascend. They go on into the later
        pages of a run from `page_runs`. A range may reach beyond a truncated source.
        """

    def page_runs(self, level: int, pages: ib.Array) -> list[ib.Array]:
        """Cut a list of pages into runs, each of which has one source and one `TileFormat`."""
        return list(pages.reshape(-1, 1))

    @abstractmethod
    def close(self) -> None:
        """Close whatever the image itself has opened."""

    def error(self, kind: Kind, cause: str, offset: int = 0) -> DecodeError:
        return DecodeError(kind, cause, offset, self.name)
