"""The second pass, over the files of a chunk that passed the survey: writes the tables."""

import inbounds as ib
from inbounds.image.jpeg2000.codestream.layout import Layout
from inbounds.image.jpeg2000.codestream.ledger import Ledger, Tables
from inbounds.image.jpeg2000.codestream.markers import SOT_SIZE, Header, Marker, TilePart
from inbounds.image.jpeg2000.codestream.packets import PacketReader
from inbounds.image.jpeg2000.codestream.precincts import Tile
from inbounds.image.jpeg2000.codestream.source import Source
from inbounds.image.jpeg2000.codestream.styles import tile_style
from inbounds.image.jpeg2000.problems import Problem
from inbounds.image.jpeg2000.tables import Need
from inbounds.kernels import heap_sort


@ib.kernel
def plan(
    tables: Tables,
    summaries: ib.Array,
    counters: ib.Array,
    members: ib.Array,
    data: ib.Array,
    strip_width: int,
    strip_height: int,
) -> None:
    """File `i` of the chunk is `members[i]` of the batch; `counters[i]` are the first of its places."""
    image = ib.global_id()
    summary, ledger = summaries[members[image]], Ledger(counters[image])
    siz, start = summary.siz.copy(), ledger.next(Need.BYTES)
    source = Source(data[start : start + summary.container.end])
    layout = Layout(tables, ledger, siz, summary.picture.copy(), strip_width, strip_height)
    packets = PacketReader(tables, ledger, image, start, siz.components)
    tiles = tables.tiles[ledger.next(Need.TILES) :][: siz.tiles_across * siz.tiles_down]

    main, header = Header(siz.components), Header(siz.components)
    main.read(source, siz.end, Marker.SOT)
    part = TilePart(end=main.end)
    while not source.problem and part.read(source, part.end, len(tiles)):
        header.read(source, part.start + SOT_SIZE, Marker.SOD)
        if part.number == 0:
            style, first = tile_style(source, main, header), ledger.next(Need.PRECINCTS)
            layout.add_tile(source, main, header, style, part.tile)
            tiles[part.tile] = Tile(style, first, ledger.next(Need.PRECINCTS))
            heap_sort(tables.precincts[first : ledger.next(Need.PRECINCTS)])
        packets.read_tile_part(source, part, header.end + 2, tiles[part.tile])
    for tile in tiles:
        if not source.problem and tile.next_precinct < tile.end_precinct:
            source.fail(Problem.PACKET_MISSING, part.end)
    summary.problem, summary.offset = source.problem, source.offset
