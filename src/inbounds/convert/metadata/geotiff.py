"""Reads and writes georeferencing. A GeoJP2 box holds the GeoTIFF tags in a TIFF file of one pixel."""

import io
from typing import Any

import numpy as np

from inbounds.convert.metadata.model import GDAL_KINDS, Metadata

TAGS = 33550, 33922, 34264, 34735, 34736, 34737
"""ModelPixelScale, ModelTiepoint, ModelTransformation, GeoKeyDirectory, GeoDoubleParams, GeoAsciiParams."""
GDAL_TAGS = {"GDAL_METADATA": 42112, "GDAL_NODATA": 42113}


def read_tags(page: Any) -> list[tuple[Any, ...]]:
    """Return the GeoTIFF tags of a `tifffile.TiffPage`, in the form that `tifffile.imwrite` takes."""
    tags = (tag for tag in page.tags if tag.code in TAGS)
    return [
        (t.code, int(t.dtype), t.count, t.value.encode() if isinstance(t.value, str) else t.value, True)
        for t in tags
    ]


def read_geojp2(body: bytes) -> list[tuple[Any, ...]] | None:
    """Return the tags in the body of a GeoJP2 box, or None if it is damaged."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(body), is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
            return read_tags(file.pages.first)
    except Exception:  # tifffile has errors of many classes.
        return None


def make_geojp2(metadata: Metadata) -> bytes:
    """Return the body of a GeoJP2 box, or nothing if there is no need for one.

    It holds GDAL's two tags too, which `open_slide` reads there, though GDAL does not.
    """
    if not (metadata.geotiff_tags or GDAL_KINDS & set(metadata.kinds())):
        return b""
    import tifffile

    texts = ((code, metadata.tiff_text(name)) for name, code in GDAL_TAGS.items())
    tags = metadata.geotiff_tags + [(code, "s", 0, text, True) for code, text in texts if text]
    tifffile.imwrite(file := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=tags, metadata=None)
    return file.getvalue()
