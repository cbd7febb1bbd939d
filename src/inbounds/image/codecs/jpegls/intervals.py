"""The decoding kernels. A block decodes a restart interval. It is a warp, or on the CPU one thread."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpegls.color_transform import undo_color_transform
from inbounds.image.codecs.jpegls.descriptors import MAX_SCAN_COMPONENTS, CodingParameters, Interval
from inbounds.image.codecs.jpegls.error_codes import JpegLsError
from inbounds.image.codecs.jpegls.golomb import WINDOW_WORDS, CodeReader
from inbounds.image.codecs.jpegls.gradients import RegionTable
from inbounds.image.codecs.jpegls.model import CONTEXTS, Context, Model
from inbounds.image.codecs.jpegls.presets import DEFAULT_RESET
from inbounds.image.codecs.jpegls.row_segment import BUFFER_SAMPLES, SEGMENT_SAMPLES, RowSegment, Run
from inbounds.image.codecs.raster import RasterChunk


@ib.kernel(max_registers=128)
def decode_with_warps(chunk: RasterChunk, intervals: ib.Array, interleaves_samples: ib.Const) -> None:
    _decode_interval(chunk, intervals, interleaves_samples)


@ib.kernel
def decode_with_threads(chunk: RasterChunk, intervals: ib.Array, interleaves_samples: ib.Const) -> None:
    """This is for blocks of one thread, whose `RegionTable` is too large for a GPU."""
    _decode_interval(chunk, intervals, interleaves_samples)


@ib.function
def _decode_interval(chunk: RasterChunk, intervals: ib.Array, interleaves_samples: ib.Const) -> None:
    """Decode the block's interval if it is of this kind. `chunk` has unstuffed data, and samples as bytes."""
    interval = intervals[ib.block_id()].copy()
    scan, header = interval.scan, chunk.headers[interval.image]
    if (scan.group > 1) != interleaves_samples:
        return
    if not interval.end_row and interval.error_code and ib.thread_id() == 0:
        chunk.fail(interval.image, interval.error_code, interval.error_offset)
    if interval.end_row <= header.region.y0 or interval.first_row >= header.region.y1:
        return
    views = _rows_as(chunk, interval, ib.u8), _rows_as(chunk, interval, ib.u16)
    segment = RowSegment(
        ib.shared(BUFFER_SAMPLES, ib.u16),
        ib.shared(BUFFER_SAMPLES, ib.u16),
        ib.shared(BUFFER_SAMPLES, ib.i16),
        min(max(int(scan.group), 2), MAX_SCAN_COMPONENTS) if interleaves_samples else 1,
    )
    contexts, regions = ib.shared(CONTEXTS, Context), RegionTable.allocate()
    words = chunk.data.view(ib.u32)

    # CharLS 2 departs from the standard for some presets. If the standard's reading of those fails, CharLS's
    # is tried. If that fails too, the first is repeated for its rows and its error.
    bits, written = header.shape.bits, ib.i64(0)
    is_ambiguous = scan.parameters.maxval != (1 << bits) - 1 or scan.parameters.reset > 0xFF
    error_code, offset, whole_rows = ib.i64(0), ib.i64(0), ib.i64(0)
    for attempt in range(3 if is_ambiguous else 1):
        model = Model(contexts, regions, *_reading(scan.parameters, bits, attempt == 1))
        error_code, offset, whole_rows = _decode_rows(views, interval, segment, model, words)
        written = max(written, whole_rows + 1)
        _synchronise()
        if not error_code:
            break
    for rows in views:
        if len(rows) and scan.color_transform:
            undo_color_transform(rows[:whole_rows], scan.color_transform)
        if len(rows) and error_code:
            _clear(rows[whole_rows : min(written, len(rows))], interval)
    if error_code and ib.thread_id() == 0:
        chunk.fail(interval.image, error_code, offset)


@ib.function
def _rows_as(chunk: RasterChunk, interval: Interval, dtype: ib.Const) -> ib.Array:
    """Return an interval's rows, or no rows if they have another type. So one kernel serves both types."""
    shape = chunk.headers[interval.image].shape.copy()
    first, count = (
        (interval.first_row, interval.end_row - interval.first_row)
        if shape.itemsize == dtype.itemsize
        else (0, 0)
    )
    samples = chunk.samples[chunk.image_offset(interval.image) :].view(dtype)
    row_size = shape.width * shape.channels
    return samples[first * row_size :][: count * row_size].reshape((count, shape.width, shape.channels))


@ib.function
def _reading(stated: CodingParameters, bits: int, as_charls: bool) -> tuple[CodingParameters, ib.i32, ib.i32]:
    """Return the parameters, the `coded_maxval` and the `run_reset` of a `Model`."""
    parameters, coded_maxval, run_reset = stated.copy(), stated.maxval, stated.reset
    if as_charls:
        coded_maxval, run_reset = ib.i32((1 << bits) - 1), stated.reset & 0xFF
        if stated.reset == DEFAULT_RESET:
            parameters.maxval = coded_maxval
    return parameters, coded_maxval, run_reset


@ib.function
def _decode_rows(
    views: tuple[ib.Array, ib.Array], interval: Interval, segment: RowSegment, model: Model, words: ib.Array
) -> tuple[int, int, int]:
    """Return an error code or 0, the error's offset in the file, and the number of whole rows."""
    scan, group, width, position = interval.scan, segment.group, views[0].shape[1], interval.start
    height = interval.end_row - interval.first_row
    run_indices = ib.u32(0)  # Each component of a line-interleaved scan has its own RUNindex, in a byte.
    for y in range(height):
        for first in range(0, scan.count, group):
            run = Run(run_indices >> 8 * first & 0xFF)
            for x in range(0, width, SEGMENT_SAMPLES // group):
                segment.size = min((width - x) * group, SEGMENT_SAMPLES // group * group)
                for rows in views:
                    for number in range(group if len(rows) else 0):
                        segment.load(rows, scan.component(first + number), number, y, x)
                _synchronise()
                segment.prepare_contexts(model)
                _synchronise()
                codes = CodeReader(words[position >> 5 :][: WINDOW_WORDS + 1], position & 31)
                if ib.thread_id() == 0:
                    segment.decode(model, codes, run, width - x)
                consumed, is_invalid = _from_first_thread((codes.position, codes.is_invalid))
                position = (position & -32) + consumed
                if position > interval.end:
                    return interval.error_code, interval.error_offset, y
                if is_invalid:
                    return int(JpegLsError.CODE), _file_offset(interval, position), y
                for rows in views:
                    for number in range(group if len(rows) else 0):
                        segment.store(rows, scan.component(first + number), number, y, x)
                _synchronise()
            run_indices = run_indices & ~(ib.u32(0xFF) << 8 * first) | ib.u32(run.index) << 8 * first
    error_code = int(JpegLsError.LONG_SCAN) if position < interval.padding_start else 0
    return error_code, _file_offset(interval, position), height


@ib.function
def _file_offset(interval: Interval, position: int) -> int:
    """Return about where a bit lies in the file. The stuffed bits before it are not counted."""
    return interval.file_offset + (position - interval.start >> 3)


@ib.function
def _clear(rows: ib.Array, interval: Interval) -> None:
    for row in rows:
        for number in range(interval.scan.count):
            for x in range(ib.thread_id(), len(row), ib.block_size()):
                row[x, interval.scan.component(number)] = 0


@ib.function
def _synchronise() -> None:
    if ib.block_size() > 1:
        ib.warp.sync()


@ib.function
def _from_first_thread(values: Any) -> Any:
    """Give all threads the values of the first, and what it has written."""
    _synchronise()
    return ib.warp.broadcast(values) if ib.block_size() > 1 else values
