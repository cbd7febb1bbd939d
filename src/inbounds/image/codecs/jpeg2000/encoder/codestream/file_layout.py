"""Finds what the writer needs to know about each file, and which code-blocks each precinct has."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.boxes import ByteSpan
from inbounds.image.codecs.jpeg2000.codestream.markers import CodestreamHeader, J2kMarker, after_marker
from inbounds.image.codecs.jpeg2000.codestream.packets import NODES_PER_STATE
from inbounds.image.codecs.jpeg2000.codestream.precincts import Precinct, Resolution
from inbounds.image.codecs.jpeg2000.codestream.progression import ProgressionVolume
from inbounds.image.codecs.jpeg2000.descriptors import IRREVERSIBLE, Jpeg2000ChunkTables, Section
from inbounds.image.core.byte_reader import ByteReader


@ib.struct
class FileLayout(Record):
    """Describes a file to write. Its *template* is the file whose boxes and headers it copies."""

    codestream: ByteSpan
    codestream_box: int
    """The offset of the codestream box, or 0 if there is none."""
    main: CodestreamHeader
    components: int
    first_tile: int
    tiles: int
    first_part: int
    is_irreversible: bool
    magnitude_bits: int = 0
    has_tlm: bool = False
    has_plt: bool = False
    is_heterogeneous: bool = False
    """Whether some tile has coding parameters of its own."""

    def note(self, reader: ByteReader, header: CodestreamHeader, is_main: bool) -> None:
        at = header.start
        while at < header.end:
            marker = reader.u16(at)
            self.has_tlm |= marker == J2kMarker.TLM
            self.has_plt |= marker in (J2kMarker.PLT, J2kMarker.PLM)
            self.is_heterogeneous |= not is_main and marker in (
                J2kMarker.COD,
                J2kMarker.COC,
                J2kMarker.QCD,
                J2kMarker.QCC,
            )
            at = after_marker(reader, at)


@ib.struct
class PrecinctBlocks(Record):
    """The code-blocks that a precinct has in one sub-band."""

    first_block: int = 0
    stride: ib.i32 = 0
    width: ib.i32 = 0
    height: ib.i32 = 0
    first_node: int = 0

    def block(self, x: int, y: int) -> int:
        return int(self.first_block + y * self.stride + x)


@ib.kernel(checks="in_place", opt_level=1)
def find_file_layouts(
    file_layouts: ib.Array,
    grids: ib.Array,
    tables: Jpeg2000ChunkTables,
    header_infos: ib.Array,
    starts: ib.Array,
    section_sizes: ib.Array,
    templates: ib.Ragged,
) -> None:
    """Describe one file per thread, and sort each tile's precincts into the order of their packets.

    `grids` has a row for each precinct.
    """
    index = ib.global_id()
    info = header_infos[index]
    first = starts[index]
    count = section_sizes[index]
    reader = ByteReader(templates[index])
    own = FileLayout(
        info.container.codestream.copy(),
        info.container.codestream_box,
        info.main.copy(),
        info.siz.components,
        first[Section.TILES],
        count[Section.TILES],
        first[Section.TILE_PARTS],
        info.variants & IRREVERSIBLE != 0,
    )
    for k in range(-1, count[Section.TILE_PARTS]):
        own.note(
            reader, own.main.copy() if k < 0 else tables.tile_parts[own.first_part + k].header.copy(), k < 0
        )
    for block in tables.blocks[first[Section.BLOCKS] :][: count[Section.BLOCKS]]:
        own.magnitude_bits = max(own.magnitude_bits, block.magnitude_bits)
    file_layouts[index] = own

    node = NODES_PER_STATE * first[Section.BLOCKS]
    for tile in tables.tiles[own.first_tile :][: own.tiles]:
        precincts = tables.precincts[tile.first_precinct :][: tile.precincts]
        ProgressionVolume(0, 0, 0, 0, 0, tile.progression).sort(precincts)
        for k in range(len(precincts)):
            resolution = tables.resolutions[precincts[k].resolution]
            node = _find_grids(grids[tile.first_precinct + k], precincts[k], resolution, node)


@ib.function
def _find_grids(grids: ib.Array, precinct: Precinct, resolution: Resolution, node: int) -> int:
    """Describe a precinct's code-blocks in each orientation. Return the next free tag tree node."""
    first_block = resolution.first_block
    for orientation in range(*resolution.orientations):
        area = resolution.band_precincts.cell(resolution.band(orientation), precinct.column, precinct.row)
        cells, band = resolution.band_code_blocks.cells(area), resolution.wanted_blocks(orientation)
        first = first_block + band.index_of(cells.x0, cells.y0)
        grids[orientation] = PrecinctBlocks(first, band.width, cells.width, cells.height, node)
        node += NODES_PER_STATE * cells.width * cells.height
        first_block += band.width * band.height
    return node
