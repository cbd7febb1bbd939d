"""What both resampling kernels share: the filter's taps, and the store of a filtered pixel in the tensor."""

from typing import Any

import inbounds as ib
from inbounds.batching.record import Record

MAX_CHANNELS = 1023
_MAX_F16 = 65504.0
_LUMA = (0.299, 0.587, 0.114)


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
    is_nearest: bool

    def rows(self, pixels: ib.Array) -> ib.Array:
        stride = int(self.width) * self.channels
        return pixels[self.start :][: self.height * stride].reshape((self.height, stride))


@ib.struct
class FilterTaps:
    """The inputs of one output along an axis. Their weights form a triangle, wider if the image shrinks.

    With `is_nearest` there is only the input in which the output's centre lies.
    """

    first: ib.i32
    end: ib.i32
    offset: ib.f32
    """The distance from the output's centre to that of the first input."""
    slope: ib.f32

    def __init__(self, index: ib.i32, inputs: ib.i32, outputs: ib.i32, is_nearest: bool) -> None:
        scale = ib.f32(inputs) / ib.f32(outputs)
        centre, reach = scale * (ib.f32(index) + 0.5), max(scale, 1.0)
        self.first = min(max(ib.i32(centre - reach + 0.5), 0), inputs - 1)
        self.end = min(ib.i32(centre + reach + 0.5), inputs) if inputs != outputs else self.first + 1
        exact = (2 * int(self.first) + 1) * outputs - (2 * int(index) + 1) * inputs
        self.offset, self.slope = ib.f32(exact) * (0.5 / ib.f32(outputs)), 1 / reach
        if is_nearest:
            self.first = ib.i32((2 * int(index) + 1) * inputs // (2 * int(outputs)))
            self.end, self.offset = self.first + 1, 0.0

    def weight(self, index: ib.Number) -> ib.f32:
        return max(1 - abs(self.offset + ib.f32(ib.i32(index) - self.first)) * self.slope, 0.0)


@ib.struct
class TensorSlot:
    """One image of the tensor."""

    target: ib.Array
    affine: ib.Array
    """A factor and an offset for each channel."""
    params: ResampleParams
    channels_last: bool

    @property
    def shape(self) -> tuple[ib.i32, ...]:
        """The height, width and channels, whatever the layout."""
        a, b, c = tuple(ib.i32(extent) for extent in self.target.shape)
        return (a, b, c) if self.channels_last else (b, c, a)

    def put(self, y: ib.i32, x: ib.i32, c: int, sample: ib.f32) -> None:
        (height, width, _), dtype = self.shape, self.target.dtype
        row = height - 1 - y if self.params.flip_down else y
        column = width - 1 - x if self.params.flip_across else x
        sample = ib.fma(sample, self.params.gain, self.params.bias)
        if self.params.white > 0:
            sample = min(max(sample, 0.0), self.params.white)
        value = ib.fma(sample, self.affine[c, 0], self.affine[c, 1])
        if dtype == ib.f16:  # The brightest 16-bit samples would round to infinity.
            value = min(max(value, -_MAX_F16), _MAX_F16)
        result = value if dtype.is_float else min(max(round(value), dtype.min), dtype.max)
        if self.channels_last:
            self.target[row, column, c] = result
        else:
            self.target[c, row, column] = result

    def channel(self, sums: Any, scale: ib.f32, c: int) -> ib.f32:
        """Return channel `c` of an output pixel, from the weighted sums of the image's own channels.

        Up to four channels are grey or RGB, with alpha if their count is even. Of more, the first are kept.
        """
        given, wanted = self.params.channels, self.shape[2]
        if given == wanted or given > 4:
            return sums[c] * scale
        if wanted % 2 == 0 and c == wanted - 1:
            return sums[given - 1] * scale if given % 2 == 0 else self.params.opaque
        if wanted < 3 <= given:
            return sum(tuple(_LUMA[k] * sums[k] for k in range(3))) * scale
        return sums[c if given >= 3 else 0] * scale


@ib.kernel
def zero_slots(out: ib.Array, slots: ib.Array) -> None:
    for row in out[slots[ib.global_id(0)], :, ib.global_id(1)]:
        for index in range(len(row)):
            row[index] = 0
