"""The interface of a compression format, and the table of formats."""

from abc import ABC, abstractmethod

import numpy as np

import inbounds as ib
from inbounds.batching import features
from inbounds.batching.lazy_import import load
from inbounds.batching.streams import Streams
from inbounds.compression.chunk import StreamChunk

UNKNOWN_SIZE = -1

CODECS = {
    "deflate": ".deflate.decompressor:DeflateDecompressor",
    "zlib": ".deflate.decompressor:DeflateDecompressor",
    "gzip": ".deflate.decompressor:DeflateDecompressor",
    "lz4": ".lz4.decompressor:Lz4FrameDecompressor",
    "lz4-block": ".lz4.decompressor:Lz4BlockDecompressor",
    "blosc": ".blosc.decompressor:BloscDecompressor",
    "zstd": ".zstd.decompressor:ZstdDecompressor",
    "lzw": ".lzw.decompressor:LzwDecompressor",
    "packbits": ".packbits.decompressor:PackBitsDecompressor",
}
"""The `Decompressor` for each name that `decompress` takes. It is imported on its first use."""


class Decompressor(ABC):
    """Queues one format's kernels on the current stream. It never waits for a GPU."""

    max_ratio: int
    """No stream decompresses to more than this many bytes for each of its own."""
    upload_bytes = 24 << 20
    """The compressed bytes of a GPU's chunk, unless the batch is large. See `chunk_bytes`."""
    takes_lists = False
    """Whether it takes `ListedArrays`. That saves a copy, but its kernels then have another variant."""

    def __init__(self, codec: str, device: str) -> None:
        self.codec, self.device, self.runs_warps = codec, device, features.runs_warps(device)

    def stated_sizes(self, streams: Streams) -> ib.Array:
        """Return the size that each stream's headers give, or `UNKNOWN_SIZE`. This runs on the host.

        So many bytes are allocated, so the size must be plausible. A stream that proves longer is measured.
        """
        return np.full(len(streams), UNKNOWN_SIZE)

    def scratch_bytes(self, lengths: ib.Array, capacities: ib.Array) -> ib.Array:
        """Return the memory that `decode` needs for each stream, besides its input and its output."""
        return np.zeros_like(lengths)

    def measure(self, chunk: StreamChunk) -> None:
        """Set each outcome's `size` to a capacity with which `decode` reaches the end or the first damage.

        The chunk has no `out`. Counting stops once it passes a stream's `capacity`, and `offset` then says
        where. Error codes are ignored.
        """
        self.queue_kernels(chunk, writes=False)

    def decode(self, chunk: StreamChunk) -> None:
        """Write each stream's output and `Outcome`.

        A stream may end before its capacity is full. One that is longer fails with `TOO_LONG`, and its `size`
        may then be anything up to its capacity. The formats of PNG, TIFF and DICOM, whose readers ignore a
        surplus, do fill it: those are Deflate, LZW and PackBits.
        """
        self.queue_kernels(chunk, writes=True)

    @abstractmethod
    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        """Do `decode`, or without `writes` do `measure`."""


def decompressor_for(codec: str, device: str) -> Decompressor:
    decompressor: Decompressor = load(CODECS[codec], "inbounds.compression")(codec, device)
    return decompressor
