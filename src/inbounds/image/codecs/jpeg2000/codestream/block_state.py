"""What a packet header says of one code-block: its new passes and their lengths (B.10, T.814 annex B)."""

import enum

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.block_data import Piece, Role
from inbounds.image.codecs.jpeg2000.codestream.header_bits import HeaderBits
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.codecs.jpeg2000.part1.block_style import HT, MIXED, opens_segment, planes_in, segment_end
from inbounds.image.core.record import Record

FIRST_LBLOCK, _MAX_LBLOCK = 3, 32
_MAX_PASSES = 1024
_MAX_LCUP = 65534
_MAX_LENGTH = 1 << 24
PASS_COUNT_FIELDS = ib.table(np.array([1, 1, 2, 5, 7]))  # Table B.4: a field of all ones leads to the next.


class Coder(enum.IntEnum):
    EXCLUDED = 0
    """No packet has included the block yet."""
    UNDECIDED = 1
    """It has had only passes without bytes, which in an HT block are placeholders."""
    HT = 2
    PART_1 = 3


@ib.struct
class Band:
    style: int
    magnitude_bits: int
    """Mb, with the shift of a region of interest."""
    room: int
    """The magnitude bits that its coefficients can hold."""


@ib.struct
class BlockState(Record):
    """What the packet headers have said of a code-block so far."""

    coder: ib.u8 = 0
    lblock: ib.u8 = 0
    passes: ib.i16 = 0
    planes: ib.i16 = 0
    """Mb, less the missing most significant bit-planes."""

    def include(self, band: Band, missing: int) -> None:
        self.coder = Coder.UNDECIDED if band.style & HT else Coder.PART_1
        self.lblock, self.planes = FIRST_LBLOCK, band.magnitude_bits - missing

    def read_passes(self, bits: HeaderBits) -> int:
        """Read the number of new passes and the growth of Lblock. Gives the new total, or 0 if invalid."""
        total = int(self.passes) + 1
        for width in PASS_COUNT_FIELDS:
            field = bits.bits(width)
            total += field
            if field != (1 << width) - 1:
                break
        while self.lblock <= _MAX_LBLOCK and bits.bit():
            self.lblock += 1
        return total if self.lblock <= _MAX_LBLOCK and total <= _MAX_PASSES else 0

    def read_length(self, bits: HeaderBits, style: int, total: int) -> int:
        """Read one length field, and count the passes that it covers. Gives -1 if it is invalid."""
        first = int(self.passes)
        count = remaining = total - first
        up_to_cleanup = remaining - (total - 1) % 3
        if self.coder == Coder.PART_1:
            count = min(remaining, segment_end(style, first) - first)
        elif self.coder == Coder.HT:  # SigProp and MagRef share a field.
            count = min(remaining, 1 + (first % 3 == 1))
        elif up_to_cleanup > 0:
            count = up_to_cleanup
        width = self.lblock + count.bit_length() - 1
        length = bits.bits(width)

        if self.coder == Coder.UNDECIDED:
            looks_ht = length >= 2 and self.lblock > FIRST_LBLOCK and length >> width - 1 == 0
            if up_to_cleanup > 0 and (looks_ht if style & MIXED else length > 0):
                self.coder = Coder.HT
            else:  # The field was one for all the passes.
                rest = remaining.bit_length() - count.bit_length()
                length, count = length << rest | bits.bits(rest), remaining
                if length and not style & MIXED:
                    return -1
                self.coder = Coder.PART_1 if length else Coder.UNDECIDED
        self.passes += count
        return length if length <= _MAX_LENGTH else -1

    def describe(self, piece: Piece, band: Band, first: int, is_first: bool) -> int:
        """Fill in the piece of the passes from `first` on. Gives a problem, or 0; -1 if it is of no use."""
        if self.coder == Coder.PART_1:
            passes = min(self.passes, 3 * self.planes - 2)  # Some encoders state passes below bit-plane 0.
            if first >= passes:
                return -1
            coded = planes_in(passes)
            if coded > MAX_MAGNITUDE_BITS or self.planes > band.room:
                return int(Jpeg2000Error.MAGNITUDE)
            piece.role = (
                Role.NEW_SEGMENT if is_first or opens_segment(band.style, first) else Role.SAME_SEGMENT
            )
            piece.passes, piece.plane = passes, self.planes - coded
            return 0

        number, kind = divmod(self.passes - 1, 3)
        plane = self.planes - 1 - number
        if piece.length == 0 and (self.coder == Coder.UNDECIDED or kind == 0 or plane < 0):
            return -1
        if plane < 0 or (kind == 0 and not 2 <= piece.length <= _MAX_LCUP):
            return int(Jpeg2000Error.PACKET_HEADER)
        piece.role, piece.passes, piece.plane = Role.REFINEMENT if kind else Role.CLEANUP, kind + 1, plane
        piece.max_bound = min(max(min(band.magnitude_bits, band.room) - plane, 0), MAX_MAGNITUDE_BITS) + 1
        return int(Jpeg2000Error.MAGNITUDE) if plane >= band.room else 0
