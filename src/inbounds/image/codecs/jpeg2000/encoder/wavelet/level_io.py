"""The input and output of a forward wavelet level: pixels to samples, and coefficients to their indices."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import ComponentOutput, Strip, WaveletAxis, WaveletLevel


@ib.function
def _level_shifted(
    value: ib.Number, output: ComponentOutput, itemsize: ib.Const, dtype: ib.Const
) -> ib.Number:
    """Return a stored sample after the level shift (G.1.1). A signed sample is only sign-extended."""
    whole = ib.i32((ib.i8 if itemsize == 1 else ib.i16)(value - output.level_shift))
    return ib.f32(whole) if dtype.is_float else whole


@ib.function
def _forward_mct(samples: tuple[ib.Number, ...], dtype: ib.Const) -> tuple[ib.Number, ...]:
    """Apply the ICT (G-5) to floats, or the RCT (G-1) to integers."""
    red, green, blue = samples
    if dtype.is_float:
        y = ib.fma(red, 0.299, ib.fma(green, 0.587, blue * 0.114))
        return y, (blue - y) * (1 / 1.772), (red - y) * (1 / 1.402)
    return red + 2 * green + blue >> 2, blue - green, red - green


@ib.struct
class LevelInput:
    """The samples that a strip is made from: the previous level's LL band, or a tile's pixels."""

    rows: ib.Array
    output: Any
    """The `ComponentOutput` that says how pixels become samples, or None for an LL band."""
    levels: tuple[WaveletLevel, ...]
    """The level of each component."""
    dtype: ib.Const

    @staticmethod
    def of(
        strip: Strip,
        coefficients: ib.Array,
        pixels: Any,
        levels: ib.Array,
        outputs: ib.Array,
        channels: ib.Const,
    ) -> "LevelInput":
        if pixels is None:
            level = levels[strip.owner].copy()
            return LevelInput(level.target.of(coefficients), None, (level,), coefficients.dtype)
        output = outputs[strip.owner].copy()
        own = tuple(levels[outputs[strip.owner + c].level].copy() for c in range(channels))
        return LevelInput(output.pixels.of(pixels), output, own, coefficients.dtype)

    def row(self, y: ib.i32) -> ib.Array:
        """Return a row with shape (width, components). Rows beyond the edges are mirrored."""
        level = self.levels[0]
        return self.rows[level.y.mirrored(y)].reshape((level.x.length, len(self.levels)))

    def samples(self, row: ib.Array, x: ib.Number) -> tuple[ib.Number, ...]:
        if self.output is None:
            return (+row[x, 0],)
        size = row.dtype.itemsize
        values = tuple(
            _level_shifted(row[x, c], self.output, size, self.dtype) for c in range(len(self.levels))
        )
        if len(values) == 3 and self.output.mct_index == 0:
            values = _forward_mct(values, self.dtype)
        return values


@ib.function
def even_sign(axis: WaveletAxis, number: ib.Const) -> ib.Number:
    """Return the factor, 1 or -1, by which the even samples of a line are multiplied.

    A line of one odd sample must give twice that sample (F.4.8.2), which it does if its neighbours are its
    own negative. The factor has the samples' type, since an f32 times an i32 would be an f64.
    """
    return number(1 if axis.has(0) else -1)


@ib.struct
class Quantiser:
    """Turns floats into fixed-point indices, which are stored in the same coefficient buffer.

    They are stored as integers. The bits of some would be signalling NaNs, which a float may not keep.
    """

    factors: tuple[ib.f32, ...]
    """The factor for each orientation, or none at all. LL's is 0 if a further level needs it unquantised."""

    @staticmethod
    def of(factors: Any, image: ib.i32) -> "Quantiser":
        return Quantiser(() if factors is None else tuple(factors[image, k] for k in range(4)))

    def target(self, coefficients: ib.Array) -> ib.Array:
        """Return the view of the coefficients in which to store what `applied` gives."""
        return coefficients.view(ib.i32) if len(self.factors) else coefficients

    def applied(self, value: ib.Number, orientation: ib.Const) -> ib.Number:
        if not len(self.factors):
            return value
        factor = self.factors[orientation]
        return ib.i32(value * factor) if orientation or factor else ib.bit_cast(ib.f32(value), ib.i32)


@ib.kernel
def pixels_to_samples(
    coefficients: ib.Array,
    pixels: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    factors: Any,
    strip_width: int,
    strip_height: int,
) -> None:
    """Level-shift and colour-transform the tiles that are not fused, and quantise those with no levels.

    A thread block takes one component of a strip.
    """
    dtype, itemsize = coefficients.dtype, pixels.dtype.itemsize
    strip = strips[ib.block_id()].copy()
    output = outputs[strip.owner].copy()
    quantiser = Quantiser.of(factors, output.image)
    source, plane = output.pixels.of(pixels), output.plane.of(quantiser.target(coefficients))
    for y in range(strip.y, min(strip.y + strip_height, len(plane))):
        row, target = source[y].reshape((output.plane.width, output.channels)), plane[y]
        for x in range(strip.x + ib.thread_id(), min(strip.x + strip_width, len(target)), ib.block_size()):
            value = _level_shifted(row[x, output.channel], output, itemsize, dtype)
            if output.mct_index >= 0:
                colors = tuple(_level_shifted(row[x, c], output, itemsize, dtype) for c in range(3))
                value = _forward_mct(colors, dtype)[output.mct_index]
            target[x] = quantiser.applied(value, 0)


@ib.kernel
def quantise(
    coefficients: ib.Array,
    levels: ib.Array,
    strips: ib.Array,
    factors: ib.Array,
    strip_width: int,
    strip_height: int,
) -> None:
    """Quantise one strip of a level per thread block, if the wavelet kernel did not."""
    strip = strips[ib.block_id()].copy()
    level = levels[strip.owner].copy()
    bands, quantiser = level.bands.of(coefficients), Quantiser.of(factors, level.image)
    x_end = min(strip.x + strip_width >> 1, level.x.pairs)
    for orientation in ib.unroll(range(4)):
        for y in range(strip.y >> 1, min(strip.y + strip_height >> 1, level.y.pairs)):
            row = bands[orientation * level.pitch + y]
            target = quantiser.target(row)
            for x in range((strip.x >> 1) + ib.thread_id(), x_end, ib.block_size()):
                target[x] = quantiser.applied(row[x], orientation)
