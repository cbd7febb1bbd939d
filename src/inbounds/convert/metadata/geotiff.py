"""Reads and writes georeferencing. A GeoJP2 box holds the GeoTIFF tags in a TIFF file of one pixel."""

import io
from typing import Any

import numpy as np

GEOJP2_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
TAGS = 33550, 33922, 34264, 34735, 34736, 34737
"""ModelPixelScale, ModelTiepoint, ModelTransformation, GeoKeyDirectory, GeoDoubleParams, GeoAsciiParams."""


def read_tags(page: Any) -> list[tuple[Any, ...]]:
    """Return the GeoTIFF tags of a `tifffile.TiffPage`, in the form that `tifffile.imwrite` takes."""
    tags = (tag for tag in page.tags if tag.code in TAGS)
    return [
        (t.code, int(t.dtype), t.count, t.value.encode() if isinstance(t.value, str) else t.value, True)
        for t in tags
    ]


def read_geojp2(body: bytes) -> list[tuple[Any, ...]]:
    """Return the tags in the body of a GeoJP2 box, or none if it is damaged."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(body), is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
            return read_tags(file.pages.first)
    except Exception:  # tifffile has errors of many classes.
        return []


def make_geojp2(tags: list[tuple[Any, ...]]) -> bytes:
    """Return the body of a GeoJP2 box that holds these tags."""
    import tifffile

    tifffile.imwrite(file := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=tags, metadata=None)
    return file.getvalue()
