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

_ROUND_NANOSECONDS = 100_000_000  # How long Python's signal handlers may have to wait.
_ITEMS_PER_WORKER, _BYTES_PER_WORKER = 16, 1 << 20  # Either takes longer than waking a helper.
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
        useful = items // _ITEMS_PER_WORKER + nbytes // _BYTES_PER_WORKER
        workers = max(min(useful, items, settings.cpu_threads, MAX_HELPERS + 1), 1)
        _pool.start_helpers(workers - 1)
        files = self._words if self._text is None else self._words + address_of(self._text)
        job = (ctypes.c_int64 * file_io.JOB_WORDS)()
        job[fields.TOTAL], job[fields.WORKERS] = items, workers
        job[fields.CHUNK] = min(-(-items // (workers * _CHUNKS_PER_WORKER)), _MAX_CHUNK)
        job[fields.ENTRY], job[fields.POOL_STATE] = entry, _pool.address
        job[fields.WORKSPACE_BYTES] = file_io.WORKSPACE_BYTES
        job[file_io.ARE_DESCRIPTORS] = self._text is None
        for field, table in enumerate((files, *tables), file_io.FILES):
            job[field] = address_of(table)
        while job[fields.NEXT] < items:
            interrupts.raise_if_cancelled()
            job[file_io.DEADLINE] = time.clock_gettime_ns(time.CLOCK_MONOTONIC) + _ROUND_NANOSECONDS
            if not worker_code.load().launch(ctypes.addressof(job)):
                raise MemoryError("there is no memory to read files")
