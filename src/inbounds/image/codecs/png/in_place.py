"""Decodes a large image in the memory of its result, so that only a band of it needs scratch memory.

The image is inflated at the end of that memory, and unfiltered there. From the top down, each band's rows are
then taken out of their passes, and expanded into the room that this has made. A band starts at a multiple of
eight rows, so it has the passes of an image of its own.
"""

from collections.abc import Iterator

import numpy as np

import inbounds as ib
from inbounds.batching.rounding import round_up
from inbounds.image.codecs import bands
from inbounds.image.codecs.png.layout import Pass, PngChunk, PngHeader
from inbounds.image.codecs.raster import HostChunk, RasterChunk
from inbounds.image.core.shape import PLANE_ALIGNMENT

_CELL_ROWS = 8


class Bands:
    def __init__(self, header: np.void, capacity: int) -> None:
        """`header` is the image's `PngHeader`, and `capacity` the room that its inflation needs."""
        image = PngHeader(*header.item())
        self._row_bytes = image.width * image.channels << image.swap
        widest = max(self._row_bytes, image.filtered_bytes // image.height)
        rows = max(bands.BAND_BYTES // widest & -_CELL_ROWS, _CELL_ROWS)
        self._edges = np.append(np.arange(0, image.height, rows), image.height)
        self._pieces = np.array([_pass_sizes(header, height) for height in np.diff(self._edges).tolist()])
        """The bytes that each band has of each pass."""
        ends, freed = self._edges[1:] * self._row_bytes, self._pieces.sum(axis=1).cumsum()
        self.start = round_up(max(int((ends - freed).max()), 0), PLANE_ALIGNMENT)
        """Where the inflated data must start, so that no band overwrites the rows of a later one."""
        size = round_up(self.start + max(capacity, image.filtered_bytes), PLANE_ALIGNMENT)
        self.spare_bytes = size - round_up(int(ends[-1]), PLANE_ALIGNMENT)

    def take_out(
        self, host: HostChunk, chunk: PngChunk, headers: ib.Array
    ) -> Iterator[tuple[PngChunk, ib.Array]]:
        """Yield each band as a chunk to expand, with the host's copy of its header."""
        raster, totals = chunk.raster, self._pieces.sum(axis=0)
        origins = totals.cumsum() - totals + self._pieces.cumsum(axis=0) - self._pieces
        rest = host.image_bytes[self.start :]
        rows = ib.empty(round_up(int(self._pieces[0].sum()), PLANE_ALIGNMENT), np.uint8, host.device)
        for band, pieces in enumerate(self._pieces):
            rest = _take_pieces(rows, rest, pieces, self._pieces[band + 1 :].sum(axis=0))
            (top, bottom), own = self._edges[band : band + 2].tolist(), headers.copy()
            own["height"] = bottom - top
            image = host.image_bytes[top * self._row_bytes : bottom * self._row_bytes]
            inflated = bands.start_band(host, chunk.inflated, rows, origins[band], pieces, image)
            target = RasterChunk(raster.data, image, raster.headers, raster.placements, raster.failures)
            yield PngChunk(target, inflated, host.upload(own)), own


def _pass_sizes(header: np.void, height: int) -> list[int]:
    band, each, sizes = PngHeader(*header.item()), Pass(), []
    band.height = height
    while each.advance(band):
        sizes.append(int(each.end - each.start))
    return sizes


def _take_pieces(rows: ib.Array, data: ib.Array, pieces: ib.Array, rests: ib.Array) -> ib.Array:
    """Each pass of `data` is a piece and a rest. Copy the pieces to `rows`, and return the joined rests.

    The rests move towards the end, in steps that do not overlap.
    """
    end, taken, shift = int((pieces + rests).sum()), int(pieces.sum()), 0
    for piece, rest in zip(pieces[::-1].tolist(), rests[::-1].tolist(), strict=True):
        start = end - rest
        for stop in range(end, start, -shift) if shift else ():
            first = max(stop - shift, start)
            ib.copy(data[first + shift : stop + shift], data[first:stop], wait=False)
        end, shift = start - piece, shift + piece
        ib.copy(rows[taken - shift :][:piece], data[end:start], wait=False)
    return data[taken:]
