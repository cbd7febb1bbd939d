"""Reads a code-block's new passes and their lengths from a packet header (B.10, T.814 annex B)."""

import enum

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.block_data import Contribution, SegmentRole
from inbounds.image.codecs.jpeg2000.codestream.header_bits import PacketHeaderBitReader
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.codecs.jpeg2000.part1.block_style import (
    HT,
    MIXED,
    plane_count,
    segment_end,
    starts_segment,
)

FIRST_LBLOCK, _MAX_LBLOCK = 3, 32
_MAX_PASSES = 1024
_MAX_LCUP = 65534
_MAX_LENGTH = 1 << 24
# The field widths of table B.4. A field of all ones leads to the next.
PASS_COUNT_FIELDS = ib.table(np.array([1, 1, 2, 5, 7]))


class BlockCoding(enum.IntEnum):
    """Which block coder a code-block uses, as far as its packets have shown."""

    NOT_INCLUDED = 0
    """No packet has included the block yet."""
    UNDECIDED = 1
    """The block has had only passes without bytes, which in an HT block are placeholders."""
    HT = 2
    PART_1 = 3


@ib.struct
class SubbandParameters:
    """What reading a code-block's lengths needs to know about its sub-band."""

    style: int
    magnitude_bits: int
    """Mb, plus the shift of a region of interest."""
    max_magnitude_bits: int
    """The most magnitude bits that the sub-band's coefficients can hold."""


@ib.struct
class BlockState(Record):
    """What the packet headers have said of a code-block so far."""

    coding: ib.u8 = 0
    lblock: ib.u8 = 0
    passes: ib.i16 = 0
    planes: ib.i16 = 0
    """Mb, less the missing most significant bit-planes."""

    def include(self, band: SubbandParameters, missing: int) -> None:
        self.coding = BlockCoding.UNDECIDED if band.style & HT else BlockCoding.PART_1
        self.lblock, self.planes = FIRST_LBLOCK, band.magnitude_bits - missing

    def read_passes(self, bits: PacketHeaderBitReader) -> int:
        """Read the number of new passes and the growth of Lblock.

        Return the total passes, or 0 if invalid.
        """
        total = int(self.passes) + 1
        for width in PASS_COUNT_FIELDS:
            field = bits.bits(width)
            total += field
            if field != (1 << width) - 1:
                break
        while self.lblock <= _MAX_LBLOCK and bits.bit():
            self.lblock += 1
        return total if self.lblock <= _MAX_LBLOCK and total <= _MAX_PASSES else 0

    def read_length(self, bits: PacketHeaderBitReader, style: int, total: int) -> int:
        """Read one length field, and count the passes that it covers. Return the length, or -1 if invalid."""
        first = int(self.passes)
        count = remaining = total - first
        up_to_cleanup = remaining - (total - 1) % 3
        if self.coding == BlockCoding.PART_1:
            count = min(remaining, segment_end(style, first) - first)
        elif self.coding == BlockCoding.HT:  # SigProp and MagRef share a field.
            count = min(remaining, 1 + (first % 3 == 1))
        elif up_to_cleanup > 0:
            count = up_to_cleanup
        width = self.lblock + count.bit_length() - 1
        length = bits.bits(width)

        if self.coding == BlockCoding.UNDECIDED:
            looks_ht = length >= 2 and self.lblock > FIRST_LBLOCK and length >> width - 1 == 0
            if up_to_cleanup > 0 and (looks_ht if style & MIXED else length > 0):
                self.coding = BlockCoding.HT
            else:  # The field covers all the remaining passes, so it has more bits.
                rest = remaining.bit_length() - count.bit_length()
                length, count = length << rest | bits.bits(rest), remaining
                if length and not style & MIXED:
                    return -1
                self.coding = BlockCoding.PART_1 if length else BlockCoding.UNDECIDED
        self.passes += count
        return length if length <= _MAX_LENGTH else -1

    def fill_contribution(
        self, contribution: Contribution, band: SubbandParameters, first: int, is_first: bool
    ) -> int:
        """Fill in the contribution of the passes from `first` on.

        Return an error code, 0, or -1 to discard it.
        """
        if self.coding == BlockCoding.PART_1:
            passes = min(self.passes, 3 * self.planes - 2)  # Some encoders state passes below bit-plane 0.
            if first >= passes:
                return -1
            coded = plane_count(passes)
            if coded > MAX_MAGNITUDE_BITS or self.planes > band.max_magnitude_bits:
                return int(Jpeg2000Error.MAGNITUDE)
            contribution.role = (
                SegmentRole.NEW_SEGMENT
                if is_first or starts_segment(band.style, first)
                else SegmentRole.SAME_SEGMENT
            )
            contribution.passes, contribution.bit_plane = passes, self.planes - coded
            return 0

        number, kind = divmod(self.passes - 1, 3)
        bit_plane = self.planes - 1 - number
        if contribution.length == 0 and (self.coding == BlockCoding.UNDECIDED or kind == 0 or bit_plane < 0):
            return -1
        if bit_plane < 0 or (kind == 0 and not 2 <= contribution.length <= _MAX_LCUP):
            return int(Jpeg2000Error.PACKET_HEADER)
        contribution.role = SegmentRole.REFINEMENT if kind else SegmentRole.CLEANUP
        contribution.passes = kind + 1
        contribution.bit_plane = bit_plane
        contribution.max_bound = (
            min(max(min(band.magnitude_bits, band.max_magnitude_bits) - bit_plane, 0), MAX_MAGNITUDE_BITS) + 1
        )
        return int(Jpeg2000Error.MAGNITUDE) if bit_plane >= band.max_magnitude_bits else 0
