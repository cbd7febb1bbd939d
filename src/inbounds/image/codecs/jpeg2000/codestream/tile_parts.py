"""The tile-parts of a codestream (A.4.2), whose stated lengths and numbers are not always right."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, CodestreamHeader, J2kMarker
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError

SOP_SIZE = 6


@ib.struct
class TilePart(Record):
    """One tile-part: its SOT fields, its header and its extent in the file."""

    header: CodestreamHeader
    end: int
    start: int = 0
    tile: int = 0
    number: int = 0
    count: int = 0
    """The number of parts in the tile (TNsot), or 0 if it is not stated."""
    packed_start: int = 0
    packed_end: int = 0
    """The tile-part's range of the contents of the PPM markers, or else of the PLM markers."""
    next: int = -1
    """The index of the tile's next part in the table of tile-parts."""
    visited: int = 0
    """How many of the listed tile-parts have been passed."""

    @property
    def body(self) -> int:
        return self.header.end + 2

    def advance(self, reader: ByteReader, listed: ib.Array, tiles: int, components: int) -> bool:
        """Move to the next tile-part. Return False at the end of the codestream, and on an error.

        If any offsets are `listed`, only the tile-parts there are visited. A partial decode skips tile-parts
        whose headers are damaged.
        """
        while self._has_next(reader, listed):
            if not reader.has_bytes(self.end, SOT_SIZE):
                return reader.fail_truncated(CommonError.TRUNCATED_HEADER)
            if self._read(reader, tiles, components):
                return True
            if not reader.is_partial or reader.error_code == Jpeg2000Error.PART_2:
                return False
            reader.error_code = 0
            if not reader.spend(1, self.start):
                return False
        if not (len(listed) or _is_at(reader, self.end, J2kMarker.EOC)):
            reader.is_truncated, reader.is_irregular = True, True
        return False

    def _has_next(self, reader: ByteReader, listed: ib.Array) -> bool:
        if len(listed):
            if self.visited >= len(listed):
                return False
            self.end = listed[self.visited]
            self.visited += 1
        return _is_at(reader, self.end, J2kMarker.SOT)

    def _read(self, reader: ByteReader, tiles: int, components: int) -> bool:
        """Parse the tile-part's header, and return whether it is valid. The end is found either way."""
        at = self.start = self.end
        self.tile, self.number, self.count = reader.u16(at + 4), reader.u8(at + 10), reader.u8(at + 11)
        length, after = reader.u32(at + 6), at + SOT_SIZE
        self.header.clear(after - 2)
        # Some encoders leave the SOD marker out of an empty tile-part.
        is_bare = length == SOT_SIZE and not _is_at(reader, after, J2kMarker.SOD)
        is_valid = is_bare or self.header.read(reader, after, J2kMarker.SOD, components)
        self.end = _find_end(reader, at, length, self.body)
        if reader.u16(at + 2) != SOT_SIZE - 2 or self.tile >= tiles or self.body > self.end:
            reader.fail(Jpeg2000Error.SOT, at)
        return is_valid and not reader.error_code


@ib.function
def report_missing_packets(reader: ByteReader, error_code: int, at: int) -> bool:
    """Report that coded data is missing, and return False. With no EOC marker, the file is truncated."""
    return (
        reader.fail_truncated(Jpeg2000Error.TRUNCATED_PACKETS)
        if reader.is_truncated
        else reader.fail_unless_partial(error_code, at)
    )


@ib.function
def _is_at(reader: ByteReader, at: int, marker: int) -> bool:
    return reader.has_bytes(at, 2) and reader.u16(at) == marker


@ib.function
def _is_delimiter(reader: ByteReader, at: int) -> bool:
    return _is_at(reader, at, J2kMarker.SOT) or _is_at(reader, at, J2kMarker.EOC)


@ib.function
def _find_end(reader: ByteReader, start: int, length: int, body: int) -> int:
    """Return a tile-part's end: an SOT or EOC marker, which coded data cannot hold. `length` may be 0."""
    size, is_stated = len(reader.data), length >= SOT_SIZE
    if is_stated and _is_delimiter(reader, start + length):
        return start + length
    if length == 0 and body <= size - 2 and _is_at(reader, size - 2, J2kMarker.EOC):
        return size - 2
    reader.is_irregular |= length != 0
    at = body
    while at < size and not (reader.data[at] == 0xFF and _is_delimiter(reader, at)):
        at += SOP_SIZE if reader.data[at] == 0xFF and _is_at(reader, at, J2kMarker.SOP) else 1
    if at < size:
        return at
    if start + length > size:
        reader.fail_truncated(Jpeg2000Error.TRUNCATED_TILE_PART)
    return min(start + length, size) if is_stated else size
