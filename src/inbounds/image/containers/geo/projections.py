"""Spells out the map projection of GeoTIFF's keys, under the names that well-known text (WKT 1) has."""

import math
from typing import NamedTuple

from inbounds.image.containers.geo.epsg import CrsError
from inbounds.image.containers.geo.geokeys import GeoKeys, Key

_LATITUDE = Key.NATURAL_ORIGIN_LATITUDE, Key.FALSE_ORIGIN_LATITUDE, Key.CENTRE_LATITUDE
_LONGITUDE = Key.NATURAL_ORIGIN_LONGITUDE, Key.FALSE_ORIGIN_LONGITUDE, Key.CENTRE_LONGITUDE
_PARAMETERS: dict[str, tuple[float, tuple[Key, ...]]] = {
    "latitude_of_origin": (0, _LATITUDE),
    "latitude_of_center": (0, _LATITUDE),
    "central_meridian": (0, (Key.POLE_LONGITUDE, *_LONGITUDE)),
    "longitude_of_center": (0, _LONGITUDE),
    "standard_parallel_1": (0, (Key.STANDARD_PARALLEL_1,)),
    "standard_parallel_2": (0, (Key.STANDARD_PARALLEL_2,)),
    "azimuth": (0, (Key.AZIMUTH,)),
    "rectified_grid_angle": (90, (Key.RECTIFIED_GRID_ANGLE,)),
    "scale_factor": (1, (Key.SCALE_AT_NATURAL_ORIGIN, Key.SCALE_AT_CENTRE)),
    "false_easting": (0, (Key.FALSE_EASTING, Key.CENTRE_EASTING, Key.FALSE_ORIGIN_EASTING)),
    "false_northing": (0, (Key.FALSE_NORTHING, Key.CENTRE_NORTHING, Key.FALSE_ORIGIN_NORTHING)),
}
"""The default of each parameter, and the keys in which writers put it."""
_OFFSETS = "false_easting", "false_northing"

_ORIGIN, _CENTRE = ("latitude_of_origin", "central_meridian"), ("latitude_of_center", "longitude_of_center")
_SCALED, _PARALLELS = (*_ORIGIN, "scale_factor"), ("standard_parallel_1", "standard_parallel_2")
_OBLIQUE = *_CENTRE, "azimuth", "rectified_grid_angle", "scale_factor"
_MERCATOR, _LAMBERT_AZIMUTHAL, _POLAR_STEREOGRAPHIC, _SOUTH_ORIENTED = 7, 10, 15, 27
_METHODS: dict[int, tuple[str, tuple[str, ...]]] = {
    1: ("Transverse_Mercator", _SCALED),
    3: ("Hotine_Oblique_Mercator", _OBLIQUE),
    4: ("Laborde_Oblique_Mercator", (*_CENTRE, "azimuth", "scale_factor")),
    _MERCATOR: ("Mercator_1SP", _SCALED),
    8: ("Lambert_Conformal_Conic_2SP", (*_ORIGIN, *_PARALLELS)),
    9: ("Lambert_Conformal_Conic_1SP", _SCALED),
    _LAMBERT_AZIMUTHAL: ("Lambert_Azimuthal_Equal_Area", _CENTRE),
    11: ("Albers_Conic_Equal_Area", (*_CENTRE, *_PARALLELS)),
    12: ("Azimuthal_Equidistant", _CENTRE),
    13: ("Equidistant_Conic", (*_CENTRE, *_PARALLELS)),
    14: ("Stereographic", _SCALED),
    _POLAR_STEREOGRAPHIC: ("Polar_Stereographic", _SCALED),
    16: ("Oblique_Stereographic", _SCALED),
    17: ("Equirectangular", ("standard_parallel_1", *_ORIGIN)),
    18: ("Cassini_Soldner", _ORIGIN),
    19: ("Gnomonic", _ORIGIN),
    20: ("Miller_Cylindrical", _CENTRE),
    21: ("Orthographic", _ORIGIN),
    22: ("Polyconic", _ORIGIN),
    23: ("Robinson", ("longitude_of_center",)),
    24: ("Sinusoidal", ("longitude_of_center",)),
    25: ("VanDerGrinten", ("central_meridian",)),
    26: ("New_Zealand_Map_Grid", _ORIGIN),
    _SOUTH_ORIENTED: ("Transverse_Mercator_South_Orientated", _SCALED),
    28: ("Cylindrical_Equal_Area", ("standard_parallel_1", "central_meridian")),
    9815: ("Hotine_Oblique_Mercator_Azimuth_Center", _OBLIQUE),
}
"""The name of each method, and its parameters besides the false easting and northing."""
_MERCATOR_2SP = "Mercator_2SP", ("standard_parallel_1", "central_meridian")
_UTM_NORTH, _UTM_SOUTH, _UTM_ZONES = 16000, 16100, 60


class Projection(NamedTuple):
    """A method and its parameters, which are in the system's own units of angle and length."""

    method: int
    name: str
    parameters: dict[str, float]

    @property
    def wkt(self) -> str:
        parameters = (f'PARAMETER["{name}",{value!r}]' for name, value in self.parameters.items())
        return ",".join([f'PROJECTION["{self.name}"]', *parameters])

    @property
    def axes(self) -> str:
        if self.method == _SOUTH_ORIENTED:
            return 'AXIS["Westing",WEST],AXIS["Southing",SOUTH]'
        latitude = self.parameters.get("latitude_of_origin", self.parameters.get("latitude_of_center", 0))
        if self.method == _POLAR_STEREOGRAPHIC or (self.method == _LAMBERT_AZIMUTHAL and abs(latitude) == 90):
            away = "SOUTH" if latitude > 0 else "NORTH"
            return f'AXIS["Easting",{away}],AXIS["Northing",{away}]'
        return 'AXIS["Easting",EAST],AXIS["Northing",NORTH]'


def projection_of(keys: GeoKeys, radians: float, scale: float) -> Projection:
    """The keys' method and parameters. `radians` is the unit of angles, and `scale` converts the lengths."""
    if (method := keys.code(Key.METHOD)) not in _METHODS:
        raise CrsError(f"its projection has the method {method}, which is not known")
    has_parallel = keys.number(Key.STANDARD_PARALLEL_1) is not None
    name, names = _MERCATOR_2SP if method == _MERCATOR and has_parallel else _METHODS[method]
    parameters = {}
    for each in (*names, *_OFFSETS):
        default, sources = _PARAMETERS[each]
        parameters[each] = default if (value := keys.number(*sources)) is None else value
    parameters |= {each: parameters[each] * scale for each in _OFFSETS}
    if "azimuth" in parameters:  # This alone is in degrees, whatever the unit.
        parameters["azimuth"] *= math.radians(1) / radians
    if method == _POLAR_STEREOGRAPHIC and parameters["scale_factor"] == 1:
        del parameters["scale_factor"]  # The latitude is then that of true scale.
    return Projection(method, name, parameters)


def is_utm(conversion: int) -> bool:
    return any(0 < conversion - first <= _UTM_ZONES for first in (_UTM_NORTH, _UTM_SOUTH))


def utm_projection(conversion: int, radians: float, metres: float) -> Projection:
    """The projection of a zone of UTM, in units of these sizes."""
    meridian = round(math.radians(6 * (conversion % 100) - 183) / radians, 10)
    values = 0, meridian, 0.9996, 500_000 / metres, 10_000_000 * (conversion > _UTM_SOUTH) / metres
    return Projection(1, _METHODS[1][0], dict(zip((*_SCALED, *_OFFSETS), values, strict=True)))
