"""Walks the chunks of each file on the host, by libpng's rules. The CRCs of IDAT chunks are checked later."""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.compression.checksums import crc32
from inbounds.image.codecs.png.chunks import BODY_OFFSET, FRAME_BYTES, MAX_LENGTH, SIGNATURE
from inbounds.image.codecs.png.error_codes import PngError
from inbounds.image.codecs.png.layout import ColorType, Pass, PngHeader
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError
from inbounds.image.core.shape import OutputShape

_SIGNATURE_END = int.from_bytes(SIGNATURE[4:])
_IHDR, _PLTE, _IDAT, _IEND, _TRNS, _ACTL, _FCTL, _CGBI = map(
    int.from_bytes, b"IHDR PLTE IDAT IEND tRNS acTL fcTL CgBI".split()
)
_ANCILLARY = 1 << 29
_IHDR_BYTES, _ACTL_BYTES, _MAX_PALETTE_ENTRIES = 13, 8, 256
_COMPONENTS = ib.table([1, 0, 3, 1, 2, 0, 4])
_DEPTHS = ib.table([1 | 2 | 4 | 8 | 16, 0, 8 | 16, 1 | 2 | 4 | 8, 8 | 16, 0, 8 | 16])
"""The samples of a pixel and the sum of the allowed depths, by colour type."""
_MAX_PIXELS = 1 << 56  # The bytes of a larger image could overflow, and no limit allows it.


@ib.struct
class ChunkCursor:
    """The chunk at an offset of a file. Its length and type must be there."""

    data: ib.Array
    at: int

    @property
    def length(self) -> int:
        return big_endian(self.data, self.at, 4)

    @property
    def type(self) -> int:
        return big_endian(self.data, self.at + 4, 4)

    @property
    def body(self) -> int:
        return self.at + BODY_OFFSET

    @property
    def end(self) -> int:
        return self.at + FRAME_BYTES + self.length

    @property
    def is_idat(self) -> bool:
        return self.type == _IDAT

    @property
    def present_bytes(self) -> int:
        return min(self.length, len(self.data) - self.body)

    @property
    def stated_crc(self) -> int:
        return big_endian(self.data, self.end - 4, 4)

    def is_intact(self) -> bool:
        return bool(crc32(self.data[self.at + 4 : self.end - 4]) == self.stated_crc)

    def is_possible(self) -> bool:
        letters = self.data[self.at + 4 : self.body]
        return self.length <= MAX_LENGTH and all(tuple(0x61 <= letters[k] | 0x20 <= 0x7A for k in range(4)))


@ib.kernel(opt_level=1)
def read_png_headers(
    rasters: ib.Array,
    headers: ib.Array,
    files: ib.Ragged,
    is_expanded: bool,
    keeps_depth: bool,
    max_ratio: int,
) -> None:
    """A file is refused if its image data cannot fill it at `max_ratio`, unless that is 0."""
    index = ib.global_id()
    reader, header, raster = ByteReader(files[index]), PngHeader(is_expanded=is_expanded), rasters[index]
    if _read_to_image_data(reader, header):
        _survey_image_data(reader.data, header)
        header.is_expanded &= not (
            keeps_depth and header.depth < 8 and header.color_type != ColorType.PALETTE
        )
        _plan_output(header)
        bits = max(header.depth, 8) if header.is_expanded else header.depth
        raster.shape = OutputShape(header.height, header.width, header.channels, bits=bits)
        if max_ratio and header.filtered_bytes > max_ratio * header.idat_bytes:
            reader.fail(header.shortage, header.end)
    headers[index] = header
    raster.fail(reader.error_code, reader.offset)


@ib.function
def _read_to_image_data(reader: ByteReader, header: PngHeader) -> bool:
    """Read the chunks before the first IDAT. An ancillary one that is damaged or out of place is dropped."""
    size, chunk = len(reader.data), ChunkCursor(reader.data, len(SIGNATURE))
    if size > MAX_FILE_BYTES:
        return reader.fail(CommonError.FILE_SIZE, 0)
    if size < len(SIGNATURE):
        return reader.fail(CommonError.TRUNCATED_SIGNATURE, size)
    if reader.u32(4) != _SIGNATURE_END:
        return reader.fail(PngError.SIGNATURE, 4)
    frames, is_first_frame = 0, False
    while chunk.body <= size:
        kind = chunk.type
        if not chunk.is_possible():
            return reader.fail(PngError.CHUNK, chunk.at)
        if (kind == _IHDR) != (chunk.at == len(SIGNATURE)):
            return reader.fail(PngError.CGBI if kind == _CGBI else PngError.IHDR_PLACE, chunk.at)
        if kind == _IDAT:
            header.first_idat, header.frames = chunk.at, frames + (not is_first_frame) if frames else 1
            lacks_palette = header.color_type == ColorType.PALETTE and not header.palette_at
            return not lacks_palette or reader.fail(PngError.PLTE, chunk.at)
        if chunk.end > size:
            break
        is_ancillary = kind & _ANCILLARY != 0 or (kind == _PLTE and header.color_type != ColorType.PALETTE)
        is_intact = (not is_ancillary or kind in (_TRNS, _ACTL)) and chunk.is_intact()
        if not is_ancillary:
            if error_code := _read_critical(reader, chunk, header) if is_intact else PngError.CRC:
                return reader.fail(error_code, chunk.at)
        elif is_intact and kind == _TRNS and not header.transparency_at:
            _read_transparency(reader, chunk, header)
        elif is_intact and kind == _ACTL and chunk.length == _ACTL_BYTES and not frames:
            frames = reader.u32(chunk.body)
        is_first_frame |= kind == _FCTL
        chunk.at = chunk.end
    return reader.fail(PngError.TRUNCATED_HEADER, size)


@ib.function
def _read_critical(reader: ByteReader, chunk: ChunkCursor, header: PngHeader) -> int:
    """Return an error code, or 0."""
    if chunk.type == _IHDR:
        return 0 if chunk.length == _IHDR_BYTES and _read_ihdr(reader, chunk.body, header) else PngError.IHDR
    if chunk.type != _PLTE:
        return PngError.NO_IDAT if chunk.type == _IEND else PngError.CRITICAL_CHUNK
    entries, rest = divmod(chunk.length, 3)
    if header.palette_at or rest or not 0 < entries <= _MAX_PALETTE_ENTRIES:
        return PngError.PLTE
    header.palette_at, header.palette_entries = chunk.body, min(entries, 1 << header.depth)
    return 0


@ib.function
def _read_ihdr(reader: ByteReader, at: int, header: PngHeader) -> bool:
    width, height, depth, color_type = (
        reader.u32(at),
        reader.u32(at + 4),
        reader.u8(at + 8),
        reader.u8(at + 9),
    )
    methods = big_endian(reader.data, at + 10, 3)  # Compression and filtering are 0, and interlacing 0 or 1.
    if color_type >= len(_DEPTHS) or depth & depth - 1 or not depth & _DEPTHS[color_type] or methods > 1:
        return False
    header.width, header.height, header.depth, header.color_type = width, height, depth, color_type
    header.components, header.is_interlaced = _COMPONENTS[color_type], methods == 1
    return min(width, height) > 0 and max(width, height) <= MAX_LENGTH


@ib.function
def _read_transparency(reader: ByteReader, chunk: ChunkCursor, header: PngHeader) -> None:
    if header.color_type == ColorType.PALETTE:
        if not 0 < chunk.length <= header.palette_entries:
            return
    elif header.color_type in (ColorType.GREY, ColorType.RGB) and chunk.length == 2 * header.components:
        header.key = 0
        for at in range(chunk.body, chunk.body + chunk.length, 2):
            header.key = header.key << header.depth | reader.u16(at) & (1 << header.depth) - 1
    else:
        return
    header.transparency_at, header.transparency_bytes = chunk.body, chunk.length


@ib.function
def _survey_image_data(data: ib.Array, header: PngHeader) -> None:
    """Count the IDAT chunks. Whatever else is wrong from here on matters only if rows are missing."""
    chunk, header.shortage, header.end = (
        ChunkCursor(data, header.first_idat),
        PngError.TRUNCATED_DATA,
        len(data),
    )
    next_idat = header.first_idat
    while chunk.body <= len(data):
        if chunk.type == _IEND or not chunk.is_possible():
            header.shortage = PngError.SHORT_DATA if chunk.type == _IEND else PngError.CHUNK
            header.end = chunk.at
            return
        if chunk.is_idat:
            header.idat_count += 1
            header.idat_bytes += chunk.present_bytes
            header.is_irregular |= chunk.at != next_idat or chunk.end > len(data)
            next_idat = chunk.end
        chunk.at = chunk.end


@ib.function
def _plan_output(header: PngHeader) -> None:
    header.channels, each = header.components, Pass()
    if header.is_expanded:
        header.channels = (3 if header.palette_at else header.components) + (header.transparency_at > 0)
    header.is_direct = header.depth >= 8 and header.channels == header.components and not header.is_interlaced
    header.has_table = header.components == 1 and header.depth <= 8 and not header.is_direct
    while each.advance(header):
        header.filtered_bytes = each.end if header.width * header.height < _MAX_PIXELS else _MAX_PIXELS
