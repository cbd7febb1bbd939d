"""Computes the next few results on other threads, while the caller uses the current one."""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import inbounds as ib

T = TypeVar("T")


@functools.cache
def _threads() -> Executor:
    return ThreadPoolExecutor(thread_name_prefix="inbounds-prefetch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


class Prefetcher(Generic[T]):
    """Calls functions in order, up to `depth` ahead of the last result taken. None runs after `close`."""

    def __init__(self, functions: Sequence[Callable[[], T]], depth: int) -> None:
        self._waiting, self._depth = deque(functions), depth
        self._started: deque[Future[T]] = deque()
        self._interrupted = threading.Event()

    @property
    def untaken(self) -> int:
        return len(self._waiting) + len(self._started)

    def add(self, function: Callable[[], T]) -> None:
        self._waiting.append(function)
        self._start(self._depth)

    def take(self) -> T:
        """Return the next function's result, or raise its error."""
        inline = None if self._started else self._waiting.popleft()
        self._start(self._depth + (inline is None))
        if inline:
            return inline()
        self._started[0].exception()  # If this wait is interrupted, `close` must still wait for it.
        return self._started.popleft().result()

    def close(self) -> None:
        """Cancel what has not started, and wait for the rest.

        After Ctrl-C their kernels are stopped. After an error they finish, as the caller may try again.
        """
        if not isinstance(sys.exception(), Exception | None):
            self._interrupted.set()
        while self._started:
            if not self._started[0].cancel():
                self._started[0].exception()
            self._started.popleft()

    def _start(self, count: int) -> None:
        with contextlib.suppress(RuntimeError):  # No thread can start once the main one has ended.
            while self._waiting and len(self._started) < count:
                self._start_next()

    def _start_next(self) -> None:
        """Submit the next function.

        An executor keeps a submission even if it fails to start a thread. So the function is handed over
        only after `submit` has succeeded, or it might run twice.
        """
        handing_over, functions = threading.Lock(), list[Callable[[], T]]()

        def run() -> T:
            with handing_over:
                function = functions.pop()
            with ib.cancel_on(self._interrupted):
                return function()

        with handing_over:
            self._started.append(_threads().submit(contextvars.copy_context().run, run))
            functions.append(self._waiting.popleft())
