"""Copies a template's marker segments, and adds those that depend on the coded data (annex A)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import (
    LAST_BARE,
    CodestreamHeader,
    J2kMarker,
    after_marker,
    index_size,
)
from inbounds.image.codecs.jpeg2000.codestream.parameters import HAS_PRECINCTS
from inbounds.image.codecs.jpeg2000.codestream.siz import RSIZ_HT
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import ByteWriter
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import FileLayout
from inbounds.image.codecs.jpeg2000.part1.block_style import CAUSAL, HT
from inbounds.image.core.byte_reader import ByteReader

_REGENERATED = (J2kMarker.POC, J2kMarker.PPM, J2kMarker.PPT, J2kMarker.TLM, J2kMarker.PLM, J2kMarker.PLT)
_REGENERATED += (J2kMarker.CAP, J2kMarker.PRF, J2kMarker.CPF)  # type: ignore[assignment]
_MAX_SEGMENT_LENGTH = 0xFFFF

_PART_15 = 1 << 32 - 15
_HETEROGENEOUS, _IRREVERSIBLE = 1 << 11, 1 << 5

_TLM_HEAD, _TLM_ENTRY = 6, 6
_TLM_ENTRIES = (_MAX_SEGMENT_LENGTH + 2 - _TLM_HEAD) // _TLM_ENTRY
_TLM_STYLE = 0x60  # An entry has a 16-bit tile number and a 32-bit length.


@ib.function
def write_soc_siz_cap(writer: ByteWriter, template: ByteReader, file_layout: FileLayout, is_ht: bool) -> None:
    """Write SOC and SIZ, and for HTJ2K also CAP (T.814 A.3)."""
    start = writer.position
    writer.append(template.data[file_layout.codestream.start : file_layout.main.start])
    if is_ht:
        bits = file_layout.magnitude_bits
        bound = max(bits - 8, 0) if bits < 28 else 19 + (bits - 24) // 4
        writer.patch(start + 6, RSIZ_HT, 2)
        writer.put(J2kMarker.CAP << 16 | 8, 4)
        writer.put(_PART_15, 4)
        writer.put(
            _HETEROGENEOUS * file_layout.is_heterogeneous
            | _IRREVERSIBLE * file_layout.is_irreversible
            | bound,
            2,
        )


@ib.function
def copy_header(
    writer: ByteWriter,
    template: ByteReader,
    header: CodestreamHeader,
    components: int,
    is_ht: bool,
    layers: int,
) -> None:
    """Copy a header's segments, except those that describe only the template's own packets."""
    at = header.start
    while at < header.end:
        marker, after, start = template.u16(at), after_marker(template, at), writer.position
        if marker > LAST_BARE and marker not in _REGENERATED:
            writer.append(template.data[at:after])
        if marker == J2kMarker.COD:
            writer.patch(start + 4, template.u8(at + 4) & HAS_PRECINCTS)
            writer.patch(start + 6, layers, 2)
        if is_ht and marker in (J2kMarker.COD, J2kMarker.COC):
            style = 12 if marker == J2kMarker.COD else 8 + index_size(components)
            writer.patch(start + style, template.u8(at + style) & CAUSAL | HT)
        at = after


@ib.function
def reserve_tlm(writer: ByteWriter, tiles: int) -> None:
    for first in range(0, tiles, _TLM_ENTRIES):
        size = _TLM_ENTRY * min(tiles - first, _TLM_ENTRIES)
        writer.put(
            J2kMarker.TLM << 32 | _TLM_HEAD - 2 + size << 16 | first // _TLM_ENTRIES << 8 | _TLM_STYLE,
            _TLM_HEAD,
        )
        writer.position += size


@ib.function
def fill_tlm(writer: ByteWriter, start: int, tile: int, length: int) -> None:
    writer.patch(
        start + _TLM_HEAD * (tile // _TLM_ENTRIES + 1) + _TLM_ENTRY * tile, tile << 32 | length, _TLM_ENTRY
    )


@ib.struct
class PltWriter:
    """Writes the PLT markers of a tile-part."""

    start: int = 0
    """The offset of the PLT marker that is being written, or 0."""
    markers: int = 0

    def add(self, writer: ByteWriter, length: int) -> None:
        size = (length.bit_length() + 6) // 7
        if not self.start or writer.position + size - self.start - 2 > _MAX_SEGMENT_LENGTH:
            self.start = writer.position
            writer.put(J2kMarker.PLT << 24 | self.markers % 256, 5)
            self.markers += 1
        for k in reversed(range(size)):
            writer.put(length >> 7 * k & 0x7F | (0x80 if k else 0))
        writer.patch(self.start + 2, writer.position - self.start - 2, 2)
