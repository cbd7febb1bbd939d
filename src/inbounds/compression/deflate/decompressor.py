"""Queues the kernels of Deflate, zlib and gzip."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.streams import Streams
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.decompressor import UNKNOWN_SIZE, Decompressor
from inbounds.compression.deflate.framing import GZIP_TRAILER_BYTES, MAX_RATIO, Framing, Trailer
from inbounds.compression.deflate.parallel.kernels import inflate_in_parallel
from inbounds.compression.deflate.serial import inflate_serially
from inbounds.compression.deflate.verification import Verification

_PLAUSIBLE_RATIO = 64
"""A gzip stream that is cut short ends in any four bytes, so a greater size is measured and not believed."""


class DeflateDecompressor(Decompressor):
    max_ratio = MAX_RATIO

    def __init__(self, codec: str, device: str) -> None:
        super().__init__(codec, device)
        self.framing = Framing[codec.upper()]

    def stated_sizes(self, streams: Streams) -> ib.Array:
        sizes = super().stated_sizes(streams)
        if self.framing == Framing.GZIP:
            _read_gzip_sizes.forall(len(streams))(sizes, streams)
        return sizes

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        return capacities // 8 * self.runs_warps

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        if writes and self.framing != Framing.DEFLATE:
            verification = Verification(chunk, self.framing, self.runs_warps)
            verification.queue(self._inflate(chunk, writes))
        else:
            self._inflate(chunk, writes)

    def _inflate(self, chunk: StreamChunk, writes: bool) -> ib.Array:
        trailers = ib.empty(len(chunk), Trailer.dtype, self.device)
        if self.runs_warps:
            inflate_in_parallel(chunk, trailers, int(self.framing), writes)
        else:
            inflate_serially[len(chunk), 1](chunk.arrays, trailers, int(self.framing), writes)
        return trailers


@ib.kernel
def _read_gzip_sizes(sizes: ib.Array, streams: ib.Ragged) -> None:
    """Read the size of each stream's last member, which is usually its only one."""
    stream = streams[ib.global_id()]
    if len(stream) >= GZIP_TRAILER_BYTES:
        size = little_endian(stream, len(stream) - 4, 4)
        sizes[ib.global_id()] = size if size <= _PLAUSIBLE_RATIO * len(stream) else UNKNOWN_SIZE
