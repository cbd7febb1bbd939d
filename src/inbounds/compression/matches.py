"""The match copier that all LZ formats share: serial for a CPU thread, and parallel for a GPU's block.

A match repeats `length` bytes from `distance` bytes back. If the distance is the shorter, it repeats itself.
"""

import inbounds as ib

RUN = 16
"""The bytes that a CPU copies at once."""
_LOADS = 4
"""How many bytes of a match a GPU thread loads before it stores them."""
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
    if (in_runs := min(length, len(out) - RUN - at)) > 0:
        copy_match_in_runs(out, at, distance, in_runs)
    for position in range(at + max(in_runs, 0), at + length):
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
        word = (ib.u64(out[start]) | ib.u64(out[at - 1]) << 8) * 0x0001000100010001
        pattern = tuple(ib.u8(word >> 8 * (k % 8)) for k in range(RUN))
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

    A byte whose source lies in the tile points at it. Pointer jumping takes it, in a logarithmic number of
    rounds, to an origin: a literal, or a byte before the tile. Only then is the output read.

    A cell first has 0 or a head, which says that a match or a run of literals starts at it. The head is 1
    more than the distance, which is 0 for literals; a match that repeats one byte has `~start` instead. Later
    it has a pointer, or an origin plus the tile's size. So distances stay below 2**32 less twice that size.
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
        if ib.block.any(has_added):
            self.fill(out, base, self.find_origins(base))

    def find_origins(self, base: int) -> tuple[ib.u32, ...]:
        """Return this thread's finished cells, and empty the tile. A barrier must follow the last `add`."""
        own = self._first_pointers(self._history(base))
        while True:
            self._store(own)
            if not ib.block.any(is_pending := min(own) < self.size):
                break
            if is_pending:
                own = tuple(self.cells[cell if cell < self.size else _place(k)] for k, cell in enumerate(own))
            ib.barrier()
        self._store((0,) * BYTES_PER_THREAD)
        return own

    def fill(self, out: ib.Array, base: int, cells: tuple[ib.u32, ...]) -> None:
        """Copy each byte of a match from its origin. It ends with a barrier."""
        history, target = self._history(base), out[base : min(base + self.size, len(out))]
        reachable = out[base - history :][: history + len(target)]
        origins = tuple(cell - self.size for cell in cells)
        are_copied = tuple(origin != history + _place(k) for k, origin in enumerate(origins))
        values = tuple(
            reachable[origin] if is_copied & (origin < len(reachable)) else 0
            for origin, is_copied in zip(origins, are_copied, strict=True)
        )
        for k, is_copied in enumerate(are_copied):
            if is_copied & (_place(k) < len(target)):
                target[_place(k)] = values[k]
        ib.barrier()

    def _history(self, base: int) -> ib.u32:
        """Return how far before the tile origins count from, so that they have 32 bits."""
        return ib.u32(min(base, (1 << 32) - 2 * self.size))

    def _first_pointers(self, history: ib.u32) -> tuple[ib.u32, ...]:
        own: tuple[ib.u32, ...] = ()
        carried = ib.u32(_LITERALS)
        for k in ib.unroll(range(BYTES_PER_THREAD)):
            place, head = _place(k), self.cells[_place(k)]
            earlier = ib.warp.ballot(head != 0) & ib.u32(0xFFFFFFFF) >> 31 - ib.lane_id()
            head = ib.warp.shuffle(head, ~ib.clz(earlier))
            head = head if earlier else carried
            carried = ib.warp.shuffle(head, 31)
            distance = head + place + 2 if ~head < self.size else head - 1
            own += (place - distance + (0 if distance - 1 < place else history + self.size),)
        return own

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
