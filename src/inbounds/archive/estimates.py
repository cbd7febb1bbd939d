"""Estimates the sizes of a dry run's outputs, by converting a sample of each category of file in memory."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

from inbounds.archive.jobs import Job, Options, Outcome
from inbounds.archive.results import Status

_RunJobs: TypeAlias = Callable[[list[Job], Options], Generator[tuple[Job, Outcome], None, None]]

_SAMPLE_FILES, _STRATUM_FILES = 16, 1024
"""The files of a category are taken in strata, each of which has a sample of its own."""


def with_estimates(
    run: _RunJobs, jobs: list[Job], options: Options
) -> Generator[tuple[Job, Outcome], None, None]:
    """Yield each job of a dry run with its outcome. Those that would be converted wait for their stratum."""
    strata: defaultdict[str, dict[Job, Outcome]] = defaultdict(dict)
    with contextlib.closing(run(jobs, options)) as outcomes:
        for job, outcome in outcomes:
            if not outcome.category:
                yield job, outcome
                continue
            strata[outcome.category][job] = outcome
            if len(strata[outcome.category]) == _STRATUM_FILES:
                yield from _estimate(run, strata.pop(outcome.category), options)
    for stratum in strata.values():
        yield from _estimate(run, stratum, options)


def _estimate(run: _RunJobs, stratum: dict[Job, Outcome], options: Options) -> Iterator[tuple[Job, Outcome]]:
    """Measure a sample, and give each other file the ratio of a sampled file of about its size.

    The sample is spread evenly over the files in the order of their sizes, since small files shrink less.
    """
    ranked, count = sorted(stratum, key=lambda job: job.size), min(_SAMPLE_FILES, len(stratum))
    sample = [ranked[(2 * number + 1) * len(ranked) // (2 * count)] for number in range(count)]
    measured = dict(run(sample, options._replace(is_sample=True)))
    converted = [job for job in sample if measured[job].status is Status.TRANSCODED]
    ratios = [measured[job].output_bytes / job.size for job in converted] or [1.0]
    for rank, job in enumerate(ranked):
        size = round(job.size * ratios[rank * len(ratios) // len(ranked)])
        stratum[job] = measured.get(job) or stratum[job]._replace(output_bytes=size)
    return iter(stratum.items())
