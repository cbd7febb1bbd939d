"""Many arrays into one, on all cores."""

import inbounds as ib

PIECE = 1 << 17
"""Elements per thread. The destination is what is divided, so a few long arrays spread as well as many."""
_MOST_ALONE = 4 * PIECE  # Waking another core would take longer than copying this.


def concatenate(out: ib.Array, items: ib.Ragged, starts: ib.Array) -> None:
    """Copy `items[i]` to `out[starts[i]:]`, leaving the gaps as they are. Made for the CPU.

    `starts` ascends, and leaves room for each item before the next and before the end of `out`.
    """
    if len(out) and len(items):
        piece = PIECE if len(out) > _MOST_ALONE else len(out)
        _copy_piece.forall(-(-len(out) // piece))(out, items, starts, piece)


@ib.function
def _last_at_or_before(starts: ib.Array, position: int) -> int:
    low, high = 0, len(starts)
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@ib.kernel
def _copy_piece(out: ib.Array, items: ib.Ragged, starts: ib.Array, piece: int) -> None:
    begin = ib.global_id() * piece
    end = begin + piece
    for index in range(_last_at_or_before(starts, begin), len(items)):
        start, item = starts[index], items[index]
        if start >= end:
            break
        first = max(begin, start)
        count = min(end, start + len(item)) - first
        if count > 0:
            source, target = item[first - start :][:count], out[first:][:count]
            for k in range(count):
                target[k] = source[k]
