"""Copies each scan's entropy-coded data for the device, unstuffed and split at its restart markers."""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import (
    RestartInterval,
    Scan,
    ScanDamage,
    Subsequence,
    SubsequenceGroup,
    report_damage,
)
from inbounds.image.codecs.jpeg.headers.layout import WorkSizes
from inbounds.image.codecs.jpeg.headers.segments import is_restart
from inbounds.image.codecs.jpeg.standard import JpegMarker

_RUN = 128
SLACK = _RUN
"""The extra bytes that are reserved after a scan, since `_copy_run` may write past its end."""
_END = -1
_REMAINING = ib.table(np.arange(_RUN, 0, -1, dtype=np.uint8))


@ib.kernel
def split_scans(
    data: ib.Array,
    intervals: ib.Array,
    subsequences: ib.Array,
    groups: ib.Array,
    group_count: ib.Array,
    damage: ib.Array,
    ends: ib.Array,
    scans: ib.Array,
    files: ib.Ragged,
    work_size_rows: ib.Array,
    partial: bool,
) -> None:
    """Unstuff the wanted restart intervals of one scan per thread, and describe them.

    Intervals that a file lacks are left empty. Subsequences and groups are made unless their tables are
    empty or the scan is a refinement. `ends` receives the file offset of the marker after each scan's last
    interval.
    """
    index = ib.global_id()
    scan = scans[index].copy()
    own = intervals[scan.first_interval :][: scan.intervals]
    for slot in range(len(own)):
        own[slot] = RestartInterval(scan=index)
    coded, at, start = files[scan.image][scan.file_offset :][: scan.length], ib.i64(0), scan.start
    slot, number, total = ib.i64(0), ib.i64(0), -(-scan.mcus // scan.restart_interval)
    is_counted, has_all = False, False
    while slot < len(own) and number * scan.restart_interval < (scan.end_mcu if partial else scan.mcus):
        size, after, marker = _unstuff(data[start:], coded, at)
        first, end = number * scan.restart_interval, min((number + 1) * scan.restart_interval, scan.end_mcu)
        is_wanted = scan.first_mcu <= first < scan.end_mcu
        is_cut = marker == _END
        on_overrun = int(
            ScanDamage.TOLERATED if partial else ScanDamage.TRUNCATED if is_cut else ScanDamage.SHORT
        )
        place = start, start + size, first, end if is_wanted else first, scan.file_offset + at
        own[slot] = RestartInterval(*place, index, on_overrun, is_cut)
        is_unexpected = number + 1 < total and marker != JpegMarker.RST0 + number % 8
        # Wrong marker numbers do no harm if every interval is there.
        if is_unexpected and is_restart(marker):
            has_all, is_counted = has_all if is_counted else _has_all_intervals(coded, total), True
            is_unexpected = not has_all
        # Any bytes are the arithmetic code of some picture, so only a marker shows that none are missing.
        is_short = is_cut if scan.is_arithmetic else size == 0
        if not partial and (is_unexpected or is_short):
            kind = int(ScanDamage.RESTART) if is_restart(marker) and not is_short else on_overrun
            report_damage(damage, scan.image, scan.first_interval + slot, size, kind)
            number = total
        elif is_unexpected:
            after, lost = _resynchronise(coded, after, marker, number)
            number = total if lost < 0 else number + lost
        slot, start, at, number = slot + is_wanted, start + size * is_wanted, after, number + 1
    ends[index] = scan.file_offset + max(at - 2, 0)
    if len(subsequences) and not scan.is_refinement:
        work_sizes = work_size_rows[0].copy()
        count = _cut_subsequences(subsequences[scan.first_subsequence :], own[:slot], scan, work_sizes)
        _make_groups(groups, group_count, index, scan.first_subsequence, count, work_sizes)


@ib.function
def _next_marker(coded: ib.Array, start: int) -> tuple[int, int]:
    """Return the offset after the next marker, and that marker."""
    for at in range(start + 1, len(coded)):
        if coded[at - 1] == 0xFF and 0 < coded[at] < 0xFF:
            return at + 1, int(coded[at])
    return len(coded), _END


@ib.function
def _has_all_intervals(coded: ib.Array, total: int) -> bool:
    """Return whether a scan has the right number of restart markers, and they are not just reordered."""
    count, balance, start = ib.i64(0), ib.i64(0), ib.i64(0)
    after, marker = _next_marker(coded, start)
    while is_restart(marker):
        # Each marker number has a byte as its counter.
        balance += (1 << 8 * (marker & 7)) - (1 << 8 * (count & 7))
        count, start = count + 1, after
        after, marker = _next_marker(coded, start)
    is_last_empty = after - start <= 2  # Some writers put a marker after the last interval too.
    return bool(count + 1 - is_last_empty == total and balance != 0)


@ib.function
def _resynchronise(coded: ib.Array, start: int, found: int, number: int) -> tuple[int, int]:
    """Recover from a wrong marker after interval `number`.

    Return the offset at which to go on, and the number of intervals lost, or -1 if all the rest are. As in
    libjpeg, a restart marker up to two ahead means a loss, one up to two behind is skipped, and any other is
    taken for the right one.
    """
    after, marker = start, found
    while marker not in (_END, JpegMarker.EOI, JpegMarker.SOS):
        ahead = marker - number & 7
        if is_restart(marker) and ahead < 6:
            return after, ahead if ahead <= 2 else 0
        after, marker = _next_marker(coded, after)
    return after, -1


@ib.function
def _unstuff(out: ib.Array, coded: ib.Array, start: int) -> tuple[int, int, int]:
    """Copy up to the next marker. Return the bytes written, the offset after the marker, and the marker."""
    at, size = start, ib.i64(0)
    while at < len(coded):
        if at + _RUN <= len(coded):
            plain = _copy_run(out[size:][:_RUN], coded[at:][:_RUN])
            at, size = at + plain, size + plain
            if plain == _RUN:
                continue
        out[size] = coded[at]
        at += 1
        if out[size] == 0xFF:
            while at < len(coded) and coded[at] == 0xFF:  # Skip fill bytes.
                at += 1
            if at == len(coded):
                break
            if coded[at]:
                return size, at + 1, int(coded[at])
            at += 1
        size += 1
    return size, at, _END


@ib.function
def _copy_run(target: ib.Array, source: ib.Array) -> int:
    """Copy `_RUN` bytes, and return how many precede the first 0xFF.

    The loop has no early exit and computes only in bytes, so it vectorises.
    """
    rest = ib.u8(0)
    for k in range(_RUN):
        byte, remaining = source[k], _REMAINING[k]
        target[k], rest = byte, ib.u8(max(rest, remaining if byte == 0xFF else ib.u8(0)))
    return _RUN - int(rest)


@ib.function
def _cut_subsequences(subsequences: ib.Array, intervals: ib.Array, scan: Scan, work_sizes: WorkSizes) -> int:
    """Cut the intervals into subsequences, and return their number.

    Even an empty interval gets one, whose thread finds that the interval is too short.
    """
    count: int = 0
    for index in range(len(intervals)):
        interval = intervals[index]
        for start in range(
            interval.start, max(interval.end, interval.start + 1), work_sizes.subsequence_bytes
        ):
            subsequences[count] = Subsequence(start, scan.first_interval + index)
            count += 1
    return count


@ib.function
def _make_groups(
    groups: ib.Array, taken: ib.Array, scan: int, first: int, count: int, work_sizes: WorkSizes
) -> None:
    if count:
        step = work_sizes.group_size - work_sizes.group_overlap
        needed = max(-((work_sizes.group_overlap - count) // step), 1)
        own = groups[ib.atomic_add(taken, 0, needed) :][:needed]
        for k in range(needed):
            subsequences = min(count - k * step, work_sizes.group_size)
            own[k] = SubsequenceGroup(
                first + k * step, subsequences, work_sizes.group_overlap if k else 0, scan
            )
