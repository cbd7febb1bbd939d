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
    MAX_WIDTH,
    MIN_WIDTH,
    WIDENINGS,
    CodeFormat,
    Stop,
    outcome_of,
    stop_at,
)
from inbounds.compression.matches import RUN, copy_match, copy_match_in_runs, copy_run

_RUNS = 4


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
    table = _Table()
    position, size = MIN_WIDTH, 0
    while True:
        if writes:
            position, size = _decode_ordinary_codes(table, form, source, position, out, size)
        width = form.width(table.number)
        if position + width > 8 * len(source):
            return outcome_of(Stop.NO_INPUT, position, len(source), size, capacity)
        code = form.read(source, position, width)
        if stop := stop_at(code, table.number):
            if stop != Stop.CLEAR:
                return outcome_of(stop, position, len(source), size, capacity)
            position, table.number, table.base = position + width, 0, size
            continue
        start, length = table.take(code, size)
        if writes and size < capacity:
            if code < CLEAR_CODE:
                out[size] = code
            else:
                copy_match(out, size, size - start, min(length, capacity - size))
        if size + length > capacity:
            return Outcome(capacity, StreamError.TOO_LONG, position >> 3)
        position, size = position + width, size + length


@ib.struct
class _Table:
    starts: ib.Array
    lengths: ib.Array
    base: int
    """Where the segment's output starts. `starts` count from there."""
    number: int
    """The number of the next code in the segment."""

    def __init__(self) -> None:
        self.starts = ib.local(FIRST_ENTRY + MAX_CODES, ib.u32)
        self.lengths = ib.local(FIRST_ENTRY + MAX_CODES, ib.u16)
        self.base, self.number = 0, 0
        for literal in range(FIRST_ENTRY):
            self.starts[literal], self.lengths[literal] = 0, literal < CLEAR_CODE

    def take(self, code: ib.i32, size: int) -> tuple[int, int]:
        """Return the start and the length of a code's string, and add the entry that it begins at `size`."""
        start, length = self.base + self.starts[code], int(self.lengths[code])
        entry = FIRST_ENTRY + self.number
        self.starts[entry], self.lengths[entry], self.number = size - self.base, length + 1, self.number + 1
        return start, length


@ib.function
def _decode_ordinary_codes(
    table: _Table, form: CodeFormat, source: ib.Array, position: int, out: ib.Array, size: int
) -> tuple[int, int]:
    """Decode codes of one width while they are valid and far from both ends. Return the position and size."""
    width, last = form.width(table.number), MAX_CODES - 1
    for first in reversed(WIDENINGS):
        last = first + form.is_old if table.number < first + form.is_old else last
    last = min(last, table.number + (8 * len(source) - 2 * MAX_WIDTH - position) // width)
    while table.number < last:
        code = form.read(source, position, width)
        if code >= FIRST_ENTRY + table.number or not 0 < table.lengths[code] <= len(out) - size - _RUNS * RUN:
            break
        start, length = table.take(code, size)
        if length <= min(size - start, RUN):
            copy_run(out, size, out, start)
            out[size + length - (code < CLEAR_CODE)] = code
        elif code < CLEAR_CODE:
            out[size] = code
        else:
            copy_match_in_runs(out, size, size - start, length, _RUNS)
        position, size = position + width, size + length
    return position, size
