"""Turns samples into pixels: the inverse colour transform, clamping and the level shift (annex G)."""

import math

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import ComponentOutput, matches_wavelet

# Adding this to a float under 2^22 leaves it rounded to the nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000


@ib.function
def inverse_mct(samples: tuple[ib.Number, ...], dtype: ib.Const) -> tuple[ib.Number, ...]:
    """Apply the inverse ICT (G-6) to floats, or the inverse RCT (G-3 to G-5) to integers."""
    y, cb, cr = samples
    if dtype.is_float:
        return ib.fma(cr, 1.402, y), ib.fma(cr, -0.714136, ib.fma(cb, -0.344136, y)), ib.fma(cb, 1.772, y)
    green = y - (cb + cr >> 2)
    return cr + green, green, cb + green


@ib.function
def to_sample(value: ib.Number, output: ComponentOutput, dtype: ib.Const, itemsize: ib.Const) -> ib.i32:
    """Round, clamp and level-shift a value.

    At 32 bits `half_range` wraps, and so do the bounds made from it.
    """
    if not dtype.is_float:
        whole = value
    elif itemsize == 4:
        whole = ib.i32(value + math.copysign(0.5, value))
    else:
        whole = ib.bit_cast(value + _ROUNDER, ib.i32) - _ROUNDER_BITS
    return min(max(whole, -output.half_range), output.half_range - 1) + output.level_shift


@ib.function
def to_pixel(
    samples: tuple[ib.Number, ...], outputs: tuple[ComponentOutput, ...], dtype: ib.Const
) -> tuple[ib.i32, ...]:
    """Return the channels of a pixel of a fused tile."""
    if len(outputs) == 3 and outputs[0].mct_index == 0:
        samples = inverse_mct(samples, dtype)
    return tuple(to_sample(samples[c], outputs[c], dtype, 2) for c in range(len(outputs)))


@ib.kernel
def write_outputs(
    pixels: ib.Array,
    coefficients: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    strip_width: int,
    strip_height: int,
) -> None:
    """Write one channel of a strip per thread block.

    It handles any tile: planar, subsampled, with no levels or with many channels.
    """
    dtype = coefficients.dtype
    strip = strips[ib.block_id()].copy()
    output = outputs[strip.owner].copy()
    if not matches_wavelet(output, coefficients) or output.itemsize != pixels.dtype.itemsize:
        return
    target = output.pixels.of(pixels)
    # Without a colour transform, all three inputs are the output's own plane.
    inputs = tuple(strip.owner + (k - output.mct_index if output.mct_index >= 0 else 0) for k in range(3))
    planes = tuple(outputs[index].plane.of(coefficients) for index in inputs)
    x_end = min(strip.x + strip_width, output.pixels.width // output.channels)
    for y in range(strip.y, min(strip.y + strip_height, len(target))):
        row = target[y]
        sources = tuple(plane[_sample_index(y, output.y_lead, output.dy)] for plane in planes)
        for x in range(strip.x + ib.thread_id(), x_end, ib.block_size()):
            column = _sample_index(x, output.x_lead, output.dx)
            value = +sources[0][column]
            if output.mct_index >= 0:
                value = inverse_mct((value, sources[1][column], sources[2][column]), dtype)[output.mct_index]
            row[x * output.channels + output.channel] = to_sample(value, output, dtype, pixels.dtype.itemsize)


@ib.function
def _sample_index(position: int, lead: ib.i32, step: ib.i32) -> ib.i32:
    return ib.i32(position) if step == 1 else max(ib.i32(position) - lead, 0) // step
