"""Writes pixels on a GPU: a warp moves down a strip, with four columns in the registers of each lane."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import STRIP_ALIGNMENT, ComponentAxis, ComponentPlane
from inbounds.image.codecs.jpeg.pixels.conversion import convert_color
from inbounds.image.pixels.ycbcr import interpolate, rounding_bias, weigh

WARPS = 4
STRIP_WIDTH = 32 * STRIP_ALIGNMENT
STRIP_HEIGHT = 32


@ib.struct
class _Upsampler:
    """Upsamples one component at a lane's four columns, one row after another."""

    rows: ib.Array
    top: ib.i32
    y: ComponentAxis
    across: bool
    columns: tuple[ib.i32, ...]
    """The plane's columns that the lane reads: one for each pixel, or two and a neighbour on each side."""
    upper: tuple[ib.i32, ...]
    lower: tuple[ib.i32, ...]
    """The last two rows that were read, after the horizontal filter."""

    def __init__(self, plane: ComponentPlane, samples: ib.Array, x: ib.i32, y: ib.i32) -> None:
        rows, origin, across = plane.samples(samples), plane.x.first * plane.size, plane.x.is_interpolated
        self.top, self.y, self.across = plane.y.first * plane.size, plane.y, across
        self.rows = rows[
            : min(len(rows), plane.y.length - self.top), : min(rows.shape[1], plane.x.length - origin)
        ]
        assert self.rows.size > 0
        wanted = tuple((x >> 1) + k - 1 if across else plane.x.sample_at(x + k) for k in range(4))
        self.columns = tuple(ib.i32(min(max(each - origin, 0), self.rows.shape[1] - 1)) for each in wanted)
        self.upper = self._read(y - 1 >> 1)
        self.lower = self.upper if y & 1 else self._read(y >> 1)

    def _read(self, y: ib.i32) -> tuple[ib.i32, ...]:
        row = self.rows[min(max(y - self.top, 0), len(self.rows) - 1)]
        a, b, c, d = tuple(ib.i32(row[column]) for column in self.columns)
        if self.across:
            return weigh(b, a), weigh(b, c), weigh(c, b), weigh(c, d)
        return 4 * a, 4 * b, 4 * c, 4 * d

    def at(self, y: ib.i32) -> tuple[ib.i32, ...]:
        biases = tuple(rounding_bias(self.across, self.y.is_interpolated, k, y) for k in range(4))
        if not self.y.is_interpolated:
            own = self._read(self.y.sample_at(y))
            return tuple(interpolate(own[k], own[k], biases[k]) for k in range(4))
        if y & 1:
            self.upper, self.lower = self.lower, self._read(y + 1 >> 1)
            return tuple(interpolate(self.upper[k], self.lower[k], biases[k]) for k in range(4))
        return tuple(interpolate(self.lower[k], self.upper[k], biases[k]) for k in range(4))


@ib.kernel
def write_pixels(
    pixels: ib.Array,
    samples: ib.Array,
    planes: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    channels: ib.Const,
    chroma: ib.Const,
) -> None:
    """Write one strip of pixels per warp.

    A row goes through shared memory, so that it is stored in whole words however it is aligned. `chroma` is
    None, or says whether all components but the first are interpolated across and down, and promises that
    nothing else is subsampled. That promise halves the instructions.
    """
    dtype, lane = pixels.dtype, ib.i32(ib.lane_id())
    line = ib.shared((WARPS, 32 * channels * dtype.itemsize + 1), ib.u32)[ib.warp_id()]
    if ib.global_id() // 32 >= len(strips):
        return
    strip = strips[ib.global_id() // 32].copy()
    output = outputs[strip.owner].copy()
    components = tuple(
        _Upsampler(
            _specialised(planes[output.first_plane + c].copy(), chroma, c),
            samples,
            strip.x + 4 * lane,
            strip.y,
        )
        for c in range(channels)
    )
    begin = max(output.x - strip.x, 0) * channels
    end = min(output.x + output.width - strip.x, STRIP_WIDTH) * channels
    stride = int(output.width) * channels
    start = output.start + (strip.y - output.y) * stride + (strip.x - output.x) * channels
    for y in range(strip.y, min(strip.y + STRIP_HEIGHT, output.y + output.height)):
        values = tuple(component.at(ib.i32(y)) for component in components)
        four = tuple(tuple(values[c][k] for c in range(channels)) for k in range(4))
        if channels >= 3 and output.is_ycc:
            four = tuple(convert_color(pixel, output, dtype) for pixel in four)
        flat, each = four[0] + four[1] + four[2] + four[3], 4 // dtype.itemsize
        for k in ib.unroll(range(channels * dtype.itemsize)):
            word = sum(tuple(ib.u32(flat[each * k + j]) << dtype.bits * j for j in range(each)))
            line[lane * channels * dtype.itemsize + k] = word
        ib.warp.sync()
        _store_row(pixels, start, line, begin, end, channels * dtype.itemsize)
        ib.warp.sync()
        start += stride


@ib.function
def _specialised(plane: ComponentPlane, chroma: ib.Const, component: ib.Const) -> ComponentPlane:
    """Return the plane with compile-time constants in the fields that `chroma` promises."""
    if chroma is not None:
        plane.x.is_interpolated, plane.y.is_interpolated = chroma if component else (False, False)
        plane.x.inputs = plane.x.outputs = plane.y.inputs = plane.y.outputs = 1
    return plane


@ib.function
def _store_row(
    pixels: ib.Array, start: int, line: ib.Array, begin: ib.i32, end: ib.i32, passes: ib.Const
) -> None:
    """Store samples `begin` to `end` of the line, whose sample 0 belongs at `start`."""
    each, lane = 4 // pixels.dtype.itemsize, ib.i32(ib.lane_id())
    first = min(begin + (-ib.i32(start + begin) & each - 1), end)
    count = (end - first) // each
    if count > 0:
        words = pixels.view(ib.u32)[(start + first) // each :][:count]
        source = line[first // each :][: count + 1]
        for step in ib.unroll(range(passes)):
            if (k := lane + 32 * step) < count:
                words[k] = ib.funnel_shift_right(source[k + 1], source[k], first % each * pixels.dtype.bits)
    at = begin + lane if lane < each else first + each * count + lane - each
    if at < (first if lane < each else end):
        pixels[start + at] = line.view(pixels.dtype)[at]
