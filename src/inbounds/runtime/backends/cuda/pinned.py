"""Pinned (page-locked) host memory. Locking pages is slow, so blocks are kept and used again."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.gpu.free_lists import reuse
from inbounds.support.errors import OutOfMemoryError

_PORTABLE = 1

_unused: dict[int, list[int]] = collections.defaultdict(list)
_sizes: dict[int, int] = {}  # The size of every block, by its address.


def allocate(gpu: Gpu, nbytes: int) -> np.ndarray[Any, Any]:
    """Returns bytes whose block goes back to the pool when the last view of them is dropped."""
    size = max(1 << (nbytes - 1).bit_length(), 4096)
    if size > 1 << 28:  # Rounding up to a power of two would waste too much here.
        size = -(-nbytes >> 26) << 26
    if not _unused[size]:
        queues.retire_all()
    address = reuse(_unused[size], lambda: _lock_pages(gpu, size))
    return np.asarray(_PinnedBlock(address, nbytes, _unused[size]))


class _PinnedBlock:
    __slots__ = ("__array_interface__", "address", "pool")

    def __init__(self, address: int, nbytes: int, pool: list[int]) -> None:
        self.address, self.pool = address, pool
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self.pool.append(self.address)


def _lock_pages(gpu: Gpu, size: int) -> int:
    try:
        address = int(gpu.call("cuMemHostAlloc", size, _PORTABLE))
    except OutOfMemoryError:
        if not release(gpu):
            raise OutOfMemoryError(f"cannot page-lock {size:,} more bytes of host memory") from None
        return _lock_pages(gpu, size)
    _sizes[address] = size
    return address


def contains(_: Gpu, address: int) -> bool:
    """Returns whether an address is in one of the blocks, all of which every GPU can use."""
    if address in _sizes:  # Most arrays start where their block does.
        return True
    for start, size in list(_sizes.items()):  # noqa: SIM110, as a generator takes twice as long
        if start <= address < start + size:
            return True
    return False


def locked_bytes() -> int:
    return sum(list(_sizes.values()))


def release(gpu: Gpu) -> int:
    """Frees the unused blocks, and returns how many there were."""
    count = 0
    for addresses in list(_unused.values()):
        while address := reuse(addresses, lambda: None):
            del _sizes[address]
            gpu.call("cuMemFreeHost", address)
            count += 1
    return count
