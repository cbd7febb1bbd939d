"""Serial decoding of progressive scans (G.2) on the CPU, with a thread for each restart interval.

It either stores the coefficients, or only finds for a GPU where each block's codes start in each scan. There
`decode_located` then decodes all the scans of one block in one thread.
"""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import ComponentPlane, Scan
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand
from inbounds.image.codecs.jpeg.entropy.dc_prediction import dc_of
from inbounds.image.codecs.jpeg.entropy.huffman import INVALID, table_at
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData, UnitCursor, zero_predictions
from inbounds.image.codecs.jpeg.entropy.skipping import LIST_BYTES, list_zeros, skip_block


@ib.struct
class StoredBlocks:
    """Receives the coefficients of every block."""

    coefficients: ib.Array

    def add_dc(self, cursor: UnitCursor, plane: ComponentPlane, value: ib.i32, prediction: ib.i32) -> None:
        block, shift = cursor.block(self.coefficients, plane), cursor.scan.point_transform
        block[0] = block[0] | value << shift if cursor.scan.is_refinement else prediction << shift

    def begin_ac(self, cursor: UnitCursor, plane: ComponentPlane, band: SpectralBand) -> ib.Array:
        return cursor.block(self.coefficients, plane)


@ib.struct
class LocatedBlocks:
    """Receives an element of each array for each unit of each scan. Both start as zeros."""

    differences: ib.Array
    """A DC scan's difference, or its refinement bit."""
    positions: ib.Array
    """An AC scan's `SpectralBand.location`. In any scan it stays 0 if there is nothing to decode."""

    def add_dc(self, cursor: UnitCursor, plane: ComponentPlane, value: ib.i32, prediction: ib.i32) -> None:
        self.differences[cursor.place], self.positions[cursor.place] = value, cursor.bits.position

    def begin_ac(self, cursor: UnitCursor, plane: ComponentPlane, band: SpectralBand) -> None:
        if cursor.scan.is_refinement or not band.eob_run:
            self.positions[cursor.scan.unit_zero + cursor.mcu] = band.location(cursor.bits)


@ib.kernel
def decode_progressive(
    blocks: Any, masks: ib.Array, planes: ib.Array, coded: EntropyData, order: ib.Array
) -> None:
    """Decode one wave of progressive scans into `StoredBlocks` or `LocatedBlocks`.

    A thread block of one thread takes each interval in `order`.
    """
    cursor = UnitCursor(coded, order[ib.block_id()])
    if cursor.scan.spectral_start == 0:
        _decode_dc_scan(cursor, coded, blocks, planes)
    elif cursor.scan.is_refinement:
        _decode_ac_scan(cursor, coded, blocks, planes, masks, is_refinement=True)
    else:
        _decode_ac_scan(cursor, coded, blocks, planes, masks, is_refinement=False)


@ib.function
def _decode_dc_scan(cursor: UnitCursor, coded: EntropyData, blocks: Any, planes: ib.Array) -> None:
    predictions = zero_predictions()
    while cursor.has_unit:
        if cursor.scan.is_refinement:
            value, is_valid = cursor.bits.take(1), True
        else:
            symbol = cursor.bits.symbol(cursor.dc_table(coded))
            value, is_valid = symbol.value, symbol.advance != INVALID
        if not cursor.accepts(coded, is_valid):
            return
        predictions[cursor.component] += value
        blocks.add_dc(cursor, cursor.plane(planes), value, predictions[cursor.component])
        cursor.advance()


@ib.function
def _decode_ac_scan(
    cursor: UnitCursor,
    coded: EntropyData,
    blocks: Any,
    planes: ib.Array,
    masks: ib.Array,
    is_refinement: ib.Const,
) -> None:
    """Decode a restart interval of an AC scan.

    Scans of other bands may be at the same block, so its mask is shared unless this scan has all 63
    coefficients.
    """
    band, table = SpectralBand(cursor.scan, 8 * cursor.interval.end), cursor.ac_table(coded)
    plane, zeros = cursor.plane(planes).copy(), ib.local(LIST_BYTES, ib.u8)
    own, is_shared = masks[plane.first_mask :], band.first > 1 or band.last < 63
    while cursor.has_unit:
        block = blocks.begin_ac(cursor, plane, band)
        if is_refinement:
            mask = ib.atomic_load(own, cursor.mcu)
            if block is None:
                list_zeros(zeros, mask, band)
                is_valid, found = skip_block(cursor.bits, table, band, zeros)
            else:
                is_valid, found = band.decode_refinement(cursor.bits, table, block, mask)
        else:
            is_valid, found = band.decode_first(cursor.bits, table, block)
        if is_refinement and not is_shared:
            own[cursor.mcu] = mask | found
        elif found:
            ib.atomic_or(own, cursor.mcu, found)
        if not cursor.accepts(coded, is_valid):
            return
        cursor.advance()


@ib.function
def decode_located(
    block: ib.Array,
    located: LocatedBlocks,
    coded: EntropyData,
    plane: ComponentPlane,
    component: ib.i32,
    at: tuple[ib.i32, ib.i32],
    wants_ac: ib.Const,
) -> None:
    """Decode all the scans of the block `at` a column and row of its component. `block` starts as zeros."""
    mask = ib.u64(0)
    for index in range(plane.first_scan, plane.scan + 1):
        scan = coded.scans[index]
        slot = scan.first_unit_of(component)
        if slot < 0:
            continue
        mcu, unit = scan.locate(plane, slot, *at)
        place = scan.unit_zero + mcu * scan.units + unit
        location = located.positions[place]
        if not location:
            continue
        if scan.spectral_start > 0:
            if wants_ac:
                mask |= _decode_located_ac(block, coded, scan, location, mask)
        elif scan.is_refinement:
            block[0] |= located.differences[place] << scan.point_transform
        else:
            block[0] = dc_of(located.differences, scan, plane, slot, mcu, unit) << scan.point_transform


@ib.function
def _decode_located_ac(
    block: ib.Array, coded: EntropyData, scan: Scan, location: int, mask: ib.u64
) -> ib.u64:
    """Decode one AC scan's part of a block, and return the mask of its new coefficients."""
    band, table = SpectralBand(scan, 0), table_at(coded.tables, scan.first_table)
    bits = band.resume(coded.words, location)
    if scan.is_refinement:
        return band.decode_refinement(bits, table, block, mask)[1]
    return band.decode_first(bits, table, block)[1]
