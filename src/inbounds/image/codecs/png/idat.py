"""Joins the data of the IDAT chunks on the host, and checks their CRCs on the device."""

import zlib

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.staging import staging_buffer
from inbounds.batching.streams import Streams
from inbounds.compression.checksums import crc32, crc32_aligned, shift_crc32
from inbounds.compression.error_codes import StreamError
from inbounds.image.codecs.png.chunks import BODY_OFFSET
from inbounds.image.codecs.png.error_codes import PngError
from inbounds.image.codecs.png.headers import ChunkCursor
from inbounds.image.codecs.png.layout import PngChunk
from inbounds.kernels.concatenate import MAX_SERIAL, PIECE, copy_nontemporal, last_at_or_before

_TYPE_CRC = zlib.crc32(b"IDAT")
_ALIGNMENT = 16
_GPU_CRC_PIECE = 1 << 10


@ib.struct
class _Idat(Record):
    image: int
    offset: int
    """The offset of the chunk in its file."""
    has_crc: bool
    is_last: bool


@ib.struct
class IdatTable:
    """The IDAT chunks of some files, whose data follow one another in the staging buffer."""

    chunks: ib.Array
    starts: ib.Array
    """Where the data of each starts, and then where that of the last one ends."""
    residues: ib.Array
    """The stated CRCs, to which the device adds the terms of the data by XOR. That must leave 0."""

    def part(self, number: int, begin: int, size: int) -> tuple[int, int]:
        """Return the start and the end of what a chunk has of `size` bytes of the buffer from `begin`."""
        return max(begin, self.starts[number]), min(begin + size, self.starts[number + 1])


BYTES_PER_IDAT = _Idat.dtype.itemsize + 8 + 4


def gather(files: Streams, headers: ib.Array, starts: ib.Array, device: str) -> tuple[ib.Array, IdatTable]:
    """Return a staging buffer that has each file's zlib stream at its start, and the table of the chunks."""
    ends, size = headers["idat_count"].cumsum(), int(starts[-1] + headers["idat_bytes"][-1])
    count, buffer = int(ends[-1]), staging_buffer(size + -size % _ALIGNMENT, device)
    idats = IdatTable(np.empty(count, _Idat.dtype), np.full(count + 1, size), np.empty(count, np.uint32))
    _list_idats.forall(len(files))(idats, files, headers, ends, starts)
    piece = PIECE if size > MAX_SERIAL else MAX_SERIAL
    _copy_idats.forall(-(-size // piece))(buffer, files, idats, piece)
    return buffer, idats


@ib.kernel
def _list_idats(
    idats: IdatTable, files: ib.Ragged, headers: ib.Array, ends: ib.Array, starts: ib.Array
) -> None:
    index = ib.global_id()
    chunk, start = ChunkCursor(files[index], headers[index].first_idat), starts[index]
    for number in range(ends[index] - headers[index].idat_count, ends[index]):
        while not chunk.is_idat:
            chunk.at = chunk.end
        has_crc = chunk.end <= len(chunk.data)
        idats.chunks[number] = _Idat(index, chunk.at, has_crc, number + 1 == ends[index])
        idats.starts[number] = start
        idats.residues[number] = chunk.stated_crc ^ (0 if chunk.length else _TYPE_CRC) if has_crc else 0
        start += chunk.present_bytes
        chunk.at = chunk.end


@ib.kernel
def _copy_idats(buffer: ib.Array, files: ib.Ragged, idats: IdatTable, piece: int) -> None:
    """A thread fills a piece of the buffer, so a few large files use all the cores too."""
    begin = ib.global_id() * piece
    for number in range(last_at_or_before(idats.starts, begin), len(idats.chunks)):
        (first, end), idat = idats.part(number, begin, piece), idats.chunks[number]
        if first >= begin + piece:
            break
        source = files[idat.image][idat.offset + BODY_OFFSET + first - idats.starts[number] :]
        copy_nontemporal(buffer[first:end], source[: end - first], min(-first % _ALIGNMENT, end - first))


def verify(chunk: PngChunk, idats: IdatTable, runs_warps: bool) -> None:
    """Queue the kernels that report wrong CRCs, and the errors of zlib streams at offsets in the files."""
    piece = _GPU_CRC_PIECE if runs_warps else PIECE
    _sum_crcs.forall(-(-len(chunk.raster.data) // piece))(idats, chunk.raster.data, piece)
    _report_errors.forall(len(idats.chunks))(chunk, idats)


@ib.kernel
def _sum_crcs(idats: IdatTable, data: ib.Array, piece: int) -> None:
    """A thread takes a piece of the data, however that is divided among IDAT chunks."""
    begin = ib.global_id() * piece
    for number in range(last_at_or_before(idats.starts, begin), len(idats.chunks)):
        first, end = idats.part(number, begin, piece)
        if first >= begin + piece:
            break
        if first < end:
            aligned = min(first + -first % _ALIGNMENT, end)
            crc = crc32(data[first:aligned], ib.u32(_TYPE_CRC if first == idats.starts[number] else 0))
            if aligned < end:
                crc = crc32_aligned(data[aligned:end], crc)
            ib.atomic_xor(idats.residues, number, shift_crc32(crc, idats.starts[number + 1] - end))


@ib.kernel
def _report_errors(chunk: PngChunk, idats: IdatTable) -> None:
    """A thread takes an IDAT chunk. A wrong CRC is at the chunk's first byte, so it outranks its effects."""
    number = ib.global_id()
    idat, start, end = idats.chunks[number].copy(), idats.starts[number], idats.starts[number + 1]
    index = idat.image
    header, outcome = chunk.headers[index], chunk.inflated.outcomes[index].copy()
    at = chunk.inflated.streams[index].start + outcome.offset - start
    if idat.has_crc and idats.residues[number]:
        chunk.raster.fail(index, PngError.CRC, idat.offset)
    elif outcome.error_code not in (0, StreamError.TRUNCATED, StreamError.TOO_LONG):
        if at >= 0 and (at < end - start or idat.is_last):
            chunk.raster.fail(index, outcome.error_code, idat.offset + BODY_OFFSET + at)
    elif idat.is_last:
        # Without an Adler-32, the CRCs must vouch for the rows, and these must end where the data does.
        is_unchecked = header.is_irregular or outcome.size != header.filtered_bytes
        if outcome.size < header.filtered_bytes and not outcome.error_code:
            chunk.raster.fail(index, PngError.SHORT_DATA, header.end)
        elif outcome.error_code == StreamError.TRUNCATED and is_unchecked:
            chunk.raster.fail(index, header.shortage, header.end)
        elif outcome.error_code == StreamError.TOO_LONG and header.is_irregular:
            chunk.raster.fail(index, PngError.LONG_DATA, header.end)
