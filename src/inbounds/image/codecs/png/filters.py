"""The five filters, and the CPU's kernel that undoes them with a thread for each image."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.matches import store_run
from inbounds.image.codecs.png.error_codes import PngError
from inbounds.image.codecs.png.layout import Pass, PngChunk

_MAX_PLANES = 4
"""A CPU keeps so many bytes of a pixel in its registers. Their chains of dependent steps then overlap."""
_RUN = 8


class Filter(enum.IntEnum):
    NONE = 0
    SUB = 1
    UP = 2
    AVERAGE = 3
    PAETH = 4


@ib.function
def predict(kind: ib.Number, left: ib.i32, above: ib.i32, corner: ib.i32) -> ib.i32:
    """Return what a filter has subtracted from a byte. An unknown filter counts as none."""
    # Paeth's three distances, with their ties, reduce to the place of this number beside the two neighbours.
    place, low, high = 3 * corner - above - left, min(left, above), max(left, above)
    paeth = high if place <= low else low if place >= high else corner
    plain = (left if kind in (Filter.SUB, Filter.AVERAGE) else 0) + (
        above if kind in (Filter.UP, Filter.AVERAGE) else 0
    )
    return paeth if kind == Filter.PAETH else plain >> (kind == Filter.AVERAGE)


@ib.function
def checked_filter(chunk: PngChunk, index: int, kind: ib.u8) -> ib.i32:
    if kind > Filter.PAETH:
        chunk.raster.fail(index, PngError.FILTER, chunk.headers[index].end)
    return ib.i32(kind)


@ib.kernel
def unfilter_serially(chunk: PngChunk) -> None:
    index, each = ib.block_id(), Pass()
    header = chunk.headers[index].copy()
    while each.advance(header):
        filtered = chunk.filtered_rows(index, each)
        rows = chunk.image_rows(index, header)[: len(filtered)] if header.is_direct else filtered[:, 1:]
        for y in range(len(rows)):
            if header.is_direct:
                _copy_row(rows[y], filtered[y, 1:], header.swap)
            kind = checked_filter(chunk, index, filtered[y, 0])
            if y:
                _unfilter_row(rows[y], rows[y - 1], kind, header.pixel_bytes)
            else:
                _unfilter_first_row(rows[y], kind, header.pixel_bytes)


@ib.function
def _copy_row(target: ib.Array, source: ib.Array, swap: int) -> None:
    """Bytes may be swapped before they are unfiltered, since a filter never mixes those of one pixel."""
    if swap:
        for k in range(len(target) >> 1):
            target[2 * k], target[2 * k + 1] = source[2 * k + 1], source[2 * k]
    else:
        for k in range(len(target)):
            target[k] = source[k]


@ib.function
def _unfilter_first_row(row: ib.Array, kind: ib.i32, step: int) -> None:
    for at in range(step, len(row)):
        row[at] += predict(kind, row[at - step], 0, 0)


@ib.function
def _unfilter_row(row: ib.Array, above: ib.Array, kind: ib.i32, step: int) -> None:
    if kind == Filter.UP:
        for at in range(len(row)):
            row[at] += above[at]
    planes = step if step <= _MAX_PLANES else step >> 1
    for known_kind in Filter.SUB, Filter.AVERAGE, Filter.PAETH:
        for known_planes in ib.unroll(range(1, _MAX_PLANES + 1)):
            if kind == known_kind and planes == known_planes:
                if known_kind == Filter.PAETH and known_planes == 1:
                    _unfilter_paeth_bytes(row, above)
                    continue
                for first in range(0, step, known_planes):
                    _unfilter_planes(row[first:], above[first:], known_kind, known_planes, step)


@ib.function
def _unfilter_planes(row: ib.Array, above: ib.Array, kind: ib.Const, planes: ib.Const, step: int) -> None:
    """Unfilter the first `planes` of every `step` bytes."""
    left = corner = tuple(ib.i32(0) for _ in range(planes))
    for at in range(0, len(row), step):
        pixel, upper = row[at : at + planes], above[at : at + planes]
        up = tuple(ib.i32(upper[k]) for k in range(planes))
        left = tuple(pixel[k] + predict(kind, left[k], up[k], corner[k]) & 255 for k in range(planes))
        corner = up
        for k in ib.unroll(range(planes)):
            pixel[k] = left[k]


@ib.function
def _unfilter_paeth_bytes(row: ib.Array, above: ib.Array) -> None:
    """Unfilter pixels of one byte. A mask mostly repeats the row above, so such runs are only copied."""
    left = corner = ib.i32(0)
    for start in range(0, len(row), _RUN):
        end = min(start + _RUN, len(row))
        if left == corner and end - start == _RUN and not little_endian(row, start, _RUN):
            upper = above[start:][:_RUN]
            store_run(row, start, tuple(upper[k] for k in range(_RUN)))
            left = corner = ib.i32(upper[_RUN - 1])
            continue
        for at in range(start, end):
            up = ib.i32(above[at])
            left, corner = row[at] + predict(Filter.PAETH, left, up, corner) & 255, up
            row[at] = left
