"""Marker segments, and the headers and tile-parts that they make up (annex A)."""

import enum

import inbounds as ib
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.limits import MAX_COMPONENTS
from inbounds.image.jpeg2000.problems import Problem


class Marker(enum.IntEnum):
    SOC = 0xFF4F
    SIZ = 0xFF51
    COD = 0xFF52
    COC = 0xFF53
    QPD = 0xFF5A
    QPC = 0xFF5B
    QCD = 0xFF5C
    QCC = 0xFF5D
    RGN = 0xFF5E
    POC = 0xFF5F
    PPM = 0xFF60
    PPT = 0xFF61
    DCO = 0xFF70
    ATK = 0xFF79
    SOT = 0xFF90
    SOP = 0xFF91
    EPH = 0xFF92
    SOD = 0xFF93
    EOC = 0xFFD9


_FIRST_BARE, _LAST_BARE = 0xFF30, 0xFF3F  # Reserved markers without a segment.
SOT_SIZE = 12


@ib.function
def index_size(components: int) -> int:
    """The bytes in which COC and QCC name a component."""
    return 1 if components <= 256 else 2


@ib.struct
class Header:
    """Where the coding and quantisation markers of a main or tile-part header are; 0 for an absent one."""

    coc: ib.Array[ib.u32]
    qcc: ib.Array[ib.u32]
    components: int
    cod: int
    qcd: int
    end: int
    """The offset of the marker that ends it."""

    def __init__(self, components: int) -> None:
        self.coc = ib.local(MAX_COMPONENTS, ib.u32)
        self.qcc = ib.local(MAX_COMPONENTS, ib.u32)
        self.components = components
        self.cod, self.qcd, self.end = 0, 0, 0

    def read(self, source: Source, at: int, last: int) -> bool:
        """Read up to the marker `last`. An unsupported marker is recorded, but does not stop it."""
        self.cod, self.qcd = 0, 0
        for component in range(min(self.components, MAX_COMPONENTS)):
            self.coc[component], self.qcc[component] = 0, 0
        while source.holds(at, 2):
            marker = source.u16(at)
            if marker == last:
                self.end = at
                return True
            if marker < _FIRST_BARE or marker >= Marker.SOT or marker in (Marker.SOC, Marker.SIZ):
                return source.fail(Problem.MARKER, at)
            if marker > _LAST_BARE:
                if not source.holds(at, 4) or not source.holds(at + 2, source.u16(at + 2)):
                    break
                if not self._note(source, marker, at):
                    return False
                at += source.u16(at + 2)
            at += 2
        return source.fail(Problem.CUT_HEADER, len(source.data))

    def _note(self, source: Source, marker: int, at: int) -> bool:
        if source.u16(at + 2) < self._least_length(marker):
            return source.fail(Problem.MARKER_LENGTH, at)
        if marker == Marker.COD:
            self.cod = at
        elif marker == Marker.QCD:
            self.qcd = at
        elif marker in (Marker.COC, Marker.QCC):
            component = source.u8(at + 4) if index_size(self.components) == 1 else source.u16(at + 4)
            if component >= min(self.components, MAX_COMPONENTS):
                source.fail(Problem.COMPONENT, at)
            elif marker == Marker.COC:
                self.coc[component] = at
            else:
                self.qcc[component] = at
        elif marker == Marker.POC:
            source.fail(Problem.POC, at)
        elif marker == Marker.RGN:
            source.fail(Problem.RGN, at)
        elif marker in (Marker.PPM, Marker.PPT):
            source.fail(Problem.PACKED_HEADERS, at)
        elif marker in (Marker.QPD, Marker.QPC) or Marker.DCO <= marker <= Marker.ATK:
            source.fail(Problem.PART_2, at)
        return True

    def _least_length(self, marker: int) -> int:
        if marker == Marker.COD:
            return 12
        if marker == Marker.COC:
            return 8 + index_size(self.components)
        if marker == Marker.QCC:
            return 4 + index_size(self.components)
        return 4 if marker == Marker.QCD else 2


@ib.struct
class TilePart:
    start: int = 0
    end: int = 0
    tile: int = 0
    number: int = 0

    def read(self, source: Source, at: int, tiles: int) -> bool:
        """Read the SOT marker at `at`. Gives False at the end of the codestream, and on a problem."""
        size = len(source.data)
        if not source.holds(at, 2):
            return source.fail(Problem.NO_EOC, size)
        if source.u16(at) == Marker.EOC:
            return False
        if source.u16(at) != Marker.SOT:
            return source.fail(Problem.MARKER, at)
        if not source.holds(at, SOT_SIZE):
            return source.fail(Problem.CUT_HEADER, size)
        self.start, self.tile, self.number = at, source.u16(at + 4), source.u8(at + 10)
        length = source.u32(at + 6)
        self.end = at + length if length else _find_eoc(source, at + SOT_SIZE)
        if self.end > size:
            return source.fail(Problem.CUT_TILE_PART, size)
        if source.u16(at + 2) != SOT_SIZE - 2 or self.tile >= tiles or self.end < at + SOT_SIZE + 2:
            return source.fail(Problem.SOT, at)
        return True


@ib.function
def _find_eoc(source: Source, start: int) -> int:
    """The end of a last tile-part of unstated length, or past the file's end. Padding may follow EOC."""
    at = len(source.data) - 2
    while at > start and source.u8(at + 1) == 0:
        at -= 1
    return at if source.u16(at) == Marker.EOC else len(source.data) + 1
