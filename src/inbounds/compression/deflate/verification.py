"""Compares the checksum of each stream's output with its trailer's."""

import numpy as np

import inbounds as ib
from inbounds.compression.checksums import adler_terms, crc32_aligned, finish_adler32, shift_crc32
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.deflate.framing import Framing
from inbounds.compression.error_codes import StreamError
from inbounds.kernels.concatenate import last_at_or_before

_GPU_THREADS, _GPU_PIECE, _CPU_PIECE = 64, 1 << 17, 1 << 20


class Verification:
    """The check of one chunk. Create it before inflating, so that its tables go with the chunk's upload."""

    def __init__(self, chunk: StreamChunk, framing: Framing, runs_warps: bool) -> None:
        self._chunk, self._framing = chunk, framing
        self._threads, self._piece = (_GPU_THREADS, _GPU_PIECE) if runs_warps else (1, _CPU_PIECE)
        counts = (chunk.streams["capacity"] + (self._piece - 1)) // self._piece
        ends = counts.cumsum()
        self._pieces = int(ends[-1])
        self._tables = chunk.uploader.defer(np.zeros(2 * len(chunk), np.int64), ends - counts)

    def queue(self, trailers: ib.Array) -> None:
        arrays, (sums, firsts) = self._chunk.arrays, self._chunk.uploader.resolve(self._tables)
        _sum_pieces[self._pieces, self._threads](sums, arrays, firsts, self._piece, self._framing)
        _compare_checksums.forall(len(firsts))(arrays, sums, trailers, self._framing)


@ib.kernel
def _sum_pieces(
    sums: ib.Array, chunk: ChunkArrays, firsts: ib.Array, piece: ib.Const, framing: ib.Const
) -> None:
    """A block sums one piece of an output. `firsts` has the first block of each."""
    index = last_at_or_before(firsts, ib.block_id())
    start = (ib.block_id() - firsts[index]) * piece
    output = chunk.target(index)[: chunk.outcomes[index].size]
    if framing == Framing.GZIP:
        piece //= ib.block_size()
        start += piece * ib.thread_id()
    if start >= len(output):
        return
    end = min(start + piece, len(output))
    if framing == Framing.GZIP:
        ib.atomic_xor(sums, 2 * index, shift_crc32(crc32_aligned(output[start:end]), len(output) - end))
        return
    terms = adler_terms(output[start:end], len(output) - end, ib.thread_id(), ib.block_size())
    for k, term in enumerate(terms):
        total = ib.warp.sum(term) if ib.block_size() > 1 else term
        if ib.lane_id() == 0:
            ib.atomic_add(sums, 2 * index + k, total)


@ib.kernel
def _compare_checksums(chunk: ChunkArrays, sums: ib.Array, trailers: ib.Array, framing: ib.Const) -> None:
    index = ib.global_id()
    outcome, found = chunk.outcomes[index], sums[2 * index]
    if framing == Framing.ZLIB:
        found = finish_adler32(found, sums[2 * index + 1], outcome.size)
    if found != trailers[index].checksum:
        outcome.fail(StreamError.CHECKSUM, trailers[index].offset)
