"""Scan headers (B.2.3): which units a scan codes, with which tables, and which of them are wanted."""

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.image.codecs.jpeg.descriptors import (
    DHT_BYTES,
    LENIENT,
    MAX_COMPONENTS,
    MAX_MCU_UNITS,
    HuffmanClass,
    Scan,
    Section,
)
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.frame import FrameHeader
from inbounds.image.codecs.jpeg.headers.layout import FrameLayout
from inbounds.image.codecs.jpeg.headers.progression import ScanProgression
from inbounds.image.codecs.jpeg.headers.restart_intervals import SLACK
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.headers.table_segments import FIRST_AC_CONDITIONING, FIRST_AC_SLOT, TableSlots
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError

_MAX_SHIFT = 13
_MAX_SERIAL_BLOCKS = 1 << 17
"""The most blocks that one GPU warp reads in a launch. Even with 63 symbols each, they take well under the
2 s after which a desktop driver resets the GPU."""
_MAX_INTERVAL_SAMPLES, _MAX_SCAN_SAMPLES = 1 << 18, 1 << 27
"""The same for arithmetic coding, with up to 32 decisions for a sample: the most for a warp, and for all."""
HOST_ONLY = 1 << 40
"""So many `serial_bytes` that the host is always quicker."""


@ib.struct
class ScanParser:
    """Parses a file's SOS segments into `Scan` records, and allocates their tables."""

    frame: FrameHeader
    layout: FrameLayout
    table_slots: TableSlots
    progression: ScanProgression
    slots: ib.Array
    """The slots of the current scan's distinct tables."""
    reads_all: bool
    """Whether scans are decoded whole, whatever region is wanted."""
    serial_bytes: int = 0
    """The bytes of refinement or arithmetic scans that a GPU would have to read one after another."""

    def read(self, reader: ByteReader, segment: MarkerSegment, scan: Scan) -> bool:
        """Fill in the scan from its SOS segment, and choose the wanted MCUs. Return False on an error."""
        frame, body = self.frame, segment.body(reader)
        if not (len(body) > 4 and len(body) == 4 + 2 * body[0]):
            return reader.fail(CommonError.MARKER_LENGTH, segment.at)
        count, high = int(body[0]), int(body[-1] >> 4)
        # Some encoders write nonsense in these fields of a sequential scan.
        if frame.is_progressive or frame.is_lossless:
            scan.spectral_start, scan.spectral_end, scan.point_transform = body[-3], body[-2], body[-1] & 15
            scan.is_refinement = frame.is_progressive and high > 0
        if not self._has_valid_parameters(scan, count, high):
            return reader.fail(JpegError.SCAN, segment.at)
        if frame.is_arithmetic and self.table_slots.bad_dac:
            return reader.fail(JpegError.DAC, self.table_slots.bad_dac)
        taken, first_row, end_row = ib.i64(0), ib.i64(1 << 16), ib.i64(0)
        for entry in range(count):
            index = self._find_component(reader, body[1 + 2 * entry], taken)
            if index < 0:
                return reader.fail(JpegError.SCAN, segment.at)
            taken |= 1 << index
            if error_code := self._add_component(reader, scan, index, int(body[2 + 2 * entry]), count > 1):
                return reader.fail(error_code, segment.at)
            rows = self.layout.plane(index).y.copy()
            down = rows.factor if count > 1 else 1
            first_row, end_row = min(first_row, rows.first // down), max(end_row, ceil_div(rows.end, down))
        if frame.is_progressive:  # A refinement scan needs the history of every block that it passes.
            first_row = 0
        if not (
            frame.is_arithmetic or (frame.is_progressive and (scan.spectral_start or scan.is_refinement))
        ):
            self._find_period(scan)
        return self._set_mcu_range(reader, scan, first_row, end_row) or reader.fail(
            JpegError.RESTART_ROWS, segment.at
        )

    def _find_period(self, scan: Scan) -> None:
        scan.period = _selector_period(scan)
        for unit in range(scan.period):
            scan.flat_bits += self.table_slots.zero_code_length(self.slots[scan.dc_selector(unit)])
            if not (self.frame.is_lossless or self.frame.is_progressive):
                scan.flat_bits += self.table_slots.zero_code_length(self.slots[scan.ac_selector(unit)])

    def _has_valid_parameters(self, scan: Scan, count: int, high: int) -> bool:
        if self.frame.is_lossless:
            return 1 <= scan.spectral_start <= 7 and scan.point_transform < scan.precision  # type: ignore[no-any-return]
        if not self.frame.is_progressive:
            return True
        is_dc = scan.spectral_start == scan.spectral_end == 0
        is_ac = 0 < scan.spectral_start <= scan.spectral_end < 64
        return (
            (is_dc or (is_ac and count == 1))
            and scan.point_transform <= _MAX_SHIFT
            and high in (0, scan.point_transform + 1)
        )

    def _find_component(self, reader: ByteReader, identifier: ib.Number, taken: int) -> int:
        """Return the index of a scan's component, or -1.

        Some encoders give several components one identifier, and mean them in order.
        """
        for index in range(self.frame.components):
            if self.frame.component(reader, index).identifier == identifier and taken >> index & 1 == 0:
                return index
        return -1

    def _add_component(
        self, reader: ByteReader, scan: Scan, index: int, selectors: int, interleaved: bool
    ) -> int:
        """Add a component's units and tables to the scan. Return an error code, or 0."""
        frame, component = self.frame, self.frame.component(reader, index)
        across, down = (component.h_factor, component.v_factor) if interleaved else (1, 1)
        if scan.units + across * down > MAX_MCU_UNITS:
            return int(JpegError.SCAN)
        if not (
            frame.is_lossless
            or self.progression.started >> index & 1
            or self._latch_quant_table(index, component.quant_slot)
        ):
            return int(JpegError.NO_TABLE)
        has_dc = frame.is_lossless or (scan.spectral_start == 0 and not scan.is_refinement)
        has_ac = not frame.is_lossless and scan.spectral_end > 0
        dc, ac = ib.i64(0), ib.i64(0)
        for is_ac in range(0 if has_dc else 1, 2 if has_ac else 1):
            number = selectors & 15 if is_ac else selectors >> 4
            if frame.is_arithmetic:
                selector = self._add_conditioning(scan, number + FIRST_AC_CONDITIONING * is_ac)
            else:
                selector = self._add_huffman_table(reader, scan, number, is_ac)
            if selector < 0:
                return int(JpegError.NO_TABLE)
            dc, ac = (dc, selector) if is_ac else (selector, ac)
        for unit in range(across * down):
            scan.unit_positions |= (index | unit % across << 2 | unit // across << 4) << 6 * scan.units
            scan.dc_selectors |= dc << 3 * scan.units
            scan.ac_selectors |= ac << 3 * scan.units
            scan.units += 1
        return 0

    def _latch_quant_table(self, index: int, slot: int) -> bool:
        """Copy a component's quantisation table at its first scan, since the slot may be redefined later."""
        if not self.table_slots.has_quant_table(slot):
            return False
        if self.layout.writes:
            steps = self.layout.tables.steps[64 * (MAX_COMPONENTS * self.layout.image + index) :]
            for k in range(64):
                steps[k] = self.table_slots.quant_tables[slot, k]
        return True

    def _add_conditioning(self, scan: Scan, slot: int) -> int:
        """Return a conditioning table's index among the scan's. Each has its own statistics."""
        for selector in range(scan.table_count):
            if self.slots[selector] == slot:
                return selector
        scan.conditioning |= self.table_slots.conditioning(slot) << 8 * scan.table_count
        return self._add_slot(scan, slot)

    def _add_huffman_table(self, reader: ByteReader, scan: Scan, number: int, is_ac: int) -> int:
        """Return a Huffman table's index among the scan's, or -1 if it is undefined. A new table is added."""
        slot = number + FIRST_AC_SLOT * is_ac
        if number >= FIRST_AC_SLOT or not self.table_slots.has_huffman_table(slot):
            return -1
        for selector in range(scan.table_count):
            if self.table_slots.are_equal(slot, self.slots[selector]):
                return selector
        at = self.layout.allocator.take(Section.HUFFMAN_TABLES, 1) * (DHT_BYTES + 1)
        if self.layout.writes:
            row = self.layout.tables.huffman_tables[at:]
            for k in range(DHT_BYTES):
                row[k] = self.table_slots.huffman_tables[slot, k]
            kind = HuffmanClass.LOSSLESS if self.frame.is_lossless else is_ac
            kind = HuffmanClass.PROGRESSIVE_DC if self.frame.is_progressive and not is_ac else kind
            row[DHT_BYTES] = kind | (LENIENT if reader.is_partial else 0)
        return self._add_slot(scan, slot)

    def _add_slot(self, scan: Scan, slot: int) -> int:
        self.slots[scan.table_count] = slot
        scan.table_count += 1
        return scan.table_count - 1  # type: ignore[no-any-return]

    def _set_mcu_range(self, reader: ByteReader, scan: Scan, first_row: int, end_row: int) -> bool:
        """Set the scan's MCU counts and wanted range.

        Return False if a lossless scan restarts inside a row.
        """
        frame, restart_interval = self.frame, self.table_slots.restart_interval
        component = frame.component(reader, scan.unit_position(0)[0])
        across, down = (1, 1) if scan.units > 1 else (component.h_factor, component.v_factor)
        scan.mcus_per_row = ceil_div(frame.width * across, frame.max_h_factor * frame.unit_size)
        scan.mcus = scan.mcus_per_row * ceil_div(frame.height * down, frame.max_v_factor * frame.unit_size)
        scan.end_mcu = scan.mcus if self.reads_all else end_row * scan.mcus_per_row
        scan.restart_interval = restart_interval if restart_interval else scan.mcus
        first_wanted = 0 if self.reads_all else first_row * scan.mcus_per_row
        scan.first_mcu = first_wanted // scan.restart_interval * scan.restart_interval
        return not frame.is_lossless or restart_interval % scan.mcus_per_row == 0

    def add(self, scan: Scan) -> None:
        """Allocate the scan's bytes and table entries. Its `length` must be known."""
        allocator, work_sizes = self.layout.allocator, self.layout.work_sizes
        scan.start = allocator.take(Section.BYTES, scan.length + SLACK)
        wanted = ceil_div(scan.end_mcu - scan.first_mcu, scan.restart_interval)
        has_rest = ceil_div(scan.end_mcu, scan.restart_interval) * scan.restart_interval < scan.mcus
        # One more interval serves to check the markers of the unwanted ones.
        scan.intervals = min(wanted, scan.length // 2 + 1) + has_rest
        scan.first_interval = allocator.take(Section.INTERVALS, scan.intervals)
        is_parallel = work_sizes.subsequence_bytes > 0
        if is_parallel or self.frame.is_lossless:
            first = allocator.take(Section.UNITS, (scan.end_mcu - scan.first_mcu) * scan.units)
            scan.unit_zero = first - scan.first_mcu * scan.units
        if is_parallel and not scan.is_refinement:
            subsequences = scan.length // work_sizes.subsequence_bytes + scan.intervals
            scan.first_subsequence = allocator.take(Section.SUBSEQUENCES, subsequences)
            allocator.take(
                Section.GROUPS, ceil_div(subsequences, work_sizes.group_size - work_sizes.group_overlap)
            )
        self.serial_bytes += _serial_bytes(scan, self.frame)
        index = allocator.take(Section.SCANS, 1)
        for unit in reversed(range(scan.units)):
            plane = self.layout.plane(scan.unit_position(unit)[0])
            plane.is_coded, plane.scan, plane.slot = True, index, unit
        if self.layout.writes:
            self.layout.tables.scans[index] = scan


@ib.function
def _serial_bytes(scan: Scan, frame: FrameHeader) -> int:
    """Return the mean bytes of a serial scan's restart intervals, with some more for each block."""
    units = min(scan.restart_interval, scan.end_mcu) * scan.units
    size, samples = scan.length * units // (scan.mcus * scan.units), units * frame.unit_size**2
    if scan.is_arithmetic:
        all_samples = scan.mcus * scan.units * frame.unit_size**2
        is_long = samples > _MAX_INTERVAL_SAMPLES or all_samples > _MAX_SCAN_SAMPLES
        return HOST_ONLY if is_long else int(size + units // 4)
    if not scan.is_refinement:
        # A GPU reads all first scans before any other, which is wrong for one that a damaged file repeats.
        return HOST_ONLY if scan.wave else 0
    if scan.spectral_start == 0:
        return int(units // 32)  # A warp reads the bits of a DC scan side by side.
    if units > _MAX_SERIAL_BLOCKS:
        return HOST_ONLY
    return int(units + size)


@ib.function
def _selector_period(scan: Scan) -> int:
    """Return the number of units after which the scan's choice of tables repeats.

    If all components share their tables, nothing in the bits tells them apart, and nothing needs to.
    """
    for period in range(1, scan.units):
        rest = (1 << 3 * (scan.units - period)) - 1
        repeats = all(
            tuple(each >> 3 * period == each & rest for each in (scan.dc_selectors, scan.ac_selectors))
        )
        if repeats and scan.units % period == 0:
            return period
    return int(scan.units)
