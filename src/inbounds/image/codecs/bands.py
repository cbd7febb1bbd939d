"""What codecs share that decompress a huge image in the memory of its result, and expand it band by band."""

import numpy as np

import inbounds as ib
from inbounds.batching.chunking import SCRATCH_BYTES
from inbounds.compression.chunk import ChunkArrays, Outcome, stream_table
from inbounds.image.codecs.raster import HostChunk

MIN_BYTES = SCRATCH_BYTES // 2
"""An image is decoded in place if its stream decompresses to more than this."""
BAND_BYTES = SCRATCH_BYTES // 4


def start_band(
    chunk: HostChunk, whole: ChunkArrays, rows: ib.Array, origins: ib.Array, sizes: ib.Array, image: ib.Array
) -> ChunkArrays:
    """Return `rows` as the output of a stream of its own, and prepare the part of the image that they become.

    `rows` has copies of some pieces of the one output of `whole`, which have these origins and sizes there.
    """
    if chunk.decoder.job.options.partial:
        ib.copy(image, ib.zeros(len(image), np.uint8, chunk.device), wait=False)
    start = np.zeros(1, np.int64)
    streams, _ = stream_table(start, start, sizes.sum(keepdims=True))
    streams, outcomes, origins, sizes = chunk.upload_all(streams, np.zeros(1, Outcome.dtype), origins, sizes)
    _count_decompressed.forall(1)(outcomes, whole.outcomes, origins, sizes)
    return ChunkArrays(whole.data, rows, streams, outcomes)


@ib.kernel(opt_level=1)
def _count_decompressed(band: ib.Array, whole: ib.Array, origins: ib.Array, sizes: ib.Array) -> None:
    for k in range(len(sizes)):
        band[0].size += min(max(whole[0].size - origins[k], 0), sizes[k])
