"""Writes each file's skeleton: the boxes of its template, and one tile-part for each tile."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.image.codecs.jpeg2000.codestream.boxes import COLR, FTYP, JP2_BRAND, JP2C, JP2H
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.progression import ProgressionVolume
from inbounds.image.codecs.jpeg2000.codestream.tile_data import TileRecord
from inbounds.image.codecs.jpeg2000.encoder.codestream import headers
from inbounds.image.codecs.jpeg2000.encoder.codestream.assembly import FileSkeletons, SpliceList
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import ByteWriter
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import FileLayout
from inbounds.image.codecs.jpeg2000.encoder.codestream.packets import CodedBlocks, write_packet
from inbounds.image.core.byte_reader import ByteReader

_JPH = int.from_bytes(b"jph ")
_LAST_JP2_METHOD = 2


@ib.struct
class ChunkContents:
    """The tables and coded blocks from which the files of a chunk are written."""

    file_layouts: ib.Array
    tiles: ib.Array
    parts: ib.Array
    precincts: ib.Array
    grids: ib.Array
    blocks: CodedBlocks
    layers: int
    is_ht: bool
    adds_tlm: bool
    adds_plt: bool
    """Whether to write TLM and PLT markers even if the template has none."""


# A higher level takes several times as long to compile, and gains little.
@ib.kernel(checks="in_place", opt_level=1)
def write_skeletons(
    skeletons: FileSkeletons, sizes: ib.Array, contents: ChunkContents, templates: ib.Ragged
) -> None:
    """Write one skeleton per thread, and store the size of the whole file in `sizes`."""
    index = ib.global_id()
    data, splices = skeletons.buffers_of(index)
    writer, splice_list, template = ByteWriter(data), SpliceList(splices), ByteReader(templates[index])
    file_layout = contents.file_layouts[index].copy()
    box = file_layout.codestream_box
    if box:
        _copy_leading_boxes(writer, template, box, contents.is_ht)
        writer.position += 8
    _write_codestream(writer, splice_list, template, file_layout, contents)
    if box:
        writer.patch(box, writer.position + splice_list.size - box << 32 | JP2C, 8)
        writer.append(template.data[file_layout.codestream.end :])
    skeletons.counts[index, 0], skeletons.counts[index, 1] = writer.position, splice_list.count
    sizes[index] = writer.position + splice_list.size


@ib.function
def _copy_leading_boxes(writer: ByteWriter, template: ByteReader, end: int, is_ht: bool) -> None:
    """Copy the boxes before the codestream to the same offsets, walking them as the parser did."""
    writer.append(template.data[:end])
    at, was_jp2 = ib.i64(0), False
    while at < end:
        length, kind, header = template.u32(at), template.u32(at + 4), 8
        if length == 1:
            length, header = big_endian(template.data, at + 8, 8), 16
        if is_ht and kind == FTYP:  # A reader that knows only JP2 must not take the file for JP2.
            was_jp2 = length >= header + 4 and template.u32(at + header) == JP2_BRAND
            for field in range(header, length - 3, 4):
                if field == header or template.u32(at + field) == JP2_BRAND:
                    writer.patch(at + field, _JPH, 4)
        if was_jp2 and kind == COLR and length > header + 1:  # Unlike JP2, JPH goes by the precedence.
            writer.patch(at + header + 1, 0 if template.u8(at + header) <= _LAST_JP2_METHOD else 0xFF)
        if kind == JP2H and at + length > end:  # The box overlaps the codestream, which may now be shorter.
            writer.patch(at + (0 if header == 8 else 8), end - at, header // 2)
        at += header if kind == JP2H else length


@ib.function
def _write_codestream(
    writer: ByteWriter,
    splice_list: SpliceList,
    template: ByteReader,
    file_layout: FileLayout,
    contents: ChunkContents,
) -> None:
    has_tlm = file_layout.has_tlm or contents.adds_tlm
    headers.write_soc_siz_cap(writer, template, file_layout, contents.is_ht)
    headers.copy_header(
        writer, template, file_layout.main, file_layout.components, contents.is_ht, contents.layers
    )
    tlm = writer.position
    headers.reserve_tlm(writer, file_layout.tiles if has_tlm else 0)
    for number in range(file_layout.tiles):
        tile = contents.tiles[file_layout.first_tile + number]
        start = writer.position
        earlier = splice_list.size
        writer.position += SOT_SIZE
        link = int(tile.first_part)
        while link >= 0:
            part = contents.parts[file_layout.first_part + link]
            headers.copy_header(
                writer, template, part.header, file_layout.components, contents.is_ht, contents.layers
            )
            link = part.next
        for turn in range(0 if file_layout.has_plt or contents.adds_plt else 1, 2):
            _write_packets(writer, splice_list, tile, contents, only_lengths=turn == 0)
        length = writer.position - start + splice_list.size - earlier
        writer.patch(start, J2kMarker.SOT << 32 | SOT_SIZE - 2 << 16 | number, 6)
        writer.patch(start + 6, length << 16 | 1, 6)  # The tile-part is number 0 of 1.
        if has_tlm:
            headers.fill_tlm(writer, tlm, number, length)
    writer.put(J2kMarker.EOC, 2)


@ib.function
def _write_packets(
    writer: ByteWriter, splice_list: SpliceList, tile: TileRecord, contents: ChunkContents, only_lengths: bool
) -> None:
    precincts = contents.precincts[tile.first_precinct :][: tile.precincts]
    volume, lengths = ProgressionVolume(0, 0, 0, 0, 0, tile.progression), headers.PltWriter()
    if not only_lengths:
        writer.put(J2kMarker.SOD, 2)
    first: int = 0
    while first < len(precincts):
        end = volume.end_of_run(precincts, first)
        for layer in range(contents.layers):
            for grids in contents.grids[tile.first_precinct :][first:end]:
                packet = ByteWriter(writer.out[: 0 if only_lengths else len(writer.out)], writer.position)
                count, size = splice_list.count, splice_list.size
                write_packet(packet, splice_list, contents.blocks, grids, layer)
                if only_lengths:
                    lengths.add(writer, packet.position - writer.position + splice_list.size - size)
                    splice_list.count, splice_list.size = count, size
                else:
                    writer.position = packet.position
        first = end
