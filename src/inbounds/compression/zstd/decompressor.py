"""Queues the kernels of Zstandard."""

import inbounds as ib
from inbounds.batching.streams import Streams
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.decompressor import Decompressor
from inbounds.compression.zstd.headers import MAX_BLOCK_SIZE, Block
from inbounds.compression.zstd.parallel import planning
from inbounds.compression.zstd.parallel.launch import decode_in_parallel
from inbounds.compression.zstd.serial.decoder import decode_serially


class ZstdDecompressor(Decompressor):
    max_ratio = MAX_BLOCK_SIZE // 4  # An RLE block takes four bytes.
    upload_bytes = 48 << 20  # The host plans each chunk, and queues six kernels or more for it.

    def stated_sizes(self, streams: Streams) -> ib.Array:
        sizes = super().stated_sizes(streams)
        _read_content_sizes[len(streams), 1](sizes, streams)
        return sizes

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        if self.runs_warps:
            return planning.scratch_bytes(lengths, capacities)
        return super().scratch_bytes(lengths, capacities)

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        if self.runs_warps:
            decode_in_parallel(chunk, writes)
        else:
            decode_serially[len(chunk), 1](chunk.arrays, writes)


@ib.kernel(opt_level=1)
def _read_content_sizes(sizes: ib.Array, streams: ib.Ragged) -> None:
    """Add up the sizes of a stream's frames, if each states one that its blocks can have."""
    block, total, frame_bound = Block(), 0, 0
    while block.advance(streams[ib.block_id()]):
        frame_bound = block.max_size + (0 if block.starts_frame else frame_bound)
        if block.error_code or block.content_size < 0:
            return
        if not block.has_successor:
            if block.content_size > frame_bound:
                return
            total += block.content_size
    sizes[ib.block_id()] = total
