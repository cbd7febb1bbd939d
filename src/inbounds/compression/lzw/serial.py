"""The CPU's decoder: a thread for each stream.

An entry of the table is a match in the earlier output. A photograph's literals and matches follow no pattern,
so both take one path: it copies a short run, and stores the code over a literal's run or just after a match.
"""

import inbounds as ib
from inbounds.batching.byte_order import big_endian
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lzw.codes import (
    CLEAR_CODE,
    END_CODE,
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

_GROUP = 4
"""So many codes are read with one load."""
_SPAN = _GROUP * RUN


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
        if writes and not form.is_old:
            position, size = _decode_ordinary_codes(table, source, position, out, size)
        width = form.width(table.number)
        if position + width > 8 * len(source):
            return outcome_of(Stop.NO_INPUT, position, len(source), size, capacity)
        code = form.read(source, position, width)
        if stop := stop_at(code, table.number):
            if stop != Stop.CLEAR:
                return outcome_of(stop, position, len(source), size, capacity)
            position, table.number, table.base = position + width, 0, size
            continue
        table.begin_entry(size - table.base)
        start, length = table.string(code)
        table.number += 1
        if writes and size < capacity:
            if code < CLEAR_CODE:
                out[size] = code
            else:
                copy_match(out, size, size - table.base - start, min(length, capacity - size))
        if size + length > capacity:
            return Outcome(capacity, StreamError.TOO_LONG, position >> 3)
        position, size = position + width, size + length


@ib.struct
class _Table:
    starts: ib.Array
    """Where each entry's string starts. It ends with the first byte of the next entry's.

    So a literal, whose start is 0 like the next one's, has one byte. Clear and End are far too long.
    """
    base: int
    """Where the segment's output starts. `starts` count from there."""
    number: int
    """The number of the next code in the segment."""

    def __init__(self) -> None:
        self.starts = ib.local(FIRST_ENTRY + MAX_CODES, ib.u32)
        self.base, self.number = 0, 0
        for code in range(len(self.starts)):
            self.starts[code] = 0
        self.starts[END_CODE] = 1 << 31

    def begin_entry(self, size: int) -> None:
        """Say where in the segment the next code's string starts, which also completes the entry before."""
        self.starts[FIRST_ENTRY + self.number] = size

    def string(self, code: ib.Number) -> tuple[int, int]:
        """Return the start of a code's string in the segment's output, and its length."""
        start = self.starts[code]
        return int(start), int(self.starts[int(code) + 1] - start) + 1


@ib.function
def _decode_ordinary_codes(
    table: _Table, source: ib.Array, position: int, out: ib.Array, size: int
) -> tuple[int, int]:
    """Decode codes of one width while they are valid and far from both ends. Return the position and size."""
    width, last = MAX_WIDTH, MAX_CODES - 1
    for narrower, first in reversed(tuple(enumerate(WIDENINGS))):
        if table.number < first:
            width, last = MIN_WIDTH + narrower, first
    last = min(last, table.number + (8 * len(source) - 64 - position) // width)
    out, size = out[table.base :], size - table.base
    while table.number < last:
        first = table.number
        size = _decode_short_strings(table, source, position, width, last, out, size)
        position += (table.number - first) * width
        code = _bits_at(source, position) >> 64 - width
        if table.number >= last or code >= FIRST_ENTRY + table.number:
            break
        table.begin_entry(size)
        start, length = table.string(code)
        if code < FIRST_ENTRY or length > len(out) - _SPAN - size:
            break
        copy_match_in_runs(out, size, size - start, length, _GROUP)
        position, size, table.number = position + width, size + length, table.number + 1
    return position, table.base + size


@ib.function
def _decode_short_strings(
    table: _Table, source: ib.Array, position: int, width: int, last: int, out: ib.Array, size: int
) -> int:
    """Decode groups of codes, up to one whose string is long or begins in its own group. Return the size.

    A group's entries are all loaded first, since a load may have to wait for the addresses of earlier stores.
    """
    while 0 <= table.number <= min(last, MAX_CODES) - _GROUP and 0 <= size < len(out) - _SPAN:
        bits, first_incomplete = _bits_at(source, position), END_CODE + table.number
        codes = tuple(bits << (k * width & 63) >> (64 - width & 63) for k in range(_GROUP))
        position += _GROUP * width
        for code, (start, length) in zip(codes, tuple(table.string(each) for each in codes), strict=True):
            if code >= first_incomplete or length > RUN:
                return size
            table.begin_entry(size)
            target = out[size:][: RUN + 1]
            copy_run(target, 0, out, start)
            target[length - (code < CLEAR_CODE)] = code
            size, table.number = size + length, table.number + 1
    return size


@ib.function
def _bits_at(source: ib.Array, position: int) -> ib.u64:
    """Return at least 57 bits, of which the first is the highest."""
    return ib.u64(big_endian(source, position >> 3, 8)) << (position & 7)
