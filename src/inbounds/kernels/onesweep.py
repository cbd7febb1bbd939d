"""The Onesweep radix sort for GPUs, which reads and writes the keys once for each digit.

A block sorts a tile by one digit in shared memory. Meanwhile thread `d` finds by look-back where the tile's
keys with digit `d` go, so that they can be written in runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.hardware import blocks_in_wave, limits
from inbounds.kernels.lookback import AGGREGATE, INCLUSIVE, count_before, publish_count
from inbounds.kernels.prefix import accumulate, block_scan
from inbounds.kernels.radix_keys import RADIX, digit_of
from inbounds.kernels.work_split import claim_tile, load_items, strided
from inbounds.kernels.workspace import Workspace, clear

GROUP_LANES = 16
"""The lanes that rank their keys together. Each has one bit of a word, beside a 16-bit cursor."""
GROUPS = RADIX // GROUP_LANES
MAX_KEYS, MAX_BYTES, LARGE_BYTES = 38, 176, 232
"""The limits of a thread's part of a tile. `MAX_BYTES` makes a block fit Turing's 64 KiB of shared memory."""
LARGE_SHARED_BYTES = 160 << 10
"""The shared memory that `LARGE_BYTES` needs for two blocks, which is as many as the registers allow."""
OTHER_SHARED_BYTES = 19 << 10
"""The most shared memory that a block takes besides its tile."""
COUNT_ITEMS = 16

TILE_COUNTER, TOTALS, TILES = range(3)
"""The rows of a pass's state. From `TILES` on, each is a tile's words for look-back."""


def keys_per_thread(itemsize: int, device: str) -> int:
    """Returns the keys that a thread takes. `itemsize` is that of a key plus its index, if it has one."""
    is_large = limits(device).shared_memory_per_multiprocessor >= LARGE_SHARED_BYTES
    room = (limits(device).shared_memory_per_block - OTHER_SHARED_BYTES) // RADIX
    return max(min(MAX_KEYS, min(LARGE_BYTES if is_large else MAX_BYTES, room) // itemsize), 1)


def sort_by_tiles(passes: Sequence[Any], info: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    (length,), keys, has_order = info.shape, passes[0].keys, passes[0].new_order is not None
    word = np.dtype(np.uint32 if length < 1 << 29 else np.uint64)
    items = keys_per_thread(info.dtype.itemsize + word.itemsize * has_order, info.device)
    tiles = -(-length // (RADIX * items))
    state = workspace.empty("digit counts", (len(passes), TILES + tiles, RADIX), word, info.device)
    clear(state.reshape(-1), stream_of=keys)
    _count_digits[min(tiles, blocks_in_wave(info.device, RADIX)), RADIX](state, keys, descending)
    for digit_index, arrays in enumerate(passes):
        _sort_tile[tiles, RADIX](*arrays, state[digit_index], digit_index, descending, items, keys)


@ib.kernel
def _count_digits(state: ib.Array, keys: ib.Array, descending: ib.Const) -> None:
    thread, step = ib.thread_id(), RADIX * COUNT_ITEMS
    counts = ib.shared((keys.dtype.itemsize, RADIX), ib.u32)
    for digit_index in ib.unroll(range(len(counts))):
        counts[digit_index, thread] = 0
    ib.barrier()
    for first in range(ib.block_id() * step + thread, len(keys), ib.grid_size() * step):
        items = keys[first::RADIX]
        for k, key in enumerate(load_items(items, COUNT_ITEMS)):
            if k < len(items):
                for digit_index in ib.unroll(range(len(counts))):
                    ib.atomic_add(counts, (digit_index, digit_of(key, digit_index, descending)), 1)
    ib.barrier()
    for digit_index in ib.unroll(range(len(counts))):
        ib.atomic_add(state, (digit_index, TOTALS, thread), counts[digit_index, thread])


@ib.kernel(max_registers=128)
def _sort_tile(
    new_keys: Any,
    new_order: Any,
    keys: ib.Array,
    order: Any,
    state: ib.Array,
    digit_index: int,
    descending: ib.Const,
    items: ib.Const,
    stream_of: ib.Array,
) -> None:
    """Sorts one tile by one digit, and scatters it. `stream_of` is passed only to choose the stream."""
    ib.require(state.shape[1] == RADIX)
    thread, size, (group, lane) = ib.thread_id(), RADIX * items, divmod(ib.thread_id(), GROUP_LANES)
    tile, cursors = ib.shared(size, keys.dtype), ib.shared((GROUPS, RADIX + 1), ib.u32)
    for each in ib.unroll(range(GROUPS)):
        cursors[each, thread] = 0
    tile_index = claim_tile(state[TILE_COUNTER])

    # A group takes consecutive keys. Positions past the end get the last digit, and so stay at the end.
    first = tile_index * size + group * GROUP_LANES * items + lane
    source = strided(keys, first, GROUP_LANES)
    own_keys = load_items(source, items)
    digits = tuple(
        digit_of(own_keys[k], digit_index, descending) if k < len(source) else RADIX - 1 for k in range(items)
    )
    for digit in digits:
        ib.atomic_add(cursors, (group, digit), 1)
    if new_order is not None:
        origins = ib.shared(size, state.dtype)
    if order is not None:
        indices = load_items(strided(order, first, GROUP_LANES), items)
    ib.barrier()

    words, count = state[TILES:, thread], accumulate(cursors[:, thread], ib.u32(0))
    if tile_index > 0:
        publish_count(words, tile_index, AGGREGATE, count)
    start = cursor = block_scan(count)[0]
    for each in ib.unroll(range(GROUPS)):
        cursors[each, thread], cursor = cursor << GROUP_LANES, cursor + cursors[each, thread]
    ib.barrier()

    for k, rank in enumerate(tuple(_rank_in_group(cursors[group], digit, lane) for digit in digits)):
        tile[rank] = own_keys[k]
        if new_order is not None:
            origins[rank] = first + GROUP_LANES * k if order is None else indices[k]

    before = count_before(words, tile_index) if tile_index > 0 else block_scan(state[TOTALS, thread])[0]
    publish_count(words, tile_index, INCLUSIVE, before + state.dtype(count))
    shifts = ib.shared(RADIX, state.dtype)
    shifts[thread] = before - state.dtype(start)
    ib.barrier()

    present = len(strided(keys, tile_index * size + thread, RADIX))
    own_keys = load_items(tile[thread::RADIX], items)
    for k, shift in enumerate(tuple(shifts[digit_of(key, digit_index, descending)] for key in own_keys)):
        if k < present:
            target = shift + state.dtype(thread + k * RADIX)
            if new_keys is not None:
                new_keys[target] = own_keys[k]
            if new_order is not None:
                new_order[target] = origins[thread + k * RADIX]


@ib.function
def _rank_in_group(cursors: ib.Array, digit: int, lane: int) -> ib.u32:
    """Returns the position in the tile of this lane's key.

    Lanes with the same digit advance its cursor, which is in a word's high half, and set their bits in the
    low half. The bits then order those lanes.
    """
    ib.atomic_add(cursors, digit, 1 << GROUP_LANES | 1 << lane)
    ib.warp.sync()
    end, peers = divmod(cursors[digit], 1 << GROUP_LANES)
    ib.warp.sync()
    if peers >> lane == 1:
        cursors[digit] = end << GROUP_LANES
    ib.warp.sync()
    return end - ib.u32(ib.popcount(peers >> lane))
