"""Dividing an array among threads and blocks."""

import inbounds as ib

_LEAST_PART = 1 << 16
_MOST_PARTS = 64


def parts_for(length: int) -> int:
    """How many of a CPU's threads to give a share. It is the same on every machine, and so is rounding."""
    return min(max(length // _LEAST_PART, 1), _MOST_PARTS)


@ib.function
def share(length: int, part: int, parts: int) -> tuple[int, int]:
    """The start and the end of one of some consecutive parts. The last ones may be empty."""
    size = -(-length // parts)
    return min(part * size, length), min((part + 1) * size, length)


@ib.function
def take_tile(tickets: ib.Array) -> int:
    """A number for this block, from a counter that starts at 0. Blocks with lower ones have started."""
    number = int(ib.block.broadcast(ib.atomic_add(tickets, 0, 1) if ib.thread_id() == 0 else 0))
    assert 0 <= number < ib.grid_size()
    return number


@ib.function
def spaced(array: ib.Array, first: int, step: ib.Const) -> ib.Array:
    """`array[first::step]`, or nothing if `first` is past the end."""
    return array[min(first, len(array)) :: step]


@ib.function
def load(array: ib.Array, count: ib.Const) -> ib.Number:
    """The first elements as a tuple, with zeros for those past the end. Their loads overlap."""
    return tuple(array[k] if k < len(array) else array.dtype(0) for k in range(count))
