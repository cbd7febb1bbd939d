"""Reads packets. Each has a header, and a body with bytes for the code-blocks of a precinct (B.9, B.10)."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg2000.codestream.block_data import Contribution, add_contribution
from inbounds.image.codecs.jpeg2000.codestream.block_state import BlockCoding, BlockState, SubbandParameters
from inbounds.image.codecs.jpeg2000.codestream.header_bits import (
    NODES_PER_LEAF,
    PacketHeaderBitReader,
    TagTreeDecoder,
)
from inbounds.image.codecs.jpeg2000.codestream.markers import J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.parameters import Quantisation
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct
from inbounds.image.codecs.jpeg2000.codestream.tile_data import TileData
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import SOP_SIZE
from inbounds.image.codecs.jpeg2000.descriptors import Jpeg2000ChunkTables, Section
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect

NODES_PER_STATE = 2 * NODES_PER_LEAF

_MIN_READ_AHEAD = 1 << 14
_SMALL_PACKET = 1 << 17  # Fetching so much whole is quicker than a round trip for some of its code-blocks.
_MAX_ZERO_PLANES = 128  # No sub-band has this many bit-planes.


@ib.struct
class PacketReader:
    """Reads the packets of one tile, and gives their contributions to its wanted code-blocks."""

    tables: Jpeg2000ChunkTables
    allocator: Allocator
    tile_data: TileData
    components: int
    has_sop: bool
    has_eph: bool
    keeps_contributions: bool
    """When False, each packet's contributions overwrite the last one's, which are still in the cache."""
    next_state: int
    reads_ahead: bool
    """Whether a sparse file has so many packets that reading them all is quicker than seeking."""
    is_remote: bool
    first_read: int
    """How much of a sparse file to request at the start of a tile without packet lengths."""
    count: int = 0
    """The number of packets so far."""
    body_size: int = 0
    body_end: int = 0
    """The end of the last packet that had a body."""
    passed: int = 0
    """The total size of the packet bodies so far."""
    has_begun: bool = False

    def read(self, reader: ByteReader, precinct: Precinct, is_wanted: bool, precedes_wanted: bool) -> bool:
        """Read the precinct's next packet. Return False if no more can be read.

        A packet that is not wanted is skipped if the markers give its length, and those may be wrong. So
        each packet that is read must have its stated length, and something must confirm where a wanted one
        starts: its SOP marker, or else the header of the packet before it.
        """
        tile_data, start, number = self.tile_data, self.tile_data.at, self.count
        self.count += 1
        size = tile_data.next_length() if tile_data.has_lengths else -1
        is_read = is_wanted or (precedes_wanted and not self.has_sop)
        ahead = size if is_wanted and self.is_remote and size <= _SMALL_PACKET else size // 64
        if size >= 0 and not (is_read and tile_data.is_loaded(start, start + SOP_SIZE, ahead)):
            tile_data.at += size
            return tile_data.at <= tile_data.end or reader.fail(Jpeg2000Error.PACKET_LENGTH, start)
        if size < 0:
            ahead = _MIN_READ_AHEAD + max(
                self.passed if self.reads_ahead else 0, self.first_read - self.passed
            )
        if not tile_data.is_loaded(start, start + SOP_SIZE, ahead):
            return False
        has_sop = start + SOP_SIZE <= tile_data.end and reader.u16(start) == J2kMarker.SOP
        if size >= 0 and self.has_sop and not (has_sop and reader.u16(start + 4) == number & 0xFFFF):
            return False
        tile_data.at += SOP_SIZE * has_sop

        bits = (
            PacketHeaderBitReader(tile_data.packed, tile_data.packed_at)
            if tile_data.is_packed
            else PacketHeaderBitReader(reader.data[: tile_data.end], tile_data.at)
        )
        first_contribution, self.body_size = self.allocator.next(Section.CONTRIBUTIONS), 0
        is_empty = not bits.bit()
        error_code = 0 if is_empty else self._read_header(reader, bits, precinct, is_wanted)
        after = bits.finish()
        if not (tile_data.is_packed or tile_data.is_loaded(start, after + 2, ahead + 3 * (after - start))):
            return False
        is_marked = (
            self.has_eph and after + 2 <= len(bits.data) and big_endian(bits.data, after, 2) == J2kMarker.EPH
        )
        if not self.has_begun:  # Some encoders announce EPH markers and write none.
            self.has_eph, self.has_begun = is_marked, True
        after += 2 * self.has_eph
        if after > len(bits.data):
            return tile_data.report_overrun(reader, start)
        if error_code in (Jpeg2000Error.MAGNITUDE, CommonError.EFFORT):
            return reader.fail(error_code, start)
        if error_code or is_marked != self.has_eph:
            return reader.fail_unless_partial(
                error_code if error_code else Jpeg2000Error.PACKET_HEADER, start
            )
        # Half of all bytes would pass for an empty packet, were it not for its padding.
        if size >= 0 and (after + self.body_size - start != size or (is_empty and reader.u8(tile_data.at))):
            return False
        if tile_data.is_packed:
            tile_data.packed_at = after
        else:
            tile_data.at = after

        for index in range(first_contribution, self.allocator.next(Section.CONTRIBUTIONS)):
            contribution = self.tables.contributions[index]
            if contribution.start + contribution.length > tile_data.end - tile_data.at:
                break
            if not add_contribution(self.tables, index, tile_data.at):
                return reader.fail_unless_partial(Jpeg2000Error.PACKET_HEADER, start)
            if tile_data.pages.are_sparse:
                tile_data.pages.want(contribution.start, contribution.start + contribution.length)
        if not self.keeps_contributions:
            self.allocator.at_most(Section.CONTRIBUTIONS, first_contribution)
        tile_data.at += self.body_size
        self.passed += self.body_size
        self.body_end = tile_data.at if self.body_size else self.body_end
        return tile_data.at <= tile_data.end or tile_data.report_overrun(reader, start)

    def _read_header(
        self, reader: ByteReader, bits: PacketHeaderBitReader, precinct: Precinct, is_wanted: bool
    ) -> int:
        """Read the header of a packet that is not empty. Return an error code, or 0."""
        resolution = self.tables.resolutions[precinct.resolution]
        quantisation = Quantisation(reader, resolution.quantisation, self.components)
        is_new = precinct.first_state < 0
        if is_new:
            precinct.first_state = self.next_state
        first_state, first_block = int(precinct.first_state), resolution.first_block
        for orientation in range(*resolution.orientations):
            area = resolution.band_precincts.cell(resolution.band(orientation), precinct.column, precinct.row)
            cells = resolution.band_code_blocks.cells(area)
            count = cells.width * cells.height
            states = self.tables.states[first_state:][:count]
            nodes = self.tables.tag_nodes[NODES_PER_STATE * first_state :][: NODES_PER_STATE * count]
            if is_new:
                _clear(states, nodes)
                self.next_state += count
            if not reader.spend(count, self.tile_data.at):
                return reader.error_code

            magnitude_bits = quantisation.band(resolution.number, orientation)[0] + resolution.roi_shift
            band = SubbandParameters(
                resolution.style,
                magnitude_bits,
                resolution.max_magnitude_bits if resolution.reversible else _MAX_ZERO_PLANES,
            )
            wanted = resolution.wanted_blocks(orientation) if is_wanted else Rect(0, 0, 0, 0)
            inclusion = TagTreeDecoder(nodes, cells.width, cells.height)
            zero_planes = TagTreeDecoder(nodes[NODES_PER_LEAF * count :], cells.width, cells.height)
            for y in range(cells.height):
                for x in range(cells.width):
                    state = states[y * cells.width + x]
                    if state.coding == BlockCoding.NOT_INCLUDED:
                        if inclusion.value(bits, x, y, precinct.layer + 1) > precinct.layer:
                            continue
                        state.include(band, zero_planes.value(bits, x, y, _MAX_ZERO_PLANES))
                    elif not bits.bit():
                        continue
                    block = wanted.index_of(cells.x0 + x, cells.y0 + y)
                    if error_code := self._read_lengths(
                        bits, state, band, first_block + block if block >= 0 else -1
                    ):
                        return error_code
            first_state += count
            first_block += wanted.width * wanted.height
        return 0

    def _read_lengths(
        self, bits: PacketHeaderBitReader, state: BlockState, band: SubbandParameters, block: int
    ) -> int:
        """Read a code-block's lengths, and add its contributions if it is wanted.

        Return an error code, or 0.
        """
        total = state.read_passes(bits)
        if total == 0:
            return int(Jpeg2000Error.PACKET_HEADER)
        while state.passes < total:
            first, is_first = int(state.passes), state.coding == BlockCoding.UNDECIDED
            length = state.read_length(bits, band.style, total)
            if length < 0:
                return int(Jpeg2000Error.PACKET_HEADER)
            if bits.position > len(bits.data):
                return int(Jpeg2000Error.PACKET_LENGTH)
            if block >= 0:
                contribution = Contribution(block, self.body_size, length, 0, 0, 0, 0)
                code = state.fill_contribution(contribution, band, first, is_first)
                if code > 0:
                    return code
                if code == 0:
                    self.tables.contributions[self.allocator.take(Section.CONTRIBUTIONS, 1)] = contribution
            self.body_size += length
        return 0


@ib.function
def _clear(states: ib.Array, nodes: ib.Array) -> None:
    for index in range(len(states)):
        states[index] = BlockState()
    for node in range(len(nodes)):
        nodes[node] = 0
