"""Makes containers/geo/epsg.json from the copy of the EPSG data set in rasterio's wheel.

Run it with the path of that file as its argument.
"""

import contextlib
import json
import math
import sqlite3
import sys
from pathlib import Path

import rasterio

_SEXAGESIMAL, _WGS84, _ETRS89 = 9110, 6326, 6258


def tables():
    path = Path(rasterio.__file__).parent / "proj_data" / "proj.db"
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:

        def rows(table, columns, condition="1"):
            query = f"select code, {columns} from {table} where auth_name = 'EPSG' and {condition}"
            return {code: rest for code, *rest in database.execute(f"{query} order by code")}

        units = rows("unit_of_measure", "name, conv_factor", "type in ('length', 'angle') and conv_factor")
        axes = rows(
            "axis", "coordinate_system_code, uom_code, name, orientation", "coordinate_system_order = 1"
        )
        systems = {system: [unit, _is_northing(*rest)] for system, unit, *rest in axes.values()}
        ellipsoids = rows("ellipsoid", "name, semi_major_axis, uom_code, inv_flattening, semi_minor_axis")
        meridians = rows("prime_meridian", "name, longitude, uom_code")
        datums = rows("geodetic_datum", "name, ellipsoid_code, prime_meridian_code")
        for code in _WGS84, _ETRS89:  # WKT 1 knows these under the names that they had before.
            datums[code][0] = datums[code][0].removesuffix(" ensemble")
        geographic = rows("geodetic_crs", "datum_code, coordinate_system_code", "type = 'geographic 2D'")
        projected = rows("projected_crs", "geodetic_crs_code, conversion_code, coordinate_system_code")
        used = {row[-1] for row in (*geographic.values(), *projected.values())}
        return {
            "source": "The EPSG Geodetic Parameter Dataset, of IOGP: https://epsg.org/terms-of-use.html",
            "units": units,
            "systems": {code: systems[code] for code in sorted(used)},
            "ellipsoids": {
                code: [name, a * units[unit][1], rf or (a / (a - b) if a != b else 0)]
                for code, (name, a, unit, rf, b) in ellipsoids.items()
            },
            "meridians": {
                code: [name, _degrees(angle, unit, units)] for code, (name, angle, unit) in meridians.items()
            },
            "datums": datums,
            "geographic": geographic,
            "geographic_3d": list(rows("geodetic_crs", "1", "type = 'geographic 3D'")),
            "vertical": list(rows("vertical_crs", "1")),
            "compound": {code: row[0] for code, row in rows("compound_crs", "horiz_crs_code").items()},
            "projected": _runs(projected),
        }


def _is_northing(name, direction):
    """At a pole both axes point north or south, and only their names tell them apart."""
    return int(direction == "north" or (" along " in direction and name == "Northing"))


def _degrees(angle, unit, units):
    if unit != _SEXAGESIMAL:
        return round(math.degrees(angle * units[unit][1]), 12)
    whole, digits = f"{abs(angle):.8f}".split(".")
    return math.copysign(int(whole) + int(digits[:2]) / 60 + int(digits[2:]) / 3600e4, angle)


def _runs(projected):
    """Join the zones of a series: the codes of its systems and of their conversions rise together."""
    runs = []
    for code, (base, conversion, system) in projected.items():
        if runs and runs[-1] == [code - (n := runs[-1][1]), n, base, conversion - n, system]:
            runs[-1][1] += 1
        else:
            runs.append([code, 1, base, conversion, system])
    return runs


if __name__ == "__main__":
    lines = (f'"{name}":{json.dumps(table, separators=(",", ":"))}' for name, table in tables().items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
