"""The GPU's form for sequential and lossless scans: finds where every unit starts, with no restart markers.

A thread has the units that start in one piece of the scan. It does not know where the first does, or which
tables it takes, so it guesses. A wrong guess soon falls into step with the true codes, so most threads still
end in the right state. Each then starts again from the end state of the thread before, until none changes.

A state is 16 times the bits from a piece's start to its first unit, plus that unit's place in the period.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import Damage, Group, Interval, Scan, code_in, report
from inbounds.image.codecs.jpeg.entropy.huffman import (
    END,
    INVALID,
    TABLE_WORDS,
    Symbol,
    copy_together,
    word_at,
)
from inbounds.image.codecs.jpeg.entropy.serial import Coded

_MARGIN = 72
"""The words that a unit can reach beyond its piece, and the one that its piece may start in."""
_ANCHORED = 1 << 45
"""Marks a count of units that is from the start of the chunk, and not of some piece."""
_STATE_BITS = 16


@ib.struct
class _Reader:
    """Reads units from a group's words, with no branch but for rare codes. Positions are bits into those."""

    words: ib.Array
    tables: ib.Array
    scan: Scan
    position: ib.i32 = 0
    high: ib.u32 = 0
    low: ib.u32 = 0
    ahead: ib.u32 = 0
    """The word at the position and the next two, so that no symbol waits for a load of its bits."""
    phase: ib.i32 = 0
    code: ib.i32 = 0
    """The table for the next symbol."""
    k: ib.i32 = 0
    """The coefficients of the unit that have been passed."""

    def enter(self, start: ib.i32, state: ib.i32) -> None:
        self.position, self.phase, self.k = start + (state >> 4), state & 15, 0
        self.high, self.low, self.ahead = tuple(self.words[(self.position >> 5) + k] for k in range(3))
        self.code = self.scan.dc_code(self.phase)

    def symbol(self) -> tuple[Symbol, ib.i32]:
        """Also gives the coefficients that have been passed with it. From `END` on it ends the unit."""
        symbol = Symbol(self.tables[self.code], ib.funnel_shift_left(self.high, self.low, self.position))
        before, k = self.position, self.k + symbol.advance
        self.position += symbol.length
        if (before ^ self.position) & 32:
            self.high, self.low = self.low, self.ahead
        self.ahead = self.words[(self.position >> 5) + 2]
        following, ends = self.phase + 1 if self.phase + 1 < self.scan.period else 0, k >= END
        self.phase, self.k = following if ends else self.phase, 0 if ends else k
        self.code = code_in(self.scan.dc_codes if ends else self.scan.ac_codes, self.phase)
        return symbol, k

    def skim(self, start: ib.i32, state: ib.i32, end: ib.i32) -> tuple[ib.i32, ib.i32]:
        """Pass the units that start before `end`. Gives the state there, and their number."""
        self.enter(start, state)
        count: ib.i32 = 0
        while (self.k > 0) | (self.position < end):
            count += self.symbol()[1] >= END
        return self.position - end << 4 | self.phase, count

    def window(self, position: ib.Number) -> ib.u32:
        return ib.funnel_shift_left(self.words[position >> 5], self.words[(position >> 5) + 1], position)


@ib.struct
class _Share:
    """A thread's piece."""

    index: int
    interval: Interval
    base: int
    """The byte of the chunk at which the group's words start."""
    piece_bits: ib.Const
    start: ib.i32
    end: ib.i32
    is_first: bool
    is_last: bool
    """Of its interval."""

    def __init__(self, coded: Coded, pieces: ib.Array, group: Group, piece_bytes: ib.Const) -> None:
        own = pieces[group.first_piece :][: group.pieces]
        piece = own[min(ib.thread_id(), len(own) - 1)].copy()
        self.index, self.interval = piece.interval, coded.intervals[piece.interval].copy()
        self.base, self.piece_bits = own[0].start & ~3, 8 * piece_bytes
        end = min(piece.start + piece_bytes, self.interval.end)
        self.start, self.end = 8 * (piece.start - self.base), 8 * (end - self.base)
        self.is_first, self.is_last = piece.start == self.interval.start, end == self.interval.end
        if ib.thread_id() >= len(own):
            self.end, self.is_first, self.is_last = self.start, True, False


@ib.kernel
def locate_units(
    differences: ib.Array,
    positions: ib.Array | None,
    links: ib.Array,
    coded: Coded,
    pieces: ib.Array,
    groups: ib.Array,
    piece_bytes: ib.Const,
    most_codes: ib.Const,
) -> None:
    """Note each whole unit's DC difference, and the bit at which its AC codes start.

    `links` start as zeros. The first deals out the groups, so that a block only waits for one that has
    started. Each other one becomes the state and the unit after a group.
    """
    ticket = ib.block.broadcast(ib.atomic_add(links, 0, 1) if ib.thread_id() == 0 else ib.i64(0))
    group = groups[ticket].copy()
    scan, share = coded.scans[group.scan].copy(), _Share(coded, pieces, group, piece_bytes)
    words = ib.shared(ib.block_size() * piece_bytes // 4 + _MARGIN, ib.u32)
    tables = ib.shared(most_codes * TABLE_WORDS, ib.u16)
    copy_together(tables, coded.tables[scan.first_code * TABLE_WORDS :][: scan.codes * TABLE_WORDS])
    for index in range(ib.thread_id(), group.pieces * piece_bytes // 4 + _MARGIN, ib.block_size()):
        words[index] = word_at(coded.words, (share.base >> 2) + index)
    ib.barrier()

    reader = _Reader(words, tables.reshape((most_codes, TABLE_WORDS)), scan)
    state, unit = _fall_into_step(reader, share, group, links[ticket:][:2])
    if group.lead <= ib.thread_id() < group.pieces:
        reader.enter(share.start, state)
        _record(reader, share, unit, differences, positions, coded.damage)


@ib.struct
class _Leap:
    """A flat part of an image is one short code over and over, in which a wrong guess may stay wrong.

    The true state would have to crawl through, a piece in each round. Instead, a thread that follows some
    flat pieces takes the state before them all, and moves it on by whole repetitions. That is only a guess.
    """

    source: ib.i32
    """The last thread before this one whose piece is not flat."""
    is_needed: bool
    """By any thread of the group."""

    def __init__(self, reader: _Reader, share: _Share, may_be_flat: bool) -> None:
        flat, step = ib.shared(ib.block_size(), ib.u8), reader.scan.flat_bits
        is_flat, position = may_be_flat and step > 0, share.start
        while is_flat and position < share.end:
            is_flat, position = reader.window(position) == reader.window(position + step), position + 32
        flat[ib.thread_id()] = is_flat
        self.is_needed, self.source = ib.block.any(is_flat), max(ib.thread_id() - 1, 0)
        while flat[self.source]:
            self.source -= 1

    def state(self, reader: _Reader, share: _Share, exits: ib.Array) -> ib.i32:
        state, distance = exits[self.source], ib.i32(ib.thread_id() - 1 - self.source) * share.piece_bits
        back = (distance - (state >> 4)) % reader.scan.flat_bits
        return reader.skim(share.start - back, state & 15, share.start)[0]


@ib.function
def _fall_into_step(reader: _Reader, share: _Share, group: Group, links: ib.Array) -> tuple[ib.i32, int]:
    """Gives the true state at the thread's piece, and the number of its first unit in the scan.

    The lead pieces nearly always bring the group into step. The link from the group before confirms that.
    """
    thread, exits = ib.thread_id(), ib.shared(ib.block_size(), ib.i32)
    follows, is_own = thread > 0 and not share.is_first, thread >= group.lead
    anchor = _ANCHORED + share.interval.first_mcu * reader.scan.units if share.is_first and is_own else 0
    leap = _Leap(reader, share, follows and not share.is_last and thread != group.lead)
    entry, wanted, exit, count = ib.i32(-1), ib.i32(0), ib.i32(0), ib.i32(0)
    link, after, may_leap = ib.i64(0), ib.i64(0), leap.is_needed
    while True:
        if wanted != entry:
            entry = wanted
            exit, count = reader.skim(share.start, entry, share.end)
        exits[thread] = exit
        ib.barrier()
        if follows:
            wanted = (
                leap.state(reader, share, exits)
                if may_leap and leap.source < thread - 1
                else exits[thread - 1]
            )
        if ib.block.any(wanted != entry):
            continue
        after = _running_count(anchor + count if is_own else 0)
        if group.lead and not link:
            link = ib.block.broadcast(_wait_for(links) if thread == 0 else ib.i64(0))
            if thread == group.lead and follows:
                wanted = ib.i32(link) & (1 << _STATE_BITS) - 1
            follows &= thread > group.lead
            if ib.block.any(wanted != entry):
                continue
        if not may_leap:
            break
        may_leap = False
    after = after - _ANCHORED if after >= _ANCHORED else after + (link >> _STATE_BITS) - _ANCHORED
    if thread == group.pieces - 1:
        ib.atomic_store(links, 1, _ANCHORED + after << _STATE_BITS | exit)
    return entry, after - count


@ib.function
def _wait_for(links: ib.Array) -> int:
    while not (link := ib.atomic_load(links, 0)):
        pass
    return int(link)


@ib.function
def _running_count(own: int) -> int:
    """An inclusive prefix sum over the block, which starts again at each anchored count."""
    totals, count = ib.shared(ib.block_size() // 32, ib.i64), own
    for distance in (1, 2, 4, 8, 16):
        before = ib.warp.shuffle_up(count, distance)
        count += before if ib.lane_id() >= distance and count < _ANCHORED else 0
    if ib.lane_id() == 31:
        totals[ib.warp_id()] = count
    ib.barrier()
    for warp in reversed(range(ib.warp_id())):
        count += totals[warp] if count < _ANCHORED else 0
    return count


@ib.function
def _record(
    reader: _Reader,
    share: _Share,
    first: int,
    differences: ib.Array,
    positions: ib.Array | None,
    damage: ib.Array,
) -> None:
    scan, interval = reader.scan, share.interval
    wanted = ib.i32(max(min(interval.end_mcu * scan.units - first, 1 << 30), 0))
    limit = ib.i32(min(8 * (interval.end - share.base), 1 << 30))
    end = limit + 1 if share.is_last else share.end  # A unit that starts at the very end shows the shortage.
    done, start, difference, rest = ib.i32(0), reader.position, ib.i32(0), ib.i32(0)
    while done < wanted and start < end:
        is_dc = reader.k == 0
        symbol, k = reader.symbol()
        if is_dc:
            difference, rest = symbol.difference, reader.position
        if k >= END:
            is_spent = reader.position > limit
            is_invalid = symbol.advance == INVALID or (k > END and symbol.advance < END)
            if is_spent or (is_invalid and interval.shortage != Damage.FORGIVEN):
                kind = interval.shortage if is_spent else Damage.INVALID
                report(damage, scan.image, share.index, share.base + (start >> 3) - interval.start, kind)
                return
            differences[scan.unit_zero + first + done] = difference
            if positions is not None:
                positions[scan.unit_zero + first + done] = 8 * share.base + rest
            done, start = done + 1, reader.position
