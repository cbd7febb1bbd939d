"""The Huffman code of a block's literals, and the streams that use it."""

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import little_endian
from inbounds.compression.zstd import fse
from inbounds.compression.zstd.bitstream import Bitstream, Source
from inbounds.compression.zstd.headers import COMPRESSED, Block

MAX_CODE_BITS = 11
STREAMS = 4
_SYMBOLS = 256
_DIRECT_WEIGHTS = 128
"""A description whose first byte is at least this has four bits for each weight."""
_WEIGHTS_ACCURACY_LOG = 6
_NO_EXTRA_BITS = ib.table(np.zeros(fse.MAX_SYMBOLS, np.uint8))
_JUMP_TABLE_BYTES = 6


@ib.struct
class HuffmanCode:
    """It lives in shared memory. One thread calls `read`, and then any number may `fill` the table."""

    table: ib.Array
    """For each value of the next bits, the symbol times 256 plus the length of its code."""
    lengths: ib.Array
    first_slots: ib.Array

    def __init__(self) -> None:
        self.table = ib.shared(1 << MAX_CODE_BITS, ib.u16)
        self.lengths, self.first_slots = ib.shared(_SYMBOLS, ib.u8), ib.shared(_SYMBOLS, ib.u16)

    def entry(self, window: ib.u32) -> ib.i32:
        return ib.i32(self.table[window >> 32 - MAX_CODE_BITS])

    def read(self, source: Source, block: Block) -> bool:
        """Read the tree description that a block uses, and return whether it is valid."""
        data, at, weights = source.data, block.tree_start, self.lengths
        if (end := _end_of_tree(data, at)) > block.literals_end:
            return False
        if data[at] >= _DIRECT_WEIGHTS:
            count = int(data[at]) - (_DIRECT_WEIGHTS - 1)
            for symbol in range(count):
                weights[symbol] = data[at + 1 + symbol // 2] >> 4 * (1 - symbol % 2) & 15
        else:
            count = _decode_weights(source, at + 1, end, weights)
        return 0 < count < _SYMBOLS and self._assign_codes(count)

    def _assign_codes(self, count: int) -> bool:
        """Add the last weight, which completes the code, and replace the weights by lengths."""
        weights, next_slots, total = self.lengths, ib.shared(16, ib.i32), 0
        for weight in range(len(next_slots)):
            next_slots[weight] = 0
        for weight in weights[:count]:
            next_slots[weight] += 1
            total += 1 << int(weight) >> 1
        max_bits = total.bit_length()
        missing = (1 << max_bits) - total
        if not 0 < max_bits <= MAX_CODE_BITS or missing & missing - 1:
            return False
        weights[count] = missing.bit_length()
        next_slots[weights[count]] += 1
        if not next_slots[1]:  # The longest codes must have the weight 1.
            return False
        slot, scale = 0, MAX_CODE_BITS - max_bits
        for weight in range(1, max_bits + 1):
            slot, next_slots[weight] = slot + (next_slots[weight] << weight - 1 + scale), slot
        for symbol in range(_SYMBOLS):
            weight = int(weights[symbol]) if symbol <= count else 0
            self.lengths[symbol] = max_bits + 1 - weight if weight else 0
            self.first_slots[symbol] = next_slots[weight]
            next_slots[weight] += 1 << weight + scale >> 1
        return True

    def fill(self, group: int, groups: ib.Const, lane: int, lanes: ib.Const) -> None:
        """Do the share of one thread. A group of lanes fills the slots of a symbol."""
        for symbol in range(group, _SYMBOLS, groups):
            if length := self.lengths[symbol]:
                slots = self.table[self.first_slots[symbol] :][: len(self.table) >> length]
                for slot in range(lane, len(slots), lanes):
                    slots[slot] = symbol << 8 | length


@ib.function
def _end_of_tree(data: ib.Array, at: int) -> int:
    header = int(data[at])
    return at + 1 + ((header - _DIRECT_WEIGHTS + 2) // 2 if header >= _DIRECT_WEIGHTS else header)


@ib.function
def _decode_weights(source: Source, start: int, end: int, weights: ib.Array) -> int:
    """Decode with two states in turn until the bits run out. Return how many weights there are, or 0."""
    distribution = fse.Distribution(ib.shared(fse.MAX_SYMBOLS, ib.i16))
    if not (start := distribution.read(source.data[:end], start, MAX_CODE_BITS + 1, _WEIGHTS_ACCURACY_LOG)):
        return 0
    table, bits = ib.shared(1 << _WEIGHTS_ACCURACY_LOG, ib.u32), source.bitstream(start, end)
    distribution.build(table, _NO_EXTRA_BITS)
    entry = table[bits.read(distribution.accuracy_log)]
    other = table[bits.read(distribution.accuracy_log)]
    if bits.position < bits.floor:
        return 0
    for count in range(2, _SYMBOLS):
        weights[count - 2], state = fse.symbol_of(entry), fse.next_state(entry, bits.peek())
        bits.position -= fse.state_bits(entry)
        if bits.position < bits.floor:
            weights[count - 1] = fse.symbol_of(other)
            return count
        entry, other = other, table[state]
    return 0


@ib.function
def literal_stream(source: Source, block: Block, index: int) -> tuple[Bitstream, int, int]:
    """Return one of four bitstreams, and the range of the literals that it holds.

    If the block has only one, the others are empty. If its jump table is invalid, they are all overrun.
    """
    start, end, count = block.literals_start, block.literals_end, block.literal_count
    if block.literals_type == COMPRESSED:
        start = _end_of_tree(source.data, start)
    if not block.has_four_streams:
        if index:
            return Bitstream(source.words, 0, 0), count, count
        return source.bitstream(start, end), 0, count
    share, sizes = (count + STREAMS - 1) // STREAMS, 0
    if start + _JUMP_TABLE_BYTES < end:
        sizes = little_endian(source.data, start, _JUMP_TABLE_BYTES)
    first, second, third = sizes & 0xFFFF, sizes >> 16 & 0xFFFF, sizes >> 32
    start += _JUMP_TABLE_BYTES
    bounds = start, start + first, start + first + second, start + first + second + third, end
    if bounds[3] >= end or 3 * share > count:
        return source.bitstream(0, 0), 0, 0
    return source.bitstream(bounds[index], bounds[index + 1]), index * share, min((index + 1) * share, count)
