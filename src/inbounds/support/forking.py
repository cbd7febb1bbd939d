"""Locks that a child process never inherits while they are held."""

from __future__ import annotations

import os
import threading


def lock_against_fork() -> threading.RLock:
    """A lock that `fork` waits for. It takes the latest made first, so other code must too."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
