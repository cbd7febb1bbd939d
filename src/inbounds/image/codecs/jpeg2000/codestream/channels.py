"""Reads the pclr, cmap and cdef boxes, which map a file's components to its channels (I.5.3)."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg2000.codestream.boxes import Jp2Container, Upsampling
from inbounds.image.codecs.jpeg2000.codestream.markers import CodestreamHeader, after_marker
from inbounds.image.codecs.jpeg2000.codestream.siz import Siz
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.codecs.jpeg2000.limits import MAX_COMPONENTS, MAX_DEPTH
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.photometric import ColorEvidence

YCCK = 13
YCC_SPACES = (3, YCCK, 18, 24)
"""The enumerated colour spaces that are YCbCr. sYCC is 18; the others have its matrix and full range."""
MAX_DEFINED = 256
"""The most channel definitions that are read."""

_SRGB, _COM, _JPH = 16, 0xFF64, int.from_bytes(b"jph ")
_COLOR = 0
_UNDEFINED, _NOT_COLOR = 1 << 16, 2 << 16


@ib.function
def color_evidence(
    reader: ByteReader, container: Jp2Container, siz: Siz, main: CodestreamHeader, is_transformed: bool
) -> int:
    """Return the file's `ColorEvidence`."""
    found, space = ib.i64(ColorEvidence.TRANSFORMED if is_transformed else 0), container.color_space
    if space in YCC_SPACES:
        return int(found | ColorEvidence.DECLARED_YCBCR)
    is_bare = container.codestream.start == 0
    may_be_rgb = space == _SRGB or is_bare or (space < 0 and siz.components == 3)
    if may_be_rgb and siz.components in (3, 4) and not container.palette.end:
        luma, cb, cr = tuple(siz.component(reader, c) for c in range(3))
        is_coarser = cb.dx >= luma.dx and cb.dy >= luma.dy and cb.dx * cb.dy > luma.dx * luma.dy
        # As in OpenJPEG, only halved chroma outranks a box that says RGB.
        if is_coarser and cb.dx == cr.dx and cb.dy == cr.dy and (is_bare or max(cb.dx, cb.dy) == 2):
            found |= ColorEvidence.SUBSAMPLED | (
                ColorEvidence.MARKED_RGB if _was_jpeg(reader, container, main) else 0
            )
    return int(found)


@ib.function
def _was_jpeg(reader: ByteReader, container: Jp2Container, main: CodestreamHeader) -> bool:
    """Return whether `transcode` made the file from a JPEG.

    If so, its colr box is right however it is sampled. Not all such files have our upsampling box, but none
    has the comment that other encoders sign with.
    """
    at = main.start
    while at < main.end and reader.u16(at) != _COM:
        at = after_marker(reader, at)
    return container.upsampling != Upsampling.USUAL or (container.brand == _JPH and at >= main.end)


@ib.struct
class Channel(Record):
    """One channel of the output pixels, and the component or palette column that it shows."""

    component: ib.i32
    column: ib.i32
    """The palette column that the channel shows, or -1 if it shows the component itself."""
    depth: ib.i32
    signed: bool
    across: bool = False
    down: bool = False
    """Whether the channel is interpolated horizontally and vertically."""


@ib.struct
class ChannelBoxes:
    """The contents of a file's pclr, cmap and cdef boxes."""

    palette: ib.Array[ib.u8]
    mapping: ib.Array[ib.u8]
    definitions: ib.Array[ib.u8]
    count: int
    entries: int
    columns: int
    is_mapped: bool
    """Whether the cmap box applies. If not, the channels are the palette's columns, all from component 0."""

    def __init__(self, reader: ByteReader, container: Jp2Container, components: int) -> None:
        self.palette, self.mapping = container.palette.of(reader), container.mapping.of(reader)
        self.definitions = container.definitions.of(reader)
        self.count, self.entries, self.columns, self.is_mapped = components, 0, 0, True
        if len(self.palette) >= 3:
            self.entries, self.columns = big_endian(self.palette, 0, 2), self.palette[2]
            self.is_mapped = components > 1 or not self._is_mapping_incomplete()
            self.count = len(self.mapping) // 4 if self.is_mapped else self.columns

    def _is_mapping_incomplete(self) -> bool:
        """Return whether the mapping is missing, or shows the bare indices and leaves a column unused."""
        mapped, is_direct = ib.i64(0), len(self.mapping) < 4
        for at in range(0, len(self.mapping) - 3, 4):
            mapped += self.mapping[at + 2] != 0
            is_direct |= self.mapping[at + 2] == 0
        return is_direct and mapped < self.columns

    def check(self, reader: ByteReader, at: int) -> bool:
        """Return whether the palette, if there is one, is complete and supported."""
        if len(self.palette) == 0:
            return True
        if not (
            self.entries and 0 < self.count <= MAX_COMPONENTS and 0 < self.columns <= len(self.palette) - 3
        ):
            return reader.fail(Jpeg2000Error.PALETTE, at)
        for column in range(self.columns):
            if self._depth(column) > MAX_DEPTH:
                return reader.fail(Jpeg2000Error.DEPTH, at)
        return self._offset(self.entries, 0) <= len(self.palette) or reader.fail(Jpeg2000Error.PALETTE, at)

    def channel(self, reader: ByteReader, siz: Siz, index: int) -> Channel:
        """Return a channel, numbered before any reordering. Its component is -1 if the mapping is invalid."""
        number, column = index, -1
        if not self.is_mapped:
            number, column = 0, index
        elif self.columns:
            number = big_endian(self.mapping, 4 * index, 2)
            column = int(self.mapping[4 * index + 3]) if self.mapping[4 * index + 2] else -1
        if number >= siz.components or column >= self.columns:
            return Channel(-1, -1, 1, False)
        if column >= 0:
            return Channel(number, column, self._depth(column), self.palette[3 + column] >= 0x80)
        component = siz.component(reader, number)
        return Channel(number, -1, component.depth, component.signed)

    def rank(self, index: int) -> int:
        """Return a channel's sort key, which puts the colours in their order and opacity last."""
        for at in range(2, min(len(self.definitions) - 5, 6 * MAX_DEFINED), 6):
            channel, kind, color = tuple(big_endian(self.definitions, at + 2 * k, 2) for k in range(3))
            if channel == index:
                return color if kind == _COLOR and 0 < color < 0xFFFF else _NOT_COLOR
        return _UNDEFINED if index < MAX_DEFINED else _NOT_COLOR

    def copy_column(self, column: int, out: ib.Array) -> None:
        depth = self._depth(column)
        first = self._offset(0, column)
        row = self._offset(1, 0) - self._offset(0, 0)
        for entry in range(self.entries):
            value = 0
            for byte in self.palette[first + entry * row :][: depth + 7 >> 3]:
                value = value << 8 | int(byte)
            value &= (1 << depth) - 1
            out[entry] = value - (value >> depth - 1 << depth if self.palette[3 + column] >= 0x80 else 0)

    def _depth(self, column: int) -> int:
        return int(self.palette[3 + column] & 0x7F) + 1

    def _offset(self, entry: int, column: int) -> int:
        offset = 3 + self.columns
        for each in range(self.columns):
            offset += (entry + (each < column)) * (self._depth(each) + 7 >> 3)
        return offset
