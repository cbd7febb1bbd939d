"""Makes the system calls for many files on native threads, without the GIL.

The threads are a pool of their own, so a slow disk never holds up a kernel's workers.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import time
from typing import Any

import numpy as np

from inbounds.codegen.cpu import file_io, pool
from inbounds.codegen.cpu import job as fields
from inbounds.runtime.backends.cpu import interrupts, worker_code
from inbounds.runtime.backends.cpu.workers import MAX_HELPERS, WorkerPool
from inbounds.runtime.cache import native_code
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.memory.ragged import Words
from inbounds.support.settings import settings

IS_AVAILABLE = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")

# The first round has the threads that files in the page cache are worth. Work that outlasts it is waiting for
# a disk or a network, and gets them all. Python's signal handlers run between the rounds.
_FIRST_ROUND_NANOSECONDS, _ROUND_NANOSECONDS = 5_000_000, 100_000_000
_ITEMS_PER_WORKER, _BYTES_PER_WORKER = 64, 2 << 20  # Either takes a few times as long as waking a helper.
_CHUNKS_PER_WORKER, _MAX_CHUNK = 8, 16

# The helpers poll long enough to go from examining files to reading them, and then free their cores.
_pool = WorkerPool("inbounds-io", pool.KERNEL_SPINS // 5)


@functools.cache
def _entry_points() -> list[int]:
    return native_code.load(file_io.source(), "stat_files", "read_ranges")


class NativeFiles:
    """Paths or descriptors in the form that native code takes. The methods are those of `SerialFiles`."""

    def __init__(self, names: tuple[Any, ...]) -> None:
        self._text: np.ndarray[Any, Any] | None = None
        if type(names[0]) is int:
            self._words = np.array(names, np.int32).astype(np.int64)
            return
        self._text = np.frombuffer(os.fsencode("\0".join(["", *names, ""])), np.uint8)
        self._words = np.flatnonzero(self._text == 0)[:-1] + 1
        if len(self._words) != len(names):
            raise ValueError("embedded null byte")

    def stat(self, versions: Words, errors: Words) -> None:
        self._run(_entry_points()[0], len(errors), 0, versions, errors)

    def read(self, versions: Words, errors: Words, ranges: Words) -> None:
        self._run(_entry_points()[1], len(ranges), int(ranges[:, 2].sum()), versions, errors, ranges)

    def _run(self, entry: int, items: int, nbytes: int, *tables: Words) -> None:
        files = self._words if self._text is None else self._words + address_of(self._text)
        job = (ctypes.c_int64 * file_io.JOB_WORDS)()
        job[fields.TOTAL], job[fields.ENTRY] = items, entry
        job[fields.WORKSPACE_BYTES] = file_io.WORKSPACE_BYTES
        job[file_io.ARE_DESCRIPTORS] = self._text is None
        for field, table in enumerate((files, *tables), file_io.FILES):
            job[field] = address_of(table)
        _run_round(job, items // _ITEMS_PER_WORKER + nbytes // _BYTES_PER_WORKER, _FIRST_ROUND_NANOSECONDS)
        while job[fields.NEXT] < items:
            _run_round(job, items, _ROUND_NANOSECONDS)


def _run_round(job: Any, workers: int, nanoseconds: int) -> None:
    """Runs a job on at most so many threads, until it is done or the time is over."""
    interrupts.raise_if_cancelled()
    left = job[fields.TOTAL] - job[fields.NEXT]
    job[fields.WORKERS] = workers = max(min(workers, left, settings.cpu_threads, MAX_HELPERS + 1), 1)
    job[fields.CHUNK] = min(-(-left // (workers * _CHUNKS_PER_WORKER)), _MAX_CHUNK)
    job[file_io.DEADLINE] = time.clock_gettime_ns(time.CLOCK_MONOTONIC) + nanoseconds
    job[fields.POOL_STATE] = _pool.address  # A signal handler may have forked since the last round.
    _pool.start_helpers(workers - 1)
    if not worker_code.load().launch(ctypes.addressof(job)):
        raise MemoryError("there is no memory to read files")
