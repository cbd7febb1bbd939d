"""Processes any number of files in bounded memory, and keeps one file's error from failing the others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

BATCH_BYTES = 256 << 20
"""The most memory that a batch's files and results take together. A larger image is a batch of its own."""
BATCH_FILES = 4096

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


def map_in_batches(
    sources: Iterable[S],
    read: Callable[[S], tuple[T, int]],
    convert: Callable[[list[T]], Sequence[R | Exception]],
) -> Iterator[R | Exception]:
    """Read each source, convert them in batches, and yield each one's result or error, in order.

    `read` returns an item, and the memory that converting it takes. An error of any class counts as that
    file's failure, since other libraries raise many classes for a damaged file.
    """
    for batch in _read_batches(sources, read):
        results = iter(
            _convert_isolating_errors([item for item in batch if not isinstance(item, Exception)], convert)
        )
        for item in batch:
            yield item if isinstance(item, Exception) else next(results)


def _read_batches(sources: Iterable[S], read: Callable[[S], tuple[T, int]]) -> Iterator[list[T | Exception]]:
    batch: list[T | Exception] = []
    total = 0
    for source in sources:
        item: T | Exception
        try:
            item, size = read(source)
        except Exception as error:
            item, size = _without_traceback(error), 0
        if batch and (total + size > BATCH_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    yield batch


def _convert_isolating_errors(
    items: list[T], convert: Callable[[list[T]], Sequence[R | Exception]]
) -> Sequence[R | Exception]:
    try:
        return convert(items) if items else []
    except Exception as error:
        if len(items) == 1:
            return [_without_traceback(error)]
    # The batch failed as a whole, for want of memory perhaps. Its files may succeed one at a time.
    return [result for item in items for result in _convert_isolating_errors([item], convert)]


def _without_traceback(error: Exception) -> Exception:
    """Drop an error's traceback, whose frames would keep a file's bytes in memory."""
    return error.with_traceback(None)
