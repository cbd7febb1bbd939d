"""Dividing an array among threads and blocks."""

import inbounds as ib

_MIN_PART = 1 << 16
_MAX_PARTS = 64


def parts_for(length: int) -> int:
    """Returns the serial threads for an array. It ignores the machine, so rounding is the same on all."""
    return min(max(length // _MIN_PART, 1), _MAX_PARTS)


@ib.function
def part_range(length: int, part: int, parts: int) -> tuple[int, int]:
    """Returns the start and the end of one of `parts` consecutive parts. The last parts may be empty."""
    size = -(-length // parts)
    return min(part * size, length), min((part + 1) * size, length)


@ib.function
def claim_tile(counter: ib.Array) -> int:
    """Returns the next number of a counter that starts at 0. Blocks with lower numbers have started."""
    number = int(ib.block.broadcast(ib.atomic_add(counter, 0, 1) if ib.thread_id() == 0 else 0))
    assert 0 <= number < ib.grid_size()
    return number


@ib.function
def strided(array: ib.Array, first: int, step: ib.Const) -> ib.Array:
    """Returns `array[first::step]`, which is empty if `first` is past the end."""
    return array[min(first, len(array)) :: step]


@ib.function
def load_items(array: ib.Array, count: ib.Const) -> ib.Number:
    """Returns the first `count` elements as a tuple, with zeros past the end. Their loads overlap."""
    return tuple(array[k] if k < len(array) else array.dtype(0) for k in range(count))
