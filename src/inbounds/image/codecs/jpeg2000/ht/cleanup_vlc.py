"""HT cleanup pass decoder, serial stage: turns MEL and VLC into a word per quad (T.814 7.3.4 to 7.3.6)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.ht.bit_readers import CleanupSegment, MelReader, VlcReader, low_mask
from inbounds.image.codecs.jpeg2000.ht.vlc_tables import FIRST_ROW_MODE, LATER_ROWS, UVLC

MAX_WIDTH = 1024
MAX_PAIRS = 512
"""A code-block has at most 4,096 samples, and a pair of quads has 8."""

_SPAN = 8  # The lower samples of this many pairs fill 32 bits.
_CONTEXT = 7 << 7


@ib.function
def pairs_across(width: ib.Number) -> ib.Number:
    return width + 3 >> 2


@ib.function
def pair_words(width: ib.Number, height: ib.Number) -> ib.Number:
    """Return how many words `decode_pairs` writes for a block: its pairs, padded to whole vectors."""
    return pairs_across(width) * (height + 1 >> 1) + 3 & ~3


@ib.struct
class _PairWriter:
    """Stores four words at a time, since on a GPU each thread writes to a place of its own."""

    pairs: ib.Array
    held: tuple[ib.i32, ...]
    count: ib.i32 = 0

    def add(self, word: ib.i32) -> None:
        self.held = (*self.held[1:], word)
        self.count += 1
        if self.count & 3 == 0:
            ib.store_vector(self.pairs, self.count - 4, self.held)

    def finish(self) -> None:
        while self.count & 3:
            self.add(0)


@ib.function
def decode_pairs(
    pairs: ib.Array, codes: ib.Array, segment: CleanupSegment, width: ib.i32, height: ib.i32
) -> None:
    """Write a word per pair of quads, row by row.

    The left quad's word is the low half, and the right's the high.
    """
    assert 0 < width <= MAX_WIDTH
    mel, vlc = MelReader(segment.bytes[segment.pcup : -1]), VlcReader(segment)
    writer = _PairWriter(pairs, (ib.i32(0),) * 4)
    across = pairs_across(width)
    spans = (across + _SPAN - 1) // _SPAN
    # The mask has a significance bit for each sample of the row above.
    significant = ib.local(MAX_WIDTH // 32 + 1, ib.u32)
    for span in range(spans + 1):
        significant[span] = 0

    for y in range(0, height, 2):
        entry, carry = ib.i32(0), ib.u64(0)
        remaining = width
        for span in range(spans):
            # Bit 2q of `near` is σ(2q - 1) ∨ σ(2q): bit 0 of quad q's context, and bit 2 of the one before.
            above = ib.u64(significant[span + 1]) << 32 | ib.u64(significant[span])
            near = above | above << 1 | carry
            carry = above >> 31 & 1
            below, column = ib.u32(0), ib.i32(0)
            mel.prepare(ib.i32(_SPAN * (2 if y else 3)))
            while column < min(remaining, 4 * _SPAN):
                has_b = column + 2 < remaining
                word, lower, entry = _decode_pair(codes, mel, vlc, y == 0, has_b, ib.i32(near), entry)
                writer.add(word)
                below |= ib.u32(lower) << column
                near >>= 4
                column += 4
            significant[span] = below
            remaining -= 4 * _SPAN
    writer.finish()


@ib.function
def _decode_pair(
    codes: ib.Array, mel: MelReader, vlc: VlcReader, first_row: bool, has_b: bool, near: ib.i32, left: ib.i32
) -> tuple[ib.i32, ib.i32, ib.i32]:
    """Return the pair's word, the significance of its four lower samples, and the CxtVLC entry of quad B."""
    table = ib.i32(0 if first_row else LATER_ROWS)
    bits = vlc.peek()
    a = _codeword(codes, mel, table, ((near & 5) << 7 | left) & _CONTEXT, bits, True)
    used = a & 7
    b = _codeword(codes, mel, table, ((near & 20) << 5 | a) & _CONTEXT, bits >> used, has_b)
    used += b & 7

    mode = a >> 3 & 1 | b >> 2 & 2
    if first_row and mode == 3:
        mode = ib.i32(FIRST_ROW_MODE) + mel.event(True)
    u = codes[UVLC + (mode << 6 | bits >> used & 63)]
    used += u & 7
    length_a, length_b = u >> 3 & 7, u >> 16 & 7
    suffix_a = bits >> used & low_mask(length_a)
    suffix_b = bits >> used >> length_a & low_mask(length_b)
    vlc.skip(used + length_a + length_b)

    word = (u & 0x7F00FF00 | a >> 16 | b & 0xFF0000) + (suffix_a << 8) + (suffix_b << 24)
    return word, a >> 4 & 3 | b >> 2 & 12, b


@ib.function
def _codeword(
    codes: ib.Array, mel: MelReader, table: ib.i32, context: ib.i32, bits: ib.i32, exists: bool
) -> ib.i32:
    entry = codes[table | context | bits & 127]
    is_coded = (mel.event(exists & (context == 0)) | context) != 0
    return entry if exists & is_coded else ib.i32(0)
