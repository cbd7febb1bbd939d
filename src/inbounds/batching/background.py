"""Shortens a process's first decode by doing some of its work early, on another thread."""

import contextlib
import functools
import threading
from collections.abc import Callable

import inbounds as ib
from inbounds.batching.features import features_of


def start(work: Callable[[], object]) -> Callable[[], None]:
    """Start `work` on a new thread, and return a function that waits for it.

    Errors are dropped: the caller does the same work again later, and so meets them itself.
    """

    def attempt() -> None:
        with contextlib.suppress(ib.Error, MemoryError):
            work()

    thread = threading.Thread(target=attempt, name="inbounds-start-up")
    try:
        thread.start()
    except RuntimeError:  # The process may not start another thread.
        return lambda: None
    return thread.join


@functools.cache
def create_context(device: str) -> None:
    """Start to create a GPU's context, which takes tenths of a second and does not need the GIL."""
    if not features_of(device).host_memory:
        start(lambda: ib.Event(device))
