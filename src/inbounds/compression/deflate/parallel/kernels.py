"""The kernels that decode the Huffman codes, and the order in which a chunk's kernels are queued."""

from dataclasses import dataclass

import numpy as np

import inbounds as ib
from inbounds.batching.features import chained_blocks, features_of
from inbounds.compression.chunk import ChunkArrays, StreamChunk
from inbounds.compression.deflate.blocks import decode_block, inflate
from inbounds.compression.deflate.cursor import Cursor
from inbounds.compression.deflate.huffman import MAX_DISTANCE
from inbounds.compression.deflate.parallel.decoder import ParallelDecoder
from inbounds.compression.deflate.parallel.marked_output import (
    MarkedOutput,
    Marks,
    copy_marked_matches,
    mark_words,
)
from inbounds.compression.deflate.parallel.segments import NOT_FOUND, Segment, Segments, find_dynamic_block

_ALWAYS_LONG = 2 << 20
_SHARED_THREAD_BYTES = 72
"""The most shared memory that each thread of `copy_marked_matches` takes."""
_MAX_OVERRUN = 8
"""A segment gives up on a block that is this many segments long, which bounds the time of false ones."""


@dataclass(frozen=True)
class LaunchConfig:
    threads: int = 128
    subsequence_words: int = 21
    """It is odd, so that the threads of a warp start in different banks."""
    segment_bytes: int = 1 << 16
    long_stream_bytes: int = 1 << 17
    few_streams: int = 24
    """A long stream is cut into segments if so many of it would outweigh its chunk. That is more work, and
    pays only where there are too few streams to fill the GPU."""
    copy_threads: int = 128
    shared_blocks: int = 4
    shared_threads: int = 512
    """Where streams are few or long, so many thread blocks of this size share the matches of each."""


CONFIG = LaunchConfig()


def inflate_in_parallel(chunk: StreamChunk, trailers: ib.Array, framing: int, writes: bool) -> None:
    """Queue the kernels that decode a chunk, or without `writes` only measure it."""
    config, device, streams = CONFIG, chunk.uploader.device, chunk.streams
    lengths = streams["end"] - streams["start"]
    size = int(min(lengths.sum(), chunk.usual_bytes))
    shortest = max(config.long_stream_bytes, min(size // config.few_streams, _ALWAYS_LONG))
    counts = np.where(lengths < shortest, 0, -(-lengths // config.segment_bytes))
    firsts, mark_starts = np.zeros((2, len(chunk) + 1), np.int64)
    firsts[1:], mark_starts[1:] = counts.cumsum(), mark_words(streams["capacity"]).cumsum() * writes
    count, words = int(firsts[-1]), ib.zeros(int(mark_starts[-1]), np.uint32, device)
    found, claims, firsts, owners, mark_starts = chunk.uploader.upload_all(
        np.zeros(count, Segment.dtype),
        np.zeros(count, np.int64),
        firsts,
        np.arange(len(chunk)).repeat(counts),
        mark_starts,
    )
    marks, segments = Marks(words, mark_starts), Segments(found, claims, firsts, 8 * config.segment_bytes)
    common = chunk.arrays, marks, segments, config.subsequence_words
    if count:
        _inflate_segments[count, config.threads](*common, owners, False)
    _inflate_streams[len(chunk), config.threads](*common, trailers, framing, writes)
    if count and writes:
        _inflate_segments[count, config.threads](*common, owners, True)
    if writes and (count or len(chunk) <= config.few_streams):
        grid = len(chunk), chained_blocks(device, config.shared_blocks)
        has_room = features_of(device).shared_bytes >= _SHARED_THREAD_BYTES * config.shared_threads
        copy_marked_matches[grid, config.shared_threads if has_room else config.copy_threads](
            chunk.arrays, marks, True
        )
    elif writes:
        copy_marked_matches[len(chunk), config.copy_threads](chunk.arrays, marks, False)


@ib.kernel(max_registers=64)
def _inflate_streams(
    chunk: ChunkArrays,
    marks: Marks,
    segments: Segments,
    subsequence_words: ib.Const,
    trailers: ib.Array,
    framing: int,
    writes: bool,
) -> None:
    index = ib.block_id()
    cursor = Cursor(chunk.source(index), chunk.streams[index].capacity)
    decoder = ParallelDecoder(MarkedOutput(chunk, marks, index, writes), subsequence_words)
    trailer = inflate(cursor, decoder, framing, segments)
    if ib.thread_id() == 0:
        trailers[index] = trailer
        chunk.record(index, cursor.outcome(), writes)


@ib.kernel(max_registers=64)
def _inflate_segments(
    chunk: ChunkArrays,
    marks: Marks,
    segments: Segments,
    subsequence_words: ib.Const,
    owners: ib.Array,
    writes: bool,
) -> None:
    """Find and measure a segment, or with `writes` decode it if it was claimed."""
    number, index = ib.block_id(), owners[ib.block_id()]
    start, data = (number - segments.firsts[index]) * segments.bits, chunk.source(index)
    end, data = start + segments.bits, data[: min(start + _MAX_OVERRUN * segments.bits >> 3, len(data))]
    decoder = ParallelDecoder(MarkedOutput(chunk, marks, index, writes), subsequence_words)
    cursor = Cursor(data, chunk.streams[index].capacity, origin=-MAX_DISTANCE)
    if writes:
        found = segments.found[number].start, segments.found[number].end, segments.claims[number]
        cursor.position, end, cursor.size = ib.block.broadcast(found)
    else:
        cursor.position = find_dynamic_block(decoder.words, data, start, end) if start else NOT_FOUND
    if not cursor.size if writes else cursor.position == NOT_FOUND:
        return
    segment = Segment(cursor.position, cursor.position, 0)
    while cursor.position < end and not cursor.peek(1):
        decode_block(cursor, decoder)
        if cursor.error_code:
            break
        segment.end, segment.size = cursor.position, cursor.size
    if not writes and ib.thread_id() == 0:
        segments.found[number] = segment
