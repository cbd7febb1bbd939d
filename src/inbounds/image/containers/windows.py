"""Chooses what to decode for a mosaic: whole tiles, or windows of large ones."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.mosaic import Mosaic, expand_runs

_LARGE_TILE = 1 << 20  # A tile with more pixels than this is decoded in windows.
# The cost of a window beyond its own area, in pixels. Each code-block that it touches is decoded whole.
_WINDOW_OVERHEAD = 1 << 16


class Windows(NamedTuple):
    """The streams of a batch. Each is a tile or a window of one, and serves a run of the mosaic's copies."""

    tiles: ib.Array
    """The index of each window's tile in `mosaic.tiles`."""
    boxes: ib.Array
    """Each window, as (y0, x0, y1, x1) in its tile."""
    firsts: ib.Array
    counts: ib.Array
    are_whole: bool

    def copies_of(self, windows: ib.Array) -> tuple[ib.Array, ib.Array]:
        """For each copy that these windows serve, give its window's index among them, and its own index."""
        which, numbers = expand_runs(self.counts[windows])
        return which, self.firsts[windows][which] + numbers


def choose_windows(mosaic: Mosaic, tiles: ib.Array, lengths: ib.Array, max_pixels: int) -> Windows:
    """Choose the windows of some tiles, whose coded sizes are `lengths`.

    Small tiles are decoded whole if the limit allows. Any other tile has one window around all its
    rectangles, or a window for each rectangle if that is less work, although each window reads the coded data
    again.
    """
    grid, firsts, counts = mosaic.grid, mosaic.firsts[tiles], mosaic.counts[tiles]
    area = grid.tile.prod(dtype=np.float64)
    if not len(tiles) or (area <= _LARGE_TILE and area * len(tiles) <= max_pixels):
        extents = grid.extents(mosaic.tiles[tiles])
        return Windows(tiles, np.concatenate([0 * extents, extents], axis=1), firsts, counts, True)

    starts, ends = mosaic.insets, mosaic.insets + mosaic.extents
    low = np.minimum.reduceat(starts, mosaic.firsts)[tiles]
    high = np.maximum.reduceat(ends, mosaic.firsts)[tiles]
    together = (high - low).prod(axis=1, dtype=np.float64)
    apart = np.add.reduceat(mosaic.extents.prod(axis=1), mosaic.firsts)[tiles]
    again = (counts - 1) * (lengths.astype(np.float64) + _WINDOW_OVERHEAD)
    is_split = (apart + again < together) | (together > max_pixels)
    owners, numbers = expand_runs(np.where(is_split, counts, 1))
    copies, is_single = firsts[owners] + numbers, is_split[owners]
    boxes = np.where(is_single[:, None], np.hstack([starts, ends])[copies], np.hstack([low, high])[owners])
    return Windows(tiles[owners], boxes, copies, np.where(is_single, 1, counts[owners]), False)
