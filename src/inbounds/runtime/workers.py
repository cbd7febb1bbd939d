"""Running a native kernel on all cores."""

from __future__ import annotations

import ctypes
import os
import queue
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.record import STOP_WORDS, Stop
from inbounds.support.settings import settings

# Work without loops that is smaller than this, in threads, is not worth waking another core for.
_LIGHT_WORK = 1 << 15
_CHUNKS_PER_WORKER = 16


class _Job:
    """A launch that helpers may join until its caller has run out of work."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work
        self.helping = 0
        self.idle = threading.Condition(threading.Lock())

    def help(self) -> None:
        with self.idle:
            work = self.work
            self.helping += 1
        try:
            if work:
                work()
        except MemoryError:  # no room for its workspace: the others take its share
            pass
        finally:
            del work
            with self.idle:
                self.helping -= 1
                self.idle.notify()

    def close(self) -> None:
        with self.idle:
            self.work = None
            self.idle.wait_for(lambda: not self.helping)


class _Pool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.size = 0

    def serve(self) -> None:
        while True:
            self.jobs.get().help()

    def run(self, work: Callable[[], None], helpers: int) -> None:
        with self.lock:
            while self.size < helpers:
                threading.Thread(target=self.serve, name=f"inbounds-{self.size}", daemon=True).start()
                self.size += 1
        job = _Job(work)
        try:
            for _ in range(helpers):
                self.jobs.put(job)
            work()
        finally:
            job.close()


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))


class NativeKernel:
    def __init__(
        self, entry: Callable[[int, int], None], workspace_bytes: int, layout: str, light_items: int
    ) -> None:
        """`light_items` is the number of work items that make it worth using another core."""
        self.entry, self.workspace_bytes, self.light_items = entry, workspace_bytes, light_items
        self.layout = struct.Struct(layout)
        self.job_type = ctypes.c_int64 * (fields.PARAMETERS + self.layout.size // 8)

    def run(self, total: int, blocks: Sequence[int], words: Sequence[Any], holds: object) -> Stop | None:
        workers = max(1, min(settings.cpu_threads, total // self.light_items))
        job = self.job_type()
        job[fields.TOTAL] = total
        job[fields.CHUNK] = total if workers == 1 else -(-total // (workers * _CHUNKS_PER_WORKER))
        job[fields.GRID : fields.GRID + 3] = list(blocks)
        self.layout.pack_into(job, 8 * fields.PARAMETERS, *words)

        def work(
            holds: object = holds,
        ) -> None:  # a helper keeps the arrays alive even if the caller is interrupted
            workspace = np.empty(self.workspace_bytes + 16, np.uint8) if self.workspace_bytes else None
            self.entry(ctypes.addressof(job), 0 if workspace is None else workspace.ctypes.data + 15 & -16)

        if workers == 1:
            work()
        else:
            _pool.run(work, workers - 1)
        return Stop.from_words(job[fields.STOP : fields.STOP + STOP_WORDS]) if job[fields.FAULTED] else None


def light_items(threads_per_item: int, has_loops: bool) -> int:
    return 1 if has_loops else max(1, _LIGHT_WORK // threads_per_item)
