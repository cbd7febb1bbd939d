"""Copies the parts of a mosaic into its output, from decoded windows or from a fill value."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.features import block_threads
from inbounds.batching.record import Record
from inbounds.batching.staging import Uploader, staging_buffer
from inbounds.image.containers.mosaic import Mosaic

_BAND_ROWS, _MAX_BANDS = 32, 1024


@ib.struct
class RectCopy(Record):
    """The copy of one rectangle between two flat arrays. Places, strides and the length count samples."""

    source: int
    source_stride: int
    target: int
    target_stride: int
    rows: int
    length: int
    down: ib.u8
    across: ib.u8
    """The rows and columns of the target that share a sample of the source."""
    first_y: ib.u8
    first_x: ib.u8
    """The rectangle's corner within its first sample."""


@ib.kernel
def _copy_rects(
    out: ib.Array, pixels: ib.Array, copies: ib.Array, step: ib.Const, upsamples: ib.Const
) -> None:
    """Axis 0 of the grid is the rectangle, and axis 1 divides its rows. `step` interleaves planes."""
    rect = copies[ib.block_id(0)].copy()
    for y in range(ib.block_id(1), rect.rows, ib.grid_size(1)):
        target = out[rect.target + y * rect.target_stride :]
        if upsamples:
            source = pixels[rect.source + (rect.first_y + y) // rect.down * rect.source_stride :]
            for x in range(ib.thread_id(), rect.length, ib.block_size()):
                target[x * step] = source[(rect.first_x + x) // rect.across]
        else:
            source = pixels[rect.source + y * rect.source_stride :][: rect.length]
            for x in range(ib.thread_id(), len(source), ib.block_size()):
                target[x * step] = source[x]


@ib.kernel(checks="in_place", opt_level=1)
def _plan_copies(
    copies: ib.Array,
    parts: ib.Array,
    windows: ib.Array,
    starts: ib.Array,
    widths: ib.Array,
    channels: int,
) -> None:
    count = ib.i64(0)
    for index in range(len(windows)):
        window, stride = windows[index].copy(), widths[index] * channels
        corner = window.stream_box
        for part in parts[window.first_part :][: window.parts]:
            (y, first_y), (x, first_x) = divmod(part.box.y0, window.down), divmod(part.box.x0, window.across)
            source = starts[index] + (y - corner.y0) * stride + (x - corner.x0) * channels
            place = part.target, part.target_stride, part.box.height, part.box.width * channels
            copies[count] = RectCopy(source, stride, *place, window.down, window.across, first_y, first_x)
            count += 1


def _queue_copies(
    out: ib.Array, pixels: ib.Array, copies: ib.Array, rows: int, step: int, upsamples: bool, device: str
) -> None:
    """`rows` is the most that any of the copies has."""
    grid = len(copies), min(-(-rows // _BAND_ROWS), _MAX_BANDS)
    _copy_rects[grid, block_threads(device)](out, pixels, copies, step, upsamples)


def paste_windows(
    uploader: Uploader,
    out: ib.Array,
    mosaic: Mosaic,
    windows: ib.Array,
    pixels: ib.Array,
    starts: ib.Array,
    widths: ib.Array,
    upsamples: bool,
) -> None:
    """Queue one launch that copies all the parts of some decoded windows.

    `starts` has the index of each window's first sample in `pixels`, and `widths` the pixels in its rows.
    Unless `upsamples` is set, no window may be subsampled.
    """
    grid, device = mosaic.grid, uploader.device
    staged = staging_buffer(int(windows["parts"].sum()) * RectCopy.dtype.itemsize, device)
    _plan_copies.forall(1)(
        staged.view(RectCopy.dtype), mosaic.parts, windows, starts, widths, grid.tile_channels
    )
    copies = uploader.send(staged).view(RectCopy.dtype)
    _queue_copies(out, pixels, copies, min(mosaic.totals.height, grid.y.tile), grid.planes, upsamples, device)


def fill_parts(uploader: Uploader, out: ib.Array, mosaic: Mosaic, parts: ib.Array, pixel: Any) -> None:
    """Queue one launch that fills some parts with a value or a colour, from one row of it."""
    scale = len(out) // mosaic.size  # A palette makes several samples of each that the mosaic counts.
    boxes, copies = parts["box"], np.zeros(len(parts), RectCopy.dtype)
    copies["target"], copies["target_stride"] = parts["target"] * scale, parts["target_stride"] * scale
    copies["rows"] = boxes["y1"] - boxes["y0"]
    copies["length"] = (boxes["x1"] - boxes["x0"]) * (mosaic.grid.tile_channels * scale)
    row = np.tile(np.array(pixel, out.dtype), copies["length"].max() // np.size(pixel))
    rows, (row, copies) = int(copies["rows"].max()), uploader.upload_all(row, copies)
    _queue_copies(out, row, copies, rows, mosaic.grid.planes, False, uploader.device)
