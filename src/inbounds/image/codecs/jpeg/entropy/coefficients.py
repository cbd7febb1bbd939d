"""Decodes the coefficients of one block, in a sequential scan (F.2.2) or a progressive one (G.2).

Each function returns False if the codes are invalid. A block is a view of 64 coefficients in zig-zag order.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import Scan
from inbounds.image.codecs.jpeg.entropy.huffman import (
    END_OF_UNIT,
    INVALID,
    ZERO_RUN,
    BitReader,
    HuffmanSymbol,
)


@ib.function
def decode_ac(bits: BitReader, table: ib.Array, block: ib.Array) -> bool:
    """Decode the AC coefficients of a block of a sequential scan."""
    k: ib.u32 = 0
    while k < 63:
        symbol = bits.symbol(table)
        k += symbol.advance
        if k > 63:
            if END_OF_UNIT <= symbol.advance < INVALID:
                return True
            block[63] = symbol.value  # libjpeg stores it here, which shows in a partial image.
            return False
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

    def decode_first(self, bits: BitReader, table: ib.Array, block: ib.Array) -> tuple[bool, ib.u64]:
        """Decode a block of a first scan.

        Return whether it is valid, and the mask of its new coefficients.
        """
        k, found = self.first - 1, ib.u64(0)
        while not self.eob_run and k < self.last:
            symbol = bits.symbol(table)
            k += symbol.advance
            if not self._starts_eob_run(bits, symbol):
                if k > self.last or bits.position > self.limit:
                    return False, found
                block[k] = symbol.value * self.bit_value
                found |= ib.u64(symbol.size > 0) << k
        self.eob_run = max(self.eob_run - 1, 0)
        return True, found

    def decode_refinement(
        self, bits: BitReader, table: ib.Array, block: ib.Array, mask: ib.u64
    ) -> tuple[bool, ib.u64]:
        """Decode a block of a refinement scan, in which runs count only the coefficients that are still zero.

        Return whether it is valid, and the mask of its new coefficients.
        """
        ahead = (ib.u64(2) << self.last) - (ib.u64(1) << self.first)
        found, raised, is_valid = ib.u64(0), ib.u64(0), True
        while ahead:
            # `target` is the mask bit of the coefficient after the run, if there is one.
            target, value = ib.u64(0), ib.i32(0)
            if not self.eob_run:
                symbol = bits.symbol(table)
                if not self._starts_eob_run(bits, symbol):
                    zeros = ahead & ~mask
                    for _ in range(min(symbol.advance, ZERO_RUN) - 1):
                        zeros &= zeros - 1
                    is_valid = zeros != 0 and symbol.size <= 1 and symbol.advance != INVALID
                    target, value = zeros & ~(zeros - 1), symbol.value
            corrections = _correction_bits(bits, mask & ahead & target - 1) if is_valid else ib.u64(0)
            if not is_valid or bits.position > self.limit:
                break
            if value:
                block[ib.ctz(target) & 63] = value * self.bit_value
                found |= target
            raised |= corrections
            ahead &= ~(target | target - 1)
        while raised:
            k = ib.ctz(raised) & 63
            block[k] += self.bit_value if block[k] > 0 else -self.bit_value
            raised &= raised - 1
        self.eob_run = max(self.eob_run - 1, 0)
        return is_valid, found

    def _starts_eob_run(self, bits: BitReader, symbol: HuffmanSymbol) -> bool:
        if END_OF_UNIT <= symbol.advance < INVALID:
            self.eob_run = (1 << symbol.advance - END_OF_UNIT) + bits.take(symbol.advance - END_OF_UNIT)
        return self.eob_run > 0  # type: ignore[no-any-return]


@ib.function
def _correction_bits(bits: BitReader, passed: ib.u64) -> ib.u64:
    """Read a correction bit for each coefficient in the mask `passed`.

    Return the mask of those that get a 1.
    """
    rest, ones = passed, ib.u64(0)
    while rest:
        lookahead, count = bits.peek(), ib.i32(0)
        while rest and count < 31:
            others = rest & rest - 1
            ones |= rest ^ others if lookahead >> 31 else 0
            rest, lookahead, count = others, lookahead << 1, count + 1
        bits.skip(count)
    return ones
