"""The SIZ marker: the image, its tiles and its components (A.5.1, B.2 and B.3)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div
from inbounds.image.codecs.jpeg2000 import limits
from inbounds.image.codecs.jpeg2000.codestream.markers import J2kMarker
from inbounds.image.codecs.jpeg2000.error_codes import Jpeg2000Error
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.geometry import Rect
from inbounds.image.core.shape import itemsize_for

COMPONENTS_AT = 40
"""The offset from the SIZ marker to the first component's three bytes."""
RSIZ_HT, _RSIZ_PART_2 = 0x4000, 0x8000
_RSIZ_UNMARKED = 0x001E
"""The bits of Rsiz for Part 2's quantisation, masking and overlap. Its other extensions have markers."""
_MAX_LEGAL_DEPTH = 38


@ib.struct
class SizComponent:
    """One component's depth, signedness and subsampling, as SIZ gives them."""

    depth: int
    signed: bool
    dx: int
    dy: int

    @property
    def itemsize(self) -> int:
        return itemsize_for(self.depth)


@ib.function
def has_siz(reader: ByteReader, start: int) -> bool:
    """Return whether the codestream at `start` opens with SOC and a complete SIZ segment."""
    at = start + 2
    if reader.has_bytes(at, 2) and (reader.u16(start) != J2kMarker.SOC or reader.u16(at) != J2kMarker.SIZ):
        return reader.fail(Jpeg2000Error.NO_SIZ, start)
    if not reader.has_bytes(at, COMPONENTS_AT):
        return reader.fail(CommonError.TRUNCATED_HEADER, len(reader.data))
    length, components = reader.u16(at + 2), reader.u16(at + COMPONENTS_AT - 2)
    if components == 0 or length + 2 != COMPONENTS_AT + 3 * components:
        return reader.fail(CommonError.MARKER_LENGTH, at)
    return reader.has_bytes(at + 2, length) or reader.fail(CommonError.TRUNCATED_HEADER, len(reader.data))


@ib.struct
class Siz(Record):
    """The fields of the SIZ marker segment, on the reference grid."""

    at: int
    rsiz: int
    area: Rect
    first_tile: Rect
    """The first tile, before it is clipped to the image."""
    components: int

    @staticmethod
    def read(reader: ByteReader, at: int) -> "Siz":
        x1, y1, x0, y0, width, height, tx0, ty0 = tuple(reader.u32(at + 6 + 4 * k) for k in range(8))
        first_tile = Rect(tx0, ty0, tx0 + width, ty0 + height)
        return Siz(at, reader.u16(at + 4), Rect(x0, y0, x1, y1), first_tile, reader.u16(at + 38))

    @property
    def end(self) -> int:
        return self.at + COMPONENTS_AT + 3 * self.components

    @property
    def is_ht(self) -> bool:
        return self.rsiz & RSIZ_HT != 0

    @property
    def is_part_2(self) -> bool:
        """Whether the codestream may use Part 2 extensions. Many such files use none."""
        return self.rsiz & _RSIZ_PART_2 != 0

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.area.x1 - self.first_tile.x0, self.first_tile.width)

    @property
    def tiles_down(self) -> int:
        return ceil_div(self.area.y1 - self.first_tile.y0, self.first_tile.height)

    def tile_number(self, tiles: Rect, index: int) -> int:
        """Return the number of one tile of a rectangle of them, which is counted in raster order."""
        row, column = divmod(index, tiles.width)
        return (tiles.y0 + row) * self.tiles_across + tiles.x0 + column

    def tile(self, index: int) -> Rect:
        first = self.first_tile
        row, column = divmod(index, self.tiles_across)
        x, y = column * first.width, row * first.height
        return self.area.clip(first.x0 + x, first.y0 + y, first.x1 + x, first.y1 + y)

    def has_samples(self, reader: ByteReader, tile: int) -> bool:
        """Return whether a tile has samples.

        A narrow one can lie between them all, and then needs no tile-part.
        """
        for index in range(self.components):
            component = self.component(reader, index)
            if not self.tile(tile).sampled(component.dx, component.dy).empty:
                return True
        return False

    def component(self, reader: ByteReader, index: int) -> SizComponent:
        ssiz, dx, dy = tuple(reader.u8(self.at + COMPONENTS_AT + 3 * index + k) for k in range(3))
        return SizComponent((ssiz & 0x7F) + 1, ssiz >= 0x80, dx, dy)

    def check(self, reader: ByteReader) -> bool:
        """Return whether the fields are valid.

        A value that is only unsupported is reported, but counts as valid.
        """
        area, first = self.area, self.first_tile
        if area.empty or not (first.x0 <= area.x0 < first.x1 and first.y0 <= area.y0 < first.y1):
            return reader.fail(Jpeg2000Error.SIZ, self.at)
        if self.is_part_2 and self.rsiz & _RSIZ_UNMARKED:
            reader.fail(Jpeg2000Error.PART_2, self.at + 4)
        if self.components > limits.MAX_COMPONENTS:
            return reader.fail(Jpeg2000Error.SIZ, self.at)
        for index in range(self.components):
            component = self.component(reader, index)
            at = self.at + COMPONENTS_AT + 3 * index
            if component.depth > _MAX_LEGAL_DEPTH or component.dx == 0 or component.dy == 0:
                return reader.fail(Jpeg2000Error.SIZ, at)
            if component.depth > limits.MAX_DEPTH:
                reader.fail(Jpeg2000Error.DEPTH, at)
        if max(area.width * self.components, area.height) > limits.MAX_SIDE:
            reader.fail(Jpeg2000Error.SIDE, self.at)
        return True
