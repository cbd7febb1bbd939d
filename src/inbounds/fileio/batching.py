"""Works through any number of files in bounded memory, and keeps one file's trouble from the others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

BATCH_BYTES = 256 << 20
"""Of files and what is made of them together. A larger image is a batch of its own."""
BATCH_FILES = 4096

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


def map_in_batches(
    sources: Iterable[S],
    read: Callable[[S], tuple[T, int]],
    convert: Callable[[list[T]], Sequence[R | Exception]],
) -> Iterator[R | Exception]:
    """What becomes of each file, in order. `read` also says how much memory that takes.

    An error of any class is the file's own, since other libraries raise all kinds for a damaged one.
    """
    for batch in _read_batches(sources, read):
        results = iter(_converted([item for item in batch if not isinstance(item, Exception)], convert))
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
            item, size = _detached(error), 0
        if batch and (total + size > BATCH_BYTES or len(batch) == BATCH_FILES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    yield batch


def _converted(
    items: list[T], convert: Callable[[list[T]], Sequence[R | Exception]]
) -> Sequence[R | Exception]:
    try:
        return convert(items) if items else []
    except Exception as error:
        if len(items) == 1:
            return [_detached(error)]
    # The batch failed as a whole, for want of memory perhaps. Its files may succeed one at a time.
    return [result for item in items for result in _converted([item], convert)]


def _detached(error: Exception) -> Exception:
    """The frames of a traceback would keep a file's bytes alive."""
    return error.with_traceback(None)
