"""The output between Huffman decoding and match copying, which needs no list of matches.

Literals are in their places. A match is at least three bytes long, so it holds its own distance and length in
its first three, and a bitmap with a bit for each byte marks where it starts.
"""

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.batching.rounding import round_up
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.deflate.huffman import Token
from inbounds.compression.matches import BYTES_PER_THREAD, MatchTile

_MIN_MATCH = 3
_OVERLAP = 272
"""This is the longest match, rounded up to a thread's bytes."""
_CUT_DISTANCE, _TILES_TAKEN, _TILES_DONE, _BITMAP = range(4)


def mark_words(capacities: ib.Array) -> ib.Array:
    """Return how many words of `Marks` each stream has."""
    return (capacities + 31) // 32 + _BITMAP


@ib.struct
class Marks:
    """The bitmaps of a chunk, which start as zeros.

    Three words come before each. One has the distance of a last match that the capacity cuts to under three
    bytes, and two count tiles.
    """

    words: ib.Array
    starts: ib.Array

    def of(self, index: int) -> ib.Array:
        return self.words[self.starts[index] : self.starts[index + 1]]


@ib.struct
class MarkedOutput:
    """One stream's output and marks. Both are empty if it is only measured."""

    out: ib.Array
    marks: ib.Array
    writes: bool

    def __init__(self, chunk: ChunkArrays, marks: Marks, index: int, writes: bool) -> None:
        stream, self.writes = chunk.streams[index], writes
        self.out = chunk.out[stream.out_start :][: round_up(stream.capacity, 4)] if writes else chunk.out
        self.marks = marks.of(index)


@ib.struct
class TokenWriter:
    """Writes one thread's tokens, a word at a time. Only its first and last word are shared with others."""

    output: MarkedOutput
    base: int
    """The other positions count from this byte of the output, so that they fit 32 bits."""
    words: ib.Array
    start: ib.i32
    at: ib.i32
    word: ib.u32
    """The bytes so far of the word that `at` is in."""

    def __init__(self, output: MarkedOutput, position: int) -> None:
        self.output, self.base = output, min(position, len(output.out)) & -32
        self.words = output.out[self.base :].view(ib.u32)
        self.start, self.at, self.word = position & 31, position & 31, 0

    def put(self, token: Token, size: ib.i32) -> None:
        """Write some literals, or the first `size` bytes of a match."""
        value, at = ib.u32(token.value), self.at
        if token.distance:
            value = ib.u32(token.distance - 1 | size - _MIN_MATCH << 16) & 0xFFFFFF
            ib.atomic_or(self.output.marks, _BITMAP + (self.base >> 5) + (at >> 5), ib.u32(1) << (at & 31))
            if size < _MIN_MATCH:
                self.output.marks[_CUT_DISTANCE] = token.distance
        self.word |= value << 8 * (at & 3)
        self.at += size
        if passed := (self.at >> 2) - (at >> 2):
            if at & -4 >= self.start:
                self.words[at >> 2] = self.word
            else:
                self._store_bytes(self.start, (at | 3) + 1)
            self.word = ib.funnel_shift_left(0, value, 8 * (at & 3))
            if passed > 1:
                if at & 2:
                    self.words[(at >> 2) + 1] = self.word
                self.word = 0

    def flush(self) -> None:
        self._store_bytes(max(self.at & -4, self.start), self.at)

    def _store_bytes(self, start: ib.i32, end: ib.i32) -> None:
        for at in range(start, end):
            self.output.out[self.base + at] = self.word >> 8 * (at & 3)


@ib.kernel(max_registers=64)
def copy_marked_matches(chunk: ChunkArrays, marks: Marks, are_shared: ib.Const) -> None:
    """Finish a stream tile by tile. Tiles overlap, so that each holds the whole of the matches that it takes.

    If streams `are_shared`, several thread blocks take a stream's tiles in turn. Each finds its origins at
    once, and waits for the tile before only to copy from them.
    """
    index, first = ib.block_id(), ib.i32(BYTES_PER_THREAD * ib.thread_id())
    out, own_marks, tile = chunk.target(index)[: chunk.outcomes[index].size], marks.of(index), MatchTile()
    step, is_leader, number = tile.size - _OVERLAP, ib.thread_id() == 0, 0
    ib.barrier()
    while True:
        if are_shared:
            number = int(ib.block.broadcast(ib.atomic_add(own_marks, _TILES_TAKEN, 1) if is_leader else 0))
        if (base := number * step) >= len(out):
            return
        found = _marks_at(own_marks, base + first, min(base + step, len(out)))
        has_added = found != 0
        while found:
            start, found = first + ib.ctz(found), found & found - 1
            tile.add(start, *_match_at(out, base + start, own_marks))
        if are_shared:
            ib.barrier()
            origins = tile.find_origins(base)
            while is_leader and ib.atomic_load(own_marks, _TILES_DONE) < number:
                pass
            ib.barrier()
            tile.fill(out, base, origins)
            if is_leader:
                ib.atomic_store(own_marks, _TILES_DONE, number + 1)
        else:
            tile.copy(out, base, has_added)
            number += 1


@ib.function
def _marks_at(marks: ib.Array, position: int, size: int) -> ib.u32:
    """Return the marks of one thread's bytes. Past the first damage, threads may have marked anything."""
    if position >= size:
        return ib.u32(0)
    count = min(size - position, BYTES_PER_THREAD)
    return marks[_BITMAP + (position >> 5)] >> (position & 31) & (ib.u32(1) << count) - 1


@ib.function
def _match_at(out: ib.Array, at: int, marks: ib.Array) -> tuple[ib.i32, ib.i32]:
    if at + _MIN_MATCH > len(out):
        return ib.i32(marks[_CUT_DISTANCE]), ib.i32(len(out) - at)
    packed = ib.i32(little_endian(out, at, _MIN_MATCH))
    return (packed & 0xFFFF) + 1, (packed >> 16) + _MIN_MATCH
