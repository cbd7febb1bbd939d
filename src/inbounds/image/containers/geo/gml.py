"""Reads the grid of a GMLJP2 document, of version 1 or 2 (OGC 05-047r3 and 08-085r8)."""

import re
from xml.etree import ElementTree

from inbounds.image.containers.geo import epsg
from inbounds.image.containers.geo.epsg import CrsError
from inbounds.image.containers.geo.geokeys import Transform, from_centres

_EPSG_NAME = re.compile(
    r"(?P<own_order>urn:(?:x-)?ogc:def:crs:EPSG:(?:[\d.]*:)?|https?://www\.opengis\.net/def/crs/EPSG/[\d.]+/)?"
    r"(?:EPSG:)?(?P<code>\d{1,9})",
    re.IGNORECASE,
)
_SWAPPED_VECTORS = b"GDAL_JP2K_ALT_OFFSETVECTOR_ORDER=TRUE"
"""GDAL leaves this comment where it has written the vector along a column first."""


class GmlGrid:
    """The first rectified grid of a document. It is false if the document has none that is whole."""

    def __init__(self, document: bytes) -> None:
        self._document, self._numbers = document, list[float]()
        try:
            root = ElementTree.fromstring(document.rstrip(b"\0"))
        except (ElementTree.ParseError, LookupError, ValueError):  # The last two are for its encoding.
            return
        if (grid := root.find(".//{*}RectifiedGrid")) is None:
            return
        point, envelope = grid.find("{*}origin/{*}Point"), root.find("{*}boundedBy/{*}Envelope")
        names = (each.get("srsName") for each in (point, envelope, grid) if each is not None)
        self._name = next(filter(None, names), "").strip()
        self._axes = [(each.text or "").lower() for each in grid.findall("{*}axisName")]
        pairs = [*([] if point is None else point[:1]), *grid.findall("{*}offsetVector")[:2]]
        try:
            self._numbers = [
                float(n) for each in pairs for n in (each.text or "").replace(",", " ").split()[:2]
            ]
        except ValueError:
            return

    def __bool__(self) -> bool:
        return len(self._numbers) == 6

    @property
    def crs(self) -> str | None:
        if found := _EPSG_NAME.fullmatch(self._name):
            return f"EPSG:{found['code']}"
        if self._name.endswith("CRS84"):
            return "OGC:CRS84"
        if self._name:
            raise CrsError(f"its GML names it {self._name!r:.100}, which is not an EPSG code")
        return None

    @property
    def transform(self) -> Transform:
        """The transform to easting and northing, or to longitude and latitude, whatever the GML's order."""
        c, f, a, d, b, e = self._numbers
        if self._is_north_first():
            c, f, a, d, b, e = (
                (f, c, e, b, d, a) if _SWAPPED_VECTORS in self._document else (f, c, d, a, e, b)
            )
        return from_centres(a, b, c, d, e, f)

    def _is_north_first(self) -> bool:
        """A URN or a URL means the system's own order of axes, unless the grid names them otherwise."""
        if not ((found := _EPSG_NAME.fullmatch(self._name)) and found["own_order"]):
            return False
        first, second = [*self._axes, "", ""][:2]
        if first.startswith(("east", "long")) and second.startswith(("north", "lat")):
            return False
        return epsg.is_north_first(int(found["code"]))
