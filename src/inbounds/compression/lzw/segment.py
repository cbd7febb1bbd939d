"""Decodes one segment with a block of a GPU. Its steps are collectives of the block.

The threads read all the codes at once, and vote for the first that ends the segment. Pointer jumping gives
the length and the first byte of each string, which complete the table, and a scan gives their places. Each
thread then writes its strings backwards. The method is that of Funasaka, Nakano and Ito (2016).
"""

import inbounds as ib
from inbounds.compression.lzw.codes import (
    CLEAR_CODE,
    FIRST_ENTRY,
    MAX_CODES,
    MAX_WIDTH,
    MIN_WIDTH,
    WIDENINGS,
    CodeFormat,
    Stop,
    stop_at,
)
from inbounds.kernels.prefix import scan_in_block

THREADS = 256
_JUMPS = 5
"""How many codes each thread follows at once."""
_TABLE_CODES = 3 * _JUMPS * THREADS
"""So many codes fill the table and clear it, so later ones are seldom read."""
_ENTRIES = FIRST_ENTRY + -(-MAX_CODES // (_JUMPS * THREADS)) * _JUMPS * THREADS
_INPUT_WORDS = -(-MAX_CODES * MAX_WIDTH // (32 * THREADS))
"""How many words of the input each thread loads."""
_CODE_MASK, _ONE_BYTE = (1 << MAX_WIDTH) - 1, 1 << MAX_WIDTH
_STOP_BITS = 3
_NO_VOTE = MAX_CODES << _STOP_BITS
_MIN_WORD_STRING = 8
"""A string of at least this length is stored in words."""


@ib.struct
class Segment:
    """Both tables have code `k` of the segment at `FIRST_ENTRY + k`, after the entries of the literals."""

    form: CodeFormat
    nodes: ib.Array
    """`length << 12 | code`: the string is so many bytes of its own, after all but one of another code's.
    In the end the code is the string's first byte. `place_strings` leaves where each string ends."""
    links: ib.Array
    """`prefix code << 8 | last byte` for each entry. While codes are read, this holds the input instead."""
    count: int
    """The number of the code that ends the segment."""
    stop: int

    def __init__(self, form: CodeFormat) -> None:
        self.form, self.count, self.stop = form, 0, Stop.NONE
        self.nodes, self.links = ib.shared(_ENTRIES, ib.i32), ib.shared(_ENTRIES, ib.i32)

    @property
    def bits(self) -> int:
        return self.form.offset(self.count + 1)

    def read_codes(self, words: ib.Array, position: int, end: int) -> None:
        """Read the segment at this bit of `words`, in a stream that ends at the bit `end`."""
        thread, first_word = ib.thread_id(), position >> 5
        loaded = tuple(
            words[min(first_word + thread + k * THREADS, len(words) - 1)] for k in range(_INPUT_WORDS)
        )
        for k, word in enumerate(loaded):
            self.links[thread + k * THREADS] = word
        ib.barrier()
        available = min(max(end - position, 0), MAX_CODES * MAX_WIDTH)
        for first in range(0, MAX_CODES, _TABLE_CODES):
            numbers = first + thread, min(first + _TABLE_CODES, available // MIN_WIDTH + 1, MAX_CODES)
            self._stop_at_first(self._unpack(position & 31, available, *numbers))
            if self.stop:
                break
        if self.stop == Stop.CLEAR and self.count < WIDENINGS[0]:
            self._join_short_segments(min(available // MIN_WIDTH, WIDENINGS[0]))

    def _unpack(self, skip: int, available: int, first: int, end: int) -> int:
        """Unpack one thread's codes, which start after `skip` bits. Return its vote for the segment's end."""
        data, vote = self.links.view(ib.u8), _NO_VOTE
        for number in range(first, end, THREADS):
            offset, width = self.form.offset(number), self.form.width(number)
            code = self.form.read(data, skip + offset, width)
            self.nodes[FIRST_ENTRY + number] = _ONE_BYTE | code
            if stop := stop_at(code, number) if offset + width <= available else Stop.NO_INPUT:
                vote = min(vote, number << _STOP_BITS | stop)
        return vote

    def _stop_at_first(self, vote: int) -> None:
        votes, least = ib.shared(THREADS // 32, ib.i32), ib.i32(vote)
        for step in ib.unroll((1, 2, 4, 8, 16)):
            least = min(least, ib.warp.shuffle_xor(least, step))
        if ib.lane_id() == 0:
            votes[ib.warp_id()] = least
        ib.barrier()
        first = int(ib.block.broadcast(min(tuple(votes[warp] for warp in range(len(votes))))))
        self.count, self.stop = min(max(first >> _STOP_BITS, 0), MAX_CODES - 1), first & (1 << _STOP_BITS) - 1

    def _join_short_segments(self, narrow_codes: int) -> None:
        """Go on to the last Clear among the first codes, which have 9 bits whatever Clear codes they follow.

        So each step of the decoder has some hundred codes, however many of them are Clear codes.
        """
        number, clears = ib.thread_id(), ib.shared(THREADS // 32, ib.u32)
        code = self.nodes[FIRST_ENTRY + number] & _CODE_MASK if number < narrow_codes else 0
        own_clears = ib.warp.ballot(code == CLEAR_CODE)
        if ib.lane_id() == 0:
            clears[ib.warp_id()] = own_clears
        ib.barrier()
        first, last = _after_last_bit(clears, number), _after_last_bit(clears, THREADS) - 1
        stop = stop_at(code, number - first)
        node = _ONE_BYTE | (code + ib.i32(first) if code >= FIRST_ENTRY else code)
        self.nodes[FIRST_ENTRY + number] = 0 if stop else node
        ends = stop != Stop.NONE and (stop != Stop.CLEAR or number == last)
        self._stop_at_first(number << _STOP_BITS | stop if ends else _NO_VOTE)

    def place_strings(self) -> int:
        """Build the table, find where each string ends, and return the size of the segment's output."""
        thread, nodes, links = ib.thread_id(), self.nodes, self.links
        links[thread] = thread
        for first in range(0, self.count, _JUMPS * THREADS):
            self._find_roots(first + thread)
        for number in range(thread, self.count, THREADS):
            node = nodes[FIRST_ENTRY + number]
            links[FIRST_ENTRY - 1 + number] |= node & 255
            nodes[FIRST_ENTRY + number] = node >> MAX_WIDTH
        ib.barrier()
        size = scan_in_block(nodes[FIRST_ENTRY:][: self.count])
        return int(ib.block.broadcast(size))

    def _find_roots(self, number: int) -> None:
        """Follow a batch of codes back to their first bytes. Those of earlier batches have been found."""
        numbers = tuple(number + k * THREADS for k in range(_JUMPS))
        own = tuple(self.nodes[FIRST_ENTRY + each] if each < self.count else 0 for each in numbers)
        for each, node in zip(numbers, own, strict=True):
            self.links[FIRST_ENTRY + each] = (node & _CODE_MASK) << 8
        while True:
            own = tuple(self._jump(node) for node in own)
            ib.barrier()
            for each, node in zip(numbers, own, strict=True):
                self.nodes[FIRST_ENTRY + each] = node
            if not ib.block.any(any(tuple(node & _CODE_MASK >= FIRST_ENTRY for node in own))):
                return

    def _jump(self, node: ib.i32) -> ib.i32:
        code = node & _CODE_MASK
        return node - code + self.nodes[code] if code >= FIRST_ENTRY else node

    def string(self, number: int) -> tuple[ib.i32, ib.i32]:
        """Return where a code's string starts and ends. One thread may call this."""
        return self.nodes[FIRST_ENTRY - 1 + number] if number else 0, self.nodes[FIRST_ENTRY + number]

    def write_strings(self, out: ib.Array, skew: ib.i32) -> None:
        """Write as much as `out` holds. It starts `skew` bytes after an aligned word."""
        for number in range(ib.thread_id(), self.count, THREADS):
            start, at = self.string(number)
            if start >= len(out):
                break
            string = _Backwards(self.links, self.links[FIRST_ENTRY + number] >> 8)
            while at > len(out):
                string.take()
                at -= 1
            if at - start >= _MIN_WORD_STRING:
                while (at + skew) & 3:
                    at -= 1
                    out[at] = string.take()
                while at - start >= 4:
                    at -= 4
                    ib.store_vector(out, at, tuple(string.take() for _ in range(4))[::-1])
            while at > start:
                at -= 1
                out[at] = string.take()


@ib.struct
class _Backwards:
    """Gives the bytes of a code's string, from the last to the first."""

    links: ib.Array
    code: ib.i32

    def take(self) -> ib.u8:
        link = self.links[self.code & _CODE_MASK]
        self.code = link >> 8
        return ib.u8(link)


@ib.function
def _after_last_bit(words: ib.Array, count: int) -> int:
    """Return the position after the last bit that is set among the first `count`, or 0."""
    found = 0
    for k in ib.unroll(range(len(words))):
        if bits := int(words[k]) & (1 << min(max(count - 32 * k, 0), 32)) - 1:
            found = 32 * k + int(bits.bit_length())
    return found
