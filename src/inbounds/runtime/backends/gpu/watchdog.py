"""Reporting the GPU faults that nobody collects, as when a program waits only through torch.

A thread polls the fault records, which are in host memory. It never calls CUDA, so it cannot spoil a
capture. It is never woken either: that would cost each launch, and another library replays its graphs unseen.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import math
import os
import sys
import threading
import time
import weakref

from inbounds.codegen import exit_handler
from inbounds.runtime.backends.gpu.queue import GpuQueue
from inbounds.runtime.cache import native_code
from inbounds.support.errors import Error

_GRACE_SECONDS, _POLL_SECONDS = 1.0, 0.25

_lock = threading.RLock()
_watched: weakref.WeakSet[GpuQueue] = weakref.WeakSet()
_thread: threading.Thread | None = None
_stopping = threading.Event()


def watch(queue: GpuQueue) -> None:
    global _thread
    with _lock:
        _watched.add(queue)
        if not _thread:
            _thread = threading.Thread(target=_poll, name="inbounds-fault-watchdog", daemon=True)
            with contextlib.suppress(RuntimeError):  # An exiting interpreter starts no threads.
                _thread.start()
            _finish_before_os_exit()


def _forget_parent() -> None:
    """Starts afresh in a forked child, which has neither its parent's work nor its threads."""
    global _lock, _stopping, _thread
    _lock, _stopping, _thread = threading.RLock(), threading.Event(), None
    _watched.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def _queues_that_may_fault() -> list[GpuQueue]:
    with _lock:
        return [queue for queue in _watched if queue.may_fault]


def _poll() -> None:
    while not _stopping.wait(_POLL_SECONDS):
        _report_overdue(_GRACE_SECONDS)


def _report_overdue(grace: float) -> None:
    for queue in _queues_that_may_fault():
        # Whoever holds the lock is waiting or launching on the stream, and so is about to collect the fault.
        if queue.has_fault and queue.lock.acquire(blocking=False):
            try:
                queue.note_fault()
                overdue = queue.fault if time.monotonic() - queue.unreported_since >= grace else None
                if overdue:
                    queue.unreported_since = math.inf
            finally:
                queue.lock.release()
            if overdue:
                _print(overdue)


def _print(error: Error) -> None:
    # `sys.stderr` may be None, broken or closed.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"A GPU fault has not been collected:\ninbounds.{type(error).__name__}: {error}\n")
        sys.stderr.flush()


def _finish() -> list[GpuQueue]:
    """Waits for the work in flight, prints the uncollected faults, and returns their queues."""
    if not _thread:
        return []
    _stopping.set()
    if _thread.is_alive():
        _thread.join()
    for queue in {queue.device: queue for queue in _queues_that_may_fault()}.values():
        try:
            queue.wait_at_exit()
        except Error as error:
            _print(error)
    _report_overdue(0)
    return [queue for queue in _queues_that_may_fault() if queue.has_fault]


@atexit.register
def _fail_at_exit() -> None:
    """Registers a C exit handler that fails the process if a fault is still uncollected.

    Python does not tell its exit handlers the status, and one of them may yet collect the fault. C's handlers
    run later.
    """
    for queue in _finish():
        (handler,) = native_code.load(exit_handler.source(), "fail_if_set")
        ctypes.CDLL(None).on_exit(ctypes.c_void_p(handler), ctypes.c_void_p(queue.fault_flag_address))


def _finish_before_os_exit() -> None:
    """Reports faults in a forked `multiprocessing` child, which runs only that package's finalisers.

    Such a child leaves through `os._exit`, so no exit handler runs.
    """
    if not (util := sys.modules.get("multiprocessing.util")):
        return

    def intercept() -> None:
        if sys.modules["multiprocessing"].parent_process():
            leave = os._exit
            os._exit = lambda status: leave(1 if _finish() and not status & 0xFF else status)

    def register(_: object = None) -> None:
        util.Finalize(None, intercept, exitpriority=0)

    register()
    # A fork server's child imports the main module, which may launch, before it clears its finalisers.
    util.register_after_fork(watch, register)
