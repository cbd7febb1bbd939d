"""Makes the system calls for many files on native threads, without the GIL.

Copying from the page cache is work for the processor, and the kernels' workers do it: they are often awake
already, and other threads would only compete with them. A job that outlasts its first round may be waiting
for a disk or a network. It moves to a pool of its own, and later jobs start there until one is quick again.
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
from inbounds.runtime.backends.cpu.workers import MAX_HELPERS, WorkerPool, worker_pool
from inbounds.runtime.cache import native_code
from inbounds.runtime.device.strides import address_of
from inbounds.runtime.memory.ragged import Words
from inbounds.support.settings import settings

IS_AVAILABLE = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")

# Python's signal handlers run between the rounds.
_FIRST_ROUND_NANOSECONDS, _ROUND_NANOSECONDS = 10_000_000, 100_000_000
_ITEMS_PER_WORKER, _BYTES_PER_WORKER = 64, 1 << 20  # Either takes longer than waking a helper.
_CHUNKS_PER_WORKER, _MAX_CHUNK = 8, 16

_waiting_pool = WorkerPool("inbounds-io", pool.KERNEL_SPINS // 20)
_was_slow: dict[int, bool] = {}  # For each entry point, whether its latest job outlasted a first round.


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
        text = os.fsencode("\0".join([*names, ""]))
        sizes = np.fromiter(map(len, text.split(b"\0")[:-1]), np.int64) + 1
        if len(sizes) != len(names):
            raise ValueError("embedded null byte")
        self._text, self._words = np.frombuffer(text, np.uint8), sizes.cumsum() - sizes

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
        quick_until = _now() + _FIRST_ROUND_NANOSECONDS
        if not _was_slow.get(entry):
            _run_round(
                job, worker_pool, items // _ITEMS_PER_WORKER + nbytes // _BYTES_PER_WORKER, quick_until
            )
        while job[fields.NEXT] < items:
            _run_round(job, _waiting_pool, items, _now() + _ROUND_NANOSECONDS)
        _was_slow[entry] = job[file_io.ENDED] > quick_until


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def _run_round(job: Any, helpers: WorkerPool, workers: int, deadline: int) -> None:
    """Runs a job on at most so many threads, until it is done or the deadline has passed."""
    interrupts.raise_if_cancelled()
    left = job[fields.TOTAL] - job[fields.NEXT]
    job[fields.WORKERS] = workers = max(min(workers, left, settings.cpu_threads, MAX_HELPERS + 1), 1)
    job[fields.CHUNK] = min(-(-left // (workers * _CHUNKS_PER_WORKER)), _MAX_CHUNK)
    job[fields.POOL_STATE], job[file_io.DEADLINE] = helpers.address, deadline
    helpers.start_helpers(workers - 1)
    if not worker_code.load().launch(ctypes.addressof(job)):
        raise MemoryError("there is no memory to read files")
