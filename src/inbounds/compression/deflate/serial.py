"""The CPU's decoder: a thread for each stream."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.deflate.blocks import inflate
from inbounds.compression.deflate.code_lengths import MAX_LENGTHS, PRECODE_ENTRIES, read_code_lengths
from inbounds.compression.deflate.cursor import END_OF_BLOCK, Cursor, token_event
from inbounds.compression.deflate.huffman import (
    DISTANCE_SYMBOLS,
    FIXED_LENGTHS,
    INVALID,
    LITERAL,
    LITERAL_SYMBOLS,
    MATCH,
    MAX_CODE_BITS,
    BlockCodes,
    HuffmanCode,
)
from inbounds.compression.error_codes import StreamError
from inbounds.compression.literals import copy_by_block
from inbounds.compression.matches import RUN, copy_match, copy_match_in_runs

_LITERAL_BITS, _DISTANCE_BITS = 11, 8
_REFILL_BITS = 56
_LITERAL_RUN = _REFILL_BITS // _LITERAL_BITS
_FAST_MARGIN = 258 + RUN


@ib.kernel
def inflate_serially(chunk: ChunkArrays, trailers: ib.Array, framing: int, writes: ib.Const) -> None:
    """Decode a stream, or without `writes` only measure it."""
    index = ib.block_id()
    cursor = Cursor(chunk.source(index), chunk.streams[index].capacity)
    decoder = _SerialDecoder(chunk.target(index) if writes else chunk.out, writes)
    trailers[index] = inflate(cursor, decoder, framing)
    chunk.record(index, cursor.outcome(), writes)


@ib.struct
class _BitReader:
    """Holds at least `_REFILL_BITS` bits after each `refill`. Past the end of the data they are zeros."""

    data: ib.Array
    next: int
    buffer: ib.u64
    count: int

    def __init__(self, cursor: Cursor) -> None:
        self.data, self.next, self.buffer, self.count = cursor.data, cursor.position >> 3, 0, 0
        self.refill()
        self.skip(cursor.position & 7)

    @property
    def position(self) -> int:
        return 8 * self.next - self.count

    def refill(self) -> None:
        if self.next + 8 <= len(self.data):
            self.add(little_endian(self.data, self.next, 8))
            return
        word, at = 0, len(self.data)
        while at > self.next:
            at -= 1
            word = word << 8 | int(self.data[at])
        self.add(word)

    def add(self, word: int) -> None:
        """Refill from the eight bytes at `next`."""
        self.buffer |= ib.u64(word) << (self.count & 63)
        self.next += 63 - self.count >> 3
        self.count |= _REFILL_BITS

    def peek(self) -> ib.u32:
        return ib.u32(self.buffer)

    def skip(self, count: ib.Number) -> None:
        self.buffer >>= count & 63
        self.count -= count


@ib.struct
class _SerialDecoder:
    out: ib.Array
    writes: ib.Const
    codes: BlockCodes
    has_fixed_codes: bool

    def __init__(self, out: ib.Array, writes: ib.Const) -> None:
        self.out, self.writes, self.has_fixed_codes = out, writes, False
        self.codes = BlockCodes(_LITERAL_BITS, _DISTANCE_BITS, in_shared_memory=False)

    def copy_stored(self, cursor: Cursor, stored: ib.Array) -> None:
        if self.writes:
            copy_by_block(self.out[cursor.size :], stored)

    def read_codes(self, cursor: Cursor, is_fixed: bool) -> bool:
        if is_fixed and self.has_fixed_codes:
            return True
        lengths, self.has_fixed_codes = ib.local(MAX_LENGTHS, ib.u8), is_fixed
        if is_fixed:
            literals, distances = LITERAL_SYMBOLS, DISTANCE_SYMBOLS
            for symbol in range(MAX_LENGTHS):
                lengths[symbol] = FIXED_LENGTHS[symbol]
        else:
            reader = _BitReader(cursor)
            literals, distances = read_code_lengths(reader, lengths, ib.local(PRECODE_ENTRIES, ib.u8))
            cursor.position = reader.position
        if literals:
            _build(self.codes.literals, lengths[:literals])
            _build(self.codes.distances, lengths[literals:][:distances])
        return literals > 0

    def decode_tokens(self, cursor: Cursor) -> None:
        reader, out = _BitReader(cursor), self.out
        while True:
            cursor.size = self._decode_fast(reader, cursor)
            reader.refill()
            start, room = reader.position, cursor.capacity - cursor.size
            token = self.codes.read_token(reader)
            is_overrun = reader.position > 8 * len(reader.data)
            event = token_event(token, is_overrun, cursor.size - cursor.origin, room)
            size = 0 if event and event != StreamError.TOO_LONG else min(token.size, room)
            if self.writes and size:
                if token.distance:
                    copy_match(out, cursor.size, token.distance, size)
                else:
                    out[cursor.size] = token.value
            cursor.size += size
            if event:
                cursor.position = reader.position
                if event != END_OF_BLOCK:
                    cursor.fail(event, start >> 3)
                return

    def _decode_fast(self, reader: _BitReader, cursor: Cursor) -> int:
        """Decode ordinary tokens, while both ends are too far to need tests. Return the new size."""
        out, size, primary = self.out, cursor.size, self.codes.literals.primary
        last_size = (len(out) if self.writes else cursor.capacity) - _FAST_MARGIN
        if reader.next + 16 > len(reader.data):
            return size
        word = little_endian(reader.data, reader.next, 8)
        while reader.next + 16 <= len(reader.data) and size <= last_size:
            reader.add(word)
            word = little_endian(reader.data, reader.next, 8)  # It is ready by the next refill.
            entry = primary[reader.peek() & len(primary) - 1]
            if entry & LITERAL:
                for k in ib.unroll(range(_LITERAL_RUN)):
                    reader.skip(entry & 63)
                    if self.writes:
                        out[size] = entry >> 16
                    size += 1
                    entry = primary[reader.peek() & len(primary) - 1]
                    if k + 1 < _LITERAL_RUN and not entry & LITERAL:
                        break
                continue
            before = reader.buffer, reader.count
            token = self.codes.read_token(reader)
            if token.flags & (MATCH | INVALID) != MATCH or token.distance > size - cursor.origin:
                reader.buffer, reader.count = before
                break
            if self.writes:
                copy_match_in_runs(out, size, token.distance, token.value)
            size += token.value
        return size


@ib.function
def _build(code: HuffmanCode, lengths: ib.Array) -> None:
    places = ib.local(MAX_CODE_BITS + 1, ib.i32)
    for length in range(len(places)):
        places[length] = 0
    for length in lengths:
        places[length & MAX_CODE_BITS] += 1
    first_code, first_place = 0, 0
    for length in range(1, MAX_CODE_BITS + 1):
        count, places[length] = int(places[length]), first_place
        code.limits[length] = first_code + count << MAX_CODE_BITS - length
        code.offsets[length] = first_place - first_code
        first_code, first_place = first_code + count << 1, first_place + count
    for symbol in range(len(lengths)):
        if length := lengths[symbol] & MAX_CODE_BITS:
            code.ordered[places[length]] = code.entry_of(symbol, length)
            places[length] += 1
    # The table for codes of up to some length is two copies of that for shorter ones, plus the new codes.
    code.primary[0] = code.other_entry()
    for length in range(1, code.bits + 1):
        half = 1 << length - 1
        lower, upper = code.primary[:half], code.primary[half:][:half]
        for index in range(half):
            upper[index] = lower[index]
        for place in range(places[length - 1] if length > 1 else 0, places[length]):
            code.primary[ib.bit_reverse(ib.u32(place - code.offsets[length])) >> 32 - length] = code.ordered[
                place
            ]
