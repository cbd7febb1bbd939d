"""Device memory that remembers which queues use it, so that conflicting work on other queues waits."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inbounds.runtime.device.interface import Device, Queue

usage_lock = threading.RLock()
"""Guards the `writer` and `readers` of every block. A back end holds it while it frees blocks."""


class MemoryBlock:
    """A piece of device memory, and the queues that may still be using it.

    It can outlive its `Allocation`, so that a back end can free it after the work of those queues.
    """

    __slots__ = ("address", "pool", "readers", "untracked", "writer")

    def __init__(self, pool: Any, address: int, writer: Queue) -> None:
        self.pool, self.address, self.writer = pool, address, writer  # `pool` is for the back end's own use.
        self.readers: set[Queue] = set()
        self.untracked = False  # Another library may be using the block on a stream that we cannot wait for.


class Allocation:
    """The owner of a block. A back end's subclass sets both attributes, and frees the block when dropped.

    Queued work does not keep an allocation alive, so the block must not be reused before the work of its
    `writer` and `readers` is done.
    """

    __slots__ = ("__weakref__", "block", "device")
    block: MemoryBlock
    device: Device

    def acquire(self, queue: Queue, write: bool, awaited: set[Queue] | None = None) -> None:
        """Orders the next work on `queue` after the earlier uses that it could conflict with.

        `awaited` holds the queues that this work already waits for. Any others that it needs are added to it.
        """
        block = self.block
        if (block.writer is queue and not block.readers) or (not write and queue in block.readers):
            return
        with usage_lock:
            awaited = set() if awaited is None else awaited
            for other in (*[block.writer] * (queue not in block.readers), *(block.readers if write else ())):
                if other not in awaited:
                    queue.wait_for(other)
                    awaited.add(other)
            if write:
                block.writer, block.readers = queue, set()
            elif queue is not block.writer:
                block.readers.add(queue)
