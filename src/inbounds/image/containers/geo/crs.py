"""Turns GeoTIFF's keys into a string that PROJ takes for the same system as GDAL reads from them.

That is an EPSG code if the file has one, an OGC URN if it combines codes, and otherwise WKT 1.
"""

import math
import re
from typing import NamedTuple

from inbounds.image.containers.geo import epsg
from inbounds.image.containers.geo.epsg import CrsError
from inbounds.image.containers.geo.geokeys import GeoKeys, Key
from inbounds.image.containers.geo.projections import is_utm, projection_of, utm_projection

_PROJECTED, _GEOGRAPHIC, _GEOCENTRIC = 1, 2, 3
_ESRI_WKT = "ESRI PE String = "
_WGS84_ELLIPSOID, _WEB_MERCATOR = 7030, 3857
_WEB_MERCATOR_NAME = "WGS_1984_Web_Mercator_Auxiliary_Sphere"
_EAST_NORTH_SYSTEMS = {9001: 4400, 9002: 4495, 9003: 4497}
"""EPSG's coordinate systems of easting and northing, in metres, feet and US survey feet."""
_WITH_COMPOUND_SYSTEMS = (1, 1)  # GDAL ignores the vertical keys of earlier revisions.
_DEGREE = math.radians(1)


class _Unit(NamedTuple):
    name: str
    size: float
    """The size in metres or radians."""

    @property
    def wkt(self) -> str:
        return f"UNIT[{_quoted(self.name)},{self.size!r}]"


def crs_of(keys: GeoKeys) -> str | None:
    """The system that the keys define, or None if they define none. Raises CrsError if it is unknown."""
    if not keys:
        return None
    horizontal, vertical = _horizontal(keys), keys.code(Key.VERTICAL_CRS)
    if vertical and keys.revision >= _WITH_COMPOUND_SYSTEMS and horizontal.startswith("EPSG:"):
        if epsg.has("vertical", vertical):
            return f"{horizontal}+{vertical}"
        if epsg.has("geographic_3d", vertical) and keys.code(Key.MODEL_TYPE) == _GEOGRAPHIC:
            return f"EPSG:{vertical}"
    return horizontal


def _horizontal(keys: GeoKeys) -> str:
    code, geographic = keys.code(Key.PROJECTED_CRS), keys.code(Key.GEOGRAPHIC_CRS)
    model = keys.code(Key.MODEL_TYPE) or (_PROJECTED if code else 0)
    if model == _GEOGRAPHIC:
        return f"EPSG:{geographic}" if geographic else _Geographic(keys, 0).wkt
    if model == _GEOCENTRIC:
        if not geographic:
            raise CrsError("it is geocentric, and has no EPSG code")
        return f"EPSG:{geographic}"
    _, is_esri, wkt = keys.text(Key.PROJECTED_CITATION).partition(_ESRI_WKT)
    if is_esri and not (model == _PROJECTED and code):
        return f"EPSG:{_WEB_MERCATOR}" if _WEB_MERCATOR_NAME in wkt else wkt
    if model == _PROJECTED and (code or keys.code(Key.PROJECTION) or keys.code(Key.METHOD)):
        return _projected(keys, code)
    name = keys.text(Key.CITATION) or keys.text(Key.PROJECTED_CITATION) or "unnamed"
    unit = _linear_unit(keys, epsg.METRE)
    return f'LOCAL_CS[{_quoted(name)},{unit.wkt},AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


def _projected(keys: GeoKeys, code: int) -> str:
    """A projected system, in which the keys may replace the datum or the unit of the one with this code."""
    geographic, unit_code = keys.code(Key.GEOGRAPHIC_CRS), keys.code(Key.LINEAR_UNITS)
    if code and not (geographic or unit_code):
        return f"EPSG:{code}"
    base, conversion = 0, keys.code(Key.PROJECTION)
    if code:
        if (parts := epsg.projected(code)) is None:
            return f"EPSG:{code}"
        base, conversion, own_unit = *parts[:2], epsg.row("systems", parts.coordinate_system)[0]
        geographic, unit_code = geographic or base, unit_code or own_unit
        if (geographic, unit_code) == (base, own_unit):
            return f"EPSG:{code}"
    unit = _linear_unit(keys, unit_code or epsg.METRE)
    if conversion and not (is_utm(conversion) or keys.code(Key.METHOD)):
        system = _EAST_NORTH_SYSTEMS.get(unit_code or epsg.METRE * (unit.size == 1))
        if not (geographic and system):
            raise CrsError(f"it has EPSG's projection {conversion} with a datum or a unit of its own")
        return (
            f"urn:ogc:def:crs,crs:EPSG::{geographic},cs:EPSG::{system},coordinateOperation:EPSG::{conversion}"
        )
    datum = _Geographic(keys, base)
    projection = (
        projection_of(keys)
        if keys.code(Key.METHOD)
        else utm_projection(conversion, datum.unit.size, unit.size)
    )
    citation = keys.text(Key.CITATION) or keys.text(Key.PROJECTED_CITATION)
    name = _fields(citation).get("PCS Name") or citation.partition("\n")[0] or "unnamed"
    nodes = _quoted(name), datum.wkt, projection.wkt, unit.wkt, projection.axes
    return f"PROJCS[{','.join(nodes)}]"


def _linear_unit(keys: GeoKeys, default: int) -> _Unit:
    if not (code := keys.code(Key.LINEAR_UNITS)) and (size := keys.number(Key.LINEAR_UNIT_SIZE)):
        return _Unit("unknown", size)
    return _Unit(*epsg.row("units", code or default))


class _Geographic:
    """A geographic system. Each code gives defaults for the parts below it, which other keys may replace."""

    def __init__(self, keys: GeoKeys, default: int) -> None:
        self._keys, self._names = keys, _fields(keys.text(Key.GEOGRAPHIC_CITATION))
        self._code = keys.code(Key.GEOGRAPHIC_CRS) or default
        datum, system = epsg.row("geographic", self._code) if self._code else (0, 0)
        self._datum = keys.code(Key.DATUM) or datum
        self.unit = self._unit(epsg.row("systems", system)[0] if system else epsg.DEGREE)

    def _unit(self, default: int) -> _Unit:
        code = self._keys.code(Key.ANGULAR_UNITS)
        if not code and (size := self._keys.number(Key.ANGULAR_UNIT_SIZE)):
            return _Unit(self._names.get("AUnits", "unknown"), size)
        name, size = (
            epsg.row("units", code or default) if epsg.has("units", code or default) else ("", _DEGREE)
        )
        return _Unit("degree", _DEGREE) if math.isclose(size, _DEGREE) else _Unit(name, size)

    @property
    def wkt(self) -> str:
        name, ellipsoid, meridian = self._names.get("Datum", "unknown"), 0, 0
        if self._datum:
            name, ellipsoid, meridian = epsg.row("datums", self._datum)
        datum = [_quoted(name), self._ellipsoid(ellipsoid)]
        if not self._datum and len(shift := self._keys.numbers(Key.TO_WGS84)) in (3, 7):
            datum.append(f"TOWGS84[{','.join(map(repr, [*shift, 0, 0, 0, 0][:7]))}]")
        nodes = [
            _quoted(self._names.get("GCS Name", name)),
            f"DATUM[{','.join(datum)}{_authority(self._datum)}]",
            self._meridian(meridian if self._code or meridian != epsg.GREENWICH else 0),
            self.unit.wkt,
            'AXIS["Latitude",NORTH],AXIS["Longitude",EAST]',
        ]
        return f"GEOGCS[{','.join(nodes)}{_authority(self._code)}]"

    def _ellipsoid(self, default: int) -> str:
        keys = self._keys
        code, major = keys.code(Key.ELLIPSOID) or default, keys.number(Key.SEMI_MAJOR_AXIS)
        if not (code or major):
            code = _WGS84_ELLIPSOID  # GDAL assumes this too.
        name, own_major, inverse = epsg.row("ellipsoids", code) if code else ("unnamed", 0, 0)
        major = major or own_major
        if (stated := keys.number(Key.INVERSE_FLATTENING)) is not None:
            inverse = stated
        elif minor := keys.number(Key.SEMI_MINOR_AXIS):
            inverse = major / (major - minor) if major != minor else 0
        return f"SPHEROID[{_quoted(self._names.get('Ellipsoid', name))},{major!r},{inverse!r}]"

    def _meridian(self, default: int) -> str:
        if code := self._keys.code(Key.PRIME_MERIDIAN) or default:
            name, degrees = epsg.row("meridians", code)
        else:
            degrees = (self._keys.number(Key.PRIME_MERIDIAN_LONGITUDE) or 0) * self.unit.size / _DEGREE
            name = self._names.get("Primem", "unnamed" if degrees else "Greenwich")
        return f"PRIMEM[{_quoted(name)},{degrees!r}]"


def _fields(citation: str) -> dict[str, str]:
    """The names in a citation such as "GCS Name = WGS 84|Datum = WGS_1984", as GDAL and ArcGIS write it."""
    return dict(re.findall(r"(?:^|\|)([A-Za-z ]{1,12}) = ([^|]+)", citation))


def _authority(code: int) -> str:
    return f',AUTHORITY["EPSG","{code}"]' if code else ""


def _quoted(name: str) -> str:
    return '"' + re.sub(r'["“”\x00-\x1f]', " ", name) + '"'
