"""Locks that a child process never inherits while they are held."""

from __future__ import annotations

import os
import threading


def lock_against_fork() -> threading.RLock:
    """A lock that `fork` acquires before it forks.

    `fork` acquires these locks from the newest to the oldest, so other code must use that order too.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
