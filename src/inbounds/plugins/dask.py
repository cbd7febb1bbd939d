"""Spreads batches of work over a Dask cluster, with a GPU to a worker."""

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

_AHEAD = 3  # Batches for each thread, so that none waits for the client.
_LEAST_AHEAD = 16  # Workers may join later.
_DEADLY = "each worker that tried it died, perhaps for want of memory"
_claiming = threading.Lock()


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
        """Of each worker."""
        try:
            return list(self._client.nthreads().values())
        except OSError as error:
            raise ClusterError(f"the scheduler was lost: {error}") from None

    def map(
        self, work: Callable[[list[T]], list[R]], batches: Iterable[list[T]]
    ) -> Iterator[tuple[T, R | ClusterError]]:
        """Each item with its result, as they finish. `work` must bear being cut short and run again.

        Dask gives the batch of a worker that dies to another, and gives up when several have died. It blames
        all the batches that they held, so at the end those items are tried with nothing else running.
        """
        suspects: list[T] = []
        for batch, results in self._finished(work, iter(batches)):
            if results is None:
                suspects += batch
            else:
                yield from zip(batch, results, strict=True)
        for item in suspects:
            results = self._results(self._submit(work, [item]))
            yield item, ClusterError(_DEADLY) if results is None else results[0]

    def _finished(
        self, work: Callable[[list[T]], list[R]], batches: Iterator[list[T]]
    ) -> Iterator[tuple[list[T], list[R] | None]]:
        running: dict[Any, list[T]] = {}
        finishing = self._dask.as_completed(loop=self._client.loop)
        while True:
            room = max(_AHEAD * sum(self.threads()), _LEAST_AHEAD) - len(running)
            for batch in itertools.islice(batches, max(room, 0)):
                running[future := self._submit(work, batch)] = batch
                finishing.add(future)
            if not running:
                return
            yield running.pop(future := next(finishing)), self._results(future)

    def _submit(self, work: Callable[[list[T]], list[R]], batch: list[T]) -> Any:
        # As an argument, each item would be searched for keys and futures.
        return self._client.submit(functools.partial(work, batch), pure=False)

    def _results(self, future: Any) -> Any:
        """None if its workers died. An error that `work` raises ends the job: others would meet it too."""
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
    """What `ib.device` gives, but "auto" and "cuda" mean a GPU that no other worker on this host has."""
    device = ib.device(name)
    if device == "cpu" or name not in ("auto", "cuda"):
        return device
    with _claiming:
        return _claim_gpu(os.getpid())


@functools.cache
def _claim_gpu(process: int) -> str:
    """Locks a file, which the system unlocks however the process ends. Workers beyond the GPUs share them.

    Workers that were each given a list of GPUs, as dask-cuda's are, do not compete, and take their first.
    """
    import fcntl

    gpus = [device.name for device in ib.devices() if device.name != "cpu"]
    view = hashlib.sha256(os.fsencode(os.environ.get("CUDA_VISIBLE_DEVICES", ""))).hexdigest()[:16]
    for seat in itertools.count():
        path = os.path.join(tempfile.gettempdir(), f"inbounds-{os.getuid()}-{view}-{seat}.lock")
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(descriptor)
    return gpus[seat % len(gpus)]
