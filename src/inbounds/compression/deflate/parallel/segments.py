"""Spreads a long stream over many thread blocks.

Each segment of its bytes looks for the first valid header of a dynamic block, and measures the blocks that
start in the segment from there. That may be a false header. So the stream's own thread block walks from the
start, and claims a segment only if it arrives at exactly that bit. The claimed ones are then decoded side by
side. Whatever else there is, such as damage or a final block, is left to the walk.
"""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.deflate.code_lengths import (
    MAX_HEADER_BITS,
    PRECODE_ENTRIES,
    read_code_lengths,
    read_precode,
)
from inbounds.compression.deflate.cursor import Cursor
from inbounds.compression.deflate.huffman import MAX_DISTANCE
from inbounds.compression.deflate.parallel.window import SLACK_BYTES, WindowReader, load_window
from inbounds.compression.votes import first_thread

NOT_FOUND = -1


@ib.struct
class Segment(Record):
    """Some whole blocks, from bit `start` to bit `end`, that decode to `size` bytes."""

    start: int
    end: int
    size: int


@ib.struct
class Segments:
    """The segments of a chunk. A short stream has none."""

    found: ib.Array
    claims: ib.Array
    """Where each segment's output starts, or 0 if it is not claimed."""
    firsts: ib.Array
    """The first segment of each stream. A last item has the end."""
    bits: int
    """The length of a segment."""

    def claim(self, cursor: Cursor) -> None:
        """Move the cursor of this thread block's stream past the segments that start at it.

        One that might reach before the output's start or past its capacity is left, so none can fail.
        """
        first = self.firsts[ib.block_id()]
        count = self.firsts[ib.block_id() + 1] - first
        while cursor.position < count * self.bits:
            number = cursor.position // self.bits
            segment = self.found[first + number].copy()
            fits = cursor.origin + MAX_DISTANCE <= cursor.size <= cursor.capacity - segment.size
            if not (fits and segment.start == cursor.position < segment.end):
                return
            if ib.thread_id() == 0:
                self.claims[first + number] = cursor.size
            cursor.position, cursor.size = segment.end, cursor.size + segment.size


@ib.function
def find_dynamic_block(words: ib.Array, data: ib.Array, start: int, end: int) -> int:
    """Return the first bit in a range of whole bytes at which a block that is not final may start.

    It is a collective. `words` is the window to use, of which each thread searches a share.
    """
    share = (8 * (4 * len(words) - SLACK_BYTES) - MAX_HEADER_BITS) // ib.block_size() & -8
    precode, end = ib.local(PRECODE_ENTRIES, ib.u8), min(end, 8 * len(data))
    for base in range(start, end, share * ib.block_size()):
        load_window(words, data, base >> 3, share * ib.block_size() + MAX_HEADER_BITS)
        at = ib.i32(share * ib.thread_id())
        own_end = ib.i32(min(at + share, end - base))
        # The lanes of a warp meet again before the long test, and so make it together.
        while (at := _next_precode(words, at, own_end)) < own_end:
            if read_code_lengths(WindowReader(words, at + 3), None, precode)[0]:
                break
            at += 1
        if (thread := first_thread(at < own_end)) < ib.block_size():
            return int(base + ib.block.broadcast(at, thread))
    return NOT_FOUND


@ib.function
def _next_precode(words: ib.Array, at: ib.i32, end: ib.i32) -> ib.i32:
    """Return the next bit at which a header starts well, or one from `end` on. About 1 in 2,000 does."""
    while at < end:
        bits = WindowReader(words, at).peek()
        # The first bits are 0 for BFINAL, and then 0 and 1 for BTYPE. A word shows them for 30 places.
        if not (candidates := ~bits & ~bits >> 1 & bits >> 2):
            at += 30
            continue
        at += ib.ctz(candidates)
        if at >= end or read_precode(WindowReader(words, at + 3))[0]:
            break
        at += 1
    return at
