"""The rules of TIFF's LZW, which both decoders follow.

A *segment* is the codes between two Clear codes. They are numbered from 0, and a code's width depends only on
its number. The table's entry `FIRST_ENTRY + k` is the string of code `k` and the first byte of the next one.
"""

import enum

import inbounds as ib
from inbounds.batching.error_codes import ErrorCode
from inbounds.compression.chunk import Outcome
from inbounds.compression.error_codes import StreamError

CLEAR_CODE, END_CODE, FIRST_ENTRY = 256, 257, 258
MIN_WIDTH, MAX_WIDTH = 9, 12
MAX_CODES = 4864
"""A segment has at most so many codes, with the one that ends it. Like libtiff, this allows for writers that
go on for up to 1,024 codes after the table is full."""
MAX_STRING = (1 << MAX_WIDTH) - CLEAR_CODE - 1
WIDENINGS = tuple((1 << width) - FIRST_ENTRY for width in range(MIN_WIDTH, MAX_WIDTH))
"""The numbers of the first codes of 10, 11 and 12 bits. In an old stream, each comes one code later."""


class LzwError(ErrorCode):
    NO_CLEAR = "damaged", "the LZW stream does not start with a Clear code"
    UNDEFINED_CODE = "damaged", "an LZW code is not yet in the table"
    FULL_TABLE = "damaged", "the LZW table is full, and no Clear code follows"


class Stop(enum.IntEnum):
    """Why a segment ends at a code."""

    NONE = 0
    CLEAR = 1
    END = 2
    NO_INPUT = 3
    UNDEFINED_CODE = 4
    FULL_TABLE = 5


@ib.struct
class CodeFormat:
    is_old: bool
    """Writers from before TIFF 6.0 put the least significant bit first, and widen their codes later."""

    def __init__(self, stream: ib.Array) -> None:
        self.is_old = len(stream) > 0 and stream[0] == 0  # That is how their first Clear code starts.

    def width(self, number: int) -> int:
        return MIN_WIDTH + sum(tuple(int(number - self.is_old >= first) for first in WIDENINGS))

    def offset(self, number: int) -> int:
        """Return the bits that come before a code in its segment."""
        return MIN_WIDTH * number + sum(tuple(max(number - self.is_old - first, 0) for first in WIDENINGS))

    def read(self, data: ib.Array, position: int, width: int) -> ib.i32:
        """Return the code at this bit, which must lie wholly inside `data`."""
        at, skip = position >> 3, ib.i32(position & 7)
        first, second, third = data[at], data[at + 1], data[min(at + 2, len(data) - 1)]
        if self.is_old:
            bits = (third << 16 | second << 8 | first) >> skip
        else:
            bits = (first << 16 | second << 8 | third) >> 24 - skip - ib.i32(width)
        return ib.i32(bits & (1 << ib.i32(width)) - 1)

    def start_error(self, stream: ib.Array) -> Outcome:
        """Check that a stream starts with a Clear code."""
        if 8 * len(stream) < MIN_WIDTH:
            return Outcome(0, StreamError.TRUNCATED, len(stream))
        return Outcome(0, 0 if self.read(stream, 0, MIN_WIDTH) == CLEAR_CODE else LzwError.NO_CLEAR, 0)


@ib.function
def stop_at(code: ib.i32, number: int) -> int:
    """Return the `Stop` for a code. It may name the entry that it completes itself."""
    if code in (CLEAR_CODE, END_CODE):
        return int(Stop.CLEAR if code == CLEAR_CODE else Stop.END)
    if code >= FIRST_ENTRY + number:
        return int(Stop.UNDEFINED_CODE)
    return int(Stop.FULL_TABLE if number == MAX_CODES - 1 else Stop.NONE)


@ib.function
def outcome_of(stop: int, position: int, length: int, size: int, capacity: int) -> Outcome:
    """Return the outcome of a stream of this length, whose last segment stops at the bit `position`."""
    if stop == Stop.END or (stop == Stop.NO_INPUT and size == capacity):
        return Outcome(size, 0, 0)
    if stop == Stop.NO_INPUT:
        return Outcome(size, StreamError.TRUNCATED, length)
    cause = LzwError.FULL_TABLE if stop == Stop.FULL_TABLE else LzwError.UNDEFINED_CODE
    return Outcome(size, cause, position >> 3)
