"""A tile's bytes, which may be spread over tile-parts and packed headers, as one stream of packets."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import Header, Marker, append
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import lack_packets
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.record import Record
from inbounds.image.io.sparse import Pages

_LISTS = (Marker.POC, Marker.PPT, Marker.PLT)
_LONGEST = 1 << 40
_BLANK = 4
"""So many zeros at the end of a codestream without EOC are taken for a part that was never written."""


@ib.struct
class Tile(Record):
    first_part: ib.i32 = -1
    last_part: ib.i32 = -1
    parts: ib.i32 = 0
    stated_parts: ib.i32 = 0
    first_misnumbered: ib.i32 = -1
    drift: ib.i32 = 0
    """The sum of its tile-parts' numbers, less that of their places in the tile."""
    first_precinct: ib.i32 = 0
    precincts: ib.i32 = 0
    progression: ib.i32 = 0
    """These three serve to write the tile again."""


@ib.struct
class Cursor:
    parts: ib.Array
    next_part: int
    at: int
    end: int
    """What is left of the current tile-part's body."""
    is_packed: bool
    packed: ib.Array[ib.u8]
    packed_at: int
    """The packet headers, if they are not in the bodies, and the place of the next."""
    lengths: ib.Array[ib.u8]
    lengths_at: int
    """Likewise the coded lengths of the packets. It is at their end unless they are sound and of use."""
    changes: ib.Array[ib.u8]
    """The tile's own progression order changes."""
    size: int
    """Of all its tile-parts' bodies."""
    pages: Pages
    is_stalled: bool
    """It has met a page that has not been loaded, so the tile must be read again."""

    def __init__(
        self,
        reader: ByteReader,
        main: Header,
        parts: ib.Array,
        first: int,
        ppm: ib.Array,
        room: ib.Array,
        skips: bool,
        pages: Pages,
    ) -> None:
        """It joins the contents of markers in `room`. `skips` says that not every packet is wanted."""
        self.parts, self.next_part, self.at, self.end = parts, first, 0, 0
        self.is_packed, self.packed_at, self.lengths_at = main.is_packed, 0, 0
        self.pages, self.is_stalled = pages, False
        ends, size, body_bytes = ib.local(len(_LISTS), ib.i64), ib.i64(0), ib.i64(0)
        for k in range(len(_LISTS)):
            marker, index = _LISTS[k], int(first)
            while index >= 0 and (skips or marker != Marker.PLT):
                part = parts[index]
                if marker == Marker.PPT:
                    self.is_packed |= part.header.is_packed
                    body_bytes += part.end - part.body
                    size = append(room, size, ppm[part.packed_start : part.packed_end])
                size = part.header.join(reader, marker, room, size)
                index = int(part.next)
            ends[k] = size
        self.changes, self.packed, self.lengths = (
            room[: ends[0]],
            room[ends[0] : ends[1]],
            room[ends[1] : size],
        )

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
            length = min(length << 7 | byte & 0x7F, _LONGEST)
            self.lengths_at += 1
            if byte < 0x80:
                break
        return length

    def has_bytes(self) -> bool:
        """Moves on to the next tile-part that has some, if this one is used up."""
        while self.at >= self.end and self.next_part >= 0:
            part = self.parts[self.next_part]
            self.at, self.end, self.next_part = part.body, part.end, part.next
        return self.at < self.end

    def has_packet(self) -> bool:
        has_bytes = self.has_bytes()
        return self.packed_at < len(self.packed) if self.is_packed else has_bytes

    def is_loaded(self, start: int, end: int, ahead: int) -> bool:
        """Whether these bytes of the tile-part can be read. If not, it asks for them and `ahead` more."""
        if self.pages.are_sparse and (self.is_stalled or not self.pages.hold(start, min(end, self.end))):
            self.pages.want(start, min(end + ahead, self.end))
            self.is_stalled = True
        return not self.is_stalled

    def overrun(self, reader: ByteReader, at: int) -> bool:
        """The packet at `at` is incomplete. Gives False."""
        if self.next_part < 0:
            return lack_packets(reader, Jpeg2000Error.PACKET_LENGTH, at)
        return reader.fail_unless_partial(Jpeg2000Error.PACKET_LENGTH, at)

    def check_rest(self, reader: ByteReader, body_end: int, is_confirmed: bool) -> None:
        """Bytes after the last packet show that its headers were misread, unless they are mere padding.

        `body_end` is where the last packet body ends. Markers may have confirmed where the packets are.
        """
        if reader.is_truncated and (
            _is_blank(reader, body_end, body_end) or _is_blank(reader, self.end, self.end - self.at)
        ):
            reader.fail_truncated(Jpeg2000Error.CUT_PACKETS)
        fill = reader.u8(self.at) if self.has_bytes() else 0
        while not is_confirmed and self.has_bytes() and self.is_loaded(self.at, self.at + 2, self.size):
            if self.at + 2 <= self.end and reader.u16(self.at) == Marker.EOC:
                return
            if reader.data[self.at] != fill:
                reader.fail_unless_partial(Jpeg2000Error.PACKET_EXTRA, self.at)
                return
            self.at += 1


@ib.function
def _is_blank(reader: ByteReader, end: int, size: int) -> bool:
    """Whether the `size` bytes before `end` end in a run of zeros."""
    return size >= _BLANK and reader.u32(end - _BLANK) == 0
