"""The CPU's decoder: a thread for each stream.

An entry of the table is a match in the earlier output. A photograph's literals and matches follow no pattern,
so both take one path: it copies a short run, and stores the code over a literal's run or just after a match.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lzw.codes import (
    CLEAR_CODE,
    FIRST_ENTRY,
    MAX_CODES,
    MIN_WIDTH,
    CodeFormat,
    Stop,
    outcome_of,
    stop_at,
)
from inbounds.compression.matches import RUN, copy_match, copy_run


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
    starts, lengths = ib.local(FIRST_ENTRY + MAX_CODES, ib.u32), ib.local(FIRST_ENTRY + MAX_CODES, ib.u16)
    for literal in range(CLEAR_CODE):
        starts[literal], lengths[literal] = 0, 1
    position, number, size, base = MIN_WIDTH, 0, 0, 0  # `starts` count from `base`, the segment's start.
    while True:
        width = form.width(number)
        if position + width > 8 * len(source):
            return outcome_of(Stop.NO_INPUT, position, len(source), size, capacity)
        code = form.read(source, position, width)
        if stop := stop_at(code, number):
            if stop != Stop.CLEAR:
                return outcome_of(stop, position, len(source), size, capacity)
            position, number, base = position + width, 0, size
            continue
        start, length = base + starts[code], int(lengths[code])
        starts[FIRST_ENTRY + number], lengths[FIRST_ENTRY + number] = size - base, length + 1
        if length <= min(size - start, RUN) and size + RUN < len(out):
            copy_run(out, size, out, start)
            out[size + length - (code < CLEAR_CODE)] = code
        else:
            if writes and size < capacity:
                if code < CLEAR_CODE:
                    out[size] = code
                else:
                    copy_match(out, size, size - start, min(length, capacity - size))
            if size + length > capacity:
                return Outcome(capacity, StreamError.TOO_LONG, position >> 3)
        position, number, size = position + width, number + 1, size + length
