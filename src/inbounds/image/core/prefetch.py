"""Works out the next few results on other threads, while the caller uses this one."""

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
    return ThreadPoolExecutor(thread_name_prefix="inbounds-lookahead")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


class Prefetcher(Generic[T]):
    """Runs up to `depth` jobs beyond the one that was last taken. None is running once it is closed."""

    def __init__(self, jobs: Sequence[Callable[[], T]], depth: int) -> None:
        self._waiting, self._depth = deque(jobs), depth
        self._started: deque[Future[T]] = deque()
        self._interrupted = threading.Event()

    @property
    def untaken(self) -> int:
        return len(self._waiting) + len(self._started)

    def add(self, job: Callable[[], T]) -> None:
        self._waiting.append(job)
        self._start(self._depth)

    def take(self) -> T:
        """The next job's result, or its error."""
        own = None if self._started else self._waiting.popleft()
        self._start(self._depth + (own is None))
        if own:
            return own()
        self._started[0].exception()  # If this wait is interrupted, `close` must still see the job.
        return self._started.popleft().result()

    def close(self) -> None:
        """After Ctrl-C it stops the jobs' kernels. An error lets them finish, as the caller may try again."""
        if not isinstance(sys.exception(), Exception | None):
            self._interrupted.set()
        while self._started:
            if not self._started[0].cancel():
                self._started[0].exception()
            self._started.popleft()

    def _start(self, most: int) -> None:
        with contextlib.suppress(RuntimeError):  # Once the main thread has ended, Python lends no others.
            while self._waiting and len(self._started) < most:
                self._start_next()

    def _start_next(self) -> None:
        """An executor keeps a task even if it fails to start a thread, so only an accepted one gets a job."""
        deciding, jobs = threading.Lock(), list[Callable[[], T]]()

        def task() -> T:
            with deciding:
                job = jobs.pop()
            with ib.cancel_on(self._interrupted):
                return job()

        with deciding:
            self._started.append(_threads().submit(contextvars.copy_context().run, task))
            jobs.append(self._waiting.popleft())
