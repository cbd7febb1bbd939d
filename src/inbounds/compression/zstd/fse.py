"""Finite State Entropy: descriptions of distributions, and the decoding tables that are built from them.

An entry of a table is a `u32`. Bits 0 to 7 count the bits that update the state, and bits 8 to 15 the extra
bits of the symbol's value. So a sum of entries has the sums of those counts. Bits 16 to 22 are the symbol.
The next state is bits 23 to 31, followed by the bits that are read.
"""

import inbounds as ib
from inbounds.batching.byte_order import padded_little_endian

MAX_SYMBOLS = 64
_MIN_ACCURACY_LOG = 5
_LESS_THAN_ONE = -1


@ib.function
def state_bits(entry: ib.u32) -> ib.i32:
    return ib.i32(entry & 255)


@ib.function
def extra_bits(entry: ib.u32) -> ib.i32:
    return ib.i32(entry >> 8 & 255)


@ib.function
def symbol_of(entry: ib.u32) -> ib.u32:
    return entry >> 16 & MAX_SYMBOLS - 1


@ib.function
def next_state(entry: ib.u32, window: ib.u32) -> ib.u32:
    return ib.funnel_shift_left(entry >> 23, window, entry)


@ib.struct
class Distribution:
    probabilities: ib.Array
    """There is room for `MAX_SYMBOLS`, of which the first `symbols` are set."""
    symbols: int = 0
    accuracy_log: int = 0

    def read(self, data: ib.Array, at: int, max_symbols: int, max_accuracy_log: int) -> int:
        """Read an FSE table description. Return where it ends, or 0 if it is invalid."""
        self.symbols, self.accuracy_log = 0, _MIN_ACCURACY_LOG + (_peek_forwards(data, 8 * at) & 15)
        if self.accuracy_log > max_accuracy_log:
            return 0
        position, remaining, zeros, expects_repeat = 8 * at + 4, 1 << self.accuracy_log, 0, False
        while remaining > 0 and self.symbols < max_symbols:
            if zeros:
                self._append(0)
                zeros -= 1
            elif expects_repeat:
                zeros = _peek_forwards(data, position) & 3
                position, expects_repeat = position + 2, zeros == 3
            else:
                value, bits = _truncated_binary(_peek_forwards(data, position), remaining + 1)
                self._append(value - 1)
                position, remaining, expects_repeat = position + bits, remaining - abs(value - 1), value == 1
        return position + 7 >> 3 if remaining == 0 and position <= 8 * len(data) else 0

    def _append(self, probability: int) -> None:
        self.probabilities[self.symbols] = probability
        self.symbols += 1

    def build(self, table: ib.Array, extra_bit_counts: ib.Array) -> None:
        """Fill the start of a decoding table. This overwrites the probabilities."""
        size, counters = 1 << self.accuracy_log, self.probabilities[: self.symbols]
        table, spread_end = table[:size], size
        for symbol in range(len(counters)):
            if counters[symbol] == _LESS_THAN_ONE:
                spread_end -= 1
                table[spread_end] = symbol
        state, step = 0, (size >> 1) + (size >> 3) + 3
        for symbol in range(len(counters)):
            left, counters[symbol] = int(counters[symbol]), abs(counters[symbol])
            while left > 0:
                if state < spread_end:
                    table[state] = symbol
                    left -= 1
                state = state + step & size - 1
        for state in range(size):
            symbol = int(table[state])
            counter = int(counters[symbol])
            counters[symbol] = counter + 1
            bits = self.accuracy_log + 1 - counter.bit_length()
            table[state] = (
                counter - (size >> bits) << 23 | symbol << 16 | extra_bit_counts[symbol] << 8 | bits
            )


@ib.function
def _peek_forwards(data: ib.Array, position: int) -> int:
    """Return at least 17 bits, which are zeros past the end."""
    return padded_little_endian(data, position >> 3, 3) >> (position & 7)


@ib.function
def _truncated_binary(window: int, largest: int) -> tuple[int, int]:
    """Return a value from 0 to `largest` and the number of its bits. Small values take one bit less."""
    bits = int(largest.bit_length())
    half, short_values = 1 << bits - 1, (1 << bits) - 1 - largest
    if (low := window & half - 1) < short_values:
        return low, bits - 1
    return low + half - short_values if window & half else low, bits
