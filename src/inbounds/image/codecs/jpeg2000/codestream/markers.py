"""Marker segments, and the headers that they make up (annex A)."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError


class J2kMarker(enum.IntEnum):
    """The marker codes of T.800 annex A, with those that Parts 2 and 15 add."""

    SOC = 0xFF4F
    CAP = 0xFF50
    SIZ = 0xFF51
    COD = 0xFF52
    COC = 0xFF53
    TLM = 0xFF55
    PRF = 0xFF56
    PLM = 0xFF57
    PLT = 0xFF58
    CPF = 0xFF59
    QPD = 0xFF5A
    QPC = 0xFF5B
    QCD = 0xFF5C
    QCC = 0xFF5D
    RGN = 0xFF5E
    POC = 0xFF5F
    PPM = 0xFF60
    PPT = 0xFF61
    CRG = 0xFF63
    COM = 0xFF64
    DCO = 0xFF70
    ATK = 0xFF79
    SOT = 0xFF90
    SOP = 0xFF91
    EPH = 0xFF92
    SOD = 0xFF93
    EOC = 0xFFD9


_FIRST_BARE, LAST_BARE = 0xFF30, 0xFF3F  # These reserved markers have no segment.
SOT_SIZE = 12
_NO_INDEX = 256


@ib.function
def index_size(components: int) -> int:
    """Return the number of bytes in a marker's component index."""
    return 1 if components <= 256 else 2


@ib.function
def component_index(data: ib.Array, at: int, components: int) -> int:
    return int(data[at]) if index_size(components) == 1 else big_endian(data, at, 2)


@ib.function
def after_marker(reader: ByteReader, at: int) -> int:
    if not _is_stray(reader, at):
        return at + 2 if reader.u16(at) <= LAST_BARE else at + 2 + reader.u16(at + 2)
    after = at + 2
    while reader.has_bytes(after, 2) and not _is_known(reader.u16(after)):
        after += 1
    return after


@ib.function
def _is_known(marker: int) -> bool:
    in_header = J2kMarker.SOC <= marker <= J2kMarker.COM or J2kMarker.DCO <= marker <= J2kMarker.ATK
    return in_header or marker in (J2kMarker.SOT, J2kMarker.SOD, J2kMarker.EOC)


@ib.function
def _is_stray(reader: ByteReader, at: int) -> bool:
    """Return whether a partial decode skips from here to the next known marker.

    It does so at an unknown marker that does not start a valid segment.
    """
    if not reader.is_partial:
        return False
    marker = reader.u16(at)
    if marker < 0xFF00 or _is_known(marker) or _FIRST_BARE <= marker <= LAST_BARE:
        return False
    if not (LAST_BARE < marker < J2kMarker.SOT and reader.has_bytes(at, 4)):
        return True
    after = at + 2 + reader.u16(at + 2)
    return not (reader.has_bytes(after, 2) and reader.u16(after) >= _FIRST_BARE)


@ib.function
def append(out: ib.Array, size: int, more: ib.Array) -> int:
    for index in range(len(more)):
        out[size + index] = more[index]
    return size + len(more)


@ib.struct
class CodestreamHeader(Record):
    """A main or tile-part header whose markers have been checked."""

    start: int = 0
    end: int = 0
    """The offset of the marker that ends the header."""
    cod: int = 0
    qcd: int = 0
    """The offsets of the COD and QCD markers, or 0."""
    has_overrides: bool = False
    """Whether the header has a COC, QCC or RGN marker."""
    is_packed: bool = False
    """Whether the header has a PPM or PPT marker."""
    joined_markers: int = 0
    """The total length of the header's PPM, PPT, PLM, PLT and POC markers."""

    def clear(self, at: int) -> None:
        self.start, self.end, self.cod, self.qcd, self.joined_markers = at, at, 0, 0, 0
        self.has_overrides, self.is_packed = False, False

    def read(self, reader: ByteReader, at: int, last: int, components: int) -> bool:
        """Parse up to the marker `last`. An unsupported marker is reported, but parsing goes on."""
        self.start = at
        while reader.has_bytes(at, 2):
            marker = reader.u16(at)
            reader.steps_left -= 1
            if marker == last:
                self.end = at
                return True
            if _is_stray(reader, at):
                after = after_marker(reader, at)
                at, reader.steps_left = after, reader.steps_left - (after - at)
                continue
            if marker < _FIRST_BARE or marker >= J2kMarker.SOT or marker in (J2kMarker.SOC, J2kMarker.SIZ):
                return reader.fail(CommonError.MARKER, at)
            if marker > LAST_BARE:
                length = reader.u16(at + 2) if reader.has_bytes(at, 4) else 2
                if not reader.has_bytes(at + 2, length):
                    break
                if length < _min_length(marker, index_size(components)):
                    return reader.fail(CommonError.MARKER_LENGTH, at)
                self._record_marker(reader, marker, at, length, components)
                at += length
            at += 2
        return reader.fail_truncated(CommonError.TRUNCATED_HEADER)

    def _record_marker(self, reader: ByteReader, marker: int, at: int, length: int, components: int) -> None:
        if marker == J2kMarker.COD:
            self.cod = at
        elif marker == J2kMarker.QCD:
            self.qcd = at
        elif marker in (J2kMarker.COC, J2kMarker.QCC, J2kMarker.RGN):
            self.has_overrides = True
            if component_index(reader.data, at + 4, components) >= components:
                reader.fail(Jpeg2000Error.COMPONENT, at)
            if marker == J2kMarker.RGN and reader.u8(at + 4 + index_size(components)):
                reader.fail(Jpeg2000Error.PART_2, at)  # Part 1 has only the maximum-shift style.
        elif marker in (J2kMarker.PPM, J2kMarker.PPT, J2kMarker.PLM, J2kMarker.PLT, J2kMarker.POC):
            self.is_packed |= marker in (J2kMarker.PPM, J2kMarker.PPT)
            self.joined_markers += length
        elif marker in (J2kMarker.QPD, J2kMarker.QPC) or J2kMarker.DCO <= marker <= J2kMarker.ATK:
            reader.fail(Jpeg2000Error.PART_2, at)

    def join(self, reader: ByteReader, marker: int, out: ib.Array, size: int) -> int:
        """Append the contents of all markers of one kind, without their indices.

        Return the new size of `out`.

        PPM and PPT markers go in the order of their indices, and the others as they come.
        """
        wanted_index: int = 0 if self.joined_markers else _NO_INDEX
        while wanted_index < _NO_INDEX and reader.spend(1, self.start):
            at, following = self.start, ib.i64(_NO_INDEX)
            while at < self.end:
                after = after_marker(reader, at)
                if reader.u16(at) == marker:
                    index = reader.u8(at + 4) if marker in (J2kMarker.PPM, J2kMarker.PPT) else 0
                    if index == wanted_index:
                        size = append(
                            out, size, reader.data[min(at + 4 + (marker != J2kMarker.POC), after) : after]
                        )
                    elif index > wanted_index:
                        following = min(following, index)
                at = after
                reader.steps_left -= 1
            wanted_index = following
        return size


@ib.function
def _min_length(marker: int, index: int) -> int:
    if marker in (J2kMarker.COD, J2kMarker.COC):
        return 12 if marker == J2kMarker.COD else 8 + index
    if marker in (J2kMarker.QCC, J2kMarker.RGN):
        return 4 + index
    if marker == J2kMarker.POC:
        return 7 + 2 * index
    return (
        4 if marker == J2kMarker.QCD else 3 if marker in (J2kMarker.PPM, J2kMarker.PPT, J2kMarker.PLT) else 2
    )
