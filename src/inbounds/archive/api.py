"""The public function, which lists the jobs and collects their results."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

from inbounds.archive.arguments import as_path_name, as_sources, check_options, check_paths, choose_device
from inbounds.archive.execution import connect, count_workers, ignore_pydicom_warnings, run_jobs
from inbounds.archive.jobs import Job, Options, Outcome
from inbounds.archive.output_names import jobs_for_files
from inbounds.archive.results import ArchiveError, FileResult, Progress, Summary
from inbounds.archive.stale_outputs import check_stale_outputs
from inbounds.archive.tree import SourceTree
from inbounds.fileio.atomic_write import remove_temporaries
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
    scheduler: str | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Summary:
    """Convert a folder tree, or some files, to HTJ2K that decodes to the same pixels.

    This is `inbounds transcode SRC DST`, and it prints nothing. A bad file raises no error: its result has
    `Status.FAILED`, and the others are still written. Calling it again on a tree resumes the run.

    :param source: A folder, a file or several files.
    :param destination: A folder, or the name of the output of one file.
    :param device: "cpu", "cuda", "cuda:N", or "auto" for the GPU if there is one.
    :param step: Makes JPEG files lossy, with this fraction of the samples' range as the quantiser's step.
    :param force: Makes every output afresh, replaces what is there, and removes stale outputs.
    :param verify: Compares each output's samples and metadata with its source's before it is written.
    :param slides: Converts DICOM whole-slide images too, which OpenSlide then cannot read.
    :param scheduler: The address of a Dask scheduler, whose workers then do the work.
    :param progress: Is called in this thread, once at the start and once for each result. An exception that
        it raises stops the run.
    :raises UsageError: An argument is bad, no source can be found, or an output would overwrite a source.
        Nothing has been written.
    :raises inbounds.DeviceUnavailableError: The device cannot be used.
    :raises ArchiveError: The destination of a tree is full or read-only.
    """
    check_options(step, scheduler, progress, force=force, verify=verify, slides=slides)
    sources, destination = as_sources(source), as_path_name("destination", destination)
    is_tree = len(sources) == 1 and os.path.isdir(sources[0])
    check_paths(sources, destination, is_tree)
    jobs = [] if is_tree else jobs_for_files(sources, destination, force)
    options = Options(choose_device(device, scheduler), step, force, verify, slides, is_tree)
    with connect(scheduler) as cluster, ignore_pydicom_warnings():
        make_output_folder(Path(destination) if is_tree else jobs[0].folder, sources)
        rejected, folders = [], []
        if is_tree:
            tree = SourceTree(sources[0], Path(destination))
            jobs, rejected, folders = tree.jobs, tree.rejected, tree.output_folders
        remove_temporaries(folders)  # An earlier run may have been killed.
        collector = _ResultCollector(jobs, count_workers(cluster), progress)
        collector.add_results(rejected)
        finished = []
        for job, outcome in run_jobs(jobs, options, cluster):
            collector.add_job(job, outcome)
            finished.append((job, outcome))
            if outcome.is_fatal and is_tree:
                raise ArchiveError("stopped, since the destination takes no more; running it again resumes")
        if is_tree:
            local_options = options._replace(device="cpu") if cluster else options  # This host needs no GPU.
            collector.add_results(check_stale_outputs(finished, local_options))
        if cluster:
            remove_temporaries(folders)  # A worker may have been killed during this run.
        return Summary(tuple(collector.results), options.device, count_workers(cluster))


class _ResultCollector:
    """Keeps a run's results, and tells the progress callback of each."""

    def __init__(
        self, jobs: list[Job], workers: int | None, callback: Callable[[Progress], object] | None
    ) -> None:
        self.results: list[FileResult] = []
        self._files, self._bytes = len(jobs), sum(job.size for job in jobs)
        self._files_done = self._bytes_done = 0
        self._workers, self._callback = workers, callback
        self._report(None)

    def add_job(self, job: Job, outcome: Outcome) -> None:
        self._files_done, self._bytes_done = self._files_done + 1, self._bytes_done + job.size
        self._report(outcome.result_for(job))

    def add_results(self, results: Iterable[FileResult]) -> None:
        """Add results that belong to no job."""
        for result in results:
            self._report(result)

    def _report(self, result: FileResult | None) -> None:
        if result:
            self.results.append(result)
        if self._callback:
            counts = self._files_done, self._files, self._bytes_done, self._bytes
            self._callback(Progress(result, *counts, self._workers))
