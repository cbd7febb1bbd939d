"""Georeferencing: GeoTIFF's tags, which a GeoJP2 box holds in a TIFF file of one pixel."""

import io
from typing import Any

import numpy as np

GEOJP2_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a619ce")
TAGS = 33550, 33922, 34264, 34735, 34736, 34737
"""The pixel scale, the tie points, the transformation, and the keys with their numbers and texts."""


def tags_of(page: Any) -> list[tuple[Any, ...]]:
    """Those of a `tifffile.TiffPage`, as `tifffile.imwrite` takes them."""
    tags = (tag for tag in page.tags if tag.code in TAGS)
    return [
        (t.code, int(t.dtype), t.count, t.value.encode() if isinstance(t.value, str) else t.value, True)
        for t in tags
    ]


def tags_in_box(body: bytes) -> list[tuple[Any, ...]]:
    """Gives none if the box is damaged."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(body), is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
            return tags_of(file.pages.first)
    except Exception:  # tifffile has errors of many classes.
        return []


def box_body(tags: list[tuple[Any, ...]]) -> bytes:
    import tifffile

    tifffile.imwrite(file := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=tags, metadata=None)
    return file.getvalue()
