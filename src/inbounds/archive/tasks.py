"""The state of the work in one process: what its threads share, and how far each file has come."""

import contextvars
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import inbounds as ib
from inbounds.archive.jobs import GROUP_BYTES, Job, Options, Outcome
from inbounds.batching.features import features_of
from inbounds.image.core.sniff import FileType

T = TypeVar("T")

GROUPS_IN_FLIGHT = 3
FLUSHING_THREADS = 4
"""Each group has this many. They only wait for the disk, so their number does not depend on the cores."""

_MEMO_SIZE = 32


@dataclass(eq=False, slots=True)
class Task:
    """A job on its way through the stages. Each stage leaves alone the tasks that have an outcome."""

    job: Job
    type: FileType = FileType.UNKNOWN
    modified_ns: int | None = None
    """The source's time of last write when it was read, or None if it has not been read."""
    data: Any = None
    """The source's bytes."""
    index: int = 0
    """The source's position among the files of its converter."""
    copy_reason: str = ""
    """Why the source is to be copied, if that is known before it is converted."""
    notice: str = ""
    """What the user should know about the converted file."""
    may_stay_a_copy: bool = False
    """Whether an exact copy in the output's place counts as done. A version may have made it that could not
    yet decode the source."""
    syntax: str = ""
    """The transfer syntax that a DICOM file is converted to."""
    existing: Any = None
    """The bytes in the output's place, the error that came of reading them, or None."""
    difference: str | None = None
    """How `existing` differs from the source, once they have been compared."""
    result: Any = None
    """The bytes of the converted file."""
    outcome: Outcome | None = None
    _output_path: Path | None = None

    @property
    def output_path(self) -> Path:
        """The path of the converted file. The type must be known."""
        self._output_path = self._output_path or self.job.output_path_for(self.type)
        return self._output_path


class Memo:
    """Keeps the latest few results that were computed, for any thread."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result with this key. `compute` is called if there is none. An error is not kept."""
        with self._lock:
            result: T = self._results.pop(key) if key in self._results else compute()
            self._results[key] = result
            if len(self._results) > _MEMO_SIZE:
                del self._results[next(iter(self._results))]
        return result


class Run:
    """What the groups of a run share. At the end of its `with` block, every thread has stopped."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.representatives = Memo()
        """A parsed DICOM file of each recent kind."""
        self.large_batch = threading.Lock()
        """It is held during the work on a file that exceeds the memory of a batch."""
        self._stopped = threading.Event()
        self._groups = ThreadPoolExecutor(GROUPS_IN_FLIGHT, "inbounds-archive")
        self._flushers = ThreadPoolExecutor(GROUPS_IN_FLIGHT * FLUSHING_THREADS, "inbounds-archive-flush")

    @property
    def group_bytes(self) -> int:
        """The most bytes of sources in a group. The CPU's scratch memory is the host's, so it takes fewer."""
        return GROUP_BYTES // 2 if features_of(self.options.device).host_memory else GROUP_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._groups.shutdown()
        self._flushers.shutdown()

    def start_group(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._groups.submit(contextvars.copy_context().run, self._call, function, *arguments)

    def flush_each(self, flush: Callable[[T], None], items: list[T]) -> None:
        """Call a function that waits for the disk on each item, on several threads, and wait for them."""

        def flush_share(first: int) -> None:
            for item in items[first::FLUSHING_THREADS]:
                flush(item)

        others = [
            self._flushers.submit(flush_share, first) for first in range(1, min(FLUSHING_THREADS, len(items)))
        ]
        try:
            flush_share(0)
        finally:
            wait(others)  # The caller closes their files next.
        for future in others:
            future.result()

    def raise_if_stopped(self) -> None:
        """Raise CancelledError if the run has been given up, as after Ctrl-C."""
        if self._stopped.is_set():
            raise CancelledError

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        with ib.cancel_on(self._stopped):
            return function(*arguments)
