"""The public function, which lists the jobs and collects their results."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import inbounds as ib
from inbounds.archive.arguments import as_path_name, as_sources, check_options, check_paths, choose_device
from inbounds.archive.estimates import with_estimates
from inbounds.archive.exclusions import Exclusions
from inbounds.archive.execution import connect, count_workers, ignore_pydicom_warnings, run_jobs
from inbounds.archive.jobs import Job, Options, Outcome
from inbounds.archive.log import ResultLog
from inbounds.archive.output_names import jobs_for_files
from inbounds.archive.results import ArchiveError, FileResult, Progress, Status, Summary
from inbounds.archive.stale_outputs import check_stale_outputs
from inbounds.archive.tree import SourceTree
from inbounds.batching.background import create_context
from inbounds.fileio.atomic_write import remove_temporaries
from inbounds.fileio.errors import UsageError
from inbounds.fileio.output_paths import make_output_folder

StrPath: TypeAlias = str | os.PathLike[str]


def transcode(
    source: StrPath | Iterable[StrPath],
    destination: StrPath,
    *,
    device: str = "auto",
    step: float | None = None,
    force: bool = False,
    verify: bool = True,
    slides: bool = False,
    decompress: bool = False,
    exclude: str | Iterable[str] = (),
    dry_run: bool = False,
    log: StrPath | None = None,
    scheduler: str | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Summary:
    """Convert a folder tree, or some files, to HTJ2K that decodes to the same pixels.

    This is `inbounds transcode SRC DST`, and it prints nothing. A bad file raises no error: its result has
    `Status.FAILED`, and the others are still written. Calling it again on a tree resumes the run.

    :param source: A folder, a file or several files.
    :param destination: A folder, or the name of the output of one file.
    :param device: a name such as "cpu", "cuda" or "vulkan:1", or "auto" for the GPU if there is one.
    :param step: Makes JPEG files lossy, with this fraction of the samples' range as the quantiser's step.
    :param force: Makes every output afresh, replaces what is there, and removes stale outputs.
    :param verify: Compares each output's samples and metadata with its source's before it is written.
    :param slides: Converts DICOM whole-slide images too, which OpenSlide then cannot read.
    :param decompress: Converts DICOM files to uncompressed DICOM instead, and copies a tree's other files.
    :param exclude: Patterns such as "*.tmp" or "study/*/scouts/" for the files and folders to leave out.
    :param dry_run: Writes nothing, and returns what would be done, with sizes estimated from a sample.
    :param log: A file that gets one line of JSON for each result. A run that resumes completes it. A
        dry run cannot have one.
    :param scheduler: The address of a Dask scheduler, whose workers then do the work.
    :param progress: Is called in this thread, once at the start and once for each result. An exception that
        it raises stops the run.
    :raises UsageError: An argument is bad, no source can be found, or an output would overwrite a source.
        Nothing has been written.
    :raises inbounds.DeviceUnavailableError: The device cannot be used.
    :raises ArchiveError: The destination of a tree is full or read-only, or the log cannot be written.
    """
    flags = {"force": force, "verify": verify, "slides": slides, "decompress": decompress, "dry_run": dry_run}
    check_options(step, scheduler, progress, **flags)
    sources, destination = as_sources(source), as_path_name("destination", destination)
    is_tree, exclusions = len(sources) == 1 and os.path.isdir(sources[0]), Exclusions(exclude)
    check_paths(sources, destination, is_tree)
    jobs, rejected = ([], []) if is_tree else _named_jobs(sources, destination, exclusions, force)
    if log is not None and dry_run:
        raise UsageError("a dry run writes nothing, so it cannot have a log")
    result_log = None if log is None else ResultLog(as_path_name("log", log), sources, destination, jobs)
    options = Options(choose_device(device, scheduler), step, is_tree=is_tree, **flags)
    with connect(scheduler) as cluster, ignore_pydicom_warnings(), contextlib.ExitStack() as stack:
        if not cluster:
            create_context(options.device)
        if is_tree or jobs:
            make_output_folder(Path(destination) if is_tree else jobs[0].folder, sources, dry_run)
        if result_log:
            stack.enter_context(result_log)
        folders, excluded = [], []
        if is_tree:
            with ib.span("walk"):
                tree = SourceTree(sources[0], Path(destination), exclusions, dry_run)
            jobs, rejected, excluded, folders = tree.jobs, tree.rejected, tree.excluded, tree.output_folders
        remove_temporaries(folders)  # An earlier run may have been killed.
        collector = _ResultCollector(jobs, count_workers(cluster), progress, result_log)
        collector.add_results(rejected)
        run = functools.partial(run_jobs, cluster)
        outcomes = with_estimates(run, jobs, options) if dry_run else run(jobs, options)
        finished: list[tuple[Job, Outcome]] = []
        stack.enter_context(contextlib.closing(outcomes))
        for job, outcome in _with_dicomdirs_last(outcomes, finished, options):
            collector.add_job(job, outcome)
            finished.append((job, outcome))
            if outcome.is_fatal and is_tree:
                raise ArchiveError("stopped, since the destination takes no more; running it again resumes")
        if is_tree:
            local_options = options._replace(device="cpu") if cluster else options  # This host needs no GPU.
            collector.add_results(check_stale_outputs(finished, excluded, local_options))
        if cluster:
            remove_temporaries(folders)  # A worker may have been killed during this run.
        if result_log:
            result_log.drop_outdated()
        return Summary(collector.results(), options.device, count_workers(cluster))


def _with_dicomdirs_last(
    outcomes: Iterable[tuple[Job, Outcome]], finished: list[tuple[Job, Outcome]], options: Options
) -> Iterator[tuple[Job, Outcome]]:
    """Run the deferred jobs after all the others, which the caller has by then put in `finished`."""
    deferred = []
    for job, outcome in outcomes:
        if outcome.is_deferred:
            deferred.append(job)
        else:
            yield job, outcome
    if deferred:
        from inbounds.archive.dicomdir import convert_dicomdirs

        yield from convert_dicomdirs(deferred, finished, options)


def _named_jobs(
    sources: list[Path], destination: str, exclusions: Exclusions, force: bool
) -> tuple[list[Job], list[FileResult]]:
    """Return the jobs of files that are named one by one, and the results of those that are excluded."""
    excluded = dict.fromkeys(each for each in sources if exclusions.matches(each.parent.parts, each))
    kept = [each for each in sources if each not in excluded]
    jobs = jobs_for_files(kept, destination, force) if kept else []
    return jobs, [FileResult(each, Status.EXCLUDED) for each in excluded]


class _ResultCollector:
    """Keeps a run's results, and gives each to the log and to the progress callback."""

    def __init__(
        self,
        jobs: list[Job],
        workers: int | None,
        callback: Callable[[Progress], object] | None,
        log: ResultLog | None,
    ) -> None:
        self._before: list[FileResult] = []
        self._of_jobs: dict[Path, FileResult | None] = dict.fromkeys(job.source for job in jobs)
        self._after: list[FileResult] = []
        self._files, self._bytes = len(jobs), sum(job.size for job in jobs)
        self._files_done = self._bytes_done = 0
        self._workers, self._callback, self._log = workers, callback, log
        self._report(None)

    def add_job(self, job: Job, outcome: Outcome) -> None:
        self._files_done, self._bytes_done = self._files_done + 1, self._bytes_done + job.size
        self._of_jobs[job.source] = result = outcome.result_for(job)
        self._report(result)

    def add_results(self, results: Iterable[FileResult]) -> None:
        """Add results that belong to no job."""
        for result in results:
            (self._after if self._files_done else self._before).append(result)
            self._report(result)

    def results(self) -> tuple[FileResult, ...]:
        """Return the results. Those of the jobs are in the jobs' order, whichever finished first."""
        return *self._before, *filter(None, self._of_jobs.values()), *self._after

    def _report(self, result: FileResult | None) -> None:
        if result and self._log:
            self._log.add(result)
        if self._callback:
            counts = self._files_done, self._files, self._bytes_done, self._bytes
            self._callback(Progress(result, *counts, self._workers))
