"""Widens the samples that are not stored as an array holds them: packed ones, subsampled chroma and floats
of 24 bits.

Each kernel has a tile on axis 0 of its grid, and divides the tile's rows along axis 1.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.image.codecs.tiff.packing import Packing

_FLOAT24_BIAS, _FLOAT24_INFINITE = 63, 127
_FLOAT24_SUBNORMAL = 2.0 ** (1 - _FLOAT24_BIAS - 16)


@ib.struct
class PackedTiles:
    """The outputs of a `StreamChunk`, and the images that they become."""

    stored: ChunkArrays
    samples: ib.Array
    """The images of the chunk, as unsigned integers."""
    headers: ib.Array
    placements: ib.Array
    packing: Packing

    def stored_rows(self, index: int) -> ib.Array:
        """Return the rows of a tile that were wholly decompressed."""
        length = self.packing.row_bytes(self.headers[index].shape.copy())
        count = self.stored.outcomes[index].size // length
        return self.stored.target(index)[: count * length].reshape((count, length))

    def image_rows(self, index: int) -> ib.Array:
        """Return the rows of samples that those give."""
        shape = self.headers[index].shape.copy()
        count = min(len(self.stored_rows(index)) * self.packing.down, shape.height)
        samples = self.samples[self.placements[index].image_start // self.samples.dtype.itemsize :]
        return samples[: count * shape.width * shape.channels].reshape((count, shape.width * shape.channels))


@ib.function
def _bits_at(row: ib.Array, first: int, bits: int) -> ib.u64:
    """Read a number of up to 64 bits whose top bit comes first."""
    at, count = first >> 3, 8 - (first & 7)
    value = ib.u64(row[at] & (1 << count) - 1)
    while count < bits:
        at, step = at + 1, min(bits - count, 8)
        value, count = value << step | ib.u64(row[at] >> 8 - step), count + step
    return value >> count - bits


@ib.function
def _bytes_at(row: ib.Array, top: int, step: int, count: int) -> ib.u64:
    """Read a number whose top byte is at `top`, and whose next bytes are each `step` further."""
    value = ib.u64(0)
    for k in range(count):
        value = value << 8 | ib.u64(row[top + k * step])
    return value


@ib.function
def _extended(value: ib.u64, bits: int, is_signed: bool) -> ib.u64:
    """Keep the lowest bits of a value, and fill the others with its sign or with zeros."""
    top = value << 64 - bits
    return ib.u64(ib.i64(top) >> 64 - bits) if is_signed else top >> 64 - bits


@ib.function
def _as_float32(value: ib.u32) -> ib.u32:
    """Convert the bits of a float with a sign, 7 bits of exponent and 16 of fraction."""
    sign, exponent, fraction = value >> 23 << 31, value >> 16 & 127, value & 0xFFFF
    if exponent == 0:
        return sign | ib.bit_cast(ib.f32(fraction) * ib.f32(_FLOAT24_SUBNORMAL), ib.u32)
    return (
        sign
        | (255 if exponent == _FLOAT24_INFINITE else exponent + 127 - _FLOAT24_BIAS) << 23
        | fraction << 7
    )


@ib.kernel
def unpack_samples(tiles: PackedTiles, is_little_endian: bool, has_byte_planes: bool) -> None:
    """With `has_byte_planes`, a row has a plane for each byte of its samples, as predictor 3 leaves it."""
    index, packing, size = ib.block_id(0), tiles.packing, tiles.packing.bits // 8
    shape, stored, rows = tiles.headers[index].shape.copy(), tiles.stored_rows(index), tiles.image_rows(index)
    for y in range(ib.block_id(1), len(rows), ib.grid_size(1)):
        source, row = stored[y // packing.down], rows[y]
        for at in range(ib.thread_id(), len(row), ib.block_size()):
            own = packing.index_in_unit_row(y, *divmod(at, 3)) if packing.is_subsampled else at
            if has_byte_planes:
                value = _bytes_at(source, own, len(row), size)
            elif is_little_endian:
                value = _bytes_at(source, (own + 1) * size - 1, -1, size)
            else:
                value = _bits_at(source, own * packing.bits, packing.bits)
            if shape.is_float:
                row[at] = _as_float32(ib.u32(value))
            else:
                row[at] = _extended(value, packing.bits, shape.signed)


@ib.kernel
def undo_differences(tiles: PackedTiles, in_stored_bytes: ib.Const) -> None:
    """Add to each value the one before it in its channel, modulo its bits. A thread takes a row."""
    index, first = ib.block_id(0), ib.block_id(1) * ib.block_size() + ib.thread_id()
    shape = tiles.headers[index].shape.copy()
    rows = tiles.stored_rows(index) if in_stored_bytes else tiles.image_rows(index)
    for y in range(first, len(rows), ib.grid_size(1) * ib.block_size()):
        row = rows[y]
        for at in range(shape.channels, len(row)):
            total = ib.u64(row[at]) + ib.u64(row[at - shape.channels])
            row[at] = _extended(total, tiles.packing.bits, shape.signed)


@ib.kernel
def reverse_bits(out: ib.Array, data: ib.Array) -> None:
    """Undo FillOrder 2. This runs on the host, where some decompressors read their headers."""
    out[ib.global_id()] = ib.bit_reverse(ib.u32(data[ib.global_id()])) >> 24
