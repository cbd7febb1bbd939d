"""Device memory, from a stream-ordered pool."""

from __future__ import annotations

import collections
import threading

from inbounds.runtime.backends.cuda import capture, graphs, modules
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.pools import Pool, new_pool
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.support.errors import OutOfMemoryError
from inbounds.support.settings import settings

_lock = threading.RLock()
# By their limits, which the driver takes only when a pool is made.
_pools: dict[Gpu, dict[int | None, Pool]] = collections.defaultdict(dict)


class _Block:
    """A piece of the pool, and the streams that may still be using it."""

    __slots__ = ("address", "pool", "readers", "untracked", "writer")

    def __init__(self, pool: Pool, address: int, writer: Queue) -> None:
        self.pool, self.address, self.writer = pool, address, writer
        self.readers: set[Queue] = set()
        self.untracked = False  # another library may use it on a stream that we cannot wait for


_dropped: collections.deque[_Block] = collections.deque()


class Allocation:
    """Owns a block. Dropping it only puts the block on a list: finalisers never call the driver."""

    __slots__ = ("__weakref__", "block", "gpu")

    def __init__(self, queue: Queue, nbytes: int, tidies: bool = True) -> None:
        """`tidies` frees the dropped blocks first, which may use any stream."""
        self.gpu = queue.gpu
        if tidies and _dropped:
            free_dropped()
        self.block = _take(queue, max(nbytes, 1))

    def __del__(self, dropped: collections.deque[_Block] = _dropped) -> None:
        if hasattr(self, "block"):
            dropped.append(self.block)

    def acquire(self, queue: Queue, write: bool, awaited: set[Queue] | None = None) -> None:
        """Orders the next work on `queue` after the earlier uses that it could conflict with.

        `awaited` has the streams that this work already waits for, and gets the others.
        """
        block = self.block
        if (block.writer is queue and not block.readers) or (not write and queue in block.readers):
            return
        with _lock:
            awaited = set() if awaited is None else awaited
            for other in (*[block.writer] * (queue not in block.readers), *(block.readers if write else ())):
                if other not in awaited:
                    queue.wait_for(other)
                    awaited.add(other)
            if write:
                block.writer, block.readers = queue, set()
            elif queue is not block.writer:
                block.readers.add(queue)


def _pool(gpu: Gpu) -> Pool:
    pools, limit = _pools[gpu], settings.pool_max_bytes
    if limit not in pools:
        with _lock:
            if limit not in pools:
                pools[limit] = new_pool(gpu, limit)
    return pools[limit]


def _take(queue: Queue, nbytes: int) -> _Block:
    gpu = queue.gpu
    pool = _pool(gpu)
    for last_try in (False, True):
        try:
            return _Block(pool, pool.allocate(queue, min(nbytes, 2**62), last_try), queue)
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
    with _lock:
        while _dropped:
            block = _dropped.popleft()
            queue = block.writer
            if block.untracked:
                queue.gpu.call("cuCtxSynchronize")
            for reader in block.readers:
                queue.wait_for(reader)
            block.pool.free(queue, block.address)


def tidy() -> None:
    """Frees what is no longer used. Call it only after a wait, when no capture can be going on."""
    capture.forget_destroyed()
    graphs.destroy_dropped()
    free_dropped()


def release(gpu: Gpu) -> None:
    """Gives the pool's unused memory back to the driver."""
    queues.wait_for_all(gpu)
    tidy()
    modules.unload_dropped(gpu)
    gpu.call("cuCtxSynchronize")
    for pool in list(_pools[gpu].values()):
        pool.trim()


def usage(gpu: Gpu) -> tuple[int, int]:
    """The bytes in blocks that have not been freed, and those that the pool has from the driver."""
    each = [pool.usage() for pool in list(_pools[gpu].values())]
    return sum(used for used, _ in each), sum(reserved for _, reserved in each)
