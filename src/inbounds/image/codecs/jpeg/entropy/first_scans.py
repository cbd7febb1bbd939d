"""Locates the blocks of a progressive file's first scans in parallel, as `parallel.py` does for others.

A first DC scan is read like a lossless one. In a first AC scan, a block that ends with EOBn counts for all
the blocks of its run.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import FEW_TABLES, MAX_COMPONENTS, Scan
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand
from inbounds.image.codecs.jpeg.entropy.huffman import BitReader
from inbounds.image.codecs.jpeg.entropy.parallel import (
    SubsequenceReader,
    ThreadSubsequence,
    record_units,
    synchronise,
    take_group,
)
from inbounds.image.codecs.jpeg.entropy.progressive import LocatedBlocks
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData, accepts_unit


@ib.struct
class _FirstScanReader:
    """Reads a DC scan through `dc`, and an AC scan from the chunk's words."""

    dc: SubsequenceReader
    coded: EntropyData
    own_part: ThreadSubsequence

    @property
    def scan(self) -> Scan:
        return self.dc.scan

    def peek(self, position: ib.Number) -> ib.u32:
        return self.dc.peek(position)

    def skip_units(self, start: ib.i32, state: ib.i32, end: ib.i32) -> tuple[ib.i32, ib.i32]:
        if self.scan.spectral_start == 0:
            return self.dc.skip_units(start, state, end)
        (band, bits), stop, count = self._seek_ac(start, state), 8 * self.own_part.base + end, ib.i32(0)
        while bits.position < stop:
            band.decode_first(bits, self.dc.tables[0], None)
            count, band.eob_run = count + 1 + band.eob_run, 0
        return ib.i32(bits.position - stop) << 4, count

    def record_ac(self, state: ib.i32, first: int, positions: ib.Array, masks: ib.Array) -> None:
        """Store the locations and the masks of the thread's blocks, from its true start state."""
        part, block = self.own_part, first
        band, bits = self._seek_ac(part.start, state)
        # A block that starts at the very end of the interval shows that the data has run out.
        stop = 8 * part.base + part.end + part.is_last
        while block < part.interval.end_mcu and bits.position < stop:
            start = bits.position
            positions[self.scan.unit_zero + block] = band.location(bits)
            is_valid, found = band.decode_first(bits, self.dc.tables[0], None)
            if found:
                ib.atomic_or(masks, block, found)
            if not accepts_unit(self.coded, part.index, part.interval, start, bits.position, is_valid):
                return
            block, band.eob_run = block + 1 + band.eob_run, 0

    def _seek_ac(self, start: ib.i32, state: ib.i32) -> tuple[SpectralBand, BitReader]:
        position = 8 * self.own_part.base + start + (state >> 4)
        return SpectralBand(self.scan, 8 * self.own_part.interval.end), BitReader(self.coded.words, position)


@ib.kernel
def locate_first_scans(
    located: LocatedBlocks,
    masks: ib.Array,
    planes: ib.Array,
    lookback: ib.Array,
    coded: EntropyData,
    subsequences: ib.Array,
    groups: ib.Array,
    subsequence_bytes: ib.Const,
) -> None:
    """Locate the blocks of one group of subsequences per thread block."""
    dc, own_part, group, own_lookback = take_group(
        lookback, coded, subsequences, groups, subsequence_bytes, FEW_TABLES
    )
    reader, scan = _FirstScanReader(dc, coded, own_part), dc.scan
    state, unit = synchronise(reader, own_part, group, own_lookback)
    if not group.overlap <= ib.thread_id() < group.count:
        return
    if scan.spectral_start == 0:
        dc.seek(own_part.start, state)
        record_units(dc, own_part, unit, located.differences, located.positions, coded.damage)
    else:
        plane = planes[MAX_COMPONENTS * scan.image + scan.unit_position(0)[0]]
        reader.record_ac(state, unit, located.positions, masks[plane.first_mask :])
