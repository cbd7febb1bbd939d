"""Copying many arrays into one, on all of the CPU's cores."""

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import require_disjoint

PIECE = 1 << 17
"""The elements that a thread copies. Dividing the destination spreads a few long arrays as well as many."""
MAX_SERIAL = 4 * PIECE  # Waking another core would take longer than copying this.
VECTOR_BYTES = 16
"""The bytes in one of `copy_nontemporal`'s stores."""
_UNBOUNDED = 1 << 62  # The last piece takes all that is left, so an item that does not fit is a fault.


@ib.mutates("out")
def concatenate(out: ib.Array, items: ib.Ragged, starts: ib.Array) -> None:
    """Copies `items[i]` to `out[starts[i]:]`, and leaves the gaps as they are. It is made for the CPU.

    `starts` must ascend, and leave room for each item before the next item and before the end of `out`.
    """
    arrays = {f"items[{n}]": item for n, item in enumerate(items) if type(item) is not bytes}
    require_disjoint({"out": out}, {"starts": starts, **arrays})
    concatenate_disjoint(out, items, starts)


def concatenate_disjoint(out: ib.Array, items: ib.Ragged, starts: ib.Array) -> None:
    """Does `concatenate` for an `out` that was just allocated, and so needs no test against each item."""
    if len(items):
        piece = PIECE if len(out) > MAX_SERIAL else max(len(out), 1)
        is_flat = isinstance(out, np.ndarray) and out.dtype == np.uint8 and out.strides == (1,)
        # The fallback may give the kernel a copy, which has another address.
        misalignment = out.ctypes.data % VECTOR_BYTES if is_flat and not ib.settings.host_fallback else None
        _copy_piece.forall(max(-(-len(out) // piece), 1))(out, items, starts, piece, misalignment)


@ib.function
def last_at_or_before(starts: ib.Array, position: int) -> int:
    low, high = 0, len(starts)
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@ib.kernel
def _copy_piece(
    out: ib.Array, items: ib.Ragged, starts: ib.Array, piece: int, misalignment: int | None
) -> None:
    """Copies one piece of `out`. For contiguous bytes, `misalignment` is their address modulo 16."""
    begin = ib.global_id() * piece
    end = begin + piece if begin + piece < len(out) else _UNBOUNDED
    for index in range(last_at_or_before(starts, begin), len(items)):
        start, item = starts[index], items[index]
        if start >= end:
            break
        first = max(begin, start)
        count = min(end, start + len(item)) - first
        if count > 0:
            source, target = item[first - start :][:count], out[first:][:count]
            if misalignment is None:
                _copy(target, source)
            else:
                copy_nontemporal(target, source, min(-(misalignment + first) % VECTOR_BYTES, count))


@ib.function
def _copy(target: ib.Array, source: ib.Array) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@ib.function
def copy_nontemporal(target: ib.Array, source: ib.Array, lead: int) -> None:
    """Copies with stores that bypass the caches, after `lead` bytes that reach an aligned address.

    The old contents then need not be read, and an upload need not fetch the bytes from each core's cache.
    """
    count = (len(source) - lead) // VECTOR_BYTES
    end = lead + count * VECTOR_BYTES
    _copy(target[:lead], source[:lead])
    rows = target[lead:end].reshape((count, VECTOR_BYTES))
    for row in range(count):
        run = source[lead + row * VECTOR_BYTES :][:VECTOR_BYTES]
        ib.store_vector(rows, (row, 0), tuple(run[k] for k in range(VECTOR_BYTES)), cached=False)
    _copy(target[end:], source[end:])
