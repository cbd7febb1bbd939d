"""Puts together an image's `crs`, `transform`, `nodata` and bands from their sources, in GDAL's order."""

import contextlib
import copy
import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.image.containers.geo.crs import crs_of
from inbounds.image.containers.geo.epsg import CrsError
from inbounds.image.containers.geo.geokeys import TIE_POINTS, GeoKeys, Transform, transform_of
from inbounds.image.containers.geo.gml import GmlGrid
from inbounds.image.containers.geo.sidecars import read_auxiliary, read_band_items, read_world_file
from inbounds.image.containers.tiled import Band
from inbounds.image.io.source import ByteSource

_METADATA, _NODATA = 42112, 42113
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_WINDOWS_SPELLINGS = {r"1\.#INF.*": "inf", r"1\.#(QNAN|SNAN|IND).*": "nan"}


class Georeference:
    """An `.aux.xml` file comes first, then GeoTIFF's tags, then GML, and last a world file."""

    def __init__(self, source: ByteSource, tags: Mapping[int, Any], gml: bytes = b"") -> None:
        """`tags` has the bytes of each of GeoTIFF's text tags, and an array for each other one."""
        self._source, self._tags, self._keys = source, tags, GeoKeys(tags)
        self._tagged = transform_of(tags, self._keys)
        self._grid = None if self._tagged or TIE_POINTS in tags else GmlGrid(gml)
        self._auxiliary = read_auxiliary(source)

    @functools.cached_property
    def crs(self) -> str | None:
        if self._auxiliary.crs:
            return self._auxiliary.crs
        if TIE_POINTS in self._tags and not self.transform:  # The keys are about the control points.
            return None
        with self._refusing():
            return self._grid.crs if self._grid else crs_of(self._keys)

    @functools.cached_property
    def transform(self) -> Transform | None:
        with self._refusing():
            found = (
                self._auxiliary.transform or self._tagged or (self._grid.transform if self._grid else None)
            )
        return found or read_world_file(self._source)

    def nodata(self, dtype: np.dtype[Any]) -> float | None:
        """The value as samples of this type hold it, or None if it is beyond their range."""
        tagged = self._tags.get(_NODATA)
        text = self._auxiliary.nodata or (tagged.decode("latin-1") if isinstance(tagged, bytes) else "")
        if (value := _number(text.partition("\0")[0])) is None:
            return None
        if dtype.kind != "f":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            return (int(value) if value == int(value) else value) if low <= value <= high else None
        if dtype.itemsize == 8 or not math.isfinite(value):
            return float(value)
        if math.isclose(abs(value), _FLOAT32_MAX, rel_tol=1e-7):  # Writers print it with too few digits.
            return math.copysign(_FLOAT32_MAX, value)
        return float(np.float32(value)) if abs(value) < _FLOAT32_MAX else None

    def bands(self, count: int) -> list[Band]:
        tagged = self._tags.get(_METADATA)
        items = {**read_band_items(tagged if isinstance(tagged, bytes) else b""), **self._auxiliary.bands}

        def number(band: int, role: str, default: float) -> float:
            return default if (value := _number(items.get((band, role), ""))) is None else float(value)

        return [
            Band(items.get((band, "description")), number(band, "scale", 1.0), number(band, "offset", 0.0))
            for band in range(count)
        ]

    def without_values(self) -> "Georeference":
        place = copy.copy(self)
        place._tags = {tag: value for tag, value in self._tags.items() if tag not in (_METADATA, _NODATA)}
        place._auxiliary = self._auxiliary._replace(nodata=None, bands={})
        return place

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except CrsError as error:
            cause = f"its coordinate reference system cannot be given, since {error}"
            raise DecodeError("unsupported", cause, None, self._source.name) from None


def _number(text: str) -> float | None:
    """Parse a number. A whole one stays exact, since a float cannot hold every integer of 64 bits."""
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text := text.strip().replace(",", ".")):
        return int(text)
    for pattern, spelling in _WINDOWS_SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    try:
        return float(text)
    except ValueError:
        return None
