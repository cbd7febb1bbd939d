"""Running a native kernel on all cores."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import native, pool
from inbounds.codegen.record import STOP_WORDS, Stop
from inbounds.runtime import locks
from inbounds.runtime.cache import objects
from inbounds.runtime.legend import Legend
from inbounds.support.settings import settings

# Work without loops that is smaller than this, in threads, is not worth waking another core for.
_LIGHT_WORK = 1 << 15
_CHUNKS_PER_WORKER = 64
_CHUNKS_PER_LIGHT_WORK = 16  # Taking a chunk costs as much as a few hundred such threads.
_MAX_HELPERS = 1023

_WORD = ctypes.c_int64
_HEAD = struct.Struct("=6q")  # a job's TOTAL, CHUNK, STRIPES and GRID
_allocate_zeros = ctypes.PYFUNCTYPE(_WORD, _WORD, _WORD)(("PyMem_RawCalloc", ctypes.pythonapi))


@functools.cache
def _pool_code() -> tuple[Any, Any]:
    serve, launch = objects.load(pool.source(), "serve", "launch")
    return ctypes.CFUNCTYPE(None, _WORD, _WORD)(serve), ctypes.CFUNCTYPE(_WORD, *[_WORD] * 6)(launch)


class _Pool:
    def __init__(self) -> None:
        words = pool.FIRST_BED + pool.BED_WORDS * _MAX_HELPERS
        self.address = _allocate_zeros(words, 8)  # never freed: helpers read it until the process is gone
        self.board = (_WORD * words).from_address(self.address)
        self.board[pool.NEVER_FREE] = locks.held()
        self.free_notices = list(range(pool.NOTICES))
        self.lock = threading.Lock()

    def hire(self, helpers: int) -> None:
        with self.lock:
            for helper in range(self.board[pool.HELPERS], helpers):
                self.board[pool.FIRST_BED + pool.BED_WORDS * helper + pool.LOCK] = locks.held()
                self.board[pool.HELPERS] = helper + 1
                serve = functools.partial(_pool_code()[0], self.address, helper)
                threading.Thread(target=serve, name=f"inbounds-{helper}", daemon=True).start()

    def run(self, helpers: int, entry: int, job: int, workspace_bytes: int) -> bool:
        """False if nothing was run, as so many other launches are running that no core can be idle."""
        if self.board[pool.HELPERS] < helpers:
            self.hire(helpers)
        try:
            notice = self.free_notices.pop()
        except IndexError:
            return False
        try:
            if not _pool_code()[1](self.address, notice, helpers, entry, job, workspace_bytes):
                raise MemoryError(f"there is no room for a block's {workspace_bytes:,} bytes of scratch")
        finally:
            self.free_notices.append(notice)
        return True


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))


class NativeKernel:
    def __init__(
        self, code: bytes, formats: Sequence[str], legend: Legend, workspace_bytes: int, light_items: int
    ) -> None:
        """`light_items` is the number of work items that make it worth using another core."""
        (self.address,) = native.load(code, "run")
        self.entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)
        self.workspace_bytes, self.light_items = workspace_bytes, light_items
        self.least_chunk = -(-light_items // _CHUNKS_PER_LIGHT_WORK)
        self.layout, self.legend = struct.Struct("=" + "".join(formats)), legend
        self.workspace_type = ctypes.c_char * (workspace_bytes + 16)
        self.job_type = _WORD * (fields.PARAMETERS + self.layout.size // 8)

    def run(self, total: int, blocks: Sequence[int], words: Sequence[Any]) -> Stop | None:
        workers = total // self.light_items
        workers = min(settings.cpu_threads, _MAX_HELPERS + 1, workers) if workers > 1 else 1
        job, size = self.job_type(), self.workspace_bytes
        chunk = max(total if workers == 1 else -(-total // (workers * _CHUNKS_PER_WORKER)), self.least_chunk)
        _HEAD.pack_into(job, 8 * fields.TOTAL, total, chunk, workers, *blocks)
        self.layout.pack_into(job, 8 * fields.PARAMETERS, *words)
        if workers == 1 or not _pool.run(workers - 1, self.address, ctypes.addressof(job), size):
            workspace = self.workspace_type()
            self.entry(job, ctypes.addressof(workspace) + 15 & -16)
        return Stop.from_words(job[fields.STOP : fields.STOP + STOP_WORDS]) if job[fields.FAULTED] else None


def light_items(threads_per_item: int, has_loops: bool) -> int:
    return 1 if has_loops else max(1, _LIGHT_WORK // threads_per_item)
