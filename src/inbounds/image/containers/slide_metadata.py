"""What a `Slide` says about its image, without decoding any tile."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.properties import (
    OBJECTIVE_POWER,
    associated_properties,
    level_properties,
    positive_number,
)
from inbounds.image.containers.tiled import Band, Pixel, SlideLevel, TiledImage

_ROUNDING = 1.01  # A level's size is rounded, which leaves its downsample a little off the intended one.


class SlideMetadata:
    """The base of `Slide`. Whatever a read does not need is computed on its first use."""

    levels: tuple[SlideLevel, ...]
    """The resolutions, from the largest down."""
    series: tuple[str, ...]
    """The names of all the file's images."""
    mpp: float | None
    """The width of a pixel of level 0 in microns, if the file says."""
    orientation: int
    """How the image is meant to be turned, from 1 to 8 as in Exif, or 1. Reading never applies it."""

    def __init__(self, image: TiledImage) -> None:
        self._image, self._is_closed = image, False
        self.levels, self.series = image.levels, image.series
        self.mpp, self.orientation = image.mpp, image.orientation

    @property
    def name(self) -> str | None:
        """The path or the URL that errors give, if there is one."""
        return self._image.name

    @property
    def description(self) -> str:
        return self._image.description

    @property
    def icc_profile(self) -> bytes | None:
        return self._image.icc_profile

    @property
    def photometric(self) -> str:
        """What the first channels of level 0 are when they are read."""
        return self.levels[0].photometric

    @property
    def crs(self) -> str | None:
        """The coordinate reference system of a georeferenced image, as text that rasterio and pyproj take."""
        return found.crs if (found := self._image.georeference) else None

    @property
    def transform(self) -> tuple[float, ...] | None:
        """The six numbers, in rasterio's order, that map a column and a row of level 0 to coordinates."""
        return found.transform if (found := self._image.georeference) else None

    def level_transform(self, level: int) -> tuple[float, ...] | None:
        """The `transform` of any level. As in rasterio, each level covers the same ground."""
        base, own = self.levels[0], self.levels[self._level_index(level)]
        if (transform := self.transform) is None:
            return None
        return tuple(map(operator.mul, transform, (base.width / own.width, base.height / own.height, 1) * 2))

    @property
    def nodata(self) -> Pixel | None:
        """The value that marks pixels without data, if the file has one. Under a palette it is a colour."""
        return self._image.nodata()

    @property
    def band_names(self) -> tuple[str | None, ...]:
        """The description of each band, that is of each sample of a pixel, or None where it has none."""
        return tuple(band.name for band in self._bands)

    @property
    def scales(self) -> tuple[float, ...]:
        """For each band, the factor that turns its samples into the quantity. Reading never applies it."""
        return tuple(band.scale for band in self._bands)

    @property
    def offsets(self) -> tuple[float, ...]:
        """For each band, what is added after `scales`."""
        return tuple(band.offset for band in self._bands)

    @functools.cached_property
    def _bands(self) -> list[Band]:
        found, count = self._image.georeference, self.levels[0].channels
        return found.bands(count) if found else [Band()] * count

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names of the channels, stains or optical paths. It is empty if the file gives none."""
        return self._image.channel_names

    @property
    def page_axes(self) -> dict[str, int]:
        """The lengths of the axes along which the pages lie, the slowest first, but for those of length 1.

        They are "t", "z", "channel" and any others that the file has, or just "page" if it does not say.
        """
        axes, pages = dict(self._image.page_axes), self.levels[0].pages
        return axes if math.prod(axes.values()) == pages else {"page": pages}

    @functools.cached_property
    def properties(self) -> Mapping[str, str]:
        """The file's metadata as text, under OpenSlide's names where it has them."""
        found = self._vendor_properties | level_properties(self.levels, self.icc_profile)
        for name, open_image in self._associated.items():
            with contextlib.suppress(DecodeError):  # A damaged label must not hide the slide's metadata.
                found |= associated_properties(name, open_image())
        return MappingProxyType(dict(sorted(found.items())))

    @property
    def objective_power(self) -> float | None:
        """The magnification of the objective with which level 0 was scanned, if the file says."""
        return positive_number(self._vendor_properties.get(OBJECTIVE_POWER))

    @functools.cached_property
    def _vendor_properties(self) -> dict[str, str]:
        self._check_open()
        return self._image.vendor_properties()

    @functools.cached_property
    def _associated(self) -> Mapping[str, Callable[[], TiledImage]]:
        self._check_open()
        return self._image.associated()

    def level_for(self, downsample: float) -> int:
        """The number of the smallest level that is reduced no more than `downsample` times."""
        fitting = (n for n, level in enumerate(self.levels) if level.downsample <= downsample * _ROUNDING)
        return max(fitting, default=0)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the slide is closed")

    def _level_index(self, level: int) -> int:
        """Check a level's number, which may count from the end."""
        if not -len(self.levels) <= (index := operator.index(level)) < len(self.levels):
            raise IndexError(f"there is no level {level}: the last is {len(self.levels) - 1}")
        return index % len(self.levels)
