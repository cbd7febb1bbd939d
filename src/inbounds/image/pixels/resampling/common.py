"""What the resampling kernels share: the filter's taps, and the store of a filtered pixel in the tensor."""

import math
from typing import Any

import inbounds as ib
from inbounds.batching.record import Record

MAX_CHANNELS = 1023
NO_CLASS = -(1 << 63)
"""In a tensor of `int64`, which holds classes, "nearest" stores this for a colour that would become luma."""
_MAX_F16 = 65504.0
_LUMA = (0.299, 0.587, 0.114)


@ib.struct
class AxisWindow(Record):
    """Where the outputs lie along one axis of a decoded image. They may start within a pixel, or outside."""

    start: int
    step: int
    denominator: int
    """The centre of output `i` is at `(start + (2 * i + 1) * step) / denominator`."""
    low: ib.i32
    high: ib.i32
    """The filter takes the inputs from `low` up to `high`. Those that the image lacks are padding."""

    def numerator(self, index: ib.i32) -> int:
        """A centre beyond the inputs, as at the edge of a reduced image, is moved onto them."""
        centre = self.start + (2 * int(index) + 1) * self.step
        return min(max(centre, self.low * self.denominator), self.high * self.denominator - 1)


@ib.struct
class ResampleParams(Record):
    """Where one decoded image is, and how it goes into the tensor."""

    start: int
    """The index of the image's first sample in the chunk's pixels."""
    slot: int
    height: ib.i32
    width: ib.i32
    channels: ib.i32
    opaque: ib.f32
    """The alpha that is given to an image that has none."""
    gain: ib.f32
    bias: ib.f32
    """A sample becomes `sample * gain + bias` before the tensor's own scale and offset apply."""
    white: ib.f32
    """Unless this is 0, that result is kept between 0 and it, which the filter's rounding would pass."""
    flip_down: bool
    flip_across: bool
    is_transposed: bool
    down: AxisWindow
    across: AxisWindow
    """The transposition, which comes before the flips, and the windows count only with `has_window`."""

    def rows(self, pixels: ib.Array) -> ib.Array:
        stride = int(self.width) * self.channels
        return pixels[self.start :][: self.height * stride].reshape((self.height, stride))


@ib.struct
class FilterTaps:
    """The inputs of one output along an axis. Their weights form a triangle, wider if the image shrinks."""

    first: ib.i32
    end: ib.i32
    offset: ib.f32
    """The distance from the output's centre to that of the first input."""
    slope: ib.f32
    coverage: ib.f32
    """The fraction of the output that comes from these inputs, and not from padding."""

    def __init__(
        self, index: ib.i32, inputs: ib.i32, outputs: ib.i32, window: AxisWindow, has_window: ib.Const
    ) -> None:
        self.first, self.end, self.offset, self.slope, self.coverage = 0, 0, 0.0, 0.0, 1.0
        if has_window:
            self._place_in_window(index, window)
            self._drop_padding(inputs)
        else:
            self._place(index, inputs, outputs)

    def _place(self, index: ib.i32, inputs: ib.i32, outputs: ib.i32) -> None:
        scale = ib.f32(inputs) / ib.f32(outputs)
        centre, reach = scale * (ib.f32(index) + 0.5), max(scale, 1.0)
        self.first = min(max(ib.i32(centre - reach + 0.5), 0), inputs - 1)
        self.end = min(ib.i32(centre + reach + 0.5), inputs) if inputs != outputs else self.first + 1
        exact = (2 * int(self.first) + 1) * outputs - (2 * int(index) + 1) * inputs
        self.offset, self.slope = ib.f32(exact) * (0.5 / ib.f32(outputs)), 1 / reach

    def _place_in_window(self, index: ib.i32, window: AxisWindow) -> None:
        numerator, denominator = window.numerator(index), ib.f32(window.denominator)
        centre, reach = ib.f32(numerator) / denominator, max(ib.f32(2 * window.step) / denominator, 1.0)
        self.first = min(max(ib.i32(math.floor(centre - reach + 0.5)), window.low), window.high - 1)
        self.end = min(ib.i32(math.floor(centre + reach + 0.5)), window.high)
        exact = (2 * int(self.first) + 1) * window.denominator - 2 * numerator
        self.offset, self.slope = ib.f32(exact) * (0.5 / denominator), 1 / reach
        if exact == 0 and reach == 1:  # The next input has no weight, but it would spread a NaN.
            self.end = self.first + 1

    def _drop_padding(self, inputs: ib.i32) -> None:
        """Keep the inputs that the image has. If there are none, keep its nearest one, with no coverage."""
        if self.end <= 0 or self.first >= inputs:
            self.coverage = 0.0
        elif self.first < 0 or self.end > inputs:
            inside, total = ib.f32(0), ib.f32(0)
            for index in range(self.first, self.end):
                total += self.weight(index)
                inside += self.weight(index) if 0 <= index < inputs else 0.0
            self.coverage = inside / total
        first = min(max(self.first, 0), inputs - 1)
        self.offset += ib.f32(first - self.first)
        self.first, self.end = first, min(max(self.end, first + 1), inputs)

    def weight(self, index: ib.Number) -> ib.f32:
        return max(1 - abs(self.offset + ib.f32(ib.i32(index) - self.first)) * self.slope, 0.0)


@ib.struct
class TensorSlot:
    """One image of the tensor."""

    target: ib.Array
    affine: ib.Array
    """A factor, an offset and the sample of the padding for each channel, and perhaps the padding's value."""
    params: ResampleParams
    channels_last: bool
    has_window: ib.Const
    """If false, the whole image is resized to the whole slot, in fewer instructions."""

    @property
    def is_transposed(self) -> bool:
        return self.params.is_transposed if self.has_window else False

    @property
    def shape(self) -> tuple[ib.i32, ...]:
        """The height, width and channels before the transposition, whatever the layout."""
        a, b, c = tuple(ib.i32(extent) for extent in self.target.shape)
        height, width, channels = (a, b, c) if self.channels_last else (b, c, a)
        return (width, height, channels) if self.is_transposed else (height, width, channels)

    def down(self, y: ib.i32) -> FilterTaps:
        return FilterTaps(y, self.params.height, self.shape[0], self.params.down, self.has_window)

    def across(self, x: ib.i32) -> FilterTaps:
        return FilterTaps(x, self.params.width, self.shape[1], self.params.across, self.has_window)

    def store(self, y: ib.i32, x: ib.i32, c: int, value: ib.Number) -> None:
        height, width, _ = self.shape
        if self.is_transposed:
            y, x, height, width = x, y, width, height
        row = height - 1 - y if self.params.flip_down else y
        column = width - 1 - x if self.params.flip_across else x
        if self.channels_last:
            self.target[row, column, c] = value
        else:
            self.target[c, row, column] = value

    def put(self, y: ib.i32, x: ib.i32, c: int, sample: ib.f32, coverage: ib.f32) -> None:
        """Blend a sample with the padding, normalise it and store it."""
        dtype = self.target.dtype
        if self.has_window and coverage < 1:
            fill = self.affine[c, 2]
            sample = ib.fma(sample - fill, coverage, fill) if coverage > 0 else fill
        sample = ib.fma(sample, self.params.gain, self.params.bias)
        if self.params.white > 0:
            sample = min(max(sample, 0.0), self.params.white)
        value = ib.fma(sample, self.affine[c, 0], self.affine[c, 1])
        if self.has_window and coverage == 0 and self.affine.shape[1] > 3:
            value = self.affine[c, 3]
        if dtype == ib.f16:  # The brightest 16-bit samples would round to infinity.
            value = min(max(value, -_MAX_F16), _MAX_F16)
        self.store(y, x, c, value if dtype.is_float else min(max(round(value), dtype.min), dtype.max))

    def channel(self, sums: Any, scale: ib.f32, c: int) -> ib.f32:
        """Return channel `c` of an output pixel, from the weighted sums of the image's own channels.

        Up to four channels are grey or RGB, with alpha if their count is even. Of more, the first are kept.
        """
        given, wanted = self.params.channels, self.shape[2]
        if given == wanted or given > 4:
            return ib.f32(sums[c]) * scale
        if wanted % 2 == 0 and c == wanted - 1:
            return ib.f32(sums[given - 1]) * scale if given % 2 == 0 else self.params.opaque
        if wanted < 3 <= given:
            return sum(tuple(_LUMA[k] * ib.f32(sums[k]) for k in range(3))) * scale
        return ib.f32(sums[c if given >= 3 else 0]) * scale


@ib.kernel
def zero_slots(out: ib.Array, slots: ib.Array) -> None:
    for row in out[slots[ib.global_id(0)], :, ib.global_id(1)]:
        for index in range(len(row)):
            row[index] = 0
