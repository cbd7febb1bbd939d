"""The facts about EPSG codes that are needed to spell out a system which a file builds from them.

`epsg.json` is an extract of IOGP's EPSG Geodetic Parameter Dataset. tests/image/epsg_tables.py makes it.
"""

import bisect
import functools
import json
from importlib import resources
from typing import Any, NamedTuple

METRE, DEGREE, GREENWICH = 9001, 9102, 8901


class CrsError(Exception):
    """A file has a coordinate reference system that cannot be given. The argument says why."""


class Projected(NamedTuple):
    """The codes of the parts of a projected system."""

    geographic: int
    conversion: int
    coordinate_system: int


@functools.cache
def _tables() -> Any:
    return json.loads(resources.files(__package__).joinpath("epsg.json").read_bytes())


def has(table: str, code: int) -> bool:
    """Whether a code is one of the table's."""
    rows = _tables()[table]
    return (code if isinstance(rows, list) else str(code)) in rows


def row(table: str, code: int) -> Any:
    """Look up a code, or raise a CrsError.

    "units" gives the name and the size in metres or radians; "ellipsoids" the name, the semi-major axis and
    the inverse flattening; "meridians" the name and the degrees; "datums" the name, the ellipsoid and the
    meridian; "geographic" the datum and the coordinate system; "compound" the horizontal system; and
    "systems" the unit of a coordinate system and whether its first axis is the latitude or the northing.
    """
    if not has(table, code):
        raise CrsError(f"it is built on the code {code}, which is not in EPSG's table of {table}")
    return _tables()[table][str(code)]


def projected(code: int) -> Projected | None:
    """The parts of a projected system, or None if the code is not known to be one."""
    runs = _tables()["projected"]
    first, count, geographic, conversion, system = runs[bisect.bisect(runs, [code + 1]) - 1]
    return Projected(geographic, conversion + code - first, system) if 0 <= code - first < count else None


def is_north_first(code: int) -> bool:
    """Whether a system's first axis is the latitude or the northing."""
    code = row("compound", code) if has("compound", code) else code
    if parts := projected(code):
        return bool(row("systems", parts.coordinate_system)[1])
    if has("geographic_3d", code):
        return True
    if not has("geographic", code):
        raise CrsError(f"the order of the axes of EPSG:{code} is not known")
    return bool(row("systems", row("geographic", code)[1])[1])
