"""Device memory, from a stream-ordered pool."""

from __future__ import annotations

import collections
from typing import Any

from inbounds.runtime.backends.cuda import capture, graphs, modules
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.pools import Pool, new_pool
from inbounds.runtime.backends.cuda.queue import CudaQueue
from inbounds.runtime.device.allocation import Allocation, MemoryBlock, usage_lock
from inbounds.support.errors import OutOfMemoryError
from inbounds.support.settings import settings

# Each GPU has a pool for each size limit, because the driver takes a limit only when a pool is made.
_pools: dict[Gpu, dict[int | None, Pool]] = collections.defaultdict(dict)


_dropped: collections.deque[MemoryBlock] = collections.deque()


class CudaAllocation(Allocation):
    """A block of the pool. Dropping it only puts the block on a list, as finalisers never call the driver."""

    __slots__ = ()

    def __init__(self, queue: CudaQueue, nbytes: int, frees_dropped: bool = True) -> None:
        """If `frees_dropped`, this first frees the dropped blocks, which may put work on any stream."""
        self.device = queue.device
        if frees_dropped and _dropped:
            free_dropped()
        self.block = _take(queue, max(nbytes, 1))

    def __del__(self, dropped: collections.deque[MemoryBlock] = _dropped) -> None:
        if hasattr(self, "block"):
            dropped.append(self.block)


def _pool(gpu: Gpu) -> Pool:
    pools, limit = _pools[gpu], settings.pool_max_bytes
    if limit not in pools:
        with usage_lock:
            if limit not in pools:
                pools[limit] = new_pool(gpu, limit)
    return pools[limit]


def _take(queue: CudaQueue, nbytes: int) -> MemoryBlock:
    gpu = queue.device
    pool = _pool(gpu)
    for last_try in (False, True):
        try:
            return MemoryBlock(pool, pool.allocate(queue, min(nbytes, 2**62), last_try), queue)
        except OutOfMemoryError:
            if not last_try:
                release(gpu)
    free, total = gpu.call("cuMemGetInfo")
    limit = settings.pool_max_bytes
    allowed = f", and INBOUNDS_POOL_MAX_BYTES is {limit:,}" if limit else ""
    raise OutOfMemoryError(
        f"{gpu.name} has no room for {nbytes:,} bytes: {free:,} of {total:,} are free{allowed}; "
        "drop arrays that are no longer needed, or work in smaller batches"
    )


def free_dropped() -> None:
    """Returns the dropped blocks to their pools, in stream order after their last uses."""
    with usage_lock:
        while _dropped:
            block = _dropped.popleft()
            queue: Any = block.writer
            if block.untracked:
                queue.device.call("cuCtxSynchronize")
            for reader in block.readers:
                queue.wait_for(reader)
            block.pool.free(queue, block.address)


def free_unused() -> None:
    """Frees the dropped graphs and blocks. Call it only after a wait, when no capture can be going on."""
    capture.forget_destroyed()
    graphs.destroy_dropped()
    free_dropped()


def release(gpu: Gpu) -> None:
    """Returns the pools' unused memory, and the modules of dropped kernels, to the driver."""
    queues.wait_for_all(gpu)
    free_unused()
    modules.unload_dropped(gpu)
    gpu.call("cuCtxSynchronize")
    for pool in list(_pools[gpu].values()):
        pool.trim()


def usage(gpu: Gpu) -> tuple[int, int]:
    """Returns the bytes in blocks that have not been freed, and the bytes that the pools have reserved."""
    each = [pool.usage() for pool in list(_pools[gpu].values())]
    return sum(used for used, _ in each), sum(reserved for _, reserved in each)
