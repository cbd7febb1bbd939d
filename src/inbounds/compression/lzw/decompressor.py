"""Queues the kernels of LZW."""

import numpy as np

import inbounds as ib
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.decompressor import Decompressor
from inbounds.compression.lzw.codes import MAX_STRING, MAX_WIDTH
from inbounds.compression.lzw.parallel import STREAM_SCRATCH_BYTES, decode_in_segments
from inbounds.compression.lzw.serial import decode_serially


class LzwDecompressor(Decompressor):
    max_ratio = -(-8 * MAX_STRING // MAX_WIDTH)
    upload_bytes = 48 << 20  # The kernels are quicker than the bus, so the host's work for each chunk counts.

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        return np.full_like(lengths, STREAM_SCRATCH_BYTES * self.runs_warps)

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        if self.runs_warps:
            decode_in_segments(chunk, writes)
        else:
            decode_serially[len(chunk), 1](chunk.arrays, writes)
