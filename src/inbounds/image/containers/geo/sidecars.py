"""Reads what GDAL keeps outside GeoTIFF's keys: a world file, an `.aux.xml` file and its metadata tag."""

import contextlib
import html
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeAlias
from xml.etree import ElementTree

from inbounds.image.containers.geo.geokeys import Transform, from_centres
from inbounds.image.io.companions import beside, with_suffix, world_file_names
from inbounds.image.io.source import ByteSource
from inbounds.image.io.urls import file_name

BandItems: TypeAlias = Mapping[tuple[int, str], str]
"""Text by the number of a band, from 0, and by "description", "scale" or "offset"."""

_MAX_BYTES = 1 << 24  # An .aux.xml file may hold histograms and a table of attributes too.


class Auxiliary(NamedTuple):
    """What an `.aux.xml` file says. It overrules the image's own header."""

    crs: str | None = None
    transform: Transform | None = None
    nodata: str | None = None
    bands: BandItems = MappingProxyType({})


def read_auxiliary(image: ByteSource) -> Auxiliary:
    root = _parse(_read(with_suffix(image, ".aux.xml")))
    transform = None
    with contextlib.suppress(ValueError):
        c, a, b, f, d, e = map(float, root.findtext("GeoTransform", "").split(","))
        transform = a, b, c, d, e, f
    crs = root.findtext("SRS", "").strip() or None
    bands = {
        (number - 1, item.tag.lower()): item.text
        for band in root.iterfind("PAMRasterBand")
        if (number := _index(band.get("band", ""))) > 0
        for item in band
        if item.text
    }
    return Auxiliary(crs, transform, bands.get((0, "nodatavalue")), bands)


def read_band_items(tag: bytes) -> BandItems:
    """What a GDAL_METADATA tag says of the bands. GDAL escapes its text twice."""
    return {
        (_index(item.get("sample", "")), item.get("role", "")): html.unescape(item.text)
        for item in _parse(tag.rstrip(b"\0")).iterfind("Item")
        if item.text
    }


def read_world_file(image: ByteSource) -> Transform | None:
    """The transform in the world file of an image."""
    path = image.path or ""
    for name in world_file_names(file_name(path) if image.is_remote else os.path.basename(path)):
        with contextlib.suppress(ValueError):
            a, d, b, e, c, f = map(float, _read(beside(image, name)).replace(b",", b".").split(None, 6)[:6])
            if (a or b) and (d or e):
                return from_centres(a, b, c, d, e, f)
    return None


def _parse(document: bytes) -> ElementTree.Element:
    """A document that cannot be parsed says nothing."""
    try:
        return ElementTree.fromstring(document)
    except (ElementTree.ParseError, LookupError, ValueError):  # The last two are for its encoding.
        return ElementTree.Element("")


def _index(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else -1


def _read(file: ByteSource | None) -> bytes:
    return file.read(0, min(file.size, _MAX_BYTES)) if file else b""
