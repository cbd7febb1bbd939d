"""Starting a GPU while the host reads the first headers."""

import contextlib
import functools
import threading

import inbounds as ib


@functools.cache
def wake(device: str) -> None:
    """A GPU's first use creates its context, which takes tenths of a second and does not need the GIL."""
    if device != "cpu":
        with contextlib.suppress(RuntimeError):  # There may be no thread to be had.
            threading.Thread(target=_use, args=(device,), name="inbounds-wake").start()


def _use(device: str) -> None:
    with contextlib.suppress(ib.Error):  # The caller meets the same error, and raises it.
        ib.Event(device)
