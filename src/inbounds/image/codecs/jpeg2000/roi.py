"""Scales the coefficients of a region of interest back down (annex H)."""

import math

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock, matches_wavelet, power_of_two


@ib.kernel
def descale_roi(coefficients: ib.Array, blocks: ib.Array) -> None:
    """Descale one code-block per thread block. Every magnitude from 2^shift up belongs to the region."""
    block = blocks[ib.block_id()].copy()
    if block.roi_shift and block.passes and matches_wavelet(block, coefficients):
        for row in block.samples.of(coefficients):
            for x in range(ib.thread_id(), len(row), ib.block_size()):
                value = +row[x]
                magnitude = _descaled(abs(value), block, row.dtype)
                row[x] = -magnitude if value < 0 else magnitude


@ib.function
def _descaled(magnitude: ib.Number, block: CodeBlock, dtype: ib.Const) -> ib.Number:
    if not dtype.is_float:
        return magnitude >> block.roi_shift if magnitude >> block.roi_shift else magnitude
    unit = block.half_step * power_of_two(1 - block.bit_plane)
    steps = magnitude / unit
    if steps >= power_of_two(block.roi_shift):
        steps *= power_of_two(-block.roi_shift)
        lowest_plane = block.bit_plane - (block.length > 0 and block.passes > 1)
        if lowest_plane < block.roi_shift:  # The planes below the shift belong to the background.
            steps = ib.f32(math.floor(steps)) + 0.5
    return steps * unit * (1 + block.mantissa / 2048)
