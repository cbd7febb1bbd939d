"""Bitstreams, which are read backwards from their last byte."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays


@ib.function
def peek(words: ib.Array, position: ib.Number) -> ib.u32:
    """Return the 32 bits below a position, with the next one to be read as the highest.

    A damaged bitstream may run out of `words`. It then gives arbitrary bits, and is refused at its end.
    """
    pair = words[min(ib.u32(position - 33 >> 5), ib.u32(len(words) - 2)) :][:2]
    return ib.funnel_shift_left(pair[1], pair[0], -position)


@ib.function
def peek_wide(words: ib.Array, position: ib.Number) -> ib.u64:
    """Do `peek` for 64 bits."""
    three, shift = words[min(ib.u32(position - 65 >> 5), ib.u32(len(words) - 3)) :][:3], -position & 31
    return (ib.u64(three[2]) << 32 | ib.u64(three[1])) << shift | ib.u64(three[0]) << shift >> 32


@ib.function
def without_bits(window: ib.u32, count: ib.Number) -> ib.u32:
    """Drop the highest bits of a window. The count is taken modulo 32, so it may be an entry of a table."""
    return window << (count & 31)


@ib.struct
class Bitstream:
    """The bits of `words` from `floor` up to `position` are unread. A valid stream is read exactly."""

    words: ib.Array
    floor: int
    position: int

    def peek(self) -> ib.u32:
        return peek(self.words, self.position)

    def read(self, count: ib.Number) -> ib.u32:
        value = ib.funnel_shift_left(ib.u32(0), self.peek(), count)
        self.position -= count
        return value

    def stage(self, shared: ib.Array) -> int:
        """Copy the next words to shared memory with a warp, and return the position of their lowest bit."""
        first = (self.position - 1 >> 5) + 1 - len(shared)
        ib.warp.sync()
        for row in ib.unroll(range(len(shared) // 32)):
            index = 32 * row + ib.lane_id()
            shared[index] = self.words[max(first + index, 0)]
        ib.warp.sync()
        return 32 * first


@ib.struct
class Source:
    """A compressed stream, as bytes and as a part of its chunk's aligned words."""

    data: ib.Array
    words: ib.Array
    start: int

    def __init__(self, chunk: ChunkArrays, index: int) -> None:
        self.data, self.words = chunk.source(index), chunk.data.view(ib.u32)
        self.start = chunk.streams[index].start

    def bitstream(self, start: int, end: int) -> Bitstream:
        """Return the bits of these bytes below their highest 1. If there is none, the stream is overrun."""
        floor, last = 8 * (self.start + start), self.data[end - 1] if start < end else 0
        position = 8 * (self.start + end - 1) + last.bit_length() - 1 if last else floor - 1
        return Bitstream(self.words, floor, position)
