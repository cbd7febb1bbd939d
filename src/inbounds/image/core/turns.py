"""Overlaps the work on several chunks, each of which goes back and forth between the host and a device."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import inbounds as ib
from inbounds.image.core.chunking import streams
from inbounds.image.core.prefetch import Prefetcher

ChunkTask: TypeAlias = Iterator[Callable[[], None] | None]
"""A generator that queues work on the current stream, and yields None when it needs that work to be done.

It may also yield a chore: host work that any thread may do, at any time before `run_tasks` ends.
"""

_DONE = object()
_MOST_CHORES = 2  # Each holds its chunk's buffers.


class _Running(NamedTuple):
    errand: ChunkTask
    stream: ib.Stream
    queued: ib.Event


def run_tasks(errands: Iterable[ChunkTask], device: str, at_once: int) -> None:
    """Run the errands to their ends, each on a stream of its own. The oldest that can go on does."""
    waiting, idle = iter(errands), streams.on(device, at_once)
    running: list[_Running] = []
    by_last_turn: list[_Running] = []
    chores = Prefetcher[None]([], _MOST_CHORES)
    try:
        while True:
            if idle and (errand := next(waiting, None)):
                running.append(turn := _Running(errand, idle.pop(), ib.Event(device)))
            elif running:
                turn = next((each for each in running if each.queued.done()), by_last_turn[0])
                turn.stream.synchronize()
                by_last_turn.remove(turn)
            else:
                break
            with turn.stream:
                while callable(step := next(turn.errand, _DONE)):
                    if chores.untaken == _MOST_CHORES:
                        chores.take()
                    if len(running) > 1 or chores.untaken:
                        chores.add(step)
                    else:
                        step()
            if step is _DONE:
                running.remove(turn)
                idle.append(turn.stream)
            else:
                by_last_turn.append(turn)
                turn.queued.record(turn.stream)
        while chores.untaken:
            chores.take()
    finally:
        try:  # Queued copies use the errands' staging buffers, which must outlive them.
            for turn in running:
                turn.stream.synchronize()
        finally:
            chores.close()
