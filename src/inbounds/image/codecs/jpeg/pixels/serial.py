"""Writes pixels on the CPU: a thread takes a strip, in loops along rows that vectorise."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import ComponentPlane, JpegOutput
from inbounds.image.codecs.jpeg.pixels.conversion import convert_color
from inbounds.image.pixels.ycbcr import interpolate, rounding_bias, weigh

STRIP_WIDTH = 1024
STRIP_HEIGHT = 32


@ib.kernel
def write_pixels(
    pixels: ib.Array,
    samples: ib.Array,
    planes: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    channels: ib.Const,
) -> None:
    """Write one strip of pixels per thread.

    Each component is first upsampled into a line, which starts at an odd column of the image.
    """
    strip = strips[ib.global_id()].copy()
    output = outputs[strip.owner].copy()
    lines = ib.local((channels, STRIP_WIDTH + 2), samples.dtype)
    left = max(strip.x, output.x)
    count, stride = min(strip.x + STRIP_WIDTH, output.x + output.width) - left, int(output.width) * channels
    whole = pixels[output.start :][: output.height * stride].reshape((output.height, stride))
    target = whole[:, int(left - output.x) * channels :][:, : int(count) * channels]
    for y in range(strip.y, min(strip.y + STRIP_HEIGHT, output.y + output.height)):
        for c in range(channels):
            plane = planes[output.first_plane + c].copy()
            _upsample(lines[c], plane, plane.samples(samples), left, count, ib.i32(y))
        row = target[y - output.y].reshape((count, channels))
        _interleave(row, lines[:, ~left & 1 :][:, :count], output, channels)


@ib.function
def _upsample(
    line: ib.Array, plane: ComponentPlane, rows: ib.Array, left: ib.i32, count: ib.i32, y: ib.i32
) -> None:
    """Upsample `count` pixels of row `y` into `line`, from column `left` on."""
    across, down = plane.x.is_interpolated, plane.y.is_interpolated
    nearest, top, origin = plane.y.sample_at(y), plane.y.first * plane.size, plane.x.first * plane.size
    neighbour = min(max(nearest + 2 * (y & 1) - 1, 0), plane.y.length - 1) if down else nearest
    near, far, own = rows[nearest - top], rows[neighbour - top], line[~left & 1 :][:count]
    odd, even = rounding_bias(across, down, 1, y), rounding_bias(across, down, 0, y)
    if across:
        gaps = left + 1 >> 1, left + count >> 1
        _interpolate(line, near, far, gaps, origin, plane.x.length, (odd, even))
    elif plane.x.inputs != plane.x.outputs:
        for x in range(count):
            own[x] = near[plane.x.sample_at(left + ib.i32(x)) - origin]
    else:
        near, far = near[left - origin :][:count], far[left - origin :][:count]
        if down:
            for x in range(count):
                column = weigh(near[x], far[x])
                own[x] = interpolate(column, column, odd)
        else:
            for x in range(count):
                own[x] = near[x]


@ib.function
def _interpolate(
    line: ib.Array,
    near: ib.Array,
    far: ib.Array,
    gaps: tuple[ib.i32, ib.i32],
    origin: ib.i32,
    length: ib.i32,
    biases: tuple[ib.i32, ib.i32],
) -> None:
    """Upsample a row to twice its width with the triangle filter.

    Gap `g` lies before sample `g`, and has pixels `2 * g - 1` and `2 * g`. The range `gaps` is inclusive.
    """
    first, last = max(gaps[0], 1), min(gaps[1], length - 1)
    count, (odd, even) = int(last) + 1 - first, biases
    pairs = line[2 * (first - gaps[0]) :][: 2 * count].reshape((count, 2))
    upper, lower = near[first - 1 - origin :][: count + 1], far[first - 1 - origin :][: count + 1]
    for g in range(count):
        before, after = weigh(upper[g], lower[g]), weigh(upper[g + 1], lower[g + 1])
        pairs[g, 0], pairs[g, 1] = interpolate(before, after, odd), interpolate(after, before, even)
    if gaps[0] == 0:
        column = weigh(upper[0], lower[0])
        line[1] = interpolate(column, column, even)
    if gaps[1] == length:
        column = weigh(upper[count], lower[count])
        line[2 * (length - gaps[0])] = interpolate(column, column, odd)


@ib.function
def _interleave(row: ib.Array, lines: ib.Array, output: JpegOutput, channels: ib.Const) -> None:
    if channels >= 3 and output.is_ycc:
        for x in range(len(row)):
            for c, value in enumerate(
                convert_color(tuple(lines[c, x] for c in range(channels)), output, row.dtype)
            ):
                row[x, c] = value
    else:
        for x in range(len(row)):
            for c in ib.unroll(range(channels)):
                row[x, c] = lines[c, x]
