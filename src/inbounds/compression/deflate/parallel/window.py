"""The part of a stream that a thread block holds in shared memory."""

import inbounds as ib
from inbounds.compression.literals import copy_by_threads

SLACK_BYTES = 16
"""A reader loads up to this far past the last bit at which a token may start."""


@ib.struct
class WindowReader:
    """Its only state is a position, so a thread can start anywhere."""

    words: ib.Array
    position: ib.i32

    def refill(self) -> None:
        """Every `peek` loads its own bits."""

    def peek(self) -> ib.u32:
        index = self.position >> 5
        return ib.funnel_shift_right(self.words[index + 1], self.words[index], self.position)

    def skip(self, count: ib.i32) -> None:
        self.position += count


@ib.function
def load_window(words: ib.Array, data: ib.Array, start: int, bits: int) -> None:
    """Load so many bits and the slack, from a byte of the data on. Past its end they are zeros.

    A barrier must have followed the last use of the window.
    """
    window = words.view(ib.u8)[: (bits >> 3) + SLACK_BYTES]
    present = data[start : min(start + len(window), len(data))]
    copy_by_threads(window, present, ib.thread_id(), ib.block_size())
    for at in range(len(present) + ib.thread_id(), len(window), ib.block_size()):
        window[at] = 0
    ib.barrier()
