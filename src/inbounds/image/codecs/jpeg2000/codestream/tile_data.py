"""Joins a tile's bytes, which may be spread over tile-parts and packed headers, into a packet stream."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.markers import CodestreamHeader, J2kMarker, append
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import report_missing_packets
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.io.sparse import Pages

_JOINED_MARKERS = (J2kMarker.POC, J2kMarker.PPT, J2kMarker.PLT)
_MAX_PACKET_LENGTH = 1 << 40
_ZERO_RUN = 4
"""The fewest zeros at the end of a codestream without EOC that count as data that was never written."""


@ib.struct
class TileRecord(Record):
    """A tile's linked list of tile-parts, and the checks on their numbering."""

    first_part: ib.i32 = -1
    last_part: ib.i32 = -1
    parts: ib.i32 = 0
    stated_parts: ib.i32 = 0
    first_misnumbered: ib.i32 = -1
    numbering_error: ib.i32 = 0
    """The sum of the tile-parts' stated numbers, less the sum of their actual positions in the tile."""
    first_precinct: ib.i32 = 0
    precincts: ib.i32 = 0
    progression: ib.i32 = 0
    """The encoder uses these three fields to write the tile again."""


@ib.struct
class TileData:
    """A position in the packet data of one tile."""

    parts: ib.Array
    next_part: int
    at: int
    end: int
    """The range of the current tile-part's body that has not been read."""
    is_packed: bool
    packed: ib.Array[ib.u8]
    packed_at: int
    """The packet headers from PPM or PPT markers, if any, and the offset of the next one."""
    lengths: ib.Array[ib.u8]
    lengths_at: int
    """The packet lengths from PLT or PLM markers, and the offset of the next.

    It is at the end if they are not used.
    """
    poc_entries: ib.Array[ib.u8]
    """The tile's own progression order changes."""
    size: int
    """The total size of the bodies of the tile's parts."""
    pages: Pages
    awaits_pages: bool
    """Whether parsing has met a page of a sparse file that is not loaded, so that it must be run again."""

    def __init__(
        self,
        reader: ByteReader,
        main: CodestreamHeader,
        parts: ib.Array,
        first: int,
        for_parts: ib.Array,
        room: ib.Array,
        wants_lengths: bool,
        pages: Pages,
    ) -> None:
        """Join the contents of the tile's POC, PPT and PLT markers in `room`.

        `for_parts` has the contents of the main header's PPM markers, or else of its PLM markers.
        """
        self.parts, self.next_part, self.at, self.end = parts, first, 0, 0
        self.is_packed, self.packed_at, self.lengths_at = main.is_packed, 0, 0
        self.pages, self.awaits_pages = pages, False
        ends, size, body_bytes = ib.local(len(_JOINED_MARKERS), ib.i64), ib.i64(0), ib.i64(0)
        for k in range(len(_JOINED_MARKERS)):
            marker, index = _JOINED_MARKERS[k], int(first)
            while index >= 0 and (wants_lengths or marker != J2kMarker.PLT):
                part = parts[index]
                if marker == J2kMarker.PPT:
                    self.is_packed |= part.header.is_packed
                    body_bytes += part.end - part.body
                start, from_main = size, for_parts[part.packed_start : part.packed_end]
                if marker == J2kMarker.PPT and main.is_packed:
                    size = append(room, size, from_main)
                size = part.header.join(reader, marker, room, size)
                if marker == J2kMarker.PLT and size == start and not main.is_packed:
                    size = append(room, size, from_main)
                index = int(part.next)
            ends[k] = size
        self.poc_entries = room[: ends[0]]
        self.packed = room[ends[0] : ends[1]]
        self.lengths = room[ends[1] : size]

        self.size = body_bytes

        # The lengths are optional, and so are only trusted if they account for every byte.
        while self.has_lengths and body_bytes >= 0:
            body_bytes -= self.next_length()
        self.lengths_at = len(self.lengths) if body_bytes or self.is_packed else 0

    @property
    def has_lengths(self) -> bool:
        return self.lengths_at < len(self.lengths)

    def next_length(self) -> int:
        length: int = 0
        while self.has_lengths:
            byte = int(self.lengths[self.lengths_at])
            length = min(length << 7 | byte & 0x7F, _MAX_PACKET_LENGTH)
            self.lengths_at += 1
            if byte < 0x80:
                break
        return length

    def has_bytes(self) -> bool:
        """Return whether any bytes are left.

        If this tile-part is used up, move on to the next that has some.
        """
        while self.at >= self.end and self.next_part >= 0:
            part = self.parts[self.next_part]
            self.at, self.end, self.next_part = part.body, part.end, part.next
        return self.at < self.end

    def has_packet(self) -> bool:
        has_bytes = self.has_bytes()
        return self.packed_at < len(self.packed) if self.is_packed else has_bytes

    def is_loaded(self, start: int, end: int, ahead: int) -> bool:
        """Return whether these bytes are loaded. If not, request them and `ahead` more of the tile."""
        if self.pages.are_sparse and (self.awaits_pages or not self.pages.hold(start, min(end, self.end))):
            self.pages.want(start, min(end + ahead, self.end))
            left, index = (end + ahead - self.end) * (not self.has_lengths), self.next_part
            while left > 0 and index >= 0:
                part = self.parts[index]
                self.pages.want(part.body, min(part.body + left, part.end))
                left, index = left - (part.end - part.body), part.next
            self.awaits_pages = True
        return not self.awaits_pages

    def report_overrun(self, reader: ByteReader, at: int) -> bool:
        """Report that the packet at `at` is incomplete, and return False."""
        if self.next_part < 0:
            return report_missing_packets(reader, Jpeg2000Error.PACKET_LENGTH, at)
        return reader.fail_unless_partial(Jpeg2000Error.PACKET_LENGTH, at)

    def check_trailing_bytes(self, reader: ByteReader, body_end: int, is_confirmed: bool) -> None:
        """Report any bytes after the last packet but padding, since they show that headers were misread.

        `body_end` is where the last packet body ends. `is_confirmed` says that EPH markers have confirmed
        where the packets are.
        """
        if reader.is_truncated and (
            _ends_in_zeros(reader, body_end, body_end) or _ends_in_zeros(reader, self.end, self.end - self.at)
        ):
            reader.fail_truncated(Jpeg2000Error.TRUNCATED_PACKETS)
        fill = reader.u8(self.at) if self.has_bytes() else 0
        while not is_confirmed and self.has_bytes() and self.is_loaded(self.at, self.at + 2, self.size):
            if self.at + 2 <= self.end and reader.u16(self.at) == J2kMarker.EOC:
                return
            if reader.data[self.at] != fill:
                reader.fail_unless_partial(Jpeg2000Error.PACKET_EXTRA, self.at)
                return
            self.at += 1


@ib.function
def _ends_in_zeros(reader: ByteReader, end: int, size: int) -> bool:
    """Return whether the `size` bytes before `end` end in a run of zeros."""
    return size >= _ZERO_RUN and reader.u32(end - _ZERO_RUN) == 0
