"""Unpacks a huge strip that was decompressed at the start of its own image."""

from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.image.codecs import bands
from inbounds.image.codecs.raster import HostChunk
from inbounds.image.codecs.tiff.packing import Packing
from inbounds.image.core.shape import OutputShape


def take_bands(
    chunk: HostChunk, whole: ChunkArrays, packing: Packing
) -> Iterator[tuple[ChunkArrays, ib.Array, ib.Array]]:
    """Yield a copy of each band's stored rows, the bytes that they become, and the band's `RasterHeader`.

    Unpacking never shortens a row. So from the bottom up, no band overwrites the stored rows of another.
    """
    shape = OutputShape(*chunk.headers["shape"][0].item())
    stored_bytes, row_bytes = packing.row_bytes(shape), shape.size // shape.height
    count = max(bands.BAND_BYTES // (row_bytes * packing.down), 1)
    rows = ib.empty(count * stored_bytes, np.uint8, chunk.device)
    for top in reversed(range(0, shape.height, count * packing.down)):
        height, headers = min(count * packing.down, shape.height - top), chunk.headers.copy()
        headers["shape"]["height"] = height
        origin, size = packing.stored_rows(top) * stored_bytes, packing.stored_rows(height) * stored_bytes
        ib.copy(rows[:size], whole.out[origin:][:size], wait=False)
        image = chunk.image_bytes[top * row_bytes :][: height * row_bytes]
        outputs = bands.start_band(chunk, whole, rows, np.array([origin]), np.array([size]), image)
        yield outputs, image, chunk.upload(headers)
