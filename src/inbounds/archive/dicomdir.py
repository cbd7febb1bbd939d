"""Converts a DICOMDIR. It names the transfer syntax of each file that it lists, so it is written last."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from inbounds.archive import resume
from inbounds.archive.dicom.directory_records import find_difference, update_syntaxes
from inbounds.archive.jobs import Job, Options, Outcome, failure
from inbounds.archive.outputs import OutputQueue
from inbounds.archive.results import ArchiveError, Status
from inbounds.archive.tasks import Run, Task
from inbounds.batching.errors import DecodeError
from inbounds.fileio.errors import describe_error
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import transfer_syntax_at
from inbounds.image.io.files import read_file


def convert_dicomdirs(
    jobs: list[Job], finished: list[tuple[Job, Outcome]], options: Options
) -> Iterator[tuple[Job, Outcome]]:
    """Yield each DICOMDIR's job with its outcome. `finished` has those of all the other files."""
    unwritten = {
        outcome.output: (job, outcome)
        for job, outcome in (finished if options.dry_run else ())
        if outcome.output and outcome.status is not Status.ALREADY_DONE
    }
    for job in jobs:
        yield job, _outcome_of(_FileSet(job, unwritten), options)


def _outcome_of(files: "_FileSet", options: Options) -> Outcome:
    task = Task(files.job)
    try:
        with Run(options) as run:
            outputs = OutputQueue(run)
            _convert(task, files, outputs, options)
            outputs.flush()
    except Exception as error:  # One file's error, of any class, must not end the run.
        return failure(error)
    assert task.outcome
    return task.outcome


def _convert(task: Task, files: "_FileSet", outputs: OutputQueue, options: Options) -> None:
    task.modified_ns, source = task.job.source.stat().st_mtime_ns, read_file(task.job.source)
    result = update_syntaxes(Instance.of_bytes(source, None), files.output_syntax)
    if result is None:
        outputs.copy(task, "a DICOMDIR that is still right")
    elif resume.output_exists(task.output_path, options):
        task.existing = read_file(task.output_path)
        if difference := _difference(result, task.existing, syntaxes_may_differ=False):
            raise resume.conflict_error(task.output_path, difference)
        outputs.accept(task)
    elif options.verify and (found := _difference(source, result, syntaxes_may_differ=True)):
        raise ArchiveError(f"verification failed for the result: {found}")
    else:
        outputs.write(task, result, Status.COPIED, "a DICOMDIR, with the new transfer syntaxes")


def _difference(source: bytes, output: bytes, syntaxes_may_differ: bool) -> str | None:
    try:
        return find_difference(source, output, syntaxes_may_differ)
    except DecodeError as error:
        return describe_error(error)


class _FileSet:
    """The files that a DICOMDIR lists, in the source tree and in the destination."""

    def __init__(self, job: Job, unwritten: dict[Path, tuple[Job, Outcome]]) -> None:
        """`unwritten` has the outputs that a dry run has foretold."""
        self.job, self._unwritten, self._names_in = job, unwritten, functools.cache(_names_by_file_id)

    def output_syntax(self, file_id: list[str]) -> str | None:
        """Return the transfer syntax of a listed file's output, or None if the source tree lacks the file."""
        path = Path()
        for component in file_id:
            names = self._names_in(self.job.source.parent / path)
            if (name := names.get(component) or names.get(component.upper())) is None:
                return None
            path /= name
        if foretold := self._unwritten.get(self.job.folder / path):
            job, outcome = foretold
            return outcome.syntax if outcome.status is Status.TRANSCODED else transfer_syntax_at(job.source)
        if not (self.job.folder / path).is_file():
            raise ArchiveError(f"it lists {path}, which is not in the destination")
        return transfer_syntax_at(self.job.folder / path)


def _names_by_file_id(folder: Path) -> dict[str, str]:
    """Map each name that a DICOMDIR may use for an entry of this folder to the entry's real name.

    A mounted disc may show a name in lower case, or with an ISO 9660 version such as ";1".
    """
    names = os.listdir(folder) if folder.is_dir() else []
    normalised = {name.upper().removesuffix(";1").removesuffix("."): name for name in names}
    return normalised | {name: name for name in names}
