"""The GPU's kernel that undoes the filters.

A filter never mixes the bytes of one pixel, so each of them is a plane of its own. A warp takes one plane of
a band of 32 rows. Each lane has a row, and stays one pixel behind the lane above, which passes its bytes down
by a shuffle. The warp moves through the band in sheared tiles, which shared memory transposes so that loads
and stores run along the rows.

The band's last row goes to the next band through `edges`, where a word has both a byte and the flag that it
is there. So all the bands of an image are at work together, two tiles apart, and need no fence.
"""

import numpy as np

import inbounds as ib
from inbounds.batching.features import chained_blocks
from inbounds.batching.rounding import ceil_div
from inbounds.image.codecs.png.filters import Filter, checked_filter, predict
from inbounds.image.codecs.png.layout import Pass, PngChunk

_BAND = 32
"""The rows of a band, and the columns of a tile."""
_TILE_STRIDE = _BAND + 4  # A column of the tile then lies in all the banks.
_LOADS = 16
"""How many rows a lane loads before it waits for the first."""
_READY = 1 << 8
_MAX_WARPS, _MIN_WARPS_PER_IMAGE, _MAX_WARPS_PER_IMAGE = 1 << 16, 8, 1024


def edge_bytes(capacities: ib.Array) -> ib.Array:
    """Return the scratch memory for images whose inflated data may take so many bytes."""
    return 4 * (capacities // _BAND + 2)


def unfilter_in_bands(chunk: PngChunk, headers: ib.Array, device: str) -> None:
    """Queue the kernel. `headers` is the host's copy of the chunk's."""
    count, planes = len(headers), (headers["components"] * headers["depth"] >> 3).clip(1)
    bands = int((planes * -(-headers["height"] // _BAND)).max())
    warps = min(bands, max(_MAX_WARPS // count, _MIN_WARPS_PER_IMAGE), _MAX_WARPS_PER_IMAGE)
    words = ib.zeros(count + len(chunk.inflated.out) // _BAND + 1, np.int32, device)
    _unfilter_bands[(count, chained_blocks(device, warps)), _BAND](chunk, words[:count], words[count:])


@ib.struct
class _Band:
    """One plane of some rows. Its sample at (y, x) is `data[start + y * stride + x * step]`."""

    data: ib.Array
    start: int
    stride: int
    step: int
    at: int = 0

    def load(self, tile: ib.Array, column: int, inside: ib.u32) -> None:
        """Row y of this lane's column of a tile is at x = column - y. It exists if `inside` has bit y.

        The others are zeros, which to the left of the image unfilter to zeros.
        """
        self._seek(column, inside)
        for first in range(0, _BAND, _LOADS):
            values = tuple(self.data[self._next()] if inside >> first + k & 1 else 0 for k in range(_LOADS))
            for k in ib.unroll(range(_LOADS)):
                tile[first + k, ib.lane_id()] = values[k]

    def store(self, tile: ib.Array, column: int, inside: ib.u32) -> None:
        self._seek(column, inside)
        for first in range(0, _BAND, _LOADS):
            for k, value in enumerate(tuple(tile[first + k, ib.lane_id()] for k in range(_LOADS))):
                if inside >> first + k & 1:
                    self.data[self._next()] = value

    def _seek(self, column: int, inside: ib.u32) -> None:
        """Go to the row above the first that exists. One moving position saves the registers of 32."""
        self.at = self.start + column * self.step + (ib.ctz(inside) - 1) * (self.stride - self.step)

    def _next(self) -> int:
        self.at += self.stride - self.step
        return self.at


@ib.kernel
def _unfilter_bands(chunk: PngChunk, tickets: ib.Array, edges: ib.Array) -> None:
    """Axis 0 of the grid is the image. Its warps take the bands in order, so none waits for an idle one."""
    index, each = ib.block_id(0), Pass()
    header, size = chunk.headers[index].copy(), chunk.inflated.outcomes[index].size
    step, bands_before, bands = header.pixel_bytes, 0, 0
    while True:
        ticket = ib.warp.broadcast(ib.atomic_add(tickets, index, 1) if ib.lane_id() == 0 else 0)
        band, plane = divmod(int(ticket), step)
        while band >= bands:
            if not each.advance(header):
                return
            bands_before = bands
            bands += ceil_div(each.rows_in(size), _BAND)
        top = (band - bands_before) * _BAND
        start = chunk.inflated.streams[index].out_start + each.start + top * each.stride
        rows, columns, kind = each.rows_in(size) - top, (each.stride - 1) // step, ib.i32(Filter.NONE)
        if ib.lane_id() < rows:
            kind = checked_filter(chunk, index, chunk.inflated.out[start + ib.lane_id() * each.stride])
        source = _Band(chunk.inflated.out, start + 1 + plane, each.stride, step)
        target = _Band(source.data, source.start, source.stride, step)
        if header.is_direct:
            target.data, target.stride = chunk.raster.samples, columns * step
            target.start = chunk.raster.image_offset(index) + top * target.stride + (plane ^ header.swap)
        # The edge below a whole band has a word for each 32 of the band's bytes.
        edge = start // _BAND + plane * columns
        _unfilter_band(source, target, kind, rows, columns, edges, edge, top > 0)


@ib.function
def _unfilter_band(
    source: _Band,
    target: _Band,
    kind: ib.i32,
    rows: int,
    columns: int,
    edges: ib.Array,
    edge: int,
    is_later: bool,
) -> None:
    """`rows` counts to the end of the pass, and `edge` is the place of the band's last row in `edges`."""
    tile, lane, height = ib.shared((_BAND + 1, _TILE_STRIDE), ib.u8), ib.lane_id(), min(rows, _BAND)
    reads_edge = is_later and ib.warp.broadcast(kind) >= Filter.UP
    left, corner = ib.i32(0), ib.i32(0)
    for first in range(0, columns + height - 1, _BAND):
        column = first + lane
        inside = ib.u32((1 << min(column + 1, height)) - 1 & -1 << max(column + 1 - columns, 0))
        source.load(tile, column, inside)
        tile[_BAND, lane] = _await_byte(edges, edge - source.stride + column, reads_edge and column < columns)
        ib.warp.sync()
        left, corner = _unfilter_tile(tile, kind, left, corner)
        ib.warp.sync()
        if rows > _BAND and inside >> _BAND - 1:
            ib.atomic_exchange(edges, edge + column - (_BAND - 1), _READY | tile[_BAND - 1, lane])
        target.store(tile, column, inside)


@ib.function
def _await_byte(edges: ib.Array, at: int, is_needed: bool) -> ib.i32:
    """`atomic_or` reads the word, since unlike `atomic_load` it does not delay later accesses."""
    word = ib.i32(0 if is_needed else _READY)
    while ib.warp.any(word < _READY):
        if word < _READY:
            word = ib.atomic_or(edges, at, 0)
    return word


@ib.function
def _unfilter_tile(tile: ib.Array, kind: ib.i32, left: ib.i32, corner: ib.i32) -> tuple[ib.i32, ib.i32]:
    """The tile's extra row has the bytes above its first."""
    lane = ib.lane_id()
    for x in range(_BAND):
        edge, passed = ib.i32(tile[_BAND, x]), ib.warp.shuffle_up(left, 1)
        above = passed if lane else edge
        left, corner = tile[lane, x] + predict(kind, left, above, corner) & 255, above
        tile[lane, x] = left
    return left, corner
