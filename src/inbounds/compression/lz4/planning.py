"""The host's walks over the frames of each stream."""

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.decompressor import UNKNOWN_SIZE
from inbounds.compression.lz4.framing import INDEPENDENT, Frame, FrameReader, Kind

_MAX_CONTENT_SIZE = 1 << 40
_TO_THE_END = 1 << 62


@ib.struct
class Part(Record):
    """A stretch of a stream that needs no earlier output: it starts at a frame or an independent block."""

    stream: int
    start: int
    end: int
    frame: Frame
    """The frame that is open at its start."""
    out_start: int = 0
    out_end: int = _TO_THE_END
    frame_start: int = 0
    """Where the output of `frame` starts."""


@ib.kernel(checks="in_place", opt_level=1)
def read_content_sizes(sizes: ib.Array, streams: ib.Ragged) -> None:
    """Add up the sizes of each stream's frames, if they all state one."""
    reader, total = FrameReader(streams[ib.global_id()], 0, Frame()), 0
    while reader.has_more():
        if reader.read().kind == Kind.HEADER:
            if not 0 < reader.frame.content_size <= _MAX_CONTENT_SIZE - total:
                return
            total += reader.frame.content_size
    sizes[ib.global_id()] = UNKNOWN_SIZE if reader.error_code else total


def plan_parts(chunk: StreamChunk, part_bytes: int) -> tuple[ib.Array, ib.Array]:
    """Cut each stream into parts of at least so many bytes. Return them, and where each stream's begin."""
    room = (chunk.streams["end"] - chunk.streams["start"]) // part_bytes + 1
    parts, counts = np.empty(room.sum(), Part.dtype), np.empty(len(chunk), np.int64)
    places = room.cumsum() - room
    _cut_streams.forall(len(chunk))(parts, counts, places, chunk.host_data, chunk.streams, part_bytes)
    firsts = np.concatenate(([0], counts.cumsum()))
    return parts[np.arange(firsts[-1]) + (places - firsts[:-1]).repeat(counts)], firsts


@ib.kernel(checks="in_place", opt_level=1)
def _cut_streams(
    parts: ib.Array, counts: ib.Array, places: ib.Array, data: ib.Array, streams: ib.Array, part_bytes: int
) -> None:
    index = ib.global_id()
    reader = FrameReader(data[streams[index].start : streams[index].end], 0, Frame())
    own, count, start = parts[places[index] :], 1, 0
    own[0] = Part(index, 0, _TO_THE_END, Frame())
    while reader.has_more() and start + 2 * part_bytes <= len(reader.data):
        is_free = not reader.frame.max_block_size or reader.frame.flags & INDEPENDENT != 0
        if is_free and start + part_bytes <= reader.at <= len(reader.data) - part_bytes:
            own[count - 1].end = start = reader.at
            own[count] = Part(index, start, _TO_THE_END, reader.frame)
            count += 1
        reader.read()
    counts[index] = count
