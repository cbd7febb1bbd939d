"""Skips the codes of one block of an AC refinement scan, to find where the next block starts.

It finds what `SpectralBand.decode_refinement` finds, but from a list of the block's zero coefficients, in
which the end of a run takes one load.
"""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand
from inbounds.image.codecs.jpeg.entropy.huffman import ZERO_RUN

LIST_BYTES = 68
"""The length of a list of zeros. It is an odd number of words, so that lists start in different banks."""
_NO_ZERO = 64
_SET_BITS = ib.table(np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8))
"""For each byte, the indices of its set bits, followed by those of the others."""


@ib.function
def list_zeros(zeros: ib.Array, mask: ib.u64, band: SpectralBand) -> None:
    """Write the number of a block's zero coefficients in the band, the index of each, and `_NO_ZERO`."""
    bits, count = band.mask & ~mask, ib.i32(0)
    for first in ib.unroll(range(0, 64, 8)):
        byte = ib.u8(bits >> first)
        for k, index in enumerate(tuple(_SET_BITS[byte, k] for k in range(8))):
            zeros[count + 1 + k] = first + index
        count = ib.popcount(bits << 56 - first)
    zeros[0], zeros[count + 1] = count, _NO_ZERO


@ib.function
def skip_block(bits: Any, table: ib.Array, band: SpectralBand, zeros: ib.Array) -> tuple[bool, ib.u64]:
    """Skip a block's codes. Return whether they are valid, and the mask of its new coefficients.

    Each coefficient that a symbol passes is either one of the zeros of its run, or has a correction bit.
    """
    count, used, k, found = ib.i32(zeros[0] & 63), ib.i32(0), band.first - 1, ib.u64(0)
    goes_on = band.eob_run == 0
    while goes_on:
        symbol = bits.symbol(table)
        rank = min(used + symbol.advance, count + 1)
        target = ib.i32(zeros[rank])
        if (symbol.size != 1) | (target == _NO_ZERO):
            if band.starts_eob_run(bits, symbol):
                break
            if target == _NO_ZERO or symbol.size or symbol.advance != ZERO_RUN:
                return False, found
        bits.skip_beyond(target - k - symbol.advance)
        found |= ib.u64(symbol.size & (bits.position <= band.limit)) << (target & 63)
        used, k, goes_on = rank, target, target < band.last
    bits.skip_beyond(band.last - k - (count - used))
    band.eob_run = max(band.eob_run - 1, 0)
    return True, found
