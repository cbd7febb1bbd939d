"""The kernels that decode frames. A block of threads takes each `Part`.

A frame does not say how large its blocks' outputs are, so a stream of several parts is measured first.
"""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.record import Record
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.literals import copy_by_block
from inbounds.compression.lz4.blocks import decode_block
from inbounds.compression.lz4.cursor import Cursor
from inbounds.compression.lz4.error_codes import Lz4Error
from inbounds.compression.lz4.framing import INDEPENDENT, Frame, FrameReader, Item, Kind
from inbounds.compression.lz4.syntax import Lz4Syntax
from inbounds.compression.lz4.xxhash import xxh32_by_block

_INHERITED = -1


@ib.struct
class PartResult(Record):
    outcome: Outcome
    frame_start: int = _INHERITED
    """Where the output of the last frame starts, if its header is in this part."""
    checksum_offset: int = 0
    """If the part ends a frame that others began, this is where its checksum lies, which is still to be
    verified. The frame's output ends at `frame_end`."""
    frame_end: int = 0


@ib.kernel
def decode_parts_serially(
    results: ib.Array, chunk: ChunkArrays, parts: ib.Array, window_bytes: ib.Const, writes: bool
) -> None:
    _decode_part(results, chunk, parts, window_bytes, writes)


@ib.kernel(max_registers=64, opt_level=1)
def decode_parts_in_parallel(
    results: ib.Array, chunk: ChunkArrays, parts: ib.Array, window_bytes: ib.Const, writes: bool
) -> None:
    _decode_part(results, chunk, parts, window_bytes, writes)


@ib.function
def _decode_part(
    results: ib.Array, chunk: ChunkArrays, parts: ib.Array, window_bytes: ib.Const, writes: bool
) -> None:
    """Decode a part, or without `writes` only measure it."""
    part, result = parts[ib.block_id()], PartResult(Outcome(0, 0, 0))
    data, capacity = chunk.source(part.stream), chunk.streams[part.stream].capacity
    out = chunk.target(part.stream)[: min(part.out_end, capacity)] if writes else chunk.out
    cursor = Cursor(out, capacity, writes, part.out_start)
    reader = FrameReader(data, part.start, part.frame.copy())
    while reader.has_more() and reader.at < part.end and not cursor.error_code:
        item = reader.read()
        if item.kind == Kind.HEADER:
            result.frame_start = cursor.origin = cursor.size
        elif writes:
            frame_start = part.frame_start if result.frame_start == _INHERITED else result.frame_start
            _verify(cursor, data, item, reader.frame, frame_start, result)
        if item.kind in (Kind.COMPRESSED_BLOCK, Kind.STORED_BLOCK) and not cursor.error_code:
            _decode_frame_block(cursor, data, item, reader.frame, window_bytes)
    if reader.error_code:
        cursor.fail(reader.error_code, reader.offset)
    if ib.thread_id() == 0:
        result.outcome = cursor.outcome()
        results[ib.block_id()] = result


@ib.function
def _decode_frame_block(
    cursor: Cursor, data: ib.Array, item: Item, frame: Frame, window_bytes: ib.Const
) -> None:
    block, size_before = data[item.start : item.end], cursor.size
    if frame.flags & INDEPENDENT:
        cursor.origin = cursor.size
    if item.kind == Kind.STORED_BLOCK:
        length = min(len(block), cursor.capacity - cursor.size)
        if cursor.writes:
            copy_by_block(cursor.out[cursor.size :], block[:length])
        cursor.size += length
        if length < len(block):
            cursor.fail(StreamError.TOO_LONG, item.start + length)
        return
    decode_block(cursor, data[: item.end], item.start, Lz4Syntax(), window_bytes)
    if cursor.error_code == StreamError.TRUNCATED:
        cursor.error_code = Lz4Error.BLOCK_END
    if cursor.size - size_before > frame.max_block_size:
        cursor.fail(Lz4Error.BLOCK_SIZE, item.start - 4)


@ib.function
def _verify(cursor: Cursor, data: ib.Array, item: Item, frame: Frame, start: int, result: PartResult) -> None:
    """Verify a block's checksum, or the size and the checksum of a frame whose output is from `start` on."""
    is_end = item.kind == Kind.END_MARK
    if is_end and frame.content_size not in (0, cursor.size - start):
        cursor.fail(StreamError.WRONG_SIZE, item.start - 4)
    elif is_end and item.has_checksum and result.frame_start == _INHERITED:
        result.checksum_offset, result.frame_end = item.end, cursor.size
    elif item.has_checksum:
        content = cursor.out[start : cursor.size] if is_end else data[item.start : item.end]
        if not _has_checksum(content, data, item.end):
            cursor.fail(StreamError.CHECKSUM if is_end else Lz4Error.BLOCK_CHECKSUM, item.end)


@ib.function
def _has_checksum(content: ib.Array, data: ib.Array, offset: int) -> bool:
    return bool(xxh32_by_block(content) == little_endian(data, offset, 4))


@ib.kernel(opt_level=1)
def verify_shared_frames(results: ib.Array, chunk: ChunkArrays, parts: ib.Array) -> None:
    """Verify the checksum of each frame that several parts have decoded."""
    part, result = parts[ib.block_id()], results[ib.block_id()]
    offset, end = ib.block.broadcast((result.checksum_offset, result.frame_end))
    if offset:
        content = chunk.target(part.stream)[part.frame_start : end]
        if not _has_checksum(content, chunk.source(part.stream), offset) and ib.thread_id() == 0:
            result.outcome = Outcome(end, StreamError.CHECKSUM, offset)


@ib.kernel(opt_level=1)
def join_parts(
    chunk: ChunkArrays, parts: ib.Array, results: ib.Array, firsts: ib.Array, were_measured: bool
) -> None:
    """Give each stream the outcome of its first bad part, or of its last. Place parts that were measured."""
    index = ib.global_id()
    capacity, outcome, position, frame_start = chunk.streams[index].capacity, Outcome(0, 0, 0), 0, 0
    for number in range(firsts[index], firsts[index + 1]):
        part, result = parts[number], results[number]
        if were_measured:
            part.out_start, part.frame_start = min(position, capacity), min(frame_start, capacity)
            if result.frame_start != _INHERITED:
                frame_start = position + result.frame_start
            part.out_end = position = position + result.outcome.size
        if not outcome.error_code and outcome.size <= capacity:
            outcome = result.outcome.copy()
            outcome.size = position if were_measured else outcome.size
    chunk.record(index, outcome, not were_measured)
