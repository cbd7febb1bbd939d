"""The GPU's decoder. The blocks of a stream take its segments in turn.

A segment needs two numbers from the one before it: where its codes start, and where its output does. Each is
passed on as soon as it is known. While a block waits for the first, it reads the codes at the likeliest
place, since most writers put their Clear codes at equal distances.
"""

import numpy as np

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, Outcome, StreamChunk
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lzw.codes import MIN_WIDTH, CodeFormat, Stop, outcome_of
from inbounds.compression.lzw.segment import THREADS, Segment

_BLOCKS_PER_MULTIPROCESSOR = 4
_MAX_STREAM_BLOCKS = 32
_MIN_BLOCK_BYTES = 4096
"""A stream has at most one block for so many of its bytes, which are a little less than a full segment's."""
_USUAL_CODES = 3837
"""The codes in a segment from libtiff, with its Clear code."""
_TICKETS, _POSITION, _SIZE = range(3)  # The words that a stream's blocks share.
_TURN_BITS = 8
_TURN_MASK = (1 << _TURN_BITS) - 1
_ENDED = -1
STREAM_SCRATCH_BYTES = 8 * (3 + _MAX_STREAM_BLOCKS)


def decode_in_segments(chunk: StreamChunk, writes: bool) -> None:
    """Share the device's blocks among the streams, by their lengths."""
    info, lengths = ib.device_info(chunk.uploader.device), chunk.streams["end"] - chunk.streams["start"]
    share = max(int(lengths.sum()) // (_BLOCKS_PER_MULTIPROCESSOR * info.multiprocessors), _MIN_BLOCK_BYTES)
    most = _MAX_STREAM_BLOCKS if info.features.blocks_may_wait else 1
    owners = np.arange(len(chunk)).repeat(np.minimum(lengths // share + 1, most))
    tables = chunk.uploader.upload_all(owners, np.zeros(3 * len(chunk), np.int64))
    _decode_segments[len(owners), THREADS](chunk.arrays, *tables, writes)


@ib.struct
class _Relay:
    """Passes a number from each segment to the next, in a word `number << 8 | turn`. One thread uses it.

    The turn is the next segment's ticket modulo 256, which is more than a stream has blocks.
    """

    words: ib.Array
    index: ib.Const

    def latest(self, ticket: int) -> tuple[int, int]:
        """Return the last number that was passed on, and how many turns are left before this ticket's."""
        word = int(ib.atomic_or(self.words, self.index, 0))
        return word >> _TURN_BITS, 0 if word < 0 else (ticket - word) & _TURN_MASK

    def wait(self, ticket: int) -> int:
        """Return the number for this ticket, or `_ENDED` if the stream has no such segment."""
        number, turns = self.latest(ticket)
        while turns:
            number, turns = self.latest(ticket)
        return number

    def pass_on(self, ticket: int, number: int) -> None:
        ib.atomic_exchange(self.words, self.index, number << _TURN_BITS | (ticket + 1) & _TURN_MASK)


@ib.kernel(max_registers=64)
def _decode_segments(chunk: ChunkArrays, owners: ib.Array, shared_words: ib.Array, writes: bool) -> None:
    """Decode segments of one stream until none is left, or without `writes` only measure them."""
    index, is_leader = owners[ib.block_id()], ib.thread_id() == 0
    source, stream, words = chunk.source(index), chunk.streams[index].copy(), shared_words[3 * index :][:3]
    segment = Segment(CodeFormat(source))
    if (error := segment.form.start_error(source)).error_code:
        if is_leader and ib.atomic_add(words, _TICKETS, 1) == 0:
            chunk.record(index, error, writes)
        return
    stride = segment.form.offset(_USUAL_CODES)
    while True:
        ticket = ib.atomic_add(words, _TICKETS, 1) if is_leader else 0
        position = _read_segment(segment, chunk, index, _Relay(words, _POSITION), ticket, stride)
        if position == _ENDED:
            return
        stride, size, start = segment.bits, segment.place_strings(), 0
        if is_leader:
            start = _Relay(words, _SIZE).wait(ticket)
            _Relay(words, _SIZE).pass_on(ticket, start + size)
        start = ib.block.broadcast(start)
        if (room := stream.capacity - start) < 0:
            return
        if writes:
            segment.write_strings(chunk.target(index)[start:][: min(size, room)], ib.i32(start & 3))
        if size > room:
            _fail_too_long(chunk, index, segment, position, room, writes)
            return
        if segment.stop != Stop.CLEAR and is_leader:
            end = position + segment.form.offset(segment.count)
            chunk.record(
                index, outcome_of(segment.stop, end, len(source), start + size, stream.capacity), writes
            )


@ib.function
def _read_segment(
    segment: Segment, chunk: ChunkArrays, index: int, relay: _Relay, ticket: int, stride: int
) -> int:
    """Read the codes of a ticket's segment. Return the bit of the stream at which it starts, or `_ENDED`.

    The relay counts bits from the end of the first Clear code. `stride` is the likely length of a segment.
    """
    stream, is_leader, place = chunk.streams[index].copy(), ib.thread_id() == 0, 0
    if is_leader:
        place, turns = relay.latest(ticket)
        place += turns * stride
    place = ib.block.broadcast(place)
    while (guess := place) != _ENDED:
        segment.read_codes(chunk.data.view(ib.i32), 8 * stream.start + MIN_WIDTH + guess, 8 * stream.end)
        if is_leader:
            place = relay.wait(ticket)
            if place == guess:
                relay.pass_on(ticket, guess + segment.bits if segment.stop == Stop.CLEAR else _ENDED)
        place = ib.block.broadcast(place)
        if place == guess:
            return MIN_WIDTH + int(guess)
    return _ENDED


@ib.function
def _fail_too_long(
    chunk: ChunkArrays, index: int, segment: Segment, position: int, room: int, writes: bool
) -> None:
    """Blame the first code whose string does not fit."""
    for number in range(ib.thread_id(), segment.count, THREADS):
        start, end = segment.string(number)
        if start <= room < end:
            offset = position + segment.form.offset(number) >> 3
            chunk.record(index, Outcome(chunk.streams[index].capacity, StreamError.TOO_LONG, offset), writes)
