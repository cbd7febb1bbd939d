"""Chooses what to read and decode for the pieces of a mosaic: whole tiles, or windows of large ones."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.tiff.levels import Page
from inbounds.image.containers.tiff.pasting import Mosaic, runs

SPARE_BYTES = 64 << 20
"""What a call may use beside its pixels, however low the limit is."""
_LARGE_TILE = 1 << 20  # In pixels.
_WINDOW_OVERHEAD = 1 << 16  # In pixels: a window decodes the whole of each code-block that it touches.
_MOST_EXPANSION, _HEADER_BYTES = 4, 1 << 12  # Of a tile's coded data against its samples.


class Windows(NamedTuple):
    """The files of a batch. Each is a tile or a window of one, and serves a run of the mosaic's pieces."""

    tiles: ib.Array
    """Their places in `mosaic.tiles`."""
    boxes: ib.Array
    """(y0, x0, y1, x1) in the tile."""
    firsts: ib.Array
    counts: ib.Array
    are_whole: bool

    def pieces_of(self, windows: ib.Array) -> tuple[ib.Array, ib.Array]:
        """For each piece of these windows: which of them it is from, and its own number."""
        which, numbers = runs(self.counts[windows])
        return which, self.firsts[windows][which] + numbers


def tile_ranges(page: Page, tiles: ib.Array, tile_bytes: int, file_size: int) -> tuple[ib.Array, ib.Array]:
    """The offset and the length of each, which are 0 for a tile that the directory does not list.

    A length that no coder would need for a tile is believed only as far as the start of the next tile.
    """
    offsets, lengths = np.zeros((2, len(tiles)), np.int64)
    is_listed = tiles < len(page.offsets)
    offsets[is_listed], lengths[is_listed] = page.offsets[tiles[is_listed]], page.lengths[tiles[is_listed]]
    plausible = min(_MOST_EXPANSION * tile_bytes + _HEADER_BYTES, file_size)
    if (is_long := lengths > plausible).any():
        starts = np.append(np.sort(page.offsets), np.iinfo(np.int64).max)
        room = starts[starts.searchsorted(offsets[is_long], "right")] - offsets[is_long]
        lengths[is_long] = np.minimum(lengths[is_long], np.maximum(room, plausible))
    return offsets, lengths


def choose_windows(mosaic: Mosaic, tiles: ib.Array, lengths: ib.Array, most_pixels: int) -> Windows:
    """For these tiles, which have so many coded bytes.

    Small tiles are decoded whole if the limit allows. Any other has one window round all its pieces, or a
    window for each piece where that is less work, although each window reads the coded data again.
    """
    grid, firsts, counts = mosaic.grid, mosaic.firsts[tiles], mosaic.counts[tiles]
    area = grid.tile.prod(dtype=np.float64)
    if not len(tiles) or (area <= _LARGE_TILE and area * len(tiles) <= most_pixels):
        extents = grid.extents(mosaic.tiles[tiles])
        return Windows(tiles, np.hstack([np.zeros_like(extents), extents]), firsts, counts, True)

    starts, ends = mosaic.insets, mosaic.insets + mosaic.extents
    low = np.minimum.reduceat(starts, mosaic.firsts)[tiles]
    high = np.maximum.reduceat(ends, mosaic.firsts)[tiles]
    together = (high - low).prod(axis=1, dtype=np.float64)
    apart = np.add.reduceat(mosaic.extents.prod(axis=1), mosaic.firsts)[tiles]
    again = (counts - 1) * (lengths.astype(np.float64) + _WINDOW_OVERHEAD)
    is_split = (apart + again < together) | (together > most_pixels)
    owners, numbers = runs(np.where(is_split, counts, 1))
    pieces, is_piece = firsts[owners] + numbers, is_split[owners]
    boxes = np.where(is_piece[:, None], np.hstack([starts, ends])[pieces], np.hstack([low, high])[owners])
    return Windows(tiles[owners], boxes, pieces, np.where(is_piece, 1, counts[owners]), False)
