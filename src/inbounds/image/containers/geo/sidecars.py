"""Reads the small files beside an image that may place it: a world file, and GDAL's `.aux.xml`."""

import contextlib
import os
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from inbounds.image.containers.geo.geokeys import Transform, from_centres
from inbounds.image.containers.tiff.companions import beside, with_suffix
from inbounds.image.io.source import ByteSource

_MAX_BYTES = 1 << 24  # An .aux.xml file may hold histograms and a table of attributes too.


class Auxiliary(NamedTuple):
    """What an `.aux.xml` file says. It overrules the image's own header."""

    crs: str | None = None
    transform: Transform | None = None
    nodata: str | None = None


def read_auxiliary(image: ByteSource) -> Auxiliary:
    try:
        root = ElementTree.fromstring(_read(with_suffix(image, ".aux.xml")))
    except (ElementTree.ParseError, LookupError, ValueError):  # The last two are for its encoding.
        return Auxiliary()
    transform = None
    with contextlib.suppress(ValueError):
        c, a, b, f, d, e = map(float, root.findtext("GeoTransform", "").split(","))
        transform = a, b, c, d, e, f
    crs = root.findtext("SRS", "").strip() or None
    return Auxiliary(crs, transform, root.findtext("PAMRasterBand[@band='1']/NoDataValue"))


def read_world_file(image: ByteSource) -> Transform | None:
    """The transform in the world file of an image. That of "a.tif" is "a.tfw", "a.tifw" or "a.wld"."""
    own_name = os.path.basename(image.path or "")
    stem, suffix = os.path.splitext(unquote(own_name) if image.is_remote else own_name)
    for own in (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"):
        for name in (stem + own.lower(), stem + own.upper()):
            with contextlib.suppress(ValueError):
                a, d, b, e, c, f = map(
                    float, _read(beside(image, name)).replace(b",", b".").split(None, 6)[:6]
                )
                if (a or b) and (d or e):
                    return from_centres(a, b, c, d, e, f)
    return None


def _read(file: ByteSource | None) -> bytes:
    return file.read(0, min(file.size, _MAX_BYTES)) if file else b""
