"""Takes over a template's marker segments, and adds those that depend on what was coded (annex A)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import (
    LAST_BARE,
    Header,
    Marker,
    after_marker,
    index_size,
)
from inbounds.image.codecs.jpeg2000.codestream.parameters import HAS_PRECINCTS
from inbounds.image.codecs.jpeg2000.codestream.siz import RSIZ_HT
from inbounds.image.codecs.jpeg2000.encoder.codestream.byte_writer import Sink
from inbounds.image.codecs.jpeg2000.encoder.codestream.file_layout import Outline
from inbounds.image.codecs.jpeg2000.part1.block_style import CAUSAL, HT
from inbounds.image.core.byte_reader import ByteReader

_OUTDATED = (Marker.POC, Marker.PPM, Marker.PPT, Marker.TLM, Marker.PLM, Marker.PLT)
_OUTDATED += (Marker.CAP, Marker.PRF, Marker.CPF)  # type: ignore[assignment]
_LONGEST_SEGMENT = 0xFFFF

_PART_15 = 1 << 32 - 15
_HETEROGENEOUS, _IRREVERSIBLE = 1 << 11, 1 << 5

_TLM_HEAD, _TLM_ENTRY = 6, 6
_TLM_ENTRIES = (_LONGEST_SEGMENT + 2 - _TLM_HEAD) // _TLM_ENTRY
_TLM_STYLE = 0x60  # An entry has a 16-bit tile number and a 32-bit length.


@ib.function
def write_opening(sink: Sink, template: ByteReader, outline: Outline, is_ht: bool) -> None:
    """SOC and SIZ, and for HTJ2K also CAP (T.814 A.3)."""
    start = sink.position
    sink.append(template.data[outline.codestream.start : outline.main.start])
    if is_ht:
        bits = outline.magnitude_bits
        bound = max(bits - 8, 0) if bits < 28 else 19 + (bits - 24) // 4
        sink.patch(start + 6, RSIZ_HT, 2)
        sink.put(Marker.CAP << 16 | 8, 4)
        sink.put(_PART_15, 4)
        sink.put(
            _HETEROGENEOUS * outline.is_heterogeneous | _IRREVERSIBLE * outline.is_irreversible | bound, 2
        )


@ib.function
def copy_header(
    sink: Sink, template: ByteReader, header: Header, components: int, is_ht: bool, layers: int
) -> None:
    """Without what only describes the template's own packets."""
    at = header.start
    while at < header.end:
        marker, after, start = template.u16(at), after_marker(template, at), sink.position
        if marker > LAST_BARE and marker not in _OUTDATED:
            sink.append(template.data[at:after])
        if marker == Marker.COD:
            sink.patch(start + 4, template.u8(at + 4) & HAS_PRECINCTS)
            sink.patch(start + 6, layers, 2)
        if is_ht and marker in (Marker.COD, Marker.COC):
            style = 12 if marker == Marker.COD else 8 + index_size(components)
            sink.patch(start + style, template.u8(at + style) & CAUSAL | HT)
        at = after


@ib.function
def reserve_tlm(sink: Sink, tiles: int) -> None:
    for first in range(0, tiles, _TLM_ENTRIES):
        size = _TLM_ENTRY * min(tiles - first, _TLM_ENTRIES)
        sink.put(
            Marker.TLM << 32 | _TLM_HEAD - 2 + size << 16 | first // _TLM_ENTRIES << 8 | _TLM_STYLE, _TLM_HEAD
        )
        sink.position += size


@ib.function
def fill_tlm(sink: Sink, start: int, tile: int, length: int) -> None:
    sink.patch(
        start + _TLM_HEAD * (tile // _TLM_ENTRIES + 1) + _TLM_ENTRY * tile, tile << 32 | length, _TLM_ENTRY
    )


@ib.struct
class PacketLengths:
    """Writes the PLT markers of a tile-part."""

    start: int = 0
    """Of the open marker, or 0."""
    markers: int = 0

    def add(self, sink: Sink, length: int) -> None:
        size = (length.bit_length() + 6) // 7
        if not self.start or sink.position + size - self.start - 2 > _LONGEST_SEGMENT:
            self.start = sink.position
            sink.put(Marker.PLT << 24 | self.markers % 256, 5)
            self.markers += 1
        for k in reversed(range(size)):
            sink.put(length >> 7 * k & 0x7F | (0x80 if k else 0))
        sink.patch(self.start + 2, sink.position - self.start - 2, 2)
