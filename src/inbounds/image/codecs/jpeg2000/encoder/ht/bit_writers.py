"""Writes the bit streams of an HT code-block, and joins three of them into a cleanup segment."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.ht.bit_readers import (
    low_mask,
    mel_exponent,
    stuffed_backwards,
    stuffed_forwards,
)

VLC_WORDS = 576
"""Enough words for 512 pairs of 30 bits with their stuffing, and the padding of a warp's last store."""
MEL_BYTES = 512
"""Enough bytes for 1,280 events, which average less than two bits."""

_ONES = 0xFFFFFFFF


@ib.struct
class StuffingWriter:
    """Writes a bit stream that is read from the bottom of each byte. One thread or a whole warp uses it.

    Bits collect in a ring buffer, and are stuffed as they leave it, a word per lane at a time. Stuffing is
    serial but rare: each iteration of a loop makes room for one bit, by shifting all that follow.
    """

    ring: Any
    """The ring buffer, whose length is a power of two."""
    out: Any
    lanes: ib.Const
    is_backward: ib.Const
    filled: ib.i32
    taken: ib.i32
    """The numbers of bits that have entered the ring and that have left it."""
    written: ib.i32
    """The number of bits in `out`, stuffing included."""
    last_word: ib.u32

    def __init__(self, ring: ib.Array, out: ib.Array, lanes: ib.Const, is_backward: ib.Const) -> None:
        self.ring, self.out, self.lanes, self.is_backward = ring, out, lanes, is_backward
        self.filled, self.taken, self.written, self.last_word = 0, 0, 0, _ONES if is_backward else 0
        for index in range(self.lane, 1 if lanes == 1 else len(ring), lanes):
            ring[index] = 0
        self.sync()

    @property
    def length(self) -> ib.i32:
        return self.written + 7 >> 3

    @property
    def lane(self) -> ib.i32:
        return ib.i32(0 if self.lanes == 1 else ib.lane_id())

    def sync(self) -> None:
        if self.lanes > 1:
            ib.warp.sync()

    def _of_lane(self, value: ib.Number, lane: ib.Number) -> ib.Number:
        return value if self.lanes == 1 else ib.warp.broadcast(value, lane)

    def add(self, runs: tuple[tuple[ib.u64, ib.i32], ...]) -> None:
        """Append each lane's runs of bits, lane by lane. A run has up to 62 bits, or 32 if backward."""
        total = sum(tuple(count for _, count in runs))
        after = self.filled + (total if self.lanes == 1 else ib.warp.scan(total))
        self.filled, at = self._of_lane(after, 31), after - total
        for bits, count in runs:
            words = (ib.u32(0), ib.u32(bits), ib.u32(bits >> 32), ib.u32(0))
            for k in ib.unroll(range(2 if self.is_backward else 3)):
                index = ((at >> 5) + k) & len(self.ring) - 1
                word = ib.funnel_shift_left(words[k + 1], words[k], at)
                if self.lanes == 1:
                    self.ring[index] = word if k else self.ring[index] | word
                elif word:
                    ib.atomic_or(self.ring, index, word)
            at += count

    def flush(self, padding: Any = None) -> None:
        """Write out whole runs of words. With `padding`, 0 or 1, also the rest, which ends the stream."""
        span, own, mask = 32 * self.lanes, 32 * self.lane, len(self.ring) - 1
        while (available := self.filled - self.taken) >= (span if padding is None else 1):
            self.sync()
            at = self.taken + own
            word = ib.funnel_shift_right(self.ring[(at >> 5) + 1 & mask], self.ring[at >> 5 & mask], at)
            if padding is not None:
                beyond = ib.u32(_ONES) << max(available - own, 0)
                word = word | beyond if padding else word & ~beyond
            word, end = self._stuffed(word, available)
            self.out[(self.written >> 5) + self.lane] = word
            self.last_word = self._of_lane(word, 31)
            self.written += min(end, span)
            self.taken += span - (end - available)
            if self.lanes > 1:
                ib.warp.sync()
                if at >> 5 < self.taken >> 5:
                    self.ring[at >> 5 & mask] = 0
                ib.warp.sync()

    def _stuffed(self, word: ib.u32, end: ib.i32) -> tuple[ib.u32, ib.i32]:
        """Return the lane's word with stuffing inserted, and the new end of the data."""
        pending, own = ib.u32(_ONES), 32 * self.lane
        while True:
            before = self.last_word
            if self.lanes > 1:
                neighbour = ib.warp.shuffle_up(word, 1)
                before = neighbour if own else before
            previous = ib.funnel_shift_left(word, before, 8)
            found = pending & (
                stuffed_backwards(previous, word) if self.is_backward else stuffed_forwards(previous)
            )
            finders = ib.u32(found != 0) if self.lanes == 1 else ib.warp.ballot(found != 0)
            if finders == 0:
                break
            place = self._of_lane(own + ib.ctz(found), ib.ctz(finders))
            if place - 7 >= end:
                break
            kept, pending = ~(ib.u32(_ONES) << max(place - own, 0)), ib.u32(_ONES) << max(place + 1 - own, 0)
            word = word & kept | ib.funnel_shift_left(word, before, 1) & pending
            end += place <= end
        return word, end


@ib.function
def vlc_writer(ring: ib.Array, out: ib.Array, lanes: ib.Const) -> StuffingWriter:
    """Start a VLC stream. Its first four bits are reserved for Scup."""
    vlc = StuffingWriter(ring, out, lanes, True)
    is_first = lanes == 1 or ib.lane_id() == 0
    vlc.add(((ib.u64(15 if is_first else 0), ib.i32(4 if is_first else 0)),))
    return vlc


@ib.struct
class MelWriter:
    """The MEL adaptive run-length encoder. Every lane of a warp keeps the state, and one stores the bytes."""

    bytes: Any
    stores: bool
    length: ib.i32 = 0
    buffer: ib.i32 = 0
    count: ib.i32 = 0
    """The number of bits in the unfinished byte, counting a stuffed bit."""
    state: ib.i32 = 0
    run: ib.i32 = 0

    def add(self, zeros: ib.i32, then_one: bool) -> None:
        self.run += zeros
        while self.run >= ib.i32(1) << mel_exponent(self.state):
            self.run -= ib.i32(1) << mel_exponent(self.state)
            self.state = min(self.state + 1, 12)
            self._put(ib.i32(1), ib.i32(1))
        if then_one:
            self._put(self.run, mel_exponent(self.state) + 1)
            self.state, self.run = max(self.state - 1, 0), 0

    def finish(self) -> None:
        if self.run:
            self._put(ib.i32(1), ib.i32(1))

    def _put(self, bits: ib.i32, count: ib.i32) -> None:
        self.buffer, self.count = self.buffer << count | bits, self.count + count
        if self.count >= 8:
            self.count -= 8
            byte = self.buffer >> self.count
            if self.stores:
                self.bytes[self.length] = byte
            self.buffer &= low_mask(self.count)
            self.length += 1
            self.count += byte == 0xFF


@ib.function
def finish_segment(magsgn: StuffingWriter, mel: MelWriter, vlc: StuffingWriter) -> ib.i32:
    """End the three streams, and put MEL and VLC after the bytes of MagSgn. Return Lcup."""
    magsgn.flush(padding=1)
    vlc.flush(padding=0)
    mel.finish()
    segment, backwards = magsgn.out.view(ib.u8), vlc.out.view(ib.u8)
    magsgn.sync()
    # A decoder supplies a last byte of 0xFF by itself.
    pcup = magsgn.length - (magsgn.length > 0 and segment[magsgn.length - 1] == 0xFF)
    magsgn.sync()

    # MEL fills its last byte from the top and VLC from the bottom, so they can often share one.
    whole, used = vlc.written >> 3, vlc.written & 7
    mel_byte, vlc_byte = mel.buffer << 8 - mel.count, ib.i32(backwards[whole] if used else 0)
    fused = mel_byte | vlc_byte
    clash = (fused ^ mel_byte) >> 8 - mel.count | (fused ^ vlc_byte) & low_mask(used)
    open_bytes = ib.i32(0 if mel.count + used == 0 else 2 if clash or fused == 0xFF or whole == 0 else 1)
    scup = mel.length + open_bytes + whole + 1

    for at in range(magsgn.lane, scup, magsgn.lanes):
        after = scup - 1 - at
        if at < mel.length:
            byte = ib.i32(mel.bytes[at])
        elif after == 0:
            byte = scup >> 4
        elif after <= whole:
            byte = ib.i32(backwards[after - 1])
        else:
            byte = fused if open_bytes == 1 else mel_byte if at == mel.length else vlc_byte
        segment[pcup + at] = byte & 0xF0 | scup & 15 if after == 1 else byte
    return pcup + scup
