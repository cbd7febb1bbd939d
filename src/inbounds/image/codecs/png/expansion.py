"""Makes pixels of unfiltered rows, by unpacking, palettes, transparent colours and deinterlacing."""

import numpy as np

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.image.codecs.png.layout import Pass, PngChunk, PngHeader
from inbounds.image.codecs.raster import HostChunk

_ENTRIES, _MAX_CHANNELS, _OPAQUE = 256, 4, 255
TABLE_BYTES = _ENTRIES * _MAX_CHANNELS
_WARPS = 4
_MAX_WORD_COLUMNS = 1 << 29
"""`_IndexedRow` counts a row's bits and bytes in 32 bits."""


def make_tables(files: Streams, headers: ib.Array) -> ib.Array:
    """Return the lookup tables of the images that need one, and set the `table` of their headers."""
    ends = headers["has_table"].cumsum()
    tables = np.zeros((ends[-1], _ENTRIES, _MAX_CHANNELS), np.uint8)
    if len(tables):
        headers["table"] = ends - 1
        _fill_tables.forall(len(files))(tables, files, headers)
    return tables


@ib.kernel
def _fill_tables(tables: ib.Array, files: ib.Ragged, headers: ib.Array) -> None:
    """As in libpng, an index beyond the palette is opaque black."""
    data, header = files[ib.global_id()], headers[ib.global_id()].copy()
    greatest = (1 << header.depth) - 1
    for value in range(greatest + 1 if header.has_table else 0):
        entry = tables[header.table, value]
        if not header.is_expanded:
            entry[0] = value
        elif header.palette_at:
            for c in range(3 if value < header.palette_entries else 0):
                entry[c] = data[header.palette_at + 3 * value + c]
            entry[3] = data[header.transparency_at + value] if value < header.transparency_bytes else _OPAQUE
        else:
            entry[0], entry[1] = value * 255 // greatest, _OPAQUE * (value != header.key)


def expand(host: HostChunk, chunk: PngChunk, headers: ib.Array, tables: ib.Array, runs_warps: bool) -> None:
    """Queue the kernels for the images that are not direct. `headers` is the host's copy of the chunk's."""
    if np.count_nonzero(headers["is_direct"]) == len(headers):
        return
    count, bands = host.row_grid(headers["height"])
    has_word_kernel = runs_warps and int(headers["width"].max()) <= _MAX_WORD_COLUMNS
    by_words = headers["has_table"] & ~headers["is_interlaced"] & has_word_kernel
    if by_words.any():
        entries = tables.reshape(len(tables), TABLE_BYTES).view(np.uint32)
        _look_up_words[(count, -(-bands // _WARPS)), 32 * _WARPS](chunk, entries)
    if not (headers["is_direct"] | by_words).all():
        _expand_rows[(count, bands), host.output_threads](chunk, tables, has_word_kernel)


@ib.kernel(max_registers=64)
def _look_up_words(chunk: PngChunk, entries: ib.Array) -> None:
    """The GPU's kernel for images with a table that are not interlaced. A warp takes a row at a time."""
    index, each = ib.block_id(0), Pass()
    header = chunk.headers[index].copy()
    if header.has_table and not header.is_interlaced and each.advance(header):
        rows, image = chunk.filtered_rows(index, each), chunk.image_rows(index, header)
        table, first = entries[header.table, :_ENTRIES], ib.block_id(1) * _WARPS + ib.thread_id() // 32
        for channels in ib.unroll(range(1, _MAX_CHANNELS + 1)):
            if channels == header.channels:
                for y in range(first, len(rows), ib.grid_size(1) * _WARPS):
                    row = _IndexedRow(rows[y, 1:], table, ib.u32(header.depth))
                    row.write(image[y], -y * len(image[y]) % 4, channels)


@ib.struct
class _IndexedRow:
    indices: ib.Array
    table: ib.Array
    depth: ib.u32

    def write(self, target: ib.Array, misaligned: int, channels: ib.Const) -> None:
        """Neighbouring lanes write neighbouring words, and the bytes before and after the whole words."""
        head, lane = min(misaligned, len(target)), ib.lane_id()
        count = (len(target) - head) // 4
        if count:
            self._write_words(target[head:][: 4 * count].view(ib.u32), head, channels)
        if (at := lane if lane < head else lane + 4 * count) < len(target):
            target[at] = self._pixel(ib.u32(at) // channels, channels) >> 8 * (ib.u32(at) % channels)

    def _write_words(self, words: ib.Array, head: int, channels: ib.Const) -> None:
        for word in range(ib.lane_id(), len(words), 32):
            column, skipped = divmod(ib.u32(head + 4 * word), channels)
            pixels = tuple(self._pixel(column + k, channels) for k in range(-(-4 // channels)))
            words[word] = sum(tuple(each << 8 * channels * k for k, each in enumerate(pixels))) >> 8 * skipped

    def _pixel(self, column: ib.u32, channels: ib.Const) -> ib.u64:
        return ib.u64(self.table[_index_at(self.indices, column, self.depth)]) & (1 << 8 * channels) - 1


@ib.function
def _index_at(indices: ib.Array, column: ib.Number, depth: ib.Number) -> ib.Number:
    bit = column * depth
    return indices[bit >> 3] >> (-depth - bit & 7) & (1 << depth) - 1


@ib.kernel
def _expand_rows(chunk: PngChunk, tables: ib.Array, has_word_kernel: bool) -> None:
    """Axis 0 of the grid is the image, axis 1 divides the rows of each pass, and threads share a row."""
    index, each = ib.block_id(0), Pass()
    header = chunk.headers[index].copy()
    image = chunk.image_rows(index, header)
    is_done = header.is_direct or (has_word_kernel and header.has_table and not header.is_interlaced)
    while not is_done and each.advance(header):
        rows = chunk.filtered_rows(index, each)
        for y in range(ib.block_id(1), len(rows), ib.grid_size(1)):
            source, target = rows[y, 1:], image[each.y0 + y * each.dy]
            if header.has_table:
                _look_up_row(target, source, tables[header.table, :_ENTRIES, :_MAX_CHANNELS], header, each)
            else:
                _copy_pixels(target, source, header, each)


@ib.function
def _look_up_row(target: ib.Array, source: ib.Array, table: ib.Array, header: PngHeader, each: Pass) -> None:
    """Each number of channels has its own loop, and the usual palette image a tighter one."""
    for channels in ib.unroll(range(1, _MAX_CHANNELS + 1)):
        if channels == header.channels:
            if channels >= 3 and header.depth == 8 and each.dx == 1:
                _look_up_pixels(target, source, table, channels, len(source), 8, 1)
            else:
                pixels = target[each.x0 * channels :]
                _look_up_pixels(pixels, source, table, channels, each.columns, header.depth, each.dx)


@ib.function
def _look_up_pixels(
    target: ib.Array, source: ib.Array, table: ib.Array, channels: ib.Const, columns: int, depth: int, dx: int
) -> None:
    for column in range(ib.thread_id(), columns, ib.block_size()):
        entry = table[_index_at(source, column, depth)]
        pixel = target[column * dx * channels :][:channels]
        for c, value in enumerate(tuple(entry[k] for k in range(channels))):
            pixel[c] = value


@ib.function
def _copy_pixels(target: ib.Array, source: ib.Array, header: PngHeader, each: Pass) -> None:
    """Copy samples of 8 or 16 bits, and add an alpha channel if the image has a transparent colour."""
    stored_bytes, size = header.pixel_bytes, header.channels << header.swap
    if each.dx == 1 and size == stored_bytes:
        for at in range(ib.thread_id(), len(source), ib.block_size()):
            target[at ^ header.swap] = source[at]
        return
    for column in range(ib.thread_id(), each.columns, ib.block_size()):
        stored = source[column * stored_bytes :][:stored_bytes]
        pixel = target[(each.x0 + column * each.dx) * size :][:size]
        value: int = 0
        for k in range(stored_bytes):
            pixel[k ^ header.swap], value = stored[k], value << 8 | stored[k]
        for k in range(stored_bytes, size):
            pixel[k] = _OPAQUE * (value != header.key)


@ib.kernel
def fill_missing_passes(chunk: PngChunk) -> None:
    """Give each missing pixel of an interlaced image the value of the nearest one above and to its left.

    A block takes an image. A pixel less its pass's origin is one of an earlier pass.
    """
    index, each = ib.block_id(), Pass()
    header, inflated = chunk.headers[index].copy(), chunk.inflated.outcomes[index].size
    image, size = chunk.image_rows(index, header), header.channels << header.swap
    while header.is_interlaced and each.advance(header):
        for row in range(each.rows_in(inflated), each.rows):
            target, source = image[each.y0 + row * each.dy, each.x0 * size :], image[row * each.dy]
            for at in range(ib.thread_id(), each.columns * size, ib.block_size()):
                place = at + at // size * (each.dx - 1) * size
                target[place] = source[place]
        ib.barrier()
