"""Pixels to their slot of a tensor in one pass: resize, flip, channels, normalisation, type and layout."""

import inbounds as ib
from inbounds.image.record import Record

MAX_CHANNELS = 1023
_LINE, _SUMS = 2048, 1024
_MAX_SPAN = 256
_LUMA = (0.299, 0.587, 0.114)


def span_for(channels: int) -> int:
    """The pixels of an output row that a block of threads makes, from images of up to so many channels."""
    return min(_SUMS // (channels + 1), _MAX_SPAN)


@ib.struct
class Job(Record):
    start: int
    slot: int
    height: ib.i32
    width: ib.i32
    channels: ib.i32
    opaque: ib.f32
    """The alpha of an image that has none."""
    flip_down: bool
    flip_across: bool


@ib.struct
class _Taps:
    """The inputs of one output along an axis: a triangle, widened by the scale if the image shrinks."""

    first: ib.i32
    end: ib.i32
    offset: ib.f32
    """From the output's centre to that of the first."""
    slope: ib.f32

    def __init__(self, index: ib.i32, inputs: ib.i32, outputs: ib.i32) -> None:
        scale = inputs / outputs
        centre, reach = scale * (index + 0.5), max(scale, 1.0)
        self.first = min(max(ib.i32(centre - reach + 0.5), 0), inputs - 1)
        self.end = min(ib.i32(centre + reach + 0.5), inputs) if inputs != outputs else self.first + 1
        exact = (2 * int(self.first) + 1) * outputs - (2 * int(index) + 1) * inputs
        self.offset, self.slope = ib.f32(exact) * (0.5 / outputs), 1 / reach

    def weight(self, index: ib.Number) -> ib.f32:
        return max(1 - abs(self.offset + ib.f32(ib.i32(index) - self.first)) * self.slope, 0.0)


@ib.kernel
def resample(
    out: ib.Array, pixels: ib.Array, jobs: ib.Array, affine: ib.Array, channels_last: bool, span: ib.i32
) -> None:
    """Axis 1 of the grid is the job, and axis 0 a span of an output row.

    The rows that it needs are first combined into a line, a piece at a time, and the line is then filtered.
    `affine` has a factor and an offset for each channel.
    """
    job = jobs[ib.block_id(1)].copy()
    target = out[job.slot]
    shape = tuple(ib.i32(extent) for extent in target.shape)
    height, width, channels = shape if channels_last else (*shape[1:], shape[0])
    y, piece = divmod(ib.i32(ib.block_id()), (width + span - 1) // span)
    left, count = piece * span, min(span, width - piece * span)
    stride = int(job.width) * job.channels
    rows = pixels[job.start :][: job.height * stride].reshape((job.height, stride))

    line = ib.shared(_LINE, ib.f32)
    # A row for each channel, and one for the weights.
    sums = ib.shared(_SUMS, ib.f32)[: (job.channels + 1) * span].reshape((job.channels + 1, span))
    for x in range(ib.thread_id(), count, ib.block_size()):
        for c in range(job.channels + 1):
            sums[c, x] = 0
    down, step = _Taps(y, job.height, height), _LINE // job.channels
    end = _Taps(left + count - 1, job.width, width).end
    for start in range(_Taps(left, job.width, width).first, end, step):
        columns = ib.i32(min(step, end - start))
        part = line[: columns * job.channels]
        total = _combine_rows(part, rows[:, start * job.channels :], down)
        ib.barrier()
        for x in range(ib.thread_id(), count, ib.block_size()):
            _filter(
                sums[:, x], part, ib.i32(start), columns, _Taps(left + ib.i32(x), job.width, width), total
            )
        ib.barrier()

    row = height - 1 - y if job.flip_down else y
    for x in range(ib.thread_id(), count, ib.block_size()):
        column = width - 1 - left - x if job.flip_across else left + x
        scale = 1 / sums[job.channels, x]
        for c in range(channels):
            value = ib.fma(_channel(sums[:, x], scale, c, channels, job), affine[c, 0], affine[c, 1])
            result = value if out.dtype.is_float else min(max(round(value), out.dtype.min), out.dtype.max)
            if channels_last:
                target[row, column, c] = result
            else:
                target[c, row, column] = result


@ib.function
def _combine_rows(line: ib.Array, rows: ib.Array, taps: _Taps) -> ib.f32:
    """Two rows at a time. Gives the sum of their weights."""
    total = ib.f32(0)
    for y in range(taps.first, taps.end, 2):
        upper, lower = rows[y, : len(line)], rows[min(y + 1, taps.end - 1), : len(line)]
        a, b = taps.weight(y), taps.weight(y + 1) if y + 1 < taps.end else 0.0
        total += a + b
        for i in range(ib.thread_id(), len(line), ib.block_size()):
            before = line[i] if y > taps.first else 0.0
            line[i] = ib.fma(ib.f32(upper[i]), a, ib.fma(ib.f32(lower[i]), b, before))
    return total


@ib.function
def _filter(
    sums: ib.Array, line: ib.Array, start: ib.i32, columns: ib.i32, taps: _Taps, gain: ib.f32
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


@ib.function
def _channel(sums: ib.Array, scale: ib.f32, c: int, channels: ib.i32, job: Job) -> ib.f32:
    """Up to four channels are grey or RGB, with alpha if they are even. Of more, the first are kept."""
    if job.channels == channels or job.channels > 4:
        return sums[c] * scale
    if channels % 2 == 0 and c == channels - 1:
        return sums[job.channels - 1] * scale if job.channels % 2 == 0 else job.opaque
    if channels < 3 <= job.channels:
        return sum(tuple(_LUMA[k] * sums[k] for k in range(3))) * scale
    return sums[c if job.channels >= 3 else 0] * scale


@ib.kernel
def blank(out: ib.Array, slots: ib.Array) -> None:
    for row in out[slots[ib.global_id(0)], :, ib.global_id(1)]:
        for index in range(len(row)):
            row[index] = 0
