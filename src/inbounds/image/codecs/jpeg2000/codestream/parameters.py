"""Coding and quantisation parameters: COD, COC, QCD, QCC and RGN (A.6)."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg2000.codestream.markers import (
    CodestreamHeader,
    J2kMarker,
    after_marker,
    component_index,
    index_size,
)
from inbounds.image.codecs.jpeg2000.codestream.partition import GridPartition
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_LEVELS
from inbounds.image.codecs.jpeg2000.part1.block_style import BYPASS, HT, MIXED, TERMINATE_ALL
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError


class Progression(enum.IntEnum):
    """The progression orders, by their values in COD and POC (table A.16)."""

    LRCP = 0
    RLCP = 1
    RPCL = 2
    PCRL = 3
    CPRL = 4


HAS_PRECINCTS, _HAS_SOP, _HAS_EPH = 1, 2, 4  # The bits of Scod.
_PAGE = 256  # The overrides of this many components are looked up together.
_UNQUANTISED, _DERIVED, _EXPOUNDED = 0, 1, 2  # The quantisation styles of Sqcd.


@ib.struct
class TileCodingStyle:
    """The part of COD that holds for all components."""

    at: int
    scod: int
    progression: int
    layers: int
    mct: int

    @staticmethod
    def read(reader: ByteReader, at: int) -> "TileCodingStyle":
        return TileCodingStyle(
            at, reader.u8(at + 4), reader.u8(at + 5), reader.u16(at + 6), reader.u8(at + 8)
        )

    @property
    def has_sop(self) -> bool:
        """Whether packets may start with SOP markers."""
        return self.scod & _HAS_SOP != 0

    @property
    def has_eph(self) -> bool:
        return self.scod & _HAS_EPH != 0

    def check(self, reader: ByteReader) -> None:
        if self.scod > 7 or self.progression > Progression.CPRL or self.mct > 1 or not self.layers:
            reader.fail(Jpeg2000Error.CODING_STYLE, self.at)


@ib.struct
class ComponentCodingStyle:
    """SPcod or SPcoc: how a tile-component is transformed and divided."""

    at: int
    has_precincts: bool
    fields: ib.Array[ib.u8]

    def __init__(self, reader: ByteReader, at: int, components: int) -> None:
        is_cod = reader.u16(at) == J2kMarker.COD
        flags = at + 4 if is_cod else at + 4 + index_size(components)
        self.at = at
        self.has_precincts = reader.u8(flags) & HAS_PRECINCTS != 0
        self.fields = reader.data[flags + (5 if is_cod else 1) : at + 2 + reader.u16(at + 2)]

    @property
    def levels(self) -> int:
        return int(self.fields[0])

    @property
    def code_blocks(self) -> GridPartition:
        return GridPartition(self.fields[1] + 2, self.fields[2] + 2)

    @property
    def reversible(self) -> bool:
        return bool(self.fields[4] == 1)

    def precincts(self, resolution: int) -> GridPartition:
        sizes = int(self.fields[5 + resolution]) if self.has_precincts else 0xFF
        return GridPartition(sizes & 15, sizes >> 4)

    @property
    def block_style(self) -> int:
        """The code-block style.

        Mixed mode needs one codeword segment per Part 1 block, and is void without HT.
        """
        style = int(self.fields[3])
        return style & ~(BYPASS | TERMINATE_ALL if style & HT else MIXED)

    def check(self, reader: ByteReader) -> bool:
        if self.levels > MAX_LEVELS or self.code_blocks.x + self.code_blocks.y > 12 or self.fields[4] > 1:
            return reader.fail(Jpeg2000Error.CODING_STYLE, self.at)
        if len(self.fields) < 5 + (self.levels + 1 if self.has_precincts else 0):
            return reader.fail(CommonError.MARKER_LENGTH, self.at)
        for resolution in range(1, self.levels + 1):
            precincts = self.precincts(resolution)
            if precincts.x == 0 or precincts.y == 0:
                return reader.fail(Jpeg2000Error.CODING_STYLE, self.at)
        return True


@ib.struct
class Quantisation:
    """The fields of a QCD or QCC marker segment."""

    at: int
    style: int
    guard_bits: int
    steps: ib.Array[ib.u8]

    def __init__(self, reader: ByteReader, at: int, components: int) -> None:
        sqcd = at + 4 if reader.u16(at) == J2kMarker.QCD else at + 4 + index_size(components)
        self.at = at
        self.guard_bits, self.style = divmod(reader.u8(sqcd), 32)
        self.steps = reader.data[sqcd + 1 : at + 2 + reader.u16(at + 2)]

    def check(self, reader: ByteReader, levels: int) -> None:
        bands = 1 if self.style == _DERIVED else 3 * levels + 1
        if self.style > _EXPOUNDED or len(self.steps) < bands * (1 if self.style == _UNQUANTISED else 2):
            reader.fail_unless_partial(Jpeg2000Error.QUANTISATION, self.at)

    def band(self, resolution: int, orientation: int) -> tuple[int, int, int]:
        """Return a sub-band's magnitude bits Mb (E-2), and its step's exponent and mantissa (E-5)."""
        below = max(resolution - 1, 0)
        index = 3 * below + orientation
        if self.style == _UNQUANTISED:
            exponent, mantissa = int(self.steps[index]) >> 3 if index < len(self.steps) else 0, 0
        else:  # A partial decode takes missing step sizes as 0.
            at = 0 if self.style == _DERIVED else 2 * index
            exponent, mantissa = divmod(
                big_endian(self.steps, at, 2) if at + 2 <= len(self.steps) else 0, 2048
            )
            exponent -= below if self.style == _DERIVED else 0
        return self.guard_bits + exponent - 1, exponent, mantissa


@ib.struct
class TileParameters:
    """Finds the coding and quantisation markers that apply in one tile.

    The tile's markers override the main header's, and within a header a component's markers override the
    default.
    """

    main: CodestreamHeader
    tile: CodestreamHeader
    components: int
    overrides: ib.Array[ib.u32, 2]
    """For each component of one page, the offsets of its COC, QCC and RGN markers, or 0."""
    page: int

    def __init__(self, main: CodestreamHeader, tile: CodestreamHeader, components: int) -> None:
        self.main, self.tile, self.components = main, tile, components
        self.overrides, self.page = ib.local((_PAGE, 3), ib.u32), -1

    def of_tile(self, reader: ByteReader) -> TileCodingStyle:
        style = TileCodingStyle.read(reader, self.tile.cod if self.tile.cod else self.main.cod)
        if self.components < 3 and style.mct == 1:  # Some encoders always set the flag.
            style.mct = 0
        return style

    def of_component(self, reader: ByteReader, index: int) -> tuple[ComponentCodingStyle, Quantisation, int]:
        """Return a component's coding style, its quantisation, and the shift of its region of interest."""
        coc, qcc, rgn = 0, 0, 0
        if self.main.has_overrides or self.tile.has_overrides:
            if self.page != index // _PAGE:
                self._load_page(reader, index // _PAGE)
            coc, qcc, rgn = tuple(int(self.overrides[index % _PAGE, k]) for k in range(3))
        coding = ComponentCodingStyle(
            reader, self._effective_marker(coc, self.tile.cod, self.main.cod), self.components
        )
        steps = Quantisation(
            reader, self._effective_marker(qcc, self.tile.qcd, self.main.qcd), self.components
        )
        return coding, steps, reader.u8(rgn + 5 + index_size(self.components)) if rgn else 0

    def _effective_marker(self, own: int, of_tile: int, of_main: int) -> int:
        if of_tile and own < self.main.end:
            return of_tile
        return own if own else of_main

    def _load_page(self, reader: ByteReader, page: int) -> None:
        self.page = page
        for row in self.overrides[: min(self.components, _PAGE)]:
            row[0], row[1], row[2] = 0, 0, 0
        for k in range(2):
            at, end = (self.tile.start, self.tile.end) if k else (self.main.start, self.main.end)
            while at < end and reader.spend(1, at):
                marker = reader.u16(at)
                if marker in (J2kMarker.COC, J2kMarker.QCC, J2kMarker.RGN):
                    index = component_index(reader.data, at + 4, self.components)
                    if index // _PAGE == page:
                        self.overrides[
                            index % _PAGE, (marker != J2kMarker.COC) + (marker == J2kMarker.RGN)
                        ] = at
                at = after_marker(reader, at)
