"""Drafts whole files: the boxes of their templates, and one tile-part for each tile."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.boxes import COLR, FTYP, JP2_BRAND, JP2C, JP2H
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, Marker
from inbounds.image.codecs.jpeg2000.codestream.progression import Volume
from inbounds.image.codecs.jpeg2000.codestream.tile_data import Tile
from inbounds.image.codecs.jpeg2000.encoder.codestream import headers
from inbounds.image.codecs.jpeg2000.encoder.codestream.assembly import Bodies, Drafts
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import Sink
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import Outline
from inbounds.image.codecs.jpeg2000.encoder.codestream.packets import Blocks, write_packet
from inbounds.image.core.byte_reader import ByteReader, big_endian

_JPH = int.from_bytes(b"jph ")
_LAST_JP2_METHOD = 2


@ib.struct
class Contents:
    """What all files of a chunk are made of."""

    outlines: ib.Array
    tiles: ib.Array
    parts: ib.Array
    precincts: ib.Array
    grids: ib.Array
    blocks: Blocks
    layers: int
    is_ht: bool
    adds_tlm: bool
    adds_plt: bool
    """Even if the template has none."""


@ib.kernel(checks="in_place", opt_level=1)  # More takes several times as long to compile, and gains little.
def write_drafts(drafts: Drafts, sizes: ib.Array, contents: Contents, templates: ib.Ragged) -> None:
    """`sizes` are those of the whole files."""
    index = ib.global_id()
    data, splices = drafts.room(index)
    sink, bodies, template = Sink(data), Bodies(splices), ByteReader(templates[index])
    outline = contents.outlines[index].copy()
    box = outline.codestream_box
    if box:
        _copy_leading_boxes(sink, template, box, contents.is_ht)
        sink.position += 8
    _write_codestream(sink, bodies, template, outline, contents)
    if box:
        sink.patch(box, sink.position + bodies.size - box << 32 | JP2C, 8)
        sink.append(template.data[outline.codestream.end :])
    drafts.counts[index, 0], drafts.counts[index, 1] = sink.position, bodies.count
    sizes[index] = sink.position + bodies.size


@ib.function
def _copy_leading_boxes(sink: Sink, template: ByteReader, end: int, is_ht: bool) -> None:
    """They keep their places. It steps from box to box as the reader did."""
    sink.append(template.data[:end])
    at, was_jp2 = ib.i64(0), False
    while at < end:
        length, kind, header = template.u32(at), template.u32(at + 4), 8
        if length == 1:
            length, header = big_endian(template.data, at + 8, 8), 16
        if is_ht and kind == FTYP:  # A reader that knows only JP2 must not take it for one.
            was_jp2 = length >= header + 4 and template.u32(at + header) == JP2_BRAND
            for field in range(header, length - 3, 4):
                if field == header or template.u32(at + field) == JP2_BRAND:
                    sink.patch(at + field, _JPH, 4)
        if was_jp2 and kind == COLR and length > header + 1:  # Unlike JP2, JPH goes by the precedence.
            sink.patch(at + header + 1, 0 if template.u8(at + header) <= _LAST_JP2_METHOD else 0xFF)
        if kind == JP2H and at + length > end:  # It claims some of the codestream, which may now be shorter.
            sink.patch(at + (0 if header == 8 else 8), end - at, header // 2)
        at += header if kind == JP2H else length


@ib.function
def _write_codestream(
    sink: Sink, bodies: Bodies, template: ByteReader, outline: Outline, contents: Contents
) -> None:
    has_tlm = outline.has_tlm or contents.adds_tlm
    headers.write_opening(sink, template, outline, contents.is_ht)
    headers.copy_header(sink, template, outline.main, outline.components, contents.is_ht, contents.layers)
    tlm = sink.position
    headers.reserve_tlm(sink, outline.tiles if has_tlm else 0)
    for number in range(outline.tiles):
        tile, start, earlier = contents.tiles[outline.first_tile + number], sink.position, bodies.size
        sink.position += SOT_SIZE
        link = int(tile.first_part)
        while link >= 0:
            part = contents.parts[outline.first_part + link]
            headers.copy_header(
                sink, template, part.header, outline.components, contents.is_ht, contents.layers
            )
            link = part.next
        for turn in range(0 if outline.has_plt or contents.adds_plt else 1, 2):
            _write_packets(sink, bodies, tile, contents, only_lengths=turn == 0)
        length = sink.position - start + bodies.size - earlier
        sink.patch(start, Marker.SOT << 32 | SOT_SIZE - 2 << 16 | number, 6)
        sink.patch(start + 6, length << 16 | 1, 6)  # Tile-part 0 of 1.
        if has_tlm:
            headers.fill_tlm(sink, tlm, number, length)
    sink.put(Marker.EOC, 2)


@ib.function
def _write_packets(sink: Sink, bodies: Bodies, tile: Tile, contents: Contents, only_lengths: bool) -> None:
    precincts = contents.precincts[tile.first_precinct :][: tile.precincts]
    volume, lengths = Volume(0, 0, 0, 0, 0, tile.progression), headers.PacketLengths()
    if not only_lengths:
        sink.put(Marker.SOD, 2)
    first: int = 0
    while first < len(precincts):
        end = volume.end_of_run(precincts, first)
        for layer in range(contents.layers):
            for grids in contents.grids[tile.first_precinct :][first:end]:
                packet = Sink(sink.out[: 0 if only_lengths else len(sink.out)], sink.position)
                count, size = bodies.count, bodies.size
                write_packet(packet, bodies, contents.blocks, grids, layer)
                if only_lengths:
                    lengths.add(sink, packet.position - sink.position + bodies.size - size)
                    bodies.count, bodies.size = count, size
                else:
                    sink.position = packet.position
        first = end
