"""Keeping Python's garbage collector out of work that makes many objects that stay alive."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from inbounds.support.forking import lock_against_fork

_lock = lock_against_fork()
_were_enabled: list[bool] = []  # One for each pause under way, in any thread. The last to end pops the first.


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Turns the garbage collector off for a `with` block or a decorated function.

    It would visit the new objects repeatedly, and a full collection takes 0.15 s once torch is loaded.
    """
    with _lock:
        _were_enabled.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            if _were_enabled.pop():
                gc.enable()
