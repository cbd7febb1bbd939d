"""Decoupled look-back: a block learns the sum of all tiles before its own, while those are still running.

Each tile publishes its own sum (`AGGREGATE`), and later the sum up to and including itself (`INCLUSIVE`). A
block adds up aggregates, going backwards, until it meets an inclusive sum. A word holds a status in its low
two bits and data above them, so that one atomic access moves both, and no fence is needed. The device must
have the feature `blocks_may_wait`.
"""

import inbounds as ib

PENDING, AGGREGATE, INCLUSIVE = range(3)
WINDOW = 4
"""The number of tiles whose words one thread loads together."""


@ib.function
def _load_word(words: ib.Array, tile: int) -> ib.Number:
    """Returns a tile's word, or an inclusive sum of 0 before the first tile.

    It uses `atomic_or`, which unlike `atomic_load` does not delay later accesses.
    """
    return ib.atomic_or(words, tile, 0) if tile >= 0 else words.dtype(INCLUSIVE)


@ib.function
def publish_count(words: ib.Array, tile: int, status: ib.Const, count: ib.Number) -> None:
    ib.atomic_exchange(words, tile, words.dtype(count) << 2 | status)


@ib.function
def count_before(words: ib.Array, tile: int) -> ib.Number:
    """Returns the sum of the counts of all earlier tiles. One thread does the whole look-back."""
    total, status = words.dtype(0), words.dtype(PENDING)
    while status != INCLUSIVE:
        for word in tuple(_load_word(words, tile - 1 - back) for back in range(WINDOW)):
            total, status = total + (word >> 2), word & 3
            if status != AGGREGATE:
                break
            tile -= 1
    return total


@ib.function
def _publish(words: ib.Array[ib.u64, 2], tile: int, status: ib.Const, value: ib.Number) -> None:
    """Publishes a value as one or two words, each of which takes 32 of its bits."""
    bits = ib.u64(ib.bit_cast(value, ib.u32 if value.dtype.bits == 32 else ib.u64))
    if ib.lane_id() < value.dtype.bits // 32:
        publish_count(words[:, ib.lane_id()], tile, status, ib.u32(bits >> 32 * ib.lane_id()))


@ib.function
def _read(words: ib.Array[ib.u64, 2], tile: int, dtype: ib.Const) -> tuple[ib.u64, ib.Number]:
    """Returns a tile's status and value. Two words whose statuses differ count as `PENDING`."""
    low = _load_word(words[:, 0], tile)
    if dtype.bits == 32:
        return low & 3, ib.bit_cast(ib.u32(low >> 2), dtype)
    high = _load_word(words[:, 1], tile)
    return low & high & 3, ib.bit_cast(high >> 2 << 32 | low >> 2, dtype)


@ib.function
def sum_before(words: ib.Array[ib.u64, 2], tile: int, own: ib.Number) -> ib.Number:
    """Publishes a tile's sum, and returns that of all earlier tiles. A warp reads 32 tiles at a time."""
    _publish(words, tile, AGGREGATE, own)
    total, nearest, inclusive = own.dtype(0), tile - 1, ib.u32(0)
    while not inclusive:
        status, value = _read(words, nearest - ib.lane_id(), own.dtype)
        found = ib.warp.ballot(status == INCLUSIVE)
        needed = ib.lane_id() <= ib.ctz(found)
        if not ib.warp.any(needed and status == PENDING):
            total += ib.warp.sum(value if needed else own.dtype(0))
            nearest, inclusive = nearest - 32, found
    _publish(words, tile, INCLUSIVE, total + own)
    return total
