"""Colour conversion, downsampling, forward DCT and quantisation, a strip at a time in shared memory.

Every inner loop runs along the strip. A GPU shares it among a warp, and a CPU thread vectorises it.
"""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.dct import column_pass, row_pass
from inbounds.image.codecs.jpeg.encoder.geometry import (
    MASK_ROWS,
    STRIP_BLOCKS,
    STRIP_SHAPE,
    BlockPlane,
    ImageRecord,
    McuLayout,
    plane_of,
)
from inbounds.image.codecs.jpeg.encoder.quantisation import quantise
from inbounds.image.codecs.jpeg.standard import ZIGZAG

_ZIGZAG = ib.table(np.array(ZIGZAG, np.uint8))
_STRIP_WIDTH = 8 * STRIP_BLOCKS
_MASK_BITS = 64 // MASK_ROWS

_JFIF = [(0.299, 0.587, 0.114, 0.5), (-0.16874, -0.33126, 0.5, 128.5), (0.5, -0.41869, -0.08131, 128.5)]
_WEIGHTS = ib.table(
    (np.rint(np.array(_JFIF) * 65536) - [[0, 0, 0, c > 0] for c in range(3)]).astype(np.int32)
)
"""The weights of red, green, blue and 1 in each component, in 16-bit fixed point.

Chroma rounds halves down, so that it stays below 256.
"""


@ib.kernel
def forward_dct_strips(
    strips: ib.Array, samples: ib.Array, images: ib.Array, divisors: ib.Array, layout: McuLayout
) -> None:
    """Turn pixels into quantised coefficients. A thread block takes one strip."""
    lines, blocks = _scratch((16, 2 * _STRIP_WIDTH), ib.u8), _scratch((64, STRIP_BLOCKS), ib.i16)
    image = _image_of(images, ib.block_id())
    index = ib.i32(ib.block_id() - image.first_strip)
    component = sum(ib.i32(index >= plane_of(image, layout, c).first_strip) for c in (1, 2))
    plane = plane_of(image, layout, component)
    row, column = divmod(index - plane.first_strip, plane.strips_across)

    _read_lines(lines, samples, image, plane, row, column, component if layout.components > 1 else -1)
    _sync_threads()
    _transform_rows(blocks, lines.view(ib.u32), plane)
    _sync_threads()
    _transform_columns(blocks)
    _sync_threads()
    _quantise_and_store(
        strips[ib.block_id()].reshape(STRIP_SHAPE), blocks, divisors.reshape((2, 64))[min(component, 1)]
    )


@ib.function
def _image_of(images: ib.Array, strip: int) -> ImageRecord:
    low, high = 0, len(images)
    while high - low > 1:
        middle = low + high >> 1
        low, high = (middle, high) if images[middle].first_strip <= strip else (low, middle)
    image: ImageRecord = images[low].copy()
    return image


@ib.function
def _scratch(shape: ib.Const, dtype: ib.Const) -> ib.Array:
    """Allocate shared memory, or local memory for a block of one thread.

    LLVM knows that local memory overlaps nothing, so loops over it vectorise.
    """
    return ib.local(shape, dtype) if ib.block_size() == 1 else ib.shared(shape, dtype)


@ib.function
def _sync_threads() -> None:
    if ib.block_size() > 1:
        ib.barrier()


@ib.function
def _read_lines(
    lines: ib.Array,
    samples: ib.Array,
    image: ImageRecord,
    plane: BlockPlane,
    row: ib.i32,
    column: ib.i32,
    component: ib.i32,
) -> None:
    """Fill `lines` with a strip's component at full size, or with grey pixels if `component` is negative.

    Past the edges, libjpeg repeats the last column of pixels, but the last row of *halved* samples.
    """
    x_shift, y_shift = plane.x_shift & 1, plane.y_shift & 1
    width = _STRIP_WIDTH << x_shift
    left, bottom = int(column) * width, image.height - 1
    count, channels = min(image.width - left, width), 1 if component < 0 else 3
    for line in range(ib.thread_id(1), 8 << y_shift, ib.block_size(1)):
        y = min(8 * row + (line >> y_shift), bottom >> y_shift) << y_shift | line & y_shift
        source = samples[image.first_sample + (int(min(y, bottom)) * image.width + left) * channels :]
        target = lines[line]
        if component < 0:
            _convert_line(target[:width], source[:count], ())
        else:
            weights = tuple(_WEIGHTS[component, k] for k in range(4))
            _convert_line(target[:width], source[: 3 * count].reshape((count, 3)), weights)


@ib.function
def _convert_line(target: ib.Array, source: ib.Array, weights: tuple[ib.i32, ...]) -> None:
    for x in range(ib.thread_id(), len(source), ib.block_size()):
        target[x] = _convert(source, x, weights)
    last = _convert(source, len(source) - 1, weights)
    for x in range(len(source) + ib.thread_id(), len(target), ib.block_size()):
        target[x] = last


@ib.function
def _convert(source: ib.Array, x: int, weights: tuple[ib.i32, ...]) -> ib.i32:
    if source.ndim == 1:
        return ib.i32(source[x])
    return sum(source[x, k] * weights[k] for k in range(3)) + weights[3] >> 16


@ib.function
def _transform_rows(blocks: ib.Array, words: ib.Array, plane: BlockPlane) -> None:
    for y in range(ib.thread_id(1), 8, ib.block_size(1)):
        if plane.x_shift:
            upper, lower = words[y << (plane.y_shift & 1)], words[(y + 1 << (plane.y_shift & 1)) - 1]
            # Rounding alternates between neighbours. Without vertical halving, one row counts twice.
            biases = ib.u32(0x0002_0000) | ib.u32(plane.y_shift)
            for b in range(ib.thread_id(), STRIP_BLOCKS, ib.block_size()):
                pairs = tuple(_downsampled(upper[4 * b + k], lower[4 * b + k], biases) for k in range(4))
                _put_row(blocks, y, b, tuple(ib.i32(pairs[k // 2] >> k % 2 * 16 & 255) for k in range(8)))
        else:
            for b in range(ib.thread_id(), STRIP_BLOCKS, ib.block_size()):
                fours = words[y, 2 * b], words[y, 2 * b + 1]
                _put_row(blocks, y, b, tuple(ib.i32(fours[k // 4] >> k % 4 * 8 & 255) for k in range(8)))


@ib.function
def _downsampled(upper: ib.u32, lower: ib.u32, biases: ib.u32) -> ib.u32:
    """Return the means of two 2 × 2 squares of bytes, in bytes 0 and 2."""
    return sum(word & 0x00FF_00FF for word in (upper, upper >> 8, lower, lower >> 8)) + biases >> 2


@ib.function
def _put_row(blocks: ib.Array, y: int, b: int, samples: tuple[ib.i32, ...]) -> None:
    for u, value in enumerate(row_pass(samples)):
        blocks[8 * y + u, b] = value


@ib.function
def _transform_columns(blocks: ib.Array) -> None:
    for u in range(ib.thread_id(1), 8, ib.block_size(1)):
        for b in range(ib.thread_id(), STRIP_BLOCKS, ib.block_size()):
            for v, value in enumerate(column_pass(tuple(ib.i32(blocks[8 * y + u, b]) for y in range(8)))):
                blocks[8 * v + u, b] = value


@ib.function
def _quantise_and_store(strip: ib.Array, blocks: ib.Array, divisors: ib.Array) -> None:
    for part in range(ib.thread_id(1), MASK_ROWS, ib.block_size(1)):
        first = _MASK_BITS * part
        sources = tuple((_ZIGZAG[first + k], divisors[first + k]) for k in range(_MASK_BITS))
        for b in range(ib.thread_id(), STRIP_BLOCKS, ib.block_size()):
            mask = ib.i32(0)
            for k, (place, divisor) in enumerate(sources):
                value = quantise(blocks[place, b], divisor)
                strip[first + k, b] = value
                mask |= ib.i32(value != 0) << k
            strip[64 + part, b] = mask
