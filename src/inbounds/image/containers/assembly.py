"""Copies the parts of a mosaic into its output, from decoded windows or from a fill value."""

import math
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.features import block_threads
from inbounds.batching.record import Record
from inbounds.batching.rounding import round_up
from inbounds.batching.scheduler import own_stream
from inbounds.batching.staging import Uploader, staging_buffer
from inbounds.image.containers.mosaic import Mosaic
from inbounds.image.containers.tiled import TileFormat
from inbounds.image.core.shape import PLANE_ALIGNMENT, dtype_of

_BAND_ROWS, _MAX_BANDS = 32, 1024
WORD_BYTES = 8
_LOADS = 4
"""How many loads a GPU's thread has in flight. With one, it would mostly wait for the memory."""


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
    out: ib.Array, pixels: ib.Array, copies: ib.Array, shift: int, step: ib.Const, upsamples: ib.Const
) -> None:
    """Axis 0 of the grid is the rectangle, and axis 1 divides its rows. `step` interleaves planes.

    A row takes a warp, or a block of one thread. `shift` is added to each source. Both arrays start at a
    multiple of `WORD_BYTES`.
    """
    rect = copies[ib.block_id(0)].copy()
    rect.source += shift
    places = rect.source | rect.source_stride | rect.target | rect.target_stride | rect.length
    warps = -(-ib.block_size() // 32)
    for y in range(ib.block_id(1) * warps + ib.thread_id() // 32, rect.rows, ib.grid_size(1) * warps):
        target = out[rect.target + y * rect.target_stride :]
        if upsamples:
            source = pixels[rect.source + (rect.first_y + y) // rect.down * rect.source_stride :]
            for x in range(ib.thread_id() % 32, rect.length, min(ib.block_size(), 32)):
                target[x * step] = source[(rect.first_x + x) // rect.across]
        else:
            source = pixels[rect.source + y * rect.source_stride :][: rect.length]
            if step == 1 and out.dtype == pixels.dtype and places * out.dtype.itemsize % WORD_BYTES == 0:
                _copy_row(target[: rect.length].view(ib.u64), source.view(ib.u64), 1)
            else:
                _copy_row(target, source, step)


@ib.kernel
def _copy_reduced_rects(
    out: ib.Array, pixels: ib.Array, copies: ib.Array, shift: int, step: int, channels: int, reduce: int
) -> None:
    """Copy as `_copy_rects` does, but from windows at full size: the first of every 2^`reduce` pixels."""
    rect = copies[ib.block_id(0)].copy()
    for y in range(ib.block_id(1), rect.rows, ib.grid_size(1)):
        source = pixels[shift + rect.source + (y << reduce) * rect.source_stride :]
        for at in range(ib.thread_id(), rect.length, ib.block_size()):
            x, channel = divmod(at, channels)
            out[rect.target + y * rect.target_stride + at * step] = source[(x << reduce) * channels + channel]


@ib.function
def _copy_row(target: ib.Array, source: ib.Array, step: ib.Const) -> None:
    if ib.block_size() == 1:
        for x in range(len(source)):
            target[x * step] = source[x]
        return
    for x in range(ib.lane_id(), len(source), 32 * _LOADS):
        values = tuple(source[x + 32 * k] if x + 32 * k < len(source) else 0 for k in range(_LOADS))
        for k in ib.unroll(range(_LOADS)):
            if x + 32 * k < len(source):
                target[(x + 32 * k) * step] = values[k]


@ib.kernel(checks="in_place", opt_level=1)
def _plan_copies(
    copies: ib.Array,
    parts: ib.Array,
    windows: ib.Array,
    starts: ib.Array,
    widths: ib.Array,
    channels: int,
    reduce: int,
) -> None:
    count = ib.i64(0)
    for index in range(len(windows)):
        window, stride = windows[index].copy(), widths[index] * channels
        corner = window.stream_box
        for part in parts[window.first_part :][: window.parts]:
            (y, first_y), (x, first_x) = divmod(part.box.y0, window.down), divmod(part.box.x0, window.across)
            source = starts[index] + ((y - corner.y0) * stride + (x - corner.x0) * channels << reduce)
            place = part.target, part.target_stride, part.box.height, part.box.width * channels
            copies[count] = RectCopy(source, stride, *place, window.down, window.across, first_y, first_x)
            count += 1


def _grid_for(copies: ib.Array, rows: int, device: str) -> tuple[tuple[int, int], int]:
    """The grid and the block size of `_copy_rects`. `rows` is the most that any of the copies has."""
    return (len(copies), min(-(-rows // _BAND_ROWS), _MAX_BANDS)), block_threads(device)


class _Plan(NamedTuple):
    """The copies of all the windows, as if these were decoded end to end into one buffer."""

    starts: ib.Array
    """The byte of that buffer at which each window starts."""
    copies: ib.Array
    ends: ib.Array
    """The index in `copies` after each window's last."""


class Assembly:
    """Copies a mosaic's decoded windows into its output, with one launch for each chunk.

    A chunk usually holds a run of the windows end to end. One plan then serves all such chunks.
    """

    def __init__(
        self,
        out: ib.Array,
        mosaic: Mosaic,
        windows: ib.Array,
        shapes: ib.Array,
        is_good: ib.Array,
        tile_format: TileFormat,
    ) -> None:
        """`shapes` has the `OutputShape` of each window, which is valid where `is_good` is true."""
        self._out, self._mosaic, self._windows = out, mosaic, windows
        self._shapes, self._is_good = shapes, is_good
        self._reduce = mosaic.grid.y.reduce if tile_format.has_indices else 0
        may_upsample = tile_format.chroma_subsampling is not None
        self._upsamples = may_upsample and bool((windows["down"] * windows["across"] > 1).any())
        self._rows = min(mosaic.totals.height, mosaic.grid.y.tile)
        self._plan: _Plan | None = None

    def paste(self, uploader: Uploader, members: ib.Array, pixels: ib.Array, starts: ib.Array) -> None:
        """Copy from the windows with these ascending indices, which are at `starts` in a buffer of bytes."""
        dtype = dtype_of(self._shapes[members[0]])
        with ib.span("paste"):
            if found := self._planned(uploader, members, starts):
                copies, shift = found
            else:
                windows, widths = self._windows.take(members), self._shapes["width"].take(members)
                copies, shift = self._upload_copies(uploader, windows, starts // dtype.itemsize, widths), 0
            blocks, grid = _grid_for(copies, self._rows, uploader.device), self._mosaic.grid
            arguments = self._out, pixels.view(dtype), copies, shift // dtype.itemsize, grid.planes
            if self._reduce:
                _copy_reduced_rects[blocks](*arguments, grid.tile_channels, self._reduce)
            else:
                _copy_rects[blocks](*arguments, self._upsamples)

    def _planned(
        self, uploader: Uploader, members: ib.Array, starts: ib.Array
    ) -> tuple[ib.Array, int] | None:
        """A chunk's copies in the plan, and the bytes to add to their sources, if the plan fits the chunk."""
        first, end = int(members[0]), int(members[-1]) + 1
        if not end - first == len(members) < len(self._windows):
            return None
        plan = self._plan = self._plan or self._plan_all(uploader)
        shifts = starts - plan.starts[first:end]
        if np.count_nonzero(shifts != shifts[0]):
            return None
        start = int(plan.ends[first - 1]) if first else 0
        return plan.copies[start : int(plan.ends[end - 1])], int(shifts[0])

    def _plan_all(self, uploader: Uploader) -> _Plan:
        shapes, windows = self._shapes, self._windows
        widths, itemsizes = shapes["width"] * self._is_good, np.maximum(shapes["itemsize"], 1)
        sizes = round_up(shapes["height"] * widths * shapes["channels"] * itemsizes, PLANE_ALIGNMENT)
        starts = sizes.cumsum() - sizes
        copies = self._upload_copies(uploader, windows, starts // itemsizes, widths)
        return _Plan(starts, copies, windows["parts"].cumsum())

    def _upload_copies(
        self, uploader: Uploader, windows: ib.Array, starts: ib.Array, widths: ib.Array
    ) -> ib.Array:
        """`starts` has the index of each window's first sample, and `widths` the pixels in its rows."""
        staged = staging_buffer(int(windows["parts"].sum()) * RectCopy.dtype.itemsize, uploader.device)
        parts, channels = self._mosaic.parts, self._mosaic.grid.tile_channels
        copies = staged.view(RectCopy.dtype)
        _plan_copies.forall(1)(copies, parts, windows, starts, widths, channels, self._reduce)
        return uploader.send(staged).view(RectCopy.dtype)


def fill_parts(uploader: Uploader, out: ib.Array, mosaic: Mosaic, parts: ib.Array, pixel: Any) -> None:
    """Queue one launch that fills some parts with a value or a colour, from one row of it for each plane."""
    scale = len(out) // mosaic.size  # A palette makes several samples of each that the mosaic counts.
    boxes, copies = parts["box"], np.zeros(len(parts), RectCopy.dtype)
    copies["target"], copies["target_stride"] = parts["target"] * scale, parts["target_stride"] * scale
    copies["rows"] = boxes["y1"] - boxes["y0"]
    copies["length"] = (boxes["x1"] - boxes["x0"]) * (mosaic.grid.tile_channels * scale)
    length, planes = int(copies["length"].max()), mosaic.grid.planes
    if planes > 1:
        row = np.broadcast_to(np.array(pixel, out.dtype), planes).repeat(length)
        copies["source"] = parts["target"] % planes * length
    else:
        row = np.tile(np.array(pixel, out.dtype), length // np.size(pixel))
    rows, (row, copies) = int(copies["rows"].max()), uploader.upload_all(row, copies)
    _copy_rects[_grid_for(copies, rows, uploader.device)](out, row, copies, 0, planes, False)


def interleave(planes: list[ib.Array], device: str) -> ib.Array:
    """Join arrays of one shape and type along a new last axis, and wait for that."""
    shape, count, uploader = planes[0].shape, len(planes), Uploader(device)
    rows, width = math.prod(shape[:-1]), shape[-1]
    copies = np.zeros(count, RectCopy.dtype)
    copies["target"], copies["target_stride"] = np.arange(count), width * count
    copies["source_stride"], copies["rows"], copies["length"] = width, rows, width
    with own_stream(device):
        out, uploaded = ib.empty(rows * width * count, planes[0].dtype, device), uploader.upload(copies)
        for number, plane in enumerate(planes):
            own = uploaded[number : number + 1]
            _copy_rects[_grid_for(own, rows, device)](out, plane.reshape(-1), own, 0, count, False)
    return out.reshape((*shape, count))
