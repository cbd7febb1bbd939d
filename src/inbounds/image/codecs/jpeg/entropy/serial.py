"""Serial Huffman decoding, with a thread for each restart interval.

The CPU decodes every scan this way. `progressive.py` has the kernel for progressive ones.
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
from inbounds.image.codecs.jpeg.entropy.coefficients import decode_ac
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
class UnitCursor:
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
        self.bits = BitReader(coded.words, 8 * self.interval.start, on_cpu=True)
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

    def block_index(self, plane: ComponentPlane) -> int:
        """Return the index of the current unit among the plane's wanted ones, or else their number."""
        _, x, y = self.scan.unit_position(self.unit)
        x += self.column * self.scan.span(plane.x) - plane.x.first
        y += self.row * self.scan.span(plane.y) - plane.y.first
        is_wanted = 0 <= x < plane.x.units and 0 <= y < plane.y.units
        return int(y) * plane.x.units + x if is_wanted else plane.units

    def block(self, coefficients: ib.Array, plane: ComponentPlane) -> ib.Array:
        index = self.block_index(plane)
        return block_vector_at(coefficients, plane, index)[:, index % VECTOR_BLOCKS]

    @property
    def place(self) -> int:
        """The index of the current unit in the chunk's arrays of decoded units."""
        return self.scan.unit_zero + self.mcu * self.scan.units + self.unit  # type: ignore[no-any-return]

    def accepts(self, coded: EntropyData, is_valid: bool) -> bool:
        """Return whether the unit just read was valid and complete, and report it if not."""
        return accepts_unit(coded, self.index, self.interval, self.unit_start, self.bits.position, is_valid)

    def advance(self) -> None:
        """Move to the next unit."""
        self.unit_start = self.bits.position
        self.unit += 1
        if self.unit == self.scan.units:
            self.unit, self.mcu, self.column = 0, self.mcu + 1, self.column + 1
            if self.column == self.scan.mcus_per_row:
                self.column, self.row = 0, self.row + 1


@ib.function
def accepts_unit(
    coded: EntropyData, index: int, interval: RestartInterval, start: int, end: int, is_valid: bool
) -> bool:
    """Return whether decoding goes on after the unit from bit `start` to `end`, and report damage if not."""
    is_overrun = end > 8 * interval.end
    if is_overrun or not (is_valid or interval.on_overrun == ScanDamage.TOLERATED):
        kind = interval.on_overrun if is_overrun else ScanDamage.INVALID
        report_damage(
            coded.damage, coded.scans[interval.scan].image, index, (start >> 3) - interval.start, kind
        )
        return False
    return True


@ib.function
def zero_predictions() -> ib.Array:
    predictions = ib.local(MAX_COMPONENTS, ib.i32)
    for component in range(MAX_COMPONENTS):
        predictions[component] = 0
    return predictions


@ib.kernel
def decode_sequential(coefficients: ib.Array, planes: ib.Array, coded: EntropyData) -> None:
    """Decode the blocks of sequential scans. The coefficients start as zeros, and stay so in a bad block."""
    cursor, predictions = UnitCursor(coded, ib.global_id()), zero_predictions()
    while cursor.has_unit:
        plane, component = cursor.plane(planes), cursor.component
        symbol = cursor.bits.symbol(cursor.dc_table(coded))
        predictions[component] += symbol.value
        is_valid, table = symbol.advance != INVALID, cursor.ac_table(coded)
        if cursor.block_index(plane) < plane.units:
            block = cursor.block(coefficients, plane)
            block[0] = predictions[component]
            is_valid = is_valid and decode_ac(cursor.bits, table, block)
        else:
            is_valid = is_valid and decode_ac(cursor.bits, table, None)
        if not cursor.accepts(coded, is_valid):
            block = cursor.block(coefficients, plane)
            for k in range(64):
                block[k] = 0
            return
        cursor.advance()


@ib.kernel
def decode_lossless(differences: ib.Array, coded: EntropyData) -> None:
    """Decode the differences of lossless scans."""
    cursor = UnitCursor(coded, ib.global_id())
    at = cursor.place
    while cursor.has_unit:
        symbol = cursor.bits.symbol(cursor.dc_table(coded))
        if not cursor.accepts(coded, symbol.advance != INVALID):
            return
        differences[at] = symbol.difference
        cursor.advance()
        at += 1
