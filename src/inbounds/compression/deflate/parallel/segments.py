"""Spreads a long stream over many thread blocks.

Each segment of its bytes looks for the first valid header of a dynamic block, and measures the blocks that
start in the segment from there. That may be a false header. So the stream's own thread block walks from the
start, and claims a segment only if it arrives at exactly that bit. The claimed ones are then decoded side by
side. Whatever else there is, such as damage or a final block, is left to the walk.
"""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.compression.deflate.code_lengths import MAX_HEADER_BITS, PRECODE_ENTRIES, read_code_lengths
from inbounds.compression.deflate.cursor import Cursor
from inbounds.compression.deflate.huffman import MAX_DISTANCE
from inbounds.compression.deflate.parallel.window import WindowReader, load_window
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
    """Return the first bit in a range of whole words at which a block that is not final may start.

    It is a collective, in which each thread tries 32 bits at a time. `words` is the window to use.
    """
    step, precode = 32 * ib.block_size(), ib.local(PRECODE_ENTRIES, ib.u8)
    for base in range(start, min(end, 8 * len(data)), step):
        load_window(words, data, base >> 3, step + MAX_HEADER_BITS)
        low, high = words[ib.thread_id()], words[ib.thread_id() + 1]
        # The header's bits are 0 for BFINAL, and then 0 and 1 for BTYPE.
        candidates = ~low & ~ib.funnel_shift_right(high, low, 1) & ib.funnel_shift_right(high, low, 2)
        while candidates:
            reader = WindowReader(words, 32 * ib.thread_id() + ib.ctz(candidates) + 3)
            if read_code_lengths(reader, None, precode)[0]:
                break
            candidates &= candidates - 1
        if (thread := first_thread(candidates != 0)) < ib.block_size():
            return int(base + 32 * thread + ib.block.broadcast(ib.ctz(candidates), thread))
    return NOT_FOUND
