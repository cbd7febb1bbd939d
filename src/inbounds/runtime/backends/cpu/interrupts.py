"""Stopping CPU launches, by cancellation or by a Python signal handler that raises, as Ctrl-C's does.

Python runs its handlers only on the main thread, and no other thread can ask whether one is pending. So while
that thread is in a launch, a watcher thread sends it a signal of our own at each tick, and our native handler
runs Python's handlers (`codegen/cpu/preemption.py`). No other handler or wakeup descriptor is touched.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from inbounds.codegen.cpu import job as fields
from inbounds.codegen.cpu import pool, preemption
from inbounds.runtime.backends.cpu import worker_code
from inbounds.support.lazy import lazy

_TICK_SECONDS = 0.1

_handler_of = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

Events = tuple[threading.Event, ...]
_events = contextvars.ContextVar[Events]("inbounds_cancelling_events", default=())


@contextlib.contextmanager
def cancel_on(event: threading.Event) -> Iterator[None]:
    """Once `event` is set, a CPU launch in the block stops and raises `concurrent.futures.CancelledError`.

    Ctrl-C reaches only the main thread, which can stop the launches of other threads in this way. A launch
    that has no loop and under 32,768 threads is too short to stop, and finishes. `ib.Files` stops too.
    """
    if not isinstance(event, threading.Event):
        raise TypeError(f"`cancel_on` takes a `threading.Event`, not a `{type(event).__name__}`")
    token = _events.set((*_events.get(), event))
    try:
        yield
    finally:
        _events.reset(token)


def _our_signal() -> int | None:
    """Returns a signal that has our handler. A library may replace the handler, so each use looks again."""
    handler = worker_code.load().on_signal
    for number in preemption.SIGNALS:
        if not _handler_of(number):
            # CPython's functions would put the handler on the alternate stack, which is too small for Python.
            ctypes.pythonapi.signal(number, ctypes.c_void_p(handler))
        if _handler_of(number) == handler:
            return number
    return None


def _any_is_set(events: Events) -> bool:
    return any(event.is_set() for event in events)


class _Watcher:
    """The running launches, and the thread that interrupts them, which sleeps while there are none."""

    def __init__(self) -> None:
        self.running: dict[int, tuple[Any, Events]] = {}  # The keys are the jobs' addresses.
        self.wakeups = queue.SimpleQueue[None]()
        self.has_started, self.is_idle = False, True

    @lazy
    def code(self) -> worker_code.WorkerCode:
        return worker_code.load()

    def wake(self) -> None:
        if not self.has_started:
            if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to start.
                return
            try:
                threading.Thread(target=self.watch, name="inbounds-watcher", daemon=True).start()
            except RuntimeError:  # No thread can be started now, so the next launch tries again.
                return
            self.has_started = True
        self.wakeups.put(None)
        self.is_idle = False

    def watch(self) -> None:
        while True:
            self.is_idle = True
            if not self.running:
                self.wakeups.get()
            self.is_idle = False
            time.sleep(_TICK_SECONDS)
            self.tick()

    def tick(self) -> None:
        for address, (job, events) in self.running.copy().items():
            is_cancelled = _any_is_set(events)
            is_on_main_thread = job[fields.CALLER] == threading.main_thread().ident
            if (is_cancelled or is_on_main_thread) and (number := _our_signal()):
                if is_cancelled:
                    job[fields.STOPPING] = number
                self.code.interrupt(address, number)


_watcher = _Watcher()


def _after_fork() -> None:
    """Stops the running launches in a child that a signal handler forked, as it has no helpers for them."""
    global _watcher
    for job, _ in _watcher.running.values():
        job[fields.STOPPING] = -1
    _watcher = _Watcher()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def launch(job: Any) -> bool:
    """Runs a job, which is an array of words, interruptibly. Returns False if there was no memory for it."""
    watcher, events, address = _watcher, _events.get(), ctypes.addressof(job)
    if not (events and _any_is_set(events)):
        try:
            watcher.running[address] = job, events
            if watcher.is_idle:
                watcher.wake()
            outcome = watcher.code.launch(address)
        finally:
            watcher.running.pop(address, None)
        if outcome != pool.STOPPED:
            return outcome != 0
    raise _cancelled("launch")


def raise_if_cancelled() -> None:
    """Lets `cancel_on` stop a read of files between two of its steps."""
    if (events := _events.get()) and _any_is_set(events):
        raise _cancelled("read")


def _cancelled(subject: str) -> BaseException:
    from concurrent.futures import CancelledError  # The module is slow to import.

    return CancelledError(f"the {subject} was cancelled, so its outputs are incomplete")
