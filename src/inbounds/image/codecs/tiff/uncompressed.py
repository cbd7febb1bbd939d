"""Treats uncompressed tiles as streams whose bytes are their own output."""

import inbounds as ib
from inbounds.batching import features
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.decompressor import Decompressor

_PIECE_BYTES, _MAX_BLOCKS_PER_STREAM = 1 << 14, 4096


class Uncompressed(Decompressor):
    """Copies each stream up to its capacity, and ignores the rest."""

    max_ratio = 1

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        assert writes, "the size of a tile is always given"
        pieces = min(-(-int(chunk.streams["capacity"].max()) // _PIECE_BYTES), _MAX_BLOCKS_PER_STREAM)
        _copy_streams[(len(chunk), pieces), features.block_threads(self.device)](chunk.arrays)


@ib.kernel
def _copy_streams(chunk: ChunkArrays) -> None:
    """Axis 0 of the grid is the stream, and axis 1 divides its bytes."""
    index = ib.block_id(0)
    source, target = chunk.source(index), chunk.target(index)
    size = min(len(source), len(target))
    for start in range(ib.block_id(1) * _PIECE_BYTES, size, ib.grid_size(1) * _PIECE_BYTES):
        for at in range(start + ib.thread_id(), min(start + _PIECE_BYTES, size), ib.block_size()):
            target[at] = source[at]
    if ib.block_id(1) == 0 and ib.thread_id() == 0:
        chunk.outcomes[index].size = size
