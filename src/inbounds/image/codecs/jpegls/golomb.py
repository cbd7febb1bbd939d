"""Reads limited-length Golomb codes (A.5.3) and run lengths (A.7.1) from unstuffed data."""

import inbounds as ib

WINDOW_WORDS = 1 << 13
"""No row segment takes more words, even with a run of 2**32 pixels. So many must follow the last bit."""
MAX_SHORT_PREFIX = 15
"""A code that starts with no more zeros fits in 32 bits, since k is at most 16."""

_MAX_RUN_INDEX = 31
_J = ib.table([0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, *range(8, 16)])


@ib.function
def run_order(run_index: ib.i32) -> ib.i32:
    """Return J[RUNindex]: a bit of a run length stands for 2 to the power of this many pixels."""
    return ib.i32(_J[run_index & _MAX_RUN_INDEX])


@ib.struct
class CodeReader:
    """It does not know where the data ends. Its user tests `position` and `is_invalid` after many codes."""

    words: ib.Array[ib.u32]
    position: ib.u32
    is_invalid: bool = False

    def peek(self) -> ib.u32:
        index = int(self.position >> 5 & WINDOW_WORDS - 1)
        return ib.funnel_shift_left(self.words[index], self.words[index + 1], self.position)

    def bits(self, count: ib.i32) -> ib.i32:
        value = self.peek() >> 32 - count
        self.position += count
        return ib.i32(value)

    def short_code(self, window: ib.u32, zeros: ib.i32, k: ib.i32) -> ib.i32:
        """Read a code that is no escape, and lies within the next 32 bits, which start with so many zeros."""
        self.position += zeros + 1 + k
        return ib.i32(window >> (~(zeros + k) & 31)) + (zeros - 1 << (k & 31))

    def code(self, k: ib.i32, escape: ib.i32, qbpp: ib.i32) -> ib.i32:
        """Read any code. One that starts with `escape` zeros has its whole value in `qbpp` bits."""
        zeros = ib.clz(self.peek())
        self.position += zeros
        if zeros == 32:
            zeros += (more := ib.clz(self.peek()))
            self.position += more
        if zeros > escape:
            self.position -= zeros - escape - 1
            self.is_invalid = True
            return ib.i32(0)
        self.position += 1
        low = self.bits(k if zeros < escape else qbpp)
        return (zeros << k) + low if zeros < escape else low + 1

    def run_length(self, run_index: ib.i32, room: int) -> tuple[int, ib.i32]:
        """Return the pixels of a run, and the new RUNindex. A run of fewer than `room` is interrupted."""
        length = ib.i64(0)
        while length < room:
            order = run_order(run_index)
            if not self.bits(ib.i32(1)):
                length += self.bits(order)
                self.is_invalid |= length >= room
                break
            length += 1 << order
            run_index += length <= room and run_index < _MAX_RUN_INDEX
        return min(length, room), run_index
