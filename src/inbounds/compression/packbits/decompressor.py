"""Queues the kernels of PackBits."""

import inbounds as ib
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.decompressor import Decompressor
from inbounds.compression.packbits.parallel import table_bytes, unpack_in_pieces
from inbounds.compression.packbits.serial import unpack_serially


class PackBitsDecompressor(Decompressor):
    max_ratio = 64  # A run of 128 bytes takes two.

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        return table_bytes(lengths) * self.runs_warps

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        if self.runs_warps:
            unpack_in_pieces(chunk, writes)
        else:
            unpack_serially[len(chunk), 1](chunk.arrays, writes)
