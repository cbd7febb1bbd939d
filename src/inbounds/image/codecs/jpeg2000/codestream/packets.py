"""Packets: a header, and a body with bytes for the code-blocks of one precinct (B.9 and B.10)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.block_data import Piece, accept
from inbounds.image.codecs.jpeg2000.codestream.block_state import Band, BlockState, Coder
from inbounds.image.codecs.jpeg2000.codestream.header_bits import NODES_PER_LEAF, HeaderBits, TagTree
from inbounds.image.codecs.jpeg2000.codestream.markers import Marker
from inbounds.image.codecs.jpeg2000.codestream.parameters import Quantisation
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct
from inbounds.image.codecs.jpeg2000.codestream.tile_data import Cursor
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import SOP_SIZE
from inbounds.image.codecs.jpeg2000.descriptors import Section, Tables
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader, big_endian
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect

NODES_PER_STATE = 2 * NODES_PER_LEAF

_LEAST_AHEAD = 1 << 14
_MOST_MISSING = 128  # More bit-planes than any sub-band has.


@ib.struct
class PacketReader:
    """Reads the packets of one tile, and gives their pieces to its wanted code-blocks."""

    tables: Tables
    allocator: Allocator
    cursor: Cursor
    components: int
    has_eph: bool
    keeps_pieces: bool
    """If not, each packet's take the place of the last one's, which are still in the cache."""
    next_state: int
    reads_ahead: bool
    """In a sparse file, the packets are so many that it is quicker to read them than to step between them."""
    body_size: int = 0
    body_end: int = 0
    """Of the last packet that had a body."""
    passed: int = 0
    """The bytes of the packet bodies so far."""
    has_begun: bool = False

    def read(self, reader: ByteReader, precinct: Precinct, is_wanted: bool) -> bool:
        """Read the precinct's next packet. Gives False if no more can be read."""
        cursor, start = self.cursor, self.cursor.at
        size = cursor.next_length() if cursor.has_lengths else -1
        if size >= 0 and not (is_wanted and cursor.is_loaded(start, start + SOP_SIZE, size // 64)):
            cursor.at += size
            return cursor.at <= cursor.end or reader.fail_unless_partial(Jpeg2000Error.PACKET_LENGTH, start)
        ahead = _LEAST_AHEAD + (self.passed if self.reads_ahead else 0)
        if not cursor.is_loaded(start, start + SOP_SIZE, ahead):
            return False
        if start + SOP_SIZE <= cursor.end and reader.u16(start) == Marker.SOP:
            cursor.at += SOP_SIZE

        bits = (
            HeaderBits(cursor.packed, cursor.packed_at)
            if cursor.is_packed
            else HeaderBits(reader.data[: cursor.end], cursor.at)
        )
        first_piece, self.body_size = self.allocator.next(Section.PIECES), 0
        error_code = self._read_header(reader, bits, precinct, is_wanted) if bits.bit() else 0
        after = bits.finish()
        if not (cursor.is_packed or cursor.is_loaded(start, after + 2, ahead + 3 * (after - start))):
            return False
        is_marked = (
            self.has_eph and after + 2 <= len(bits.data) and big_endian(bits.data, after, 2) == Marker.EPH
        )
        if not self.has_begun:  # Some encoders announce EPH markers and write none.
            self.has_eph, self.has_begun = is_marked, True
        after += 2 * self.has_eph
        if after > len(bits.data):
            return cursor.overrun(reader, start)
        if error_code in (Jpeg2000Error.MAGNITUDE, CommonError.EFFORT):
            return reader.fail(error_code, start)
        if error_code or is_marked != self.has_eph:
            return reader.fail_unless_partial(
                error_code if error_code else Jpeg2000Error.PACKET_HEADER, start
            )
        if cursor.is_packed:
            cursor.packed_at = after
        else:
            cursor.at = after

        for index in range(first_piece, self.allocator.next(Section.PIECES)):
            piece = self.tables.pieces[index]
            if piece.start + piece.length > cursor.end - cursor.at:
                break
            if not accept(self.tables, index, cursor.at):
                return reader.fail_unless_partial(Jpeg2000Error.PACKET_HEADER, start)
            if cursor.pages.are_sparse:
                cursor.pages.want(piece.start, piece.start + piece.length)
        if not self.keeps_pieces:
            self.allocator.at_most(Section.PIECES, first_piece)
        cursor.at += self.body_size
        self.passed += self.body_size
        self.body_end = cursor.at if self.body_size else self.body_end
        return cursor.at <= cursor.end or cursor.overrun(reader, start)

    def _read_header(self, reader: ByteReader, bits: HeaderBits, precinct: Precinct, is_wanted: bool) -> int:
        """Gives a problem, or 0."""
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
            if not reader.spend(count, self.cursor.at):
                return reader.error_code

            magnitude_bits = quantisation.band(resolution.number, orientation)[0] + resolution.roi_shift
            band = Band(
                resolution.style, magnitude_bits, resolution.room if resolution.reversible else _MOST_MISSING
            )
            wanted = resolution.wanted_blocks(orientation) if is_wanted else Rect(0, 0, 0, 0)
            inclusion = TagTree(nodes, cells.width, cells.height)
            zero_planes = TagTree(nodes[NODES_PER_LEAF * count :], cells.width, cells.height)
            for y in range(cells.height):
                for x in range(cells.width):
                    state = states[y * cells.width + x]
                    if state.coder == Coder.EXCLUDED:
                        if inclusion.value(bits, x, y, precinct.layer + 1) > precinct.layer:
                            continue
                        state.include(band, zero_planes.value(bits, x, y, _MOST_MISSING))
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

    def _read_lengths(self, bits: HeaderBits, state: BlockState, band: Band, block: int) -> int:
        """Add the pieces that a code-block gets, if it is a wanted one. Gives a problem, or 0."""
        total = state.read_passes(bits)
        if total == 0:
            return int(Jpeg2000Error.PACKET_HEADER)
        while state.passes < total:
            first, is_first = int(state.passes), state.coder == Coder.UNDECIDED
            length = state.read_length(bits, band.style, total)
            if length < 0:
                return int(Jpeg2000Error.PACKET_HEADER)
            if bits.position > len(bits.data):
                return int(Jpeg2000Error.PACKET_LENGTH)
            if block >= 0:
                piece = Piece(block, self.body_size, length, 0, 0, 0, 0)
                verdict = state.describe(piece, band, first, is_first)
                if verdict > 0:
                    return verdict
                if verdict == 0:
                    self.tables.pieces[self.allocator.take(Section.PIECES, 1)] = piece
            self.body_size += length
        return 0


@ib.function
def _clear(states: ib.Array, nodes: ib.Array) -> None:
    for index in range(len(states)):
        states[index] = BlockState()
    for node in range(len(nodes)):
        nodes[node] = 0
