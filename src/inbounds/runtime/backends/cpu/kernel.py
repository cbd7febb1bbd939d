"""A kernel loaded as native code, and running it on this thread and the worker pool."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import linker, pool
from inbounds.codegen.fault_record import FAULT_RECORD_WORDS, FaultRecord
from inbounds.ir import nodes as ir
from inbounds.runtime.backends.cpu import interrupts
from inbounds.runtime.backends.cpu.workers import MAX_HELPERS, worker_pool
from inbounds.runtime.device import faults
from inbounds.runtime.device.interface import NO_TIMER, LoadedKernel, Origin, Queue
from inbounds.runtime.device.site_table import SiteTable
from inbounds.support import float_mode
from inbounds.support.settings import settings

_CHUNKS_PER_WORKER = 64
# The least work of a worker is split into at most this many chunks, because taking a chunk costs as much as
# a few hundred threads without loops.
_MAX_CHUNKS_IN_LEAST_WORK = 16

# The format of a job's words before its parameters. The words from TOTAL up to CALLER are packed.
_JOB_HEADER = f"={8 * fields.TOTAL}x{fields.CALLER - fields.TOTAL}Q{8 * (fields.PARAMETERS - fields.CALLER)}x"


class CpuKernel(LoadedKernel):
    def __init__(
        self,
        code: bytes,
        formats: Sequence[str],
        site_table: SiteTable,
        workspace_bytes: int,
        items_per_worker: int,
    ) -> None:
        """Loads the code. It is worth using another core for each `items_per_worker` work items."""
        self.is_forall = isinstance(site_table.geometry, ir.Forall)
        self.library = linker.load(code, "run")
        (self.address,) = self.library.addresses
        self.entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.address)
        self.workspace_bytes, self.items_per_worker = workspace_bytes, items_per_worker
        self.min_chunk = -(-items_per_worker // _MAX_CHUNKS_IN_LEAST_WORK)
        self.layout, self.site_table = struct.Struct("=" + "".join(formats)), site_table
        self.pack = self.pack_in_any_mode = struct.Struct(_JOB_HEADER + "".join(formats)).pack_into
        if "f" in self.layout.format:  # Packing narrows those words, which could flush them.
            self.pack_in_any_mode = float_mode.in_standard(self.pack)
        self.workspace_type = ctypes.c_char * (workspace_bytes + 16)
        self.job_type = ctypes.c_int64 * (fields.PARAMETERS + self.layout.size // 8)

    def launch(
        self,
        queue: Queue,
        domain: Sequence[int],
        words: list[Any],
        origin: Origin,
        holds: object = (),
        timer: AbstractContextManager[None] = NO_TIMER,
        is_replay: bool = False,
    ) -> None:
        blocks, words = ((1, 1, 1), [*words, *domain]) if self.is_forall else (domain, words)
        if record := self.run(math.prod(domain), blocks, words):
            after = faults.describe_replay(self.site_table.name, *origin) if is_replay else ""
            raise faults.explain(self.site_table, domain, queue.device.name, after, record)

    def run(self, total: int, blocks: Sequence[int], words: Sequence[Any]) -> FaultRecord | None:
        """Runs `total` work items, and returns the record of a fault if there was one.

        If a signal handler raises meanwhile, this raises that exception once every worker has stopped.
        """
        job, (x, y, z) = self.job_type(), blocks
        if total < self.items_per_worker and float_mode.is_standard():
            # A launch this short needs no helpers, and need not be interruptible.
            self.pack(job, 0, total, total, 1, x, y, z, 0, 0, 0, *words)
            workspace = self.workspace_type()
            self.entry(job, ctypes.addressof(workspace) + 15 & -16)
        else:
            workers, chunk, size = total // self.items_per_worker or 1, total, self.workspace_bytes
            if workers > 1 and (workers := min(settings.cpu_threads, MAX_HELPERS + 1, workers)) > 1:
                chunk = max(-(-total // (workers * _CHUNKS_PER_WORKER)), self.min_chunk)
                if worker_pool.state[pool.HELPERS] < workers - 1:
                    worker_pool.start_helpers(workers - 1)
            self.pack_in_any_mode(
                job, 0, total, chunk, workers, x, y, z, self.address, size, worker_pool.address, *words
            )
            if not interrupts.launch(job):
                raise MemoryError(f"there is no room for a block's {size:,} bytes of scratch")
        if not job[fields.FAULTED]:
            return None
        return FaultRecord.from_words(job[fields.RECORD : fields.RECORD + FAULT_RECORD_WORDS])
