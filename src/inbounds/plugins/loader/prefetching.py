"""Keeps the loader's threads a few batches ahead of the loop."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterator[T], count: int) -> Iterator[T]:
    """Yield the items, always having taken the next `count` from the iterator already."""
    taken = deque[T]()
    for item in items:
        taken.append(item)
        if len(taken) > count:
            yield taken.popleft()
    while taken:
        yield taken.popleft()


def with_neighbours(items: Iterator[T], count: int) -> Iterator[tuple[T, list[T]]]:
    """Yield each item with the next `count`, followed by the one before it."""
    taken, before = deque(itertools.islice(items, count)), list[T]()
    while taken:
        taken.extend(itertools.islice(items, 1))
        item = taken.popleft()
        yield item, [*taken, *before]
        before = [item]


@contextlib.contextmanager
def threads(count: int, name: str, stop: threading.Event) -> Iterator[Executor]:
    """Lend some threads. On leaving, wait for them, after setting `stop` if the block was cut short."""
    pool = ThreadPoolExecutor(count, f"inbounds-{name}")
    try:
        yield pool
    except BaseException:
        stop.set()
        raise
    finally:
        # The garbage collector may get here on one of the loader's threads, which cannot wait for itself.
        pool.shutdown(not threading.current_thread().name.startswith("inbounds-"), cancel_futures=True)
