"""Turns the coefficients of a run of MCUs into the symbols of F.1.2, which are counted or coded."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg.encoder.geometry import (
    MASK_ROWS,
    STRIP_BLOCKS,
    BlockPlane,
    ImageRecord,
    McuLayout,
    McuRun,
    plane_of,
)

TABLES = 4
"""The number of Huffman tables: DC and AC for luma, then DC and AC for chroma."""

_END_OF_BLOCK, _ZRL = 0x00, 0xF0


@ib.function
def emit_run(sink: Any, strips: ib.Array, image: ImageRecord, layout: McuLayout, run: McuRun) -> None:
    """Call `sink.put(table, symbol, extra_bits)` for each symbol. `strips` starts at the image's first."""
    across = plane_of(image, layout, 1).across
    predictions = ib.i32(0), ib.i32(0), ib.i32(0)
    if run.index_in_interval:
        row, column = divmod(run.first_mcu - 1, across)
        predictions = tuple(_last_dc(strips, image, layout, c, row, column) for c in range(3))

    row, column = divmod(run.first_mcu, across)
    for _ in range(run.mcus):
        for component in range(layout.components):
            last = _emit_component(
                sink, strips, image, layout, ib.i32(component), row, column, predictions[0]
            )
            predictions = (predictions[1], predictions[2], last) if layout.components > 1 else (last,) * 3
        row, column = (row, column + 1) if column + 1 < across else (row + 1, ib.i32(0))


@ib.function
def _last_dc(
    strips: ib.Array, image: ImageRecord, layout: McuLayout, component: ib.i32, row: ib.i32, column: ib.i32
) -> ib.i32:
    """Return the DC coefficient of a component's last block in an MCU."""
    if component >= layout.components:
        return ib.i32(0)
    plane = plane_of(image, layout, component)
    y = min(row + 1 << layout.y_shift - plane.y_shift, plane.down) - 1
    x = min(column + 1 << layout.x_shift - plane.x_shift, plane.across) - 1
    return ib.i32(_block_at(strips, plane, y, x)[0])


@ib.function
def _block_at(strips: ib.Array, plane: BlockPlane, y: ib.i32, x: ib.i32) -> ib.Array:
    return strips[plane.strip_at(y, x), :, x % STRIP_BLOCKS]


@ib.function
def _emit_component(
    sink: Any,
    strips: ib.Array,
    image: ImageRecord,
    layout: McuLayout,
    component: ib.i32,
    row: ib.i32,
    column: ib.i32,
    prediction: ib.i32,
) -> ib.i32:
    """Emit a component's blocks in one MCU, and return the last DC coefficient.

    A block that is wholly outside the image is flat, and repeats the DC coefficient before it.
    """
    plane, table = plane_of(image, layout, component), 2 * ib.i32(component != 0)
    x_shift, y_shift = layout.x_shift - plane.x_shift, layout.y_shift - plane.y_shift
    for k in range(1 << x_shift + y_shift):
        y, x = (row << y_shift) + (ib.i32(k) >> x_shift), (column << x_shift) + (ib.i32(k) & x_shift)
        if y < plane.down and x < plane.across:
            block = _block_at(strips, plane, y, x)
            dc = ib.i32(block[0])
            _emit_value(sink, table, 0, dc - prediction)
            _emit_ac(sink, table + 1, block)
            prediction = dc
        else:
            sink.put(table, 0, 0)
            sink.put(table + 1, _END_OF_BLOCK, 0)
    return prediction


@ib.function
def _emit_ac(sink: Any, table: ib.i32, block: ib.Array) -> None:
    """Emit a block's AC symbols. The loop runs once for each coefficient that is not zero."""
    left = sum(ib.u64(ib.u16(block[64 + k])) << 16 * k for k in range(MASK_ROWS)) >> 1 << 1
    previous = ib.i32(0)
    while left:
        index = ib.ctz(left) & 63
        zeros = index - previous - 1
        while zeros > 15:
            sink.put(table, _ZRL, 0)
            zeros -= 16
        _emit_value(sink, table, zeros, block[index])
        left &= left - 1
        previous = index
    if previous < 63:
        sink.put(table, _END_OF_BLOCK, 0)


@ib.function
def _emit_value(sink: Any, table: ib.i32, zeros: ib.i32, value: ib.i32) -> None:
    size = abs(value).bit_length()
    sink.put(table, ib.u8(zeros << 4 | size), value + (value >> 31) & (ib.i32(1) << size) - 1)
