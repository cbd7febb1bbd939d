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
from inbounds.codegen.cpu import linker, pool
from inbounds.codegen.fault_record import FAULT_RECORD_WORDS, FaultRecord
from inbounds.runtime.backends import locks
from inbounds.runtime.backends.cpu import interrupts, worker_code
from inbounds.runtime.device.site_table import Legend
from inbounds.support import float_mode
from inbounds.support.settings import settings

# Work without loops that is smaller than this, in threads, is not worth waking another core for.
_LIGHT_WORK = 1 << 15
_CHUNKS_PER_WORKER = 64
_CHUNKS_PER_LIGHT_WORK = 16  # Taking a chunk costs as much as a few hundred such threads.
_MAX_HELPERS = 1023

_WORD = ctypes.c_int64
# The format of a job's words before its parameters. Those from TOTAL to BOARD are given.
_HEAD = f"={8 * fields.TOTAL}x{fields.CALLER - fields.TOTAL}Q{8 * (fields.PARAMETERS - fields.CALLER)}x"
_allocate_zeros = ctypes.PYFUNCTYPE(_WORD, _WORD, _WORD)(("PyMem_RawCalloc", ctypes.pythonapi))


class _Pool:
    def __init__(self) -> None:
        words = pool.FIRST_BED + pool.BED_WORDS * _MAX_HELPERS
        self.address = _allocate_zeros(words, 8)  # never freed: helpers read it until the process is gone
        self.board = (_WORD * words).from_address(self.address)
        self.board[pool.NEVER_FREE] = locks.held()
        self.lock = threading.RLock()  # A signal handler may launch meanwhile.

    def hire(self, helpers: int) -> None:
        with self.lock:
            while (helper := self.board[pool.HELPERS]) < helpers:
                self.board[pool.FIRST_BED + pool.BED_WORDS * helper + pool.LOCK] = locks.held()
                self.board[pool.HELPERS] = helper + 1
                serve = functools.partial(worker_code.load().serve, self.address, helper)
                threading.Thread(target=serve, name=f"inbounds-{helper}", daemon=True).start()

    def restart(self) -> None:
        """A forked child has none of its parent's threads, so no launch may wait for them."""
        for index in range(pool.FIRST_NOTICE, pool.FIRST_BED):
            self.board[index] = 0
        _Pool.__init__(self)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.restart)


class NativeKernel:
    def __init__(
        self, code: bytes, formats: Sequence[str], legend: Legend, workspace_bytes: int, light_items: int
    ) -> None:
        """`light_items` is the number of work items that make it worth using another core."""
        self.library = linker.load(code, "run")
        (self.address,) = self.library.addresses
        self.entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)
        self.workspace_bytes, self.light_items = workspace_bytes, light_items
        self.least_chunk = -(-light_items // _CHUNKS_PER_LIGHT_WORK)
        self.layout, self.legend = struct.Struct("=" + "".join(formats)), legend
        self.pack = self.pack_in_any_mode = struct.Struct(_HEAD + "".join(formats)).pack_into
        if "f" in self.layout.format:  # Packing narrows those words, which could flush them.
            self.pack_in_any_mode = float_mode.in_standard(self.pack)
        self.workspace_type = ctypes.c_char * (workspace_bytes + 16)
        self.job_type = _WORD * (fields.PARAMETERS + self.layout.size // 8)

    def run(self, total: int, blocks: Sequence[int], words: Sequence[Any]) -> FaultRecord | None:
        """Raises what a signal handler raises meanwhile, but only once every worker has stopped."""
        job, (x, y, z) = self.job_type(), blocks
        if total < self.light_items and float_mode.is_standard():  # It needs neither help nor interrupting.
            self.pack(job, 0, total, total, 1, x, y, z, 0, 0, 0, *words)
            workspace = self.workspace_type()
            self.entry(job, ctypes.addressof(workspace) + 15 & -16)
        else:
            workers, chunk, size = total // self.light_items or 1, total, self.workspace_bytes
            if workers > 1 and (workers := min(settings.cpu_threads, _MAX_HELPERS + 1, workers)) > 1:
                chunk = max(-(-total // (workers * _CHUNKS_PER_WORKER)), self.least_chunk)
                if _pool.board[pool.HELPERS] < workers - 1:
                    _pool.hire(workers - 1)
            self.pack_in_any_mode(
                job, 0, total, chunk, workers, x, y, z, self.address, size, _pool.address, *words
            )
            if not interrupts.launch(job):
                raise MemoryError(f"there is no room for a block's {size:,} bytes of scratch")
        return (
            FaultRecord.from_words(job[fields.RECORD : fields.RECORD + FAULT_RECORD_WORDS])
            if job[fields.FAULTED]
            else None
        )


def light_items(threads_per_item: int, has_loops: bool) -> int:
    return 1 if has_loops else max(1, _LIGHT_WORK // threads_per_item)
