"""The CPU's decoder: a thread for each stream.

An entry of the table is a match in the earlier output, so the table holds only where each string starts.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lzw.codes import (
    FIRST_ENTRY,
    MAX_CODES,
    MIN_WIDTH,
    CodeFormat,
    Stop,
    outcome_of,
    stop_at,
)
from inbounds.compression.matches import copy_match


@ib.kernel
def decode_serially(chunk: ChunkArrays, writes: bool) -> None:
    """Decode a stream, or without `writes` only measure it."""
    index = ib.block_id()
    source, out = chunk.source(index), chunk.target(index) if writes else chunk.out
    chunk.record(index, _decode(source, out, chunk.streams[index].capacity, writes), writes)


@ib.function
def _decode(source: ib.Array, out: ib.Array, capacity: int, writes: bool) -> Outcome:
    form = CodeFormat(source)
    if (error := form.start_error(source)).error_code:
        return error.copy()
    starts = ib.local(MAX_CODES, ib.u32)  # They wrap, but a segment's output is far shorter than 4 GiB.
    position, number, size = MIN_WIDTH, 0, 0
    while True:
        width = form.width(number)
        if position + width > 8 * len(source):
            return outcome_of(Stop.NO_INPUT, position, len(source), size, capacity)
        code = form.read(source, position, width)
        if stop := stop_at(code, number):
            if stop != Stop.CLEAR:
                return outcome_of(stop, position, len(source), size, capacity)
            position, number = position + width, 0
            continue
        starts[number], length, distance = size, 1, 0
        if code >= FIRST_ENTRY:
            start, end = starts[code - FIRST_ENTRY], starts[code - FIRST_ENTRY + 1]
            length, distance = int(end - start) + 1, int(ib.u32(size) - start)
        if writes and size < capacity:
            if distance:
                copy_match(out, size, distance, min(length, capacity - size))
            else:
                out[size] = code
        if size + length > capacity:
            return Outcome(capacity, StreamError.TOO_LONG, position >> 3)
        position, number, size = position + width, number + 1, size + length
