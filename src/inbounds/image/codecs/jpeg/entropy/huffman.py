"""Huffman look-up tables, and the bit reader that decodes with them (annex C, F.2.2).

A table is a row of 16-bit words. The next 16 bits of a stream choose its entry: by their first ten, or by
their last nine if the first seven are ones, which is where long codes are. For the few codes that fit neither
the entry is 0, and the rest of the row serves a search: the first code of more than ten bits, the number of
codes of each greater length, the entry for bits that are no code, and an entry for each long code.

Bits 0 to 4 of an entry are the length of the code and of the value after it, bits 5 to 8 the value's length,
and the others its advance: how far the symbol moves along the block's coefficients.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import DHT_BYTES, LENIENT, HuffmanClass

_SHORT_BITS = 10
_FIRST_LONG = 0xFE00
_SHORT_ENTRIES = _FIRST_LONG >> 16 - _SHORT_BITS
_SEARCH_AT = _SHORT_ENTRIES + (1 << 16) - _FIRST_LONG
_NO_CODE_AT = _SEARCH_AT + 7
_ENTRIES_AT = _SEARCH_AT + 8
TABLE_WORDS = _ENTRIES_AT + 256

ZERO_RUN = 16
END_OF_UNIT = 64
"""The advance that ends a unit. In a progressive scan, `END_OF_UNIT + n` is EOBn, for n up to 14."""
_HALF_RANGE = END_OF_UNIT + 16
"""The advance for category 16 of a lossless scan: a difference of 32768, with no bits after the code."""
INVALID = 127


@ib.function
def _invalid_advance(kind: ib.Number) -> ib.i32:
    """Return the advance for bits that are no code. A lenient table treats them as the symbol 0."""
    return ib.i32(INVALID if kind < LENIENT else 1 if kind == LENIENT + HuffmanClass.DC else END_OF_UNIT)


@ib.function
def _entry(kind: ib.Number, length: ib.Number, symbol: ib.Number) -> ib.i32:
    size, advance = ib.i32(symbol & 15), ib.i32(symbol >> 4) + 1
    if kind % LENIENT == HuffmanClass.AC:
        advance += END_OF_UNIT - 1 if size == 0 and advance != ZERO_RUN else 0
    elif kind % LENIENT == HuffmanClass.LOSSLESS and symbol <= 16:
        advance = ib.i32(END_OF_UNIT if symbol < 16 else _HALF_RANGE)
    elif symbol > 15:
        advance = _invalid_advance(kind)
    elif kind % LENIENT == HuffmanClass.PROGRESSIVE_DC:
        advance = ib.i32(END_OF_UNIT)
    return advance << 9 | size << 5 | ib.i32(length) + size


@ib.kernel
def build_lookup_tables(tables: ib.Array, dht_tables: ib.Array) -> None:
    """Expand Huffman tables from their DHT listings into look-up tables. A thread block takes one table."""
    table = tables[ib.block_id() * TABLE_WORDS :][:TABLE_WORDS]
    dht = dht_tables[ib.block_id() * (DHT_BYTES + 1) :][: DHT_BYTES + 1]
    lane, lanes, kind = ib.thread_id(), ib.block_size(), dht[DHT_BYTES]
    # The next code, padded to 16 bits, and the index of its symbol.
    start, first = ib.i64(0), ib.i64(0)
    filled, short_end, short_codes = ib.i64(0), ib.i64(0), ib.i64(0)
    for length in range(1, 17):
        count, spare = int(dht[length - 1]), 16 - length
        symbols, end = dht[16 + first :][:count], start + (count << spare)
        if length <= _SHORT_BITS:
            begin, filled = filled, min(end, _FIRST_LONG) >> 16 - _SHORT_BITS
            for slot in range(begin + lane, filled, lanes):
                table[slot] = _entry(kind, length, symbols[slot - begin >> _SHORT_BITS - length])
            short_end, short_codes = end, first + count
        else:
            table[_SEARCH_AT + length - _SHORT_BITS] = count
            for k in range(lane, count, lanes):
                table[_ENTRIES_AT + first - short_codes + k] = _entry(kind, length, symbols[k])
        for bits in range(max(start, _FIRST_LONG) + lane, end, lanes):
            table[_SHORT_ENTRIES + bits - _FIRST_LONG] = _entry(kind, length, symbols[bits - start >> spare])
        start, first = end, first + count
    no_code = _invalid_advance(kind) << 9 | 17  # libjpeg reads 17 bits before it gives up.
    table[_SEARCH_AT], table[_NO_CODE_AT] = short_end, no_code
    for slot in range(filled + lane, _SHORT_ENTRIES, lanes):
        table[slot] = 0
    for bits in range(max(start, _FIRST_LONG) + lane, 1 << 16, lanes):
        table[_SHORT_ENTRIES + bits - _FIRST_LONG] = no_code


@ib.function
def table_at(tables: ib.Array, index: ib.Number) -> ib.Array:
    return tables[int(index) * TABLE_WORDS :][:TABLE_WORDS]


@ib.function
def copy_tables_by_block(target: ib.Array, source: ib.Array) -> None:
    """Copy look-up tables, with all the threads of a block sharing the work."""
    words, copies = source.view(ib.u32), target[: len(source)].view(ib.u32)
    for at in range(4 * ib.thread_id(), len(words), 4 * ib.block_size()):
        ib.store_vector(copies, at, ib.load_vector(words, at, 4))


@ib.function
def direct_entry(table: ib.Array, lookahead: ib.u32) -> ib.i32:
    """Return the entry for the top 16 bits of `lookahead`, or 0 if it takes a search."""
    bits = ib.i32(lookahead >> 16)
    return ib.i32(table[max(bits >> 16 - _SHORT_BITS, bits - (_FIRST_LONG - _SHORT_ENTRIES))])


@ib.struct
class HuffmanEntry:
    """The fields of a look-up table's entry."""

    entry: ib.i32

    @property
    def length(self) -> ib.i32:
        return self.entry & 31

    @property
    def size(self) -> ib.i32:
        return self.entry >> 5 & 15

    @property
    def advance(self) -> ib.i32:
        return self.entry >> 9


@ib.struct
class HuffmanSymbol(HuffmanEntry):
    """A Huffman code and the value after it, decoded from the top of 32 bits of lookahead."""

    lookahead: ib.u32

    def __init__(self, table: ib.Array, lookahead: ib.u32, entry: ib.i32 = 0) -> None:
        """`entry` is the code's entry if the caller has it already."""
        self.lookahead, self.entry = lookahead, entry
        if self.entry == 0:
            self.entry = direct_entry(table, lookahead)
            if self.entry == 0:
                self.entry = _search(table, ib.i32(lookahead >> 16))

    @property
    def value(self) -> ib.i32:
        """The value that the bits after the code stand for: RECEIVE and EXTEND (F.2.2.1)."""
        mask = (ib.i32(1) << self.size) - 1
        bits = ib.i32(ib.funnel_shift_left(ib.u32(0), self.lookahead, self.length)) & mask
        return bits - (mask if 2 * bits <= mask else 0)

    @property
    def difference(self) -> ib.i32:
        """The value of a DC or lossless symbol."""
        return 1 << 15 if self.advance == _HALF_RANGE else self.value


@ib.function
def _search(table: ib.Array, bits: ib.i32) -> ib.i32:
    rest, first = bits - table[_SEARCH_AT], ib.i32(0)
    for length in ib.unroll(range(_SHORT_BITS + 1, 17)):
        count = ib.i32(table[_SEARCH_AT + length - _SHORT_BITS])
        if rest >> 16 - length < count:
            return ib.i32(table[_ENTRIES_AT + (first + (rest >> 16 - length) & 255)])
        rest, first = rest - (count << 16 - length), first + count
    return ib.i32(table[_NO_CODE_AT])


@ib.function
def word_at(words: ib.Array, index: ib.Number) -> ib.u32:
    """Return a big-endian word of the stream, or 0 past its end."""
    return ib.byte_permute(words[index], 0, 0x0123) if 0 <= index < len(words) else ib.u32(0)


@ib.struct
class BitReader:
    """Reads the chunk's entropy-coded bits from any position.

    The caller checks `position` against the end.
    """

    words: ib.Array[ib.u32]
    next_word: int
    buffer: ib.u64
    count: ib.i32
    on_cpu: ib.Const

    def __init__(self, words: ib.Array, position: int, on_cpu: ib.Const = False) -> None:
        self.words, self.on_cpu = words, on_cpu
        self.seek(position)

    def seek(self, position: int) -> None:
        self.next_word, self.count = (position >> 5) + 1, 32 - (position & 31)
        self.buffer = ib.u64(word_at(self.words, position >> 5)) << 32 + (position & 31)

    @property
    def position(self) -> int:
        return 32 * self.next_word - self.count  # type: ignore[no-any-return]

    def peek(self) -> ib.u32:
        if self.count < 32:
            self.buffer |= ib.u64(word_at(self.words, self.next_word)) << (32 - self.count & 63)
            self.next_word += 1
            self.count += 32
        return ib.u32(self.buffer >> 32)

    def skip(self, count: ib.i32) -> None:
        self.buffer <<= count & 63
        self.count -= count

    def skip_beyond(self, count: ib.i32) -> None:
        """Skip any number of bits, even more than the last `peek` gave."""
        if count > self.count:
            self.seek(self.position + count)
        else:
            self.skip(count)

    def take(self, count: ib.Number) -> ib.i32:
        """Read up to 31 bits."""
        bits = ib.i32(self.peek() >> 32 - count)
        self.skip(ib.i32(count))
        return bits

    def symbol(self, table: ib.Array) -> HuffmanSymbol:
        symbol = self._peek_without_branch(table) if self.on_cpu else HuffmanSymbol(table, self.peek())
        self.skip(symbol.length)
        return symbol

    def _peek_without_branch(self, table: ib.Array) -> HuffmanSymbol:
        """Return the next symbol, with a refill that has no branch, and that a short code does not wait for.

        A word that does not fit yet is added in part. Its bits are the same when it is added again.
        """
        slot, has_bits = ib.i32(self.buffer >> 64 - _SHORT_BITS), self.count >= _SHORT_BITS
        self.buffer |= ib.u64(word_at(self.words, self.next_word)) << 32 >> (self.count & 63)
        fits = ib.i32(self.count < 32)
        self.next_word += fits
        self.count += 32 * fits
        entry = ib.i32(table[slot] if slot < _SHORT_ENTRIES and has_bits else 0)
        return HuffmanSymbol(table, ib.u32(self.buffer >> 32), entry)
