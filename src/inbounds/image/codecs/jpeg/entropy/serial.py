"""Serial Huffman decoding, with a thread for each restart interval.

The CPU decodes every scan this way, and a GPU decodes progressive scans this way.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    MAX_COMPONENTS,
    VECTOR_BLOCKS,
    ComponentPlane,
    RestartInterval,
    Scan,
    ScanDamage,
    block_vector_at,
    report_damage,
)
from inbounds.image.codecs.jpeg.entropy.coefficients import SpectralBand, decode_ac
from inbounds.image.codecs.jpeg.entropy.huffman import INVALID, BitReader, table_at


@ib.struct
class EntropyData:
    """A chunk's entropy-coded data, with the tables and descriptors that are needed to decode it."""

    words: ib.Array
    tables: ib.Array
    scans: ib.Array
    intervals: ib.Array
    damage: ib.Array


@ib.struct
class _UnitCursor:
    """Iterates over the units of a restart interval."""

    index: int
    interval: RestartInterval
    scan: Scan
    bits: BitReader
    unit_start: int
    mcu: int
    column: ib.i32
    row: ib.i32
    unit: ib.i32
    """The index of the current unit in its MCU."""

    def __init__(self, coded: EntropyData, index: int) -> None:
        self.index, self.interval = index, coded.intervals[index].copy()
        self.scan = coded.scans[self.interval.scan].copy()
        self.bits = BitReader(coded.words, 8 * self.interval.start)
        self.mcu, self.unit, self.unit_start = self.interval.first_mcu, 0, 8 * self.interval.start
        self.row, self.column = divmod(self.mcu, self.scan.mcus_per_row)

    @property
    def has_unit(self) -> bool:
        return self.mcu < self.interval.end_mcu

    def dc_table(self, coded: EntropyData) -> ib.Array:
        return table_at(coded.tables, self.scan.first_table + self.scan.dc_selector(self.unit))

    def ac_table(self, coded: EntropyData) -> ib.Array:
        return table_at(coded.tables, self.scan.first_table + self.scan.ac_selector(self.unit))

    @property
    def component(self) -> ib.i32:
        return self.scan.unit_position(self.unit)[0]

    def plane(self, planes: ib.Array) -> ComponentPlane:
        plane: ComponentPlane = planes[MAX_COMPONENTS * self.scan.image + self.component]
        return plane

    def block(self, coefficients: ib.Array, plane: ComponentPlane) -> ib.Array:
        _, x, y = self.scan.unit_position(self.unit)
        x += self.column * self.scan.span(plane.x) - plane.x.first
        y += self.row * self.scan.span(plane.y) - plane.y.first
        is_wanted = 0 <= x < plane.x.units and 0 <= y < plane.y.units
        index = int(y) * plane.x.units + x if is_wanted else plane.units
        return block_vector_at(coefficients, plane, index)[:, index % VECTOR_BLOCKS]

    @property
    def is_overrun(self) -> bool:
        return self.bits.position > 8 * self.interval.end

    def advance(self, coded: EntropyData, is_valid: bool) -> bool:
        """Move to the next unit.

        If the one just read was invalid or incomplete, report it and return False.
        """
        if self.is_overrun or not (is_valid or self.interval.on_overrun == ScanDamage.TOLERATED):
            kind = self.interval.on_overrun if self.is_overrun else ScanDamage.INVALID
            report_damage(
                coded.damage, self.scan.image, self.index, (self.unit_start >> 3) - self.interval.start, kind
            )
            return False
        self.unit_start = self.bits.position
        self.unit += 1
        if self.unit == self.scan.units:
            self.unit, self.mcu, self.column = 0, self.mcu + 1, self.column + 1
            if self.column == self.scan.mcus_per_row:
                self.column, self.row = 0, self.row + 1
        return True


@ib.function
def _zero_predictions() -> ib.Array:
    predictions = ib.local(MAX_COMPONENTS, ib.i32)
    for component in range(MAX_COMPONENTS):
        predictions[component] = 0
    return predictions


@ib.kernel
def decode_sequential(coefficients: ib.Array, planes: ib.Array, coded: EntropyData) -> None:
    """Decode the blocks of sequential scans. The coefficients start as zeros, and stay so in a bad block."""
    cursor, predictions = _UnitCursor(coded, ib.global_id()), _zero_predictions()
    while cursor.has_unit:
        block, component = cursor.block(coefficients, cursor.plane(planes)), cursor.component
        symbol = cursor.bits.symbol(cursor.dc_table(coded))
        predictions[component] += symbol.value
        block[0] = predictions[component]
        is_valid = symbol.advance != INVALID and decode_ac(cursor.bits, cursor.ac_table(coded), block)
        if not cursor.advance(coded, is_valid):
            for k in range(64):
                block[k] = 0
            return


@ib.kernel
def decode_lossless(differences: ib.Array, coded: EntropyData) -> None:
    """Decode the differences of lossless scans."""
    cursor = _UnitCursor(coded, ib.global_id())
    at = cursor.scan.unit_zero + cursor.mcu * cursor.scan.units
    while cursor.has_unit:
        symbol = cursor.bits.symbol(cursor.dc_table(coded))
        if not cursor.advance(coded, symbol.advance != INVALID):
            return
        differences[at] = symbol.difference
        at += 1


@ib.kernel
def decode_progressive(
    coefficients: ib.Array,
    masks: ib.Array,
    planes: ib.Array,
    coded: EntropyData,
    order: ib.Array,
    per_block: int,
) -> None:
    """Decode one wave of progressive scans.

    Each thread block takes `per_block` of the intervals in `order`.
    """
    place = ib.block_id() * per_block + ib.thread_id()
    if ib.thread_id() < per_block and place < len(order):
        cursor = _UnitCursor(coded, order[place])
        if cursor.scan.spectral_start == 0:
            _decode_dc_scan(cursor, coded, coefficients, planes)
        else:
            _decode_ac_scan(cursor, coded, coefficients, planes, masks)


@ib.function
def _decode_dc_scan(
    cursor: _UnitCursor, coded: EntropyData, coefficients: ib.Array, planes: ib.Array
) -> None:
    predictions, shift = _zero_predictions(), cursor.scan.point_transform
    while cursor.has_unit:
        block, component = cursor.block(coefficients, cursor.plane(planes)), cursor.component
        if cursor.scan.is_refinement:
            value, is_valid = block[0] | cursor.bits.take(1) << shift, True
        else:
            symbol = cursor.bits.symbol(cursor.dc_table(coded))
            predictions[component] += symbol.value
            value, is_valid = predictions[component] << shift, symbol.advance != INVALID
        if not cursor.advance(coded, is_valid):
            return
        block[0] = value


@ib.function
def _decode_ac_scan(
    cursor: _UnitCursor, coded: EntropyData, coefficients: ib.Array, planes: ib.Array, masks: ib.Array
) -> None:
    """Decode a restart interval of a progressive AC scan.

    Scans of other bands may be at the same block, so its mask is changed atomically. A mask is loaded one
    block ahead, since a lone GPU thread has nothing else to hide the latency.
    """
    band, table = SpectralBand(cursor.scan, 8 * cursor.interval.end), cursor.ac_table(coded)
    plane, last = cursor.plane(planes).copy(), cursor.interval.end_mcu - 1
    own, is_refinement = masks[plane.first_mask :], cursor.scan.is_refinement
    coming = _load_mask(own, cursor.mcu, band, is_refinement) if cursor.has_unit else ib.u64(0)
    while cursor.has_unit:
        block, mask = cursor.block(coefficients, plane), coming
        coming = _load_mask(own, min(cursor.mcu + 1, last), band, is_refinement)
        if is_refinement:
            is_valid, found = band.decode_refinement(cursor.bits, table, block, mask)
        else:
            is_valid, found = band.decode_first(cursor.bits, table, block)
        if found:
            ib.atomic_or(own, cursor.mcu, found)
        if not cursor.advance(coded, is_valid):
            return


@ib.function
def _load_mask(masks: ib.Array, index: int, band: SpectralBand, is_refinement: bool) -> ib.u64:
    """Load a block's mask.

    A first scan needs none, and a scan of all AC coefficients needs no atomic load.
    """
    if not is_refinement:
        return ib.u64(0)
    return masks[index] if band.first == 1 and band.last == 63 else ib.atomic_load(masks, index)
