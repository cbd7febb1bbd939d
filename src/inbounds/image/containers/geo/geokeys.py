"""Reads GeoTIFF's keys, and the tags that place the raster (OGC 19-008r4)."""

import enum
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

Transform: TypeAlias = tuple[float, float, float, float, float, float]
"""(a, b, c, d, e, f), by which the corner of a pixel is at (a·column + b·row + c, d·column + e·row + f)."""

_USER_DEFINED = 32767
_PIXEL_SCALE, TIE_POINTS, _MATRIX, _DIRECTORY, _DOUBLES, _TEXT = 33550, 33922, 34264, 34735, 34736, 34737
_PIXEL_IS_POINT = 2


class Key(enum.IntEnum):
    MODEL_TYPE = 1024
    RASTER_TYPE = 1025
    CITATION = 1026
    GEOGRAPHIC_CRS = 2048
    GEOGRAPHIC_CITATION = 2049
    DATUM = 2050
    PRIME_MERIDIAN = 2051
    ANGULAR_UNITS = 2054
    ANGULAR_UNIT_SIZE = 2055
    ELLIPSOID = 2056
    SEMI_MAJOR_AXIS = 2057
    SEMI_MINOR_AXIS = 2058
    INVERSE_FLATTENING = 2059
    PRIME_MERIDIAN_LONGITUDE = 2061
    TO_WGS84 = 2062
    PROJECTED_CRS = 3072
    PROJECTED_CITATION = 3073
    PROJECTION = 3074
    METHOD = 3075
    LINEAR_UNITS = 3076
    LINEAR_UNIT_SIZE = 3077
    STANDARD_PARALLEL_1 = 3078
    STANDARD_PARALLEL_2 = 3079
    NATURAL_ORIGIN_LONGITUDE = 3080
    NATURAL_ORIGIN_LATITUDE = 3081
    FALSE_EASTING = 3082
    FALSE_NORTHING = 3083
    FALSE_ORIGIN_LONGITUDE = 3084
    FALSE_ORIGIN_LATITUDE = 3085
    FALSE_ORIGIN_EASTING = 3086
    FALSE_ORIGIN_NORTHING = 3087
    CENTRE_LONGITUDE = 3088
    CENTRE_LATITUDE = 3089
    CENTRE_EASTING = 3090
    CENTRE_NORTHING = 3091
    SCALE_AT_NATURAL_ORIGIN = 3092
    SCALE_AT_CENTRE = 3093
    AZIMUTH = 3094
    POLE_LONGITUDE = 3095
    RECTIFIED_GRID_ANGLE = 3096
    VERTICAL_CRS = 4096


class GeoKeys:
    """The keys of one directory. A key whose value is not where its entry says counts as absent."""

    def __init__(self, tags: Mapping[int, Any]) -> None:
        """`tags` has the bytes of each text tag, and an array for each other one."""
        directory = [int(each) for each in _numbers(tags, _DIRECTORY) if math.isfinite(each)]
        self.revision = tuple(directory[1:3])
        text = tags.get(_TEXT)
        stores = {_DIRECTORY: directory, _DOUBLES: _numbers(tags, _DOUBLES)}
        stores[_TEXT] = text if isinstance(text, bytes) else b""
        self._values: dict[int, Any] = {}
        entries = directory[4 : 4 + 4 * directory[3]] if len(directory) > 4 else []
        for key, tag, count, value in zip(*[iter(entries)] * 4, strict=False):
            if key in _KEYS and key not in self._values:
                self._values[key] = stores.get(tag, [])[value : value + count] if tag else [value]

    def __bool__(self) -> bool:
        return bool(self._values)

    def numbers(self, key: Key) -> list[float]:
        values = self._values.get(key)
        return values if isinstance(values, list) and all(map(math.isfinite, values)) else []

    def number(self, *keys: Key) -> float | None:
        """The value of the first of these keys that the file has."""
        return next((float(values[0]) for key in keys if (values := self.numbers(key))), None)

    def code(self, key: Key) -> int:
        """A key's code, or 0 if it is absent, undefined, user-defined or private."""
        value = int(self.number(key) or 0)
        return value if 0 < value < _USER_DEFINED else 0

    def text(self, key: Key) -> str:
        value = self._values.get(key)
        return value.decode(errors="replace").partition("\0")[0].rstrip("|") if type(value) is bytes else ""


_KEYS = frozenset(Key)


def _numbers(tags: Mapping[int, Any], tag: int) -> Any:
    return [] if isinstance(values := tags.get(tag, b""), bytes) else values.tolist()


def transform_of(tags: Mapping[int, Any], keys: GeoKeys) -> Transform | None:
    """The transform that the tags give. Tie points without a scale are control points, and give none."""
    scale, point, matrix = (_numbers(tags, tag) for tag in (_PIXEL_SCALE, TIE_POINTS, _MATRIX))
    if len(scale) >= 2 and scale[0] and scale[1]:
        if len(point) < 6:
            return None
        a, e = scale[0], -abs(scale[1])  # As in GDAL, since writers that give a negative scale mean north up.
        found = a, 0, point[3] - point[0] * a, 0, e, point[4] - point[1] * e
    elif len(matrix) == 16:
        found = matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]
    else:
        return None
    a, b, c, d, e, f = map(float, found)
    is_point = keys.code(Key.RASTER_TYPE) == _PIXEL_IS_POINT
    return from_centres(a, b, c, d, e, f) if is_point else (a, b, c, d, e, f)


def from_centres(a: float, b: float, c: float, d: float, e: float, f: float) -> Transform:
    """Move the origin of a transform from the centre of the first pixel to its corner."""
    return a, b, c - (a + b) / 2, d, e, f - (d + e) / 2
