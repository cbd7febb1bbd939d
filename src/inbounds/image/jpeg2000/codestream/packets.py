"""Packet headers, which say where each code-block's bytes are (B.10, and T.814 annex B)."""

import numpy as np

import inbounds as ib
from inbounds.image.jpeg2000.codestream.bits import HeaderBits, TagTree
from inbounds.image.jpeg2000.codestream.ledger import Ledger, Tables
from inbounds.image.jpeg2000.codestream.markers import Marker, TilePart
from inbounds.image.jpeg2000.codestream.precincts import Precinct, Resolution
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.codestream.styles import Quantisation, TileStyle
from inbounds.image.jpeg2000.ht.vlc import pair_words
from inbounds.image.jpeg2000.limits import MAX_MAGNITUDE_BITS
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.jpeg2000.tables import CodeBlock, Need

_SOP_SIZE = 6
_MAX_LBLOCK = 32
_MAX_LCUP = 65534
# OpenJPEG's high-pass gain is 33 parts in a million low, up to 3 in a 16-bit sample. Half of that keeps
# within 2 of both it and the exact filter.
_HIGH_PASS_BIAS = 1.65e-5
_PASS_COUNT_FIELDS = ib.table(np.array([1, 1, 2, 5, 7]))  # Table B.4: a field of all ones leads to the next.


@ib.struct
class PacketReader:
    """Reads the packets of one file into the table of code-blocks."""

    tables: Tables
    ledger: Ledger
    image: int
    file_start: int
    """Where the file is in the chunk's bytes."""
    components: int

    def read_tile_part(self, source: Source, part: TilePart, at: int, tile: ib.Number) -> None:
        if part.number != tile.parts:
            source.fail(Problem.SOT, part.start)
        tile.parts += 1
        while at < part.end and tile.next_precinct < tile.end_precinct and not source.problem:
            precinct = self.tables.precincts[tile.next_precinct].copy()
            at = self._read_packet(source, tile.style.copy(), precinct, at, part.end)
            tile.next_precinct += 1
        for padding in range(at, part.end):
            if source.data[padding]:
                source.fail(Problem.PACKET_EXTRA, padding)
                break

    def _read_packet(self, source: Source, style: TileStyle, precinct: Precinct, at: int, end: int) -> int:
        """Gives the offset of the next packet."""
        if style.has_sop and at + _SOP_SIZE <= end and source.u16(at) == Marker.SOP:
            at += _SOP_SIZE
        resolution = self.tables.resolutions[precinct.resolution].copy()
        first_block = self.ledger.next(Need.BLOCKS)
        bits = HeaderBits(source.data[:end], at)
        has_data = bits.bit() == 1
        for orientation in range(*resolution.orientations):
            if problem := self._read_band(source, bits, resolution, precinct, orientation, has_data):
                source.fail(problem, at)
                return end
        body = bits.finish()
        if style.has_eph:
            if body + 2 > end or source.u16(body) != Marker.EPH:
                source.fail(Problem.PACKET_HEADER, at)
            body += 2
        for index in range(first_block, self.ledger.next(Need.BLOCKS)):
            block = self.tables.blocks[index]
            block.start = self.file_start + body
            body += block.length
        if body > end:
            source.fail(Problem.PACKET_LENGTH, at)
        return body

    def _read_band(
        self,
        source: Source,
        bits: HeaderBits,
        resolution: Resolution,
        precinct: Precinct,
        orientation: int,
        has_data: bool,
    ) -> int:
        """Add the code-blocks that a precinct has in one sub-band. Gives a problem, or 0."""
        area = resolution.band_precincts.cell(resolution.band(orientation), precinct.column, precinct.row)
        code_blocks = resolution.band_code_blocks
        cells = code_blocks.cells(area)
        if cells.empty:
            return 0
        nodes = self.tables.tag_nodes[self.ledger.next(Need.TAG_NODES) :]
        inclusion = TagTree(nodes, cells.width, cells.height)
        zero_planes = TagTree(nodes[len(inclusion.nodes) :], cells.width, cells.height)
        quantisation = Quantisation(source, resolution.quantisation, self.components)
        magnitude_bits, exponent, mantissa = quantisation.band(resolution.number, orientation)
        step_exponent = resolution.depth + ib.popcount(orientation) - exponent  # Rb - εb, of E-3 and E-4
        gain = 1 - _HIGH_PASS_BIAS * ib.popcount(orientation)

        for y in range(cells.height):
            for x in range(cells.width):
                samples = resolution.place(orientation, code_blocks.cell(area, cells.x0 + x, cells.y0 + y))
                block = CodeBlock(samples, image=self.image, reversible=resolution.reversible)
                if has_data and inclusion.value(bits, x, y, 1) == 0:
                    missing = zero_planes.value(bits, x, y, max(magnitude_bits, 0) + 1)
                    problem, placeholders, length = _read_lengths(bits)
                    if problem:
                        return problem
                    if length:
                        missing += placeholders
                        plane = magnitude_bits - 1 - missing
                        if plane < 0:
                            return int(Problem.PACKET_HEADER)
                        if missing >= MAX_MAGNITUDE_BITS:
                            return int(Problem.MAGNITUDE)
                        block.length, block.plane, block.max_bound = length, plane, missing + 2
                        block.half_step = _float(step_exponent + plane - 1, mantissa) * gain
                        block.pairs = self.ledger.take(Need.PAIRS, pair_words(samples.width, samples.height))
                self.tables.blocks[self.ledger.take(Need.BLOCKS, 1)] = block
        return 0


@ib.function
def _float(exponent: int, mantissa: int) -> ib.f32:
    """2^exponent · (1 + mantissa / 2^11)."""
    return ib.bit_cast(ib.i32(exponent + 127 << 23 | mantissa << 12), ib.f32)


@ib.function
def _read_lengths(bits: HeaderBits) -> tuple[int, int, int]:
    """A code-block's first contribution: a problem or 0, its sets of placeholder passes, and Lcup."""
    passes = 1
    for width in _PASS_COUNT_FIELDS:
        field = bits.bits(width)
        passes += field
        if field != (1 << width) - 1:
            break
    lblock = 3
    while bits.bit():
        lblock += 1
        if lblock > _MAX_LBLOCK:
            return int(Problem.PACKET_HEADER), 0, 0

    placeholders, refinements = divmod(passes - 1, 3)
    up_to_cleanup = passes - refinements
    length = bits.bits(lblock + up_to_cleanup.bit_length() - 1)
    if length == 0:  # All passes are placeholders, and the field was one for all of them.
        rest = bits.bits(passes.bit_length() - up_to_cleanup.bit_length())
        return int(Problem.PACKET_HEADER) if rest else 0, 0, 0
    if not 2 <= length <= _MAX_LCUP:
        return int(Problem.PACKET_HEADER), 0, 0
    if refinements and bits.bits(lblock + refinements - 1):
        return int(Problem.REFINEMENT), 0, 0
    return 0, placeholders, length
