"""The parallel stage of the Part 1 block decoder: turns bit-planes into coefficients (E.1)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock, matches_wavelet
from inbounds.image.codecs.jpeg2000.part1.block_style import (
    SIGNIFICANCE,
    BlockScratch,
    pass_kind,
    plane_count,
)
from inbounds.image.codecs.jpeg2000.significance import GROUP_WIDTH, packed


@ib.kernel
def dequantise_planes(coefficients: ib.Array, scratch: ib.Array, blocks: ib.Array) -> None:
    """Fill every code-block that has no HT passes. The 1 or 32 threads of axis 0 share a block's groups."""
    index = ib.block_id() * ib.block_size(1) + ib.thread_id(1)
    if index >= len(blocks):
        return
    block = blocks[index].copy()
    if block.length or not matches_wavelet(block, coefficients):
        return
    samples, dtype = block.samples.of(coefficients), coefficients.dtype
    if block.passes == 0:
        for row in samples:
            for x in range(ib.thread_id(), len(row), ib.block_size()):
                row[x] = 0
        return

    own = BlockScratch(scratch, block.scratch, block.samples, plane_count(block.passes))
    share = 32 // ib.block_size()
    first = ib.i32(ib.thread_id()) * share
    magnitudes, values = ib.local(share, ib.u32), ib.local(share, dtype)
    for stripe in range(own.down):
        for column in range(own.across):
            group = stripe * own.across + column
            for k in range(share):
                magnitudes[k] = 0
            for word in own.planes[:, group]:
                for k in range(share):
                    magnitudes[k] = magnitudes[k] << 1 | word >> first + ib.i32(k) & 1
            signs = packed(own.states[group, 1])
            for k in range(share):
                values[k] = _dequantise(magnitudes[k], signs >> first + ib.i32(k) & 1 != 0, block, dtype)
            target = samples[4 * stripe :, GROUP_WIDTH * column :]
            for k in range(share):
                x, y = divmod(first + k, 4)
                if y < target.shape[0] and x < target.shape[1]:
                    target[y, x] = values[k]


@ib.function
def _dequantise(magnitude: ib.u32, is_negative: bool, block: CodeBlock, dtype: ib.Const) -> ib.Number:
    """Return the middle of the interval that the passes leave.

    If the last was a significance pass, the samples that it did not find lack the lowest bit-plane.
    """
    lacks_a_plane = (pass_kind(block.passes - 1) == SIGNIFICANCE) & (magnitude > 1)
    halves = ib.i32(2 * magnitude) + (magnitude != 0) + lacks_a_plane
    if dtype.is_float:
        return ib.f32(-halves if is_negative else halves) * block.half_step
    whole = halves << block.bit_plane >> 1
    return dtype(-whole if is_negative else whole)
