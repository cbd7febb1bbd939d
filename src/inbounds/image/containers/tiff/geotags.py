"""Copies the tags that georeference a page, so that they can be interpreted once the file is closed."""

from typing import Any

import numpy as np

GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 42113
"""GeoTIFF's scale, tie points, matrix, keys, doubles and text, and GDAL's no-data value."""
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
