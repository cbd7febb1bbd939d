"""Recovers from running out of memory."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import inbounds as ib

P = ParamSpec("P")
T = TypeVar("T")


def releases_on_oom(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function drop the traceback of a MemoryError, and empty the memory pools.

    The traceback's frames would hold the failed call's arrays, and the error's handler needs that memory.
    """

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        try:
            return function(*args, **options)
        except MemoryError as error:
            error.__context__ = error.__traceback__ = None
            ib.release_memory()
            raise

    return call


def halve_on_oom(count: int, work: Callable[[slice], None]) -> None:
    """Do `work` on all the items at once. Each time that memory runs out, take half as many at a time."""
    start, size = 0, count
    while size := min(size, count - start):
        try:
            work(slice(start, start + size))
        except MemoryError:
            if size == 1:
                raise
        else:
            start += size
            continue
        ib.release_memory()  # The error held the work's arrays until the `except` block ended.
        size = -(-size // 2)
