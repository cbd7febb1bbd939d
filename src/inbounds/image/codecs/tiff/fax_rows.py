"""Decodes the rows of CCITT Group 3 (T.4) and Group 4 (T.6) to bits, of which 0 is white.

The names a0, a1, b1 and b2 are those of T.4, section 4.2.1.3.1.
"""

import enum

import inbounds as ib
from inbounds.batching.error_codes import ErrorCode
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.image.codecs.tiff import fax_codes as codes

_EOL_ZEROS, _INVALID = 11, -1


class FaxError(ErrorCode):
    ROW = "damaged", "the CCITT codes of a row are invalid, or do not add up to its width"


class Scheme(enum.IntEnum):
    RUN_LENGTHS = 0
    """Each row starts a new byte, and has no EOL."""
    GROUP3 = 1
    GROUP3_2D = 2
    """A bit after each EOL says whether the row is coded by its runs, or against the row above."""
    GROUP4 = 3


@ib.struct
class _CodeReader:
    data: ib.Array
    position: int = 0
    """The next bit. Those beyond the data are 0, and no code word has only zeros."""

    @property
    def is_exhausted(self) -> bool:
        return self.position > 8 * len(self.data)

    def peek(self, count: int) -> int:
        at = self.position >> 3
        own = tuple(int(self.data[at + k]) if at + k < len(self.data) else 0 for k in range(3))
        return (own[0] << 16 | own[1] << 8 | own[2]) >> 24 - count - (self.position & 7) & (1 << count) - 1

    def bit(self) -> int:
        value = self.peek(1)
        self.position += 1
        return value

    def value(self, table: ib.Array, bits: int) -> int:
        entry = int(table[self.peek(bits)])
        self.position += entry & (1 << codes.LENGTH_BITS) - 1
        return entry >> codes.LENGTH_BITS if entry else _INVALID

    def skip_eol(self) -> None:
        """Pass an EOL and the fill before it. Some writers leave it out."""
        if not self.peek(_EOL_ZEROS):
            while not (self.is_exhausted or self.bit()):
                pass


@ib.struct
class _RowWriter:
    """Paints a row from the left. It starts as zeros."""

    row: ib.Array
    width: int
    a0: int = 0
    color: int = 0

    def paint_to(self, end: int) -> bool:
        if not self.a0 <= end <= self.width:
            return False
        if self.color:
            for at in range(self.a0 >> 3, end + 7 >> 3):
                self.row[at] |= 255 >> max(self.a0 - 8 * at, 0) & ~(255 >> min(end - 8 * at, 8))
        self.a0 = end
        return True

    def change_at(self, a1: int) -> bool:
        is_valid = self.paint_to(a1)
        self.color ^= 1
        return is_valid

    def read_run(self, reader: _CodeReader) -> bool:
        end, length = self.a0, int(codes.MAKE_UP)
        while length >= codes.MAKE_UP:
            length = reader.value(codes.RUNS[self.color], codes.RUN_BITS)
            end += length
        return length != _INVALID and self.change_at(end)


@ib.function
def _next_pixel(row: ib.Array, width: int, start: int, color: int) -> int:
    """Find the first pixel of a colour from `start` on, or else give the width. An empty row is white."""
    for at in range(start >> 3, len(row)):
        if found := (row[at] ^ color - 1) & 255 >> max(start - 8 * at, 0):
            return min(8 * at + 8 - int(found.bit_length()), width)
    return width


@ib.function
def _read_against(reader: _CodeReader, writer: _RowWriter, above: ib.Array) -> bool:
    """Read a row that is coded in two dimensions. Before its first code, a0 is a white pixel left of it."""
    width, is_valid, is_first = writer.width, True, True
    while is_valid and writer.a0 < width:
        mode = reader.value(codes.MODES, codes.MODE_BITS)
        if mode == codes.HORIZONTAL:
            is_valid = writer.read_run(reader) and writer.read_run(reader)
        else:
            alike = 0 if is_first else _next_pixel(above, width, writer.a0, writer.color)
            b1 = _next_pixel(above, width, alike, writer.color ^ 1)
            if mode == codes.PASS:
                is_valid = writer.paint_to(_next_pixel(above, width, b1, writer.color))
            else:
                is_valid = mode != _INVALID and writer.change_at(b1 + mode - codes.VERTICAL)
        is_first = False
    return is_valid


@ib.kernel
def decode_rows(chunk: ChunkArrays, widths: ib.Array, scheme: int) -> None:
    """A block of one thread fills a stream's output with rows, each of which starts a new byte."""
    index = ib.block_id()
    reader, width, target = _CodeReader(chunk.source(index)), int(widths[index]), chunk.target(index)
    row_bytes, outcome = width + 7 >> 3, Outcome(0, 0, 0)
    while outcome.size < len(target):
        writer, has_runs = _RowWriter(target[outcome.size :][:row_bytes], width), scheme != Scheme.GROUP4
        for at in range(row_bytes):
            writer.row[at] = 0
        if scheme == Scheme.RUN_LENGTHS:
            reader.position += -reader.position & 7
        elif has_runs:
            reader.skip_eol()
            has_runs = scheme == Scheme.GROUP3 or reader.bit() == 1
        is_valid = True
        while has_runs and is_valid and writer.a0 < width:
            is_valid = writer.read_run(reader)
        if not has_runs:
            is_valid = _read_against(reader, writer, target[max(outcome.size - row_bytes, 0) : outcome.size])
        if reader.is_exhausted or not is_valid:
            is_cut = reader.position + codes.RUN_BITS > 8 * len(reader.data)
            offset = min(reader.position >> 3, len(reader.data))
            outcome.fail(int(StreamError.TRUNCATED) if is_cut else int(FaxError.ROW), offset)
            break
        outcome.size += row_bytes
    chunk.outcomes[index] = outcome
