"""Copies the tags that georeference a page, so that they can be interpreted once the file is closed."""

import logging
import sys
import traceback
from typing import Any

import numpy as np

GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113
"""GeoTIFF's scale, tie points, matrix, keys, doubles and text, and GDAL's metadata and no-data value."""
_NUMBER_TYPES = {3: "u2", 4: "u4", 8: "i2", 9: "i4", 11: "f4", 12: "f8"}


def read_geotags(page: Any) -> dict[int, Any]:
    """Give an array for each tag of numbers, and bytes for any other.

    tifffile's own values will not do: it strips and decodes text, into which the keys hold byte offsets.
    """
    found: dict[int, Any] = {}
    for tag in filter(None, map(page.tags.get, GEO_TAGS)):
        page.parent.filehandle.seek(tag.valueoffset)
        found[tag.code] = data = page.parent.filehandle.read(tag.valuebytecount)
        if kind := _NUMBER_TYPES.get(tag.dtype):
            found[tag.code] = np.frombuffer(data, page.parent.byteorder + kind, len(data) // int(kind[1]))
    return found


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """tifffile warns of usual no-data values. This package reads the tag itself, so it drops that warning."""
    if "GDAL_NODATA" not in str(record.msg):
        return True
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return not any(name.startswith("inbounds.") for name in callers)


logging.getLogger("tifffile").addFilter(_is_worth_logging)
