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
_IMAGINE_UNITS = {"meters": 9001, "international_feet": 9002, "feet": 9003, "us_survey_feet": 9003}
_WITH_COMPOUND_SYSTEMS = (1, 1)  # GDAL ignores the vertical keys of earlier revisions.
_DEGREE = math.radians(1)


class _Unit(NamedTuple):
    name: str
    size: float
    """The size in metres or radians."""

    @property
    def wkt(self) -> str:
        return f"UNIT[{_quoted(self.name)},{self.size!r}]"

    def is_just(self, code: int) -> bool:
        """Whether this is the unit with this code."""
        return math.isclose(self.size, epsg.row("units", code)[1], rel_tol=1e-8)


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
    if model == _PROJECTED and (code or keys.code(Key.PROJECTION) or keys.code(Key.METHOD)):
        return _projected(keys, code)
    _, is_esri, wkt = keys.text(Key.PROJECTED_CITATION).partition(_ESRI_WKT)
    if is_esri:
        return f"EPSG:{_WEB_MERCATOR}" if _WEB_MERCATOR_NAME in wkt else wkt
    unit = _linear_unit(keys, epsg.METRE)
    return f'LOCAL_CS[{_name(keys)},{unit.wkt},AXIS["Easting",EAST],AXIS["Northing",NORTH]]'


def _projected(keys: GeoKeys, code: int) -> str:
    """A projected system, in which the keys may replace the datum or the unit of the one with this code."""
    base, conversion, own_unit = 0, keys.code(Key.PROJECTION), epsg.METRE
    if code:
        # The code may be newer than the tables, or be based on a system of three dimensions.
        if (parts := epsg.projected(code)) is None or not epsg.has("geographic", parts.geographic):
            return f"EPSG:{code}"
        base, conversion, own_unit = *parts[:2], epsg.row("systems", parts.coordinate_system)[0]
    keyed_unit, geographic = _linear_unit(keys, own_unit), _Geographic(keys, base)
    unit = _imagine_unit(keys) or keyed_unit
    if code and geographic.is_just(base) and unit.is_just(own_unit):
        return f"EPSG:{code}"
    if keys.code(Key.METHOD):
        projection = projection_of(keys, geographic.unit.size, keyed_unit.size / unit.size)
    elif is_utm(conversion):
        projection = utm_projection(conversion, geographic.unit.size, unit.size)
    else:
        system = next((each for own, each in _EAST_NORTH_SYSTEMS.items() if unit.is_just(own)), None)
        if not (system and geographic.is_just(geographic.code)):
            raise CrsError(f"it has EPSG's projection {conversion} with a datum or a unit of its own")
        codes = f"crs:EPSG::{geographic.code},cs:EPSG::{system},coordinateOperation:EPSG::{conversion}"
        return f"urn:ogc:def:crs,{codes}"
    return f"PROJCS[{_name(keys)},{geographic.wkt},{projection.wkt},{unit.wkt},{projection.axes}]"


def _name(keys: GeoKeys) -> str:
    citation = keys.text(Key.CITATION) or keys.text(Key.PROJECTED_CITATION)
    return _quoted(_fields(citation).get("PCS Name") or citation.partition("\n")[0] or "unnamed")


def _imagine_unit(keys: GeoKeys) -> _Unit | None:
    """ERDAS IMAGINE states the unit of the coordinates in a citation, where it overrules the key."""
    for citation in keys.text(Key.PROJECTED_CITATION), keys.text(Key.CITATION):
        if citation.startswith("IMAGINE") and (found := re.search(r"^Units = (\w+)", citation, re.MULTILINE)):
            if (name := found[1].lower()) in _IMAGINE_UNITS:
                return _Unit(*epsg.row("units", _IMAGINE_UNITS[name]))
            raise CrsError(f"its citation has the unit {name!r:.40}, which is not known")
    return None


def _linear_unit(keys: GeoKeys, default: int) -> _Unit:
    if not (code := keys.code(Key.LINEAR_UNITS)) and (size := keys.number(Key.LINEAR_UNIT_SIZE) or 0) > 0:
        return _Unit("unknown", size)
    return _Unit(*epsg.row("units", code or default))


class _Geographic:
    """A geographic system. Each code gives defaults for the parts below it, which other keys may replace."""

    def __init__(self, keys: GeoKeys, default: int) -> None:
        self._keys, self._names = keys, _fields(keys.text(Key.GEOGRAPHIC_CITATION))
        self.code = keys.code(Key.GEOGRAPHIC_CRS) or default
        datum, system = epsg.row("geographic", self.code) if self.code else (0, 0)
        self._datum = keys.code(Key.DATUM) or datum
        self.unit = self._unit(epsg.row("systems", system)[0] if system else epsg.DEGREE)

    def is_just(self, code: int) -> bool:
        """Whether this is the system with this code, and no key gives it another datum or ellipsoid."""
        if not code or self.code != code or self._datum != epsg.row("geographic", code)[0]:
            return False
        return self._keys.code(Key.ELLIPSOID) in (0, epsg.row("datums", self._datum)[1])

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
            self._meridian(meridian if self.code or meridian != epsg.GREENWICH else 0),
            self.unit.wkt,
            'AXIS["Latitude",NORTH],AXIS["Longitude",EAST]',
        ]
        return f"GEOGCS[{','.join(nodes)}{_authority(self.code)}]"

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
