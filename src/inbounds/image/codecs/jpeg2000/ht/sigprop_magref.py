"""Decodes the HT SigProp and MagRef passes, which add one bit-plane to the cleanup pass (T.814 7.4, 7.5)."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock, matches_wavelet
from inbounds.image.codecs.jpeg2000.part1.block_style import CAUSAL
from inbounds.image.codecs.jpeg2000.significance import (
    FIRST_SAMPLE_BIT,
    LATER_NEIGHBOURS,
    inside_mask,
    neighbours,
)

SIGN_GROUP_COLUMNS = 4
"""SigProp sends the signs of this many columns together."""


@ib.struct
class _RefinementReader:
    """Reads from the bottom of each byte: SigProp forwards and MagRef backwards. Past the end it reads 0."""

    bytes: ib.Array[ib.u8]
    is_backward: ib.Const
    last_byte: ib.i32
    used: ib.i32 = 0
    buffer: ib.i32 = 0
    count: ib.i32 = 0

    def bit(self) -> ib.i32:
        if self.count == 0:
            at = len(self.bytes) - 1 - self.used if self.is_backward else self.used
            byte = ib.i32(self.bytes[at] if self.used < len(self.bytes) else 0)
            is_stuffed = (
                self.last_byte > 0x8F and byte & 0x7F == 0x7F if self.is_backward else self.last_byte == 0xFF
            )
            self.buffer, self.last_byte, self.count = byte, byte, 8 - is_stuffed
            self.used += 1
        bit = self.buffer & 1
        self.buffer >>= 1
        self.count -= 1
        return bit


@ib.struct
class _RefinementDecoder:
    sigprop: _RefinementReader
    magref: _RefinementReader
    block: CodeBlock

    def code_magref(self, samples: ib.Array, pending: ib.u64) -> None:
        """Move each pending sample from the middle of its interval to that of the lower or upper half."""
        while pending:
            x, y = divmod(ib.ctz(pending) - FIRST_SAMPLE_BIT, 6)
            pending &= pending - 1
            change, value = ib.i32(2 * self.magref.bit() - 1), samples[y, x]
            # Start from the integer, so that the result rounds exactly as in a Part 1 block.
            if samples.dtype.is_float:
                quarters = 2 * (int(abs(value) / self.block.half_step) | 1) + change
                magnitude = _quarters(quarters, self.block, samples.dtype)
            else:
                magnitude = abs(value) + _quarters(change, self.block, samples.dtype)
            samples[y, x] = -magnitude if value < 0 else magnitude

    def code_sigprop(self, samples: ib.Array, neighbourhood: ib.u64, inside: ib.u64) -> ib.u64:
        """Decode SigProp for one group, and return the samples that become significant."""
        pending, found = neighbours(neighbourhood) & ~neighbourhood & inside, ib.u64(0)
        while pending:
            sample = pending & -pending
            pending ^= sample
            if self.sigprop.bit():
                found |= sample
                pending |= sample * LATER_NEIGHBOURS & ~neighbourhood & inside
        pending, magnitude = found, _quarters(ib.i32(3), self.block, samples.dtype)
        while pending:
            x, y = divmod(ib.ctz(pending) - FIRST_SAMPLE_BIT, 6)
            pending &= pending - 1
            samples[y, x] = -magnitude if self.sigprop.bit() else magnitude
        return found


@ib.kernel
def decode_sigprop_magref(coefficients: ib.Array, data: ib.Array, blocks: ib.Array) -> None:
    """Refine one code-block per thread.

    The cleanup pass left zeros exactly where samples are insignificant.
    """
    block = blocks[ib.global_id()].copy()
    if block.length == 0 or block.passes < 2 or not matches_wavelet(block, coefficients):
        return
    samples = block.samples.of(coefficients)
    segment = data[block.start + block.length :][: block.refinement_length]
    sigprop, magref = _RefinementReader(segment, False, 0), _RefinementReader(segment, True, 0xFF)
    code_refinement_passes(_RefinementDecoder(sigprop, magref, block), samples, block, 0)


@ib.function
def code_refinement_passes(coder: Any, samples: ib.Array, block: Any, greatest_unseen: ib.Const) -> None:
    """Give a code-block's groups of samples to `coder`, which decodes or encodes, in scan order."""
    height, width = samples.shape
    for y in range(0, height, 4):
        neighbourhood = ib.u64(0)
        for x in range(-SIGN_GROUP_COLUMNS, width, SIGN_GROUP_COLUMNS):
            neighbourhood = _slide_neighbourhood(neighbourhood, samples, x, y, block.style, greatest_unseen)
            if x >= 0:
                inside = inside_mask(ib.i32(min(width - x, SIGN_GROUP_COLUMNS)), ib.i32(height - y))
                if block.passes == 3:
                    coder.code_magref(samples[y:, x:], neighbourhood & inside)
                neighbourhood |= coder.code_sigprop(samples[y:, x:], neighbourhood, inside)


@ib.function
def _slide_neighbourhood(
    neighbourhood: ib.u64, samples: ib.Array, x: int, y: int, style: ib.u8, greatest_unseen: ib.Const
) -> ib.u64:
    """Return the neighbourhood of significant samples, moved on to the columns from `x`.

    From this stripe down, magnitudes up to `greatest_unseen` do not count as significant.
    """
    height, width = samples.shape
    neighbourhood >>= 6 * SIGN_GROUP_COLUMNS
    for column in range(max(x + 1, 0), min(x + 1 + SIGN_GROUP_COLUMNS, width)):
        for row in range(max(y - 1, 0), min(y + (4 if style & CAUSAL else 5), height)):
            is_significant = abs(samples[row, column]) > (greatest_unseen if row >= y else 0)
            neighbourhood |= ib.u64(is_significant) << FIRST_SAMPLE_BIT + 6 * (column - x) + row - y
    return neighbourhood


@ib.function
def _quarters(count: ib.Number, block: CodeBlock, dtype: ib.Const) -> ib.Number:
    """Return `count` quarters of the cleanup pass's step, rounded down for integers."""
    return ib.f32(count) * block.half_step / 2 if dtype.is_float else count << block.bit_plane >> 2
