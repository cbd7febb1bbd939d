"""The chunk scheduler: keeps several chunks in flight, so that host work, copies and kernels overlap.

Decoding, encoding and transcoding all describe the work on one chunk as a `ChunkTask`.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

import inbounds as ib
from inbounds.batching.chunking import GPU_QUEUES
from inbounds.batching.prefetch import Prefetcher

ChunkTask: TypeAlias = Iterator[Callable[[], None] | Literal["last wait"] | None]
"""A generator that queues work on the current stream, and yields None when it needs that work's results.

It may yield `LAST_WAIT` instead if it will queue nothing more, which saves entering its stream again.
It may also yield a function: host work that any thread may do, at any time before `Scheduler.finish` returns.
"""

LAST_WAIT: Final = "last wait"

_DONE = object()
_MAX_HOST_WORK = 2  # Each pending function holds its chunk's buffers.


class _StreamCache(threading.local):
    """Each thread keeps its streams: they are slow to create, and the memory pool is ordered by them."""

    def __init__(self) -> None:
        self._streams: dict[str, list[ib.Stream]] = {}

    def on(self, device: str, count: int) -> list[ib.Stream]:
        streams = self._streams.setdefault(device, [])
        while len(streams) < count:
            streams.append(ib.Stream(device))
        return streams[:count]


_streams = _StreamCache()


@contextlib.contextmanager
def own_stream(device: str) -> Iterator[None]:
    """Run work that belongs to no chunk on one of this thread's streams, and wait for that stream alone."""
    (stream,) = _streams.on(device, 1)
    try:
        with stream:
            yield
    finally:
        stream.synchronize()


def side_stream(device: str) -> ib.Stream:
    """Return a stream that runs no chunk, so that chunks read its arrays without waiting for each other."""
    return _streams.on(device, GPU_QUEUES + 1)[-1]


@dataclass(eq=False)
class _Running:
    task: ChunkTask
    stream: ib.Stream
    queued: ib.Event | None
    """The event at the end of the work that the task is waiting for."""
    is_last_wait: bool = False


class Scheduler:
    """Runs up to `max_in_flight` tasks on the calling thread, each with a stream of its own.

    With `polls`, it resumes the oldest task whose queued work is done. Otherwise, or if there is none, it
    waits for the task that has been suspended longest. Polling costs an event for each task, and gains
    nothing if tasks wait only once. The caller must end with `close`.
    """

    def __init__(self, device: str, max_in_flight: int, polls: bool) -> None:
        self._device, self._polls, self._idle = device, polls, _streams.on(device, max_in_flight)
        self._running: list[_Running] = []
        """The unfinished tasks, in the order in which they started."""
        self._suspended: list[_Running] = []
        """The same tasks, in the order in which they last yielded."""
        self._host_work: Prefetcher[None] | None = None

    def start(self, task: ChunkTask) -> None:
        """Wait until a stream is idle, and run the task on it until the task first waits."""
        self.wait_for_stream()
        running = _Running(task, self._idle.pop(0), ib.Event(self._device) if self._polls else None)
        self._running.append(running)
        self._advance(running)

    def wait_for_stream(self) -> None:
        while not self._idle:
            self._resume_one()

    def finish(self) -> None:
        """Run all the started tasks to their ends, and wait for their host work."""
        while self._running:
            self._resume_one()
        while self._host_work and self._host_work.untaken:
            self._host_work.take()

    def close(self) -> None:
        """Wait for what unfinished tasks have queued, since copies use staging buffers that they own."""
        try:
            for running in self._running:
                running.stream.synchronize()
        finally:
            if self._host_work:
                self._host_work.close()

    def _resume_one(self) -> None:
        running = self._suspended[0]
        if self._polls:
            running = next((each for each in self._running if each.queued and each.queued.done()), running)
        running.stream.synchronize()
        self._suspended.remove(running)
        self._advance(running)

    def _advance(self, running: _Running) -> None:
        try:
            if running.is_last_wait:
                step = next(running.task, _DONE)
                assert step is _DONE
            else:
                with running.stream:
                    while callable(step := next(running.task, _DONE)):
                        self._add_host_work(step)
        except Exception:
            # The traceback keeps the task's buffers alive until its copies are done. The others can go on.
            running.stream.synchronize()
            self._running.remove(running)
            raise
        if step is _DONE:
            self._running.remove(running)
            self._idle.append(running.stream)
        else:
            running.is_last_wait = step is LAST_WAIT
            self._suspended.append(running)
            if running.queued:
                running.queued.record(running.stream)

    def _add_host_work(self, work: Callable[[], None]) -> None:
        """Give the work to another thread, unless this one has nothing else to do."""
        pending = self._host_work = self._host_work or Prefetcher([], _MAX_HOST_WORK)
        if pending.untaken == _MAX_HOST_WORK:
            pending.take()
        if len(self._running) > 1 or pending.untaken:
            pending.add(work)
        else:
            work()


def run_tasks(tasks: Iterable[ChunkTask], device: str, max_in_flight: int, polls: bool = True) -> None:
    """Run the tasks to their ends. The next one is taken from `tasks` only when a stream is idle."""
    scheduler = Scheduler(device, max_in_flight, polls)
    try:
        for task in tasks:
            scheduler.start(task)
            scheduler.wait_for_stream()
        scheduler.finish()
    finally:
        scheduler.close()
