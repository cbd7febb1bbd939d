"""Compares the checksum of each stream's output with its trailer's."""

import numpy as np

import inbounds as ib
from inbounds.compression.checksums import adler_terms, crc32_aligned, finish_adler32, shift_crc32
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.deflate.framing import Framing
from inbounds.compression.error_codes import StreamError

_GPU_THREADS, _GPU_PIECE, _CPU_PIECE = 64, 1 << 17, 1 << 20


def verify(chunk: StreamChunk, trailers: ib.Array, framing: Framing, runs_warps: bool) -> None:
    """Queue the kernels. A block sums one piece of an output."""
    threads, piece = (_GPU_THREADS, _GPU_PIECE) if runs_warps else (1, _CPU_PIECE)
    counts = -(-chunk.streams["capacity"] // piece)
    owners = np.arange(len(chunk)).repeat(counts)
    starts = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * piece
    sums, *pieces = chunk.uploader.upload_all(np.zeros(2 * len(chunk), np.int64), owners, starts)
    _sum_pieces[len(owners), threads](sums, chunk.arrays, *pieces, piece, framing)
    _compare_checksums.forall(len(chunk))(chunk.arrays, sums, trailers, framing)


@ib.kernel
def _sum_pieces(
    sums: ib.Array, chunk: ChunkArrays, owners: ib.Array, starts: ib.Array, piece: ib.Const, framing: ib.Const
) -> None:
    index, start = owners[ib.block_id()], starts[ib.block_id()]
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
