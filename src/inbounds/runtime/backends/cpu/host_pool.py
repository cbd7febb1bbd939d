"""Keeps the memory of large host arrays for the next ones: fresh pages cost more than filling them.

A block can come back at any moment and on any thread, so there is no lock: each step is one dict operation.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from inbounds.runtime.device.strides import address_of
from inbounds.support.settings import settings

T = TypeVar("T")
Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

_LEAST_POOLED = 1 << 20
_KEPT_PER_THREAD, _LEAST_KEPT, _MOST_KEPT = 32 << 20, 128 << 20, 2 << 30
_SIZE_BITS = 3  # A block's size has this many significant bits, so at most a fifth of it is spare.

_lent: dict[int, int] = {}  # the sizes of blocks, by their ids
_unused: dict[int, Bytes] = {}  # by their ids, the oldest first


def empty(nbytes: int) -> Bytes:
    """Bytes whose block goes back to the pool when the last view of them is dropped."""
    if not _LEAST_POOLED <= nbytes <= _room():
        return giving_way(np.empty, nbytes, np.uint8)
    try:
        block = _take(nbytes + -nbytes % (1 << nbytes.bit_length() - _SIZE_BITS))
    except MemoryError:
        return np.empty(nbytes, np.uint8)
    loan, _lent[id(block)] = _Loan(block, nbytes), len(block)
    weakref.finalize(loan, _take_back, block).atexit = False
    return np.asarray(loan)


def zeros(nbytes: int) -> Bytes:
    """Never from the pool, so that pages which nobody touches cost nothing."""
    return giving_way(np.zeros, nbytes, np.uint8)


def giving_way(allocate: Callable[..., T], *args: Any) -> T:
    """If there is no memory, tries again with the pool empty."""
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
    """The bytes that are lent, and those together with the unused ones."""
    used = sum(_lent.copy().values())
    return used, used + sum(map(len, _unused.copy().values()))


class _Loan:
    def __init__(self, block: Bytes, nbytes: int) -> None:
        self.block, data = block, (address_of(block), False)
        self.__array_interface__ = {"version": 3, "data": data, "shape": (nbytes,), "typestr": "|u1"}


def _room() -> int:
    wanted = max(_KEPT_PER_THREAD * settings.cpu_threads, _LEAST_KEPT)
    return min(wanted, _MOST_KEPT, settings.pool_max_bytes or _MOST_KEPT)


def _take(size: int) -> Bytes:
    for key, block in reversed(_unused.copy().items()):
        if len(block) == size and _unused.pop(key, None) is block:
            return block
    return giving_way(np.empty, size, np.uint8)


def _take_back(block: Bytes) -> None:
    del _lent[id(block)]
    _unused[id(block)], room = block, _room()
    for key, kept in reversed(_unused.copy().items()):
        if (room := room - len(kept)) < 0:
            _unused.pop(key, None)
