"""A GPU's radix sort, of the kind called Onesweep: one read and one write of the keys for each digit.

A block sorts a tile by one digit in shared memory. Meanwhile thread `d` finds by look-back where the tile's
keys with digit `d` go, so that they can be written in runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.hardware import blocks_in_wave, limits
from inbounds.kernels.lookback import INCLUSIVE, OWN, count_before, publish_count
from inbounds.kernels.prefix import add_up, block_scan
from inbounds.kernels.radix_keys import RADIX, digit_of
from inbounds.kernels.work_split import load, spaced, take_tile
from inbounds.kernels.workspace import Workspace, clear

TEAM = 16
"""Lanes that rank their keys together: as many as have a bit each beside a 16-bit cursor in a word."""
TEAMS = RADIX // TEAM
MOST_KEYS, MOST_BYTES, LARGE_BYTES = 38, 176, 232
"""What one thread takes of a tile. With `MOST_BYTES`, a block fits Turing's 64 KiB of shared memory."""
LARGE_SHARED_BYTES = 160 << 10
"""With `LARGE_BYTES`, what the two blocks need that a multiprocessor has the registers for."""
COUNTED_AT_ONCE = 16

TICKETS, TOTALS, TILES = range(3)
"""The rows of a pass's state. From `TILES` on, each is a tile's words for look-back."""


def keys_per_thread(itemsize: int, device: str) -> int:
    """`itemsize` is that of a key together with its index, if it has one."""
    is_large = limits(device).shared_memory_per_multiprocessor >= LARGE_SHARED_BYTES
    return min(MOST_KEYS, (LARGE_BYTES if is_large else MOST_BYTES) // itemsize)


def sort_by_tiles(passes: Sequence[Any], given: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    (length,), keys, has_order = given.shape, passes[0].keys, passes[0].new_order is not None
    word = np.dtype(np.uint32 if length < 1 << 29 else np.uint64)
    run = keys_per_thread(given.dtype.itemsize + word.itemsize * has_order, given.device)
    tiles = -(-length // (RADIX * run))
    state = workspace.empty("digit counts", (len(passes), TILES + tiles, RADIX), word, given.device)
    clear(state.reshape(-1), beside=keys)
    _count_digits[min(tiles, blocks_in_wave(given.device, RADIX)), RADIX](state, keys, descending)
    for place, arrays in enumerate(passes):
        _sort_tile[tiles, RADIX](*arrays, state[place], place, descending, run, keys)


@ib.kernel
def _count_digits(state: ib.Array, keys: ib.Array, descending: ib.Const) -> None:
    thread, step = ib.thread_id(), RADIX * COUNTED_AT_ONCE
    counts = ib.shared((keys.dtype.itemsize, RADIX), ib.u32)
    for place in ib.unroll(range(len(counts))):
        counts[place, thread] = 0
    ib.barrier()
    for first in range(ib.block_id() * step + thread, len(keys), ib.grid_size() * step):
        run = keys[first::RADIX]
        for k, key in enumerate(load(run, COUNTED_AT_ONCE)):
            if k < len(run):
                for place in ib.unroll(range(len(counts))):
                    ib.atomic_add(counts, (place, digit_of(key, place, descending)), 1)
    ib.barrier()
    for place in ib.unroll(range(len(counts))):
        ib.atomic_add(state, (place, TOTALS, thread), counts[place, thread])


@ib.kernel(max_registers=128)
def _sort_tile(
    new_keys: Any,
    new_order: Any,
    keys: ib.Array,
    order: Any,
    state: ib.Array,
    place: int,
    descending: ib.Const,
    run: ib.Const,
    beside: ib.Array,
) -> None:
    """`beside` only chooses the stream."""
    ib.require(state.shape[1] == RADIX)
    thread, size, (team, member) = ib.thread_id(), RADIX * run, divmod(ib.thread_id(), TEAM)
    tile, cursors = ib.shared(size, keys.dtype), ib.shared((TEAMS, RADIX + 1), ib.u32)
    for each in ib.unroll(range(TEAMS)):
        cursors[each, thread] = 0
    number = take_tile(state[TICKETS])

    # A team takes consecutive keys. What is past the end gets the last digit, and so stays at the end.
    first = number * size + team * TEAM * run + member
    source = spaced(keys, first, TEAM)
    own = load(source, run)
    digits = tuple(digit_of(own[k], place, descending) if k < len(source) else RADIX - 1 for k in range(run))
    for digit in digits:
        ib.atomic_add(cursors, (team, digit), 1)
    if new_order is not None:
        origins = ib.shared(size, state.dtype)
    if order is not None:
        indices = load(spaced(order, first, TEAM), run)
    ib.barrier()

    words, count = state[TILES:, thread], add_up(cursors[:, thread], ib.u32(0))
    if number > 0:
        publish_count(words, number, OWN, count)
    start = cursor = block_scan(count)[0]
    for each in ib.unroll(range(TEAMS)):
        cursors[each, thread], cursor = cursor << TEAM, cursor + cursors[each, thread]
    ib.barrier()

    for k, rank in enumerate(tuple(_take_place(cursors[team], digit, member) for digit in digits)):
        tile[rank] = own[k]
        if new_order is not None:
            origins[rank] = first + TEAM * k if order is None else indices[k]

    before = count_before(words, number) if number > 0 else block_scan(state[TOTALS, thread])[0]
    publish_count(words, number, INCLUSIVE, before + state.dtype(count))
    shifts = ib.shared(RADIX, state.dtype)
    shifts[thread] = before - state.dtype(start)
    ib.barrier()

    present, own = len(spaced(keys, number * size + thread, RADIX)), load(tile[thread::RADIX], run)
    for k, shift in enumerate(tuple(shifts[digit_of(key, place, descending)] for key in own)):
        if k < present:
            target = shift + state.dtype(thread + k * RADIX)
            if new_keys is not None:
                new_keys[target] = own[k]
            if new_order is not None:
                new_order[target] = origins[thread + k * RADIX]


@ib.function
def _take_place(cursors: ib.Array, digit: int, member: int) -> ib.u32:
    """Members with the same digit advance its cursor and sign below it, and so can take places in order."""
    ib.atomic_add(cursors, digit, 1 << TEAM | 1 << member)
    ib.warp.sync()
    end, signed = divmod(cursors[digit], 1 << TEAM)
    ib.warp.sync()
    if signed >> member == 1:
        cursors[digit] = end << TEAM
    ib.warp.sync()
    return end - ib.u32(ib.popcount(signed >> member))
