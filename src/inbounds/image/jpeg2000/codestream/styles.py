"""Coding and quantisation parameters: COD, COC, QCD and QCC (A.6)."""

import enum

import inbounds as ib
from inbounds.image.jpeg2000.codestream.geometry import Partition
from inbounds.image.jpeg2000.codestream.markers import Header, Marker, index_size
from inbounds.image.jpeg2000.codestream.source import Source, big_endian
from inbounds.image.jpeg2000.limits import MAX_LEVELS
from inbounds.image.jpeg2000.problems import Problem


class Progression(enum.IntEnum):
    LRCP = 0
    RLCP = 1
    RPCL = 2
    PCRL = 3
    CPRL = 4


_HAS_PRECINCTS, _HAS_SOP, _HAS_EPH = 1, 2, 4  # Scod
_HT, _MIXED = 0x40, 0x80  # Code-block style
_UNQUANTISED, _DERIVED, _EXPOUNDED = 0, 1, 2  # Sqcd


@ib.struct
class TileStyle:
    """The part of COD that holds for all components."""

    at: int
    scod: int
    progression: int
    layers: int
    colour_transform: int

    @staticmethod
    def read(source: Source, at: int) -> "TileStyle":
        return TileStyle(at, source.u8(at + 4), source.u8(at + 5), source.u16(at + 6), source.u8(at + 8))

    @property
    def has_sop(self) -> bool:
        return self.scod & _HAS_SOP != 0

    @property
    def has_eph(self) -> bool:
        return self.scod & _HAS_EPH != 0

    def check(self, source: Source) -> None:
        if self.scod > 7 or self.progression > Progression.CPRL or self.colour_transform > 1:
            source.fail(Problem.CODING_STYLE, self.at)
        if self.layers != 1:
            source.fail(Problem.LAYERS if self.layers else Problem.CODING_STYLE, self.at + 6)


@ib.struct
class CodingStyle:
    """SPcod or SPcoc: how a tile-component is transformed and divided."""

    at: int
    has_precincts: bool
    fields: ib.Array[ib.u8]

    def __init__(self, source: Source, at: int, components: int) -> None:
        is_cod = source.u16(at) == Marker.COD
        flags = at + 4 if is_cod else at + 4 + index_size(components)
        self.at = at
        self.has_precincts = source.u8(flags) & _HAS_PRECINCTS != 0
        self.fields = source.data[flags + (5 if is_cod else 1) : at + 2 + source.u16(at + 2)]

    @property
    def levels(self) -> int:
        return int(self.fields[0])

    @property
    def code_blocks(self) -> Partition:
        return Partition(self.fields[1] + 2, self.fields[2] + 2)

    @property
    def reversible(self) -> bool:
        return bool(self.fields[4] == 1)

    def precincts(self, resolution: int) -> Partition:
        sizes = int(self.fields[5 + resolution]) if self.has_precincts else 0xFF
        return Partition(sizes & 15, sizes >> 4)

    def check_coder(self, source: Source) -> None:
        if not self.fields[3] & _HT:
            source.fail(Problem.PART_1, self.at)
        elif self.fields[3] & _MIXED:
            source.fail(Problem.MIXED_MODE, self.at)

    def check(self, source: Source) -> bool:
        if self.levels > MAX_LEVELS or self.code_blocks.x + self.code_blocks.y > 12 or self.fields[4] > 1:
            return source.fail(Problem.CODING_STYLE, self.at)
        if len(self.fields) < 5 + (self.levels + 1 if self.has_precincts else 0):
            return source.fail(Problem.MARKER_LENGTH, self.at)
        for resolution in range(1, self.levels + 1):
            precincts = self.precincts(resolution)
            if precincts.x == 0 or precincts.y == 0:
                return source.fail(Problem.CODING_STYLE, self.at)
        return True


@ib.struct
class Quantisation:
    at: int
    style: int
    guard_bits: int
    steps: ib.Array[ib.u8]

    def __init__(self, source: Source, at: int, components: int) -> None:
        sqcd = at + 4 if source.u16(at) == Marker.QCD else at + 4 + index_size(components)
        self.at = at
        self.guard_bits, self.style = divmod(source.u8(sqcd), 32)
        self.steps = source.data[sqcd + 1 : at + 2 + source.u16(at + 2)]

    def check(self, source: Source, levels: int) -> None:
        bands = 1 if self.style == _DERIVED else 3 * levels + 1
        if self.style > _EXPOUNDED or len(self.steps) < bands * (1 if self.style == _UNQUANTISED else 2):
            source.fail(Problem.QUANTISATION, self.at)

    def band(self, resolution: int, orientation: int) -> tuple[int, int, int]:
        """A sub-band's magnitude bits Mb (E-2), and the exponent and mantissa of its step size (E-5)."""
        below = max(resolution - 1, 0)
        index = 3 * below + orientation
        if self.style == _UNQUANTISED:
            exponent, mantissa = int(self.steps[index]) >> 3, 0
        elif self.style == _EXPOUNDED:
            exponent, mantissa = divmod(big_endian(self.steps, 2 * index, 2), 2048)
        else:
            exponent, mantissa = divmod(big_endian(self.steps, 0, 2), 2048)
            exponent -= below
        return self.guard_bits + exponent - 1, exponent, mantissa


@ib.function
def _first_present(offsets: tuple[ib.Number, ...]) -> int:
    for offset in offsets:
        if offset:
            return int(offset)
    return 0


@ib.function
def tile_style(source: Source, main: Header, tile: Header) -> TileStyle:
    return TileStyle.read(source, _first_present((tile.cod, main.cod)))


@ib.function
def component_style(
    source: Source, main: Header, tile: Header, index: int
) -> tuple[CodingStyle, Quantisation]:
    """A tile's markers override the main header's, and within a header a component's override the default."""
    coding = _first_present((tile.coc[index], tile.cod, main.coc[index], main.cod))
    quantisation = _first_present((tile.qcc[index], tile.qcd, main.qcc[index], main.qcd))
    return CodingStyle(source, coding, main.components), Quantisation(source, quantisation, main.components)
