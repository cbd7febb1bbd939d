"""Runs jobs, in this process or on a Dask cluster."""

import contextlib
import functools
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from inbounds.archive.conversion import convert_group
from inbounds.archive.jobs import GROUP_BYTES, GROUP_FILES, Job, Options, Outcome, failure, group_jobs
from inbounds.archive.tasks import GROUPS_IN_FLIGHT, Run

if TYPE_CHECKING:
    from inbounds.plugins.dask import Cluster

_BATCHES_PER_THREAD = 4  # With several batches for each thread, a small tree too is spread over the cluster.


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


def run_jobs(
    cluster: "Cluster | None", jobs: list[Job], options: Options
) -> Generator[tuple[Job, Outcome], None, None]:
    """Yield each job with its outcome as it finishes. A DICOMDIR describes other outputs, so it is last."""
    deferred = []
    outcomes = _run_on_cluster(jobs, options, cluster) if cluster else _run_locally(jobs, options)
    with contextlib.closing(outcomes):
        for job, outcome in outcomes:
            if outcome.is_deferred:
                deferred.append(job)
            else:
                yield job, outcome
    for job in deferred:
        from inbounds.archive.dicomdir import convert_dicomdir

        yield job, convert_dicomdir(job, options)


def _run_locally(jobs: list[Job], options: Options) -> Generator[tuple[Job, Outcome], None, None]:
    """Keep several groups in flight, each on a thread of its own, so that their stages overlap."""
    run = Run(options)
    groups = deque(group_jobs(jobs, GROUP_FILES, run.group_bytes))
    running: deque[tuple[list[Job], Future[list[Outcome]]]] = deque()

    def start_groups() -> None:
        while groups and len(running) < GROUPS_IN_FLIGHT:
            size = sum(job.size for group in (groups[0], *(each for each, _ in running)) for job in group)
            if running and size > GROUPS_IN_FLIGHT * run.group_bytes:
                return
            running.append((groups[0], run.start_group(convert_group, groups.popleft(), run)))

    with run:
        if len(groups) == 1:
            yield from zip(jobs, convert_group(groups.pop(), run), strict=True)
        start_groups()
        while running:
            group, future = running.popleft()
            outcomes = future.result()
            start_groups()
            yield from zip(group, outcomes, strict=True)


def _run_on_cluster(
    jobs: list[Job], options: Options, cluster: "Cluster"
) -> Generator[tuple[Job, Outcome], None, None]:
    # A worker has its own current folder, so it is sent absolute paths.
    sent = {job._replace(source=job.source.absolute(), folder=job.folder.absolute()): job for job in jobs}
    share = -(-len(jobs) // (_BATCHES_PER_THREAD * max(sum(cluster.threads()), 1)))
    batches = group_jobs(sent, min(share, GROUPS_IN_FLIGHT * GROUP_FILES), GROUPS_IN_FLIGHT * GROUP_BYTES)
    for job, outcome in cluster.map(functools.partial(_run_on_worker, options), batches):
        if isinstance(outcome, Exception):
            yield sent[job], failure(outcome)
        else:
            yield (
                sent[job],
                outcome._replace(output=outcome.output and sent[job].folder / outcome.output.name),
            )


def _run_on_worker(options: Options, jobs: list[Job]) -> list[Outcome]:
    from inbounds.plugins.dask import worker_device

    with ignore_pydicom_warnings():
        options = options._replace(device=worker_device(options.device))
        return [outcome for _, outcome in _run_locally(jobs, options)]
