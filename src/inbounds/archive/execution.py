"""Runs jobs, in this process or on a Dask cluster."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from inbounds.archive.conversion import convert_jobs
from inbounds.archive.jobs import Job, Options, Outcome, failure, group_jobs

if TYPE_CHECKING:
    from inbounds.plugins.dask import Cluster

_GROUPS_PER_THREAD = 4  # With several groups for each thread, a small tree too is spread over the cluster.


def connect(scheduler: str | None) -> "contextlib.AbstractContextManager[Cluster | None]":
    """Connect to the Dask scheduler at this address. Without an address, the context's value is None."""
    if scheduler is None:
        return contextlib.nullcontext()
    from inbounds.plugins.dask import Cluster

    return Cluster(scheduler)


def count_workers(cluster: "Cluster | None") -> int | None:
    return len(cluster.threads()) if cluster else None


@contextlib.contextmanager
def ignore_pydicom_warnings() -> Iterator[None]:
    """pydicom warns of each oddity without naming the file. An oddity that matters here raises an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def run_jobs(jobs: list[Job], options: Options, cluster: "Cluster | None") -> Iterator[tuple[Job, Outcome]]:
    """Yield each job with its outcome as it finishes. A DICOMDIR describes other outputs, so it is last."""
    deferred = []
    for job, outcome in _run_on_cluster(jobs, options, cluster) if cluster else _run_locally(jobs, options):
        if outcome.is_deferred:
            deferred.append(job)
        else:
            yield job, outcome
    for job in deferred:
        from inbounds.archive.dicomdir import convert_dicomdir

        yield job, convert_dicomdir(job, options)


def _run_locally(jobs: list[Job], options: Options) -> Iterator[tuple[Job, Outcome]]:
    for group in group_jobs(jobs) if options.is_tree else [jobs]:
        yield from zip(group, convert_jobs(group, options), strict=True)


def _run_on_cluster(jobs: list[Job], options: Options, cluster: "Cluster") -> Iterator[tuple[Job, Outcome]]:
    # A worker has its own current folder, so it is sent absolute paths.
    sent = {job._replace(source=job.source.absolute(), folder=job.folder.absolute()): job for job in jobs}
    group_size = -(-len(jobs) // (_GROUPS_PER_THREAD * max(sum(cluster.threads()), 1)))
    for job, outcome in cluster.map(functools.partial(_run_on_worker, options), group_jobs(sent, group_size)):
        yield sent[job], failure(outcome) if isinstance(outcome, Exception) else outcome


def _run_on_worker(options: Options, jobs: list[Job]) -> list[Outcome]:
    from inbounds.plugins.dask import worker_device

    with ignore_pydicom_warnings():
        return list(convert_jobs(jobs, options._replace(device=worker_device(options.device))))
