"""A DICOMDIR describes the files beside it, so it is written after them."""

import functools
import os
from pathlib import Path

from inbounds.cli.archive import delivery
from inbounds.cli.archive.conversion import copy
from inbounds.cli.archive.delivery import ArchiveError, failure
from inbounds.cli.archive.jobs import Job, Options, Outcome, Status
from inbounds.cli.messages import FILE_ERRORS, reason
from inbounds.image.containers.dicom.directory import difference, updated
from inbounds.image.containers.dicom.instance import Instance
from inbounds.image.containers.dicom.parsing import syntax_in
from inbounds.image.errors import DecodeError
from inbounds.image.io.files import read_file


def update_directory(job: Job, options: Options) -> Outcome:
    try:
        return _update(job, options)
    except Exception as error:  # Whatever it is, the run must still be summed up.
        return failure(error)


def _update(job: Job, options: Options) -> Outcome:
    status, source = job.source.stat(), read_file(job.source)
    data = updated(Instance.of_bytes(source, None), _FileSet(job).syntax_of)
    if data is None:
        return copy(job, "a DICOMDIR that is still right", options)
    if (output := delivery.existing(job.target, options)) is not None:
        if found := _difference(data, output, syntaxes_may_differ=False):
            raise delivery.occupied(job.target, found)
        return delivery.done(job.source, job.target)
    if options.verify and (found := _difference(source, data, syntaxes_may_differ=True)):
        raise ArchiveError(f"verification failed for the result: {found}")
    try:
        delivery.write(data, job.source, status, job.target, options)
    except FILE_ERRORS as error:
        return failure(error, job.target)
    return Outcome(Status.COPIED, "a DICOMDIR, with the new transfer syntaxes")


def _difference(source: bytes, output: bytes, syntaxes_may_differ: bool) -> str | None:
    try:
        return difference(source, output, syntaxes_may_differ)
    except DecodeError as error:
        return reason(error)


class _FileSet:
    def __init__(self, job: Job) -> None:
        self._job, self._names = job, functools.cache(_plain_names)

    def syntax_of(self, parts: list[str]) -> str | None:
        """Of an output. A record for a file that the source lacks stays as it is."""
        found = Path()
        for part in parts:
            names = self._names(self._job.source.parent / found)
            if (name := names.get(part) or names.get(part.upper())) is None:
                return None
            found /= name
        if not (self._job.folder / found).is_file():
            raise ArchiveError(f"it lists {found}, which is not in the destination")
        return syntax_in(self._job.folder / found)


def _plain_names(folder: Path) -> dict[str, str]:
    """Each name also as a DICOMDIR has it: a mounted disc may show it in lower case, or with a version."""
    names = os.listdir(folder) if folder.is_dir() else []
    return {name.upper().removesuffix(";1").removesuffix("."): name for name in names} | {
        name: name for name in names
    }
