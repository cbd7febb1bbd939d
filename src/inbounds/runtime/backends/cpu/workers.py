"""The pool of helper threads that run CPU kernels beside the calling thread."""

from __future__ import annotations

import ctypes
import functools
import os
import threading

from inbounds.codegen.cpu import pool
from inbounds.runtime.backends import locks
from inbounds.runtime.backends.cpu import worker_code

MAX_HELPERS = 1023

_WORD = ctypes.c_int64


class WorkerPool:
    """The helper threads, and the words that they share, whose layout is in `codegen/cpu/pool.py`."""

    def __init__(self, name: str, spins: int) -> None:
        """`name` starts the threads' names. An idle helper polls for work `spins` times before it sleeps."""
        self.name, self.spins = name, spins
        self._allocate()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.restart)

    def _allocate(self) -> None:
        words = pool.FIRST_HELPER + pool.HELPER_WORDS * MAX_HELPERS
        # This memory is never freed, because helpers read it until the process is gone.
        self.address = locks.allocate_zeros(words, 8)
        self.state = (_WORD * words).from_address(self.address)
        self.state[pool.NEVER_FREE], self.state[pool.SPINS] = locks.new_held_lock(), self.spins
        self.lock = threading.RLock()  # A signal handler may launch meanwhile.

    def start_helpers(self, helpers: int) -> None:
        """Starts threads until there are this many helpers."""
        with self.lock:
            while (helper := self.state[pool.HELPERS]) < helpers:
                self.state[pool.FIRST_HELPER + pool.HELPER_WORDS * helper + pool.LOCK] = locks.new_held_lock()
                self.state[pool.HELPERS] = helper + 1
                serve = functools.partial(worker_code.load().serve, self.address, helper)
                threading.Thread(target=serve, name=f"{self.name}-{helper}", daemon=True).start()

    def restart(self) -> None:
        """Empties the pool in a forked child, which has none of its parent's threads to wait for."""
        for index in range(pool.FIRST_SLOT, pool.FIRST_HELPER):
            self.state[index] = 0
        self._allocate()


worker_pool = WorkerPool("inbounds", pool.KERNEL_SPINS)
