"""A whole codec for a toy format, which docs/adding-a-codec.md walks through.

A file is "TOY1", the height and the width in two bytes each, the channels in one, and then a byte for each
sample: its difference from the sample to its left.
"""

import inbounds as ib
from inbounds.batching.error_codes import ErrorCode
from inbounds.image.codecs.raster import RasterChunk, RasterDecoder
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.shape import OutputShape

HEADER_BYTES = 9


class ToyError(ErrorCode):
    TRUNCATED_HEADER = "truncated", "the toy file ends inside its header"
    TRUNCATED_ROW = "truncated", "the toy file ends inside a row"


@ib.kernel
def read_toy_headers(headers: ib.Array, files: ib.Ragged) -> None:
    header, reader = headers[ib.global_id()], ByteReader(files[ib.global_id()])
    if reader.has_bytes(0, HEADER_BYTES):
        header.shape = OutputShape(reader.u16(4), reader.u16(6), reader.u8(8), bits=8)
    else:
        header.fail(ToyError.TRUNCATED_HEADER, len(reader.data))


@ib.kernel
def decode_toy_rows(chunk: RasterChunk) -> None:
    """A block decodes an image, and its threads share the rows."""
    index = ib.block_id()
    stream, image = chunk.stream(index), chunk.image(index)
    height, width, channels = image.shape
    for y in range(ib.thread_id(), height, ib.block_size()):
        start = HEADER_BYTES + y * width * channels
        if start + width * channels > len(stream):
            chunk.fail(index, ToyError.TRUNCATED_ROW, len(stream))
            return
        for x in range(width):
            for c in range(channels):
                image[y, x, c] = stream[start + x * channels + c] + (image[y, x - 1, c] if x else 0)


class ToyDecoder(RasterDecoder):
    def read_headers(self, headers, files):
        read_toy_headers.forall(len(files))(headers, files)

    def decode(self, chunk):
        decode_toy_rows[len(chunk), self.output_threads](chunk.arrays)
