"""Turns decompressed tiles into samples: undoes their byte order and their predictor.

Each kernel has a tile on axis 0 of its grid, and divides the tile's rows along axis 1.
"""

import inbounds as ib
from inbounds.batching.byte_order import byte_swapped
from inbounds.image.codecs.byte_planes import join_byte_planes
from inbounds.kernels.prefix import scan_serial

_SCANS = 4
"""How many samples a GPU's thread loads before it adds them up."""
WORD_BYTES, MAX_WORD_CHANNELS = 8, 4


@ib.struct
class Tiles:
    """The outputs of a `StreamChunk`, and the `RasterHeader` of each."""

    values: ib.Array
    """The outputs, as unsigned samples or as bytes."""
    streams: ib.Array
    outcomes: ib.Array
    headers: ib.Array

    def rows(self, index: int) -> ib.Array:
        """Return the rows of a tile that were wholly decompressed."""
        shape, itemsize = self.headers[index].shape.copy(), self.values.dtype.itemsize
        length = shape.width * shape.channels * shape.itemsize // itemsize
        count = self.outcomes[index].size // (length * itemsize)
        return self.values[self.streams[index].out_start // itemsize :][: count * length].reshape(
            (count, length)
        )


@ib.kernel
def swap_bytes(tiles: Tiles) -> None:
    rows = tiles.rows(ib.block_id(0))
    for y in range(ib.block_id(1), len(rows), ib.grid_size(1)):
        row = rows[y]
        for at in range(ib.thread_id(), len(row), ib.block_size()):
            row[at] = byte_swapped(row[at])


@ib.kernel
def undo_differences(tiles: Tiles, word_channels: ib.Const, fills_words: bool) -> None:
    """Add to each value the one before it in its channel. A row takes a warp, or a block of one thread.

    Unless `word_channels` is 0, all tiles have so many channels. With `fills_words`, each channel of a row
    then fills whole words.
    """
    rows, channels = tiles.rows(ib.block_id(0)), tiles.headers[ib.block_id(0)].shape.channels
    warps = -(-ib.block_size() // 32)
    for y in range(ib.block_id(1) * warps + ib.thread_id() // 32, len(rows), ib.grid_size(1) * warps):
        if word_channels and fills_words:
            _scan_words_by_warp(rows[y], word_channels)
            continue
        pixels = rows[y].reshape((rows.shape[1] // channels, channels))
        for channel in range(channels):
            if ib.block_size() == 1:
                scan_serial(pixels[:, channel], pixels[:, channel], +pixels.dtype(0))
            else:
                _scan_by_warp(pixels[:, channel])


@ib.function
def _scan_by_warp(values: ib.Array) -> None:
    total = +values.dtype(0)
    for first in range(0, len(values), 32 * _SCANS):
        at = first + ib.lane_id()
        own = tuple(values[at + 32 * k] if at + 32 * k < len(values) else 0 for k in range(_SCANS))
        for k in ib.unroll(range(_SCANS)):
            running = total + ib.warp.scan(+own[k])
            if at + 32 * k < len(values):
                values[at + 32 * k] = running
            total = ib.warp.shuffle(running, 31)


@ib.function
def _scan_words_by_warp(row: ib.Array, channels: ib.Const) -> None:
    """A lane takes as many words as there are channels. Those hold whole pixels, which it sums by itself."""
    bits, per_word = row.dtype.bits, WORD_BYTES // row.dtype.itemsize
    groups = row.view(ib.u64).reshape((len(row) // (per_word * channels), channels))
    totals, count = tuple(+row.dtype(0) for _ in range(channels)), per_word * channels
    for first in range(0, len(groups), 32):
        at = first + ib.lane_id()
        words = tuple(groups[at, k] if at < len(groups) else 0 for k in range(channels))
        values = tuple(+row.dtype(words[i // per_word] >> i % per_word * bits) for i in range(count))
        sums = tuple(sum(values[j] for j in range(i % channels, i + 1, channels)) for i in range(count))
        own = sums[count - channels :]
        ends = tuple(totals[c] + ib.warp.scan(own[c]) for c in range(channels))
        values = tuple(sums[i] + (ends[i % channels] - own[i % channels]) for i in range(count))
        if at < len(groups):
            for k in ib.unroll(range(channels)):
                groups[at, k] = sum(
                    ib.u64(row.dtype(values[k * per_word + i])) << i * bits for i in range(per_word)
                )
        totals = ib.warp.shuffle(ends, 31)


@ib.kernel
def join_float_bytes(samples: ib.Array, placements: ib.Array, tiles: Tiles) -> None:
    """Finish predictor 3, whose rows have a plane for each byte of the samples, in every byte order."""
    rows, itemsize = tiles.rows(ib.block_id(0)), samples.dtype.itemsize
    tile, length = samples[placements[ib.block_id(0)].image_start // itemsize :], rows.shape[1] // itemsize
    for y in range(ib.block_id(1), len(rows), ib.grid_size(1)):
        planes = rows[y].reshape((itemsize, length))
        join_byte_planes(tile[y * length :][:length], planes, ib.thread_id(), ib.block_size())


@ib.kernel
def clear_missing_rows(tiles: Tiles) -> None:
    """Set to 0 what follows the whole rows of a tile, where a decompressor may have left anything."""
    stream = tiles.streams[ib.block_id(0)].copy()
    rest = tiles.values[stream.out_start :][tiles.rows(ib.block_id(0)).size : stream.capacity]
    for at in range(
        ib.block_id(1) * ib.block_size() + ib.thread_id(), len(rest), ib.grid_size(1) * ib.block_size()
    ):
        rest[at] = 0
