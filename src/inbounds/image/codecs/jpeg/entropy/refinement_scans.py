"""Locates the blocks of refinement scans on a GPU, with a warp for each restart interval.

An AC scan is serial, and a lone GPU thread takes tens of cycles for each load or branch. So the warp prepares
two tables in parallel: the Huffman entry at every bit ahead, and the places of the zeros of the next 32
blocks. One lane then needs only two loads for a symbol.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, RestartInterval, Scan
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand
from inbounds.image.codecs.jpeg.entropy.huffman import (
    BitReader,
    HuffmanEntry,
    HuffmanSymbol,
    direct_entry,
    table_at,
)
from inbounds.image.codecs.jpeg.entropy.progressive import LocatedBlocks
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData, accepts_unit
from inbounds.image.codecs.jpeg.entropy.skipping import LIST_BYTES, list_zeros, skip_block

LANES = 32
_BITS_PER_LANE = 16
_BLOCK_BITS = 1280
"""A bound on the bits of one block: 64 codes of up to 17 bits with their signs, and 63 corrections."""
_RING_BITS = 2048


@ib.struct
class _EntryRing:
    """Holds the Huffman entry that starts at each bit from `offset` to `filled`. Both count from `start`."""

    entries: ib.Array
    words: ib.Array
    start: int
    offset: ib.i32 = 0
    filled: ib.i32 = 0

    @property
    def position(self) -> int:
        return self.start + self.offset  # type: ignore[no-any-return]

    @property
    def has_block(self) -> bool:
        return self.offset + _BLOCK_BITS <= self.filled  # type: ignore[no-any-return]

    def fill(self, table: ib.Array) -> None:
        """Look up entries until those of a whole block are there. All the lanes call this."""
        while not self.has_block:
            first = self.filled + _BITS_PER_LANE * ib.i32(ib.lane_id())
            lookahead = BitReader(self.words, self.start + first).peek()
            own = self.entries[first & _RING_BITS - _BITS_PER_LANE :][:_BITS_PER_LANE]
            direct = tuple(direct_entry(table, lookahead << k) for k in range(_BITS_PER_LANE))
            for k, entry in enumerate(direct):
                own[k] = entry
            for k in range(0 if all(direct) else _BITS_PER_LANE):
                own[k] = HuffmanSymbol(table, lookahead << k).entry
            self.filled += _BITS_PER_LANE * LANES

    def symbol(self, table: ib.Array) -> HuffmanEntry:
        """Do what `BitReader.symbol` does. `fill` has already looked the entry up in the table."""
        symbol = HuffmanEntry(self.entries[self.offset & _RING_BITS - 1])
        self.offset += symbol.length
        return symbol

    def skip_beyond(self, count: ib.i32) -> None:
        self.offset += count

    def take(self, count: ib.i32) -> ib.i32:
        bits = BitReader(self.words, self.position).take(count) if count else ib.i32(0)
        self.offset += count
        return bits


@ib.kernel
def locate_refinement_scans(
    located: LocatedBlocks, masks: ib.Array, planes: ib.Array, coded: EntropyData, order: ib.Array
) -> None:
    """Locate one wave of refinement scans. A thread block of one warp takes each interval in `order`."""
    index = order[ib.block_id()]
    interval = coded.intervals[index].copy()
    scan = coded.scans[interval.scan].copy()
    if scan.spectral_start == 0:
        _read_dc_bits(located, coded, scan, index, interval)
    else:
        plane = planes[MAX_COMPONENTS * scan.image + scan.unit_position(0)[0]]
        _locate_ac(located.positions, masks[plane.first_mask :], coded, scan, index, interval)


@ib.function
def _read_dc_bits(
    located: LocatedBlocks, coded: EntropyData, scan: Scan, index: int, interval: RestartInterval
) -> None:
    """A DC refinement has one bit for each unit, so the lanes read them side by side."""
    first, units = interval.first_mcu * scan.units, (interval.end_mcu - interval.first_mcu) * scan.units
    start, end = 8 * interval.start, 8 * interval.end
    for unit in range(ib.lane_id(), min(units, end - start), LANES):
        bits, place = BitReader(coded.words, start + unit), scan.unit_zero + first + unit
        located.differences[place], located.positions[place] = bits.take(1), bits.position
    if ib.lane_id() == 0:
        accepts_unit(coded, index, interval, end, start + units, True)


@ib.function
def _locate_ac(
    positions: ib.Array,
    masks: ib.Array,
    coded: EntropyData,
    scan: Scan,
    index: int,
    interval: RestartInterval,
) -> None:
    band, table = SpectralBand(scan, 8 * interval.end), table_at(coded.tables, scan.first_table)
    ring = _EntryRing(ib.shared(_RING_BITS, ib.u16), coded.words, 8 * interval.start)
    zeros = ib.shared((LANES, LIST_BYTES), ib.u8)
    for first in range(interval.first_mcu, interval.end_mcu, LANES):
        count, done, goes_on = min(interval.end_mcu - first, LANES), ib.i64(0), True
        if ib.lane_id() < count:  # Scans of other bands may be at the same block.
            list_zeros(zeros[ib.lane_id()], ib.atomic_load(masks, first + ib.lane_id()), band)
        while done < count:
            ring.fill(table)
            ib.warp.sync()
            for row in range(done, count if ib.lane_id() == 0 else 0):
                start, positions[scan.unit_zero + first + row] = ring.position, band.location(ring)
                is_valid, found = skip_block(ring, table, band, zeros[row])
                ib.atomic_or(masks, first + row, found)
                done, goes_on = row + 1, accepts_unit(coded, index, interval, start, ring.position, is_valid)
                if not (goes_on and ring.has_block):
                    break
            ib.warp.sync()
            done, goes_on, ring.offset = ib.warp.broadcast((done, goes_on, ring.offset))
            if not goes_on:
                return
