"""Readers for the MagSgn, MEL and VLC bit streams of an HT cleanup segment (T.814 7.1).

    | MagSgn →          | MEL →        ← VLC | Scup (12 bits) |
    0                   Pcup                                  Lcup

No reader lets a byte from outside its stream change what it returns.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock

_MAX_SCUP = 4079
_ONES = 0xFFFFFFFF
_TOP_BITS = 0x80808080


@ib.function
def _low_seven_set(word: ib.u32) -> ib.u32:
    """Return a word in which the top bit of each byte says whether that byte's other seven bits are all 1."""
    return (word & 0x7F7F7F7F) + 0x01010101


@ib.function
def stuffed_forwards(previous: ib.u32) -> ib.u32:
    """Return the stuffed bits of four bytes of a forward stream. `previous` has the byte before each."""
    return previous & _low_seven_set(previous) & _TOP_BITS


@ib.function
def stuffed_backwards(previous: ib.u32, word: ib.u32) -> ib.u32:
    """Return the stuffed bits of `word` in a backward stream. `previous` has the byte before each."""
    over_8f = previous & (previous & 0x70707070) + 0x70707070
    return over_8f & _low_seven_set(word) & _TOP_BITS


@ib.function
def mel_exponent(state: ib.i32) -> ib.i32:
    # The constant has a hexadecimal digit for each state, from the right.
    return ib.i32(ib.u64(0x5433222111000) >> 4 * state) & 7


@ib.function
def _drop_bits(word: ib.u32, stuffed: ib.u32) -> tuple[ib.u32, ib.i32]:
    """Remove the bits of `word` that are set in `stuffed`. Return the rest, and their number."""
    count = ib.i32(32)
    while stuffed:
        below = ib.u32(0x7FFFFFFF) >> ib.clz(stuffed)
        word = word & below | word >> 1 & ~below
        stuffed &= below
        count -= 1
    return word, count


@ib.struct
class CleanupSegment:
    """The bytes of a block's cleanup segment, with the boundary between MagSgn and the other streams."""

    bytes: ib.Array[ib.u8]
    words: ib.Array[ib.u32]
    """The aligned words that hold the segment."""
    misalignment: ib.i32
    """The number of bytes in the first word that come before the segment."""
    scup: ib.i32
    pcup: ib.i32

    def __init__(self, data: ib.Array, block: CodeBlock) -> None:
        self.bytes = data[block.start :][: block.length]
        self.misalignment = block.start & 3
        self.words = data.view(ib.u32)[block.start >> 2 :][: self.misalignment + block.length + 3 >> 2]
        self.scup = self.bytes[-1] << 4 | self.bytes[-2] & 15 if block.length >= 2 else 0
        self.pcup = block.length - self.scup

    @property
    def is_valid(self) -> ib.Number:
        return 2 <= self.scup <= _MAX_SCUP and self.pcup >= 0

    @property
    def magsgn_start(self) -> ib.i32:
        """The number of bits from `magsgn_bits` that come before the stream."""
        return 8 * self.misalignment

    @property
    def magsgn_limit(self) -> ib.i32:
        """The bit that no valid block reads past, since an encoder leaves out at most one last byte."""
        return 8 * (self.misalignment + self.pcup + 1)

    def magsgn_bits(self, index: ib.i32) -> tuple[ib.u32, ib.i32]:
        """Return the MagSgn bits of word `index`, and their number. Words can be unstuffed in any order."""
        if not 0 <= index < len(self.words):
            return ib.u32(_ONES), ib.i32(32)
        word = self.words[index] & ib.u32(_ONES) << (0 if index else 8 * self.misalignment)
        fill = ib.u32(_ONES) << max(8 * (self.misalignment + self.pcup - 4 * index), 0)
        previous = word << 8 | (self.words[index - 1] >> 24 if index > 0 else ib.u32(0))
        return _drop_bits(word | fill, stuffed_forwards(previous) & ~fill)


@ib.struct
class VlcReader:
    """Reads the VLC stream backwards, four bytes at a time."""

    words: ib.Array[ib.u32]
    """The words that are still to be read, up to and including `low`."""
    high: ib.u32
    low: ib.u32
    """The two words that hold the next four bytes."""
    selector: ib.u32
    unread: ib.i32
    """The number of the stream's bits that are not yet in the buffer, stuffing included."""
    last_byte: ib.u32
    buffer: ib.u64
    count: ib.i32

    def __init__(self, segment: CleanupSegment) -> None:
        first = segment.misalignment + segment.pcup + segment.scup - 2
        self.words = segment.words[: first >> 2]
        self.high, self.low = segment.words[first >> 2] | ib.u32(15) << 8 * (first & 3), 0
        self.selector = 0x1234 + 0x1111 * (first & 3)
        self.unread = 8 * (segment.scup - 1)
        self.last_byte, self.buffer, self.count = 0xFF, 0, 0
        self._load()
        self.peek()
        self.skip(4)  # These four bits belong to Scup.

    def _load(self) -> None:
        if len(self.words) > 0:
            self.low = self.words[-1]

    def _refill(self) -> None:
        word = ib.byte_permute(self.low, self.high, self.selector) & ~(ib.u32(_ONES) << self.unread)
        self.high, self.unread = self.low, max(self.unread - 32, 0)
        self.words = self.words[: max(len(self.words) - 1, 0)]
        previous = word << 8 | self.last_byte
        bits, count = _drop_bits(word, stuffed_backwards(previous, word))
        self.buffer |= ib.u64(bits) << self.count
        self.count += count
        self.last_byte = word >> 24

    def peek(self) -> ib.i32:
        """Return the next 30 bits or more, which is enough for a pair of quads."""
        if self.count < 32:
            self._refill()
        self._load()  # Inside the refill, a GPU would load to a spare register, and then wait to copy it.
        return ib.i32(self.buffer)

    def skip(self, count: ib.i32) -> None:
        self.buffer >>= count
        self.count -= count


@ib.struct
class MelReader:
    """Decodes MEL, the adaptive run-length code for the significance of quads whose context is 0.

    Runs are decoded ahead, several at once, so that taking an event needs no branch.
    """

    bytes: ib.Array[ib.u8]
    """The bytes that have not been read, without the segment's last byte."""
    last_byte: ib.i32 = 0
    buffer: ib.i32 = 0
    count: ib.i32 = 0
    state: ib.i32 = 0
    events: ib.u64 = 0
    """A bit for each decoded event, starting from the lowest."""
    decoded: ib.i32 = 0
    taken: ib.i32 = 0

    def prepare(self, count: ib.i32) -> None:
        """Decode ahead until `count` events are ready. `count` is at most 31."""
        self.events >>= self.taken
        self.decoded, self.taken = self.decoded - self.taken, 0
        while self.decoded < count:
            self._decode_run()

    def event(self, is_wanted: ib.Number) -> ib.i32:
        """Return the next event, and consume it only if `is_wanted`."""
        event = ib.i32(self.events) >> (self.taken & 31) & 1
        self.taken += ib.i32(is_wanted)
        return event

    def _decode_run(self) -> None:
        if self.count < 6:
            self._refill()
        exponent = mel_exponent(self.state)
        self.count -= 1
        if self.buffer >> self.count & 1:
            self.decoded += ib.i32(1) << exponent
            self.state = min(self.state + 1, 12)
        else:
            self.count -= exponent
            self.decoded += (self.buffer >> self.count & low_mask(exponent)) + 1
            self.events |= ib.u64(1) << self.decoded - 1
            self.state = max(self.state - 1, 0)

    def _refill(self) -> None:
        byte = ib.i32(0xFF)  # The bits of Scup read as ones.
        if len(self.bytes) > 0:
            byte, self.bytes = self.bytes[0] | ib.i32(15 if len(self.bytes) == 1 else 0), self.bytes[1:]
        width = ib.i32(7 if self.last_byte == 0xFF else 8)
        self.buffer = self.buffer << width | byte & low_mask(width)
        self.count += width
        self.last_byte = byte


@ib.function
def low_mask(count: ib.i32) -> ib.i32:
    return ~(ib.i32(-1) << count)
