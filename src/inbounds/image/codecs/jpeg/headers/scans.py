"""Scan headers (B.2.3): which units a scan codes, with which tables, and which of them are wanted."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    CODE_BYTES,
    LENIENT,
    MAX_COMPONENTS,
    MAX_UNITS,
    CodeKind,
    Scan,
    Section,
)
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.frame import Frame
from inbounds.image.codecs.jpeg.headers.layout import Layout
from inbounds.image.codecs.jpeg.headers.progression import Progress
from inbounds.image.codecs.jpeg.headers.restart_intervals import SLACK
from inbounds.image.codecs.jpeg.headers.segments import Segment
from inbounds.image.codecs.jpeg.headers.table_segments import AC, Definitions
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import ceil_div

_MAX_SHIFT = 13


@ib.struct
class ScanReader:
    frame: Frame
    layout: Layout
    definitions: Definitions
    progress: Progress
    slots: ib.Array
    """Those of the current scan's distinct Huffman tables."""
    reads_all: bool
    """Scans are decoded to their ends, whatever is wanted."""

    def read(self, reader: ByteReader, segment: Segment, scan: Scan) -> bool:
        """Fill in what the header says, and the wanted MCUs."""
        frame, body = self.frame, segment.body(reader)
        if not (len(body) > 4 and len(body) == 4 + 2 * body[0]):
            return reader.fail(CommonError.MARKER_LENGTH, segment.at)
        count, high = int(body[0]), int(body[-1] >> 4)
        if frame.is_progressive or frame.is_lossless:  # Sequential scans are known to hold nonsense here.
            scan.band_start, scan.band_end, scan.shift = body[-3], body[-2], body[-1] & 15
            scan.is_refinement = frame.is_progressive and high > 0
        if not self._has_sound_parameters(scan, count, high):
            return reader.fail(JpegError.SCAN, segment.at)
        taken, first_row, end_row = ib.i64(0), ib.i64(1 << 16), ib.i64(0)
        for entry in range(count):
            index = self._find(reader, body[1 + 2 * entry], taken)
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
        else:
            self._find_repetition(scan)
        return self._place_mcus(reader, scan, first_row, end_row) or reader.fail(
            JpegError.RESTART_ROWS, segment.at
        )

    def _find_repetition(self, scan: Scan) -> None:
        scan.period = _period(scan)
        for unit in range(scan.period):
            scan.flat_bits += self.definitions.zero_length(self.slots[scan.dc_code(unit)])
            if not self.frame.is_lossless:
                scan.flat_bits += self.definitions.zero_length(self.slots[scan.ac_code(unit)])

    def _has_sound_parameters(self, scan: Scan, count: int, high: int) -> bool:
        if self.frame.is_lossless:
            return 1 <= scan.band_start <= 7 and scan.shift < scan.precision  # type: ignore[no-any-return]
        if not self.frame.is_progressive:
            return True
        is_dc, is_ac = scan.band_start == scan.band_end == 0, 0 < scan.band_start <= scan.band_end < 64
        return (is_dc or (is_ac and count == 1)) and scan.shift <= _MAX_SHIFT and high in (0, scan.shift + 1)

    def _find(self, reader: ByteReader, name: ib.Number, taken: int) -> int:
        """Some encoders give several components one name, and mean them in turn."""
        for index in range(self.frame.components):
            if self.frame.component(reader, index).name == name and taken >> index & 1 == 0:
                return index
        return -1

    def _add_component(
        self, reader: ByteReader, scan: Scan, index: int, selectors: int, interleaved: bool
    ) -> int:
        """Gives the problem with it, or 0."""
        frame, component = self.frame, self.frame.component(reader, index)
        across, down = (component.across, component.down) if interleaved else (1, 1)
        if scan.units + across * down > MAX_UNITS:
            return int(JpegError.SCAN)
        if not (
            frame.is_lossless or self.progress.started >> index & 1 or self._fix_steps(index, component.steps)
        ):
            return int(JpegError.NO_TABLE)
        has_dc = frame.is_lossless or (scan.band_start == 0 and not scan.is_refinement)
        has_ac = not frame.is_lossless and scan.band_end > 0
        dc, ac = ib.i64(0), ib.i64(0)
        for is_ac in range(0 if has_dc else 1, 2 if has_ac else 1):
            code = self._take_code(reader, scan, selectors & 15 if is_ac else selectors >> 4, is_ac)
            if code < 0:
                return int(JpegError.NO_TABLE)
            dc, ac = (dc, code) if is_ac else (code, ac)
        for unit in range(across * down):
            scan.places |= (index | unit % across << 2 | unit // across << 4) << 6 * scan.units
            scan.dc_codes |= dc << 3 * scan.units
            scan.ac_codes |= ac << 3 * scan.units
            scan.units += 1
        return 0

    def _fix_steps(self, index: int, slot: int) -> bool:
        """A component keeps the table that is in its slot at its first scan."""
        if not self.definitions.has_steps(slot):
            return False
        if self.layout.writes:
            steps = self.layout.tables.steps[64 * (MAX_COMPONENTS * self.layout.image + index) :]
            for k in range(64):
                steps[k] = self.definitions.steps[slot, k]
        return True

    def _take_code(self, reader: ByteReader, scan: Scan, number: int, is_ac: int) -> int:
        """Which of the scan's Huffman tables this is, or -1 if it is not defined."""
        slot = number + AC * is_ac
        if number >= AC or not self.definitions.has_code(slot):
            return -1
        for code in range(scan.codes):
            if self.definitions.are_equal(slot, self.slots[code]):
                return code
        at = self.layout.allocator.take(Section.CODES, 1) * (CODE_BYTES + 1)
        if self.layout.writes:
            row = self.layout.tables.codes[at:]
            for k in range(CODE_BYTES):
                row[k] = self.definitions.codes[slot, k]
            kind = CodeKind.LOSSLESS if self.frame.is_lossless else is_ac
            row[CODE_BYTES] = kind | (LENIENT if reader.is_partial else 0)
        self.slots[scan.codes] = slot
        scan.codes += 1
        return scan.codes - 1  # type: ignore[no-any-return]

    def _place_mcus(self, reader: ByteReader, scan: Scan, first_row: int, end_row: int) -> bool:
        """Gives False if a lossless scan restarts inside a row."""
        frame, restart = self.frame, self.definitions.restart
        component = frame.component(reader, scan.place(0)[0])
        across, down = (1, 1) if scan.units > 1 else (component.across, component.down)
        scan.across = ceil_div(frame.width * across, frame.most_across * frame.unit)
        scan.mcus = scan.across * ceil_div(frame.height * down, frame.most_down * frame.unit)
        scan.end_mcu = scan.mcus if self.reads_all else end_row * scan.across
        scan.restart = restart if restart else scan.mcus
        scan.first_mcu = first_row * scan.across // scan.restart * scan.restart
        return not frame.is_lossless or restart % scan.across == 0

    def add(self, scan: Scan) -> None:
        """Give it its places. Its `length` must be known."""
        allocator, grain = self.layout.allocator, self.layout.grain
        scan.start = allocator.take(Section.BYTES, scan.length + SLACK)
        wanted = ceil_div(scan.end_mcu - scan.first_mcu, scan.restart)
        has_rest = ceil_div(scan.end_mcu, scan.restart) * scan.restart < scan.mcus
        scan.intervals = min(wanted, scan.length // 2 + 1) + has_rest  # The unwanted ones are checked too.
        scan.first_interval = allocator.take(Section.INTERVALS, scan.intervals)
        is_parallel = grain.piece_bytes > 0 and not self.frame.is_progressive
        if is_parallel or self.frame.is_lossless:
            first = allocator.take(Section.UNITS, (scan.end_mcu - scan.first_mcu) * scan.units)
            scan.unit_zero = first - scan.first_mcu * scan.units
        if is_parallel:
            pieces = scan.length // grain.piece_bytes + scan.intervals
            scan.first_piece = allocator.take(Section.PIECES, pieces)
            allocator.take(Section.GROUPS, ceil_div(pieces, grain.group_pieces - grain.lead_pieces))
        index = allocator.take(Section.SCANS, 1)
        for unit in reversed(range(scan.units)):
            plane = self.layout.plane(scan.place(unit)[0])
            plane.is_coded, plane.scan, plane.slot = True, index, unit
        if self.layout.writes:
            self.layout.tables.scans[index] = scan


@ib.function
def _period(scan: Scan) -> int:
    """If all components share their tables, nothing in the bits tells them apart, and nothing needs to."""
    for period in range(1, scan.units):
        rest = (1 << 3 * (scan.units - period)) - 1
        repeats = all(tuple(codes >> 3 * period == codes & rest for codes in (scan.dc_codes, scan.ac_codes)))
        if repeats and scan.units % period == 0:
            return period
    return int(scan.units)
