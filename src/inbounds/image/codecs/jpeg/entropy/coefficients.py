"""Decodes the coefficients of one block, in a sequential scan (F.2.2) or a progressive one (G.2).

Each function returns False if the codes are invalid. A block is a view of 64 coefficients in zig-zag order.
"""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import Scan
from inbounds.image.codecs.jpeg.entropy.huffman import (
    END_OF_UNIT,
    INVALID,
    ZERO_RUN,
    BitReader,
)

_POSITION_BITS = 40
_MAX_BLOCK_BITS = 1 << 12
"""A bound on the bits that one scan spends on one block."""


@ib.function
def decode_ac(bits: BitReader, table: ib.Array, block: ib.Array | None) -> bool:
    """Decode the AC coefficients of a block of a sequential scan. Without a block, only check them."""
    k: ib.u32 = 0
    while k < 63:
        symbol = bits.symbol(table)
        k += symbol.advance
        if k > 63:
            if END_OF_UNIT <= symbol.advance < INVALID:
                return True
            if block is not None:
                block[63] = symbol.value  # libjpeg stores it here, which shows in a partial image.
            return False
        if block is not None:
            block[k] = symbol.value
    return True


@ib.struct
class SpectralBand:
    """Decodes the band of coefficients that a progressive AC scan codes, in one block after another.

    A block's mask has a bit for each coefficient that is not zero. Bits after position `limit` change
    nothing.
    """

    first: ib.i32
    last: ib.i32
    bit_value: ib.i32
    """The value of the lowest bit that the scan codes."""
    limit: int
    eob_run: ib.i32
    """EOBRUN: the number of blocks that have no more new coefficients."""

    def __init__(self, scan: Scan, limit: int) -> None:
        self.first = scan.spectral_start
        self.last = scan.spectral_end
        self.bit_value = 1 << scan.point_transform
        self.limit, self.eob_run = limit, 0

    @property
    def mask(self) -> ib.u64:
        return (ib.u64(2) << self.last) - (ib.u64(1) << self.first)

    def location(self, bits: Any) -> int:
        """Return all that `resume` needs to decode the next block alone. It is never 0."""
        room = min(self.limit - bits.position, _MAX_BLOCK_BITS) + 1
        return (room << 1 | (self.eob_run > 0)) << _POSITION_BITS | bits.position  # type: ignore[no-any-return]

    def resume(self, words: ib.Array, location: int) -> BitReader:
        position = location & (1 << _POSITION_BITS) - 1
        self.eob_run = location >> _POSITION_BITS & 1
        self.limit = position + (location >> _POSITION_BITS + 1) - 1
        return BitReader(words, position)

    def decode_first(self, bits: BitReader, table: ib.Array, block: ib.Array | None) -> tuple[bool, ib.u64]:
        """Decode a block of a first scan, or with None only skip it.

        Return whether it is valid, and the mask of its new coefficients.
        """
        k, found = self.last if self.eob_run else self.first - 1, ib.u64(0)
        while k < self.last:
            symbol = bits.symbol(table)
            k += symbol.advance
            if k > self.last or bits.position > self.limit:
                if self.starts_eob_run(bits, symbol):
                    break
                return False, found
            if block is not None:
                block[k] = symbol.value * self.bit_value
            found |= ib.u64(symbol.size > 0) << (k & 63)
        self.eob_run = max(self.eob_run - 1, 0)
        return True, found

    def decode_refinement(
        self, bits: BitReader, table: ib.Array, block: ib.Array, mask: ib.u64
    ) -> tuple[bool, ib.u64]:
        """Decode a block of a refinement scan, in which runs count only the coefficients that are still zero.

        Return whether it is valid, and the mask of its new coefficients.
        """
        zeros, nonzeros, found = self.mask & ~mask, self.mask & mask, ib.u64(0)
        goes_on = self.eob_run == 0
        while goes_on:
            symbol = bits.symbol(table)
            if symbol.size != 1:
                if self.starts_eob_run(bits, symbol):
                    break
                if symbol.advance != ZERO_RUN or symbol.size:
                    return False, found
            zeros = _without_lowest(zeros, symbol.advance - 1)
            if zeros == 0:
                return False, found
            # The run ends at the lowest of the zeros that are left.
            before = zeros - 1
            target, passed = zeros & ~before, nonzeros & before
            if not self._correct(bits, block, passed):
                return True, found
            if symbol.size:
                found |= target
                block[ib.ctz(target) & 63] = symbol.value * self.bit_value
            zeros, nonzeros = zeros & before, nonzeros ^ passed
            goes_on = zeros | nonzeros != 0
        self._correct(bits, block, nonzeros)
        self.eob_run = max(self.eob_run - 1, 0)
        return True, found

    def _correct(self, bits: BitReader, block: ib.Array, passed: ib.u64) -> bool:
        """Apply a correction bit to each coefficient in `passed`. Return False if the bits run out."""
        if bits.position + ib.popcount(passed) > self.limit:
            bits.skip_beyond(ib.popcount(passed))
            return False
        rest = passed
        while rest:
            k, step = ib.ctz(rest) & 63, self.bit_value * bits.take(1)
            block[k] += step if block[k] > 0 else -step
            rest &= rest - 1
        return True

    def starts_eob_run(self, bits: Any, symbol: Any) -> bool:
        """Return whether the symbol is an EOBn, and if so read the length of its run."""
        if END_OF_UNIT <= symbol.advance < INVALID:
            self.eob_run = (1 << symbol.advance - END_OF_UNIT) + bits.take(symbol.advance - END_OF_UNIT)
        return self.eob_run > 0  # type: ignore[no-any-return]


@ib.function
def _without_lowest(mask: ib.u64, count: ib.i32) -> ib.u64:
    """Clear the lowest `count` set bits, modulo 16. Runs vary at random, so only long ones take a branch."""
    rest = mask
    if count & 8:
        for _ in ib.unroll(range(8)):
            rest &= rest - 1
    for step in (1, 2, 4):
        fewer = rest
        for _ in ib.unroll(range(step)):
            fewer &= fewer - 1
        rest = fewer if count & step else rest
    return rest
