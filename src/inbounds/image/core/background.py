"""Work that shortens a process's first decode, by being done early on another thread."""

import contextlib
import functools
import threading
from collections.abc import Callable

import inbounds as ib


def start(work: Callable[[], object]) -> Callable[[], None]:
    """Gives a function that waits for it. The caller does it all again, and so meets any error itself."""

    def attempt() -> None:
        with contextlib.suppress(ib.Error, MemoryError):
            work()

    thread = threading.Thread(target=attempt, name="inbounds-start-up")
    try:
        thread.start()
    except RuntimeError:  # There is no thread to be had.
        return lambda: None
    return thread.join


@functools.cache
def wake(device: str) -> None:
    """A GPU's first use creates its context, which takes tenths of a second and needs no GIL."""
    if device != "cpu":
        start(lambda: ib.Event(device))
