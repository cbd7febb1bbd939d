"""CPython's own locks and raw memory, named by address, which native code can use without the GIL."""

from __future__ import annotations

import ctypes

_WORD = ctypes.c_int64
allocate_zeros = ctypes.PYFUNCTYPE(_WORD, _WORD, _WORD)(("PyMem_RawCalloc", ctypes.pythonapi))
new_lock = ctypes.PYFUNCTYPE(_WORD)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _WORD, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
free = ctypes.PYFUNCTYPE(None, _WORD)(("PyThread_free_lock", ctypes.pythonapi))


def new_held_lock() -> int:
    """Allocates a lock and acquires it."""
    lock = int(new_lock())
    _acquire(lock, 1)
    return lock


def is_released(lock: int) -> bool:
    """Returns whether a lock has been released. If so, this acquires it again."""
    return bool(_acquire(lock, 0))
