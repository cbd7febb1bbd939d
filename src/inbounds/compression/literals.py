"""Copies bytes that come straight from the input, with a GPU's threads or a CPU's one."""

import inbounds as ib

_MAX_SHORT = 16
"""A GPU thread copies up to this many literals alone. Its warp helps with a longer run."""
_LOADS, _BLOCK_LOADS = 4, 16
"""How many bytes a thread loads before it stores them, for runs of literals and for whole blocks."""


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
