"""The second pass over a chunk's files, which reads the packet headers and writes the descriptor tables."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg2000.codestream.layout import TileLayout
from inbounds.image.codecs.jpeg2000.codestream.markers import CodestreamHeader, J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.packets import PacketReader
from inbounds.image.codecs.jpeg2000.codestream.parameters import TileParameters
from inbounds.image.codecs.jpeg2000.codestream.progression import read_packets
from inbounds.image.codecs.jpeg2000.codestream.siz import Siz
from inbounds.image.codecs.jpeg2000.codestream.tile_data import TileData, TileRecord
from inbounds.image.codecs.jpeg2000.codestream.tile_parts import TilePart, report_missing_packets
from inbounds.image.codecs.jpeg2000.descriptors import (
    GATHERED,
    Jpeg2000ChunkTables,
    PacketTotal,
    Section,
    power_of_two,
)
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.ht.cleanup_vlc import pair_words
from inbounds.image.codecs.jpeg2000.part1.block_style import TRUNCATED, plane_count, scratch_words
from inbounds.image.core.allocator import Allocator
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.geometry import Rect
from inbounds.image.io.sparse import Pages

_ROUND_BYTES, _STATE_BYTES = 1 << 17, 32
"""Planning a chunk again costs as much as reading `_ROUND_BYTES`, plus `_STATE_BYTES` per code-block."""
_REMOTE_ROUND_BYTES = 1 << 21  # A network carries about this much in the time of one round trip.


# A higher level takes ten times as long to compile, and gains little.
@ib.kernel(checks="in_place", opt_level=1)
def plan(
    tables: Jpeg2000ChunkTables,
    header_infos: ib.Array,
    counters: ib.Array,
    members: ib.Array,
    files: ib.Ragged,
    pages: ib.Array,
    listed_parts: ib.Array,
    options_record: ib.Array,
    is_partial: ib.Const,
) -> None:
    """Plan one file per thread.

    File `i` of the chunk is `members[i]` of the batch, and `counters[i]` holds its first index in each
    section. `pages` has the page states of the sparse files, and `listed_parts` the offsets of their
    tile-parts, where their `HeaderInfo` says.
    """
    image = ib.global_id()
    info = header_infos[members[image]]
    allocator = Allocator(counters[image])
    options = options_record[0].copy()
    siz, main = info.siz.copy(), info.main.copy()
    reader = ByteReader(files[image][: info.container.codestream.end], is_partial=is_partial)
    reader.allow_steps(options.max_code_blocks)
    first_block, is_gathered = allocator.next(Section.BLOCKS), info.variants & GATHERED != 0

    own_pages = Pages(pages[info.first_page : info.end_page])

    room = tables.joined_markers[allocator.next(Section.JOINED_MARKERS) :]
    middle = main.join(reader, ib.i64(J2kMarker.PPM if main.is_packed else J2kMarker.PLM), room, 0)
    end = main.join(reader, J2kMarker.POC, room, middle)
    for_parts, main_poc_entries, room = room[:middle], room[middle:end], room[end:]
    tiles = tables.tiles[allocator.next(Section.TILES) :][: info.tiles.width * info.tiles.height]
    parts = tables.tile_parts[allocator.next(Section.TILE_PARTS) :]
    listed = listed_parts[info.first_listed : info.end_listed]
    _link_tile_parts(reader, main, siz, info.tiles.copy(), listed, tiles, parts, for_parts)

    layout = TileLayout(tables, allocator, siz, info.selection.copy(), options, info.reads_all_packets, image)
    for index in range(len(tiles)):
        if reader.error_code:
            break
        tile = tiles[index]
        is_misnumbered = tile.first_misnumbered >= 0
        if is_misnumbered and (tile.parts < tile.stated_parts or tile.numbering_error == 0):
            _drop_tile_parts(reader, parts, tile)
        reads_all = info.reads_all_packets or (is_misnumbered and not is_partial)
        parameters = TileParameters(
            main, parts[tile.first_part].header.copy() if tile.parts else CodestreamHeader(), siz.components
        )
        style = parameters.of_tile(reader)
        if layout.add_tile(reader, parameters, style, siz.tile_number(info.tiles, index)):
            tile_data = TileData(
                reader,
                main,
                parts,
                tile.first_part,
                for_parts,
                room,
                info.skips_packets and not (reads_all or info.distrusts_lengths),
                own_pages,
            )
            uses_lengths = tile_data.has_lengths
            round_bytes = _REMOTE_ROUND_BYTES if info.is_remote else _ROUND_BYTES
            reads_ahead = tile_data.size < layout.precincts * style.layers * (
                round_bytes + _STATE_BYTES * len(tables.states)
            )
            likely_needed = tile_data.size >> min(2 * info.selection.reduce, 62)
            packets = PacketReader(
                tables,
                allocator,
                tile_data,
                siz.components,
                style.has_sop,
                style.has_eph,
                is_gathered,
                allocator.next(Section.STATES),
                reads_ahead,
                info.is_remote,
                likely_needed if info.is_remote and likely_needed < 2 * round_bytes else 0,
            )
            precincts = tables.precincts[allocator.next(Section.PRECINCTS) :][: layout.precincts]
            if options.to_rewrite:
                allocator.take(Section.RESOLUTIONS, layout.resolutions)
                tile.first_precinct = allocator.take(Section.PRECINCTS, layout.precincts)
                tile.precincts, tile.progression = layout.precincts, style.progression
            poc_entries = tile_data.poc_entries if len(tile_data.poc_entries) else main_poc_entries
            is_whole = read_packets(reader, packets, precincts, style, poc_entries, options.layers, reads_all)
            awaits_pages = packets.tile_data.awaits_pages
            if uses_lengths and (reader.error_code or not (is_whole or awaits_pages)):
                info.distrusts_lengths = True
                ib.atomic_add(tables.packet_totals, PacketTotal.UNFINISHED_TILES, 1)
                return
            if awaits_pages:
                ib.atomic_add(tables.packet_totals, PacketTotal.UNFINISHED_TILES, 1)
            elif reads_all and not is_whole:
                report_missing_packets(reader, Jpeg2000Error.PACKET_MISSING, packets.tile_data.end)
    if not reader.error_code:
        _finish_blocks(tables, allocator, first_block, is_gathered)
    info.error_code, info.offset = reader.error_code, reader.offset


@ib.function
def _link_tile_parts(
    reader: ByteReader,
    main: CodestreamHeader,
    siz: Siz,
    visited: Rect,
    listed: ib.Array,
    tiles: ib.Array,
    parts: ib.Array,
    for_parts: ib.Array,
) -> None:
    """`for_parts` has the contents of the PPM or PLM markers: for each tile-part, a size and its bytes."""
    for index in range(len(tiles)):
        tiles[index] = TileRecord()
    part, count = TilePart(CodestreamHeader(), main.end), ib.i64(0)
    across = siz.tiles_across
    while not reader.error_code and part.advance(reader, listed, across * siz.tiles_down, siz.components):
        if main.is_packed:
            start = part.packed_end + 4
            end = start + (big_endian(for_parts, start - 4, 4) if start <= len(for_parts) else 0)
            if end > len(for_parts):
                reader.fail_unless_partial(Jpeg2000Error.PPM, part.start)
                start, end = min(start, len(for_parts)), len(for_parts)
            part.packed_start, part.packed_end = start, end
        elif part.packed_end < len(for_parts):
            part.packed_start = part.packed_end + 1
            part.packed_end = min(part.packed_start + for_parts[part.packed_end], len(for_parts))
        else:
            part.packed_start = part.packed_end
        tile = tiles[visited.index_of(part.tile % across, part.tile // across)]
        if part.number != tile.parts and tile.first_misnumbered < 0:
            tile.first_misnumbered = count
        tile.numbering_error += part.number - tile.parts
        if tile.parts:
            parts[tile.last_part].next = count
        else:
            tile.first_part = count
        tile.last_part, tile.stated_parts = count, max(tile.stated_parts, part.count)
        tile.parts += 1
        parts[count] = part
        count += 1


@ib.function
def _drop_tile_parts(reader: ByteReader, parts: ib.Array, tile: TileRecord) -> None:
    """Empty a tile's parts from the first that is missing or out of order, since they cannot be read."""
    link = int(tile.first_misnumbered)
    reader.fail_unless_partial(
        Jpeg2000Error.PACKET_MISSING if tile.numbering_error else Jpeg2000Error.SOT, parts[link].start
    )
    while link >= 0:
        parts[link].end = parts[link].body
        link = parts[link].next


@ib.function
def _finish_blocks(tables: Jpeg2000ChunkTables, allocator: Allocator, first: int, is_gathered: bool) -> None:
    """Give the file's code-blocks their steps, bytes and scratch words, once their passes are known."""
    blocks = tables.blocks[first : allocator.next(Section.BLOCKS)]
    contribution_lists = tables.contribution_lists[first:][: len(blocks)]
    start = allocator.next(Section.BYTES)
    if is_gathered:
        size: int = 0
        for block_list in contribution_lists:
            size += block_list.size
        start = ib.atomic_add(tables.packet_totals, PacketTotal.GATHERED_BYTES, size)
    refined, part_1 = ib.i64(0), ib.i64(0)
    for index in range(len(blocks)):
        block = blocks[index]
        width, height = block.samples.width, block.samples.height
        block.start = start if is_gathered else start + block.start
        start += contribution_lists[index].size if is_gathered else 0
        block.half_step *= power_of_two(block.bit_plane)
        if block.length:
            block.scratch = allocator.take(Section.PAIRS, pair_words(width, height))
            if block.refinement_length == 0 or block.bit_plane == 0:
                block.passes = 1
            refined += block.passes > 1
        elif block.passes:
            block.scratch = allocator.take(
                Section.PLANES, scratch_words(width, height, plane_count(block.passes))
            )
            block.style = block.style | TRUNCATED if block.bit_plane else block.style & ~TRUNCATED
            part_1 += 1
    if refined or part_1:
        ib.atomic_add(tables.packet_totals, PacketTotal.REFINED_BLOCKS, refined)
        ib.atomic_add(tables.packet_totals, PacketTotal.PART_1_BLOCKS, part_1)
