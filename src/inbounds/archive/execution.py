"""Runs jobs, in this process or on a Dask cluster."""

import contextlib
import functools
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeAlias

from inbounds.archive.conversion import convert_group
from inbounds.archive.jobs import GROUP_BYTES, GROUP_FILES, Job, Options, Outcome, failure, group_jobs
from inbounds.archive.outputs import OPEN_FILES
from inbounds.archive.tasks import GROUPS_IN_FLIGHT, Run

if TYPE_CHECKING:
    from inbounds.plugins.dask import Cluster

_Events: TypeAlias = SimpleQueue[list[tuple[Job, Outcome]] | Future[None]]
"""What the groups' threads tell the caller's: some outcomes, or the future of a group that has ended."""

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
    """Yield each job with its outcome as it finishes."""
    return _run_on_cluster(jobs, options, cluster) if cluster else _run_locally(jobs, options)


def _run_locally(jobs: list[Job], options: Options) -> Generator[tuple[Job, Outcome], None, None]:
    events: _Events = SimpleQueue()
    try:
        with Run(options) as run:
            groups = deque(group_jobs(jobs, GROUP_FILES, run.group_bytes))
            if len(groups) == 1 and len(jobs) <= OPEN_FILES:  # Its outputs are done all at once.
                convert_group(jobs, run, events.put)
            else:
                yield from _run_groups(groups, run, events)
    except KeyboardInterrupt:
        yield from _remaining_outcomes(events)
        raise
    yield from _remaining_outcomes(events)


def _run_groups(groups: deque[list[Job]], run: Run, events: _Events) -> Iterator[tuple[Job, Outcome]]:
    """Keep several groups in flight, each on a thread of its own, so that their stages overlap."""
    running: dict[Future[None], int] = {}  # The values are the groups' sizes in bytes.
    while groups or running:
        while groups and len(running) < GROUPS_IN_FLIGHT:
            size = sum(job.size for job in groups[0])
            if running and size + sum(running.values()) > GROUPS_IN_FLIGHT * run.group_bytes:
                break
            running[future := run.start_group(convert_group, groups.popleft(), run, events.put)] = size
            future.add_done_callback(events.put)
        while isinstance(event := events.get(), list):
            yield from event
        del running[event]
        event.result()


def _remaining_outcomes(events: _Events) -> Iterator[tuple[Job, Outcome]]:
    while not events.empty():
        if isinstance(event := events.get(), list):
            yield from event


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
        outcomes = dict(_run_locally(jobs, options))
        return [outcomes[job] for job in jobs]
