"""The arithmetic decoder of annex D, which is known as the QM coder.

A context holds its state's whole entry, so that a decision waits for one load:

    0-7    the entry that follows the more probable symbol; bit 0 is that symbol
    8-15   the entry that follows the less probable symbol
    16-31  Qe
"""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.entropy.huffman import word_at

# Table D.2.
# fmt: off
_QE = (
    0x5A1D, 0x2586, 0x1114, 0x080B, 0x03D8, 0x01DA, 0x00E5, 0x006F, 0x0036, 0x001A, 0x000D, 0x0006,
    0x0003, 0x0001, 0x5A7F, 0x3F25, 0x2CF2, 0x207C, 0x17B9, 0x1182, 0x0CEF, 0x09A1, 0x072F, 0x055C,
    0x0406, 0x0303, 0x0240, 0x01B1, 0x0144, 0x00F5, 0x00B7, 0x008A, 0x0068, 0x004E, 0x003B, 0x002C,
    0x5AE1, 0x484C, 0x3A0D, 0x2EF1, 0x261F, 0x1F33, 0x19A8, 0x1518, 0x1177, 0x0E74, 0x0BFB, 0x09F8,
    0x0861, 0x0706, 0x05CD, 0x04DE, 0x040F, 0x0363, 0x02D4, 0x025C, 0x01F8, 0x01A4, 0x0160, 0x0125,
    0x00F6, 0x00CB, 0x00AB, 0x008F, 0x5B12, 0x4D04, 0x412C, 0x37D8, 0x2FE8, 0x293C, 0x2379, 0x1EDF,
    0x1AA9, 0x174E, 0x1424, 0x119C, 0x0F6B, 0x0D51, 0x0BB6, 0x0A40, 0x5832, 0x4D1C, 0x438E, 0x3BDD,
    0x34EE, 0x2EAE, 0x299A, 0x2516, 0x5570, 0x4CA9, 0x44D9, 0x3E22, 0x3824, 0x32B4, 0x2E17, 0x56A8,
    0x4F46, 0x47E5, 0x41CF, 0x3C3D, 0x375E, 0x5231, 0x4C0F, 0x4639, 0x415E, 0x5627, 0x50E7, 0x4B85,
    0x5597, 0x504F, 0x5A10, 0x5522, 0x59EB,
)
_AFTER_LPS = (
    1, 14, 16, 18, 20, 23, 25, 28, 30, 33, 35, 9, 10, 12, 15, 36, 38, 39, 40, 42, 43, 45, 46, 48,
    49, 51, 52, 54, 56, 57, 59, 60, 62, 63, 32, 33, 37, 64, 65, 67, 68, 69, 70, 72, 73, 74, 75, 77,
    78, 79, 48, 50, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 61, 61, 65, 80, 81, 82, 83, 84, 86, 87,
    87, 72, 72, 74, 74, 75, 77, 77, 80, 88, 89, 90, 91, 92, 93, 86, 88, 95, 96, 97, 99, 99, 93, 95,
    101, 102, 103, 104, 99, 105, 106, 107, 103, 105, 108, 109, 110, 111, 110, 112, 112,
)
_AFTER_MPS = (
    *range(1, 14), 13, *range(15, 36), 9, *range(37, 64), 32, *range(65, 80), 48, *range(81, 88), 71,
    *range(89, 95), 86, *range(96, 101), 93, 102, 103, 104, 99, 106, 107, 103, 109, 107, 111, 109, 111,
)
# fmt: on
_SWITCHING = (0, 14, 36, 64, 80, 88, 95, 105, 110, 112)

ENTRIES = tuple(
    qe << 16 | (2 * after_lps + (mps ^ (state in _SWITCHING))) << 8 | 2 * after_mps + mps
    for state, (qe, after_mps, after_lps) in enumerate(zip(_QE, _AFTER_MPS, _AFTER_LPS, strict=True))
    for mps in (0, 1)
)
"""The entry of each state, for each value of the more probable symbol. Every context starts as the first."""
_STATES = ib.table(np.array(ENTRIES + (0,) * (256 - len(ENTRIES)), np.uint32))

_DECISION_BITS = 16
"""The number of bits of C on which a decision depends."""


@ib.struct
class QmDecoder:
    """Decodes the decisions in a range of the chunk's unstuffed bytes, after which every bit is a zero.

    The registers A and C are aligned at the top, and C reads up to a word ahead.
    """

    words: ib.Array[ib.u32]
    end: int
    next_word: int
    a: ib.u32
    c: ib.u64
    count: ib.i32
    """The number of bits that C has."""

    def __init__(self, words: ib.Array, start: int, end: int) -> None:
        self.words, self.end, self.next_word = words, end, start >> 2
        self.a, self.count = 0, 32 - 8 * (start & 3)  # A starts as 1 << 16, which wraps to 0 at the top.
        self.c = ib.u64(self._take_word()) << 64 - self.count
        self._refill()

    @property
    def position(self) -> int:
        """The position of the first bit on which no decision so far can depend."""
        return 32 * self.next_word - self.count + _DECISION_BITS  # type: ignore[no-any-return]

    def decision(self, contexts: ib.Array, label: ib.Number) -> ib.i32:
        """Decode a decision, and adapt its context if that took a renormalisation."""
        entry = contexts[label]
        is_lps, shift = self._divide(entry & 0xFFFF0000)
        following = _STATES[(entry >> 8 if is_lps else entry) & 255]
        contexts[label] = following if shift else entry
        return ib.i32(entry & 1) ^ ib.i32(is_lps)

    def fixed_decision(self) -> ib.i32:
        """Decode a decision whose probability stays at about a half."""
        return ib.i32(self._divide(ib.u32(_QE[0] << 16))[0])

    def _divide(self, qe: ib.u32) -> tuple[bool, ib.i32]:
        """Divide and renormalise the interval (figures D.16 to D.19), with no branch on the result.

        Return whether the symbol is the less probable one, and the shift of the renormalisation.
        """
        rest = self.a - qe
        is_upper = ib.u32(self.c >> 32) >= rest
        chosen = qe if is_upper else rest
        shift = ib.clz(chosen) & 15
        self.a, self.c = chosen << shift, self.c - (ib.u64(rest if is_upper else 0) << 32) << shift
        self.count -= shift
        self._refill()
        return is_upper != (rest < qe), shift

    def _refill(self) -> None:
        if self.count < _DECISION_BITS:
            self.c |= ib.u64(self._take_word()) << 32 - self.count
            self.count += 32

    def _take_word(self) -> ib.u32:
        word, held = word_at(self.words, self.next_word), min(max(self.end - 4 * self.next_word, 0), 4)
        self.next_word += 1
        return word & ~(ib.u32(0xFFFFFFFF) >> 8 * held)
