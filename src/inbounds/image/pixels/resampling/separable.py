"""Resampling for CPUs: a thread filters vertically into a line, which vectorises, and then along the line."""

import inbounds as ib
from inbounds.image.pixels.resampling.common import MAX_CHANNELS, AxisWindow, FilterTaps, TensorSlot

_LINE, _SUMS = 2048, MAX_CHANNELS + 1
_MAX_SPAN = 256


def span_for(channels: int) -> int:
    """Return how many pixels of an output row one thread computes, for images of up to so many channels."""
    return min(_SUMS // (channels + 1), _MAX_SPAN)


@ib.kernel
def resample(
    out: ib.Array,
    pixels: ib.Array,
    all_params: ib.Array,
    affine: ib.Array,
    channels_last: bool,
    has_window: ib.Const,
    span: ib.i32,
) -> None:
    """Axis 1 of the grid is the image, and axis 0 a span of an output row. A long line is done in parts."""
    params = all_params[ib.block_id(1)].copy()
    slot, rows = TensorSlot(out[params.slot], affine, params, channels_last, has_window), params.rows(pixels)
    height, width, channels = slot.shape
    y, span_index = divmod(ib.i32(ib.block_id()), (width + span - 1) // span)
    left, count = span_index * span, min(span, width - span_index * span)
    if y >= height:  # The grid also has to cover the images that are transposed otherwise.
        return
    if _is_unscaled(slot) and _copy_span(slot, rows, y, left, count):
        return

    line = ib.shared(_LINE, ib.f32)
    # `sums` has a row for each channel, and one for the weights.
    sums = ib.shared(_SUMS, ib.f32)[: (params.channels + 1) * span].reshape((params.channels + 1, span))
    for row in sums:
        for x in range(count):
            row[x] = 0
    down, step = slot.down(y), _LINE // params.channels
    end = slot.across(left + count - 1).end
    for start in range(slot.across(left).first, end, step):
        columns = ib.i32(min(step, end - start))
        part = line[: columns * params.channels]
        total = _combine_rows(part, rows[:, start * params.channels :], down)
        for x in range(count):
            _filter(sums[:, x], part, ib.i32(start), columns, slot.across(left + ib.i32(x)), total)

    for x in range(count):
        scale, coverage = 1 / sums[params.channels, x], down.coverage * slot.across(left + ib.i32(x)).coverage
        for c in range(channels):
            slot.put(y, left + ib.i32(x), c, slot.channel(sums[:, x], scale, c), coverage)


@ib.function
def _is_unscaled(slot: TensorSlot) -> bool:
    """Return whether each output is just one input, as with a patch or a crop that has the tensor's size."""
    params, (height, width, channels) = slot.params, slot.shape
    if slot.has_window:
        return params.channels == channels and _is_on_pixels(params.down) and _is_on_pixels(params.across)
    return bool(params.channels == channels and params.height == height and params.width == width)


@ib.function
def _is_on_pixels(window: AxisWindow) -> bool:
    return 2 * window.step == window.denominator and window.start % window.denominator == 0


@ib.function
def _copy_span(slot: TensorSlot, rows: ib.Array, y: ib.i32, left: ib.i32, count: ib.i32) -> bool:
    """Store a span of an image that is not scaled, unless it has padding. Return whether it was stored."""
    down, first, last = slot.down(y), slot.across(left), slot.across(left + count - 1)
    if min(down.coverage, first.coverage, last.coverage) < 1 or last.first - first.first != count - 1:
        return False
    channels = slot.params.channels
    pixels = rows[down.first, first.first * channels :][: count * channels].reshape((count, channels))
    for c in range(channels):
        for x in range(count):
            slot.put(y, left + ib.i32(x), c, ib.f32(pixels[x, c]), ib.f32(1))
    return True


@ib.function
def _combine_rows(line: ib.Array, rows: ib.Array, taps: FilterTaps) -> ib.f32:
    """Fill the line with the weighted sum of the rows, two at a time. Return the sum of the weights."""
    total = ib.f32(0)
    for y in range(taps.first, taps.end, 2):
        upper, lower = rows[y, : len(line)], rows[min(y + 1, taps.end - 1), : len(line)]
        a, b = taps.weight(y), taps.weight(y + 1) if y + 1 < taps.end else 0.0
        total += a + b
        if rows.dtype.is_float and y + 1 == taps.end:  # A weight of 0 would make an infinity a NaN.
            a = b = a / 2
        for i in range(len(line)):
            before = line[i] if y > taps.first else 0.0
            line[i] = ib.fma(ib.f32(upper[i]), a, ib.fma(ib.f32(lower[i]), b, before))
    return total


@ib.function
def _filter(
    sums: ib.Array, line: ib.Array, start: ib.i32, columns: ib.i32, taps: FilterTaps, gain: ib.f32
) -> None:
    """Add what the line's columns, from `start` on, give to one output, three channels at a time."""
    channels = ib.i32(len(sums) - 1)
    for first in range(0, channels, 3):
        picks = tuple(min(ib.i32(first) + k, channels - 1) for k in range(3))
        total, values = ib.f32(0), (ib.f32(0),) * 3
        for column in range(max(taps.first, start), min(taps.end, start + columns)):
            weight, at = taps.weight(column), (ib.i32(column) - start) * channels
            values = tuple(ib.fma(line[at + picks[k]], weight, values[k]) for k in range(3))
            total += weight
        for k, value in enumerate(values):
            if first + k < channels:
                sums[first + k] += value
        if first == 0:
            sums[channels] += total * gain
