"""Runs batches of work on a Dask cluster, and gives each worker a GPU of its own."""

import functools
import hashlib
import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, Self, TypeVar

import inbounds as ib
from inbounds.image.core.extras import require

require("dask", "a cluster")

__all__ = ["Cluster", "ClusterError", "worker_device"]

T = TypeVar("T")
R = TypeVar("R")

_BATCHES_PER_THREAD = 3  # With several in flight, no thread waits for the client.
_MIN_BATCHES_IN_FLIGHT = 16  # Batches are ready for workers that join later.
_KILLED_WORKERS = "each worker that tried it died, perhaps for want of memory"
_claim_lock = threading.Lock()


class ClusterError(ib.Error):
    """The scheduler cannot be reached, or a batch failed as a whole."""


class Cluster:
    """A connection to a scheduler, for a `with` block. It starts no workers and stops none."""

    def __init__(self, address: str) -> None:
        import distributed

        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise ClusterError(f"cannot reach the scheduler at {address}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._client.close()

    def threads(self) -> list[int]:
        """Return the number of threads of each worker."""
        try:
            return list(self._client.nthreads().values())
        except OSError as error:
            raise ClusterError(f"the scheduler was lost: {error}") from None

    def map(
        self, work: Callable[[list[T]], list[R]], batches: Iterable[list[T]]
    ) -> Iterator[tuple[T, R | ClusterError]]:
        """Yield each item with its result, as batches finish. `work` must be safe to interrupt and repeat.

        Dask gives the batch of a worker that dies to another, and gives up when several have died. It then
        fails every batch that they held, so those items are tried again at the end, one at a time.
        """
        suspects: list[T] = []
        for batch, results in self._as_completed(work, iter(batches)):
            if results is None:
                suspects += batch
            else:
                yield from zip(batch, results, strict=True)
        for item in suspects:
            results = self._results(self._submit(work, [item]))
            yield item, ClusterError(_KILLED_WORKERS) if results is None else results[0]

    def _as_completed(
        self, work: Callable[[list[T]], list[R]], batches: Iterator[list[T]]
    ) -> Iterator[tuple[list[T], list[R] | None]]:
        running: dict[Any, list[T]] = {}
        completed = self._dask.as_completed(loop=self._client.loop)
        while True:
            free = max(_BATCHES_PER_THREAD * sum(self.threads()), _MIN_BATCHES_IN_FLIGHT) - len(running)
            for batch in itertools.islice(batches, max(free, 0)):
                running[future := self._submit(work, batch)] = batch
                completed.add(future)
            if not running:
                return
            yield running.pop(future := next(completed)), self._results(future)

    def _submit(self, work: Callable[[list[T]], list[R]], batch: list[T]) -> Any:
        # Dask would search an argument for keys and futures, so the batch is bound to the function.
        return self._client.submit(functools.partial(work, batch), pure=False)

    def _results(self, future: Any) -> Any:
        """Return a batch's results, or None if its workers died.

        An error that `work` raises ends the whole map, since other batches would meet it too.
        """
        try:
            return future.result()
        except self._dask.KilledWorker:
            return None
        except ib.Error:
            raise
        except Exception as error:
            raise ClusterError(f"the cluster failed: {type(error).__name__}: {error}") from None
        finally:
            future.release()


def worker_device(name: str = "auto") -> str:
    """Return a name as `ib.device` does, but one without a number means a GPU that no local worker has."""
    device = ib.device(name)
    backend, _, number = device.partition(":")
    if not number or ":" in str(name):  # Only an accelerator's devices have numbers.
        return device
    with _claim_lock:
        return _claim_gpu(backend, os.getpid())


@functools.cache
def _claim_gpu(backend: str, process: int) -> str:
    """Claim a GPU by locking a file, which the system unlocks however the process ends.

    If there are more workers than GPUs, they share them. Workers that each have their own
    CUDA_VISIBLE_DEVICES, as those of dask-cuda do, lock different files, and so each takes its first GPU.
    """
    import fcntl

    found = ib.devices(backend)
    # After its best GPU, Vulkan may list an integrated one or a software driver.
    gpus = [each.name for each in found if backend != "vulkan" or each.description == found[0].description]
    view = hashlib.sha256(os.fsencode(os.environ.get("CUDA_VISIBLE_DEVICES", ""))).hexdigest()[:16]
    for slot in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"inbounds-{os.getuid()}-{backend}-{view}-{slot}.lock")
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(descriptor)
    return gpus[slot % len(gpus)]
