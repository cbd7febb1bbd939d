"""A pool for the memory of large host arrays, because fresh pages cost more than filling them.

A block can come back at any moment and on any thread, so there is no lock. Each step is one dict operation.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from inbounds.runtime.device.interface import HostBytes
from inbounds.runtime.device.strides import address_of
from inbounds.support.settings import settings

T = TypeVar("T")

_MIN_POOLED = 1 << 20
_KEPT_PER_THREAD, _MIN_KEPT, _MAX_KEPT = 32 << 20, 128 << 20, 2 << 30
_SIZE_BITS = 3  # A block's size has this many significant bits, so at most a fifth of it is spare.

_in_use: dict[int, int] = {}  # The size of each block that is in use, by its id.
_unused: dict[int, HostBytes] = {}  # The free blocks by their ids, the oldest first.


def empty(nbytes: int) -> HostBytes:
    """Returns bytes whose block goes back to the pool when the last view of them is dropped."""
    if not _MIN_POOLED <= nbytes <= _capacity():
        try:  # This is `retry_after_release` without its call, as small arrays are made often.
            return np.empty(nbytes, np.uint8)
        except MemoryError:
            release()
        return np.empty(nbytes, np.uint8)
    try:
        block = _take(nbytes + -nbytes % (1 << nbytes.bit_length() - _SIZE_BITS))
    except MemoryError:
        return np.empty(nbytes, np.uint8)
    lease, _in_use[id(block)] = _Lease(block, nbytes), len(block)
    weakref.finalize(lease, _return_to_pool, block).atexit = False
    return np.asarray(lease)


def zeros(nbytes: int) -> HostBytes:
    """Returns zeroed bytes. They never come from the pool, so pages that nobody touches cost nothing."""
    return retry_after_release(np.zeros, nbytes, np.uint8)


def retry_after_release(allocate: Callable[..., T], *args: Any) -> T:
    """Calls `allocate`. If there is no memory, it empties the pool and calls it again."""
    try:
        return allocate(*args)
    except MemoryError:
        if not _unused:
            raise
    release()
    return allocate(*args)


def release() -> None:
    _unused.clear()


def usage() -> tuple[int, int]:
    """Returns the bytes in use, and the bytes in use or kept for reuse."""
    used = sum(_in_use.copy().values())
    return used, used + sum(map(len, _unused.copy().values()))


class _Lease:
    """The base of an array that uses a block. The block returns to the pool when this is dropped."""

    def __init__(self, block: HostBytes, nbytes: int) -> None:
        self.block, data = block, (address_of(block), False)
        self.__array_interface__ = {"version": 3, "data": data, "shape": (nbytes,), "typestr": "|u1"}


def _capacity() -> int:
    wanted = max(_KEPT_PER_THREAD * settings.cpu_threads, _MIN_KEPT)
    return min(wanted, _MAX_KEPT, settings.pool_max_bytes or _MAX_KEPT)


def _take(size: int) -> HostBytes:
    for key, block in reversed(_unused.copy().items()):
        if len(block) == size and _unused.pop(key, None) is block:
            return block
    return retry_after_release(np.empty, size, np.uint8)


def _return_to_pool(block: HostBytes) -> None:
    del _in_use[id(block)]
    _unused[id(block)], capacity = block, _capacity()
    for key, kept in reversed(_unused.copy().items()):
        if (capacity := capacity - len(kept)) < 0:
            _unused.pop(key, None)
