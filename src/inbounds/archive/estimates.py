"""Estimates the sizes of a dry run's outputs, by converting a sample of each category of file in memory."""

import bisect
import contextlib
import itertools
import math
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
    """Measure a sample, and give each other file the ratio of the sampled file that is nearest in size.

    If a sampled file would be copied or would fail, only converting the others shows which of them would too.
    """
    ranked = sorted(stratum, key=lambda job: (job.size, job.source))
    sample = _sample_ranks([job.size for job in ranked])
    measuring = options._replace(is_sample=True)
    measured = dict(run([ranked[rank] for rank in sample], measuring))
    yield from measured.items()
    if any(outcome.status is not Status.TRANSCODED for outcome in measured.values()):
        yield from run([job for job in stratum if job not in measured], measuring)
        return
    for rank, job in enumerate(ranked):
        if job not in measured:
            nearest = ranked[_nearest(rank, sample, ranked)]
            size = round(job.size * measured[nearest].output_bytes / nearest.size)
            yield job, stratum[job]._replace(output_bytes=size)


def _sample_ranks(sizes: list[int]) -> list[int]:
    """Choose among ascending sizes, evenly by a weight that is half a file's bytes and half its count.

    The large files decide the total, but the small ones shrink less.
    """
    if len(sizes) <= _SAMPLE_FILES:
        return list(range(len(sizes)))
    mean = sum(sizes) / len(sizes)
    ends = list(itertools.accumulate(size + mean for size in sizes))
    step = ends[-1] / _SAMPLE_FILES
    return sorted({bisect.bisect(ends, (number + 0.5) * step) for number in range(_SAMPLE_FILES)})


def _nearest(rank: int, sample: list[int], ranked: list[Job]) -> int:
    """Return the sampled rank below or above a file's, whichever is nearer in size, or else in rank."""
    above, size = bisect.bisect(sample, rank), ranked[rank].size
    neighbours = sample[max(above - 1, 0) : above + 1]
    return min(neighbours, key=lambda each: (abs(math.log(ranked[each].size / size)), abs(each - rank)))
