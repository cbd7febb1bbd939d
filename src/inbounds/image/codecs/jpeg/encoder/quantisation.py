"""Quantisation tables for a quality setting, and division by their steps."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.standard import ZIGZAG

_LUMA = (  # Table K.1.
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
_CHROMA = np.full((8, 8), 99)  # Table K.2.
_CHROMA[:4, :4] = (17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99)

# A dividend is below 2,048 and a step below 256, so a reciprocal of 19 bits is exact, and its product fits.
_RECIPROCAL_BITS = 19


def steps_for(quality: int) -> ib.Array:
    """Return the luma and chroma quantisation tables in zig-zag order, on libjpeg's scale of quality."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    steps = np.reshape([_LUMA, _CHROMA], (2, 64))[:, ZIGZAG]
    return ((steps * percent + 50) // 100).clip(1, 255).astype(np.uint8, order="C")


def as_divisors(steps: ib.Array) -> ib.Array:
    """Pack each step into the low byte of a word, with its reciprocal above it."""
    return -(-(1 << _RECIPROCAL_BITS) // steps.astype(np.int32)) << 8 | steps


@ib.function
def quantise(eighths: ib.i32, divisor: ib.i32) -> ib.i32:
    """Divide eight times a coefficient by eight times its step. Halves round away from zero."""
    magnitude = (abs(eighths) + 4 * (divisor & 255) >> 3) * (divisor >> 8) >> _RECIPROCAL_BITS
    return -magnitude if eighths < 0 else magnitude
