"""Decodes a block of tokens on either kind of device, and streams that are one block each."""

from dataclasses import dataclass
from typing import Any

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.decompressor import Decompressor
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.parallel import decode_in_parallel
from inbounds.compression.lz4.serial import decode_serially
from inbounds.compression.lz4.tokens import MAX_RATIO


@dataclass(frozen=True)
class LaunchConfig:
    threads: int = 128
    window_bytes: int = 1024
    """The input that a GPU's block parses at once. It is a multiple of `threads`, and at most 8,192."""


GPU_CONFIG, CPU_CONFIG = LaunchConfig(), LaunchConfig(1, 0)


class TokenDecompressor(Decompressor):
    """The base of the formats that `decode_block` decodes."""

    max_ratio = MAX_RATIO
    upload_bytes = 48 << 20

    def __init__(self, codec: str, device: str) -> None:
        super().__init__(codec, device)
        self.config = GPU_CONFIG if self.runs_warps else CPU_CONFIG


class BlockDecompressor(TokenDecompressor):
    """A format whose streams are one block each."""

    def __init__(self, codec: str, device: str, syntax: Any) -> None:
        super().__init__(codec, device)
        self.syntax = syntax

    def queue_kernels(self, chunk: StreamChunk, writes: bool) -> None:
        kernel = _decode_streams_in_parallel if self.runs_warps else _decode_streams_serially
        kernel[len(chunk), self.config.threads](chunk.arrays, self.syntax, self.config.window_bytes, writes)


@ib.function
def decode_block(cursor: Cursor, data: ib.Array, start: int, syntax: Any, window_bytes: ib.Const) -> None:
    """Decode the tokens of `data[start:]`. It is a collective."""
    if ib.block_size() == 1:
        decode_serially(cursor, data[start:], syntax)
    else:
        decode_in_parallel(cursor, data[start:], syntax, window_bytes)
    cursor.offset = len(data) if cursor.error_code == StreamError.TRUNCATED else start + cursor.offset


@ib.function
def _decode_stream(chunk: Any, syntax: Any, window_bytes: ib.Const, writes: bool) -> None:
    index = ib.block_id()
    data, out = chunk.source(index), chunk.target(index) if writes else chunk.out
    cursor = Cursor(out, chunk.streams[index].capacity, writes)
    start = syntax.first_token(cursor, data, window_bytes)
    if not cursor.error_code:
        decode_block(cursor, data, start, syntax, window_bytes)
    if ib.thread_id() == 0:
        chunk.record(index, cursor.outcome(), writes)


@ib.kernel
def _decode_streams_serially(chunk: Any, syntax: Any, window_bytes: ib.Const, writes: bool) -> None:
    """`chunk` is `ChunkArrays` or `ListedArrays`."""
    _decode_stream(chunk, syntax, window_bytes, writes)


# At this level the GPU's code is the same, and the tests compile it for the CPU much sooner.
@ib.kernel(max_registers=64, opt_level=1)
def _decode_streams_in_parallel(
    chunk: ChunkArrays, syntax: Any, window_bytes: ib.Const, writes: bool
) -> None:
    _decode_stream(chunk, syntax, window_bytes, writes)
