"""The match copier that all LZ formats share: serial for a CPU thread, and parallel for a GPU's block.

A match repeats `length` bytes from `distance` bytes back. If the distance is the shorter, it repeats itself.
"""

import inbounds as ib

RUN = 16
"""The bytes that a CPU copies at once."""
_MAX_SHORT = 16
"""A GPU thread copies a match of up to this length alone. Its warp helps with a longer one."""
_LOADS = 4
"""How many bytes of a match a GPU thread loads before it stores them."""
_BLOCK_LOADS = 16
_MAX_PIECE = 1 << 30
_MAX_BLOCK_BITS = 10


@ib.function
def store_run(out: ib.Array, at: int, values: tuple[ib.u8, ...]) -> None:
    target = out[at : at + len(values)]
    for k in ib.unroll(range(len(values))):
        target[k] = values[k]


@ib.function
def copy_run(out: ib.Array, at: int, source: ib.Array, start: int) -> None:
    """Copy `RUN` bytes, which a CPU does with one load and one store."""
    run = source[start : start + RUN]
    store_run(out, at, tuple(run[k] for k in range(RUN)))


@ib.function
def copy_match(out: ib.Array, at: int, distance: int, length: int) -> None:
    """Copy a match with one thread. Up to `RUN` bytes of `out` after the match may be overwritten."""
    if at + length + RUN <= len(out):
        copy_match_in_runs(out, at, distance, length)
    else:
        for position in range(at, at + length):
            out[position] = out[position - distance]


@ib.function
def copy_match_in_runs(out: ib.Array, at: int, distance: int, length: int) -> None:
    """Do `copy_match` where `out` is known to have `RUN` bytes after the match."""
    start, end = at - distance, at + length
    if distance >= min(length, RUN):
        copy_run(out, at, out, start)
        while (at := at + RUN) < end:
            copy_run(out, at, out, at - distance)
        return
    if distance == 1:
        byte, target = out[start], out[at:end]
        for k in range(len(target)):
            target[k] = byte
        return
    while at < end:  # Each pass doubles the pattern.
        count = min(at - start, end - at)
        done = 0
        while done < count:
            copy_run(out, at + done, out, start + done)
            done += RUN
        at += count


@ib.function
def copy_by_threads(
    target: ib.Array, source: ib.Array, thread: int, threads: ib.Const, loads: ib.Const = _BLOCK_LOADS
) -> None:
    """Copy `source` to the start of `target`. This is the share of one of so many threads of a GPU."""
    target, last = target[: len(source)], len(source) - 1
    for first in range(thread, len(source), loads * threads):
        values = tuple(source[min(first + k * threads, last)] for k in range(loads))
        for k in ib.unroll(range(loads)):
            if first + k * threads <= last:
                target[first + k * threads] = values[k]


@ib.function
def copy_by_block(target: ib.Array, source: ib.Array) -> None:
    """Copy `source` to the start of `target` with all threads of a block, which on a CPU has only one."""
    if ib.block_size() > 1:
        copy_by_threads(target, source, ib.thread_id(), ib.block_size())
        return
    target = target[: len(source)]
    for k in range(len(source)):
        target[k] = source[k]


@ib.function
def copy_literals(out: ib.Array, at: ib.i32, source: ib.Array, start: ib.i32, length: ib.i32) -> None:
    """Copy `source[start:][:length]` to `out[at:]` for each lane of a warp. It is a collective."""
    if 0 < length <= _MAX_SHORT:
        copy_by_threads(out[at:], source[start:][:length], 0, 1, _LOADS)
    long_ones = ib.warp.ballot(length > _MAX_SHORT)
    while long_ones:
        own_at, own_start, own_length = ib.warp.shuffle((at, start, length), ib.ctz(long_ones))
        copy_by_threads(out[own_at:], source[own_start:][:own_length], ib.lane_id(), 32, _LOADS)
        long_ones &= long_ones - 1


@ib.function
def copy_long_match(out: ib.Array, at: int, distance: int, length: int) -> None:
    """Copy one match of any length with all threads of a block. It is a collective.

    As for `copy_matches`, the bytes before it need no barrier, and the match is visible when this returns.
    """
    for done in range(0, length, _MAX_PIECE):
        ib.barrier()
        _copy_share(
            out, at + done, distance, ib.i32(min(length - done, _MAX_PIECE)), ib.thread_id(), ib.block_size()
        )
    ib.barrier()


@ib.function
def copy_matches(out: ib.Array, base: int, start: ib.i32, distance: int, length: ib.i32) -> None:
    """Copy a match for each thread of a block, to `out[base + start:]`. It is a collective.

    `base` is the same for all threads, and their matches ascend. A thread with none passes a length of 0, and
    a `start` that keeps the order if a later thread has a match. All other bytes before the last match must
    have been stored, though no barrier need have followed. The matches are visible when this returns.

    In each round, those matches are copied whose sources overlap no match that is still pending.
    """
    thread = ib.thread_id()
    starts, ends = ib.shared(ib.block_size(), ib.i32), ib.shared(ib.block_size(), ib.i32)
    pending = ib.shared((2, ib.block_size()), ib.u8)
    starts[thread], ends[thread] = start, start + length
    ib.barrier()
    source_start = ib.i32(max(start - distance, -1))
    source_end = ib.i32(max(start - distance + min(length, distance), -1))
    awaited = _first_ending_after(ends, source_start, thread) if length and source_end > 0 else thread
    is_pending, parity = length > 0, 0
    while True:
        is_ready = is_pending and (awaited >= thread or starts[awaited] >= source_end)
        _copy_ready(out, base, start, distance, length if is_ready else 0)
        is_pending &= not is_ready
        pending[parity, thread] = is_pending
        if not ib.block.any(is_pending):
            return
        while is_pending and awaited < thread and not pending[parity, awaited]:
            if starts[awaited] >= source_end:
                break
            awaited += 1
        parity = 1 - parity


@ib.function
def _first_ending_after(ends: ib.Array, position: ib.i32, count: int) -> int:
    """Return the first of `count` matches that ends after a position, or `count`."""
    found = 0
    for bit in ib.unroll(reversed(range(_MAX_BLOCK_BITS))):
        if 1 << bit < len(ends) and found + (1 << bit) <= count and ends[found + (1 << bit) - 1] <= position:
            found += 1 << bit
    return found


@ib.function
def _copy_ready(out: ib.Array, base: int, start: ib.i32, distance: int, length: ib.i32) -> None:
    """Copy a warp's matches, none of which reads what another writes."""
    if 0 < length <= _MAX_SHORT:
        _copy_share(out, base + start, distance, length, 0, 1)
    long_ones = ib.warp.ballot(length > _MAX_SHORT)
    while long_ones:
        own_start, own_distance, own_length = ib.warp.shuffle((start, distance, length), ib.ctz(long_ones))
        _copy_share(out, base + own_start, own_distance, own_length, ib.lane_id(), 32)
        long_ones &= long_ones - 1


@ib.function
def _copy_share(out: ib.Array, at: int, distance: int, length: ib.i32, first: int, step: ib.Const) -> None:
    """Copy every `step`th byte of a match. Each comes from before the match, so none waits for another."""
    period = ib.i32(min(distance, length))
    source, target = out[at - distance :][:period], out[at:][:length]
    phase, stride = ib.i32(first), ib.i32(step)
    if step > 1 and period <= step:
        phase, stride = phase % period, stride % period
    for done in range(first, length, _LOADS * step):
        values: tuple[ib.u8, ...] = ()
        for _ in ib.unroll(range(_LOADS)):
            values += (source[phase],)
            phase += stride - period if phase >= period - stride else stride
        for k in ib.unroll(range(_LOADS)):
            if done + k * step < length:
                target[done + k * step] = values[k]
