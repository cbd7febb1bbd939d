"""The match copier that all LZ formats share: serial for a CPU thread, and parallel for a GPU's block.

A match repeats `length` bytes from `distance` bytes back. If the distance is the shorter, it repeats itself.
"""

import inbounds as ib

RUN = 16
"""The bytes that a CPU copies at once."""
_MAX_SHORT = 16
"""A GPU thread copies up to this many literals alone. Its warp helps with a longer run."""
_LOADS = 4
"""How many bytes of a match a GPU thread loads before it stores them."""
_BLOCK_LOADS = 16
_MAX_PIECE = 1 << 30
BYTES_PER_THREAD = 16
"""A `MatchTile` has this many for each thread of the block."""
_WARP_BYTES = 32 * BYTES_PER_THREAD
_LITERALS = 1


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
def copy_match_in_runs(out: ib.Array, at: int, distance: int, length: int, runs: ib.Const = 1) -> None:
    """Do `copy_match` where `out` is known to have `runs * RUN` bytes after the match.

    The loops copy so many runs at a time, which saves mispredicted branches if matches are long.
    """
    start, end, step = at - distance, at + length, runs * RUN
    if distance >= min(length, RUN):
        copy_run(out, at, out, start)
        at += RUN
        while at < end:
            target, source = out[at:][:step], out[at - distance :][:step]
            for k in ib.unroll(range(0, step, RUN)):
                copy_run(target, k, source, k)
            at += step
        return
    if distance <= 2:  # LZ4's encoder gives most runs of one byte the distance 2.
        pattern = tuple(out[start if k % 2 == 0 else at - 1] for k in range(RUN))
        while at < end:
            for _ in ib.unroll(range(runs)):
                store_run(out, at, pattern)
                at += RUN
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

    `base` is the same for all threads, and no match starts before the first thread's `start`. A thread with
    none passes a length of 0. All other bytes before the last match must have been stored, though no barrier
    need have followed. The matches are visible when this returns.
    """
    tile, origin = MatchTile(), ib.block.broadcast(start)
    while ib.block.any(length > 0 and start + length > origin):
        if is_inside := length > 0 and origin - length < start < origin + tile.size:
            tile.add(start - origin, distance, length)
        tile.copy(out, base + origin, is_inside)
        origin += tile.size


@ib.struct
class MatchTile:
    """Copies the matches in a tile of the output with a GPU's block, however they depend on each other.

    A byte that is a literal, or whose source lies before the tile, is loaded. Any other points at its source,
    and pointer jumping brings it that one's value in a logarithmic number of rounds.

    A cell first has 0 or a head, which says that a match or a run of literals starts at it. The head is 1
    more than the distance, which is 0 for literals; a match that repeats one byte has `~start` instead. Later
    the cell has a pointer, or a value plus the tile's size. So both must be below 2**32 less twice that size.
    """

    size: ib.Const
    cells: ib.Array

    def __init__(self) -> None:
        """A barrier must follow."""
        self.size = BYTES_PER_THREAD * ib.block_size()
        self.cells = ib.shared(self.size, ib.u32)
        self._store((0,) * BYTES_PER_THREAD)

    def add(self, start: ib.i32, distance: ib.Number, length: ib.i32) -> None:
        """Add a match that lies at least partly in the tile. `start` counts from the tile's first byte."""
        first, end = max(start, 0), start + length
        head = ~ib.u32(first) if distance == 1 else ib.u32(distance) + 1
        ib.atomic_max(self.cells, first, head)
        at = (first | _WARP_BYTES - 1) + 1
        while at < min(end, self.size):  # No warp needs to look at the one before.
            self.cells[at] = head
            at += _WARP_BYTES
        if end < self.size:
            ib.atomic_max(self.cells, end, _LITERALS)

    def copy(self, out: ib.Array, base: int, has_added: bool) -> None:
        """Copy the added matches to `out[base:]`, and empty the tile. It starts and ends with a barrier."""
        if not ib.block.any(has_added):
            return
        history = min(base, (1 << 32) - 2 * self.size)  # Indices then have 32 bits.
        target = out[base : min(base + self.size, len(out))]
        own, are_matched = self._load(out[base - history :][: history + len(target)], ib.u32(history))
        while True:
            self._store(own)
            if not ib.block.any(is_pending := min(own) < self.size):
                break
            if is_pending:
                own = tuple(self.cells[cell if cell < self.size else _place(k)] for k, cell in enumerate(own))
            ib.barrier()
        self._store((0,) * BYTES_PER_THREAD)
        for k, cell in enumerate(own):
            if (are_matched >> k & 1 != 0) & (_place(k) < len(target)):
                target[_place(k)] = cell - self.size
        ib.barrier()

    def _load(self, out: ib.Array, base: ib.u32) -> tuple[tuple[ib.u32, ...], ib.u32]:
        """Return this thread's pointers or values, and a bit for each that is part of a match."""
        own: tuple[ib.u32, ...] = ()
        assert len(out)
        carried, are_matched, last = ib.u32(_LITERALS), ib.u32(0), ib.u32(len(out) - 1)
        for k in ib.unroll(range(BYTES_PER_THREAD)):
            place, head = _place(k), self.cells[_place(k)]
            earlier = ib.warp.ballot(head != 0) & ib.u32(0xFFFFFFFF) >> 31 - ib.lane_id()
            head = ib.warp.shuffle(head, ~ib.clz(earlier))
            head = head if earlier else carried
            carried = ib.warp.shuffle(head, 31)
            distance = head + place + 2 if ~head < self.size else head - 1
            value = ib.u32(out[min(base + place - distance, last)])
            own += (place - distance if distance - 1 < place else value + self.size,)
            are_matched |= ib.u32(distance != 0) << k
        return own, are_matched

    def _store(self, own: tuple[ib.u32, ...]) -> None:
        for k, cell in enumerate(own):
            self.cells[_place(k)] = cell


@ib.function
def _place(k: ib.Const) -> ib.u32:
    """Return where a thread's `k`th byte lies in a tile. A warp takes 32 neighbours at a time."""
    return ib.u32(ib.warp_id() * _WARP_BYTES + 32 * k + ib.lane_id())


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
