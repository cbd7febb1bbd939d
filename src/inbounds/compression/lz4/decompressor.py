"""Queues the kernels of LZ4's raw blocks and of its frames."""

import inbounds as ib
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.batching.streams import Streams
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.lz4.blocks import BlockDecompressor, TokenDecompressor
from inbounds.compression.lz4.frames import (
    PartResult,
    decode_parts_in_parallel,
    decode_parts_serially,
    join_parts,
    verify_shared_frames,
)
from inbounds.compression.lz4.planning import Part, plan_parts, read_content_sizes
from inbounds.compression.lz4.syntax import Lz4Syntax

_PART_BYTES = 1 << 13


class Lz4BlockDecompressor(BlockDecompressor):
    def __init__(self, codec: str, device: str) -> None:
        super().__init__(codec, device, Lz4Syntax(may_have_size=True))
        self.takes_lists = not self.runs_warps


class Lz4FrameDecompressor(TokenDecompressor):
    def stated_sizes(self, streams: Streams) -> ib.Array:
        sizes = super().stated_sizes(streams)
        read_content_sizes.forall(len(streams))(sizes, streams)
        return sizes

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        return (lengths // _PART_BYTES + 1) * (Part.dtype.itemsize + PartResult.dtype.itemsize)

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        parts, firsts = self._plan(chunk)
        if writes and len(parts) > len(chunk):
            self._run_parts(chunk, parts, firsts, writes=False)
        self._run_parts(chunk, parts, firsts, writes)

    def _plan(self, chunk: StreamChunk) -> list[ib.Array]:
        """Measuring the parts costs a CPU almost as much as decoding them, so it cuts only for idle cores."""
        is_worth_cutting = self.runs_warps or 2 * len(chunk) < ib.settings.cpu_threads
        tables = plan_parts(chunk, _PART_BYTES if is_worth_cutting else MAX_FILE_BYTES)
        return chunk.uploader.upload_all(*tables)

    def _run_parts(self, chunk: StreamChunk, parts: ib.Array, firsts: ib.Array, writes: bool) -> None:
        results, grid = ib.empty(len(parts), PartResult.dtype, self.device), (len(parts), self.config.threads)
        kernel = decode_parts_in_parallel if self.runs_warps else decode_parts_serially
        kernel[grid](results, chunk.arrays, parts, self.config.window_bytes, writes)
        if writes and len(parts) > len(chunk):
            verify_shared_frames[grid](results, chunk.arrays, parts)
        join_parts.forall(len(chunk))(chunk.arrays, parts, results, firsts, not writes)
