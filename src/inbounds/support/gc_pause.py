"""Keeping Python's garbage collector out of work that makes many objects that stay alive."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Turns the garbage collector off for a `with` block or a decorated function.

    It would visit the new objects repeatedly, and a full collection takes 0.15 s once torch is loaded.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
