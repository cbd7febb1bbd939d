"""A toy TIFF compression. A tile has no header: it is the samples, with every byte inverted."""

import inbounds as ib
from inbounds.batching.error_codes import ErrorCode
from inbounds.image.codecs.raster import RasterChunk, RasterDecoder


class InvertedError(ErrorCode):
    SHORT = "truncated", "the tile has too few bytes"


@ib.kernel
def invert_bytes(chunk: RasterChunk, out: ib.Array, swap: int) -> None:
    """A block decodes a tile into `out`, the chunk's samples as bytes. `swap` changes the byte order."""
    index = ib.block_id()
    stream, size = chunk.stream(index), chunk.headers[index].shape.size
    if len(stream) < size:
        chunk.fail(index, InvertedError.SHORT, len(stream))
        return
    target = out[chunk.image_offset(index) :]
    for at in range(ib.thread_id(), size, ib.block_size()):
        target[at ^ swap] = ~stream[at]


@ib.kernel
def undo_differences(chunk: RasterChunk) -> None:
    """TIFF's predictor 2. A block takes a tile, and its threads share the rows."""
    tile = chunk.image(ib.block_id())
    for y in range(ib.thread_id(), tile.shape[0], ib.block_size()):
        for x in range(1, tile.shape[1]):
            for c in range(tile.shape[2]):
                tile[y, x, c] += tile[y, x - 1, c]


class InvertedDecoder(RasterDecoder):
    def decode(self, chunk):
        is_swapped = self.job.spec.options.get("byte_order") == ">"
        swap = (chunk.arrays.samples.dtype.itemsize - 1) * is_swapped
        invert_bytes[len(chunk), self.output_threads](chunk.arrays, chunk.image_bytes, swap)
        if self.job.spec.options.get("predictor") == 2:
            undo_differences[len(chunk), self.output_threads](chunk.arrays)
