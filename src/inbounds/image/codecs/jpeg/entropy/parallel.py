"""Parallel Huffman decoding by self-synchronisation, for all but refinement scans on a GPU.

It finds where every unit starts, even with no restart markers. A thread takes the units that start in one
subsequence of the scan. It does not know where the first of them starts, or which tables that one uses, so it
guesses. A wrong guess soon synchronises with the true codes, so most threads still end in the right state.
Each thread then starts again from the end state of the thread before, until no state changes.

A state is 16 times the bits from a subsequence's start to its first unit, plus that unit's index in the
scan's period.
"""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    RestartInterval,
    Scan,
    ScanDamage,
    SubsequenceGroup,
    report_damage,
    selector_in,
)
from inbounds.image.codecs.jpeg.entropy.huffman import (
    END_OF_UNIT,
    INVALID,
    TABLE_WORDS,
    HuffmanSymbol,
    copy_tables_by_block,
    word_at,
)
from inbounds.image.codecs.jpeg.entropy.serial import EntropyData

_MARGIN = 72
"""The words that a unit can reach beyond its subsequence, plus the one in which that may start."""
_ABSOLUTE = 1 << 45
"""A flag in a count of units: it counts from the start of the scan, and not from some subsequence."""
_STATE_BITS = 16


@ib.struct
class SubsequenceReader:
    """Reads units from a group's words, and branches only for rare codes. Positions count bits of `words`."""

    words: ib.Array
    tables: ib.Array
    scan: Scan
    position: ib.i32 = 0
    high: ib.u32 = 0
    low: ib.u32 = 0
    ahead: ib.u32 = 0
    """The word at `position` and the next two are kept, so that no symbol waits for a load of its bits."""
    phase: ib.i32 = 0
    selector: ib.i32 = 0
    """Which of the scan's Huffman tables the next symbol uses."""
    k: ib.i32 = 0
    """How many coefficients of the current unit have been read or skipped."""

    def seek(self, start: ib.i32, state: ib.i32) -> None:
        self.position, self.phase, self.k = start + (state >> 4), state & 15, 0
        self.high, self.low, self.ahead = tuple(self.words[(self.position >> 5) + k] for k in range(3))
        self.selector = self.scan.dc_selector(self.phase)

    def symbol(self) -> tuple[HuffmanSymbol, ib.i32]:
        """Read a symbol. Return it and the new `k`, which is `END_OF_UNIT` or more if the unit has ended."""
        symbol = HuffmanSymbol(
            self.tables[self.selector], ib.funnel_shift_left(self.high, self.low, self.position)
        )
        before, k = self.position, self.k + symbol.advance
        self.position += symbol.length
        if (before ^ self.position) & 32:
            self.high, self.low = self.low, self.ahead
        self.ahead = self.words[(self.position >> 5) + 2]
        following, ends = self.phase + 1 if self.phase + 1 < self.scan.period else 0, k >= END_OF_UNIT
        self.phase, self.k = following if ends else self.phase, 0 if ends else k
        self.selector = selector_in(self.scan.dc_selectors if ends else self.scan.ac_selectors, self.phase)
        return symbol, k

    def skip_units(self, start: ib.i32, state: ib.i32, end: ib.i32) -> tuple[ib.i32, ib.i32]:
        """Skip the units that start before `end`. Return the state at `end`, and the number of units."""
        self.seek(start, state)
        count: ib.i32 = 0
        while (self.k > 0) | (self.position < end):
            count += self.symbol()[1] >= END_OF_UNIT
        return self.position - end << 4 | self.phase, count

    def peek(self, position: ib.Number) -> ib.u32:
        return ib.funnel_shift_left(self.words[position >> 5], self.words[(position >> 5) + 1], position)


@ib.struct
class ThreadSubsequence:
    """The subsequence that one thread decodes, with its bounds in bits of the group's words."""

    index: int
    interval: RestartInterval
    base: int
    """The byte of the chunk at which the group's words start."""
    subsequence_bits: ib.Const
    start: ib.i32
    end: ib.i32
    is_first: bool
    is_last: bool
    """Whether the subsequence is the first, and whether it is the last, of its restart interval."""

    def __init__(
        self, coded: EntropyData, subsequences: ib.Array, group: SubsequenceGroup, subsequence_bytes: ib.Const
    ) -> None:
        own = subsequences[group.first_subsequence :][: group.count]
        subsequence = own[min(ib.thread_id(), len(own) - 1)].copy()
        self.index, self.interval = subsequence.interval, coded.intervals[subsequence.interval].copy()
        self.base, self.subsequence_bits = own[0].start & ~3, 8 * subsequence_bytes
        end = min(subsequence.start + subsequence_bytes, self.interval.end)
        self.start, self.end = 8 * (subsequence.start - self.base), 8 * (end - self.base)
        self.is_first, self.is_last = subsequence.start == self.interval.start, end == self.interval.end
        if ib.thread_id() >= len(own):
            self.end, self.is_first, self.is_last = self.start, True, False


@ib.kernel
def locate_units(
    differences: ib.Array,
    positions: ib.Array | None,
    lookback: ib.Array,
    coded: EntropyData,
    subsequences: ib.Array,
    groups: ib.Array,
    subsequence_bytes: ib.Const,
    max_tables: ib.Const,
) -> None:
    """Store each complete unit's DC difference, and the bit at which its AC codes start."""
    reader, own_part, group, own_lookback = take_group(
        lookback, coded, subsequences, groups, subsequence_bytes, max_tables
    )
    state, unit = synchronise(reader, own_part, group, own_lookback)
    if group.overlap <= ib.thread_id() < group.count:
        reader.seek(own_part.start, state)
        record_units(reader, own_part, unit, differences, positions, coded.damage)


@ib.function
def take_group(
    lookback: ib.Array,
    coded: EntropyData,
    subsequences: ib.Array,
    groups: ib.Array,
    subsequence_bytes: ib.Const,
    max_tables: ib.Const,
) -> tuple[SubsequenceReader, ThreadSubsequence, SubsequenceGroup, ib.Array]:
    """Load the next group into shared memory. Return what `synchronise` takes.

    `lookback` starts as zeros. Its first word is a counter that hands out the groups, so that a thread block
    only waits for one that has started. Each later word receives the state and the unit number after a group.
    """
    ticket = ib.block.broadcast(ib.atomic_add(lookback, 0, 1) if ib.thread_id() == 0 else ib.i64(0))
    group = groups[ticket].copy()
    scan = coded.scans[group.scan].copy()
    own_part = ThreadSubsequence(coded, subsequences, group, subsequence_bytes)
    words = ib.shared(ib.block_size() * subsequence_bytes // 4 + _MARGIN, ib.u32)
    tables = ib.shared(max_tables * TABLE_WORDS, ib.u16)
    copy_tables_by_block(
        tables, coded.tables[scan.first_table * TABLE_WORDS :][: scan.table_count * TABLE_WORDS]
    )
    for index in range(ib.thread_id(), group.count * subsequence_bytes // 4 + _MARGIN, ib.block_size()):
        words[index] = word_at(coded.words, (own_part.base >> 2) + index)
    ib.barrier()

    reader = SubsequenceReader(words, tables.reshape((max_tables, TABLE_WORDS)), scan)
    return reader, own_part, group, lookback[ticket:][:2]


@ib.struct
class _FlatRunPredictor:
    """Predicts a thread's start state after a flat part of the image.

    A flat part is one short code over and over, in which a wrong guess may stay wrong, so the true state
    would advance by only one subsequence in each round. Instead, a thread that follows some flat subsequences
    takes the state before them all, and advances it by whole repetitions. The result is only a guess, which
    later rounds check.
    """

    source: ib.i32
    """The last thread before this one whose subsequence is not flat."""
    is_needed: bool
    """Whether any thread of the group has a flat subsequence."""

    def __init__(self, reader: Any, own_part: ThreadSubsequence, may_be_flat: bool) -> None:
        flat, step = ib.shared(ib.block_size(), ib.u8), reader.scan.flat_bits
        is_flat, position = may_be_flat and step > 0, own_part.start
        while is_flat and position < own_part.end:
            is_flat, position = reader.peek(position) == reader.peek(position + step), position + 32
        flat[ib.thread_id()] = is_flat
        self.is_needed, self.source = ib.block.any(is_flat), max(ib.thread_id() - 1, 0)
        while flat[self.source]:
            self.source -= 1

    def state(self, reader: Any, own_part: ThreadSubsequence, exits: ib.Array) -> ib.i32:
        state = exits[self.source]
        distance = ib.i32(ib.thread_id() - 1 - self.source) * own_part.subsequence_bits
        back = (distance - (state >> 4)) % reader.scan.flat_bits
        return reader.skip_units(own_part.start - back, state & 15, own_part.start)[0]


@ib.function
def synchronise(
    reader: Any, own_part: ThreadSubsequence, group: SubsequenceGroup, lookback: ib.Array
) -> tuple[ib.i32, int]:
    """Return the true state at the thread's subsequence, and the number of its first unit in the scan.

    `reader` has the `scan`, `peek` and `skip_units` of a `SubsequenceReader`. The overlapping subsequences
    nearly always synchronise the group. The look-back word of the group before confirms that.
    """
    thread, exits = ib.thread_id(), ib.shared(ib.block_size(), ib.i32)
    follows, is_own = thread > 0 and not own_part.is_first, thread >= group.overlap
    absolute_start = (
        _ABSOLUTE + own_part.interval.first_mcu * reader.scan.units if own_part.is_first and is_own else 0
    )
    predictor = _FlatRunPredictor(
        reader, own_part, follows and not own_part.is_last and thread != group.overlap
    )
    entry, wanted, exit, count = ib.i32(-1), ib.i32(0), ib.i32(0), ib.i32(0)
    published, after, may_predict = ib.i64(0), ib.i64(0), predictor.is_needed
    while True:
        if wanted != entry:
            entry = wanted
            exit, count = reader.skip_units(own_part.start, entry, own_part.end)
        exits[thread] = exit
        ib.barrier()
        if follows:
            wanted = (
                predictor.state(reader, own_part, exits)
                if may_predict and predictor.source < thread - 1
                else exits[thread - 1]
            )
        if ib.block.any(wanted != entry):
            continue
        after = _segmented_scan(absolute_start + count if is_own else 0)
        if group.overlap and not published:
            published = ib.block.broadcast(_wait_for(lookback) if thread == 0 else ib.i64(0))
            if thread == group.overlap and follows:
                wanted = ib.i32(published) & (1 << _STATE_BITS) - 1
            follows &= thread > group.overlap
            if ib.block.any(wanted != entry):
                continue
        if not may_predict:
            break
        may_predict = False
    after = after - _ABSOLUTE if after >= _ABSOLUTE else after + (published >> _STATE_BITS) - _ABSOLUTE
    if thread == group.count - 1:
        ib.atomic_store(lookback, 1, _ABSOLUTE + after << _STATE_BITS | exit)
    return entry, after - count


@ib.function
def _wait_for(lookback: ib.Array) -> int:
    while not (published := ib.atomic_load(lookback, 0)):
        pass
    return int(published)


@ib.function
def _segmented_scan(own: int) -> int:
    """Return an inclusive prefix sum over the thread block, which starts again at each absolute count."""
    totals, count = ib.shared(ib.block_size() // 32, ib.i64), own
    for distance in (1, 2, 4, 8, 16):
        before = ib.warp.shuffle_up(count, distance)
        count += before if ib.lane_id() >= distance and count < _ABSOLUTE else 0
    if ib.lane_id() == 31:
        totals[ib.warp_id()] = count
    ib.barrier()
    for warp in reversed(range(ib.warp_id())):
        count += totals[warp] if count < _ABSOLUTE else 0
    return count


@ib.function
def record_units(
    reader: SubsequenceReader,
    own_part: ThreadSubsequence,
    first: int,
    differences: ib.Array,
    positions: ib.Array | None,
    damage: ib.Array,
) -> None:
    """Decode the thread's units from its true start state, and store their differences and positions."""
    scan, interval = reader.scan, own_part.interval
    wanted = ib.i32(max(min(interval.end_mcu * scan.units - first, 1 << 30), 0))
    limit = ib.i32(min(8 * (interval.end - own_part.base), 1 << 30))
    # A unit that starts at the very end of the interval shows that the data has run out.
    end = limit + 1 if own_part.is_last else own_part.end
    done, start, difference, rest = ib.i32(0), reader.position, ib.i32(0), ib.i32(0)
    while done < wanted and start < end:
        is_dc = reader.k == 0
        symbol, k = reader.symbol()
        if is_dc:
            difference, rest = symbol.difference, reader.position
        if k >= END_OF_UNIT:
            is_overrun = reader.position > limit
            is_invalid = symbol.advance == INVALID or (k > END_OF_UNIT and symbol.advance < END_OF_UNIT)
            if is_overrun or (is_invalid and interval.on_overrun != ScanDamage.TOLERATED):
                kind = interval.on_overrun if is_overrun else ScanDamage.INVALID
                report_damage(
                    damage, scan.image, own_part.index, own_part.base + (start >> 3) - interval.start, kind
                )
                return
            differences[scan.unit_zero + first + done] = difference
            if positions is not None:
                positions[scan.unit_zero + first + done] = 8 * own_part.base + rest
            done, start = done + 1, reader.position
